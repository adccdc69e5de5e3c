//! The transitions of a [`HeadStart`]. There is one at a time.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Changes;
use super::state::State;
use crate::sync::model::Table;
use crate::sync::schedule::{HeadStart, Preview};

pub struct HeadStarts<'a>(pub(super) &'a Mutex<State>);

/// What the lane of a head start has to do next.
pub enum NextSlice<T> {
    Write(T),
    Wait,
    /// Its batch has taken it over, unless it is stopped.
    Leave,
}

impl HeadStarts<'_> {
    /// Call after queueing the transactions that came before the previews.
    pub fn offer(&self, previews: Vec<Preview>) {
        let state = &mut *self.0.lock();
        for Preview { stop, slices } in previews {
            let current = state.head_start.take().filter(|it| !it.stop().is_cancelled());
            let mut head_start = current.unwrap_or_else(|| HeadStart::new(stop.clone()));
            if *head_start.stop() != stop {
                stop.cancel();
            }
            for (oid, slice) in slices.into_iter().filter(|_| !stop.is_cancelled()) {
                let table = state.registry.by_source(oid).filter(|it| state.may_write_early(it));
                if let Some(table) = table.filter(|_| state.interruption.is_none()) {
                    head_start.offer(&state.registry, table, slice, state.captured);
                }
            }
            state.head_start = Some(head_start).filter(|it| it.tables().next().is_some());
        }
        state.signals.batch_ready.notify_one();
        state.signals.changed.notify_waiters();
    }

    /// Gives the head start a lane, if it needs one now. The token stops it.
    pub fn start(&self) -> Option<CancellationToken> {
        let state = &mut *self.0.lock();
        let is_due = state.is_slice_due();
        let head_start = state.head_start.as_mut().filter(|it| is_due && !it.has_lane)?;
        head_start.has_lane = true;
        Some(head_start.stop().clone())
    }

    /// `part` is as for starting a batch.
    pub fn next<T>(
        &self,
        stop: &CancellationToken,
        part: impl Fn(&Table, Changes) -> T,
    ) -> NextSlice<T> {
        let state = &mut *self.0.lock();
        let is_due = state.is_slice_due();
        let Some(head_start) = state.head_start.as_mut().filter(|it| it.stop() == stop) else {
            return NextSlice::Leave;
        };
        let Some((id, entries)) = is_due.then(|| head_start.take()).flatten() else {
            return NextSlice::Wait;
        };
        let table = &state.registry.tables[&id];
        let (end, checks_conflicts) = (table.cursor.position, state.checks_conflicts(table));
        NextSlice::Write(part(table, Changes { entries, end, checks_conflicts, overlapped: None }))
    }
}

impl State {
    fn is_slice_due(&self) -> bool {
        let may_apply =
            |id, at| self.registry.may_apply_at(id, at) && self.objects.lets_apply(id, at);
        self.head_start.as_ref().is_some_and(|it| it.is_due(&self.backlog, may_apply))
    }
}
