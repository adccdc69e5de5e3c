//! The facts that are remembered, and the rule for how long.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::cache::Bounded;
use super::facts::{Fact, Key};
use super::verdict::Stamp;
use crate::freshness::Gate;

/// Nothing that was read from the catalog is believed for longer. This is how DDL that we are not
/// told of comes to count, without polling and without a scan for changes.
const MAX_AGE: Duration = Duration::from_secs(1);
/// An older fact is not built upon, so that a new verdict is good for a while.
const MAX_AGE_FOR_REUSE: Duration = Duration::from_millis(800);

pub type Entry = (Arc<Fact>, Stamp);
/// The facts that one resolution has at hand.
pub type Known = HashMap<Key, Entry>;

pub struct Store {
    facts: Bounded<Key, Entry>,
    gate: Arc<Gate>,
    invalidations: AtomicU64,
}

impl Store {
    pub fn new(gate: Arc<Gate>, capacity_bytes: usize) -> Self {
        Self { facts: Bounded::new(capacity_bytes), gate, invalidations: AtomicU64::new(0) }
    }

    pub fn invalidate(&self) {
        self.invalidations.fetch_add(1, Ordering::SeqCst);
    }

    /// The stamp for whatever is read from now on.
    pub fn stamp(&self) -> Stamp {
        Stamp { version: self.version(), read_at: Instant::now() }
    }

    pub fn is_current(&self, stamp: Stamp) -> bool {
        self.is_within(stamp, MAX_AGE)
    }

    pub fn get(&self, key: &Key) -> Option<Entry> {
        self.facts.get(key).filter(|(_, stamp)| self.is_within(*stamp, MAX_AGE_FOR_REUSE))
    }

    pub fn put(&self, key: Key, fact: Fact, stamp: Stamp) -> Entry {
        let bytes = fact.weight();
        let entry = (Arc::new(fact), stamp);
        self.facts.insert(key, entry.clone(), bytes);
        entry
    }

    fn is_within(&self, stamp: Stamp, age: Duration) -> bool {
        stamp.version == self.version() && stamp.read_at.elapsed() < age
    }

    /// Both parts only grow, so their sum moves whenever either does.
    fn version(&self) -> u64 {
        self.invalidations.load(Ordering::SeqCst) + self.gate.generation()
    }
}
