//! The engine's state in memory. Every change to it reaches the gate before its lock is released,
//! in the order that keeps reads safe: what holds a table back first, what lets it go last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;

use super::admission::arrivals::Arrivals;
use super::apply::backlog::{Backlog, BatchId};
use super::cycles::Cycle;
use super::error::SyncError;
use super::registry::{CatchUp, Registry, Table};
use super::schema::Definition;
use super::source::foreign_keys::ForeignKeys;
use super::spool::Spool;
use crate::control::Cursor;
use crate::freshness::{Feed, Pending, TableId, TableState};
use crate::pg::{Lsn, TableName, TablePattern};

pub struct State {
    pub(super) feed: Feed,
    early_cycles: bool,
    pub cycles: HashMap<Arc<str>, Cycle>,
    pub resumed_at: Instant,
    pub registry: Registry,
    pub backlog: Backlog,
    pub arrivals: Arrivals,
    /// Whether our event triggers are in place on the source. `None` until that is known.
    pub has_triggers: Option<bool>,
    /// Whether they are those of an earlier release.
    pub has_outdated_triggers: bool,
    /// Why nothing is being captured. The watermarks are withdrawn while this is set.
    pub interruption: Option<String>,
    pub spool_fault: Option<String>,
    pub captured: Lsn,
    /// The source's encoding, unless it is UTF-8.
    pub source_encoding: Option<String>,
    pub retained_wal_bytes: u64,
    pub loads_done: u64,
    /// For each table, those that a foreign key on the target ties it to.
    pub links: HashMap<TableId, Vec<TableId>>,
    pub foreign_keys: ForeignKeys,
    /// The tables that another Freshgate replicates back to the source.
    pub two_way: BTreeSet<TableId>,
    blocked: BTreeSet<TableId>,
    pub batch_ready: Arc<Notify>,
    pub load_wanted: Arc<Notify>,
    pub cycle_wanted: Arc<Notify>,
    /// Wakes all who wait for a table's state to change or for a lane to stop.
    pub changed: Arc<Notify>,
}

impl State {
    pub fn new(
        feed: Feed,
        spool: Arc<Spool>,
        registry: Registry,
        wanted: &[TablePattern],
        early_cycles: bool,
    ) -> Self {
        let state = Self {
            arrivals: Arrivals::new(feed.clone(), wanted),
            has_triggers: None,
            has_outdated_triggers: false,
            early_cycles,
            cycles: HashMap::default(),
            resumed_at: Instant::now(),
            cycle_wanted: Arc::default(),
            feed,
            registry,
            backlog: Backlog::new(spool),
            interruption: Some("synchronization is starting".into()),
            spool_fault: None,
            captured: Lsn::ZERO,
            source_encoding: None,
            retained_wal_bytes: 0,
            loads_done: 0,
            links: HashMap::default(),
            foreign_keys: ForeignKeys::default(),
            two_way: BTreeSet::new(),
            blocked: BTreeSet::new(),
            batch_ready: Arc::default(),
            load_wanted: Arc::default(),
            changed: Arc::default(),
        };
        state.publish_all();
        state
    }

    /// Withdraws the watermarks and forgets all queued changes. They will be streamed again.
    pub fn interrupt(&mut self, cause: String) {
        self.feed.withdraw(cause.clone());
        self.interruption = Some(cause);
        self.feed.set_pending(self.backlog.tables().map(|id| (id, None)));
        self.backlog.clear();
        (self.captured, self.spool_fault) = (Lsn::ZERO, None);
        self.changed.notify_waiters();
    }

    /// Takes what has been read back from the target, during an interruption.
    pub fn replace(&mut self, registry: Registry) {
        self.registry = registry;
        self.blocked.clear();
        self.publish_all();
        self.feed.catalog_changed();
    }

    /// Ends an interruption: every Active table has all commits below `start`.
    pub fn resume(&mut self, start: Lsn) {
        (self.interruption, self.captured, self.resumed_at) = (None, start, Instant::now());
        self.registry.refreshed.iter().for_each(|id| self.hold_at_snapshot(*id));
        self.cycles.values_mut().for_each(|cycle| cycle.next = None);
        self.feed.set_captured(start, Duration::ZERO);
    }

    /// A batch is durable on the target.
    pub fn applied(&mut self, batch: BatchId) {
        let ends = self.backlog.finish(batch);
        self.feed.set_pending(ends.iter().map(|(id, _)| (*id, self.backlog.pending(*id))));
        for (id, end) in ends {
            let Some(table) = self.registry.tables.get_mut(&id) else { continue };
            table.record.cursor.position = table.record.cursor.position.max(end);
            if table.note.take().is_some() | table.catch_up.is_some() {
                self.catch_up(id);
                self.publish([id]);
            }
        }
        self.changed.notify_waiters();
    }

    /// A lane has given a batch up. Returns when it may be tried again.
    pub fn put_back(&mut self, batch: BatchId, not_before: Instant) -> Instant {
        self.changed.notify_waiters();
        self.backlog.put_back(batch, not_before)
    }

    /// A table's structure on the target has changed, durably. Publish it afterwards.
    pub fn redefined(&mut self, id: TableId, target_oid: u32, definition: Arc<Definition>) {
        if let Some(mut table) = self.registry.remove(id) {
            if table.record.definition.target != definition.target {
                table.awaited_name = None;
                self.arrivals.vacate(&table.record.definition.target);
                self.arrivals.name_is_free(&table.record.definition.shape.name);
            }
            (table.record.target_oid, table.record.definition) = (target_oid, definition);
            self.registry.insert(id, table);
        }
        self.feed.catalog_changed();
    }

    /// The tables `old` are gone from the target, and `new` have taken their names. The gate learns
    /// both at once.
    pub fn replaced(&mut self, old: &[TableId], new: &[TableId]) {
        for table in old.iter().filter_map(|id| self.registry.remove(*id)) {
            self.arrivals.vacate(&table.record.definition.target);
        }
        self.publish(new.iter().chain(old).copied());
    }

    /// A load is durable on the target. Publish the table afterwards.
    pub fn loaded(&mut self, id: TableId, cursor: Cursor) {
        let through = self.backlog.batches_of(id).next_back();
        self.loads_done += 1;
        let table = self.registry.tables.get_mut(&id);
        let Some(table) = table.filter(|table| table.record.cursor.epoch == cursor.epoch) else {
            return;
        };
        (table.record.state, table.record.copy_data, table.record.cursor) =
            (TableState::Active, true, cursor);
        (table.note, table.load.attempts, table.load.ended) = (None, 0, Some(Instant::now()));
        table.load.rebuilds = false;
        table.catch_up = through.map(|through| CatchUp { through, alone: true });
        if table.record.definition.full_refresh {
            // Were other tables made to catch up with it, two such would chase each other for ever.
            self.hold_at_snapshot(id);
        } else {
            self.catch_up(id);
        }
    }

    /// Gives tables a new state and epoch, and gives up all that is under way for them.
    pub fn reset(
        &mut self,
        ids: &[TableId],
        state: TableState,
        error: Option<&str>,
        must_copy: bool,
    ) {
        for id in ids {
            let Some(table) = self.registry.tables.get_mut(id) else { continue };
            (table.load.repairs, table.load.rebuilds) = (!table.is_enabled(), false);
            let record = &mut table.record;
            (record.state, record.error) = (state, error.map(str::to_owned));
            record.copy_data |= must_copy;
            record.cursor = Cursor { epoch: record.cursor.epoch + 1, position: Lsn::ZERO };
            (table.catch_up, table.careful, table.note) = (None, false, None);
            (table.load.attempts, table.load.not_before) = (0, None);
            table.load.claim.iter().for_each(|claim| claim.cancel());
            table.awaited_name = None;
            if table.is_dropped() {
                self.arrivals.name_is_free(&table.record.definition.shape.name);
            }
        }
        self.publish(ids.iter().copied());
        ids.iter().for_each(|id| self.backlog.discard(*id));
        self.feed.set_pending(ids.iter().map(|id| (*id, None)));
    }

    /// Call after the instance or a set has been started, stopped or otherwise changed.
    pub fn switched(&mut self) {
        let registry = &self.registry;
        self.backlog.interrupt(|id| !registry.may_apply(id));
        let refreshed = registry.refreshed.iter().map(|id| &registry.tables[id]);
        let stopped = refreshed
            .filter(|table| table.record.state == TableState::Active && registry.is_paused(table));
        stopped.filter_map(|table| table.load.claim.as_ref()).for_each(|claim| claim.cancel());
        let catching_up = registry.tables.iter().filter(|(_, table)| table.catch_up.is_some());
        for id in catching_up.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.catch_up(id);
        }
        self.publish_all();
    }

    /// Tells the gate and the engine's tasks of the tables as they are now, or that they are gone.
    pub fn publish(&self, ids: impl IntoIterator<Item = TableId>) {
        self.feed.set_tables(
            ids.into_iter().flat_map(|id| self.registry.entries(id, self.early_cycles)),
        );
        self.batch_ready.notify_one();
        self.load_wanted.notify_one();
        self.cycle_wanted.notify_one();
        self.changed.notify_waiters();
    }

    pub fn set_note(&mut self, ids: impl IntoIterator<Item = TableId>, note: Option<&str>) {
        let differs = |id: &TableId| {
            let table =
                self.registry.tables.get_mut(id).filter(|table| table.note.as_deref() != note);
            table.map(|table| table.note = note.map(str::to_owned)).is_some()
        };
        let changed: Vec<_> = ids.into_iter().filter(differs).collect();
        if !changed.is_empty() {
            self.publish(changed);
        }
    }

    /// Says which tables wait for a lock, and whose.
    pub fn set_blocked(&mut self, blocked: BTreeMap<TableId, i32>) {
        let mut changed = std::mem::replace(&mut self.blocked, blocked.keys().copied().collect());
        changed.extend(blocked.keys());
        changed.retain(|id| {
            let now = blocked.get(id).copied();
            self.registry
                .tables
                .get_mut(id)
                .is_some_and(|table| std::mem::replace(&mut table.blocked_by, now) != now)
        });
        if !changed.is_empty() {
            self.publish(changed);
        }
    }

    /// The position below which no table needs the stream again.
    pub fn releasable(&self) -> Lsn {
        let holds = self.backlog.tables().filter_map(|id| self.backlog.pending(id));
        holds.map(|hold| hold.position).fold(self.captured, Lsn::min)
    }

    /// The synchronized table that has this name on the target.
    pub fn named(&self, name: &TableName) -> Option<TableId> {
        let mut namesakes = self.feed.gate().names.tables_named(&name.name).into_iter();
        namesakes.find(|(other, _)| other == name).map(|(_, id)| id)
    }

    /// Fails if a synchronized table that is not among `except` has this name on the target. For a
    /// table that `follows` the source's names, the failure is a passing one if the other does too,
    /// or is dropped: on the source, no two tables have one name.
    pub fn check_name(
        &self,
        name: &TableName,
        follows: bool,
        except: &[TableId],
    ) -> Result<(), SyncError> {
        let Some(owner) = self.named(name).filter(|owner| !except.contains(owner)) else {
            let is_ours = name.schema == "freshgate" && name.name.starts_with("sync_");
            return if is_ours { Err(name_is_taken(name)) } else { Ok(()) };
        };
        let is_passing = |table: &Table| {
            let definition = &table.record.definition;
            let is_loading = table.record.state == TableState::Loading;
            (table.is_streamed() || is_loading || table.is_dropped())
                && !definition.target_is_chosen
                && definition.target == *name
        };
        match follows && self.registry.tables.get(&owner).is_some_and(is_passing) {
            true => Err(SyncError::NameInUse(name.clone(), owner)),
            false => Err(name_is_taken(name)),
        }
    }

    /// Whether a table has followed the source up to the commit at `position`, and through it.
    pub fn is_past(&self, id: TableId, position: Lsn) -> bool {
        let is_active = |table: &Table| table.record.state == TableState::Active;
        self.registry.tables.get(&id).is_some_and(is_active)
            && !self.backlog.has_ddl_below(id, Lsn(position.0 + 1))
    }

    /// A table that is refreshed in full has no more than its last snapshot had.
    fn hold_at_snapshot(&self, id: TableId) {
        let table = &self.registry.tables[&id];
        let hold = Pending {
            position: table.record.cursor.position,
            since: table.load.ended.unwrap_or(self.resumed_at),
        };
        self.feed.set_pending([(id, Some(hold))]);
    }

    fn publish_all(&self) {
        let entries = self
            .registry
            .tables
            .keys()
            .flat_map(|id| self.registry.entries(*id, self.early_cycles));
        self.feed.set_running(self.registry.instance.started);
        self.feed.replace_tables(entries.filter_map(|(id, entry)| Some((id, entry?))).collect());
        self.publish([]);
    }

    /// Moves a loaded table on to the next stage once it has passed the batch that ends this one.
    fn catch_up(&mut self, id: TableId) {
        let (first, last) =
            (self.backlog.batches_of(id).next(), self.backlog.batches_of(id).next_back());
        let paused = !self.registry.may_apply_at(id, Lsn::MAX);
        let Some(table) = self.registry.tables.get_mut(&id) else { return };
        table.catch_up = match table.catch_up {
            _ if paused => None,
            Some(stage) if first.is_some_and(|first| first <= stage.through) => Some(stage),
            Some(CatchUp { alone: true, .. }) => {
                last.map(|through| CatchUp { through, alone: false })
            }
            _ => None,
        };
        if table.catch_up.is_none() {
            let loaded = table.record.definition.loaded.as_ref().map(|loaded| loaded.until);
            let ahead = table.record.cursor.position.max(loaded.unwrap_or_default());
            self.feed.set_whole_from(id, ahead.max(self.captured));
        }
    }
}

pub fn name_is_taken(name: &TableName) -> SyncError {
    let message = format!("the target table {name} is taken by another synchronized table");
    SyncError::refused(
        SqlState::DUPLICATE_TABLE,
        message,
        "Choose another: ADD TABLE … WITH (target = 's.t').",
    )
}
