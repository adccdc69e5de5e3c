//! Makes target tables and their records, in one transaction.

use std::sync::Arc;

use super::{Admission, Tree};
use crate::control::{Cursor, Store, TableRecord};
use crate::freshness::{TableId, TableState};
use crate::pg::Lsn;
use crate::sync::error::{Remedy, SyncError};
use crate::sync::registry::Table;
use crate::sync::schema::{COMMAND_ATTEMPTS, Definition, target};
use crate::sync::source::candidates::unfit;
use crate::sync::state::name_is_taken;
use crate::sync::two_way;

/// A table below this size gets its indexes at once. A larger one loads faster without them.
const SMALL_TABLE_BYTES: i64 = 8 << 20;

type Added = Vec<(TableId, TableRecord<Arc<Definition>>)>;

impl Admission<'_> {
    /// The inner error is a refusal, after which nothing has changed.
    pub(super) async fn record(
        &mut self,
        trees: &[Tree],
    ) -> Result<Result<Vec<TableId>, SyncError>, SyncError> {
        if trees.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let recorded = self.shared.with_store(async |store| {
            store.session().batch_execute("BEGIN").await?;
            let mut added = Vec::new();
            for tree in trees {
                let Err(error) = self.record_tree(store, tree, &mut added).await else { continue };
                let refusal = match error.remedy() {
                    Remedy::Restart => return Err(error),
                    Remedy::Retry => SyncError::Later(unfit(&tree.root.1, error.into()).message),
                    _ => unfit(&tree.root.1, error.into()).into(),
                };
                store.session().batch_execute("ROLLBACK").await?;
                return Ok(Err(refusal));
            }
            store.session().batch_execute("COMMIT").await?;
            Ok(Ok(self.register(added)))
        });
        let recorded = recorded.await?;
        if recorded.is_ok() {
            let definitions = trees.iter().flat_map(|tree| &tree.definitions);
            self.outcome.tables.extend(definitions.map(|definition| definition.shape.name.clone()));
        }
        Ok(recorded)
    }

    async fn record_tree(
        &self,
        store: &Store,
        tree: &Tree,
        added: &mut Added,
    ) -> Result<(), SyncError> {
        let (options, ddl) = (self.options, self.shared.ddl(store.session(), COMMAND_ATTEMPTS));
        for definition in &tree.definitions {
            self.shared.state().check_name(
                &definition.target,
                self.is_unattended.then_some(Lsn::MAX),
                &[],
            )?;
            if added.iter().any(|(_, other)| other.definition.target == definition.target) {
                return Err(name_is_taken(&definition.target));
            }
            if let Some(history) = definition.history.as_ref().filter(|history| history.mirror) {
                self.shared.state().check_name(&history.name, None, &[])?;
                if history.name == definition.target {
                    return Err(name_is_taken(&history.name));
                }
            }
            let is_original = self.is_unattended
                && two_way::is_original(self.source, store.session(), &definition.target).await?;
            let copy_data = options.copy_data && !is_original;
            target::provide_types(ddl, definition, definition).await?;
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
            added.push((store.insert_table(&record).await?, record));
        }
        Ok(())
    }

    /// By the statistics, which need no lock: the store's is held.
    async fn is_small(&self, definition: &Definition) -> bool {
        let size = "SELECT greatest(relpages::int8 * current_setting('block_size')::int8, 100 * pg_stat_get_live_tuples(oid))
            FROM pg_class WHERE oid = $1";
        let size = self.source.query_one(size, &[&definition.shape.oid]).await;
        size.is_ok_and(|row| row.get::<_, i64>(0) < SMALL_TABLE_BYTES)
    }

    fn register(&self, added: Added) -> Vec<TableId> {
        let ids: Vec<TableId> = added.iter().map(|(id, _)| *id).collect();
        let state = &mut *self.shared.state();
        for (id, record) in added {
            state.registry.route(record.definition.shape.oid, id);
            state.registry.insert(id, Table::new(record));
        }
        state.publish(ids.iter().copied());
        ids
    }
}
