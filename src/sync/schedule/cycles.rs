//! Timed sets and full refreshes.
//!
//! A timed set may apply the commits below its *released* position, and a cycle moves that position.
//! No batch has commits from both sides of it, so a cycle ends on one transaction boundary for the
//! whole set. If the set has tables that are refreshed in full, the boundary is their snapshot's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::control::{SetRecord, Timing};
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::model::{Registry, Table};

/// In a continuous set, a full refresh comes when a read waits for it, and otherwise this long after
/// the last.
const UNASKED_REFRESH: Duration = Duration::from_secs(60);

/// What is going on with a timed set.
#[derive(Clone, Copy, Default)]
struct Cycle {
    /// An event or a waiting read has asked for the commits below this position.
    wanted: Lsn,
    /// The boundary of the cycle that is being released.
    next: Option<Cut>,
}

/// Where batches must not be merged across.
#[derive(Clone, Copy)]
pub enum Cut {
    At(Lsn),
    /// A snapshot that is being taken will tell, so until then, anywhere.
    Undecided,
}

pub struct Cycles {
    by_set: HashMap<Arc<str>, Cycle>,
    /// When the stream was last opened.
    pub resumed_at: Instant,
}

impl Cycles {
    pub fn new() -> Self {
        Self { by_set: HashMap::default(), resumed_at: Instant::now() }
    }

    pub fn resume(&mut self) {
        self.resumed_at = Instant::now();
        self.by_set.values_mut().for_each(|cycle| cycle.next = None);
    }

    pub fn forget(&mut self, set: &str) {
        self.by_set.remove(set);
    }

    /// Asks for the commits below `fence`, and returns the highest position that has been asked for.
    pub fn want(&mut self, set: &Arc<str>, fence: Lsn) -> Lsn {
        let cycle = self.by_set.entry(Arc::clone(set)).or_default();
        cycle.wanted = cycle.wanted.max(fence);
        cycle.wanted
    }

    pub fn cut(&mut self, set: &Arc<str>, next: Option<Cut>) {
        self.by_set.entry(Arc::clone(set)).or_default().next = next;
    }

    pub fn next_cut(&self, set: &str) -> Option<Cut> {
        self.by_set.get(set)?.next
    }

    /// Whether an event or a waiting read wants more of a timed set than is released.
    pub fn is_asked(&self, registry: &Registry, name: &str) -> bool {
        let pair = registry.sets.get(name).zip(self.by_set.get(name));
        pair.is_some_and(|(set, cycle)| {
            set.timing != Timing::Continuous && cycle.wanted > set.released
        })
    }

    /// When each set that is not `busy` has its next cycle, and the tables that it refreshes then.
    pub fn due(
        &self,
        registry: &Registry,
        busy: &BTreeSet<Arc<str>>,
    ) -> Vec<(Arc<str>, Instant, Vec<TableId>)> {
        let long_ago = self.resumed_at;
        let due = |name: &Arc<str>, set: &SetRecord| {
            if !registry.instance.started || !set.started {
                // Only the boundary is stored, so that an event outlasts a restart.
                return self
                    .is_asked(registry, name)
                    .then(|| (Arc::clone(name), long_ago, Vec::new()));
            }
            let mut tables: Vec<&Table> =
                registry.refreshed().filter(|table| table.set == *name).collect();
            let at = if set.timing == Timing::Continuous {
                let at = |table: &Table| match table.load.wanted > table.cursor.position {
                    true => long_ago,
                    false => table.load.ended.unwrap_or(long_ago) + UNASKED_REFRESH,
                };
                let first = tables.iter().map(|table| at(table)).min()?;
                tables.retain(|table| at(table) <= first.max(Instant::now()));
                first
            } else {
                let is_unfinished = tables.iter().any(|table| table.cursor.position < set.released);
                match set.timing {
                    _ if self.is_asked(registry, name) || is_unfinished => long_ago,
                    Timing::Interval(interval) => {
                        match interval.checked_sub(set.cycled_at.elapsed().unwrap_or(interval)) {
                            Some(left) if !left.is_zero() => Instant::now() + left,
                            _ => long_ago,
                        }
                    }
                    _ => return None,
                }
            };
            // A load that still has one of them wakes us when it ends.
            tables.iter().all(|table| table.load.claim.is_none()).then_some(())?;
            let at = tables.iter().filter_map(|table| table.load.not_before).fold(at, Instant::max);
            Some((Arc::clone(name), at, tables.into_iter().map(|table| table.id).collect()))
        };
        let sets = registry.sets.iter().filter(|(name, _)| !busy.contains(*name));
        sets.filter_map(|(name, set)| due(name, set)).collect()
    }
}
