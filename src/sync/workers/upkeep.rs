//! Once a second: lets the source release WAL, and looks for what the stream does not tell.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::watch;

use super::two_way::{self, Widener};
use crate::freshness::{Precondition, ProbeError};
use crate::pg::{Lsn, Session};
use crate::sync::lifecycle::{guards, publishing};
use crate::sync::model::{Result, Table, TableEpoch, bytes};
use crate::sync::shared::Shared;
use crate::sync::source::requirements;
use crate::sync::source::triggers::{self, Triggers};
use crate::sync::tables::View;
use crate::sync::target;

const INTERVAL: Duration = Duration::from_secs(1);
/// After an inspection, the next waits this many times as long as it took. That bounds its cost,
/// however many tables there are.
const INSPECTION_REST_FACTOR: u32 = 20;
/// At most this many of the target's tables are inspected a second.
const TABLES_PER_INTERVAL: u32 = 2000;
const MAX_REST: Duration = Duration::from_secs(30);

pub struct Upkeep {
    shared: Arc<Shared>,
    source: Session,
    target: Session,
    precondition: Precondition,
    acknowledged: watch::Sender<Lsn>,
}

impl Upkeep {
    /// Looks at the target once, before any read passes.
    pub async fn new(
        shared: Arc<Shared>,
        source: Session,
        precondition: Precondition,
        acknowledged: watch::Sender<Lsn>,
    ) -> Result<Self> {
        let target = shared.connect_target("upkeep").await?;
        let upkeep = Self { shared, source, target, precondition, acknowledged };
        upkeep.inspect_target().await?;
        if let Ok(_no_commands) = upkeep.shared.commands.try_lock() {
            tolerate(guards::align(&upkeep.shared, &upkeep.source, &upkeep.target).await)?;
        }
        Ok(upkeep)
    }

    pub async fn run(self) -> Result<Infallible> {
        tokio::select! {
            result = self.release_wal() => result,
            result = self.keep_inspecting() => result,
        }
    }

    async fn keep_inspecting(&self) -> Result<Infallible> {
        let (mut rest, mut widener) = (INTERVAL, Widener::default());
        loop {
            tokio::time::sleep(rest).await;
            let began = Instant::now();
            tolerate(self.inspect_target().await)?;
            let tables = self.shared.tables.registry(|it| it.tables.len()) as u32;
            let least = INTERVAL.max(INTERVAL * tables / TABLES_PER_INTERVAL);
            rest = (began.elapsed() * INSPECTION_REST_FACTOR).max(least).min(MAX_REST);
            widener.run(&self.shared).await;
            // That a superuser has replaced outdated triggers does not change their stamp.
            if *self.shared.triggers.lock() == Some(Triggers::Outdated)
                && !triggers::are_outdated(&self.source, &self.shared.source_name()).await?
            {
                *self.shared.triggers.lock() = Some(Triggers::Current);
            }
            if let Ok(_no_commands) = self.shared.commands.try_lock() {
                tolerate(publishing::prune(&self.shared, &self.source).await)?;
                tolerate(guards::align(&self.shared, &self.source, &self.target).await)?;
            }
        }
    }

    async fn release_wal(&self) -> Result<Infallible> {
        let facts = format!(
            "SELECT pg_current_wal_lsn(), current_setting('synchronous_standby_names'), {}",
            self.precondition.expression
        );
        // On a connection of its own, where no DDL of ours can be in its way.
        let session = self.shared.connect_source("monitor").await?;
        let facts = session.prepare(&facts).await?;
        loop {
            let row = session.query_one(&facts, &[]).await?;
            if let Some(harm) = requirements::synchronous_standby(row.get(1)) {
                return Err(harm.into());
            }
            if row.get::<_, &str>(2) != self.precondition.value {
                return Err(ProbeError::PreconditionFailed.into());
            }
            self.enforce_wal_limit(row.get(0)).await?;
            if let Some(position) = self.shared.tables.acknowledge().await? {
                fail::fail_point!("acknowledge-after-store");
                self.acknowledged.send_replace(position);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn enforce_wal_limit(&self, written: Lsn) -> Result<()> {
        let limit = self.shared.settings.max_retained_wal_megabytes;
        // WAL that capture has yet to read is no table's fault, unless capture cannot go on.
        let is_stuck = self.shared.spool.fault().is_some();
        let lagging: Vec<TableEpoch> =
            self.shared.tables.read(|View { registry, backlog, captured, .. }| {
                let lags = |table: &Table| {
                    let oldest =
                        backlog.pending(table.id).map_or(captured, |oldest| oldest.position);
                    let behind = if is_stuck { written } else { captured }.bytes_since(oldest);
                    (table.is_enabled() && behind > bytes(limit)).then(|| table.epoch())
                };
                match is_stuck {
                    true => registry.all().filter_map(lags).collect(),
                    false => registry.each(backlog.tables()).filter_map(lags).collect(),
                }
            });
        if lagging.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "it fell so far behind that the source's WAL was released (max_retained_wal_megabytes = {limit})"
        );
        self.shared.tables.fail(&lagging, &cause).await
    }

    /// Finds target tables that were dropped or are read back, and the foreign keys between tables.
    async fn inspect_target(&self) -> Result<()> {
        two_way::look(&self.shared, &self.source, &self.target).await?;
        let tables = &self.shared.tables;
        let by_oid: HashMap<u32, TableEpoch> =
            tables.select(|it| it.is_loaded().then(|| (it.target_oid, it.epoch())));
        let oids = by_oid.keys().copied().collect();
        let (dropped, linked) = target::inspection::dropped_and_linked(&self.target, oids).await?;
        if !dropped.is_empty() {
            let dropped = Vec::from_iter(dropped.iter().map(|oid| by_oid[oid]));
            tables.fail(&dropped, "its target table was dropped").await?;
        }
        let ids = |(a, b): &(u32, u32)| Some((by_oid.get(a)?.0, by_oid.get(b)?.0));
        tables.batches().set_links(linked.iter().filter_map(ids));
        Ok(())
    }
}

/// An inspection that fails over a working connection, as in a race with DDL, is simply repeated.
fn tolerate(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if !error.needs_restart() => {
            tracing::warn!(cause = ?error.to_string(), "an inspection failed; it is repeated");
            Ok(())
        }
        outcome => outcome,
    }
}
