//! Runs the engine, and starts it over after a failure.
//!
//! There is one way to recover. Whatever was lost, the watermarks are withdrawn, all work under way
//! is dropped, the cursors are read back from the target, and the stream starts again from the
//! acknowledged position. It is the path that every start takes, so it does not rust.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::model::{Result, SyncError, backoff};
use super::ops;
use super::shared::{Passing, Shared};
use super::target::{citus, guard};
use super::workers::capture::Capture;
use super::workers::comparison::{self, Comparer};
use super::workers::upkeep::Upkeep;
use super::workers::{
    self, apply, attach, discovery, load, pruning, recheck, release, retention, takeover, watchdog,
};
use crate::control::ControlError;
use crate::freshness::Prober;

/// A run that lasted this long was not part of a series of failures.
const STABLE_AFTER: Duration = Duration::from_secs(5);

/// The slot is given up when the source has failed to decode its WAL this many times more.
const MAX_REFUSALS: u32 = 2;

pub struct Supervisor {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<Infallible>>,
    /// Whether writers have run since the cursors were read.
    stale: bool,
    /// Whether `--writes` and `--tables` have been put into effect.
    configured: bool,
    /// Whether the tables of an earlier release have been checked.
    rechecked: bool,
    target_standbys: Arc<Mutex<release::Standbys>>,
}

impl Supervisor {
    pub fn new(shared: Arc<Shared>, configured: bool) -> Self {
        let (tasks, target_standbys) = Default::default();
        Self { shared, tasks, stale: false, configured, rechecked: false, target_standbys }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        let shared = Arc::clone(&self.shared);
        let _retention =
            AbortOnDropHandle::new(tokio::spawn(async move { retention::watch(&shared).await }));
        let restarts = metrics::counter!("freshgate_sync_restarts_total");
        let (mut failures, mut refusals, mut last_cause) = (0, 0, String::new());
        loop {
            let began = Instant::now();
            let Some(Err(error)) = stop.run_until_cancelled(self.run_once()).await else { break };
            if matches!(error, SyncError::Control(ControlError::LeaseHeld)) {
                tracing::warn!("another node has taken over as the leader");
                break;
            } else if matches!(error, SyncError::TargetIsStandby) {
                tracing::warn!("the target has become a standby, so this node stops leading");
                break;
            }
            let cause = error.to_string();
            self.shared.tables.interrupt(format!("synchronization is reconnecting: {cause}"));
            self.tasks.shutdown().await;
            failures = if began.elapsed() > STABLE_AFTER { 0 } else { failures + 1 };
            if failures == 0 || cause != last_cause {
                tracing::warn!(?cause, "synchronization is interrupted; trying again");
            }
            let is_hopeless = error.is_undecodable() || error.is_missing_wal();
            refusals = if is_hopeless && cause == last_cause { refusals + 1 } else { 0 };
            if refusals == MAX_REFUSALS {
                refusals = 0;
                if let Some(Err(error)) =
                    stop.run_until_cancelled(attach::abandon_slot(&self.shared, &error)).await
                {
                    tracing::warn!(cause = ?error.to_string(), "the replication slot was not replaced");
                }
            }
            last_cause = cause;
            restarts.increment(1);
            stop.run_until_cancelled(tokio::time::sleep(backoff(failures))).await;
        }
        self.shared.tables.interrupt("this node has stopped leading".into());
        self.tasks.shutdown().await;
        self.shared.tables.close().await;
    }

    async fn run_once(&mut self) -> Result<Infallible> {
        let shared = Arc::clone(&self.shared);
        let target_lost = shared.tables.reopen(&shared.pair.target, self.stale).await?;
        self.stale = false;
        tokio::select! {
            () = target_lost => {
                shared.tables.doubt_lease();
                Err(io::Error::other("the connection to the target was lost").into())
            }
            result = self.stream(&shared) => result,
        }
    }

    async fn stream(&mut self, shared: &Arc<Shared>) -> Result<Infallible> {
        // Their connections may be to servers that are gone.
        *shared.passing.lock().await = Passing::default();
        takeover::run(shared).await?;
        if shared.has_citus() {
            citus::settle(&shared.connect_target("takeover").await?).await?;
        }
        if !self.configured {
            guard::provide_function(&shared.open_writer("check").await?.0, shared.pair.writes)
                .await?;
            // We are serving by now, and the other tables should not pay for a mistake in the list.
            match ops::configured::add(shared).await {
                Err(SyncError::Refused(why)) => {
                    shared.require_source().await?;
                    tracing::error!(cause = ?why.to_string(), "--tables was not added")
                }
                added => added?,
            }
            self.configured = true;
        }
        let link = attach::run(shared).await?;
        if !self.rechecked {
            recheck::run(shared, &link.session).await?;
            self.rechecked = true;
        }
        let prober =
            Prober::connect(shared.feed.fences(), &shared.pair.source, link.precondition.clone())
                .await?;
        shared.feed.set_precondition(link.precondition.clone());
        let catalog_version = link.precondition.catalog_version.clone();
        if catalog_version.is_none() {
            comparison::look_around(shared, &link.session).await?;
        }
        let (released, to_report) = watch::channel(link.start);
        let upkeep = Upkeep::new(Arc::clone(shared), link.session).await?;
        // After upkeep has found the tables that go both ways, which must not be reloaded.
        let comparer = match catalog_version {
            Some(version) => Some(Comparer::new(Arc::clone(shared), version).await?),
            None => None,
        };

        self.stale = true;
        shared.tables.resume(link.start);
        tracing::info!(from = %link.start, "streaming changes");
        self.tasks.spawn(
            Capture::new(Arc::clone(shared), link.stream, link.start, link.notices).run(to_report),
        );
        self.tasks.spawn(async { Err(prober.run().await.into()) });
        self.tasks.spawn(apply::run(Arc::clone(shared), link.encoding));
        self.tasks.spawn(watchdog::run(Arc::clone(shared)));
        self.tasks.spawn(load::run(Arc::clone(shared)));
        self.tasks.spawn(discovery::run(Arc::clone(shared)));
        self.tasks.spawn(workers::cycles::run(Arc::clone(shared)));
        self.tasks.spawn(pruning::run(Arc::clone(shared)));
        self.tasks.spawn(upkeep.run());
        let standbys = Arc::clone(&self.target_standbys);
        self.tasks.spawn(release::run(Arc::clone(shared), link.precondition, standbys, released));
        if shared.pair.follows_objects() {
            self.tasks.spawn(workers::objects::run(Arc::clone(shared)));
            self.tasks.spawn(workers::fills::run(Arc::clone(shared)));
            self.tasks.spawn(workers::late_indexes::run(Arc::clone(shared)));
        }
        if let Some(comparer) = comparer {
            self.tasks.spawn(comparer.run());
        }
        let ended = self.tasks.join_next().await.expect("tasks were just spawned");
        ended.map_err(io::Error::other)?
    }
}
