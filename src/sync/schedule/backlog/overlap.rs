//! Lets a busy table use several lanes.
//!
//! A full batch may start before its turn once all that it comes after are running. It commits in its
//! turn. If one of those is put back, it is stopped: it would hold locks and a lane for who knows how long.

use std::collections::BTreeSet;

use tokio_util::sync::CancellationToken;

use super::{Backlog, Batch, Track};
use crate::freshness::TableId;
use crate::sync::model::BatchId;
use crate::sync::spool::Part;

/// A batch overlaps with at most so many earlier ones, of at most this size in all. Their keys are kept
/// in memory.
const MAX_OVERLAPPED: usize = 3;
const MAX_OVERLAPPED_BYTES: u64 = 32 << 20;

impl Backlog {
    /// Starts a batch before its turn, among those that `may_start`.
    pub fn start_early(
        &mut self,
        may_start: impl Fn(&Batch) -> bool,
    ) -> Option<(BatchId, &mut Batch, CancellationToken)> {
        let mut next = self.running.iter().flat_map(|id| {
            let queues = self.batches[id].tracks.iter().map(|track| &self.tracks[track]);
            queues.filter_map(|queue| queue.get(queue.partition_point(|other| *other <= *id)))
        });
        let id = *next.find(|id| {
            let batch = &self.batches[*id];
            batch.running.is_none()
                && batch.is_plain()
                && batch.is_full()
                && self.may_overlap(**id)
                && may_start(batch)
        })?;
        self.start(id)
    }

    /// Whether a batch has become full since this was last asked.
    pub fn take_filled(&mut self) -> bool {
        std::mem::take(&mut self.has_filled)
    }

    /// What `read` makes of a table's changes in each batch before `id`.
    pub fn parts_before<T>(
        &mut self,
        id: BatchId,
        table: TableId,
        read: impl Fn(&mut Part) -> T,
    ) -> Vec<T> {
        let queue = self.tracks.get(&Track::Table(table)).into_iter().flatten();
        let earlier = queue.take_while(|other| **other < id);
        let read =
            |other| Some(read(&mut self.batches.get_mut(other)?.tables.get_mut(&table)?.part));
        earlier.filter_map(read).collect()
    }

    /// Stops the batches that have started early behind `id`.
    pub(super) fn stop_overlapping(&self, id: BatchId) {
        // Each is stopped in turn when the one before it is put back.
        let behind = self.running.iter().filter(|other| self.before(**other).any(|it| it == id));
        behind
            .filter_map(|id| self.batches[id].running.as_ref())
            .for_each(CancellationToken::cancel);
    }

    fn may_overlap(&self, id: BatchId) -> bool {
        let (mut earlier, mut bytes) = (BTreeSet::new(), 0);
        self.before(id).all(|other| {
            let batch = &self.batches[&other];
            bytes += if earlier.insert(other) { batch.bytes } else { 0 };
            batch.running.is_some()
                && batch.is_plain()
                && earlier.len() <= MAX_OVERLAPPED
                && bytes <= MAX_OVERLAPPED_BYTES
        })
    }

    /// The batches that `id` comes after on its tracks, or awaits. Some come more than once.
    fn before(&self, id: BatchId) -> impl Iterator<Item = BatchId> {
        let batch = &self.batches[&id];
        let queues = batch.tracks.iter().map(|track| &self.tracks[track]);
        let earlier = queues.flat_map(move |queue| queue.iter().take_while(move |it| **it < id));
        earlier.chain(&batch.awaits).copied()
    }
}
