//! The handle through which the rest of the program runs and asks the engine.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::findings::Watcher;
use super::model::{
    Outcome, Pair, Problem, SetOptions, SetStatus, Settings, SourceTable, Status, SyncError,
    TableOptions, TableStatus,
};
use super::ops;
use super::ops::verify::Verification;
use super::shared::Shared;
use super::source::requirements;
use super::supervisor::Supervisor;
use super::tables::Lease;
use super::target::versions::ColumnVersion;
use super::workers::takeover;
use crate::freshness::Feed;
use crate::pg::{Diagnostic, TableName, TablePattern};

#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    findings: Watcher,
}

/// Runs a command to its end in a task of its own, even if the client that sent it goes away.
macro_rules! command {
    ($engine:ident, |$shared:ident| $body:expr) => {{
        let $shared = Arc::clone(&$engine.shared);
        let task = tokio::spawn(async move { $body.await });
        let result = task.await.unwrap_or_else(|panic| Err(std::io::Error::other(panic).into()));
        result.map_err(Diagnostic::from)
    }};
}

impl Engine {
    /// Returns once the gate knows every table. The task runs until `stop`, or until
    /// another node has the lease.
    ///
    /// A source that cannot be reached is an error only the first time: later, reads that do not
    /// ask for fresh data should be served while it is away.
    pub async fn start(
        lease: Lease,
        settings: Settings,
        pair: Pair,
        feed: Feed,
        stop: CancellationToken,
    ) -> Result<(Self, JoinHandle<()>), Diagnostic> {
        let shared = Shared::open(lease, settings, pair, feed).await?;
        let has_run = shared.tables.instance().fingerprint.is_some();
        let configured = match configure(&shared).await {
            Err(SyncError::Unreachable { .. }) if has_run => false,
            result => result.map(|()| true)?,
        };
        let task = tokio::spawn(Supervisor::new(Arc::clone(&shared), configured).run(stop));
        Ok((Self { findings: Watcher::of_engine(&shared), shared }, task))
    }

    pub fn status(&self) -> Status {
        ops::status::instance(&self.shared)
    }

    pub fn sets(&self) -> Vec<SetStatus> {
        ops::status::sets(&self.shared)
    }

    pub fn tables(&self) -> Vec<TableStatus> {
        ops::status::tables(&self.shared)
    }

    /// The most urgent kinds first.
    pub fn problems(&self) -> Vec<Problem> {
        Problem::by_urgency([ops::problems::list(&self.shared), self.findings.problems()].concat())
    }

    pub async fn source_tables(&self, like: Option<&str>) -> Result<Vec<SourceTable>, Diagnostic> {
        Ok(ops::source_tables::search(&self.shared, like).await?)
    }

    pub async fn source_parts(&self) -> Result<Vec<(TableName, TableName)>, Diagnostic> {
        Ok(ops::source_tables::parts(&self.shared).await?)
    }

    pub async fn schema_versions(
        &self,
        pattern: &TablePattern,
    ) -> Result<Vec<ColumnVersion>, Diagnostic> {
        Ok(ops::tables::schema_versions(&self.shared, pattern).await?)
    }

    pub async fn verify(&self, patterns: &[TablePattern]) -> Result<Vec<Verification>, Diagnostic> {
        Ok(ops::verify::verify(&self.shared, patterns).await?)
    }

    /// Starts or stops a set, or with `None` the instance.
    pub async fn set_started(&self, set: Option<&str>, started: bool) -> Result<(), Diagnostic> {
        let set = set.map(str::to_owned);
        command!(self, |shared| ops::sets::set_started(&shared, set.as_deref(), started))
    }

    pub async fn create_set(
        &self,
        name: &str,
        options: SetOptions,
        if_not_exists: bool,
    ) -> Result<Outcome, Diagnostic> {
        let name = name.to_owned();
        command!(self, |shared| ops::sets::create_set(&shared, &name, options, if_not_exists))
    }

    pub async fn alter_set(&self, name: &str, options: SetOptions) -> Result<(), Diagnostic> {
        let name = name.to_owned();
        command!(self, |shared| ops::sets::alter_set(&shared, &name, options))
    }

    pub async fn post_event(&self, event: &str) -> Result<Outcome, Diagnostic> {
        let event = event.to_owned();
        command!(self, |shared| ops::events::post_event(&shared, &event))
    }

    pub async fn sync_sequences(&self) -> Result<Outcome, Diagnostic> {
        command!(self, |shared| ops::sequences::sync_sequences(&shared))
    }

    pub async fn drop_set(&self, name: &str) -> Result<Outcome, Diagnostic> {
        let name = name.to_owned();
        command!(self, |shared| ops::sets::drop_set(&shared, &name))
    }

    pub async fn add_tables(
        &self,
        patterns: &[TablePattern],
        set: Option<&str>,
        options: TableOptions,
        if_not_exists: bool,
    ) -> Result<Outcome, Diagnostic> {
        let (patterns, set) = (patterns.to_vec(), set.map(str::to_owned));
        command!(self, |shared| ops::add::add_tables(
            &shared,
            &patterns,
            set.as_deref(),
            &options,
            if_not_exists
        ))
    }

    pub async fn enable(&self, patterns: &[TablePattern]) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| ops::tables::enable(&shared, &patterns))
    }

    pub async fn disable(&self, patterns: &[TablePattern]) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| ops::tables::disable(&shared, &patterns))
    }

    pub async fn reload(&self, patterns: &[TablePattern]) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| ops::tables::reload(&shared, &patterns))
    }

    pub async fn remove(
        &self,
        patterns: &[TablePattern],
        drop_target: bool,
    ) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| ops::tables::remove(&shared, &patterns, drop_target))
    }
}

/// Tries what a run will need, so that a mistake in the set-up stops the start.
async fn configure(shared: &Shared) -> Result<(), SyncError> {
    let (writer, _) = shared.open_writer("check").await?;
    if let Some(lack) = requirements::unicode(&writer).await? {
        return Err(lack.into());
    }
    let source = shared.connect_source("check").await?;
    requirements::distinct(&source, &writer).await?;
    takeover::run(shared).await?;
    ops::add::add_configured(shared).await
}
