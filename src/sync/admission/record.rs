//! Makes target tables and their records, in one transaction.

use std::sync::Arc;

use super::succession::Predecessors;
use super::{Admission, Tree};
use crate::control::{Cursor, Store, TableRecord};
use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, TableName};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::registry::Table;
use crate::sync::schema::{COMMAND_ATTEMPTS, Definition, Moment, spare_name, target};
use crate::sync::state::name_is_taken;
use crate::sync::two_way;

/// A table below this size gets its indexes at once. A larger one loads faster without them.
const SMALL_TABLE_BYTES: i64 = 8 << 20;

type Added = Vec<(TableId, TableRecord<Arc<Definition>>)>;

impl Admission<'_> {
    /// The inner error is a refusal of that table, after which nothing has changed.
    pub(super) async fn record(
        &mut self,
        trees: &[Tree],
    ) -> Result<Result<Vec<TableId>, (TableName, SyncError)>, SyncError> {
        let Some(first) = trees.first() else { return Ok(Ok(Vec::new())) };
        let definitions = trees.iter().flat_map(|tree| &tree.definitions);
        let definitions = Vec::from_iter(definitions.map(|definition| &**definition));
        let predecessors = match self.is_unattended {
            true => Predecessors::of(self.shared, &definitions).await?,
            false => Predecessors::default(),
        };
        let recorded = self.shared.with_store(async |store| {
            store.session().batch_execute("BEGIN").await?;
            let (mut added, mut culprit, old) = (Vec::new(), first, predecessors.ids());
            let mut created = Vec::new();
            let recording = async {
                let mut grants = predecessors.drop_all(self.shared, store).await?;
                for tree in trees {
                    culprit = tree;
                    created.extend(self.record_tree(store, tree, &old, &mut added).await?);
                }
                grants.retain(|grant| definitions.iter().any(|new| new.target == grant.table));
                let ddl = self.shared.ddl(store.session(), COMMAND_ATTEMPTS);
                let grants = grants.iter().map(|grant| grant.statement(&grant.table));
                ddl.run_all(&Vec::from_iter(grants)).await?;
                // Reads may be under way with these names, so only their load gives them those.
                let was_read =
                    |new: &&Definition| self.shared.state().arrivals.was_vacated(&new.target);
                if old.is_empty() && !(self.is_unattended && definitions.iter().any(was_read)) {
                    created.clear();
                }
                for (id, record) in added.iter().filter(|(id, _)| created.contains(id)) {
                    let spare = spare_name(&record.definition.target.schema, *id);
                    target::rename(ddl, record.target_oid, &spare).await?;
                }
                Ok(())
            };
            let recorded: Result<(), SyncError> = recording.await;
            if let Err(error) = recorded {
                if error.remedy() == Remedy::Restart {
                    return Err(error);
                }
                store.session().batch_execute("ROLLBACK").await?;
                return Ok(Err((culprit.root.1.clone(), error)));
            }
            store.session().batch_execute("COMMIT").await?;
            Ok(Ok(self.register(added, &old)))
        });
        let recorded = recorded.await?;
        if recorded.is_ok() {
            self.outcome
                .tables
                .extend(definitions.iter().map(|definition| definition.shape.name.clone()));
        }
        Ok(recorded)
    }

    /// Returns those of the tables that the target did not have.
    async fn record_tree(
        &self,
        store: &Store,
        tree: &Tree,
        predecessors: &[TableId],
        added: &mut Added,
    ) -> Result<Vec<TableId>, SyncError> {
        let mut created = Vec::new();
        let (options, ddl) = (self.options, self.shared.ddl(store.session(), COMMAND_ATTEMPTS));
        for definition in &tree.definitions {
            self.check_name(&definition.target, predecessors)?;
            if added.iter().any(|(_, other)| other.definition.target == definition.target) {
                return Err(name_is_taken(&definition.target));
            }
            if let Some(history) = definition.history.as_ref().filter(|history| history.mirror) {
                self.shared.state().check_name(&history.name, false, &[])?;
                if history.name == definition.target {
                    return Err(name_is_taken(&history.name));
                }
            }
            let is_original = self.is_unattended
                && two_way::is_original(self.source, store.session(), &definition.target).await?;
            let copy_data = options.copy_data && !is_original;
            target::provide_types(ddl, definition, definition, Moment::Adding).await?;
            let (target_oid, is_new) =
                target::claim(ddl, definition, options.overwrite || !copy_data).await?;
            // A deferrable key cannot be built quietly during the load.
            if is_new
                && (!definition.key.strict || !self.is_hurried && self.is_small(definition).await)
            {
                target::provide_indexes(ddl, target_oid, definition, false).await?;
            }
            let record = TableRecord {
                set: self.set.into(),
                state: if options.enable { TableState::Loading } else { TableState::Disabled },
                error: None,
                copy_data,
                target_oid,
                definition: Arc::clone(definition),
                cursor: Cursor::default(),
            };
            let id = store.insert_table(&record).await?;
            created.extend(is_new.then_some(id));
            added.push((id, record));
        }
        Ok(created)
    }

    /// A dropped table that has not made way by now keeps its name.
    fn check_name(&self, name: &TableName, predecessors: &[TableId]) -> Result<(), SyncError> {
        let state = self.shared.state();
        let owner = state.named(name).and_then(|id| state.registry.tables.get(&id));
        let is_worth_waiting = self.is_unattended && !owner.is_some_and(Table::is_dropped);
        state.check_name(name, is_worth_waiting, predecessors)
    }

    /// By the statistics, which need no lock: the store's is held.
    async fn is_small(&self, definition: &Definition) -> bool {
        let size = "SELECT greatest(relpages::int8 * current_setting('block_size')::int8, 100 * pg_stat_get_live_tuples(oid))
            FROM pg_class WHERE oid = $1";
        let size = self.source.query_one(size, &[&definition.shape.oid]).await;
        size.is_ok_and(|row| row.get::<_, i64>(0) < SMALL_TABLE_BYTES)
    }

    fn register(&self, added: Added, predecessors: &[TableId]) -> Vec<TableId> {
        let ids: Vec<TableId> = added.iter().map(|(id, _)| *id).collect();
        let state = &mut *self.shared.state();
        for (id, record) in added {
            let oid = record.definition.shape.oid;
            if state.arrivals.skipped.remove(&oid).is_some() {
                // A parent may have been doing without it.
                state.arrivals.announce(vec![(oid, state.registry.lacking(oid))], Lsn::ZERO);
            }
            state.registry.route(oid, id);
            state.registry.insert(id, Table::new(record));
        }
        state.replaced(predecessors, &ids);
        ids
    }
}
