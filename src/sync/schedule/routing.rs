//! Sends each share of a captured transaction to its table's queue.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use super::backlog::{Committed, Place, Track};
use super::{Backlog, Cut, Cycles, Provenance, Transaction};
use crate::control::{ApplyOrder, Timing};
use crate::freshness::{Pending, TableId};
use crate::pg::Lsn;
use crate::sync::model::{ForeignKeys, Registry};
use crate::sync::spool::{Heading, OpenPart};

/// Shares of one transaction that become visible together.
struct Group {
    set: Arc<str>,
    /// Whether this is a table that is on its own.
    is_alone: bool,
    shares: Vec<(TableId, OpenPart)>,
}

#[derive(Default)]
pub struct Router {
    /// For each table, those that a foreign key on the target ties it to.
    pub links: HashMap<TableId, Vec<TableId>>,
    /// The source's.
    pub foreign_keys: ForeignKeys,
}

impl Router {
    /// Queues a transaction that the source committed at `since`. `on_pending` hears of each table that
    /// had nothing queued before.
    pub fn queue(
        &self,
        (registry, cycles, backlog): (&Registry, &Cycles, &mut Backlog),
        transaction: Transaction,
        since: Instant,
        mut on_pending: impl FnMut(TableId, Pending),
    ) {
        let Transaction { xid, began, commit, aborted, provenance, shares, .. } = transaction;
        for Group { set: name, is_alone, mut shares } in Self::group(registry, shares, commit.start)
        {
            let set = &registry.sets[&name];
            let is_echo = provenance == Provenance::Echo;
            let only_notices = is_echo || provenance == Provenance::Replicated && set.local_only;
            shares.retain(|(_, share)| !only_notices || share.has_notices);
            if shares.is_empty() {
                continue;
            }
            let mut tracks: Vec<Track> = shares.iter().map(|(id, _)| Track::Table(*id)).collect();
            let mut after = Vec::new();
            if !is_alone {
                after = self.depended_on(registry, &shares, &name);
                tracks.extend(
                    (set.apply_order == ApplyOrder::Commit).then(|| Track::Set(Arc::clone(&name))),
                );
                for (id, _) in &shares {
                    let linked = self.links.get(id).into_iter().flatten();
                    tracks.extend(linked.map(|other| Track::Link(*id.min(other), *id.max(other))));
                }
            }
            let next = || cycles.next_cut(&name);
            let cut =
                (set.timing != Timing::Continuous).then(|| next().unwrap_or(Cut::At(set.released)));
            let (position, time) = (commit.start, commit.time);
            let heading = Heading { position, began, xid, time, only_notices, is_echo };
            let committed = Committed { heading, end: commit.end, aborted: &aborted, since, cut };
            let place = Place { tracks: &tracks, after: &after };
            backlog.push(committed, shares, place, &mut on_pending);
        }
    }

    /// The tables of `set` whose pending changes have to be applied first, by the source's foreign
    /// keys: a row comes after the one that it refers to, and goes before it.
    fn depended_on(
        &self,
        registry: &Registry,
        shares: &[(TableId, OpenPart)],
        set: &str,
    ) -> Vec<TableId> {
        let keys = &self.foreign_keys;
        let others = shares.iter().flat_map(|(id, share)| {
            let oid = registry.tables[id].shape().oid;
            let referenced = share.adds_rows.then(|| keys.referenced_by(oid));
            let referencing = share.removes_keys.then(|| keys.referencing(oid));
            referenced.into_iter().flatten().chain(referencing.into_iter().flatten())
        });
        let others = others.filter_map(|oid| registry.by_source(oid));
        let others = others.filter(|table| !table.is_alone() && *table.set == *set);
        others.map(|table| table.id).collect()
    }

    /// Leaves out the shares of tables that do not need the commit at `position`.
    fn group(
        registry: &Registry,
        shares: impl IntoIterator<Item = (u32, OpenPart)>,
        position: Lsn,
    ) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        for (oid, share) in shares {
            let Some(table) = registry.by_source(oid) else { continue };
            if !table.is_streamed() || table.cursor.position > position {
                continue;
            }
            let (id, set, is_alone) = (table.id, &table.set, table.is_alone());
            match groups.iter_mut().find(|group| !is_alone && !group.is_alone && group.set == *set)
            {
                Some(group) => group.shares.push((id, share)),
                None => {
                    groups.push(Group { set: Arc::clone(set), is_alone, shares: vec![(id, share)] })
                }
            }
        }
        groups
    }
}
