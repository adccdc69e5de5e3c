//! Where each waiter is parked, and what moves it on.
//!
//! A waiter is parked at the one spot that holds it up. An event looks only at the spots that it
//! frees and moves those waiters on, so a waiting task is woken once, with its verdict.

use std::ops::RangeInclusive;

use super::{ARRIVING, Board, Fence, Goal, Reached, Spot, Waiter, WaiterId};
use crate::freshness::refusal::Refusal;
use crate::freshness::{Demand, Pace, Scope, TableId};
use crate::pg::Lsn;

/// One demand names at most this many tables, so that it fits in a notification.
const MAX_DEMANDED_TABLES: usize = 500;

impl Board {
    pub fn enter(&mut self, waiter: Waiter) -> WaiterId {
        self.next_waiter += 1;
        self.place(self.next_waiter, waiter);
        self.next_waiter
    }

    pub fn leave(&mut self, id: WaiterId) -> Option<Waiter> {
        let (spot, waiter) = self.waiters.remove(&id)?;
        self.parked.remove(&(spot, id));
        Some(waiter)
    }

    pub fn waiters(&self) -> impl ExactSizeIterator<Item = (WaiterId, &Waiter)> {
        self.waiters.iter().map(|(id, (_, waiter))| (*id, waiter))
    }

    /// The number of the next probe.
    pub fn ticket(&self) -> u64 {
        self.probes_sent + 1
    }

    /// Counts a probe as sent, if a read needs one.
    pub fn send_probe(&mut self) -> Option<u64> {
        self.wants_probe().then(|| {
            self.probes_sent += 1;
            self.probes_sent
        })
    }

    pub fn answer_probe(&mut self, fence: Fence) {
        self.review(Spot::Probe(0)..=Spot::Probe(fence.probe), Some(fence));
    }

    pub fn wants_probe(&self) -> bool {
        matches!(self.parked.first(), Some((Spot::Probe(_), _)))
    }

    /// The lowest fence that the capture position keeps a read from passing.
    pub fn wanted_capture(&self) -> Option<Lsn> {
        match self.parked.range((Spot::Capture(Lsn::ZERO), 0)..).next() {
            Some((Spot::Capture(position), _)) => Some(*position),
            _ => Some(self.remote_fence).filter(|fence| *fence > self.captured),
        }
    }

    /// What the reads that have their fences are waiting for, if there are any.
    pub fn demand(&self) -> Option<Demand> {
        let (mut demand, mut from) = (None::<Demand>, (Spot::Capture(Lsn::ZERO), 0));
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
                self.pace(*id) == Pace::OnDemand && demand.tables.len() < MAX_DEMANDED_TABLES
            }));
        }
        demand
    }

    pub fn review_all(&mut self) {
        self.review(Spot::Probe(0)..=Spot::Table(TableId(i32::MAX), Lsn::MAX), None);
    }

    pub(super) fn review(&mut self, spots: RangeInclusive<Spot>, fence: Option<Fence>) {
        let freed = self.parked.range((*spots.start(), 0)..=(*spots.end(), WaiterId::MAX));
        for id in freed.map(|(_, id)| *id).collect::<Vec<_>>() {
            let mut waiter = self.leave(id).expect("a parked waiter is listed");
            waiter.fence = fence.or(waiter.fence);
            self.place(id, waiter);
        }
    }

    fn place(&mut self, id: WaiterId, mut waiter: Waiter) {
        waiter.fence = self.valid(&waiter.goal, waiter.fence);
        let verdict = match self.holdup(&waiter) {
            Ok(Some(spot)) => {
                if let Spot::Table(table, fence) = spot
                    && self.pace(table) == Pace::OnDemand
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
                    Goal::Read(Scope::All) => self.dropped.iter().copied().collect(),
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
    fn holdup(&self, waiter: &Waiter) -> Result<Option<Spot>, Refusal> {
        let (any, stuck, lowest) = match &waiter.goal {
            Goal::Read(Scope::Tables(ids)) => {
                let known = ids.iter().filter_map(|id| Some((*id, self.tables.get(id)?)));
                let mut tables = known.filter(|(_, table)| table.is_enabled());
                let alive = tables.clone().filter(|(_, table)| !table.entry.is_dropped);
                let lowest = alive.filter_map(|(id, t)| Some((t.cap()?, id))).min();
                (tables.clone().next().is_some(), tables.any(|(_, t)| t.is_stuck()), lowest)
            }
            Goal::Read(Scope::All) => {
                let any = self.enabled > 0 || self.expects_tables && self.running;
                (any, !self.stuck.is_empty(), self.behind.first().copied())
            }
            Goal::Snapshot => {
                let may_be_replaced = self.expects_tables && !self.dropped.is_empty();
                let any = self.running && (self.enabled > self.stuck.len() || may_be_replaced);
                let can_advance = |(cap, id): &&(Lsn, TableId)| !matches!(self.pace(*id), Pace::Until(limit) if *cap >= limit && *cap > Lsn::ZERO);
                (any, false, self.behind.iter().find(can_advance).copied())
            }
            Goal::Arrivals => {
                let oldest = self.arrival.map(|position| (position, ARRIVING));
                (self.expects_tables && self.running, false, oldest)
            }
            Goal::Capture => (true, false, None),
        };
        if !any {
            return Ok(None);
        }
        let refusal = || Refusal::Obstacles(self.obstacles(&waiter.goal, waiter.fence));
        if stuck || !self.running && !matches!(waiter.goal, Goal::Capture) {
            return Err(refusal());
        }
        let fence = match waiter.fence.map(|fence| fence.position) {
            None => return Ok(Some(Spot::Probe(waiter.ticket.max(self.first_valid_probe)))),
            Some(fence) if self.captured < fence => return Ok(Some(Spot::Capture(fence))),
            Some(fence) => fence,
        };
        // No sooner, since after a restart of the target its clients can be back before we are.
        if let Some(server) = waiter.server.filter(|_| self.is_elsewhere(waiter.server)) {
            return Err(Refusal::Elsewhere(server));
        }
        let next = match &waiter.goal {
            // Only now is it known whether the source has given the name to another table.
            Goal::Read(Scope::Tables(ids)) if ids.iter().any(|id| self.dropped.contains(id)) => {
                let is_replaced = ids.iter().any(|id| self.is_being_replaced(*id));
                // The load of a parent that was made again may part it from a dropped partition.
                let loading = lowest.filter(|(cap, _)| *cap == Lsn::ZERO).map(|(_, id)| id);
                Some(is_replaced.then_some(ARRIVING).or(loading).ok_or_else(refusal)?)
            }
            _ => lowest.filter(|(cap, _)| *cap < fence).map(|(_, id)| id),
        };
        Ok(next.map(|id| Spot::Table(id, fence)))
    }
}
