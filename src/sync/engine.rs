//! The handle through which the rest of the program runs the engine.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::findings::{Survival, Watcher};
use super::model::{Pair, Problem, Result, Settings, SyncError};
use super::ops;
use super::shared::Shared;
use super::source::requirements;
use super::supervisor::Supervisor;
use super::tables::Lease;
use super::target::guard;
use super::workers::{takeover, two_way};
use crate::control;
use crate::freshness::Feed;
use crate::pg::Diagnostic;

#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    findings: Watcher,
}

impl Engine {
    /// Returns once the gate knows every table. The task runs until `stop`, or until
    /// another node has the lease.
    ///
    /// A source that cannot be reached is an error only the first time: later, reads that do not
    /// ask for fresh data should be served while it is away. A mistake in `--tables` is none in a
    /// takeover: the node is serving already, and the other tables should not pay for it.
    pub async fn start(
        lease: Lease,
        settings: Settings,
        pair: Pair,
        feed: Feed,
        is_takeover: bool,
        stop: CancellationToken,
    ) -> Result<(Self, JoinHandle<()>), Diagnostic> {
        let shared = Shared::open(lease, settings, pair, feed).await?;
        let has_run = shared.tables.instance().fingerprint.is_some();
        let configuring = async {
            try_set_up(&shared).await?;
            match ops::configured::add(&shared).await {
                // The supervisor tries once more, and logs why not. But if the source is to blame,
                // another node may do better.
                Err(SyncError::Refused(_)) if is_takeover => {
                    shared.require_source().await.map(|()| false)
                }
                added => added.map(|()| true),
            }
        };
        let configured = match configuring.await {
            Err(error) if has_run && (error.is_passing() || error.needs_restart()) => false,
            result => result?,
        };
        let task = tokio::spawn(Supervisor::new(Arc::clone(&shared), configured).run(stop));
        Ok((Self { findings: Watcher::of_engine(&shared), shared }, task))
    }

    /// What the functions of [`ops`] work on.
    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    /// How a failover of the source would end. While no changes flow, the last look may be outdated.
    pub fn failover(&self) -> Survival {
        self.shared.interruption().map_or(self.findings.failover(), |_| Survival::Unknown)
    }

    /// The most urgent kinds first.
    pub fn problems(&self) -> Vec<Problem> {
        Problem::by_urgency([ops::problems::list(&self.shared), self.findings.problems()].concat())
    }
}

/// Tries what a run will need, so that a mistake in the set-up stops the start.
async fn try_set_up(shared: &Shared) -> Result<()> {
    let (writer, _) = shared.open_writer("check").await?;
    if let Some(lack) = requirements::unicode(&writer).await? {
        return Err(lack.into());
    }
    guard::provide_function(&writer, shared.pair.writes).await?;
    let source = shared.connect_source("check").await?;
    requirements::distinct(&source, &writer).await?;
    match (shared.pair.follows_objects(), control::has_objects(&writer).await?) {
        (true, false) => two_way::forbid_objects_on_the_way_back(shared, &source, &writer).await?,
        (false, true) => tracing::warn!(
            "--schema full is off, so the views, functions and access rules that it made are no longer followed"
        ),
        _ => {}
    }
    takeover::run(shared).await
}
