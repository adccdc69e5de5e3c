//! From a statement to the synchronized tables that it may read.
//!
//! [`crate::sql::Reads`] says what a statement names. The [`walk`] takes those names through the
//! target's catalog: to partitions, inheritance children, the queries of views, policies, the bodies
//! of functions, and for a write also rules, triggers and foreign keys. A name that leads nowhere, a
//! function that it cannot see into, or a failure to read the catalog makes the statement wait for all
//! tables.
//!
//! Facts are fetched by name when a read needs them, and believed for a second at most, or until we
//! are told of DDL ([`store`]). So an idle Freshgate asks nothing, and no cost grows with the number
//! of tables. A copy of the whole catalog would need a scan to find out whether it had changed.

mod analysts;
mod cache;
mod connection;
mod effects;
mod facts;
mod hazard;
mod loader;
mod node_tree;
mod proof;
mod proving;
mod readings;
mod rows;
mod search_path;
mod settings;
mod store;
#[cfg(feature = "test-support")]
pub mod testing;
mod trace;
mod trust;
mod twins;
mod verdict;
mod walk;

use std::sync::Arc;
use std::time::Duration;

pub use proof::{Objection, Proof};
use quick_cache::Equivalent;
pub use search_path::SearchPath;
pub use settings::Settings;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
pub use trace::{Trace, TraceStart};
pub use twins::{Mismatch, Twins};
pub use verdict::{Reason, Resolution, Verdict};

use self::analysts::Analyst;
use self::cache::Bounded;
use self::facts::Key;
use self::loader::{Loader, Request};
use self::readings::Readings;
use self::store::{Entry, Store};
use self::verdict::Stamp;
use self::walk::{Context, Goal, Lack, Walk};
use crate::freshness::{ConflictMark, Gate, Names, Scope};
use crate::pg::{Endpoint, TablePattern};
use crate::sql::{Effects, Encoding, Reads, Shape};

/// A database's catalog, as far as reads have needed it.
pub struct Catalog {
    gate: Arc<Gate>,
    store: Arc<Store>,
    /// What shapes name. This does not depend on the catalog, and never expires.
    analyses: Bounded<Shape, Result<Arc<Reads>, Reason>>,
    readings: Arc<Readings>,
    resolutions: Bounded<(Shape, Option<SearchPath>), Resolution>,
    /// `None` for the usual shape, which has none.
    effects: Bounded<Shape, (Option<Arc<Effects>>, Stamp)>,
    proofs: Bounded<(Shape, Option<SearchPath>), Arc<Proof>>,
    no_names: Names,
    requests: mpsc::Sender<Request>,
    tableless_functions: Vec<TablePattern>,
    stateless_functions: Vec<TablePattern>,
    lookup_timeout: Duration,
}

/// A key of `Catalog::resolutions` that borrows its parts.
#[derive(Hash)]
struct ResolutionKey<'a>(&'a Shape, Option<&'a SearchPath>);

impl Equivalent<(Shape, Option<SearchPath>)> for ResolutionKey<'_> {
    fn equivalent(&self, (shape, path): &(Shape, Option<SearchPath>)) -> bool {
        self.0 == shape && self.1 == path.as_ref()
    }
}

impl Catalog {
    /// Starts the task that reads the catalog. It ends on `stop`.
    pub fn start(
        settings: Settings,
        target: Endpoint,
        gate: Arc<Gate>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        verdict::describe_metrics();
        let share = ((settings.cache_megabytes.get() as usize) << 20) / 4;
        let lookup_timeout =
            Duration::from_millis(settings.lookup_timeout_milliseconds.get().into());
        let store = Arc::new(Store::new(Arc::clone(&gate), share));
        let (requests, queue) = mpsc::channel(loader::QUEUE_LENGTH);
        let loader = Loader { target, store: Arc::clone(&store), timeout: lookup_timeout };
        tokio::spawn(stop.run_until_cancelled_owned(loader.run(queue)));
        Arc::new(Self {
            gate,
            store,
            analyses: Bounded::new(share),
            readings: Arc::new(Readings::new(share)),
            resolutions: Bounded::new(share - share / 4),
            effects: Bounded::new(share / 4),
            proofs: Bounded::new(share / 2),
            no_names: Names::default(),
            requests,
            tableless_functions: settings.tableless_functions,
            stateless_functions: settings.stateless_functions,
            lookup_timeout,
        })
    }

    /// The resolution, if a current one is at hand. Allocates nothing.
    pub fn cached(&self, shape: &Shape, path: Option<&SearchPath>) -> Option<Resolution> {
        let found = self.resolutions.get(&ResolutionKey(shape, path));
        found.filter(|found| found.stamp.is_some_and(|stamp| self.store.is_current(stamp)))
    }

    /// What the statement must wait for. Without the session's `path`, the answer is true for any.
    pub async fn resolve(&self, shape: &Shape, path: Option<&SearchPath>) -> Resolution {
        if let Some(resolution) = self.cached(shape, path) {
            return resolution;
        }
        let reads = match self.analyse(shape).await {
            Ok(reads) => reads,
            Err(reason) => return Resolution::all(reason),
        };
        let mut walk = self.walk(Goal::Wait);
        walk.enter(&reads, path);
        let resolution = self.finish(walk).await;
        let tables = match &resolution.verdict {
            Verdict::Tables(Scope::Tables(tables)) => size_of_val(&**tables),
            _ => 0,
        };
        let bytes = shape.size() + tables + path.map_or(0, SearchPath::size);
        self.resolutions.insert((shape.clone(), path.cloned()), resolution.clone(), bytes);
        resolution
    }

    /// What a FunctionCall message must wait for.
    pub async fn resolve_function(&self, oid: u32) -> Resolution {
        let mut walk = self.walk(Goal::Wait);
        walk.enter_function(oid, None);
        self.finish(walk).await
    }

    /// Whether `resolution` is still true. If it is not after a wait, resolve and wait again.
    pub fn is_current(&self, resolution: &Resolution) -> bool {
        matches!(resolution.verdict, Verdict::All(_))
            || resolution.stamp.is_none_or(|stamp| self.store.is_current(stamp))
    }

    /// Forgets the catalog. Call it when DDL has committed, before its client is told so.
    pub fn invalidate(&self) {
        self.store.invalidate();
    }

    /// The leader's mark on the backend `pid`, if it has one and the target answers.
    pub async fn conflict_mark(&self, pid: i32) -> Option<ConflictMark> {
        self.in_time(self.ask(|reply| Request::ConflictMark { pid, reply })).await.ok()
    }

    async fn analyse(&self, shape: &Shape) -> Result<Arc<Reads>, Reason> {
        let bytes = shape.text()?;
        if let Some(analysis) = self.analyses.get(shape) {
            return analysis;
        }
        let analysis = match self.decode(bytes, shape.encoding()).await? {
            Some(text) => {
                let analyst = self.in_time(Analyst::next_free()).await?;
                let reads = analyst.run(move || Reads::of(&text)).await.ok_or(Reason::Unparsed)?;
                reads.map(Arc::new).map_err(Reason::from)
            }
            None => Err(Reason::Encoding),
        };
        let size = shape.size() + analysis.as_ref().map_or(0, |reads| reads.size());
        self.analyses.insert(shape.clone(), analysis.clone(), size);
        analysis
    }

    /// A client's text in UTF-8, if its names can be trusted then.
    async fn decode(&self, bytes: &[u8], encoding: Encoding) -> Result<Option<String>, Reason> {
        if bytes.is_ascii() {
            return Ok(String::from_utf8(bytes.to_vec()).ok());
        }
        let (text, encoding) = (bytes.to_vec(), encoding.name());
        self.in_time(self.ask(|reply| Request::Decode { text, encoding, reply })).await
    }

    fn walk(&self, goal: Goal) -> Walk<'_> {
        let Self { gate, store, readings, .. } = self;
        let listed_functions = match goal {
            Goal::Wait | Goal::Trace | Goal::Proof => &self.tableless_functions,
            Goal::Effects => &self.stateless_functions,
        };
        let names = if goal == Goal::Proof { &self.no_names } else { &gate.names };
        Walk::new(Context { gate, names, store, readings, listed_functions }, goal)
    }

    async fn finish(&self, mut walk: Walk<'_>) -> Resolution {
        self.in_time(self.feed(&mut walk)).await.unwrap_or_else(Resolution::all)
    }

    /// Fetches what `walk` lacks, until it ends.
    async fn feed(&self, walk: &mut Walk<'_>) -> Option<Resolution> {
        loop {
            match walk.advance() {
                Ok(resolution) => return Some(resolution),
                Err(Lack::Facts(keys)) => {
                    walk.learn_facts(self.ask(|reply| Request::Facts { keys, reply }).await?);
                }
                Err(Lack::Readings(sources)) => {
                    let readings = Arc::clone(&self.readings);
                    let analyst = Analyst::next_free().await?;
                    walk.learn_readings(analyst.run(move || readings.read(sources)).await?);
                }
            }
        }
    }

    /// For the few facts that are no part of a walk.
    async fn fact(&self, key: Key) -> Option<Entry> {
        if let Some(entry) = self.store.get(&key) {
            return Some(entry);
        }
        let keys = vec![key.clone()];
        self.in_time(self.ask(|reply| Request::Facts { keys, reply })).await.ok()?.remove(&key)
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).await.ok()?;
        answer.await.ok()
    }

    async fn in_time<T>(&self, lookup: impl Future<Output = Option<T>>) -> Result<T, Reason> {
        let outcome = tokio::time::timeout(self.lookup_timeout, lookup).await;
        outcome.ok().flatten().ok_or(Reason::CatalogUnavailable)
    }
}
