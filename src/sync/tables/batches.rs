//! The transitions of the stream: transactions are queued, and batches of them are applied.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Redefinition;
use super::state::State;
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::model::{BatchId, ForeignKeys, Life, Table};
use crate::sync::schedule::{Batch, Transaction};
use crate::sync::spool::{Entries, Keys, Part};

pub struct Batches<'a>(pub(super) &'a Mutex<State>);

/// A batch that a lane has taken, with what the lane has made of each table's part.
pub struct Started<T> {
    pub id: BatchId,
    /// How many times it has been put back.
    pub attempts: u32,
    pub stop: CancellationToken,
    pub parts: Vec<T>,
    pub start: Start,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    InTurn,
    /// While earlier batches are being applied.
    Early,
    /// In its turn, and with the lane of the head start.
    Continuing,
}

/// A table's changes for a lane.
pub struct Changes {
    pub entries: Entries,
    /// The table's position after them.
    pub end: Lsn,
    pub checks_conflicts: bool,
    /// If they may be written before their turn: the table's changes that come before.
    pub overlapped: Option<Vec<(Keys, Entries)>>,
}

impl Batches<'_> {
    /// Queues transactions, which are all that commit below `captured`.
    pub fn queue(&self, transactions: Vec<Transaction>, captured: Lsn, lag: Duration) {
        let state = &mut *self.0.lock();
        if state.interruption.is_some() {
            return;
        }
        let now = Instant::now();
        let (since, mut pending) = (now.checked_sub(lag).unwrap_or(now), Vec::new());
        for mut transaction in transactions {
            let touched = std::mem::take(&mut transaction.touched);
            state.arrivals.hear(touched, transaction.commit.start, &state.registry);
            let commit = transaction.commit.start;
            if transaction.has_ddl && state.objects.hear(commit, Some(transaction.xid)) {
                state.backlog.divide_at(commit);
                state.signals.ddl_heard.notify_one();
            }
            let previews = transaction.previews.take().map(DropGuard::disarm);
            let head_start = state.head_start.take_if(|it| Some(it.stop()) == previews.as_ref());
            let head_start = head_start.filter(|_| transaction.is_plain());
            if head_start.is_some() {
                state.backlog.divide_at(commit);
            }
            let into = (&state.registry, &state.cycles, &mut state.backlog);
            state.router.queue(into, transaction, since, |id, at| pending.push((id, Some(at))));
            if let Some(mut head_start) = head_start
                && head_start.commit(commit, &state.backlog)
            {
                state.head_start = Some(head_start);
            }
        }
        state.head_start.take_if(|it| it.stop().is_cancelled());
        let wakes = !pending.is_empty() || state.backlog.take_filled();
        if !pending.is_empty() {
            state.feed.set_pending(pending);
        }
        if wakes {
            state.signals.batch_ready.notify_one();
        }
        (state.captured, state.capture_lag) = (captured, lag);
        state.tell_captured();
        state.signals.changed.notify_waiters();
    }

    /// Starts the next batch that is due, or else one before its turn if that `may_be_early`.
    pub fn start<T>(
        &self,
        may_be_early: bool,
        part: impl Fn(&Table, Changes) -> T,
    ) -> Option<Started<T>> {
        let state = &mut *self.0.lock();
        let State { backlog, head_start, registry, objects, .. } = state;
        let may_apply = |id, at| registry.may_apply_at(id, at) && objects.lets_apply(id, at);
        let has_head_start = |batch: &Batch| head_start.as_ref().is_some_and(|it| it.is_for(batch));
        let may_start = |batch: &Batch| {
            may_be_early
                && !has_head_start(batch)
                && batch.tables.keys().all(|id| may_apply(*id, batch.first))
        };
        let (mut start, (id, batch, stop)) = match backlog.start_next(may_apply) {
            Some(started) => (Start::InTurn, started),
            None => (Start::Early, backlog.start_early(may_start)?),
        };
        let written =
            head_start.take_if(|it| it.is_for(batch)).and_then(|it| it.hand_over(registry));
        if written.is_some() {
            start = Start::Continuing;
            state.signals.changed.notify_waiters();
        }
        let read = |table: &Table, part: &mut Part| {
            part.entries(table.cursor.position, table.definition.loaded.clone())
        };
        let attempts = batch.attempts;
        let own =
            Vec::from_iter(batch.tables.iter_mut().map(|(id, queued)| {
                (*id, read(&registry.tables[id], &mut queued.part), queued.end)
            }));
        let parts = own.into_iter().map(|(table, entries, end)| {
            let table = &state.registry.tables[&table];
            let overlapped = (start == Start::Early && state.may_write_early(table)).then(|| {
                state
                    .backlog
                    .parts_before(id, table.id, |part| (part.keys.clone(), read(table, part)))
            });
            let written = written.as_ref().and_then(|written| written.get(&table.id).copied());
            let (entries, end) =
                (entries.after(written.unwrap_or(0)), end.max(table.cursor.position));
            let checks_conflicts = state.checks_conflicts(table);
            part(table, Changes { entries, end, checks_conflicts, overlapped })
        });
        Some(Started { parts: parts.collect(), id, attempts, stop, start })
    }

    /// A batch has committed on the target, with the DDL that has `redefined` tables.
    pub fn applied(&self, batch: BatchId, redefined: impl Iterator<Item = Redefinition>) {
        let state = &mut *self.0.lock();
        for redefinition @ Redefinition { id, .. } in redefined {
            state.feed.hold_until_compared(id);
            state.redefine(redefinition);
            state.tell_gate([id]);
        }
        let ends = state.backlog.finish(batch);
        state.feed.set_pending(ends.iter().map(|(id, _)| (*id, state.backlog.pending(*id))));
        for (id, end) in ends {
            let Some(table) = state.registry.tables.get_mut(&id) else { continue };
            table.cursor.position = table.cursor.position.max(end);
            if table.delay.note.take().is_some() | table.is_catching_up() {
                state.catch_up(id);
                state.tell_gate([id]);
            }
        }
        state.signals.changed.notify_waiters();
    }

    /// A lane has given a batch up. Returns when it may be tried again.
    pub fn put_back(&self, batch: BatchId, pause: Duration) -> Instant {
        let state = &mut *self.0.lock();
        state.signals.changed.notify_waiters();
        state.backlog.put_back(batch, Instant::now() + pause)
    }

    /// Stops the lane that has a batch, and keeps the batch from another for a while.
    pub fn postpone(&self, batch: BatchId, pause: Duration) {
        self.0.lock().backlog.postpone(batch, Instant::now() + pause);
    }

    /// A merged update of these tables has failed.
    pub fn be_careful(&self, ids: impl IntoIterator<Item = TableId>) {
        self.0.lock().edit(ids, |table| {
            if let Life::Loaded { is_careful, .. } = &mut table.life {
                *is_careful = true;
            }
        });
    }

    /// Lets all queued changes go to disk.
    pub fn seal_all(&self) {
        self.0.lock().backlog.seal_all();
    }

    /// Takes the source's foreign keys, for the transactions that are queued from now on.
    pub fn set_foreign_keys(&self, keys: ForeignKeys) {
        self.0.lock().router.foreign_keys = keys;
    }

    /// Takes the pairs of tables that a foreign key on the target ties.
    pub fn set_links(&self, pairs: impl Iterator<Item = (TableId, TableId)>) {
        let State { registry, router, .. } = &mut *self.0.lock();
        router.links.clear();
        let set_of = |id: &TableId| registry.tables.get(id).map(|table| &table.set);
        for (a, b) in pairs.filter(|(a, b)| set_of(a) == set_of(b)) {
            router.links.entry(a).or_default().push(b);
            router.links.entry(b).or_default().push(a);
        }
    }

    /// Takes the tables, by their OIDs on the target, that another Freshgate replicates back.
    pub fn set_two_way(&self, oids: BTreeSet<u32>) {
        let State { registry, two_way, .. } = &mut *self.0.lock();
        let tables = registry.all().filter(|table| oids.contains(&table.target_oid));
        *two_way = tables.map(|table| table.id).collect();
    }

    /// Says which tables wait for a lock, and whose.
    pub fn set_blocked(&self, blocked: BTreeMap<TableId, i32>) {
        let state = &mut *self.0.lock();
        let before = std::mem::replace(&mut state.blocked, blocked.keys().copied().collect());
        let tables = state.registry.each(before.union(&state.blocked).copied());
        let changed = tables.filter(|it| it.delay.blocked_by != blocked.get(&it.id).copied());
        let ids = Vec::from_iter(changed.map(|table| table.id));
        if !ids.is_empty() {
            state.edit(ids.clone(), |it| {
                it.delay.blocked_by = blocked.get(&it.id).copied();
                let since = it.delay.blocked_since.unwrap_or_else(Instant::now);
                it.delay.blocked_since = it.delay.blocked_by.map(|_| since);
            });
            state.tell_gate(ids);
        }
    }
}
