//! Copies tables while the source is being written.
//!
//! The order is what makes it exact:
//!
//! 1. The table's changes are routed to its queue, and it is published.
//! 2. A position is noted, and the transactions that are writing the table then are waited for. So
//!    every commit to it below the position is visible, and the queue gets all from there on.
//! 3. An ordinary snapshot is taken. Of the queued transactions, those that it sees are passed over.
//!
//! A slot's snapshot would need no such filter, but waits for every transaction in the cluster.
//!
//! The copy replaces the target's rows in one transaction, with DELETE, so readers are never blocked
//! and see the old rows or the new ones. A load that does not commit leaves nothing behind.

mod copy;
mod job;
mod lobby;
mod prepare;
mod refresh;
mod sessions;
mod snapshot;
mod spelling;
mod survey;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::admission::make_way;
use super::commands::forget_dropped;
use super::error::{Failure, Remedy, SyncError};
use super::registry::{Registry, Table};
use super::schema::Definition;
use super::shared::{Claim, Shared, backoff};
use super::source::candidates::Needs;
use crate::control::{Cursor, SetRecord, TableRecord};
use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, Session};
use lobby::Lobby;
pub use refresh::Refresh;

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
    /// The source table and its types, as they were when it was published.
    source_oid: u32,
    source_types: Vec<u32>,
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
    /// Once loaded, its tables have every commit below this position.
    position: Lsn,
    stop: CancellationToken,
}

/// Loads tables as they enter the Loading state, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let permits = Arc::new(Semaphore::new(shared.settings.max_loads.get()));
    let wanted = Arc::clone(&shared.state().load_wanted);
    let (mut jobs, mut lobby) = (JoinSet::new(), Lobby::new(&shared));
    loop {
        let (claimed, next_due) = shared.when_stored(claim).await?;
        let may_be_more = !claimed.is_empty();
        if let Some((families, session)) = publish_all(&shared, claimed).await? {
            lobby.enter(families, session).await?;
        }
        let Some((families, snapshot)) = lobby.release().await? else {
            let next = next_due.into_iter().chain(lobby.next_poll()).min();
            let due = tokio::time::sleep_until(next.unwrap_or_else(Instant::now).into());
            tokio::select! {
                () = std::future::ready(()), if may_be_more => {}
                () = wanted.notified() => {}
                () = due, if next.is_some() => {}
                Some(ended) = jobs.join_next() => ended.map_err(io::Error::other)??,
            }
            continue;
        };
        let snapshot = Arc::new(snapshot);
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
    let is_loading = |table: &Table| table.record.state == TableState::Loading;
    let loading = registry.tables.iter().filter(|(_, table)| is_loading(table));
    let mut left = BTreeSet::from_iter(loading.map(|(id, _)| *id));
    while let Some(first) = left.first().copied() {
        let mut ids = registry.family(first);
        ids.retain(|id| left.remove(id));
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

/// Publishes the families' tables. Returns those where that worked, and the connection to the source.
async fn publish_all(
    shared: &Shared,
    claimed: Vec<Family>,
) -> Result<Option<(Vec<Family>, Session)>, SyncError> {
    if claimed.is_empty() {
        return Ok(None);
    }
    let session = match shared.connect_source("load").await {
        Ok(session) => session,
        Err(error) => return give_up_all(claimed, &error).await.map(|()| None),
    };
    let mut families = Vec::new();
    for mut family in claimed {
        match prepare::publish(&mut family, &session).await {
            Ok(()) => families.push(family),
            Err(failure) => family.give_up(failure).await?,
        }
    }
    Ok((!families.is_empty()).then_some((families, session)))
}

/// Puts loads off after a failure that is none of theirs.
async fn give_up_all(families: Vec<Family>, error: &SyncError) -> Result<(), SyncError> {
    for family in families {
        family.give_up(SyncError::Later(error.to_string()).into()).await?;
    }
    Ok(())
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
                source_types: Vec::new(),
            }
        };
        let members = ids.into_iter().map(member).collect();
        Self { shared: Arc::clone(shared), members, position: Lsn::ZERO, stop }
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
                if let (SyncError::NameInUse(name, owner), [table]) = (&error, &blamed[..]) {
                    make_way(&self.shared, *table, (name, *owner), 0).await?;
                }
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
