//! How far each of a replica's tables has come, and what that means for a read. No I/O and no locks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::comparison::{Comparisons, Round};
use super::{
    Pace, Pending, Precondition, Progress, Scope, Sighting, Stall, TableEntry, TableId, TableState,
};
use crate::pg::{Lsn, ServerRun, TableName};

/// Stands for tables that have no id yet.
pub const ARRIVING: TableId = TableId(0);

/// What a read waits for.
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
    /// Nothing but its fence.
    Fence,
}

/// Why a table is not current, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Stopped,
    Invalid,
    Dropped,
    Behind,
}

/// The tables of a goal, summed up.
pub struct Prospect {
    /// Whether there is anything to wait for.
    pub has_tables: bool,
    /// Whether one cannot advance.
    pub is_stuck: bool,
    /// The lowest cap on their watermarks, and whose it is.
    pub lowest: Option<(Lsn, TableId)>,
}

/// A change that may let waiting reads go on, or fail them.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Captured,
    Advanced(TableId),
    TablesChanged,
    Withdrawn,
}

/// What can keep all watermarks from moving, while they stay true.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holdup {
    /// One of this node's connections has gone silent.
    Stall,
    /// The source waits for a standby before it sends changes.
    Standby,
    /// Whatever holds the leader up.
    Leader,
}

/// Counts the changes to the list of tables, and to anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub tables: u64,
    pub any: u64,
}

pub struct Table {
    pub entry: TableEntry,
    /// The generation in which the table was added, enabled or rewritten. Older snapshots lack it.
    pub enabled_in: u64,
    /// A load put the table this far ahead of the others, which may lack the rest of its transactions.
    pub whole_from: Lsn,
    /// Until it has reached this, it may be amid a rewrite, whose rows no earlier snapshot sees.
    rewritten_at: Lsn,
    pending: Option<Pending>,
    /// Whether it waits for a comparison of the source's catalog.
    is_held: bool,
}

#[derive(Default)]
pub struct Watermarks {
    pub comparisons: Comparisons,
    /// Set by a change that only the commits above earlier fences may explain, such as a dropped table.
    pub outdates_fences: bool,
    is_stopped: bool,
    /// Whether the leader may end readers that delay a schema change.
    ends_readers: bool,
    /// The server that the watermarks are true of.
    server: Option<ServerRun>,
    tables: BTreeMap<TableId, Table>,
    /// Why and since when the watermarks are withdrawn.
    withdrawn: Option<(String, Instant)>,
    /// Why and since when they do not move.
    holdups: BTreeMap<Holdup, (String, Instant)>,
    captured: Lsn,
    capture_lag: Duration,
    /// The highest `whole_from` of any table.
    whole_from: Lsn,
    /// The source names of the tables that are about to be added. `None` if none ever is by itself.
    arriving: Option<Vec<TableName>>,
    /// The commit that made the oldest of those.
    arrival: Option<Lsn>,
    pending: BTreeMap<TableId, Pending>,
    /// The tables that can advance and whose watermark is capped, lowest first.
    behind: BTreeSet<(Lsn, TableId)>,
    /// The enabled tables that cannot advance.
    stuck: BTreeSet<TableId>,
    /// The tables that the source has dropped. They count as neither stuck nor enabled.
    dropped: BTreeSet<TableId>,
    enabled: usize,
    events: Vec<Event>,
    revision: Revision,
    relayed: Relayed,
}

/// What is kept only to be passed on to other nodes.
#[derive(Default)]
pub struct Relayed {
    pub precondition: Option<Precondition>,
    pub stalls: Vec<Stall>,
    /// How often the stalls have been looked for.
    pub stall_reports: u64,
}

impl Table {
    /// The position that its watermark cannot pass.
    pub fn cap(&self) -> Option<Lsn> {
        let has_nothing = self.entry.state == TableState::Loading || self.is_held;
        if has_nothing { Some(Lsn::ZERO) } else { self.pending.map(|oldest| oldest.position) }
    }

    /// Whether it has all that its set has released, and so goes no further by itself.
    pub fn is_at_limit(&self) -> bool {
        let cap = self.cap().filter(|cap| *cap > Lsn::ZERO);
        matches!(self.entry.pace, Pace::Until(limit) if cap >= Some(limit))
    }

    pub fn is_enabled(&self) -> bool {
        self.entry.state != TableState::Disabled
    }
}

/// Changes. Each notes the [`Event`]s that it amounts to.
impl Watermarks {
    pub fn new() -> Self {
        let withdrawn = Some(("synchronization is starting".into(), Instant::now()));
        Self { withdrawn, ..Self::default() }
    }

    pub fn has_event(&self, event: Event) -> bool {
        self.events.contains(&event)
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop()
    }

    /// Adds, changes or removes a table, and returns its old entry.
    pub fn set_entry(
        &mut self,
        id: TableId,
        entry: Option<TableEntry>,
        generation: u64,
    ) -> Option<TableEntry> {
        self.index(id, false);
        let old = self.tables.remove(&id);
        let standing = |it: &TableEntry| (it.state, it.is_dropped);
        self.outdates_fences |=
            old.as_ref().map(|old| standing(&old.entry)) != entry.as_ref().map(standing);
        if old.as_ref().map(|old| &old.entry) != entry.as_ref() {
            self.revise_tables();
        }
        if let Some(entry) = entry {
            let kept = old.as_ref().filter(|old| old.is_enabled());
            let enabled_in = kept.map_or(generation, |old| old.enabled_in);
            let pending = old.as_ref().and_then(|old| old.pending);
            let (whole_from, rewritten_at) =
                old.as_ref().map(|old| (old.whole_from, old.rewritten_at)).unwrap_or_default();
            let is_held = old.as_ref().is_some_and(|old| old.is_held);
            self.tables.insert(
                id,
                Table { entry, enabled_in, whole_from, rewritten_at, pending, is_held },
            );
            self.index(id, true);
        } else {
            self.pending.remove(&id);
        }
        old.map(|old| old.entry)
    }

    pub fn set_pending(&mut self, id: TableId, oldest: Option<Pending>) {
        self.index(id, false);
        let Some(table) = self.tables.get_mut(&id) else { return };
        table.pending = oldest;
        let _before = match oldest {
            Some(oldest) => self.pending.insert(id, oldest),
            None => self.pending.remove(&id),
        };
        self.index(id, true);
        self.note(Event::Advanced(id));
    }

    /// Makes these the only pending commits.
    pub fn replace_pending(&mut self, pending: BTreeMap<TableId, Pending>, arrival: Option<Lsn>) {
        let all = BTreeSet::from_iter(self.pending.keys().chain(pending.keys()).copied());
        all.into_iter().for_each(|id| self.set_pending(id, pending.get(&id).copied()));
        self.set_arrival(arrival);
    }

    /// Stops reads of all tables at the commit that made a table which is not registered yet.
    pub fn set_arrival(&mut self, position: Option<Lsn>) {
        if std::mem::replace(&mut self.arrival, position) != position {
            self.behind.retain(|(_, id)| *id != ARRIVING);
            self.behind.extend(position.map(|position| (position, ARRIVING)));
            self.note(Event::Advanced(ARRIVING));
        }
    }

    /// True if that is news.
    pub fn set_arriving(&mut self, names: Vec<TableName>) -> bool {
        let is_news = self.arriving.replace(names) != self.arriving;
        if is_news {
            self.revise_tables();
        }
        is_news
    }

    pub fn ends_readers(&self) -> bool {
        self.ends_readers
    }

    pub fn set_ends_readers(&mut self, ends_readers: bool) {
        if std::mem::replace(&mut self.ends_readers, ends_readers) != ends_readers {
            self.revise_tables();
        }
    }

    pub fn set_running(&mut self, running: bool) {
        if std::mem::replace(&mut self.is_stopped, !running) == running {
            self.revise_tables();
        }
    }

    pub fn set_captured(&mut self, position: Lsn, lag: Duration) {
        (self.captured, self.capture_lag, self.withdrawn) = (position, lag, None);
        self.note(Event::Captured);
    }

    /// Lets no read pass until the next [`Self::set_captured`]. Reads keep their fences.
    pub fn withhold(&mut self) {
        self.captured = Lsn::ZERO;
    }

    /// As [`Self::withhold`], and reads need new fences: the source may have lost WAL.
    pub fn withdraw(&mut self, cause: String) {
        // The lag goes on from where it is.
        let since = Instant::now().checked_sub(self.capture_lag()).unwrap_or_else(Instant::now);
        (self.captured, self.withdrawn) = (Lsn::ZERO, Some((cause, since)));
        self.comparisons.forget_sightings();
        self.holdups.retain(|kind, _| *kind == Holdup::Stall);
        // The next fences lie above these, unless the source is another, where they mean nothing.
        if std::mem::take(&mut self.whole_from) > Lsn::ZERO {
            self.tables
                .values_mut()
                .for_each(|it| (it.whole_from, it.rewritten_at) = Default::default());
        }
        self.outdates_fences = true;
        self.note(Event::Withdrawn);
    }

    /// With its cause and its beginning. One that goes on keeps the beginning that it had.
    pub fn set_holdup(&mut self, kind: Holdup, holdup: Option<(String, Instant)>) {
        let (old_cause, began) = self.holdups.remove(&kind).unzip();
        self.revision.any += u64::from(old_cause.as_ref() != holdup.as_ref().map(|it| &it.0));
        self.holdups.extend(holdup.map(|(cause, since)| (kind, (cause, began.unwrap_or(since)))));
    }

    /// True if it may lack what the last one had.
    pub fn set_server(&mut self, server: ServerRun) -> bool {
        let is_other =
            !self.server.replace(server).is_some_and(|last| last.carries_over_to(server));
        if is_other && self.withdrawn.is_none() {
            self.withdraw("the target has been restarted or replaced".into());
        }
        is_other
    }

    pub fn set_rewritten(
        &mut self,
        ids: impl IntoIterator<Item = TableId>,
        generation: u64,
        done_at: Lsn,
    ) {
        self.whole_from = self.whole_from.max(done_at);
        for id in ids {
            self.tables
                .entry(id)
                .and_modify(|it| (it.enabled_in, it.rewritten_at) = (generation, done_at));
        }
        self.revise_tables();
    }

    pub fn set_whole_from(&mut self, id: TableId, position: Lsn) {
        self.whole_from = self.whole_from.max(position);
        // It falls on a follower that has missed its leader's withdrawal.
        self.tables.entry(id).and_modify(|table| {
            self.outdates_fences |= std::mem::replace(&mut table.whole_from, position) > position;
        });
        // That frees no waiter, and one that moves on looks at it.
        self.revision = Revision { tables: self.revision.tables + 1, any: self.revision.any + 1 };
    }

    /// Also ends the holds on tables: a feed compares them all, if need be, before it gives watermarks.
    pub fn set_precondition(&mut self, precondition: Option<Precondition>) {
        self.relayed.precondition = precondition;
        let round = self.comparisons.begin();
        self.release_tables(round);
        self.revise_tables();
    }

    pub fn hold_until_compared(&mut self, id: TableId) {
        if self.relayed.precondition.as_ref().is_some_and(|it| it.catalog_version.is_some()) {
            self.comparisons.hold_table(id);
            self.set_held(id, true);
        }
    }

    pub fn accept(&mut self, round: Round, sighting: Sighting, noticed_at: Lsn) {
        self.comparisons.accepted = Some((sighting, noticed_at.max(self.comparisons.noticed_at())));
        self.revision.any += 1;
        self.release_tables(round);
    }

    fn release_tables(&mut self, round: Round) {
        self.comparisons.release_tables(round).into_iter().for_each(|id| self.set_held(id, false));
    }

    fn set_held(&mut self, id: TableId, is_held: bool) {
        self.index(id, false);
        self.tables.entry(id).and_modify(|table| table.is_held = is_held);
        self.index(id, true);
        self.note(Event::Advanced(id));
    }

    pub fn set_stalls(&mut self, stalls: &[Stall]) {
        self.revision.any += u64::from(!(stalls.is_empty() && self.relayed.stalls.is_empty()));
        self.relayed.stalls = stalls.to_vec();
        self.relayed.stall_reports += 1;
    }

    fn revise_tables(&mut self) {
        self.revision.tables += 1;
        self.note(Event::TablesChanged);
    }

    fn note(&mut self, event: Event) {
        self.revision.any += 1;
        if self.events.last() != Some(&event) {
            self.events.push(event);
        }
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
        if table.entry.is_stuck() {
            set(&mut self.stuck, id, present);
        } else if let Some(cap) = table.cap() {
            set(&mut self.behind, (cap, id), present);
        }
    }
}

/// Questions.
impl Watermarks {
    pub fn tables(&self) -> &BTreeMap<TableId, Table> {
        &self.tables
    }

    pub fn is_running(&self) -> bool {
        !self.is_stopped
    }

    pub fn server(&self) -> Option<ServerRun> {
        self.server
    }

    pub fn captured(&self) -> Lsn {
        self.captured
    }

    pub fn withdrawn(&self) -> Option<&str> {
        self.withdrawn.as_ref().map(|(cause, _)| cause.as_str())
    }

    pub fn holdup(&self) -> Option<&str> {
        self.holdups.values().next().map(|(cause, _)| cause.as_str())
    }

    /// Why no watermark moves, if none does.
    pub fn interruption(&self) -> Option<&str> {
        self.withdrawn().or(self.holdup())
    }

    /// The age of the oldest commit that may not be captured.
    pub fn capture_lag(&self) -> Duration {
        let standstills = self.withdrawn.iter().chain(self.holdups.values());
        standstills.map(|(_, since)| since.elapsed()).fold(self.capture_lag, Duration::max)
    }

    pub fn arriving(&self) -> Option<&[TableName]> {
        self.arriving.as_deref()
    }

    /// The tables' oldest pending commits, and that of the arriving tables.
    pub fn pending(&self) -> (&BTreeMap<TableId, Pending>, Option<Lsn>) {
        (&self.pending, self.arrival)
    }

    /// Whether reads of a table wait for a comparison of the source's catalog.
    pub fn awaits_comparison(&self, id: TableId) -> bool {
        self.comparisons.held_fence().is_some() || self.tables.get(&id).is_some_and(|it| it.is_held)
    }

    pub fn dropped(&self) -> &BTreeSet<TableId> {
        &self.dropped
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn relayed(&self) -> &Relayed {
        &self.relayed
    }

    /// Whether a read that runs on `server` has no use for the watermarks.
    pub fn is_elsewhere(&self, server: Option<ServerRun>) -> bool {
        server.zip(self.server).is_some_and(|(theirs, ours)| !ours.carries_over_to(theirs))
    }

    pub fn pace(&self, id: TableId) -> Pace {
        self.tables.get(&id).map_or(Pace::Continuous, |table| table.entry.pace)
    }

    pub fn progress(&self, id: TableId) -> Option<Progress> {
        let (table, unseen) = (self.tables.get(&id)?, self.capture_lag());
        Some(Progress {
            watermark: table.cap().map_or(self.captured, |cap| cap.min(self.captured)),
            lag: table.pending.map_or(unseen, |oldest| oldest.since.elapsed().max(unseen)),
        })
    }

    pub fn lag(&self, scope: &Scope) -> Duration {
        let lag = |id: &TableId| match self.tables.get(id)?.entry.state {
            TableState::Loading => Some(Duration::MAX),
            _ => self.progress(*id).map(|progress| progress.lag),
        };
        let longest = match scope {
            Scope::Tables(ids) => ids.iter().filter_map(lag).max(),
            Scope::All => self.pending.keys().filter_map(lag).max(),
        };
        longest.unwrap_or_else(|| self.capture_lag())
    }

    /// The lowest fence at which a read sees no half of a transaction, or of a rewrite.
    pub fn whole_from(&self, goal: &Goal) -> Lsn {
        match goal {
            Goal::Read(Scope::All) | Goal::Snapshot => self.whole_from,
            Goal::Read(Scope::Tables(ids)) if self.whole_from > Lsn::ZERO => {
                let least = |it: &Table| {
                    if ids.len() > 1 { it.rewritten_at.max(it.whole_from) } else { it.rewritten_at }
                };
                ids.iter().filter_map(|id| self.tables.get(id)).map(least).fold(Lsn::ZERO, Lsn::max)
            }
            _ => Lsn::ZERO,
        }
    }

    pub fn prospect(&self, goal: &Goal) -> Prospect {
        let (running, expects_tables) = (self.is_running(), self.arriving.is_some());
        let (has_tables, is_stuck, lowest) = match goal {
            Goal::Read(Scope::Tables(ids)) => {
                let known = ids.iter().filter_map(|id| Some((*id, self.tables.get(id)?)));
                let mut tables = known.filter(|(_, table)| table.is_enabled());
                let alive = tables.clone().filter(|(_, table)| !table.entry.is_dropped);
                let lowest = alive.filter_map(|(id, t)| Some((t.cap()?, id))).min();
                (tables.clone().next().is_some(), tables.any(|(_, t)| t.entry.is_stuck()), lowest)
            }
            Goal::Read(Scope::All) => {
                let any = self.enabled > 0 || expects_tables && running;
                (any, !self.stuck.is_empty(), self.behind.first().copied())
            }
            Goal::Snapshot => {
                let may_be_replaced = expects_tables && !self.dropped.is_empty();
                let any = running && (self.enabled > self.stuck.len() || may_be_replaced);
                let can_advance =
                    |(_, id): &&_| !self.tables.get(id).is_some_and(Table::is_at_limit);
                (any, false, self.behind.iter().find(can_advance).copied())
            }
            Goal::Arrivals => {
                (expects_tables && running, false, self.arrival.map(|at| (at, ARRIVING)))
            }
            Goal::Capture | Goal::Fence => {
                return Prospect { has_tables: true, is_stuck: false, lowest: None };
            }
        };
        Prospect { has_tables, is_stuck: is_stuck || !running, lowest }
    }

    /// The tables of `goal` that are not current at `fence`, and why.
    pub fn obstacles(&self, goal: &Goal, fence: Option<Lsn>) -> Vec<(TableId, Obstacle)> {
        let captured = fence.filter(|fence| *fence <= self.captured && self.is_running());
        let suspects: Vec<TableId> = match (goal, captured) {
            (Goal::Read(Scope::Tables(ids)), _) => ids.to_vec(),
            (Goal::Arrivals | Goal::Capture | Goal::Fence, _) => Vec::new(),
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
                _ if self.is_stopped || stopped_set.is_some() => Obstacle::Stopped,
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
    pub fn is_being_replaced(&self, id: TableId) -> bool {
        let has_successor = |Table { entry, .. }: &Table| {
            let mut names = self.arriving.iter().flatten();
            names.any(|name| *name == entry.source || *name == entry.target)
        };
        self.arrival.is_some()
            && self.dropped.contains(&id)
            && self.tables.get(&id).is_some_and(has_successor)
    }
}
