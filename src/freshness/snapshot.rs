//! What the gate remembers of a REPEATABLE READ or SERIALIZABLE transaction.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::TableId;
use super::watermarks::Obstacle;

/// Which tables were current when a transaction took its snapshot. Drop it when that one ends.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(super) generation: u64,
    /// That of the read which took it.
    pub(super) staleness: Duration,
    pub(super) not_current: BTreeMap<TableId, Obstacle>,
    pub(super) _era: Arc<()>,
}

/// Counts live snapshots by the rewrite that they precede.
#[derive(Default)]
pub struct Eras {
    current: Arc<()>,
    past: Vec<Weak<()>>,
}

/// The snapshots that were alive at some moment.
pub struct OlderSnapshots(Vec<Weak<()>>);

impl Eras {
    pub fn current(&self) -> Arc<()> {
        Arc::clone(&self.current)
    }

    pub fn close(&mut self) -> OlderSnapshots {
        self.past.push(Arc::downgrade(&std::mem::take(&mut self.current)));
        self.past.retain(|era| era.strong_count() > 0);
        OlderSnapshots(self.past.clone())
    }
}

impl OlderSnapshots {
    pub fn have_ended(&self) -> bool {
        self.0.iter().all(|era| era.strong_count() == 0)
    }
}
