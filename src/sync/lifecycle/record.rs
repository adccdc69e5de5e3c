//! Makes target tables and their records, in one transaction.

use std::sync::Arc;

use tokio_postgres::error::SqlState;

use super::plan::Tree;
use super::{Request, predecessors};
use crate::control::{Cursor, Store, TableRecord};
use crate::freshness::{TableId, TableState};
use crate::sync::model::{
    Definition, FILTERED_BOTH_WAYS, Result, SyncError, Table, name_is_taken, spare_name,
};
use crate::sync::source;
use crate::sync::tables::{Reshuffle, View};
use crate::sync::target::{self, COMMAND_ATTEMPTS, Ddl, Moment, citus, dropping, guard, structure};

/// A table below this size gets its indexes at once. A larger one loads faster without them.
const SMALL_TABLE_BYTES: i64 = 8 << 20;

/// After a failure, which comes with the tree that is to blame, nothing has changed. With `is_hurried`,
/// indexes are left to the loads: they are most of the time that this takes, and commands wait meanwhile.
pub async fn run<'t>(
    request: Request<'_>,
    trees: &'t [Tree],
    is_hurried: bool,
) -> Result<Vec<TableId>, (&'t Tree, SyncError)> {
    let (shared, mut culprit, mut ids) = (request.shared, &trees[0], Vec::new());
    let definitions = Vec::from_iter(trees.iter().flat_map(|tree| &tree.definitions));
    let predecessors = match request.is_unattended() {
        true => predecessors::of(shared, &definitions).await.map_err(|error| (culprit, error))?,
        false => Vec::new(),
    };
    let recording = async |store: &Store| {
        shared.look_for_citus(store.session()).await?;
        let ddl = shared.ddl(store.session(), COMMAND_ATTEMPTS);
        let deleted = Vec::from_iter(predecessors.iter().map(|table| table.id));
        let mut grants = dropping::drop_replaced(ddl, &predecessors).await?;
        let new_set = request.new_set.map(|record| (request.set.into(), record.clone()));
        if let Some(record) = request.new_set {
            store.save_set(request.set, record).await?;
        }
        let (mut added, mut created) = (Vec::new(), Vec::new());
        for tree in trees {
            culprit = tree;
            let request = Request { options: &tree.options, ..request };
            let is_hurried = is_hurried && tree.options.copy_data;
            for definition in &tree.definitions {
                check_names(request, definition, &deleted, &added)?;
                let parent = distributed_parent(request, definition, &added);
                let (record, is_new) =
                    provide(request, ddl, definition, parent, is_hurried).await?;
                let id = store.insert_table(&record).await?;
                created.extend(
                    is_new.then(|| (record.target_oid, spare_name(&definition.target.schema, id))),
                );
                added.push(Table::new(id, record));
                ids.push(id);
            }
        }
        let is_inherited = !shared.pair.follows_objects();
        grants.retain(|grant| {
            is_inherited && definitions.iter().any(|new| new.target == grant.table)
        });
        ddl.run_all(&Vec::from_iter(grants.iter().map(|it| it.statement(&it.table)))).await?;
        // A read that is under way must not find a table empty, so only its load gives it that name.
        let may_be_read =
            |view: View<'_>| definitions.iter().any(|it| view.may_be_read(&it.target));
        if request.is_unattended() && shared.tables.read(may_be_read) {
            for (oid, spare) in &created {
                structure::rename(ddl, *oid, spare).await?;
            }
        }
        Ok(Reshuffle { new_set, added, renamed: None, deleted })
    };
    let recorded = shared.tables.reshuffle(recording).await;
    recorded.map(|()| ids).map_err(|error| (culprit, error))
}

fn check_names(
    request: Request<'_>,
    definition: &Definition,
    predecessors: &[TableId],
    added: &[Table],
) -> Result<()> {
    let (name, history) = (&definition.target, definition.history.as_ref().filter(|it| it.mirror));
    request.shared.tables.read(|view| {
        // A dropped table that has not made way by now keeps its name.
        let may_wait = request.is_unattended() && !view.named(name).is_some_and(Table::is_dropped);
        view.check_name(name, may_wait, predecessors)?;
        let mut others =
            added.iter().map(|it| &it.definition.target).chain(history.map(|it| &it.name));
        if others.any(|other| other == name) {
            return Err(name_is_taken(name));
        }
        history.map_or(Ok(()), |history| view.check_name(&history.name, false, &[]))
    })
}

/// A partition is distributed as its parent is, which may be among the tables just `added`.
fn distributed_parent(request: Request<'_>, part: &Definition, added: &[Table]) -> Option<Table> {
    let is_it = |it: &&Table| {
        it.definition.distribution.is_some() && part.shape.parents.contains(&it.source_oid)
    };
    let known = || request.shared.tables.registry(|it| it.distributed_parent(&part.shape).cloned());
    added.iter().find(is_it).cloned().or_else(known)
}

/// Distributes the target table `oid` if that is asked for, and returns its definition as it is kept.
async fn distribute(
    request @ Request { shared, source, .. }: Request<'_>,
    (ddl, oid): (Ddl<'_>, u32),
    definition: &Definition,
    parent: Option<Table>,
    goes_both_ways: bool,
) -> Result<Definition> {
    let mut definition = definition.clone();
    if let Some(parent) = &parent {
        definition.distribution.clone_from(&parent.definition.distribution);
    }
    citus::provide(ddl, oid, &mut definition, parent.map(|it| it.target_oid)).await?;
    if definition.distribution.is_some() {
        if goes_both_ways || request.set_record().local_only {
            return Err(citus::fitness::not_both_ways().into());
        }
        if shared.pair.follows_objects()
            && source::inspection::has_row_security(source, definition.shape.oid).await?
        {
            return Err(citus::fitness::not_with_row_security().into());
        }
    }
    Ok(definition)
}

/// Makes the target table or takes it over. Returns its record, and whether it is new.
async fn provide(
    request @ Request { shared, source, set, options, .. }: Request<'_>,
    ddl: Ddl<'_>,
    definition: &Definition,
    parent: Option<Table>,
    is_hurried: bool,
) -> Result<(TableRecord<Arc<Definition>>, bool)> {
    let goes_both_ways = match source::inspection::feeder(source).await?.publication {
        Some(publication) => {
            target::inspection::is_published(ddl.session, &publication, &definition.target).await?
        }
        None => false,
    };
    if goes_both_ways
        && (definition.is_filtered()
            || source::inspection::is_fed_in_part(source, definition.shape.oid).await?)
    {
        let hint = "Keep it in step in one direction only, or in both without columns, exclude_columns and where.";
        return Err(SyncError::refused(SqlState::FEATURE_NOT_SUPPORTED, FILTERED_BOTH_WAYS, hint));
    }
    // In two-way replication, a table is not copied back over its original.
    let copy_data = options.copy_data && !(request.is_unattended() && goes_both_ways);
    structure::provide_types(ddl, definition, definition, Moment::Adding).await?;
    let may_have_rows =
        |name: &_| options.overwrite || !copy_data || request.overwritable.contains(name);
    let (target_oid, is_new) = structure::provide(ddl, definition, may_have_rows).await?;
    let definition = &Arc::new(
        distribute(request, (ddl, target_oid), definition, parent, goes_both_ways).await?,
    );
    // Nobody reads it until it has the source's access rules.
    if is_new && shared.pair.follows_objects() {
        ddl.run(&format!("ALTER TABLE {} ENABLE ROW LEVEL SECURITY", definition.target.sql()))
            .await?;
    }
    if !goes_both_ways {
        guard::install(ddl, target_oid, definition).await?;
    }
    let is_small = async {
        let size = source::inspection::estimated_bytes(source, definition.shape.oid).await;
        size.is_ok_and(|size| size < SMALL_TABLE_BYTES)
    };
    // A deferrable key cannot be built quietly during the load.
    if is_new && (!definition.key.strict || !is_hurried && is_small.await) {
        structure::provide_indexes(ddl, target_oid, definition, false).await?;
    }
    let record = TableRecord {
        set: set.into(),
        state: if options.enable { TableState::Loading } else { TableState::Disabled },
        error: None,
        copy_data,
        target_oid,
        definition: Arc::clone(definition),
        cursor: Cursor::default(),
    };
    Ok((record, is_new))
}
