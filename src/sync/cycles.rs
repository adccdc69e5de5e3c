//! Timed sets and full refreshes.
//!
//! A timed set may apply the commits below its *released* position, and a cycle moves that position.
//! No batch has commits from both sides of it, so a cycle ends on one transaction boundary for the
//! whole set. If the set has tables that are refreshed in full, the boundary is their snapshot's.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::task::JoinSet;

use super::error::SyncError;
use super::load::Refresh;
use super::registry::{Registry, Table};
use super::shared::Shared;
use super::state::State;
use crate::control::{SetRecord, Timing};
use crate::freshness::{TableId, TableState};
use crate::pg::Lsn;

/// In a continuous set, a full refresh comes when a read waits for it, and otherwise this long after
/// the last.
const UNASKED_REFRESH: Duration = Duration::from_secs(60);

/// How long a cycle waits for capture before it is scheduled anew.
const CAPTURE_PATIENCE: Duration = Duration::from_secs(10);

/// What is going on with a timed set.
#[derive(Clone, Copy, Default)]
pub struct Cycle {
    /// An event or a waiting read has asked for the commits below this position.
    pub wanted: Lsn,
    /// The boundary of the cycle that is being released.
    pub next: Option<Cut>,
}

/// Where batches must not be merged across.
#[derive(Clone, Copy)]
pub enum Cut {
    At(Lsn),
    /// A snapshot that is being taken will tell, so until then, anywhere.
    Undecided,
}

/// Starts cycles as they fall due, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let wake = Arc::clone(&shared.state().cycle_wanted);
    let (mut running, mut busy) = (JoinSet::new(), BTreeSet::new());
    loop {
        let (mut next, now) = (None::<Instant>, Instant::now());
        for (set, at, refreshed) in schedule(&shared.state(), &busy) {
            if at <= now {
                busy.insert(Arc::clone(&set));
                running.spawn(cycle(Arc::clone(&shared), set, refreshed));
            } else {
                next = Some(next.map_or(at, |next| next.min(at)));
            }
        }
        tokio::select! {
            demands = shared.feed.demands() => note(&mut shared.state(), demands),
            () = wake.notified() => {}
            () = tokio::time::sleep_until(next.unwrap_or(now).into()), if next.is_some() => {}
            Some(ended) = running.join_next() => drop(busy.remove(&ended.map_err(io::Error::other)??)),
        }
    }
}

fn note(state: &mut State, demands: impl IntoIterator<Item = (TableId, Lsn)>) {
    for (id, fence) in demands {
        let Some(table) = state.registry.tables.get_mut(&id) else { continue };
        table.load.wanted = table.load.wanted.max(fence);
        let cycle = state.cycles.entry(Arc::clone(&table.record.set)).or_default();
        cycle.wanted = cycle.wanted.max(fence);
    }
}

/// When each set that is not `busy` has its next cycle, and the tables that it refreshes then.
fn schedule(state: &State, busy: &BTreeSet<Arc<str>>) -> Vec<(Arc<str>, Instant, Vec<TableId>)> {
    let registry = &state.registry;
    let long_ago = state.resumed_at;
    let due = |name: &Arc<str>, set: &SetRecord| {
        if !registry.instance.started || !set.started {
            // Only the boundary is stored, so that an event outlasts a restart.
            return is_asked(state, name).then(|| (Arc::clone(name), long_ago, Vec::new()));
        }
        let mut tables: Vec<(TableId, &Table)> = refreshed_in(registry, name).collect();
        let at = if set.timing == Timing::Continuous {
            let at = |table: &Table| match table.load.wanted > table.record.cursor.position {
                true => long_ago,
                false => table.load.ended.unwrap_or(long_ago) + UNASKED_REFRESH,
            };
            let first = tables.iter().map(|(_, table)| at(table)).min()?;
            tables.retain(|(_, table)| at(table) <= first.max(Instant::now()));
            first
        } else {
            let is_unfinished =
                tables.iter().any(|(_, table)| table.record.cursor.position < set.released);
            match set.timing {
                _ if is_asked(state, name) || is_unfinished => long_ago,
                Timing::Interval(interval) => {
                    match interval.checked_sub(set.cycled_at.elapsed().unwrap_or(interval)) {
                        Some(left) if !left.is_zero() => Instant::now() + left,
                        _ => long_ago,
                    }
                }
                _ => return None,
            }
        };
        // A load that still has one of them wakes us when it ends.
        tables.iter().all(|(_, table)| table.load.claim.is_none()).then_some(())?;
        let at =
            tables.iter().filter_map(|(_, table)| table.load.not_before).fold(at, Instant::max);
        Some((Arc::clone(name), at, tables.into_iter().map(|(id, _)| id).collect()))
    };
    let sets = registry.sets.iter().filter(|(name, _)| !busy.contains(*name));
    sets.filter_map(|(name, set)| due(name, set)).collect()
}

/// Whether an event or a waiting read wants more of a timed set than is released.
fn is_asked(state: &State, name: &str) -> bool {
    let pair = state.registry.sets.get(name).zip(state.cycles.get(name));
    pair.is_some_and(|(set, cycle)| set.timing != Timing::Continuous && cycle.wanted > set.released)
}

/// The Active tables of a set that are refreshed in full.
pub fn refreshed_in<'a>(
    registry: &'a Registry,
    set: &'a str,
) -> impl Iterator<Item = (TableId, &'a Table)> {
    let tables = registry.refreshed.iter().map(|id| (*id, &registry.tables[id]));
    tables.filter(move |(_, table)| {
        *table.record.set == *set && table.record.state == TableState::Active
    })
}

async fn cycle(
    shared: Arc<Shared>,
    set: Arc<str>,
    refreshed: Vec<TableId>,
) -> Result<Arc<str>, SyncError> {
    let cut =
        |cut: Option<Cut>| shared.state().cycles.entry(Arc::clone(&set)).or_default().next = cut;
    if refreshed.is_empty() {
        // Capture may be far behind, as after an outage. Whoever asks has waited for it already.
        let is_asked = is_asked(&shared.state(), &set);
        if !is_asked && shared.feed.until_captured(CAPTURE_PATIENCE).await.is_none() {
            return Ok(set);
        }
        let position = {
            // At one moment, so that no later commit joins a batch in between.
            let state = &mut *shared.state();
            let cycle = state.cycles.entry(Arc::clone(&set)).or_default();
            let position = state.captured.max(cycle.wanted);
            cycle.next = Some(Cut::At(position));
            position
        };
        release(&shared, &set, position).await?;
    } else if shared.set(&set).timing == Timing::Continuous {
        if let Some(refresh) = Refresh::begin(&shared, &refreshed).await? {
            refresh.run().await?;
        }
    } else {
        cut(Some(Cut::Undecided));
        if let Some(refresh) = Refresh::begin(&shared, &refreshed).await? {
            cut(Some(Cut::At(refresh.position())));
            release(&shared, &set, refresh.position()).await?;
            refresh.run().await?;
        }
    }
    cut(None);
    Ok(set)
}

async fn release(shared: &Shared, set: &str, position: Lsn) -> Result<(), SyncError> {
    if shared.state().registry.sets.get(set).is_none_or(|set| set.timing == Timing::Continuous) {
        return Ok(());
    }
    shared
        .update_set(set, |set| {
            (set.released, set.cycled_at) = (set.released.max(position), SystemTime::now())
        })
        .await
}
