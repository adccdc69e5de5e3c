//! What a pass keeps from round to round.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::Ledger;
use super::maker::Maker;
use crate::freshness::TableId;
use crate::sync::model::{ObjectKey, ObjectKind, Standing};
use crate::sync::tables::Fill;

/// So many objects change in one transaction. Thousands would fill the target's lock table.
pub const BUDGET: usize = 200;

/// What the engine knew of objects when the pass began.
pub struct Past {
    pub standings: BTreeMap<ObjectKey, Standing>,
    pub fills: BTreeMap<ObjectKey, Fill>,
}

pub struct Progress<'a> {
    pub maker: Maker<'a>,
    pub ledger: Ledger,
    pub past: Past,
    /// The objects that it has changed, and those of them that it has made.
    pub taken_up: BTreeSet<ObjectKey>,
    pub made: BTreeSet<ObjectKey>,
    pub is_over_budget: bool,
    /// Those that have been given their rights, or have been discarded, since they were last made.
    pub entitled: BTreeSet<ObjectKey>,
    pub discarded: BTreeSet<ObjectKey>,
    /// The new types that have yet to get their checks, which may call what is made later.
    pub unchecked: BTreeSet<ObjectKey>,
    /// What stands for the rest of the pass, since finding it out again would cost as much.
    pub verdicts: BTreeMap<ObjectKey, Standing>,
    /// The tables whose access rules wait for a lock.
    pub locked: BTreeSet<TableId>,
    /// Those whose new grants wait for their earlier changes.
    pub catching_up: BTreeSet<TableId>,
}

impl<'a> Progress<'a> {
    pub fn new(maker: Maker<'a>, ledger: Ledger, past: Past) -> Self {
        Self {
            maker,
            ledger,
            past,
            taken_up: BTreeSet::new(),
            made: BTreeSet::new(),
            is_over_budget: false,
            entitled: BTreeSet::new(),
            discarded: BTreeSet::new(),
            unchecked: BTreeSet::new(),
            verdicts: BTreeMap::new(),
            locked: BTreeSet::new(),
            catching_up: BTreeSet::new(),
        }
    }

    /// How the object stands if this pass has no room for it.
    pub fn overload(&mut self, key: &ObjectKey) -> Option<Standing> {
        let is_full = self.taken_up.len() >= BUDGET && !self.taken_up.contains(key);
        self.is_over_budget |= is_full;
        is_full.then(|| Standing::Waiting("other objects come first".into()))
    }

    pub fn note_made(&mut self, key: &ObjectKey) {
        self.taken_up.insert(key.clone());
        self.made.insert(key.clone());
        self.entitled.remove(key);
        self.discarded.remove(key);
        self.unchecked.extend((key.kind == ObjectKind::Type).then(|| key.clone()));
        // The next listing gives its record a stamp.
        self.maker.has_acted = true;
    }
}
