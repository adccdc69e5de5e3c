//! The transitions of timed sets and full refreshes.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::state::State;
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::schedule::Cut;

pub struct Timed<'a>(pub(super) &'a Mutex<State>);

impl Timed<'_> {
    /// Reads wait for these tables to reach their fences.
    pub fn demand(&self, demands: BTreeMap<TableId, Lsn>) {
        let State { registry, cycles, .. } = &mut *self.0.lock();
        for (id, fence) in demands {
            let Some(table) = registry.tables.get_mut(&id) else { continue };
            table.load.wanted = table.load.wanted.max(fence);
            cycles.want(&table.set, fence);
        }
    }

    /// An event asks the sets for the commits below `fence`.
    pub fn post(&self, sets: &[Arc<str>], fence: Lsn) {
        let state = &mut *self.0.lock();
        sets.iter().for_each(|set| _ = state.cycles.want(set, fence));
        state.signals.cycle_wanted.notify_one();
    }

    pub fn cut(&self, set: &Arc<str>, next: Option<Cut>) {
        self.0.lock().cycles.cut(set, next);
    }

    /// Ends the set's next cycle at what is captured, before a later commit can join a batch.
    pub fn cut_now(&self, set: &Arc<str>) -> Lsn {
        let state = &mut *self.0.lock();
        let position = state.captured.max(state.cycles.want(set, Lsn::ZERO));
        state.cycles.cut(set, Some(Cut::At(position)));
        position
    }
}
