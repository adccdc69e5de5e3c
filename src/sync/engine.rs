//! The handle through which the rest of the program runs and asks the engine.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::admission::TableOptions;
use super::commands::{self, SetOptions};
use super::error::SyncError;
use super::findings::Watcher;
use super::lease::Lease;
use super::report::Outcome;
use super::settings::{Pair, Settings};
use super::shared::Shared;
use super::source::requirements;
use super::supervisor::Supervisor;
use crate::freshness::Feed;
use crate::pg::{Diagnostic, TablePattern};

#[derive(Clone)]
pub struct Engine {
    pub(super) shared: Arc<Shared>,
    pub(super) findings: Watcher,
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
        let has_run = shared.state().registry.instance.origin.is_some();
        let configured = match configure(&shared).await {
            Err(SyncError::Unreachable { .. }) if has_run => false,
            result => result.map(|()| true)?,
        };
        let task = tokio::spawn(Supervisor::new(Arc::clone(&shared), configured).run(stop));
        Ok((Self { findings: Watcher::of_engine(&shared), shared }, task))
    }

    /// Starts or stops a set, or with `None` the instance.
    pub async fn set_started(&self, set: Option<&str>, started: bool) -> Result<(), Diagnostic> {
        let set = set.map(str::to_owned);
        command!(self, |shared| commands::set_started(&shared, set.as_deref(), started))
    }

    pub async fn create_set(
        &self,
        name: &str,
        options: SetOptions,
        if_not_exists: bool,
    ) -> Result<Outcome, Diagnostic> {
        let name = name.to_owned();
        command!(self, |shared| commands::create_set(&shared, &name, options, if_not_exists))
    }

    pub async fn alter_set(&self, name: &str, options: SetOptions) -> Result<(), Diagnostic> {
        let name = name.to_owned();
        command!(self, |shared| commands::alter_set(&shared, &name, options))
    }

    pub async fn post_event(&self, event: &str) -> Result<Outcome, Diagnostic> {
        let event = event.to_owned();
        command!(self, |shared| commands::post_event(&shared, &event))
    }

    pub async fn sync_sequences(&self) -> Result<Outcome, Diagnostic> {
        command!(self, |shared| commands::sync_sequences(&shared))
    }

    pub async fn drop_set(&self, name: &str) -> Result<Outcome, Diagnostic> {
        let name = name.to_owned();
        command!(self, |shared| commands::drop_set(&shared, &name))
    }

    pub async fn add_tables(
        &self,
        patterns: &[TablePattern],
        set: Option<&str>,
        options: TableOptions,
        if_not_exists: bool,
    ) -> Result<Outcome, Diagnostic> {
        let (patterns, set) = (patterns.to_vec(), set.map(str::to_owned));
        command!(self, |shared| commands::add_tables(
            &shared,
            &patterns,
            set.as_deref(),
            &options,
            if_not_exists
        ))
    }

    pub async fn enable(&self, patterns: &[TablePattern]) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| commands::enable(&shared, &patterns))
    }

    pub async fn disable(&self, patterns: &[TablePattern]) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| commands::disable(&shared, &patterns))
    }

    pub async fn reload(&self, patterns: &[TablePattern]) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| commands::reload(&shared, &patterns))
    }

    pub async fn remove(
        &self,
        patterns: &[TablePattern],
        drop_target: bool,
    ) -> Result<Outcome, Diagnostic> {
        let patterns = patterns.to_vec();
        command!(self, |shared| commands::remove(&shared, &patterns, drop_target))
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
    shared.end_predecessors().await?;
    commands::add_configured(shared).await
}
