//! The source tables that may have to be added, and those that could not be. No I/O.
//!
//! From the notice of such a table until it is dealt with, reads of all tables and reads of its
//! name wait for it. Nothing here is stored or keeps WAL: a start finds these tables again in the source's catalog.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::freshness::Feed;
use crate::pg::{Diagnostic, Lsn, TableName, TablePattern};
use crate::sync::model::{Pair, Registry};

/// A table that cannot be added for this long delays no read any more, and is listed as skipped.
const PATIENCE: Duration = Duration::from_secs(15);

const MAX_VACATED_NAMES: usize = 1000;

#[derive(Clone, PartialEq)]
pub struct Arrival {
    /// Where it was first announced.
    position: Lsn,
    since: Instant,
    announcements: u64,
    /// The names whose reads wait for it.
    names: BTreeSet<TableName>,
    is_overdue: bool,
}

impl Arrival {
    pub fn name(&self) -> Option<&TableName> {
        self.names.first()
    }
}

/// The tables to try again, with the reason if it is their own.
pub type Postponed = BTreeMap<u32, Option<(TableName, Diagnostic)>>;

/// Tables go by their OIDs on the source.
pub struct Arrivals {
    feed: Feed,
    pair: Pair,
    /// The `--tables` whose matches have been added or announced.
    list: Option<Arc<Vec<TablePattern>>>,
    pending: BTreeMap<u32, Arrival>,
    announced: Arc<Notify>,
    /// The tables that match and are not synchronized, as they looked when last considered.
    pub outsiders: BTreeMap<u32, String>,
    /// The tables that an operator has removed. They stay out until the next start or a new list.
    pub removed: BTreeSet<u32>,
    /// The tables that a pattern matches and that could not be added, each with the reason.
    pub skipped: BTreeMap<u32, (TableName, Diagnostic)>,
    /// The latest names that tables have given up on the target. Reads under way may still use them.
    vacated: VecDeque<TableName>,
}

impl Arrivals {
    pub fn new(feed: Feed, announced: Arc<Notify>, pair: &Pair) -> Self {
        let (pending, outsiders, removed, skipped, vacated) = Default::default();
        let (pair, list) = (pair.clone(), Some(pair.tables.get()));
        let arrivals =
            Self { feed, pair, list, pending, announced, outsiders, removed, skipped, vacated };
        if !arrivals.pair.tables.get().is_empty() {
            arrivals.tell_gate();
        }
        arrivals
    }

    /// Whether a reload has brought a list whose matches are still to be found.
    pub fn has_new_list(&self) -> bool {
        self.list != Some(self.pair.tables.get())
    }

    /// Says that the matches of `list` have been added or announced.
    pub fn settle_list(&mut self, list: Arc<Vec<TablePattern>>) {
        let is_empty = list.is_empty();
        let was_in_doubt = self.list.replace(list).is_none();
        if was_in_doubt || !is_empty {
            self.tell_gate();
        }
    }

    /// Has the matches of `--tables` looked for again. Reads of all tables wait for that.
    pub fn doubt_list(&mut self) {
        if !self.pair.tables.get().is_empty() {
            self.list = None;
            self.tell_gate();
        }
        self.announced.notify_one();
    }

    /// Takes in the tables that the DDL which commits at `position` has touched.
    pub(super) fn hear(
        &mut self,
        touched: BTreeSet<(u32, Option<TableName>)>,
        position: Lsn,
        registry: &Registry,
    ) {
        let mut announced = Vec::new();
        for (oid, name) in touched {
            let is_dropped = name.is_none();
            let name = name.filter(|name| self.pair.wants(name));
            let matters = match registry.by_source(oid) {
                // It may be skipped, or be what a skipped parent has lacked.
                None => name.is_some() || !self.skipped.is_empty(),
                // Its notices are not queued.
                Some(table) if table.life.error().is_some() => is_dropped,
                // It takes over a name, from a table that has been dropped perhaps.
                Some(table) => name.as_ref().is_some_and(|name| {
                    let namesakes = || self.feed.gate().names.tables_named(&name.name);
                    *name != table.shape().name && namesakes().iter().any(|(_, id)| *id != table.id)
                }),
            };
            if matters {
                let is_skipped = self.skipped.contains_key(&oid);
                let mut names = if is_skipped { registry.lacking(oid) } else { Vec::new() };
                names.extend(name);
                announced.push((oid, names));
            }
        }
        self.announce(announced, position);
    }

    /// Has tables looked at. Reads of the names that go with them wait for that.
    pub fn announce(&mut self, mut tables: Vec<(u32, Vec<TableName>)>, position: Lsn) {
        tables.retain(|(oid, _)| !self.removed.contains(oid));
        if tables.is_empty() {
            return;
        }
        for (oid, names) in tables {
            let arrival = self.pending.entry(oid).or_insert_with(|| Arrival {
                position,
                since: Instant::now(),
                announcements: 0,
                names: BTreeSet::new(),
                is_overdue: false,
            });
            (arrival.announcements, arrival.is_overdue) = (arrival.announcements + 1, false);
            arrival.names.extend(names);
        }
        self.announced.notify_one();
        self.tell_gate();
    }

    /// A table that was skipped has been added. A parent may have been doing without it.
    pub(super) fn admitted(&mut self, oid: u32, registry: &Registry) {
        if self.skipped.remove(&oid).is_some() {
            self.announce(vec![(oid, registry.lacking(oid))], Lsn::ZERO);
        }
    }

    /// Call before the gate learns that a table has lost `name`, which one of these may wait for.
    pub(super) fn name_is_free(&mut self, name: &TableName) {
        let waiting = self.pending.iter().filter(|(_, arrival)| arrival.names.contains(name));
        self.announce(waiting.map(|(oid, _)| (*oid, Vec::new())).collect(), Lsn::ZERO);
    }

    /// The commits that announced the tables may be lost, or lie below the positions that they had.
    pub(super) fn forget_positions(&mut self) {
        if !self.pending.is_empty() {
            self.pending.values_mut().for_each(|arrival| arrival.position = Lsn::ZERO);
            self.tell_gate();
        }
    }

    /// Whether a table that is about to be added has this name.
    pub fn awaits(&self, name: &TableName) -> bool {
        self.pending.values().any(|arrival| !arrival.is_overdue && arrival.names.contains(name))
    }

    pub fn vacate(&mut self, name: &TableName) {
        self.vacated.truncate(MAX_VACATED_NAMES - 1);
        self.vacated.push_front(name.clone());
    }

    pub(super) fn was_vacated(&self, name: &TableName) -> bool {
        self.vacated.contains(name)
    }

    /// The tables to look at. Those that are overdue are left out, unless `all` are asked for.
    pub fn take(&self, all: bool) -> BTreeMap<u32, Arrival> {
        let due = self.pending.iter().filter(|(_, arrival)| all || !arrival.is_overdue);
        due.map(|(oid, arrival)| (*oid, arrival.clone())).collect()
    }

    /// Ends the wait for the tables that were `taken`, but for those that are `postponed` or have
    /// been announced again since.
    pub fn settle(&mut self, taken: &BTreeMap<u32, Arrival>, mut postponed: Postponed) {
        self.pending.retain(|oid, arrival| match postponed.remove(oid) {
            _ if taken.get(oid) != Some(arrival) => true,
            Some(why) => {
                arrival.is_overdue = arrival.since.elapsed() > PATIENCE;
                if let Some(why) = why.filter(|_| arrival.is_overdue) {
                    let warning = why.1.to_string();
                    if self.skipped.insert(*oid, why).is_none() {
                        tracing::warn!(?warning, "skipped for now");
                    }
                }
                true
            }
            None => false,
        });
        self.tell_gate();
    }

    fn tell_gate(&self) {
        let awaited = || self.pending.values().filter(|arrival| !arrival.is_overdue);
        let names = awaited().flat_map(|arrival| arrival.names.iter().cloned());
        let unknown = self.list.is_none().then_some(Lsn::ZERO);
        let oldest = awaited().map(|arrival| arrival.position).chain(unknown).min();
        self.feed.expect_tables(oldest, names.collect());
    }
}
