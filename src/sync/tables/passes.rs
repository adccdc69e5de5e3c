//! The transitions of the passes over the objects of `--schema full`.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::state::State;
use super::{Outcome, Unseen};
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::model::ObjectKey;

pub struct Passes<'a>(pub(super) &'a Mutex<State>);

impl Passes<'_> {
    /// The source's catalog has changed, by commits that no notice has told of.
    pub fn hear_of_unknown_ddl(&self) {
        let state = &mut *self.0.lock();
        if state.objects.hear(Lsn::ZERO, None) {
            state.objects.latest = state.captured;
            state.backlog.divide_at(state.captured);
            state.tell_captured();
            state.signals.ddl_heard.notify_one();
        }
    }

    /// A pass is about to commit. Reads wait for what it leaves undone, or fail.
    pub fn foresee(&self, outcome: &Outcome) {
        self.0.lock().objects.warn_of(outcome);
    }

    /// The pass is durable on the target. It `has_changed` the catalog there, and perhaps made
    /// something that `serves_indexes`.
    pub fn committed(&self, mut outcome: Outcome, has_changed: bool, serves_indexes: bool) {
        let state = &mut *self.0.lock();
        if has_changed {
            state.feed.catalog_changed();
        }
        for (parent, limit) in outcome.held.clone() {
            for id in state.registry.with_descendants([parent]) {
                outcome.held.entry(id).and_modify(|own| *own = limit.min(*own)).or_insert(limit);
            }
        }
        state.objects.settle(outcome);
        state.objects.makings += u64::from(serves_indexes);
        state.signals.passed.notify_waiters();
        state.signals.batch_ready.notify_one();
    }

    /// A pass that began after `unseen` was visible has committed.
    pub fn saw(&self, unseen: &Unseen) {
        let state = &mut *self.0.lock();
        // What is remembered of the source's catalog is outdated, even if the target's is as it was.
        if !state.objects.has_seen(unseen) {
            state.feed.catalog_changed();
        }
        state.objects.see(unseen);
        state.tell_captured();
        state.signals.batch_ready.notify_one();
        state.signals.changed.notify_waiters();
    }

    pub fn failed(&self, cause: String) {
        let fault = &mut self.0.lock().objects.fault;
        if fault.as_ref() != Some(&cause) {
            tracing::warn!(?cause, "views and functions could not be compared; trying again");
            *fault = Some(cause);
        }
    }

    /// A materialized view has been given all refreshes below `position`.
    pub fn filled(&self, view: ObjectKey, position: Lsn) {
        let fills = &mut self.0.lock().objects.fills;
        *fills.entry(view).or_default() = super::Fill { position, ..Default::default() };
    }

    /// Its rows could not be copied. True if the last attempt failed too.
    pub fn not_filled(&self, view: ObjectKey, cause: String) -> bool {
        let fills = &mut self.0.lock().objects.fills;
        let fill = fills.entry(view).or_default();
        fill.has_failed_twice = fill.failure.replace(cause).is_some();
        fill.has_failed_twice
    }

    /// Says which of the tables that the source has dropped stay on the target. True if that is news.
    pub fn keep(&self, staying: BTreeSet<TableId>) -> bool {
        let State { objects, registry, .. } = &mut *self.0.lock();
        let known = &mut objects.staying;
        for table in registry.each(staying.difference(known).copied()) {
            let table = table.shape().name.to_string();
            tracing::error!(
                ?table,
                "dropped on the source, and kept on the target; see SHOW PROBLEMS"
            );
        }
        std::mem::replace(known, staying) != *known
    }
}
