//! The reads that wait at one replica, and what moves each on. No I/O and no locks.
//!
//! A waiter is parked at the one spot that it waits for. An event looks only at the spots that it
//! frees and moves those waiters on, so a waiting task is woken once, with its verdict. The watermarks
//! change only through [`Waiters::update`], so no event is missed, and none is seen halfway.

pub mod deadlock;
mod recent;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use self::recent::Recent;
use super::fence::{Fence, Sighting};
use super::refusal::Refusal;
use super::watermarks::{ARRIVING, Event, Goal, Obstacle, Prospect, Table, Watermarks};
use super::{Fences, Pace, Scope, TableId};
use crate::pg::{Lsn, ServerRun};

/// One demand names at most this many tables, so that it fits in a notification.
const MAX_DEMANDED_TABLES: usize = 500;

pub type WaiterId = u64;

/// Who is reading.
#[derive(Debug)]
pub struct Reader {
    /// The client's backend on the target, or 0 while it has none.
    backend_pid: AtomicI32,
    pub role: String,
    /// The client's address.
    pub client: String,
}

impl Reader {
    pub fn new(backend_pid: Option<i32>, role: String, client: String) -> Self {
        Self { backend_pid: backend_pid.unwrap_or(0).into(), role, client }
    }

    pub fn pid(&self) -> Option<i32> {
        Some(self.backend_pid.load(Relaxed)).filter(|pid| *pid != 0)
    }

    pub fn set_pid(&self, backend_pid: Option<i32>) {
        self.backend_pid.store(backend_pid.unwrap_or(0), Relaxed);
    }
}

pub struct Waiter {
    pub goal: Goal,
    /// The first probe that may serve this read.
    pub ticket: u64,
    pub fence: Option<Fence>,
    pub reader: Arc<Reader>,
    /// Where the read will run, unless that is on a connection of our own.
    pub server: Option<ServerRun>,
    pub since: Instant,
    pub period: Duration,
    /// It may miss commits that were younger than this at `since`.
    pub staleness: Duration,
    pub verdict: oneshot::Sender<Verdict>,
}

/// How a wait ended.
pub type Verdict = Result<Reached, Refusal>;

pub struct Reached {
    /// There is none if there was no table to wait for.
    pub fence: Option<Fence>,
    /// The dropped tables that a wait for all tables has left out.
    pub dropped: Vec<TableId>,
}

/// What a follower's reads are waiting for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    pub fence: Lsn,
    /// Tables that advance on demand.
    pub tables: Vec<TableId>,
    /// Whether a fence is held back until the source's catalog has been compared.
    #[serde(default)]
    pub needs_comparison: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Spot {
    Probe(u64),
    Capture(Lsn),
    Table(TableId, Lsn),
}

const EVERY_SPOT: RangeInclusive<Spot> = Spot::Probe(0)..=Spot::Table(TableId(i32::MAX), Lsn::MAX);

#[derive(Default)]
pub struct Waiters {
    /// The highest fence that a read has waited for at each table that advances on demand.
    pub demands: BTreeMap<TableId, Lsn>,
    /// Whether a read has got its fence and found that it has to wait.
    pub has_new_demand: bool,
    watermarks: Watermarks,
    fences: Arc<Fences>,
    /// Earlier probes went to a server that may have lost WAL since.
    first_valid_probe: u64,
    pub recent: Recent,
    /// The highest fence that a read on another node waits for.
    remote_fence: Lsn,
    waiters: HashMap<WaiterId, (Spot, Waiter)>,
    parked: BTreeSet<(Spot, WaiterId)>,
    last_id: WaiterId,
}

impl Waiters {
    pub fn new(fences: Arc<Fences>) -> Self {
        Self { watermarks: Watermarks::new(), fences, ..Self::default() }
    }

    pub fn watermarks(&self) -> &Watermarks {
        &self.watermarks
    }

    /// Changes the watermarks, then moves on the waiters that this concerns.
    pub fn update<T>(&mut self, change: impl FnOnce(&mut Watermarks) -> T) -> T {
        let noticed_at = self.watermarks.comparisons.noticed_at();
        let result = change(&mut self.watermarks);
        if std::mem::take(&mut self.watermarks.outdates_fences)
            || self.watermarks.comparisons.noticed_at() < noticed_at
        {
            self.recent.forget_before(self.fences.ticket());
        }
        // Before any waiter moves, since the change may have gone on to give new watermarks.
        if self.watermarks.has_event(Event::Withdrawn) {
            self.first_valid_probe = self.fences.ticket();
            self.demands.clear();
        }
        while let Some(event) = self.watermarks.next_event() {
            let freed = match event {
                Event::Captured => {
                    Spot::Capture(Lsn::ZERO)..=Spot::Capture(self.watermarks.captured())
                }
                Event::Advanced(id) => {
                    // A wait for every table that can advance is done with one at its limit.
                    let table = self.watermarks.tables().get(&id).filter(|it| !it.is_at_limit());
                    let cap = table.and_then(Table::cap);
                    Spot::Table(id, Lsn::ZERO)..=Spot::Table(id, cap.unwrap_or(Lsn::MAX))
                }
                Event::TablesChanged | Event::Withdrawn => EVERY_SPOT,
            };
            self.review(freed, None);
        }
        if let Some(fence) = self.watermarks.comparisons.release_fence() {
            self.take_fence(fence);
        }
        result
    }

    /// Takes a fence, or holds it back until the catalog that its probe saw has been compared.
    pub fn offer_fence(&mut self, fence: Fence, sighting: Option<&Sighting>) {
        match self.watermarks.comparisons.admit(fence, sighting) {
            Some(fence) => self.take_fence(fence),
            None => self.has_new_demand = true,
        }
    }

    fn take_fence(&mut self, fence: Fence) {
        self.recent.add(fence);
        self.review(Spot::Probe(0)..=Spot::Probe(fence.probe), Some(fence));
    }

    pub fn enter(&mut self, mut waiter: Waiter) -> WaiterId {
        if !waiter.staleness.is_zero()
            && matches!(self.next_spot(&waiter), Ok(Some(Spot::Probe(_))))
        {
            waiter.fence = self.recent.within(waiter.staleness, waiter.since);
        }
        self.last_id += 1;
        self.place(self.last_id, waiter);
        self.last_id
    }

    pub fn leave(&mut self, id: WaiterId) -> Option<Waiter> {
        let (spot, waiter) = self.waiters.remove(&id)?;
        self.parked.remove(&(spot, id));
        Some(waiter)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = (WaiterId, &Waiter)> {
        self.waiters.iter().map(|(id, (_, waiter))| (*id, waiter))
    }

    /// The tables of `goal` that are not current at `fence`, and why.
    pub fn obstacles(&self, goal: &Goal, fence: Option<Fence>) -> Vec<(TableId, Obstacle)> {
        self.watermarks.obstacles(goal, self.valid(goal, fence).map(|fence| fence.position))
    }

    pub fn wants_probe(&self) -> bool {
        (self.recent.wants_probe || matches!(self.parked.first(), Some((Spot::Probe(_), _))))
            && self.watermarks.comparisons.held_fence().is_none()
    }

    /// The lowest fence that the capture position keeps a read from passing.
    pub fn wanted_capture(&self) -> Option<Lsn> {
        match self.parked.range((Spot::Capture(Lsn::ZERO), 0)..).next() {
            Some((Spot::Capture(position), _)) => Some(*position),
            _ => Some(self.remote_fence).filter(|fence| *fence > self.watermarks.captured()),
        }
    }

    /// What the reads that have their fences are waiting for, if there are any.
    pub fn demand(&self) -> Option<Demand> {
        let held = self.watermarks.comparisons.held_fence();
        let mut demand = held.map(|it| Demand {
            fence: it.position,
            tables: Vec::new(),
            needs_comparison: true,
        });
        let mut from = (Spot::Capture(Lsn::ZERO), 0);
        // From each kind of spot to the next, past however many wait there.
        while let Some((first, _)) = self.parked.range(from..).next() {
            let (end, table) = match *first {
                Spot::Table(id, _) => (Spot::Table(id, Lsn::MAX), Some(id)),
                _ => (Spot::Capture(Lsn::MAX), None),
            };
            from = (end, WaiterId::MAX);
            let (Spot::Capture(fence) | Spot::Table(_, fence), _) =
                self.parked.range(..from).next_back()?
            else {
                break;
            };
            let demand = demand.get_or_insert_default();
            demand.fence = demand.fence.max(*fence);
            demand.tables.extend(table.filter(|id| {
                self.watermarks.pace(*id) == Pace::OnDemand
                    && demand.tables.len() < MAX_DEMANDED_TABLES
            }));
        }
        demand
    }

    /// Counts a follower's demand as that of a read here. `None` ends that.
    pub fn serve_demand(&mut self, demand: Option<Demand>) {
        let Some(Demand { fence, tables, needs_comparison }) = demand else {
            return self.remote_fence = Lsn::ZERO;
        };
        self.watermarks.comparisons.is_wanted |= needs_comparison;
        self.remote_fence = self.remote_fence.max(fence);
        if fence <= self.watermarks.captured() {
            self.demands.extend(tables.into_iter().map(|id| (id, fence)));
        }
    }

    fn review(&mut self, spots: RangeInclusive<Spot>, fence: Option<Fence>) {
        let freed = self.parked.range((*spots.start(), 0)..=(*spots.end(), WaiterId::MAX));
        for id in freed.map(|(_, id)| *id).collect::<Vec<_>>() {
            let mut waiter = self.leave(id).expect("a parked waiter is listed");
            waiter.fence = fence.or(waiter.fence);
            self.place(id, waiter);
        }
    }

    fn place(&mut self, id: WaiterId, mut waiter: Waiter) {
        waiter.fence = self.valid(&waiter.goal, waiter.fence);
        let verdict = match self.next_spot(&waiter) {
            Ok(Some(spot)) => {
                if let Spot::Table(table, fence) = spot
                    && self.watermarks.pace(table) == Pace::OnDemand
                {
                    let demand = self.demands.entry(table).or_default();
                    *demand = fence.max(*demand);
                }
                self.has_new_demand |= !matches!(spot, Spot::Probe(_));
                self.parked.insert((spot, id));
                self.waiters.insert(id, (spot, waiter));
                return;
            }
            Ok(None) => {
                let dropped = match waiter.goal {
                    Goal::Read(Scope::All) => self.watermarks.dropped().iter().copied().collect(),
                    _ => Vec::new(),
                };
                Ok(Reached { fence: waiter.fence, dropped })
            }
            Err(refusal) => Err(refusal),
        };
        // The reader may have gone; then nobody needs the verdict.
        let _ = waiter.verdict.send(verdict);
    }

    /// What the waiter has to wait for next, if anything.
    fn next_spot(&self, waiter: &Waiter) -> Result<Option<Spot>, Refusal> {
        let watermarks = &self.watermarks;
        let Prospect { has_tables, is_stuck, lowest } = watermarks.prospect(&waiter.goal);
        let refusal = || Refusal::Obstacles(self.obstacles(&waiter.goal, waiter.fence));
        let fence = match waiter.fence.map(|fence| fence.position) {
            _ if !has_tables => return Ok(None),
            _ if is_stuck => return Err(refusal()),
            None => return Ok(Some(Spot::Probe(waiter.ticket.max(self.first_valid_probe)))),
            Some(_) if matches!(waiter.goal, Goal::Fence) => return Ok(None),
            Some(fence) if watermarks.captured() < fence => return Ok(Some(Spot::Capture(fence))),
            Some(fence) => fence,
        };
        // No sooner, since after a restart of the target its clients can be back before we are.
        if let Some(server) = waiter.server.filter(|_| watermarks.is_elsewhere(waiter.server)) {
            return Err(Refusal::Elsewhere(server));
        }
        let is_dropped = |id| watermarks.dropped().contains(id);
        let next = match &waiter.goal {
            // Only now is it known whether the source has given the name to another table.
            Goal::Read(Scope::Tables(ids)) if ids.iter().any(is_dropped) => {
                let is_replaced = ids.iter().any(|id| watermarks.is_being_replaced(*id));
                // The load of a parent that was made again may part it from a dropped partition.
                let loading = lowest.filter(|(cap, _)| *cap == Lsn::ZERO).map(|(_, id)| id);
                Some(is_replaced.then_some(ARRIVING).or(loading).ok_or_else(refusal)?)
            }
            _ => lowest.filter(|(cap, _)| *cap < fence).map(|(_, id)| id),
        };
        Ok(next.map(|id| Spot::Table(id, fence)))
    }

    /// The fence, unless it is forgotten; raised so that the read sees no half of a transaction,
    /// and misses nothing that a comparison has found.
    fn valid(&self, goal: &Goal, fence: Option<Fence>) -> Option<Fence> {
        let fence = fence.filter(|fence| fence.probe >= self.first_valid_probe)?;
        let least = self.watermarks.whole_from(goal).max(self.watermarks.comparisons.noticed_at());
        Some(Fence { position: fence.position.max(least), ..fence })
    }
}
