//! The analysis of statements against a real catalog, without a proxy or a sync engine.

use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Catalog, Resolution, SearchPath, Verdict};
use crate::freshness::{Feed, Scope, TableEntry, TableId, TableState};
use crate::pg::TableName;
use crate::sql::{self, Kind, Shape, Syntax};

/// Answers in words: `nothing`, `sleep`, `all: <reason>`, or the tables, sorted and with spaces
/// between them. The schema `public` is left out.
pub struct Analyzer {
    catalog: Arc<Catalog>,
    feed: Feed,
    /// By their ids.
    tables: Vec<TableName>,
    syntax: Syntax,
    path: Option<SearchPath>,
    _stop: DropGuard,
}

impl Analyzer {
    /// The query whose reply [`Self::set_search_path`] takes.
    pub const SEARCH_PATH_QUERY: &str = SearchPath::QUERY;

    /// `settings` is the body of the `[catalog]` section.
    pub fn start(url: &str, settings: &str) -> Self {
        let (feed, stop) = (Feed::new(Arc::default()), CancellationToken::new());
        let settings = toml::from_str(settings).expect("valid settings");
        let target = url.parse().expect("a valid URL");
        Self {
            catalog: Catalog::start(settings, target, Arc::clone(feed.gate()), stop.clone()),
            feed,
            tables: Vec::new(),
            syntax: Syntax::default(),
            path: None,
            _stop: stop.drop_guard(),
        }
    }

    /// Makes tables count as synchronized. Each is a schema, a name and an OID.
    pub fn register(&mut self, tables: impl IntoIterator<Item = (String, String, u32)>) {
        let entries = tables.into_iter().map(|(schema, name, target_oid)| {
            let target = TableName { schema, name };
            let id = TableId(self.tables.len() as i32);
            self.tables.push(target.clone());
            (id, Some(TableEntry::new(target, target_oid, TableState::Active)))
        });
        self.feed.set_tables(entries);
    }

    /// As if the server had sent this ParameterStatus.
    pub fn observe(&mut self, name: &str, value: &str) {
        self.syntax.observe(name.as_bytes(), value.as_bytes());
    }

    pub fn set_search_path(&mut self, reply: Option<&str>) {
        self.path = reply.map(|reply| SearchPath::from_reply(reply.as_bytes()).expect("a path"));
    }

    /// From now on, statements count as prepared earlier.
    pub fn assume_prepared(&mut self) {
        self.path = self.path.as_ref().map(SearchPath::for_prepared);
    }

    pub fn invalidate(&self) {
        self.catalog.invalidate();
    }

    pub fn count_statements(&self, text: &str) -> usize {
        sql::statements(text.as_bytes(), self.syntax).count()
    }

    /// What the one statement in `text` waits for.
    pub async fn waits(&self, text: impl AsRef<[u8]>) -> String {
        match self.shape(text.as_ref()) {
            Some(shape) => self.describe(&self.catalog.resolve(&shape, self.path.as_ref()).await),
            None => "nothing".into(),
        }
    }

    /// What a FunctionCall message waits for.
    pub async fn function_waits(&self, oid: u32) -> String {
        self.describe(&self.catalog.resolve_function(oid).await)
    }

    pub async fn depends_on_path(&self, text: &str) -> bool {
        let shape = self.shape(text.as_bytes()).expect("a statement that reads");
        self.catalog.resolve(&shape, None).await.depends_on_path
    }

    /// Resolves `text`, and returns a test of whether that resolution is still true.
    pub async fn watch(&self, text: &str) -> impl Fn() -> bool + use<> {
        let shape = self.shape(text.as_bytes()).expect("a statement that reads");
        let resolution = self.catalog.resolve(&shape, self.path.as_ref()).await;
        let catalog = Arc::clone(&self.catalog);
        move || catalog.is_current(&resolution)
    }

    fn shape(&self, text: &[u8]) -> Option<Shape> {
        let statements: Vec<_> = sql::statements(text, self.syntax).collect();
        let [statement] = statements.as_slice() else {
            panic!("{} statements in {}", statements.len(), text.escape_ascii());
        };
        let may_wait = matches!(statement.kind, Kind::Data | Kind::Execute { .. });
        may_wait.then(|| Shape::of(&text[statement.range.clone()], self.syntax))
    }

    fn describe(&self, resolution: &Resolution) -> String {
        match &resolution.verdict {
            Verdict::NoWait => "nothing".into(),
            Verdict::NoTable => "sleep".into(),
            Verdict::All(reason) => format!("all: {reason}"),
            Verdict::Tables(Scope::All) => unreachable!("waiting for all has a reason"),
            Verdict::Tables(Scope::Tables(ids)) => {
                let label = |id: &TableId| match &self.tables[id.0 as usize] {
                    TableName { schema, name } if schema == "public" => name.clone(),
                    TableName { schema, name } => format!("{schema}.{name}"),
                };
                let mut labels: Vec<_> = ids.iter().map(label).collect();
                labels.sort();
                labels.join(" ")
            }
        }
    }
}
