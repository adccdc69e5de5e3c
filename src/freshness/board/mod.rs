//! Watermarks, fences and who waits for which: the gate's state, free of I/O and locks.

mod parking;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::probe::Premise;
use super::refusal::{Obstacle, Refusal};
use super::{
    Hold, Pace, Progress, Reader, Revision, Scope, Stall, TableEntry, TableId, TableState,
};
use crate::pg::{Lsn, ServerRun, TableName};

pub type WaiterId = u64;

/// Stands for tables that have no id yet.
const ARRIVING: TableId = TableId(0);

/// A probe's answer. It is valid for reads that arrived before probe number `probe` was sent.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub probe: u64,
    pub position: Lsn,
}

/// What a waiter waits for.
#[derive(Clone, Debug)]
pub enum Goal {
    /// These tables; one that cannot advance ends the wait.
    Read(Scope),
    /// Every table that can advance.
    Snapshot,
    /// The new tables that the source has announced, until each is registered or passed over.
    Arrivals,
    /// The capture position alone.
    Capture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Spot {
    Probe(u64),
    Capture(Lsn),
    Table(TableId, Lsn),
}

/// How a wait ended.
pub type Verdict = Result<Reached, Refusal>;

pub struct Reached {
    /// There is none if there was no table to wait for.
    pub fence: Option<Fence>,
    /// The dropped tables that a wait for all tables has left out.
    pub dropped: Vec<TableId>,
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
    pub verdict: oneshot::Sender<Verdict>,
}

pub struct Table {
    pub entry: TableEntry,
    /// The generation in which the table was added, enabled or rewritten. Older snapshots lack it.
    pub enabled_in: u64,
    /// A load put the table this far ahead of the others, which may lack the rest of its transactions.
    pub whole_from: Lsn,
    hold: Option<Hold>,
}

pub struct Board {
    pub running: bool,
    /// The server that the watermarks hold for.
    pub server: Option<ServerRun>,
    pub tables: BTreeMap<TableId, Table>,
    /// Why and since when the watermarks are withdrawn.
    pub withdrawn: Option<(String, Instant)>,
    pub captured: Lsn,
    /// The highest `whole_from` of any table.
    pub whole_from: Lsn,
    /// Whether the source may have tables that are about to be added.
    pub expects_tables: bool,
    /// The source names of the tables that are about to be added.
    pub arriving: Vec<TableName>,
    /// The highest fence that a read has waited for at each table that advances on demand.
    pub demands: BTreeMap<TableId, Lsn>,
    pub capture_lag: Duration,
    pub holds: BTreeMap<TableId, Hold>,
    pub arrival: Option<Lsn>,
    /// These are kept for other nodes.
    pub revision: Revision,
    pub premise: Option<Premise>,
    pub stalls: Vec<Stall>,
    /// How often the stalls have been looked for.
    pub stall_reports: u64,
    /// The highest fence that a read on another node waits for.
    pub remote_fence: Lsn,
    /// Whether a read has got its fence and found that it has to wait.
    pub has_new_demand: bool,
    /// The tables that can advance and whose watermark is capped, lowest first.
    behind: BTreeSet<(Lsn, TableId)>,
    /// The enabled tables that cannot advance.
    stuck: BTreeSet<TableId>,
    /// The tables that the source has dropped. They count as neither stuck nor enabled.
    dropped: BTreeSet<TableId>,
    enabled: usize,
    probes_sent: u64,
    /// Earlier probes went to a server that may have lost WAL since.
    first_valid_probe: u64,
    waiters: HashMap<WaiterId, (Spot, Waiter)>,
    parked: BTreeSet<(Spot, WaiterId)>,
    next_waiter: WaiterId,
}

impl Table {
    fn cap(&self) -> Option<Lsn> {
        let loading = self.entry.state == TableState::Loading;
        if loading { Some(Lsn::ZERO) } else { self.hold.map(|hold| hold.position) }
    }

    pub fn is_enabled(&self) -> bool {
        self.entry.state != TableState::Disabled
    }

    fn is_stuck(&self) -> bool {
        self.entry.state == TableState::Error && !self.entry.is_dropped
            || self.entry.stopped_set.is_some()
    }
}

impl Board {
    pub fn new() -> Self {
        Self {
            running: true,
            server: None,
            tables: BTreeMap::new(),
            withdrawn: Some(("synchronization is starting".into(), Instant::now())),
            captured: Lsn::ZERO,
            whole_from: Lsn::ZERO,
            expects_tables: false,
            arriving: Vec::new(),
            demands: BTreeMap::new(),
            holds: BTreeMap::new(),
            arrival: None,
            revision: Revision::default(),
            premise: None,
            stalls: Vec::new(),
            stall_reports: 0,
            remote_fence: Lsn::ZERO,
            has_new_demand: false,
            capture_lag: Duration::ZERO,
            behind: BTreeSet::new(),
            stuck: BTreeSet::new(),
            dropped: BTreeSet::new(),
            enabled: 0,
            probes_sent: 0,
            first_valid_probe: 0,
            waiters: HashMap::default(),
            parked: BTreeSet::new(),
            next_waiter: 0,
        }
    }

    /// Adds, changes or removes a table and returns its old entry. Call [`Self::review_all`] after.
    pub fn set_entry(
        &mut self,
        id: TableId,
        entry: Option<TableEntry>,
        generation: u64,
    ) -> Option<TableEntry> {
        self.index(id, false);
        let old = self.tables.remove(&id);
        if old.as_ref().map(|old| &old.entry) != entry.as_ref() {
            self.revise_roster();
        }
        if entry.is_none() {
            self.holds.remove(&id);
        }
        if let Some(entry) = entry {
            let kept = old.as_ref().filter(|old| old.is_enabled());
            let enabled_in = kept.map_or(generation, |old| old.enabled_in);
            let hold = old.as_ref().and_then(|old| old.hold);
            let whole_from = old.as_ref().map_or(Lsn::ZERO, |old| old.whole_from);
            self.tables.insert(id, Table { entry, enabled_in, whole_from, hold });
            self.index(id, true);
        }
        old.map(|old| old.entry)
    }

    pub fn set_hold(&mut self, id: TableId, hold: Option<Hold>) {
        self.index(id, false);
        let Some(table) = self.tables.get_mut(&id) else { return };
        table.hold = hold;
        let _before = match hold {
            Some(hold) => self.holds.insert(id, hold),
            None => self.holds.remove(&id),
        };
        self.revision.any += 1;
        let reached = table.cap().unwrap_or(Lsn::MAX);
        self.index(id, true);
        self.review(Spot::Table(id, Lsn::ZERO)..=Spot::Table(id, reached), None);
    }

    /// Holds reads of all tables at the commit that made a table which is not registered yet.
    pub fn set_arrival(&mut self, position: Option<Lsn>) {
        let before = std::mem::replace(&mut self.arrival, position);
        if before == position {
            return;
        }
        self.revision.any += 1;
        self.behind.retain(|(_, id)| *id != ARRIVING);
        self.behind.extend(position.map(|position| (position, ARRIVING)));
        self.review(Spot::Table(ARRIVING, Lsn::ZERO)..=Spot::Table(ARRIVING, Lsn::MAX), None);
    }

    pub fn set_captured(&mut self, position: Lsn, lag: Duration) {
        (self.captured, self.capture_lag, self.withdrawn) = (position, lag, None);
        self.revision.any += 1;
        self.review(Spot::Capture(Lsn::ZERO)..=Spot::Capture(position), None);
    }

    pub fn withdraw(&mut self, cause: String) {
        let since = self.withdrawn.take().map_or_else(Instant::now, |(_, since)| since);
        (self.captured, self.withdrawn) = (Lsn::ZERO, Some((cause, since)));
        self.revision.any += 1;
        self.forget_fences();
    }

    /// Whether a read that runs on `server` has no use for the watermarks.
    pub fn is_elsewhere(&self, server: Option<ServerRun>) -> bool {
        server.zip(self.server).is_some_and(|(theirs, ours)| theirs != ours)
    }

    pub fn revise_roster(&mut self) {
        self.revision = Revision { roster: self.revision.roster + 1, any: self.revision.any + 1 };
    }

    pub fn set_premise(&mut self, premise: Premise) {
        self.premise = Some(premise);
        self.revise_roster();
    }

    pub fn forget_fences(&mut self) {
        self.first_valid_probe = self.ticket();
        self.demands.clear();
        // The next fences lie above these, unless the source is another, where they mean nothing.
        if std::mem::take(&mut self.whole_from) > Lsn::ZERO {
            self.tables.values_mut().for_each(|table| table.whole_from = Lsn::ZERO);
        }
        self.review_all();
    }

    pub fn progress(&self, id: TableId) -> Option<Progress> {
        let table = self.tables.get(&id)?;
        let unseen = self.withdrawn.as_ref().map_or(self.capture_lag, |(_, since)| since.elapsed());
        Some(Progress {
            watermark: table.cap().map_or(self.captured, |cap| cap.min(self.captured)),
            lag: table.hold.map_or(unseen, |hold| hold.since.elapsed().max(unseen)),
        })
    }

    /// The tables of `goal` that are not current at `fence`, and why.
    pub fn obstacles(&self, goal: &Goal, fence: Option<Fence>) -> Vec<(TableId, Obstacle)> {
        let fence = self.valid(goal, fence).map(|fence| fence.position);
        let captured = fence.filter(|fence| *fence <= self.captured && self.running);
        let suspects: Vec<TableId> = match (goal, captured) {
            (Goal::Read(Scope::Tables(ids)), _) => ids.to_vec(),
            (Goal::Arrivals | Goal::Capture, _) => Vec::new(),
            (_, Some(fence)) => {
                let behind = self.behind.range(..(fence, TableId(i32::MIN)));
                behind.map(|(_, id)| id).chain(&self.stuck).chain(&self.dropped).copied().collect()
            }
            (_, None) => self.tables.keys().copied().collect(),
        };
        let obstacle = |id: TableId| {
            let table = self.tables.get(&id).filter(|table| table.is_enabled())?;
            let TableEntry { is_dropped, state, ref stopped_set, .. } = table.entry;
            let obstacle = match goal {
                Goal::Read(Scope::All) if is_dropped => return None,
                Goal::Snapshot if is_dropped => Obstacle::Dropped,
                _ if !self.running || stopped_set.is_some() => Obstacle::Stopped,
                _ if fence.is_some() && self.is_being_replaced(id) => Obstacle::Behind,
                _ if is_dropped => Obstacle::Dropped,
                _ if state == TableState::Error => Obstacle::Invalid,
                _ if captured.is_some_and(|at| table.cap().is_none_or(|cap| cap >= at)) => {
                    return None;
                }
                _ => Obstacle::Behind,
            };
            Some((id, obstacle))
        };
        suspects.into_iter().filter_map(obstacle).collect()
    }

    /// Whether a table is dropped, and another is about to take its name. The drop may itself lie
    /// above a read's fence, so the fence plays no part.
    fn is_being_replaced(&self, id: TableId) -> bool {
        let has_successor = |Table { entry, .. }: &Table| {
            self.arriving.iter().any(|name| *name == entry.source || *name == entry.target)
        };
        self.arrival.is_some()
            && self.dropped.contains(&id)
            && self.tables.get(&id).is_some_and(has_successor)
    }

    /// The fence, unless it is forgotten; raised so that the read sees no half of a transaction.
    fn valid(&self, goal: &Goal, fence: Option<Fence>) -> Option<Fence> {
        let fence = fence.filter(|fence| fence.probe >= self.first_valid_probe)?;
        let whole_from = match goal {
            _ if self.whole_from <= fence.position => return Some(fence),
            Goal::Arrivals | Goal::Capture => return Some(fence),
            Goal::Read(Scope::Tables(ids)) if ids.len() == 1 => return Some(fence),
            Goal::Read(Scope::Tables(ids)) => ids
                .iter()
                .filter_map(|id| Some(self.tables.get(id)?.whole_from))
                .fold(Lsn::ZERO, Lsn::max),
            Goal::Read(Scope::All) | Goal::Snapshot => self.whole_from,
        };
        Some(Fence { position: fence.position.max(whole_from), ..fence })
    }

    fn pace(&self, id: TableId) -> Pace {
        self.tables.get(&id).map_or(Pace::Continuous, |table| table.entry.pace)
    }

    fn index(&mut self, id: TableId, present: bool) {
        fn set<T: Ord>(set: &mut BTreeSet<T>, key: T, present: bool) {
            let _changed = if present { set.insert(key) } else { set.remove(&key) };
        }
        let Some(table) = self.tables.get(&id).filter(|table| table.is_enabled()) else { return };
        if table.entry.is_dropped {
            return set(&mut self.dropped, id, present);
        }
        self.enabled = if present { self.enabled + 1 } else { self.enabled - 1 };
        if table.is_stuck() {
            set(&mut self.stuck, id, present);
        } else if let Some(cap) = table.cap() {
            set(&mut self.behind, (cap, id), present);
        }
    }
}
