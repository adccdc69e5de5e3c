//! The synchronized tables, as a pass sees them. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::freshness::{Fix, TableId};
use crate::pg::{Lsn, TableName};
use crate::sync::inventory::{Catalog, Facts, Object};
use crate::sync::model::{Definition, Life, ObjectKind, Pair, Standing, UserType};
use crate::sync::tables::{Redefinition, View};

/// A table that `--tables` matches and that nothing has announced is waited for this long.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Synchronized {
    pub id: TableId,
    pub target_oid: u32,
    pub definition: Arc<Definition>,
    pub life: Life,
    /// Whether the pass runs in the transaction that has just changed it.
    pub is_at_hand: bool,
    pub has_pending_ddl: bool,
    /// Whether it stays on the target though the source has dropped it.
    pub is_staying: bool,
}

pub struct Tables {
    /// By their OIDs on the source.
    pub by_source: HashMap<u32, Synchronized>,
    /// The source tables that are about to be added, or else skipped.
    arriving: BTreeSet<u32>,
    /// Those that are not, though `--tables` matches them.
    passed_over: BTreeSet<u32>,
    /// The types and collations that tables use. Their lanes and loads keep those in step.
    type_oids: BTreeSet<u32>,
    type_names: BTreeSet<(ObjectKind, TableName)>,
    /// Where the latest DDL commits that is known, of tables or of other objects.
    pub latest_ddl: Lsn,
    /// Whether some table's structure is about to change.
    pub are_moving: bool,
}

impl Tables {
    /// `at_hand` has what the pass's own transaction has done to tables.
    pub fn read(view: View<'_>, at_hand: &[Redefinition]) -> Self {
        let View { registry, backlog, arrivals, objects, .. } = view;
        let mut by_source = HashMap::default();
        for table in registry.all().filter(|table| registry.is_of_source(&table.definition)) {
            let changed = at_hand.iter().find(|changed| changed.id == table.id);
            let definition = Arc::clone(changed.map_or(&table.definition, |it| &it.definition));
            let synchronized = Synchronized {
                id: table.id,
                target_oid: changed.map_or(table.target_oid, |it| it.target_oid),
                life: table.life.clone(),
                is_at_hand: changed.is_some(),
                has_pending_ddl: changed.is_none() && backlog.has_ddl(table.id),
                is_staying: objects.staying.contains(&table.id),
                definition,
            };
            by_source.insert(synchronized.definition.shape.oid, synchronized);
        }
        let mut arriving = BTreeSet::from_iter(arrivals.take(false).into_keys());
        // A load may be from a table that has been made again.
        arriving.extend(registry.all().filter(|it| it.is_loading()).map(|it| it.source_oid));
        let (mut type_oids, mut type_names) = (BTreeSet::new(), BTreeSet::new());
        for Synchronized { definition, life, .. } in by_source.values() {
            let shape = &definition.shape;
            let types = || shape.types.iter().filter(|it| definition.needs_type(&it.name));
            type_names.extend(types().map(|it| (ObjectKind::Type, it.name.clone())));
            type_names
                .extend(shape.collations.iter().map(|it| (ObjectKind::Collation, it.name.clone())));
            if matches!(life, Life::Loading { .. } | Life::Loaded { .. }) {
                type_oids.extend(types().map(|it| it.oid));
            }
        }
        let are_moving = !arriving.is_empty()
            || by_source.values().any(|table| table.has_pending_ddl || table.is_loading());
        let of_tables = backlog
            .tables()
            .filter_map(|id| Some(backlog.ddl_batches(id).last()?.tables[&id].oldest.position));
        let latest_ddl = of_tables.fold(objects.latest, Lsn::max);
        let passed_over = arrivals.skipped.keys().chain(&arrivals.removed).copied().collect();
        Self { by_source, arriving, passed_over, type_oids, type_names, latest_ddl, are_moving }
    }

    /// Counts the tables of `source` as arriving that no notice has announced yet. `newcomers` has when
    /// each was first seen.
    pub fn expect(
        &mut self,
        source: &Catalog,
        pair: &Pair,
        newcomers: &mut BTreeMap<u32, Instant>,
    ) {
        let is_new = |table: &&Object| {
            pair.wants(&table.key.name)
                && !self.by_source.contains_key(&table.oid())
                && !self.passed_over.contains(&table.oid())
        };
        let new = source.of_kind(ObjectKind::Table).filter(is_new).map(Object::oid);
        *newcomers = new
            .map(|oid| (oid, newcomers.get(&oid).copied().unwrap_or_else(Instant::now)))
            .collect();
        self.arriving.extend(
            newcomers.iter().filter(|(_, since)| since.elapsed() < PATIENCE).map(|(oid, _)| oid),
        );
        self.are_moving |= !self.arriving.is_empty();
    }

    /// The one that has the rows of the source's `table`. A history alone does not count.
    pub fn mirror_of(&self, table: &Object) -> Option<&Synchronized> {
        self.by_source.get(&table.oid()).filter(|it| it.definition.has_mirror())
    }

    pub fn is_arriving(&self, table: &Object) -> bool {
        self.arriving.contains(&table.oid()) && !self.by_source.contains_key(&table.oid())
    }

    /// Whether the target has the rows of the source's `table`, or is about to.
    pub fn include(&self, table: &Object) -> bool {
        self.mirror_of(table).is_some() || self.is_arriving(table)
    }

    /// Whether an object of either server is a type or a collation that is left to the tables.
    pub fn use_name_of(&self, object: &Object) -> bool {
        self.type_names.contains(&(object.kind(), object.key.name.clone()))
    }

    /// The same for one of the source, which may have been renamed.
    pub fn keep(&self, wanted: &Object) -> bool {
        self.use_name_of(wanted)
            || wanted.kind() == ObjectKind::Type && self.type_oids.contains(&wanted.oid())
    }

    /// Whether the source's domain has lost a constraint that a table has yet to drop from the target's.
    pub fn have_yet_to_relax(&self, wanted: &Object) -> bool {
        let Facts { is_not_null, checks, .. } = &wanted.facts;
        let is_stricter = |applied: &UserType| {
            applied.is_not_null() && !is_not_null
                || applied.members.iter().any(|check| !checks.contains(&check.id))
        };
        let altering = self.by_source.values().filter(|table| table.has_pending_ddl);
        let mut types = altering.flat_map(|table| &table.definition.shape.types);
        types.any(|it| it.kind == 'd' && it.oid == wanted.oid() && is_stricter(it))
    }

    pub fn any_is_filtered(&self) -> bool {
        self.by_source.values().any(|table| table.definition.is_filtered())
    }
}

impl Synchronized {
    pub fn is_loading(&self) -> bool {
        matches!(self.life, Life::Loading { .. })
    }

    pub fn is_enabled(&self) -> bool {
        matches!(self.life, Life::Loading { .. } | Life::Loaded { .. })
    }

    /// Why the names in a definition from the source may not mean the same on the target yet.
    /// `wanted` and `actual` are the table on the two servers.
    pub fn unreadiness(&self, wanted: &Object, actual: Option<&Object>) -> Option<Standing> {
        let Definition { shape, target, .. } = &*self.definition;
        let is_ready = !self.has_pending_ddl
            && shape.name == wanted.key.name
            && shape.columns.iter().map(|column| &column.name).eq(&wanted.facts.members)
            && actual.is_some_and(|actual| actual.key.name == *target);
        let name = &shape.name;
        match self.is_enabled() {
            _ if is_ready => None,
            true => Some(Standing::Waiting(format!("the table {name} has yet to be altered"))),
            false => Some(Standing::mendable(
                format!("the table {name} is not kept in step, and has changed on the source"),
                Fix::ReloadTable(name.clone()),
            )),
        }
    }
}
