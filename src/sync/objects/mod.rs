//! `--schema full`: keeps the target's views, functions, roles and access rules as the source's are.
//!
//! No DDL is replayed. A *pass* lists both catalogs and makes what differs, from the source's own
//! definitions, in one transaction. So a start, a missed notice and a user's change on the target all
//! take the same path. The [`ledger`] says which objects are ours, and which versions they are.
//!
//! What makes it safe for reads is in `tables/objects.rs`: no read passes a commit with DDL until a pass
//! has seen it, and after that only the reads wait or fail that reach an object which the pass has left
//! undone. An object can thus be ahead of the tables' rows, but never behind a read's fence.
//!
//! Most passes are the worker's. A lane or a load whose DDL has had to drop views runs one in its own
//! transaction, so that the table and its views change together.

mod done;
mod ledger;
mod leftovers;
mod maker;
mod new_grants;
mod obstacles;
mod outdated_indexes;
mod ownership;
mod pass;
mod policies;
mod progress;
mod purity;
mod reach;
mod rights;
mod roles;
mod round;
pub mod rows;
mod setbacks;
mod tables;
mod wanted;

use tokio::sync::OwnedMutexGuard;

use super::model::{Result, SyncError};
use super::shared::{Passing, Shared};
use super::tables::Redefinition;
use super::target::{Ddl, citus};
use crate::pg::{Lsn, Session};
use done::Done;

/// A pass waits this long for each definition whose table is locked on the source. There may be many,
/// and reads may be waiting for it.
const SOURCE_LOCK_MILLISECONDS: u32 = 5;

/// Past these, a source whose DDL never ends is left to the worker.
const MAX_PASSES_AT_ONCE: usize = 1000;
const MAX_FAILURES_AT_ONCE: usize = 5;

/// A pass whose transaction is still open. No other begins until this is dropped.
pub struct Uncommitted {
    done: Done,
    turn: OwnedMutexGuard<Passing>,
}

impl Uncommitted {
    /// Call once the transaction has committed. True if the next pass has more to do at once.
    pub fn committed(self, shared: &Shared) -> bool {
        let Done { outcome, has_changed, serves_indexes, is_unfinished } = self.done;
        shared.tables.passes().committed(outcome, has_changed, serves_indexes);
        is_unfinished
    }
}

/// Runs a pass in a transaction of its own. True if the next has more to do at once.
pub async fn pass(shared: &Shared) -> Result<bool> {
    let mut turn = shared.passing.clone().lock_owned().await;
    // After a failure, or if this is cancelled, the session goes and takes the transaction along.
    let target = match turn.target.take().filter(|session| !session.is_closed()) {
        Some(session) => session,
        None => open_target(shared).await?,
    };
    target.batch_execute("BEGIN").await?;
    let mut uncommitted = run(shared, turn, shared.ddl(&target, None), &[]).await?;
    citus::commit(&target).await?;
    uncommitted.turn.target = Some(target);
    Ok(uncommitted.committed(shared))
}

/// Runs passes until all is done that can be, if objects are followed and synchronization is started.
pub async fn catch_up(shared: &Shared) -> Result<()> {
    let mut failures = 0;
    for _ in (0..MAX_PASSES_AT_ONCE)
        .take_while(|_| shared.pair.follows_objects() && shared.tables.instance().started)
    {
        match pass(shared).await {
            Err(SyncError::Later(_)) if failures < MAX_FAILURES_AT_ONCE => failures += 1,
            Ok(true) => {}
            outcome => return outcome.map(drop),
        }
    }
    Ok(())
}

/// Runs a pass in the transaction of `ddl`, which has changed the tables `at_hand`, if that has dropped
/// objects or may let others be made.
pub async fn pass_within(
    shared: &Shared,
    ddl: Ddl<'_>,
    at_hand: &[Redefinition],
    for_waiting_ones: bool,
) -> Result<Option<Uncommitted>> {
    let is_owed = ddl.way.is_some_and(|way| way.was_cleared())
        || for_waiting_ones
            && !at_hand.is_empty()
            && shared.tables.read(|view| view.objects.are_waiting());
    if !is_owed {
        return Ok(None);
    }
    let turn = shared.passing.clone().lock_owned().await;
    // In case this one never commits.
    shared.tables.signals.pass_wanted.notify_one();
    // Nothing is wrong with the tables, whatever is with the objects.
    let passing =
        |error: SyncError| if error.needs_restart() { error } else { SyncError::later(error) };
    let uncommitted = run(shared, turn, ddl, at_hand).await.map_err(passing)?;
    let held = &uncommitted.done.outcome.held;
    if at_hand.iter().any(|table| held.get(&table.id) == Some(&Lsn::ZERO)) {
        return Err(SyncError::later("its new access rules wait for a lock on the target"));
    }
    Ok(Some(uncommitted))
}

async fn run(
    shared: &Shared,
    mut turn: OwnedMutexGuard<Passing>,
    ddl: Ddl<'_>,
    at_hand: &[Redefinition],
) -> Result<Uncommitted> {
    let source = match turn.source.take().filter(|session| !session.is_closed()) {
        Some(session) => session,
        None => open_source(shared, "objects", SOURCE_LOCK_MILLISECONDS).await?,
    };
    let done = Box::pin(pass::run(shared, &source, ddl, (at_hand, &mut turn))).await?;
    turn.source = Some(source);
    shared.tables.passes().foresee(&done.outcome);
    Ok(Uncommitted { done, turn })
}

/// A session that never queues the application behind it for long: `timeout` is in milliseconds.
pub async fn open_source(shared: &Shared, purpose: &str, timeout: u32) -> Result<Session> {
    let source = shared.connect_source(purpose).await?;
    source
        .batch_execute(&format!(
            "SET lock_timeout = {timeout}; SET plan_cache_mode = force_generic_plan"
        ))
        .await?;
    Ok(source)
}

async fn open_target(shared: &Shared) -> Result<Session> {
    let (target, _) = shared.open_writer("objects").await?;
    if target.query_one("SELECT current_setting('is_superuser')::bool", &[]).await?.get(0) {
        target.batch_execute(include_str!("protection.sql")).await?;
    }
    Ok(target)
}
