//! Sends each share of a captured transaction to its table's queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::apply::backlog::{Arrival, Place, Track};
use super::capture::{Provenance, Transaction};
use super::cycles::Cut;
use super::spool::{Heading, OpenPart};
use super::state::State;
use crate::control::{ApplyOrder, Timing};
use crate::freshness::{Pending, TableId};
use crate::pg::Lsn;

/// Shares of one transaction that become visible together.
struct Group {
    set: Arc<str>,
    /// Whether this is a table that is on its own.
    is_alone: bool,
    shares: Vec<(TableId, OpenPart)>,
}

impl State {
    /// Queues transactions, which are all that commit below `captured`.
    pub fn queue(&mut self, transactions: Vec<Transaction>, captured: Lsn, lag: Duration) {
        if self.interruption.is_some() {
            return;
        }
        let now = Instant::now();
        let (since, mut holds) = (now.checked_sub(lag).unwrap_or(now), Vec::new());
        for transaction in transactions {
            self.queue_one(transaction, since, &mut holds);
        }
        if !holds.is_empty() {
            self.feed.set_pending(holds);
            self.batch_ready.notify_one();
        }
        self.captured = captured;
        self.feed.set_captured(captured, lag);
        self.changed.notify_waiters();
    }

    fn queue_one(
        &mut self,
        transaction: Transaction,
        since: Instant,
        holds: &mut Vec<(TableId, Option<Pending>)>,
    ) {
        let Transaction { xid, began, commit, aborted, provenance, shares, touched, .. } =
            transaction;
        self.arrivals.hear(touched, commit.start, &self.registry);
        for Group { set: name, is_alone, mut shares } in self.group(shares, commit.start) {
            let set = &self.registry.sets[&name];
            let is_echo = provenance == Provenance::Echo;
            let only_notices = is_echo || provenance == Provenance::Replicated && set.local_only;
            shares.retain(|(_, share)| !only_notices || share.has_notices);
            if shares.is_empty() {
                continue;
            }
            let mut tracks: Vec<Track> = shares.iter().map(|(id, _)| Track::Table(*id)).collect();
            let mut after = Vec::new();
            if !is_alone {
                after = self.depended_on(&shares, &name);
                tracks.extend(
                    (set.apply_order == ApplyOrder::Commit).then(|| Track::Set(Arc::clone(&name))),
                );
                for (id, _) in &shares {
                    let linked = self.links.get(id).into_iter().flatten();
                    tracks.extend(linked.map(|other| Track::Link(*id.min(other), *id.max(other))));
                }
            }
            let next = || self.cycles.get(&name).and_then(|cycle| cycle.next);
            let cut =
                (set.timing != Timing::Continuous).then(|| next().unwrap_or(Cut::At(set.released)));
            let (position, time) = (commit.start, commit.time);
            let heading = Heading { position, began, xid, time, only_notices, is_echo };
            let arrival = Arrival { heading, end: commit.end, aborted: &aborted, since, cut };
            let place = Place { tracks: &tracks, after: &after };
            self.backlog.push(arrival, shares, place, |id, hold| holds.push((id, Some(hold))));
        }
    }

    /// The tables of `set` whose pending changes have to be applied first, by the source's foreign
    /// keys: a row comes after the one that it refers to, and goes before it.
    fn depended_on(&self, shares: &[(TableId, OpenPart)], set: &str) -> Vec<TableId> {
        let keys = &self.foreign_keys;
        let others = shares.iter().flat_map(|(id, share)| {
            let oid = self.registry.tables[id].record.definition.shape.oid;
            let referenced = share.adds_rows.then(|| keys.referenced_by(oid));
            let referencing = share.removes_keys.then(|| keys.referencing(oid));
            referenced.into_iter().flatten().chain(referencing.into_iter().flatten())
        });
        let others = others.filter_map(|oid| self.registry.by_source(oid));
        let others = others.filter(|(_, table)| !table.is_alone() && *table.record.set == *set);
        others.map(|(id, _)| id).collect()
    }

    /// Leaves out the shares of tables that do not need the commit at `position`.
    fn group(
        &self,
        shares: impl IntoIterator<Item = (u32, OpenPart)>,
        position: Lsn,
    ) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        for (oid, share) in shares {
            let Some((id, table)) = self.registry.by_source(oid) else { continue };
            if !table.is_streamed() || table.record.cursor.position > position {
                continue;
            }
            let (set, is_alone) = (&table.record.set, table.is_alone());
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
