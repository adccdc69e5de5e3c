//! The transitions of a load, from claiming its tables to its COMMIT.

use std::collections::BTreeSet;
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Redefinition;
use super::state::State;
use crate::control::SetRecord;
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::model::{Life, Registry, Stage, Table, backoff};

/// So many families share one snapshot, which delays the source's vacuum until they are done.
const MAX_FAMILIES_PER_SNAPSHOT: usize = 256;

pub struct Loads<'a>(pub(super) &'a Mutex<State>);

/// Related tables that one load has to itself, parents first, until [`Loads::release`].
pub struct Claim {
    pub members: Vec<Member>,
    pub stop: CancellationToken,
}

/// A table that is to be loaded, as it was when it was claimed.
pub struct Member {
    pub table: Table,
    pub set: SetRecord,
    /// The types of its source table when that was published.
    pub source_types: Vec<u32>,
}

impl Loads<'_> {
    /// Claims the families that are due, and tells when the next of the others is.
    pub(super) fn claim_due(&self) -> (Vec<Claim>, Option<Instant>) {
        let registry = &mut self.0.lock().registry;
        let (mut claims, mut next_due, now) = (Vec::new(), None, Instant::now());
        let loading = registry.all().filter(|table| table.is_loading());
        let mut left = BTreeSet::from_iter(loading.map(|table| table.id));
        while let Some(first) = left.first().copied() {
            let mut ids = registry.family(first);
            ids.retain(|id| left.remove(id));
            let loads = || ids.iter().map(|id| &registry.tables[id].load);
            let is_claimed = loads().any(|load| load.claim.is_some());
            let due = loads().filter_map(|load| load.not_before).max().filter(|due| *due > now);
            next_due = next_due.into_iter().chain(due).min();
            if !is_claimed && due.is_none() && claims.len() < MAX_FAMILIES_PER_SNAPSHOT {
                claims.push(claim(registry, ids));
            }
        }
        (claims, next_due)
    }

    /// Claims tables, with their relatives, for a full refresh.
    pub fn claim_refresh(&self, ids: &[TableId]) -> Vec<Claim> {
        let registry = &mut self.0.lock().registry;
        let family = |id: &TableId| {
            let is_free = |it: &&Table| {
                it.is_loaded() && it.definition.full_refresh && it.load.claim.is_none()
            };
            let ids =
                Vec::from_iter(registry.each(registry.family(*id)).filter(is_free).map(|it| it.id));
            (!ids.is_empty()).then(|| claim(registry, ids))
        };
        ids.iter().filter_map(family).collect()
    }

    /// Lets another load claim the tables.
    pub fn release(&self, claim: &Claim) {
        let state = &mut *self.0.lock();
        state.edit(claim.ids(), |table| drop(table.load.claim.take_if(|stop| *stop == claim.stop)));
        state.wake_all();
    }

    /// Stops the loads that have these tables.
    pub fn stop(&self, ids: &[TableId]) {
        let registry = &self.0.lock().registry;
        let claims = registry.each(ids.iter().copied()).flat_map(|table| &table.load.claim);
        claims.for_each(CancellationToken::cancel);
    }

    /// Sends the changes of the source table `oid` to a member, which is about to be loaded from it.
    /// False if another table gets them.
    pub fn route(&self, member: &mut Member, oid: u32, estimated_rows: Option<u64>) -> bool {
        let (state, id) = (&mut *self.0.lock(), member.table.id);
        if state.registry.by_source(oid).is_some_and(|other| other.id != id && other.is_enabled()) {
            return false;
        }
        state.registry.route(oid, id);
        state.edit([id], |table| table.load.estimated_rows = estimated_rows);
        member.table.source_oid = oid;
        true
    }

    /// The load has failed, and is tried again after a pause.
    pub fn put_off(&self, claim: &Claim, note: &str) {
        let state = &mut *self.0.lock();
        state.edit(claim.ids(), |Table { load, .. }| {
            load.not_before = Some(Instant::now() + backoff(load.attempts));
            load.attempts += 1;
        });
        state.set_note(claim.ids(), Some(note));
    }

    /// The next attempt takes the family apart.
    pub fn rebuild(&self, claim: &Claim) {
        self.0.lock().edit(claim.ids(), |it| (it.load.rebuilds, it.load.attempts) = (true, 0));
    }

    /// The target tables have their new structure, and still their old rows.
    pub fn reshaped(&self, claim: &Claim, tables: Vec<Redefinition>) {
        let state = &mut *self.0.lock();
        tables.into_iter().for_each(|table| state.redefine(table));
        state.tell_gate(claim.ids());
    }

    /// The load is durable on the target. Its tables have every commit below `position`.
    pub fn committed(&self, claim: &Claim, tables: Vec<Redefinition>, position: Lsn) {
        let state = &mut *self.0.lock();
        // One of them may have become fit, or have been added, since the snapshot.
        let skipped = tables.iter().flat_map(|Redefinition { definition: parent, .. }| {
            parent.skipped_children.iter().map(|child| (*child, vec![parent.shape.name.clone()]))
        });
        let skipped = skipped.collect();
        tables.into_iter().for_each(|table| state.redefine(table));
        for Member { table: Table { id, cursor, .. }, .. } in &claim.members {
            let table = state.registry.tables.get_mut(id);
            let Some(table) = table.filter(|it| it.cursor.epoch == cursor.epoch) else { continue };
            let stage =
                state.backlog.batches_of(*id).next_back().map_or(Stage::Current, Stage::Alone);
            table.life = Life::Loaded { stage, is_careful: false };
            (table.copy_data, table.cursor.position, table.delay.note) = (true, position, None);
            (table.load.attempts, table.load.rebuilds) = (0, false);
            table.load.ended = Some(Instant::now());
            match table.definition.full_refresh {
                // Were other tables made to catch up with it, two such would chase each other for ever.
                true => state.cap_at_snapshot(&state.registry.tables[id]),
                false => {
                    state.feed.hold_until_compared(*id);
                    state.catch_up(*id);
                }
            }
        }
        state.arrivals.announce(skipped, position);
        state.tell_gate(claim.ids());
    }
}

impl Claim {
    pub fn ids(&self) -> impl Iterator<Item = TableId> {
        self.members.iter().map(|member| member.table.id)
    }

    pub fn has(&self, id: TableId) -> bool {
        self.ids().any(|member| member == id)
    }
}

fn claim(registry: &mut Registry, ids: Vec<TableId>) -> Claim {
    let stop = CancellationToken::new();
    let member = |id: TableId| {
        let table = registry.tables.get_mut(&id).expect("a family's members are registered");
        table.load.claim = Some(stop.clone());
        let set = registry.sets[&table.set].clone();
        Member { table: table.clone(), set, source_types: Vec::new() }
    };
    Claim { members: ids.into_iter().map(member).collect(), stop }
}
