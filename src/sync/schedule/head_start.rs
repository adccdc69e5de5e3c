//! A large transaction that is written to the target while it still arrives.
//!
//! Until it ends, the source keeps others from its rows and unique values. So whatever has touched them
//! before it did has committed by then, and is ahead of its change in the stream; and whatever commits
//! between that change and its end leaves them alone. A slice of its changes can therefore be written as
//! soon as all that was captured before the slice has been applied. A new unique value alone is logged before
//! its writer waits for the one who gives it up, and then the target refuses the slice.
//!
//! Its commit is queued whole, as any other. The batch that begins with it takes over the lane's open
//! transaction, and passes over what that has. If anything is amiss, the head start is dropped instead,
//! which rolls it back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Backlog, Batch};
use crate::control::Timing;
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::model::{Definition, Registry, Table};
use crate::sync::spool::{Entries, Slice};

pub struct HeadStart {
    stop: DropGuard,
    /// All are of one set.
    tables: BTreeMap<TableId, Share>,
    /// Each with the capture position at which it came.
    slices: VecDeque<(TableId, Lsn, Slice)>,
    pub has_lane: bool,
    /// Where the transaction's commit starts, once that has come.
    commit: Option<Lsn>,
}

struct Share {
    definition: Arc<Definition>,
    /// How many of its changes have come in slices, and how many of those the lane has taken.
    offered: u64,
    taken: u64,
}

impl HeadStart {
    pub fn new(stop: CancellationToken) -> Self {
        let (tables, slices) = Default::default();
        Self { stop: stop.drop_guard(), tables, slices, has_lane: false, commit: None }
    }

    pub fn stop(&self) -> &CancellationToken {
        self.stop.token()
    }

    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.tables.keys().copied()
    }

    /// Takes a slice that has come after all commits below `captured`, if its table is fit for it.
    pub fn offer(&mut self, registry: &Registry, table: &Table, slice: Slice, captured: Lsn) {
        let loaded = table.definition.loaded.as_ref().map(|loaded| loaded.until);
        let is_fit = table.is_streamed()
            && registry.may_apply(table.id)
            && !table.is_alone()
            && registry.sets[&table.set].timing == Timing::Continuous
            && registry.each(self.tables().take(1)).all(|other| other.set == table.set)
            // Or else it may have the transaction already.
            && table.cursor.position.max(loaded.unwrap_or_default()) <= captured;
        if is_fit && slice.changes.start == self.tables.get(&table.id).map_or(0, |it| it.offered) {
            let definition = Arc::clone(&table.definition);
            let share =
                self.tables.entry(table.id).or_insert(Share { definition, offered: 0, taken: 0 });
            share.offered = slice.changes.end;
            self.slices.push_back((table.id, captured, slice));
        }
    }

    /// Whether the next slice can be written. `may_apply` is asked of its table and position.
    pub fn is_due(&self, backlog: &Backlog, may_apply: impl Fn(TableId, Lsn) -> bool) -> bool {
        self.slices.front().is_some_and(|(table, captured, _)| {
            may_apply(*table, *captured)
                && backlog.pending(*table).is_none_or(|oldest| oldest.position >= *captured)
        })
    }

    /// The next slice, for the lane.
    pub fn take(&mut self) -> Option<(TableId, Entries)> {
        let (table, _, slice) = self.slices.pop_front()?;
        self.tables.get_mut(&table)?.taken = slice.changes.end;
        Some((table, slice.entries))
    }

    /// The transaction has been queued, with its commit at `position`. False if there is nothing that
    /// its batch could take over.
    pub fn commit(&mut self, position: Lsn, backlog: &Backlog) -> bool {
        self.slices.clear();
        self.tables.retain(|_, share| share.taken > 0);
        self.commit = Some(position);
        let batch = self.tables().next().and_then(|table| backlog.newest_of(table));
        batch.is_some_and(|batch| {
            self.is_for(batch) && self.tables().all(|table| batch.tables.contains_key(&table))
        })
    }

    /// Whether `batch` begins with the transaction.
    pub fn is_for(&self, batch: &Batch) -> bool {
        self.commit == Some(batch.first) && self.tables().any(|it| batch.tables.contains_key(&it))
    }

    /// Leaves it to its batch, and returns how many changes of each table are written. `None`, with all
    /// taken back, if a table has been redefined since.
    pub fn hand_over(self, registry: &Registry) -> Option<BTreeMap<TableId, u64>> {
        let is_same = |(id, share): (&TableId, &Share)| {
            registry.tables.get(id).is_some_and(|it| Arc::ptr_eq(&it.definition, &share.definition))
        };
        let is_sound = !self.stop().is_cancelled() && self.tables.iter().all(is_same);
        is_sound.then(|| {
            self.stop.disarm();
            self.tables.into_iter().map(|(id, share)| (id, share.taken)).collect()
        })
    }
}
