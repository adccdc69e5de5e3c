//! Once a second: lets the source release WAL, and looks for what the stream does not tell.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::watch;

use super::admission::{discovery, recheck};
use super::error::{Remedy, SyncError};
use super::settings::bytes;
use super::shared::{Claim, Shared};
use super::source::foreign_keys::ForeignKeys;
use super::source::{comparison, publication, requirements, triggers};
use super::two_way::{self, Widener};
use crate::freshness::{Precondition, ProbeError};
use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, Session};

const INTERVAL: Duration = Duration::from_secs(1);
/// After an inspection, the next waits this many times as long as it took. That bounds its cost,
/// however many tables there are.
const INSPECTION_REST_FACTOR: u32 = 20;
/// With event triggers, only the target is inspected, and at most this many of its tables a second.
const TABLES_PER_INTERVAL: u32 = 2000;
const MAX_REST: Duration = Duration::from_secs(30);

const TARGET_FACTS: &str = "SELECT
    ARRAY(SELECT unnest($1::oid[]) EXCEPT SELECT oid FROM pg_class WHERE oid = ANY ($1)),
    coalesce(array_agg(conrelid), '{}'), coalesce(array_agg(confrelid), '{}')
    FROM pg_constraint WHERE contype = 'f' AND conrelid <> confrelid";

pub struct Upkeep {
    shared: Arc<Shared>,
    source: Session,
    target: Session,
    precondition: Precondition,
    acknowledged: watch::Sender<Lsn>,
}

impl Upkeep {
    /// Looks at the target and for new tables once, before any read passes.
    pub async fn new(
        shared: Arc<Shared>,
        source: Session,
        precondition: Precondition,
        acknowledged: watch::Sender<Lsn>,
    ) -> Result<Self, SyncError> {
        let target = shared.connect_target("upkeep").await?;
        let upkeep = Self { shared, source, target, precondition, acknowledged };
        upkeep.inspect_target().await?;
        upkeep.inspect_source().await?;
        recheck::run(&upkeep.shared, &upkeep.source, &upkeep.target).await?;
        Ok(upkeep)
    }

    pub async fn run(self) -> Result<Infallible, SyncError> {
        tokio::select! {
            result = self.release_wal() => result,
            result = self.keep_inspecting() => result,
        }
    }

    async fn keep_inspecting(&self) -> Result<Infallible, SyncError> {
        let (mut rest, mut compared) = (INTERVAL, String::new());
        let mut widener = Widener::default();
        loop {
            tokio::time::sleep(rest).await;
            let began = Instant::now();
            tolerate(self.inspect_target().await)?;
            let mut least = INTERVAL;
            if self.shared.state().has_triggers == Some(true) {
                let tables = self.shared.state().registry.tables.len() as u32;
                least = least.max(INTERVAL * tables / TABLES_PER_INTERVAL);
            } else {
                tolerate(self.compare_catalogs(&mut compared).await)?;
            }
            rest = (began.elapsed() * INSPECTION_REST_FACTOR).max(least).min(MAX_REST);
            widener.run(&self.shared).await;
            triggers::review(&self.shared, &self.source).await?;
            if let Ok(_no_commands) = self.shared.commands.try_lock() {
                tolerate(publication::prune(&self.shared, &self.source).await)?;
            }
        }
    }

    /// Stands in for the event triggers, unless the catalog is still the one that was `compared`.
    async fn compare_catalogs(&self, compared: &mut String) -> Result<(), SyncError> {
        // A table that has just been loaded may be of an older catalog than the last compared.
        let version: String = self.source.query_one(comparison::CATALOG_VERSION, &[]).await?.get(0);
        let version = format!("{version} {}", self.shared.state().loads_done);
        if version != *compared {
            // New tables first, so that no read is refused for one that has been made again.
            self.inspect_source().await?;
            comparison::compare(&self.shared, &self.source).await?;
            *compared = version;
        }
        Ok(())
    }

    async fn inspect_source(&self) -> Result<(), SyncError> {
        let keys = ForeignKeys::read(&self.source).await?;
        self.shared.state().foreign_keys = keys;
        discovery::look(&self.shared, &self.source, false).await
    }

    async fn release_wal(&self) -> Result<Infallible, SyncError> {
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
            self.acknowledge().await?;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// The target learns the position first. The other way round, a crash would look like a gap.
    async fn acknowledge(&self) -> Result<(), SyncError> {
        let store = async |store: &crate::control::Store| {
            let (mut instance, position) = {
                let state = self.shared.state();
                (state.registry.instance.clone(), state.releasable())
            };
            if position > instance.acknowledged {
                instance.acknowledged = position;
                store.save_instance(&instance).await?;
                self.shared.state().registry.instance = instance;
                fail::fail_point!("acknowledge-after-store");
                self.acknowledged.send_replace(position);
            }
            Ok(())
        };
        self.shared.with_store(store).await
    }

    async fn enforce_wal_limit(&self, written: Lsn) -> Result<(), SyncError> {
        let limit = self.shared.settings.max_retained_wal_megabytes;
        let lagging: Vec<Claim> = {
            let state = self.shared.state();
            // WAL that capture has yet to read is no table's fault, unless capture cannot go on.
            let stuck = state.spool_fault.is_some();
            let newest = if stuck { written } else { state.captured };
            let lags = |id: TableId| {
                let oldest = state.backlog.pending(id).map_or(state.captured, |hold| hold.position);
                let table = state.registry.tables.get(&id).filter(|table| table.is_enabled())?;
                (newest.bytes_since(oldest) > bytes(limit))
                    .then_some((id, table.record.cursor.epoch))
            };
            match stuck {
                true => state.registry.tables.keys().copied().filter_map(lags).collect(),
                false => state.backlog.tables().filter_map(lags).collect(),
            }
        };
        if lagging.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "it fell so far behind that the source's WAL was released (max_retained_wal_megabytes = {limit})"
        );
        self.shared.fail(&lagging, &cause).await
    }

    /// Finds target tables that were dropped or are read back, and the foreign keys between tables.
    async fn inspect_target(&self) -> Result<(), SyncError> {
        two_way::look(&self.shared, &self.source, &self.target).await?;
        let by_oid: HashMap<u32, Claim> = {
            let tables = &self.shared.state().registry.tables;
            let active =
                tables.iter().filter(|(_, table)| table.record.state == TableState::Active);
            active
                .map(|(id, table)| (table.record.target_oid, (*id, table.record.cursor.epoch)))
                .collect()
        };
        let row = self.target.query_one(TARGET_FACTS, &[&Vec::from_iter(by_oid.keys())]).await?;
        let (dropped, children, parents): (Vec<u32>, Vec<u32>, Vec<u32>) =
            (row.get(0), row.get(1), row.get(2));
        if !dropped.is_empty() {
            let claims: Vec<Claim> = dropped.iter().map(|oid| by_oid[oid]).collect();
            self.shared.fail(&claims, "its target table was dropped").await?;
        }
        let state = &mut *self.shared.state();
        state.links.clear();
        let set_of = |id: &TableId| state.registry.tables.get(id).map(|table| &table.record.set);
        for (child, parent) in children.iter().zip(&parents) {
            let (Some((child, _)), Some((parent, _))) = (by_oid.get(child), by_oid.get(parent))
            else {
                continue;
            };
            if set_of(child) == set_of(parent) {
                state.links.entry(*child).or_default().push(*parent);
                state.links.entry(*parent).or_default().push(*child);
            }
        }
        Ok(())
    }
}

/// An inspection that fails over a working connection, as in a race with DDL, is simply repeated.
fn tolerate(outcome: Result<(), SyncError>) -> Result<(), SyncError> {
    match outcome {
        Err(error) if error.remedy() != Remedy::Restart => {
            tracing::warn!(cause = ?error.to_string(), "an inspection failed; it is repeated");
            Ok(())
        }
        outcome => outcome,
    }
}
