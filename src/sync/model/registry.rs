//! The instance, its sets and its tables, and how those are related.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::{ADD_AGAIN, Definition, Fingerprint, Life, Shape, Table, TableEpoch};
use crate::control::{Instance, SetRecord, Stored, Timing};
use crate::freshness::{Fix, TableId};
use crate::pg::{Diagnostic, Lsn, TableName};

pub struct Registry {
    pub instance: Instance<Fingerprint>,
    pub sets: BTreeMap<Arc<str>, SetRecord>,
    pub tables: BTreeMap<TableId, Table>,
    refreshed: BTreeSet<TableId>,
    by_source: HashMap<u32, TableId>,
}

impl Registry {
    pub fn new(stored: Stored<Fingerprint, Arc<Definition>>) -> Self {
        let Stored { instance, sets, tables } = stored;
        let mut registry = Self {
            instance,
            sets,
            tables: BTreeMap::new(),
            refreshed: BTreeSet::new(),
            by_source: HashMap::default(),
        };
        tables.into_iter().for_each(|(id, record)| registry.insert(Table::new(id, record)));
        registry
    }

    pub fn insert(&mut self, table: Table) {
        let id = table.id;
        if self.is_of_source(&table.definition) || table.is_enabled() {
            self.by_source.extend([(table.shape().oid, id), (table.source_oid, id)]);
        }
        if table.definition.full_refresh {
            self.refreshed.insert(id);
        }
        self.tables.insert(id, table);
    }

    pub fn all(&self) -> impl Iterator<Item = &Table> + Clone {
        self.tables.values()
    }

    /// Those of `ids` that exist.
    pub fn each(&self, ids: impl IntoIterator<Item = TableId>) -> impl Iterator<Item = &Table> {
        ids.into_iter().filter_map(|id| self.tables.get(&id))
    }

    /// The table, unless it has started over since that epoch.
    pub fn in_epoch(&self, (id, epoch): TableEpoch) -> Option<&Table> {
        self.tables.get(&id).filter(|table| table.cursor.epoch == epoch)
    }

    /// The tables that are refreshed in full, and have been loaded.
    pub fn refreshed(&self) -> impl Iterator<Item = &Table> {
        self.each(self.refreshed.iter().copied()).filter(|table| table.is_loaded())
    }

    /// Whether a definition's OIDs are those of the present source. After a gap they may not be.
    pub fn is_of_source(&self, definition: &Definition) -> bool {
        self.instance.fingerprint.as_ref().is_none_or(|it| it.database == definition.database)
    }

    pub fn remove(&mut self, id: TableId) -> Option<Table> {
        let table = self.tables.remove(&id)?;
        self.refreshed.remove(&id);
        self.unroute(table.shape().oid, id);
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
            if former != table.shape().oid {
                self.unroute(former, id);
            }
        }
        self.by_source.insert(oid, id);
    }

    /// The table that gets the changes of the source table `oid`.
    pub fn by_source(&self, oid: u32) -> Option<&Table> {
        self.tables.get(self.by_source.get(&oid)?)
    }

    /// A filtered table that has this name on the source, or had it when it was added.
    pub fn filtered_as(&self, name: &TableName) -> Option<&Arc<Definition>> {
        let filtered = || self.all().map(|table| &table.definition).filter(|it| it.is_filtered());
        let earlier = || filtered().find(|it| it.added_as == *name);
        filtered().find(|it| it.shape.name == *name).or_else(earlier)
    }

    /// Fails if a table without a filter would come to be read in place of a filtered one.
    pub fn check_rename(&self, table: &Definition, name: &TableName) -> Result<(), Diagnostic> {
        if table.is_filtered() || table.shape.name == *name || self.filtered_as(name).is_none() {
            return Ok(());
        }
        let why = format!("it has no filter, and has taken the name {name} from a table with one");
        Err(Diagnostic::unready(why, ADD_AGAIN))
    }

    pub fn is_paused(&self, table: &Table) -> bool {
        !self.instance.started || !self.sets[&table.set].started
    }

    pub fn may_apply(&self, id: TableId) -> bool {
        let table = self.tables.get(&id);
        table.is_some_and(|table| table.is_loaded() && !self.is_paused(table))
    }

    /// Whether a table may apply the commit at `position` now.
    pub fn may_apply_at(&self, id: TableId, position: Lsn) -> bool {
        let is_released =
            |set: &SetRecord| set.timing == Timing::Continuous || position < set.released;
        self.may_apply(id) && is_released(&self.sets[&self.tables[&id].set])
    }

    /// Its synchronized partitions and inheritance children, at any depth.
    pub fn descendants(&self, table: &Table) -> Vec<&Table> {
        let children = children_of(table).into_iter().filter_map(|oid| self.by_source.get(&oid));
        self.each(self.closure(children.copied(), children_of)).collect()
    }

    /// `ids` and their descendants, parents first.
    pub fn with_descendants(&self, ids: impl IntoIterator<Item = TableId>) -> Vec<TableId> {
        let mut found = self.closure(ids, children_of);
        found.sort_by_cached_key(|id| self.with_ancestors([*id]).len());
        found
    }

    /// A table's stored shape may name a parent that has detached it since. A parent's may lack a
    /// new child, which is then still Loading.
    pub fn with_ancestors(&self, ids: impl IntoIterator<Item = TableId>) -> Vec<TableId> {
        self.closure(ids, |table| {
            let shape = table.shape();
            let lists_it = |parent: &Table| parent.shape().has_child(shape.oid);
            let is_parent =
                |oid: &u32| table.is_loading() || self.by_source(*oid).is_some_and(lists_it);
            shape.parents.iter().copied().filter(is_parent).collect()
        })
    }

    pub fn has_enabled_parent(&self, shape: &Shape) -> bool {
        shape.parents.iter().any(|oid| self.by_source(*oid).is_some_and(Table::is_enabled))
    }

    /// The command that would let a table advance.
    pub fn fix_for(&self, table: &Table) -> Option<Fix> {
        let name = || table.shape().name.clone();
        match table.life {
            // A load drops a partition that the source has dropped from a parent that is still there.
            Life::Dropped(_) if !self.has_enabled_parent(table.shape()) => {
                Some(Fix::RemoveTable(name()))
            }
            Life::Dropped(_) | Life::Failed(_) => Some(Fix::ReloadTable(name())),
            _ => table.blocker().filter(|_| table.is_blocked()).map(Fix::EndBlocker),
        }
    }

    pub fn distributed_parent(&self, shape: &Shape) -> Option<&Table> {
        let mut parents = shape.parents.iter().filter_map(|oid| self.by_source(*oid));
        parents.find(|parent| parent.definition.distribution.is_some())
    }

    pub fn has_parent(&self, shape: &Shape) -> bool {
        shape.parents.iter().any(|oid| self.by_source(*oid).is_some())
    }

    /// The names of the parents that lack the source table `child`, since it could not be added.
    pub fn lacking(&self, child: u32) -> Vec<TableName> {
        let all = self.tables.values().map(|table| &table.definition);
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

    fn closure(
        &self,
        ids: impl IntoIterator<Item = TableId>,
        relatives_of: impl Fn(&Table) -> Vec<u32>,
    ) -> Vec<TableId> {
        let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(ids));
        while let Some(id) = next.pop() {
            if let Some(table) = self.tables.get(&id).filter(|_| found.insert(id)) {
                let relatives = relatives_of(table).into_iter();
                next.extend(relatives.filter_map(|oid| self.by_source.get(&oid)));
            }
        }
        found.into_iter().collect()
    }
}

fn children_of(table: &Table) -> Vec<u32> {
    table.shape().children.iter().map(|child| child.oid).collect()
}
