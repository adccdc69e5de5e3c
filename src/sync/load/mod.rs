//! Copies tables while the source is being written.
//!
//! The order is what makes it exact. First the table's changes are routed to its queue and it is
//! published. *Then* a temporary slot is made, which waits for every open transaction and yields a
//! snapshot with a position: the snapshot has exactly the commits below it, and the queue gets all
//! from there on. Made the other way round, a transaction could be in neither.
//!
//! The copy replaces the target's rows in one transaction, with DELETE, so readers are never blocked
//! and see the old rows or the new ones. A load that does not commit leaves nothing behind.

mod copy;
mod job;
mod prepare;
mod refresh;
mod sessions;
mod snapshot;
mod survey;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::commands::forget_dropped;
use super::error::{Failure, Remedy, SyncError};
use super::registry::Registry;
use super::schema::Definition;
use super::shared::{Claim, Shared, backoff};
use super::source::candidates::Needs;
use crate::control::{Cursor, SetRecord, TableRecord};
use crate::freshness::{TableId, TableState};
pub use refresh::Refresh;
use snapshot::Snapshot;

/// Loaded tables that wait for readers to let their constraints on. Past this, further loads wait
/// too, or one long reader of many tables would have us use up the target's connections.
pub const MAX_CLOSINGS: usize = 8;

/// So many families share one snapshot, which holds back the source's vacuum until they are done.
const MAX_FAMILIES_PER_SNAPSHOT: usize = 256;

/// A table that is to be loaded.
struct Member {
    id: TableId,
    /// Loading, or Active during a full refresh.
    state: TableState,
    cursor: Cursor,
    copy_data: bool,
    target_oid: u32,
    /// What the target table was made for.
    definition: Arc<Definition>,
    set: SetRecord,
    source_oid: u32,
}

impl Member {
    fn needs<'a>(&self, declared_key: Option<&'a [String]>) -> Needs<'a> {
        Needs::new(
            declared_key,
            self.definition.history.as_ref(),
            self.definition.full_refresh,
            &self.set,
        )
    }
}

/// The Loading tables of one tree of partitions or heirs, parents first. They load in one
/// transaction. Dropping this lets another load claim them.
struct Family {
    shared: Arc<Shared>,
    members: Vec<Member>,
    stop: CancellationToken,
}

/// Loads tables as they enter the Loading state, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let permits = Arc::new(Semaphore::new(shared.settings.max_loads.get()));
    let wanted = Arc::clone(&shared.state().load_wanted);
    let mut jobs = JoinSet::new();
    loop {
        let (families, next_due) = shared.when_stored(claim).await?;
        if families.is_empty() {
            let due = tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now).into());
            tokio::select! {
                () = wanted.notified() => {}
                () = due, if next_due.is_some() => {}
                Some(ended) = jobs.join_next() => ended.map_err(io::Error::other)??,
            }
            continue;
        }
        let Some((families, snapshot)) = snapshot_for(&shared, families).await? else { continue };
        for family in families {
            let permit = loop {
                tokio::select! {
                    permit = Arc::clone(&permits).acquire_owned() => break permit.map_err(io::Error::other)?,
                    Some(ended) = jobs.join_next() => ended.map_err(io::Error::other)??,
                }
            };
            jobs.spawn(job::run(family, Arc::clone(&snapshot), Some(permit)));
        }
    }
}

/// Claims the families that are due, and tells when the next of the others is.
fn claim(shared: &Arc<Shared>) -> (Vec<Family>, Option<Instant>) {
    let registry = &mut shared.state().registry;
    let (mut families, mut next_due, now) = (Vec::new(), None, Instant::now());
    let mut waiting = BTreeMap::<TableId, Vec<(usize, TableId)>>::new();
    for (id, _) in
        registry.tables.iter().filter(|(_, table)| table.record.state == TableState::Loading)
    {
        let line = registry.with_ancestors([*id]);
        let root = line.iter().min_by_key(|id| registry.with_ancestors([**id]).len());
        waiting.entry(*root.unwrap_or(id)).or_default().push((line.len(), *id));
    }
    for mut ids in waiting.into_values() {
        ids.sort_unstable();
        let ids: Vec<TableId> = ids.into_iter().map(|(_, id)| id).collect();
        let is_claimed = ids.iter().any(|id| registry.tables[id].load.claim.is_some());
        let due = ids
            .iter()
            .filter_map(|id| registry.tables[id].load.not_before)
            .max()
            .filter(|due| *due > now);
        next_due = next_due.into_iter().chain(due).min();
        if is_claimed || due.is_some() || families.len() == MAX_FAMILIES_PER_SNAPSHOT {
            continue;
        }
        families.push(Family::claim(shared, registry, ids));
    }
    (families, next_due)
}

/// Publishes the families' tables, then takes a snapshot for those where that worked.
async fn snapshot_for(
    shared: &Arc<Shared>,
    claimed: Vec<Family>,
) -> Result<Option<(Vec<Family>, Arc<Snapshot>)>, SyncError> {
    let (session, mut families) = (shared.connect_source("load").await, Vec::new());
    for mut family in claimed {
        let prepared = match &session {
            Ok(session) => prepare::publish(&mut family, session).await,
            Err(error) => Err(SyncError::Later(error.to_string()).into()),
        };
        match prepared {
            Ok(()) => families.push(family),
            Err(failure) => family.give_up(failure).await?,
        }
    }
    let (Ok(session), false) = (session, families.is_empty()) else { return Ok(None) };
    shared.state().set_note(families.iter().flat_map(Family::ids), Some(snapshot::WAITING));
    match Snapshot::take(shared, session).await {
        Ok(snapshot) => {
            shared.state().set_note(families.iter().flat_map(Family::ids), None);
            Ok(Some((families, Arc::new(snapshot))))
        }
        Err(error) => {
            for family in families {
                family.give_up(SyncError::Later(error.to_string()).into()).await?;
            }
            Ok(None)
        }
    }
}

impl Family {
    fn claim(shared: &Arc<Shared>, registry: &mut Registry, ids: Vec<TableId>) -> Self {
        let stop = CancellationToken::new();
        let member = |id: TableId| {
            let table = registry.tables.get_mut(&id).expect("a family's members are registered");
            table.load.claim = Some(stop.clone());
            let (TableRecord { state, cursor, copy_data, target_oid, .. }, definition) =
                (&table.record, table.definition());
            let (set, source_oid) =
                (registry.sets[&table.record.set].clone(), definition.shape.oid);
            Member {
                id,
                state: *state,
                cursor: *cursor,
                copy_data: *copy_data,
                target_oid: *target_oid,
                definition,
                set,
                source_oid,
            }
        };
        Self { shared: Arc::clone(shared), members: ids.into_iter().map(member).collect(), stop }
    }

    fn ids(&self) -> impl Iterator<Item = TableId> {
        self.members.iter().map(|member| member.id)
    }

    /// Acts on a failure. Tables that are not put in Error are loaded again after a pause.
    async fn give_up(self, Failure { table, error }: Failure) -> Result<(), SyncError> {
        let blamed = self.members.iter().filter(|member| table.is_none_or(|id| id == member.id));
        let blamed: Vec<Claim> = blamed.map(|member| (member.id, member.cursor.epoch)).collect();
        match error.remedy() {
            Remedy::Restart if !matches!(error, SyncError::Superseded) => Err(error),
            _ if self.stop.is_cancelled() => Ok(()),
            Remedy::Restart => Err(error),
            Remedy::Forget => forget_dropped(&self.shared, &blamed).await.map(drop),
            Remedy::Retry | Remedy::Reload | Remedy::Regroup => {
                tracing::info!(tables = ?self.shared.names(self.ids()), cause = ?error.to_string(), "the load is put off");
                metrics::counter!("freshgate_load_retries_total").increment(1);
                let state = &mut *self.shared.state();
                for id in self.ids() {
                    if let Some(table) = state.registry.tables.get_mut(&id) {
                        table.load.not_before = Some(Instant::now() + backoff(table.load.attempts));
                        table.load.attempts += 1;
                    }
                }
                state.set_note(self.ids(), Some(&format!("the load is being retried: {error}")));
                Ok(())
            }
            Remedy::RetryCarefully | Remedy::GiveUp => {
                metrics::counter!("freshgate_load_failures_total").increment(1);
                self.shared.fail(&blamed, &format!("the load failed: {error}")).await
            }
        }
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        let state = &mut *self.shared.state();
        for member in &self.members {
            let table = state.registry.tables.get_mut(&member.id);
            if let Some(table) = table.filter(|table| table.load.claim.as_ref() == Some(&self.stop))
            {
                table.load.claim = None;
            }
        }
        state.load_wanted.notify_one();
        state.cycle_wanted.notify_one();
        state.changed.notify_waiters();
    }
}
