//! How the objects of `--schema full` stand, and the DDL that has yet to be looked at. No I/O.
//!
//! Nobody knows what a transaction's DDL has changed until a *pass* has compared the two catalogs.
//! Until then, the gate's capture position stops at that commit, and so do the lanes. After the
//! pass, the gate has an entry for each object that is not as on the source, and only the reads that
//! reach one of those wait or fail.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use crate::freshness::{Feed, ObjectClass, Pending, TableEntry, TableId, TableState};
use crate::pg::{Lsn, TableName};
use crate::sync::model::{ObjectKey, ObjectStatus, Standing};
use crate::sync::pgoutput::Xid;

/// Past this many transactions, those in the middle are forgotten. The last ones commit after them.
const MAX_UNSEEN: usize = 1000;

/// The entry that makes a read of views and functions take a fence, even if it reads no table.
/// Objects get the ids below it, and tables count up from 1.
const ALL_OBJECTS: TableId = TableId(i32::MAX);

/// What a pass has found.
#[derive(Default)]
pub struct Outcome {
    pub statuses: BTreeMap<ObjectKey, ObjectStatus>,
    /// The tables whose new access rules are not in place, each with the first commit that it may not
    /// apply. Later rows must not appear under the old rules.
    pub held: BTreeMap<TableId, Lsn>,
    /// The materialized views whose rows are to be copied, each with the stamp of the rows that the pass
    /// has found fit.
    pub to_fill: BTreeMap<ObjectKey, String>,
    /// The functions that tables use and that may not run in our sessions, each with the reason.
    pub distrusted: BTreeMap<ObjectKey, String>,
}

/// The DDL that no pass had seen at some moment.
pub struct Unseen {
    /// How much had been heard of by then.
    count: u64,
    /// The transactions that are known to have it.
    pub xids: Vec<Xid>,
}

/// How the copying of a materialized view's rows has gone in this run.
#[derive(Clone, Default)]
pub struct Fill {
    /// It has all refreshes below this position.
    pub position: Lsn,
    pub failure: Option<String>,
    /// Once may come of DDL that the source was running meanwhile.
    pub has_failed_twice: bool,
}

pub struct Objects {
    feed: Feed,
    pub is_followed: bool,
    /// The commits with DDL that no pass has seen, each with its number. An unknown one is at 0.
    unseen: VecDeque<(u64, Lsn, Option<Xid>)>,
    heard: u64,
    /// Where the latest DDL commits, seen or not.
    pub latest: Lsn,
    pub last: Outcome,
    /// Why passes fail, if they do.
    pub fault: Option<String>,
    pub fills: BTreeMap<ObjectKey, Fill>,
    /// The tables that the source has dropped, and that stay on the target.
    pub staying: BTreeSet<TableId>,
    /// Counts the passes that have made something which an index may need.
    pub makings: u64,
    entries: BTreeMap<ObjectKey, (TableId, TableEntry)>,
    last_id: TableId,
}

impl Objects {
    pub(super) fn new(feed: Feed, is_followed: bool) -> Self {
        let (unseen, heard, latest, last, fault, fills, staying, makings, entries) =
            Default::default();
        let last_id = ALL_OBJECTS;
        Self {
            feed,
            is_followed,
            unseen,
            heard,
            latest,
            last,
            fault,
            fills,
            staying,
            makings,
            entries,
            last_id,
        }
    }

    /// Whatever happened before a run is unseen.
    pub(super) fn begin_run(&mut self, start: Lsn) {
        self.unseen.clear();
        self.fills.clear();
        self.hear(Lsn::ZERO, None);
        self.latest = start;
    }

    /// Takes in a commit with DDL. False if objects are not followed.
    pub(super) fn hear(&mut self, commit: Lsn, xid: Option<Xid>) -> bool {
        if self.unseen.len() == MAX_UNSEEN {
            self.unseen.remove(1);
        }
        (self.heard, self.latest) = (self.heard + 1, self.latest.max(commit));
        self.unseen.extend(self.is_followed.then_some((self.heard, commit, xid)));
        self.is_followed
    }

    /// The first commit that no pass has seen.
    pub fn first_unseen(&self) -> Option<Lsn> {
        self.unseen.front().map(|(_, position, _)| *position)
    }

    pub fn unseen(&self) -> Unseen {
        Unseen {
            count: self.heard,
            xids: self.unseen.iter().filter_map(|(.., xid)| *xid).collect(),
        }
    }

    pub fn has_seen(&self, earlier: &Unseen) -> bool {
        self.unseen.front().is_none_or(|(number, ..)| *number > earlier.count)
    }

    pub(super) fn see(&mut self, earlier: &Unseen) {
        self.unseen.retain(|(number, ..)| *number > earlier.count);
    }

    /// Whether a table may apply the commit at `position`.
    pub fn lets_apply(&self, id: TableId, position: Lsn) -> bool {
        self.first_unseen().iter().chain(self.last.held.get(&id)).all(|limit| position < *limit)
    }

    pub fn are_waiting(&self) -> bool {
        self.last.statuses.values().any(|status| status.standing.is_waiting())
    }

    pub fn have_failed(&self) -> bool {
        self.last.statuses.values().any(|status| status.standing.is_failed())
    }

    /// Gives the gate an entry for each object that is not Active. It takes none away, so this may
    /// come before the pass has committed.
    pub(super) fn warn_of(&mut self, outcome: &Outcome) {
        for status in outcome.statuses.values() {
            let Some(entry) = entry_of(status) else { continue };
            let id = self.entries.get(&status.key).map(|(id, _)| *id).unwrap_or_else(|| {
                self.last_id.0 -= 1;
                self.last_id
            });
            let position = if let Standing::Filling(at) = status.standing { at } else { Lsn::ZERO };
            self.feed.set_tables([(id, Some(entry.clone()))]);
            self.feed.set_pending([(id, Some(Pending { position, since: Instant::now() }))]);
            self.entries.insert(status.key.clone(), (id, entry));
        }
    }

    /// The pass that came to `outcome` has committed.
    pub(super) fn settle(&mut self, outcome: Outcome) {
        let stays = |key: &ObjectKey| outcome.statuses.get(key).and_then(entry_of).is_some();
        let gone = Vec::from_iter(self.entries.keys().filter(|key| !stays(key)).cloned());
        let ids = Vec::from_iter(gone.iter().filter_map(|key| Some(self.entries.remove(key)?.0)));
        self.feed.set_tables(ids.into_iter().map(|id| (id, None)));
        self.fills.retain(|key, _| outcome.statuses.contains_key(key));
        for ObjectStatus { key, standing, .. } in outcome.statuses.values() {
            if let Standing::Failed { cause, .. } = standing
                && self.last.statuses.get(key).is_none_or(|earlier| earlier.standing != *standing)
            {
                tracing::warn!(object = ?key.described(), ?cause, "in Error; see SHOW OBJECTS");
            }
        }
        (self.last, self.fault) = (outcome, None);
    }

    /// All that the gate has to know of objects.
    pub(super) fn entries(&self) -> impl Iterator<Item = (TableId, TableEntry)> {
        let all = self.is_followed.then(|| TableEntry {
            object: Some(ObjectClass::All),
            ..TableEntry::new(TableName::new("", ""), 0, TableState::Active)
        });
        all.map(|entry| (ALL_OBJECTS, entry)).into_iter().chain(self.entries.values().cloned())
    }
}

fn entry_of(
    ObjectStatus { key, target, is_absent, standing }: &ObjectStatus,
) -> Option<TableEntry> {
    let (state, cause, remedy) = match standing {
        Standing::Active => return None,
        Standing::Waiting(cause) => (TableState::Loading, cause.as_str(), None),
        Standing::Filling(_) => (TableState::Active, "its rows are being copied", None),
        Standing::Failed { cause, remedy, .. } => (TableState::Error, cause.as_str(), Some(remedy)),
    };
    Some(TableEntry {
        object: Some(key.kind.class()?),
        is_absent: *is_absent,
        is_dropped: standing.is_failed(),
        cause: Some(cause.to_owned()),
        remedy: remedy.cloned(),
        ..TableEntry::new(target.clone(), 0, state)
    })
}
