//! Committed changes that are not yet applied, and the order in which they may be.
//!
//! Transactions are merged into *batches*, each of which becomes one target transaction. A
//! transaction runs on *tracks*: one for each of its tables, and any others that must keep commit
//! order. Every track lists its batches by rising id, and a batch may start when it is first on all
//! of its tracks. A new transaction joins the newest batch on any of its tracks, or else starts a
//! batch. That keeps each list rising, so there is no cycle, and transactions that share no track
//! meet in a batch only through one that joins them.
//!
//! A transaction can also come *after* another table's pending changes without sharing a track, so
//! that the other table does not wait for it in turn. Its batch then awaits that table's newest
//! one, whatever their ids. So a transaction joins no batch that what it waits for is waiting for.
//! Nor does a batch come to await one of a later *generation*, which each batch with DDL begins: DDL
//! may wait for earlier DDL of any table, as for a name.

mod overlap;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::Cut;
use crate::freshness::{Pending, TableId};
use crate::pg::Lsn;
use crate::sync::model::BatchId;
use crate::sync::spool::{Aborted, Heading, OpenPart, Part, Spool};

/// A batch takes no more transactions past this size…
const BATCH_BYTES: u64 = 4 << 20;
/// …or past this size for each of its tables if that is more, which bounds the bookkeeping.
const BATCH_BYTES_PER_TABLE: u64 = 64 << 10;

/// While a cut is undecided, transactions are merged all the same past this many batches.
const MAX_UNMERGED_BATCHES: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Track {
    Table(TableId),
    /// A foreign key on the target between two tables.
    Link(TableId, TableId),
    /// A set that keeps the source's exact order.
    Set(Arc<str>),
}

/// One table's changes in a batch.
pub struct Queued {
    pub part: Part,
    pub oldest: Pending,
    pub end: Lsn,
    has_notices: bool,
    pub has_rows: bool,
}

#[derive(Default)]
pub struct Batch {
    pub tables: BTreeMap<TableId, Queued>,
    /// How many times it has been put back.
    pub attempts: u32,
    tracks: BTreeSet<Track>,
    /// The batches that it comes after without sharing a track, and those that so come after it.
    awaits: BTreeSet<BatchId>,
    awaited_by: BTreeSet<BatchId>,
    generation: u64,
    /// Where its first commit starts.
    pub first: Lsn,
    bytes: u64,
    has_notices: bool,
    /// Stops the lane that has it.
    running: Option<CancellationToken>,
    not_before: Option<Instant>,
}

/// How a transaction is to be queued.
#[derive(Clone, Copy)]
pub struct Committed<'a> {
    pub heading: Heading,
    /// Where its commit ends.
    pub end: Lsn,
    pub aborted: &'a Aborted,
    pub since: Instant,
    pub cut: Option<Cut>,
}

/// What a transaction has to keep its order with.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub tracks: &'a [Track],
    pub after: &'a [TableId],
}

pub struct Backlog {
    spool: Arc<Spool>,
    batches: HashMap<BatchId, Batch>,
    tracks: HashMap<Track, VecDeque<BatchId>>,
    /// First on all their tracks, awaiting none, and not running.
    ready: BTreeSet<BatchId>,
    running: BTreeSet<BatchId>,
    newest: BatchId,
    generation: u64,
    /// No batch that begins below this takes more transactions.
    barrier: Lsn,
    has_filled: bool,
}

impl Backlog {
    pub fn new(spool: Arc<Spool>) -> Self {
        let (batches, tracks, ready, running) = Default::default();
        Self {
            spool,
            batches,
            tracks,
            ready,
            running,
            newest: 0,
            generation: 0,
            barrier: Lsn::ZERO,
            has_filled: false,
        }
    }

    /// Queues shares of a transaction that must become visible together. `on_pending` hears of each
    /// table that had nothing pending before.
    pub fn push(
        &mut self,
        Committed { heading, end, aborted, since, cut }: Committed<'_>,
        shares: Vec<(TableId, OpenPart)>,
        Place { tracks, after }: Place<'_>,
        mut on_pending: impl FnMut(TableId, Pending),
    ) {
        // DDL gets a batch of its own: its locks are brief, and a new enum label is committed
        // before it is used.
        let has_notices = shares.iter().any(|(_, share)| share.has_notices);
        let on_one_side = |batch: &Batch| match cut {
            None => true,
            Some(Cut::At(cut)) => (batch.first < cut) == (heading.position < cut),
            Some(Cut::Undecided) => self.batches.len() > MAX_UNMERGED_BATCHES,
        };
        let awaited =
            Vec::from_iter(after.iter().filter_map(|id| self.batches_of(*id).next_back()));
        let is_open = |batch: &Batch| {
            !has_notices && batch.takes_more() && on_one_side(batch) && batch.first >= self.barrier
        };
        let id = self.batch_to_join(tracks, &awaited, is_open).unwrap_or_else(|| {
            self.newest += 1;
            self.newest
        });
        for other in awaited.iter().filter(|other| **other != id) {
            self.batches.entry(*other).and_modify(|other| _ = other.awaited_by.insert(id));
        }
        self.generation += u64::from(has_notices);
        let (first, generation) = (heading.position, self.generation);
        let new_batch = || Batch { first, generation, ..Batch::default() };
        let batch = self.batches.entry(id).or_insert_with(new_batch);
        batch.has_notices |= has_notices;
        let mut is_moved = false;
        for other in awaited.into_iter().filter(|other| *other != id) {
            is_moved |= batch.awaits.insert(other);
        }
        for track in tracks {
            if !batch.tracks.contains(track) {
                batch.tracks.insert(track.clone());
                self.tracks.entry(track.clone()).or_default().push_back(id);
                is_moved = true;
            }
        }
        for (table, share) in shares {
            let queued = batch.tables.entry(table).or_insert_with(|| {
                let oldest = Pending { position: heading.position, since };
                if self.tracks[&Track::Table(table)].len() == 1 {
                    on_pending(table, oldest);
                }
                Queued {
                    part: Part::new(&self.spool),
                    oldest,
                    end,
                    has_notices: false,
                    has_rows: false,
                }
            });
            batch.bytes += share.bytes();
            queued.has_notices |= share.has_notices;
            queued.has_rows |= share.adds_rows || share.removes_keys;
            queued.part.append(heading, aborted, share);
            queued.end = end;
        }
        self.has_filled |= batch.is_full();
        if is_moved {
            self.review(id);
        }
    }

    /// Keeps the commits from `position` on out of the batches of earlier ones.
    pub fn divide_at(&mut self, position: Lsn) {
        self.barrier = position;
    }

    /// Starts the oldest batch that is due and whose tables all `may_apply` its first commit.
    pub fn start_next(
        &mut self,
        may_apply: impl Fn(TableId, Lsn) -> bool,
    ) -> Option<(BatchId, &mut Batch, CancellationToken)> {
        self.start(self.next_due(may_apply)?)
    }

    /// Whether a batch could start, given a lane.
    pub fn has_ready(&self, may_apply: impl Fn(TableId, Lsn) -> bool) -> bool {
        self.next_due(may_apply).is_some()
    }

    /// Whether all that a batch comes after has been applied.
    pub fn has_turn(&self, id: BatchId) -> bool {
        self.batches.get(&id).is_some_and(|batch| {
            batch.awaits.is_empty()
                && batch.tracks.iter().all(|track| self.tracks[track].front() == Some(&id))
        })
    }

    /// Removes an applied batch, and returns the tables that were still in it with their new ends.
    pub fn finish(&mut self, id: BatchId) -> Vec<(TableId, Lsn)> {
        self.running.remove(&id);
        self.ready.remove(&id);
        let batch = self.batches.remove(&id).unwrap_or_default();
        for other in &batch.awaits {
            self.batches.entry(*other).and_modify(|other| _ = other.awaited_by.remove(&id));
        }
        batch.tracks.iter().for_each(|track| self.leave_track(track, id));
        for other in &batch.awaited_by {
            self.batches.entry(*other).and_modify(|other| _ = other.awaits.remove(&id));
            self.review(*other);
        }
        batch.tables.iter().map(|(table, queued)| (*table, queued.end)).collect()
    }

    /// Takes a batch back from its lane, and returns when it is due to be tried again.
    pub fn put_back(&mut self, id: BatchId, not_before: Instant) -> Instant {
        self.running.remove(&id);
        self.stop_overlapping(id);
        let Some(batch) = self.batches.get_mut(&id) else { return not_before };
        let due = not_before.max(batch.not_before.unwrap_or(not_before));
        (batch.running, batch.not_before) = (None, Some(due));
        batch.attempts += 1;
        self.review(id);
        due
    }

    /// Stops the lane that has a batch, and keeps the batch from another until `due`.
    pub fn postpone(&mut self, id: BatchId, due: Instant) {
        if let Some(Batch { running: Some(stop), not_before, .. }) = self.batches.get_mut(&id) {
            stop.cancel();
            *not_before = Some(due);
        }
    }

    /// Forgets everything. Ids are not used again, so a late word from a lane changes nothing.
    pub fn clear(&mut self) {
        *self = Self { newest: self.newest, ..Self::new(Arc::clone(&self.spool)) };
    }

    /// Stops the lanes that have a table for which `affected` is true. True if there are any.
    pub fn interrupt(&self, affected: impl Fn(TableId) -> bool) -> bool {
        let running = self.running.iter().map(|id| &self.batches[id]);
        let hit = running.filter(|batch| batch.tables.keys().any(|table| affected(*table)));
        hit.filter_map(|batch| batch.running.as_ref()).map(CancellationToken::cancel).count() > 0
    }

    /// Whether a lane has been told to stop and still has its changes.
    pub fn is_winding_down(&self) -> bool {
        let mut stops = self.running.iter().filter_map(|id| self.batches[id].running.as_ref());
        stops.any(CancellationToken::is_cancelled)
    }

    /// Drops all of a table's changes.
    pub fn discard(&mut self, table: TableId) {
        self.interrupt(|other| other == table);
        let track = Track::Table(table);
        for id in self.tracks.remove(&track).unwrap_or_default() {
            let batch = self.batches.get_mut(&id).expect("a track lists live batches");
            batch.tracks.remove(&track);
            batch.tables.remove(&table);
            self.review(id);
        }
    }

    pub fn pending(&self, table: TableId) -> Option<Pending> {
        self.batches_of(table).next().map(|id| self.batches[&id].tables[&table].oldest)
    }

    /// The table that is furthest behind.
    pub fn oldest(&self) -> Option<TableId> {
        self.tables().min_by_key(|id| self.pending(*id).map(|oldest| oldest.position))
    }

    /// Whether DDL that commits below `position` is pending for a table.
    pub fn has_ddl_below(&self, table: TableId, position: Lsn) -> bool {
        self.ddl_batches(table).any(|batch| batch.tables[&table].oldest.position < position)
    }

    pub fn has_ddl(&self, table: TableId) -> bool {
        self.ddl_batches(table).next().is_some()
    }

    /// The batches that have DDL for a table, oldest first.
    pub fn ddl_batches(&self, table: TableId) -> impl Iterator<Item = &Batch> {
        let batches = self.batches_of(table).map(|id| &self.batches[&id]);
        batches.filter(move |batch| batch.tables[&table].has_notices)
    }

    /// The ids of a table's batches, oldest first.
    pub fn batches_of(&self, table: TableId) -> impl DoubleEndedIterator<Item = BatchId> {
        self.tracks.get(&Track::Table(table)).into_iter().flatten().copied()
    }

    /// The last batch that has changes of a table.
    pub fn newest_of(&self, table: TableId) -> Option<&Batch> {
        self.batches.get(&self.batches_of(table).next_back()?)
    }

    /// The tables that have changes pending.
    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.tracks
            .keys()
            .filter_map(|track| if let Track::Table(id) = track { Some(*id) } else { None })
    }

    /// The oldest commit of each table that cannot be applied before batch `id` is.
    pub fn delayed_by(&self, id: BatchId) -> BTreeMap<TableId, Lsn> {
        let mut tables = BTreeMap::new();
        for batch in self.waiting_for(id).iter().filter_map(|id| self.batches.get(id)) {
            for (table, queued) in &batch.tables {
                tables.entry(*table).or_insert(queued.oldest.position);
            }
        }
        tables
    }

    pub fn seal_all(&mut self) {
        let all = self.batches.values_mut().flat_map(|batch| batch.tables.values_mut());
        all.for_each(|queued| queued.part.seal());
    }

    fn start(&mut self, id: BatchId) -> Option<(BatchId, &mut Batch, CancellationToken)> {
        self.ready.remove(&id);
        self.running.insert(id);
        let batch = self.batches.get_mut(&id)?;
        let stop = batch.running.insert(CancellationToken::new()).clone();
        Some((id, batch, stop))
    }

    /// The newest batch on any of `tracks`, if the transaction can join it. Where it cannot because
    /// two tables have come to wait for each other, their changes go on in one batch.
    fn batch_to_join(
        &self,
        tracks: &[Track],
        awaited: &[BatchId],
        is_open: impl Fn(&Batch) -> bool,
    ) -> Option<BatchId> {
        let ends = || tracks.iter().filter_map(|track| self.tracks.get(track)?.back().copied());
        let earlier = || ends().chain(awaited.iter().copied());
        let fits = |id: &BatchId| {
            let batch = &self.batches[id];
            let mut new = earlier().filter(|other| other != id && !batch.awaits.contains(other));
            let mut waiting = None;
            is_open(batch)
                && !new.any(|other| {
                    self.batches[&other].generation > batch.generation
                        || waiting.get_or_insert_with(|| self.waiting_for(*id)).contains(&other)
                })
        };
        let last = ends().max().filter(|last| is_open(&self.batches[last]))?;
        Some(last).filter(fits).or_else(|| earlier().max().filter(fits))
    }

    /// The batch `id`, and all that cannot start before it has been applied.
    fn waiting_for(&self, id: BatchId) -> BTreeSet<BatchId> {
        let (mut found, mut next) = (BTreeSet::new(), vec![id]);
        while let Some(id) = next.pop() {
            let Some(batch) = self.batches.get(&id).filter(|_| found.insert(id)) else { continue };
            next.extend(&batch.awaited_by);
            for queue in batch.tracks.iter().map(|track| &self.tracks[track]) {
                next.extend(queue.get(queue.partition_point(|other| *other <= id)));
            }
        }
        found
    }

    /// Batches that have not been tried go first, so that blocked ones cannot crowd them out.
    fn next_due(&self, may_apply: impl Fn(TableId, Lsn) -> bool) -> Option<BatchId> {
        let mut due = self.ready.iter().copied().filter(|id| {
            let batch = &self.batches[id];
            batch.not_before.is_none_or(|due| due <= Instant::now())
                && batch.tables.keys().all(|table| may_apply(*table, batch.first))
        });
        let untried = due.clone().find(|id| self.batches[id].attempts == 0);
        untried.or_else(|| due.next())
    }

    fn leave_track(&mut self, track: &Track, id: BatchId) {
        let queue = self.tracks.get_mut(track).expect("a batch is listed on its tracks");
        queue.remove(queue.partition_point(|other| *other < id));
        match queue.front().copied() {
            Some(first) => self.review(first),
            None => drop(self.tracks.remove(track)),
        }
    }

    /// Files a batch as ready or not, or drops it if nothing is left in it.
    fn review(&mut self, id: BatchId) {
        let Some(batch) = self.batches.get(&id).filter(|batch| batch.running.is_none()) else {
            return;
        };
        if batch.tables.is_empty() {
            self.finish(id);
        } else if self.has_turn(id) {
            self.ready.insert(id);
        } else {
            self.ready.remove(&id);
        }
    }
}

impl Batch {
    fn takes_more(&self) -> bool {
        self.running.is_none() && self.is_plain() && !self.is_full()
    }

    fn is_plain(&self) -> bool {
        !self.has_notices && self.attempts == 0
    }

    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES.max(self.tables.len() as u64 * BATCH_BYTES_PER_TABLE)
    }
}

#[cfg(test)]
mod tests;
