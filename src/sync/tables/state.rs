//! The state in memory, and the steps that its transitions share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Arrivals, Objects, entries};
use crate::control::Cursor;
use crate::freshness::{Feed, Gate, Pending, TableId};
use crate::pg::{Lsn, TableName};
use crate::sync::model::{
    Definition, Life, Pair, Registry, Reset, Result, Stage, SyncError, Table, name_is_taken,
};
use crate::sync::schedule::{Backlog, Cycles, HeadStart, Router};
use crate::sync::spool::Spool;

/// Wakes the workers.
#[derive(Default)]
pub struct Signals {
    pub batch_ready: Notify,
    pub load_wanted: Notify,
    pub cycle_wanted: Notify,
    pub announced: Arc<Notify>,
    /// There is DDL that no pass has seen.
    pub ddl_heard: Notify,
    /// A table has changed, and objects that need it may stand otherwise.
    pub pass_wanted: Notify,
    pub passed: Notify,
    /// For all who wait for a table's state to change or for a lane to stop.
    pub(super) changed: Notify,
}

pub(super) struct State {
    pub feed: Feed,
    pub signals: Arc<Signals>,
    pub registry: Registry,
    pub backlog: Backlog,
    pub head_start: Option<HeadStart>,
    pub router: Router,
    pub cycles: Cycles,
    pub arrivals: Arrivals,
    pub objects: Objects,
    pub interruption: Option<String>,
    pub captured: Lsn,
    pub capture_lag: Duration,
    pub two_way: BTreeSet<TableId>,
    /// The tables that wait for a lock on the target.
    pub blocked: BTreeSet<TableId>,
    early_cycles: bool,
}

/// The state at one moment, to look at.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub registry: &'a Registry,
    pub backlog: &'a Backlog,
    pub cycles: &'a Cycles,
    pub arrivals: &'a Arrivals,
    pub objects: &'a Objects,
    /// Why nothing is being captured. The watermarks are withdrawn while this is set.
    pub interruption: Option<&'a str>,
    pub captured: Lsn,
    /// The tables that another Freshgate replicates back to the source.
    pub two_way: &'a BTreeSet<TableId>,
    gate: &'a Gate,
}

/// A table's structure on the target has changed, durably.
pub struct Redefinition {
    pub id: TableId,
    pub target_oid: u32,
    pub definition: Arc<Definition>,
}

impl State {
    pub fn new(
        feed: Feed,
        spool: Arc<Spool>,
        registry: Registry,
        pair: &Pair,
        early_cycles: bool,
    ) -> Self {
        let signals = Arc::<Signals>::default();
        let state = Self {
            arrivals: Arrivals::new(feed.clone(), Arc::clone(&signals.announced), pair),
            objects: Objects::new(feed.clone(), pair.follows_objects()),
            feed,
            signals,
            registry,
            backlog: Backlog::new(spool),
            head_start: None,
            router: Router::default(),
            cycles: Cycles::new(),
            interruption: Some("synchronization is starting".into()),
            captured: Lsn::ZERO,
            capture_lag: Duration::ZERO,
            two_way: BTreeSet::new(),
            blocked: BTreeSet::new(),
            early_cycles,
        };
        state.tell_gate_all();
        state
    }

    pub fn view(&self) -> View<'_> {
        let Self { registry, backlog, cycles, arrivals, objects, two_way, .. } = self;
        let (interruption, gate) = (self.interruption.as_deref(), self.feed.gate());
        View {
            registry,
            backlog,
            cycles,
            arrivals,
            objects,
            interruption,
            captured: self.captured,
            two_way,
            gate,
        }
    }

    /// Whether a table's rows have to be on the target just as the source had them before a change.
    pub fn checks_conflicts(&self, table: &Table) -> bool {
        self.registry.sets[&table.set].local_only || self.two_way.contains(&table.id)
    }

    /// Whether a table's changes may be written before their turn. Each then concerns the rows of its
    /// keys, and nothing else. Citus lets only one statement at a time change several shards of a table.
    pub fn may_write_early(&self, table: &Table) -> bool {
        let Definition { key, history, filter, distribution, .. } = &*table.definition;
        key.strict
            && history.is_none()
            && filter.condition.is_none()
            && distribution.is_none()
            && !self.checks_conflicts(table)
    }

    pub fn edit(
        &mut self,
        ids: impl IntoIterator<Item = TableId>,
        mut change: impl FnMut(&mut Table),
    ) {
        for id in ids {
            self.registry.tables.entry(id).and_modify(&mut change);
        }
    }

    pub fn redefine(&mut self, Redefinition { id, target_oid, definition }: Redefinition) {
        if let Some(mut table) = self.registry.remove(id) {
            if table.definition.target != definition.target {
                table.delay.awaited_name = None;
                self.arrivals.vacate(&table.definition.target);
                self.arrivals.name_is_free(&table.shape().name);
            }
            self.registry.insert(Table { target_oid, definition, ..table });
        }
        self.feed.catalog_changed();
    }

    /// Gives tables a new life and epoch, and gives up all that is under way for them.
    pub fn reset(&mut self, ids: &[TableId], reset: &Reset) {
        let (state, error, must_copy) = reset.stored();
        for id in ids {
            let Some(table) = self.registry.tables.get_mut(id) else { continue };
            table.life = Life::new(state, error, !table.is_enabled());
            table.copy_data |= must_copy;
            table.cursor = Cursor { epoch: table.cursor.epoch + 1, position: Lsn::ZERO };
            (table.delay.note, table.delay.awaited_name) = (None, None);
            (table.load.attempts, table.load.not_before, table.load.rebuilds) = (0, None, false);
            table.load.claim.iter().for_each(CancellationToken::cancel);
            if table.is_dropped() {
                self.arrivals.name_is_free(&table.shape().name);
            }
        }
        self.tell_gate(ids.iter().copied());
        ids.iter().for_each(|id| self.backlog.discard(*id));
        self.head_start.take_if(|it| it.tables().any(|id| ids.contains(&id)));
        self.feed.set_pending(ids.iter().map(|id| (*id, None)));
    }

    /// The instance or a set has been started, stopped or otherwise changed.
    pub fn switch(&mut self) {
        let registry = &self.registry;
        self.backlog.interrupt(|id| !registry.may_apply(id));
        self.head_start.take_if(|it| it.tables().any(|id| !registry.may_apply(id)));
        let stopped = registry.refreshed().filter(|table| registry.is_paused(table));
        stopped.flat_map(|table| &table.load.claim).for_each(CancellationToken::cancel);
        let catching_up = registry.all().filter(|table| table.is_catching_up());
        for id in Vec::from_iter(catching_up.map(|table| table.id)) {
            self.catch_up(id);
        }
        self.tell_captured();
        self.tell_gate_all();
    }

    pub fn set_note(&mut self, ids: impl IntoIterator<Item = TableId>, note: Option<&str>) {
        let differing = self.registry.each(ids).filter(|table| table.delay.note.as_deref() != note);
        let ids = Vec::from_iter(differing.map(|table| table.id));
        if !ids.is_empty() {
            self.edit(ids.clone(), |table| table.delay.note = note.map(str::to_owned));
            self.tell_gate(ids);
        }
    }

    /// Moves a loaded table on to the next stage once it has passed the batch that ends this one.
    pub fn catch_up(&mut self, id: TableId) {
        let (first, last) =
            (self.backlog.batches_of(id).next(), self.backlog.batches_of(id).next_back());
        let paused = !self.registry.may_apply_at(id, Lsn::MAX);
        let Some(table) = self.registry.tables.get_mut(&id) else { return };
        let Life::Loaded { stage, .. } = &mut table.life else { return };
        *stage = match *stage {
            _ if paused => Stage::Current,
            Stage::Alone(end) | Stage::Rejoining(end) if first.is_some_and(|it| it <= end) => {
                *stage
            }
            Stage::Alone(_) => last.map_or(Stage::Current, Stage::Rejoining),
            Stage::Rejoining(_) | Stage::Current => Stage::Current,
        };
        if *stage == Stage::Current {
            let loaded = table.definition.loaded.as_ref().map(|loaded| loaded.until);
            let ahead = table.cursor.position.max(loaded.unwrap_or_default());
            self.feed.set_whole_from(id, ahead.max(self.captured));
        }
    }

    /// A table that is refreshed in full has no more than its last snapshot had.
    pub fn cap_at_snapshot(&self, table: &Table) {
        let since = table.load.ended.unwrap_or(self.cycles.resumed_at);
        let oldest = Pending { position: table.cursor.position, since };
        self.feed.set_pending([(table.id, Some(oldest))]);
    }

    /// Tells the gate how far capture has come, short of DDL whose effect on objects is not known yet.
    /// While synchronization is stopped, nobody looks at that DDL, and no read passes anyway.
    pub fn tell_captured(&self) {
        if self.interruption.is_none() {
            let unseen = self.objects.first_unseen().filter(|_| self.registry.instance.started);
            self.feed.set_captured(self.captured.min(unseen.unwrap_or(Lsn::MAX)), self.capture_lag);
        }
    }

    /// Tells the gate and the workers of the tables as they are now, or that they are gone.
    pub fn tell_gate(&self, ids: impl IntoIterator<Item = TableId>) {
        let entries = |id| entries::of(&self.registry, id, self.early_cycles);
        self.feed.set_tables(ids.into_iter().flat_map(entries));
        self.wake_all();
    }

    pub fn tell_gate_all(&self) {
        let entries = |table: &Table| entries::of(&self.registry, table.id, self.early_cycles);
        let entries = self.registry.all().flat_map(entries);
        self.feed.set_running(self.registry.instance.started);
        let entries = entries.filter_map(|(id, entry)| Some((id, entry?)));
        self.feed.replace_tables(entries.chain(self.objects.entries()).collect());
        self.wake_all();
    }

    pub fn wake_all(&self) {
        let Signals { batch_ready, load_wanted, cycle_wanted, pass_wanted, changed, .. } =
            &*self.signals;
        [batch_ready, load_wanted, cycle_wanted, pass_wanted]
            .into_iter()
            .for_each(Notify::notify_one);
        changed.notify_waiters();
    }
}

impl<'a> View<'a> {
    /// The synchronized table that has this name on the target.
    pub fn named(&self, name: &TableName) -> Option<&'a Table> {
        let mut namesakes = self.gate.names.tables_named(&name.name).into_iter();
        self.registry.tables.get(&namesakes.find(|(other, _)| other == name)?.1)
    }

    /// Whether a read that is under way may use this name on the target.
    pub fn may_be_read(&self, name: &TableName) -> bool {
        self.named(name).is_some() || self.arrivals.was_vacated(name)
    }

    /// Fails if a synchronized table that is not among `except` has this name on the target. For a
    /// table that `has_source_name`, the failure is a passing one if the other has too, or is
    /// dropped: on the source, no two tables have one name.
    pub fn check_name(
        &self,
        name: &TableName,
        has_source_name: bool,
        except: &[TableId],
    ) -> Result<()> {
        let Some(owner) = self.named(name).filter(|owner| !except.contains(&owner.id)) else {
            let is_ours = name.schema == "freshgate" && name.name.starts_with("sync_");
            return if is_ours { Err(name_is_taken(name)) } else { Ok(()) };
        };
        let is_passing = (owner.is_streamed() || owner.is_loading() || owner.is_dropped())
            && !owner.definition.target_is_chosen
            && owner.definition.target == *name;
        match has_source_name && is_passing {
            true => Err(SyncError::NameInUse(name.clone(), owner.id)),
            false => Err(name_is_taken(name)),
        }
    }

    /// Whether a table has applied the source's DDL up to the commit at `position`, and through it.
    pub fn is_past(&self, id: TableId, position: Lsn) -> bool {
        self.registry.tables.get(&id).is_some_and(Table::is_loaded)
            && !self.backlog.has_ddl_below(id, Lsn(position.0 + 1))
    }
}
