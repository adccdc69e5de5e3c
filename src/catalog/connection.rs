//! Our own connection to a catalog: keys in, facts out, one round trip for a batch.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Error, Row, Statement};

use super::facts::{Fact, Key, Oid};
use super::rows::{Query, add_row};
use crate::freshness::ConflictMark;
use crate::pg::Session;

/// Every query is a few index look-ups for each key. Stale statistics must not make it a scan.
const PLANNER: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off;
    SET enable_material = off; SET max_parallel_workers_per_gather = 0";

const QUERIES: [(Query, &str); 11] = [
    (Query::Relations, include_str!("queries/relations.sql")),
    (Query::ReadEdges, include_str!("queries/read_edges.sql")),
    (Query::WriteEdges, include_str!("queries/write_edges.sql")),
    (Query::Functions, include_str!("queries/functions.sql")),
    (Query::Bodies, include_str!("queries/bodies.sql")),
    (Query::Hazards, include_str!("queries/hazards.sql")),
    (Query::Carriers, include_str!("queries/carriers.sql")),
    (Query::Columns, include_str!("queries/columns.sql")),
    (Query::Types, include_str!("queries/types.sql")),
    (Query::Rights, include_str!("queries/rights.sql")),
    (Query::Server, include_str!("queries/server.sql")),
];

/// A key as the parameters of its query.
struct Question<'a> {
    query: Query,
    schema: Option<&'a str>,
    name: Option<&'a str>,
    oid: Option<Oid>,
}

impl<'a> From<&'a Key> for Question<'a> {
    fn from(key: &'a Key) -> Self {
        let by_name = |query, schema, name| Self { query, schema, name: Some(name), oid: None };
        let by_oid = |query, oid| Self { query, schema: None, name: None, oid: Some(oid) };
        match key {
            Key::RelationsNamed(name) => {
                by_name(Query::Relations, name.schema.as_deref(), &name.name)
            }
            Key::Relation(oid) => by_oid(Query::Relations, *oid),
            Key::ReadEdges(oid) => by_oid(Query::ReadEdges, *oid),
            Key::WriteEdges(oid) => by_oid(Query::WriteEdges, *oid),
            Key::FunctionsNamed(name) => by_name(Query::Functions, None, name),
            Key::Function(oid) => by_oid(Query::Functions, *oid),
            Key::Body(oid) => by_oid(Query::Bodies, *oid),
            Key::Hazards => by_oid(Query::Hazards, 0),
            Key::Carriers(oid) => by_oid(Query::Carriers, *oid),
            Key::Columns(oid) => by_oid(Query::Columns, *oid),
            Key::Type(oid) => by_oid(Query::Types, *oid),
            Key::TypeNamed(name) => by_name(Query::Types, Some(&name.schema), &name.name),
            Key::Rights(role) => by_name(Query::Rights, None, role),
            Key::Server => by_oid(Query::Server, 0),
        }
    }
}

pub struct Connection {
    session: Session,
    statements: Vec<(Query, Statement)>,
    is_utf8: bool,
}

impl Connection {
    pub async fn prepare(session: Session) -> Result<Self, Error> {
        session.batch_execute(PLANNER).await?;
        let prepare = async |(query, text)| Ok::<_, Error>((query, session.prepare(text).await?));
        let statements = try_join_all(QUERIES.map(prepare)).await?;
        let encoding = session.query_typed("SELECT getdatabaseencoding() = 'UTF8'", &[]).await?;
        let is_utf8 = encoding.iter().all(|row| row.get(0));
        Ok(Self { session, statements, is_utf8 })
    }

    pub fn is_closed(&self) -> bool {
        self.session.is_closed()
    }

    /// Whether the database stores names as UTF-8, and so folds and cuts them as we do.
    pub fn is_utf8(&self) -> bool {
        self.is_utf8
    }

    /// Converts a client's text as the server would. `None` if the server finds it invalid.
    pub async fn decode(&self, text: &[u8], encoding: &str) -> Result<Option<String>, Error> {
        use tokio_postgres::types::Type;
        let parameters: [(&(dyn ToSql + Sync), _); 2] =
            [(&text, Type::BYTEA), (&encoding, Type::NAME)];
        match self.session.query_typed("SELECT convert_from($1, $2)", &parameters).await {
            Ok(rows) => rows.first().map(|row| row.try_get(0)).transpose(),
            Err(error) if error.as_db_error().is_some() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn conflict_marks(&self) -> Result<Vec<ConflictMark>, Error> {
        ConflictMark::list(&self.session).await
    }

    /// One fact for each key, in their order.
    pub async fn load(&self, keys: &[Key]) -> Result<Vec<Fact>, Error> {
        let questions: Vec<Question> = keys.iter().map(Question::from).collect();
        let asking = self.statements.iter().map(|(query, sql)| self.ask(*query, sql, &questions));
        let mut facts: Vec<Fact> = keys.iter().map(|_| Fact::default()).collect();
        for (index, row) in try_join_all(asking).await?.into_iter().flatten() {
            add_row(&mut facts[index], questions[index].query, &row, self.is_utf8)?;
        }
        for fact in &mut facts {
            // A view names the same operator and the same table many times over.
            let mut seen = HashSet::new();
            fact.edges.retain(|edge| seen.insert(*edge));
            fact.edges.shrink_to_fit();
        }
        Ok(facts)
    }

    /// Asks those of `questions` that belong to `query`. Each row comes with its question's index.
    async fn ask(
        &self,
        query: Query,
        statement: &Statement,
        questions: &[Question<'_>],
    ) -> Result<Vec<(usize, Row)>, Error> {
        let own = || questions.iter().enumerate().filter(|(_, question)| question.query == query);
        let indexes: Vec<_> = own().map(|(index, _)| index).collect();
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        let schemas: Vec<_> = own().map(|(_, question)| question.schema).collect();
        let names: Vec<_> = own().map(|(_, question)| question.name).collect();
        let oids: Vec<_> = own().map(|(_, question)| question.oid).collect();
        // Each query takes the last few of these.
        let parameters: [&(dyn ToSql + Sync); 3] = [&schemas, &names, &oids];
        let parameters = &parameters[parameters.len() - statement.params().len()..];
        let rows = self.session.query(statement, parameters).await?;
        let with_index = |row: Row| Ok((indexes[row.try_get::<_, i64>(0)? as usize - 1], row));
        rows.into_iter().map(with_index).collect()
    }
}
