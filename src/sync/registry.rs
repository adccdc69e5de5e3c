//! The instance, its sets and its tables: what is stored, and what is going on with each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::apply::backlog::BatchId;
use super::schema::{Definition, Shape};
use super::source::{DROPPED, Origin};
use crate::control::{Instance, SetRecord, Stored, TableRecord, Timing};
use crate::freshness::{Pace, TableEntry, TableId, TableState};
use crate::pg::{Lsn, TableName, as_typed};

pub struct Registry {
    pub instance: Instance<Origin>,
    pub sets: BTreeMap<Arc<str>, SetRecord>,
    pub tables: BTreeMap<TableId, Table>,
    /// The tables that are refreshed in full.
    pub refreshed: BTreeSet<TableId>,
    by_source: HashMap<u32, TableId>,
}

pub struct Table {
    pub record: TableRecord<Arc<Definition>>,
    pub load: Load,
    /// Set from the end of a load until the changes staged meanwhile are applied.
    pub catch_up: Option<CatchUp>,
    /// Whether a merged update has failed here, so that updates delete and insert.
    pub careful: bool,
    /// What keeps it from advancing.
    pub note: Option<String>,
    /// A backend on the target whose lock keeps it from advancing.
    pub blocked_by: Option<i32>,
    /// Its next name on the target, while another table has that.
    pub awaited_name: Option<TableName>,
    /// The source table that it stands for. That is its definition's, but for a load from another.
    pub source_oid: u32,
}

#[derive(Default)]
pub struct Load {
    /// Stops the load that has claimed the table. It is cleared only when that load has ended.
    pub claim: Option<CancellationToken>,
    /// Whether the load is to repair a table, so that one which has taken its name may stand for it.
    pub repairs: bool,
    /// Whether its family is taken apart for the load.
    pub rebuilds: bool,
    pub attempts: u32,
    pub not_before: Option<Instant>,
    /// For a full refresh: the highest fence that a read has waited for, and when the last one ended.
    pub wanted: Lsn,
    pub ended: Option<Instant>,
    pub rows: Arc<AtomicU64>,
    pub estimated_rows: Option<u64>,
}

/// A loaded table first applies its staged changes alone, so that they hold up no other table.
/// Then its transactions are kept whole again, and it is Active when the last split one is applied.
#[derive(Clone, Copy)]
pub struct CatchUp {
    /// The batch that ends this stage.
    pub through: BatchId,
    pub alone: bool,
}

impl Table {
    pub fn new(record: TableRecord<Arc<Definition>>) -> Self {
        Self {
            source_oid: record.definition.shape.oid,
            record,
            load: Load::default(),
            catch_up: None,
            careful: false,
            note: None,
            blocked_by: None,
            awaited_name: None,
        }
    }

    pub fn definition(&self) -> Arc<Definition> {
        Arc::clone(&self.record.definition)
    }

    /// The state that users see.
    pub fn state(&self) -> TableState {
        if self.catch_up.is_some() { TableState::Loading } else { self.record.state }
    }

    /// Whether it is published, and its changes are queued.
    pub fn is_streamed(&self) -> bool {
        self.is_enabled() && !self.record.definition.full_refresh
    }

    pub fn is_enabled(&self) -> bool {
        matches!(self.record.state, TableState::Loading | TableState::Active)
    }

    /// Whether it is in Error because the source has dropped it.
    pub fn is_dropped(&self) -> bool {
        self.record.error.as_ref().is_some_and(|cause| cause.contains(DROPPED))
    }

    /// Whether its share of a transaction is queued apart from the rest.
    pub fn is_alone(&self) -> bool {
        self.record.state == TableState::Loading || self.catch_up.is_some_and(|stage| stage.alone)
    }

    pub fn waiting_for(&self) -> Option<String> {
        let lock = |pid| match pid {
            0 => "waiting for a lock on the target that a prepared transaction holds".to_owned(),
            pid => format!("waiting for a lock on the target that process {pid} holds"),
        };
        self.blocked_by.map(lock).or_else(|| self.note.clone()).filter(|_| self.is_enabled())
    }
}

impl Registry {
    pub fn new(stored: Stored<Origin, Arc<Definition>>) -> Self {
        let Stored { instance, sets, tables } = stored;
        let mut registry = Self {
            instance,
            sets,
            tables: BTreeMap::new(),
            refreshed: BTreeSet::new(),
            by_source: HashMap::default(),
        };
        tables.into_iter().for_each(|(id, record)| registry.insert(id, Table::new(record)));
        registry
    }

    pub fn insert(&mut self, id: TableId, table: Table) {
        let definition = &table.record.definition;
        if self.is_of_source(definition) || table.is_enabled() {
            self.by_source.extend([(definition.shape.oid, id), (table.source_oid, id)]);
        }
        if definition.full_refresh {
            self.refreshed.insert(id);
        }
        self.tables.insert(id, table);
    }

    /// Whether a definition's OIDs are those of the present source. After a gap they may not be.
    pub fn is_of_source(&self, definition: &Definition) -> bool {
        self.instance.origin.as_ref().is_none_or(|origin| origin.database == definition.database)
    }

    pub fn remove(&mut self, id: TableId) -> Option<Table> {
        let table = self.tables.remove(&id)?;
        self.refreshed.remove(&id);
        self.unroute(table.record.definition.shape.oid, id);
        self.unroute(table.source_oid, id);
        Some(table)
    }

    fn unroute(&mut self, oid: u32, id: TableId) {
        if self.by_source.get(&oid) == Some(&id) {
            self.by_source.remove(&oid);
        }
    }

    /// Sends the changes of the source table `oid` to `id`, which is about to be loaded from it.
    pub fn route(&mut self, oid: u32, id: TableId) {
        if let Some(table) = self.tables.get_mut(&id) {
            let former = std::mem::replace(&mut table.source_oid, oid);
            if former != table.record.definition.shape.oid {
                self.unroute(former, id);
            }
        }
        self.by_source.insert(oid, id);
    }

    /// The table that gets the changes of the source table `oid`.
    pub fn by_source(&self, oid: u32) -> Option<(TableId, &Table)> {
        let id = *self.by_source.get(&oid)?;
        Some((id, self.tables.get(&id)?))
    }

    pub fn is_paused(&self, table: &Table) -> bool {
        !self.instance.started || !self.sets[&table.record.set].started
    }

    pub fn may_apply(&self, id: TableId) -> bool {
        let table = self.tables.get(&id);
        table
            .is_some_and(|table| table.record.state == TableState::Active && !self.is_paused(table))
    }

    /// Whether a table may apply the commit at `position` now.
    pub fn may_apply_at(&self, id: TableId, position: Lsn) -> bool {
        let is_released =
            |set: &SetRecord| set.timing == Timing::Continuous || position < set.released;
        self.may_apply(id) && is_released(&self.sets[&self.tables[&id].record.set])
    }

    /// `ids` and their synchronized partitions and heirs, parents first.
    pub fn with_descendants(&self, ids: impl IntoIterator<Item = TableId>) -> Vec<TableId> {
        let mut found = self.closure(ids, |table| {
            table.record.definition.shape.children.iter().map(|c| c.oid).collect()
        });
        found.sort_by_cached_key(|id| self.with_ancestors([*id]).len());
        found
    }

    /// A table's stored shape may name a parent that has detached it since. A parent's may lack a
    /// new child, which is then still Loading.
    pub fn with_ancestors(&self, ids: impl IntoIterator<Item = TableId>) -> Vec<TableId> {
        self.closure(ids, |table| {
            let shape = &table.record.definition.shape;
            let lists_it = |parent: &Table| {
                parent.record.definition.shape.children.iter().any(|child| child.oid == shape.oid)
            };
            let is_parent = |oid: &u32| {
                table.record.state == TableState::Loading
                    || self.by_source(*oid).is_some_and(|(_, parent)| lists_it(parent))
            };
            shape.parents.iter().copied().filter(is_parent).collect()
        })
    }

    pub fn has_enabled_parent(&self, shape: &Shape) -> bool {
        shape
            .parents
            .iter()
            .any(|oid| self.by_source(*oid).is_some_and(|(_, parent)| parent.is_enabled()))
    }

    pub fn has_parent(&self, shape: &Shape) -> bool {
        shape.parents.iter().any(|oid| self.by_source(*oid).is_some())
    }

    /// The names of the parents that lack the source table `child`, since it could not be added.
    pub fn lacking(&self, child: u32) -> Vec<TableName> {
        let all = self.tables.values().map(|table| &table.record.definition);
        let parents = all.filter(|parent| parent.skipped_children.contains(&child));
        parents.map(|parent| parent.shape.name.clone()).collect()
    }

    /// All tables that partitioning or inheritance ties to `id`, parents first. A child of two
    /// parents ties those together.
    pub fn family(&self, id: TableId) -> Vec<TableId> {
        let mut family = vec![id];
        loop {
            let wider = self.with_descendants(self.with_ancestors(family.iter().copied()));
            if wider.len() <= family.len() {
                return wider;
            }
            family = wider;
        }
    }

    /// What the gate is to know of a table: its own entry, and one for the children that it lacks.
    /// `early_cycles` says whether a waiting read starts an interval set's cycle.
    pub fn entries(&self, id: TableId, early_cycles: bool) -> [(TableId, Option<TableEntry>); 2] {
        let entry = self.entry(id, early_cycles);
        let is_lacking = self.tables.get(&id).is_some_and(|table| {
            table.record.state == TableState::Active
                && !table.record.definition.skipped_children.is_empty()
        });
        let missing = entry.as_ref().filter(|_| is_lacking).map(|entry| TableEntry {
            state: TableState::Error,
            is_dropped: true,
            missing_from: Some(id),
            cause: Some("a partition or inheritance child of it could not be added".into()),
            ..entry.clone()
        });
        [(TableId(-id.0), missing), (id, entry)]
    }

    fn entry(&self, id: TableId, early_cycles: bool) -> Option<TableEntry> {
        let table = self.tables.get(&id)?;
        let TableRecord { set, definition, error, target_oid, .. } = &table.record;
        let (released, name) = (self.sets[set].released, as_typed(set));
        let (pace, schedule) = match &self.sets[set].timing {
            Timing::Continuous if definition.full_refresh => {
                (Pace::OnDemand, Some("it is being refreshed in full".into()))
            }
            Timing::Continuous => (Pace::Continuous, None),
            Timing::Interval(_) if early_cycles => (Pace::OnDemand, None),
            Timing::Interval(every) => (
                Pace::Until(released),
                Some(format!(
                    "its set {name} moves only once in {}",
                    humantime::format_duration(*every)
                )),
            ),
            Timing::Event(event) => (
                Pace::Until(released),
                Some(format!(
                    "its set {name} moves only on its event: POST EVENT {}",
                    as_typed(event)
                )),
            ),
        };
        Some(TableEntry {
            pace,
            remedy: None,
            history: definition.history.as_ref().map(|history| history.name.clone()),
            source: definition.shape.name.clone(),
            target: definition.target.clone(),
            target_oid: *target_oid,
            state: table.state(),
            is_dropped: table.is_dropped(),
            missing_from: None,
            stopped_set: (!self.sets[set].started).then(|| set.to_string()),
            cause: error
                .clone()
                .or_else(|| table.waiting_for())
                .or(schedule.filter(|_| table.state() == TableState::Active)),
        })
    }

    fn closure(
        &self,
        ids: impl IntoIterator<Item = TableId>,
        kin: impl Fn(&Table) -> Vec<u32>,
    ) -> Vec<TableId> {
        let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(ids));
        while let Some(id) = next.pop() {
            if let Some(table) = self.tables.get(&id).filter(|_| found.insert(id)) {
                let relatives = kin(table).into_iter();
                next.extend(relatives.filter_map(|oid| Some(self.by_source(oid)?.0)));
            }
        }
        found.into_iter().collect()
    }
}
