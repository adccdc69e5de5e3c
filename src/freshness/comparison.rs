//! Keeps reads from passing DDL that the stream does not tell of. No I/O and no locks.
//!
//! The feed then compares the source's catalog with its tables, acts on what differs, and only
//! afterwards *accepts* that catalog. Each probe sights the catalog too, and its fence is held back
//! until an accepted sighting covers the probe's. A position could not stand in for the sighting:
//! a commit is in the WAL before it is visible, so a comparison that comes later may still miss it.
//!
//! A comparison passes over tables that are loading, and their snapshots may be older than the
//! catalog that it accepts. So a table is also held back from the end of its load until a
//! comparison has ended that began after it. The same goes for a table that a lane has redefined.
//!
//! What the feed applies in place comes later in the stream than the DDL did, perhaps past the
//! fence. So every fence is raised to the position where the last of that was queued.

use std::collections::BTreeMap;

use super::TableId;
use super::fence::{Fence, Sighting};
use crate::pg::Lsn;

/// Numbers a feed's comparisons.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Round(u64);

#[derive(Default)]
pub struct Comparisons {
    /// With [`Self::noticed_at`].
    pub accepted: Option<(Sighting, Lsn)>,
    /// No other probe is asked for meanwhile.
    held_fence: Option<(Fence, Sighting)>,
    /// Each with the last round that had begun by then.
    held_tables: BTreeMap<TableId, Round>,
    begun: Round,
    /// Whether something has come to wait, here or on another node, since that round began.
    pub is_wanted: bool,
}

impl Comparisons {
    /// Returns the fence if it may be used at once.
    pub fn admit(&mut self, fence: Fence, sighting: Option<&Sighting>) -> Option<Fence> {
        let Some(sighting) = sighting.filter(|it| !self.covers(it)) else { return Some(fence) };
        self.held_fence.get_or_insert_with(|| (fence, sighting.clone()));
        self.is_wanted = true;
        None
    }

    /// Returns the fence that was held, once it may be used.
    pub fn release_fence(&mut self) -> Option<Fence> {
        let (fence, _) = *self.held_fence.as_ref().filter(|(_, it)| self.covers(it))?;
        self.held_fence = None;
        Some(fence)
    }

    /// The changes that comparisons have queued lie below this.
    pub fn noticed_at(&self) -> Lsn {
        self.accepted.as_ref().map_or(Lsn::ZERO, |(_, position)| *position)
    }

    pub fn held_fence(&self) -> Option<Fence> {
        self.held_fence.as_ref().map(|(fence, _)| *fence)
    }

    /// The source may be another from now on, whose snapshots have nothing to do with these.
    pub fn forget_sightings(&mut self) {
        (self.accepted, self.held_fence) = (None, None);
    }

    pub fn hold_table(&mut self, id: TableId) {
        self.held_tables.insert(id, self.begun);
        self.is_wanted = true;
    }

    pub fn held_tables(&self) -> impl Iterator<Item = TableId> {
        self.held_tables.keys().copied()
    }

    pub fn begin(&mut self) -> Round {
        (self.begun, self.is_wanted) = (Round(self.begun.0 + 1), false);
        self.begun
    }

    /// Returns the tables that were held before `round` began, and are so no longer.
    pub fn release_tables(&mut self, round: Round) -> Vec<TableId> {
        let released = self.held_tables.iter().filter(|(_, since)| **since < round);
        let released = Vec::from_iter(released.map(|(id, _)| *id));
        self.held_tables.retain(|_, since| *since >= round);
        released
    }

    fn covers(&self, sighting: &Sighting) -> bool {
        self.accepted.as_ref().is_some_and(|(accepted, _)| accepted.covers(sighting))
    }
}
