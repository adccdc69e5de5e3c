//! The source has renamed a table, and another has its new name on the target.
//!
//! As in [`super::succession`], a table gets a name only when it has the source's rows.

use std::sync::Arc;

use super::{predecessors, removal};
use crate::control::{self, Store};
use crate::freshness::TableId;
use crate::pg::TableName;
use crate::sync::model::{
    Definition, Result, SyncError, Table, TableEpoch, name_is_taken, spare_name,
};
use crate::sync::shared::Shared;
use crate::sync::tables::{Redefinition, Reshuffle};
use crate::sync::target::{COMMAND_ATTEMPTS, dropping, structure};

/// Clears the way for the table to take `name` from its `owner`. Nothing writes the table meanwhile.
/// True if that is worth trying again at once.
pub async fn make_way(
    shared: &Shared,
    table: TableEpoch,
    name: &TableName,
    owner: TableId,
) -> Result<bool> {
    shared.tables.await_name(table, name);
    let found = shared.tables.registry(|registry| {
        let (ours, theirs) = (registry.in_epoch(table)?, registry.tables.get(&owner)?);
        let awaits_ours =
            |it: &Table| it.delay.awaited_name.as_ref() == Some(&ours.definition.target);
        let is_awaited = theirs.delay.awaited_name.is_some() && registry.all().any(awaits_ours);
        Some((ours.clone(), theirs.clone(), is_awaited))
    });
    let Some((ours, theirs, is_awaited)) = found else { return Ok(true) };
    let outcome = match (theirs.is_dropped(), is_awaited) {
        (true, _) => displace(shared, &ours, &theirs, name).await,
        (false, true) => {
            // Tables that trade their names would wait for each other.
            let spare = spare_name(&ours.definition.target.schema, ours.id);
            rename(shared, &ours, &spare, &[], &spare).await
        }
        (false, false) => return Ok(false),
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if error.is_passing() => Ok(false),
        Err(error) if error.needs_restart() => Err(error),
        Err(error) => shared.tables.fail(&[table], &error.to_string()).await.map(|()| true),
    }
}

/// Takes `name` from a dropped table.
async fn displace(shared: &Shared, ours: &Table, dropped: &Table, name: &TableName) -> Result<()> {
    if !shared.pair.wants(&dropped.shape().name) && !shared.pair.wants(&dropped.definition.added_as)
    {
        return Err(name_is_taken(name));
    }
    // One that has to be loaded anyway is loaded into the old table, which keeps the name in use.
    let loads_anyway = ours.is_loading()
        && ours.shape().stands_alone()
        && dropped.shape().stands_alone()
        && ours.definition.history.is_none()
        && !ours.definition.keeps_rows
        && ours.definition.is_filtered_like(&dropped.definition);
    let is_kept_otherwise = ours.set != dropped.set
        || ours.definition.distribution.is_none() && dropped.definition.distribution.is_some();
    let predecessors = predecessors::find(shared, dropped.id).await?;
    if predecessors.is_empty() || is_kept_otherwise || loads_anyway {
        return give_rows(shared, ours, &dropped.definition).await;
    }
    // Otherwise its lane or its load gives it the name, along with the rows.
    let has_its_rows = ours.is_loaded()
        && shared.tables.read(|view| {
            view.backlog.ddl_batches(ours.id).next().is_some_and(|it| !it.tables[&ours.id].has_rows)
        });
    let now = if has_its_rows { name } else { &ours.definition.target };
    rename(shared, ours, now, &predecessors, name).await
}

/// Forgets a renamed table, so that it counts as a new one under the name of the `dropped` one.
async fn give_rows(shared: &Shared, ours: &Table, dropped: &Definition) -> Result<()> {
    let (tables, definition) = (&shared.tables, &ours.definition);
    let stays = definition.history.is_some()
        || definition.keeps_rows
        || dropped.keeps_rows
        || !definition.is_filtered_like(dropped);
    if stays || !shared.settings.auto_reload || !definition.shape.parents.is_empty() {
        return Err(name_is_taken(&dropped.target));
    }
    // Or the table would seem to be in its place, and reads of the dropped one be refused.
    let Ok(_no_discovery) = shared.commands.try_lock() else {
        return Err(SyncError::later("a command is running"));
    };
    let family = tables.registry(|registry| registry.with_descendants([ours.id]));
    tables.arrivals(|arrivals| arrivals.vacate(&definition.target));
    let deleted = removal::delete(shared, &family, true).await;
    let (successor, now) =
        ((ours.source_oid, vec![dropped.shape.name.clone()]), tables.read(|it| it.captured));
    tables.arrivals(|arrivals| arrivals.announce(vec![successor], now));
    deleted
}

/// Gives a table `name` on the target, and the grants of the one among its `predecessors` that is
/// called `replaced`.
async fn rename(
    shared: &Shared,
    table: &Table,
    name: &TableName,
    predecessors: &[Table],
    replaced: &TableName,
) -> Result<()> {
    let Table { id, target_oid, .. } = *table;
    let definition = Arc::new(Definition { target: name.clone(), ..(*table.definition).clone() });
    let write = async |store: &Store| {
        let is_current =
            |was: &Table| shared.tables.get(was.id).is_some_and(|it| it.cursor == was.cursor);
        if !predecessors.iter().chain([table]).all(is_current) {
            return Ok(Reshuffle::default());
        }
        let (session, ddl) = (store.session(), shared.ddl(store.session(), COMMAND_ATTEMPTS));
        let grants = dropping::drop_replaced(ddl, predecessors).await?;
        structure::rename(ddl, target_oid, name).await?;
        let is_inherited = !shared.pair.follows_objects();
        let grants = grants.iter().filter(|grant| is_inherited && grant.table == *replaced);
        ddl.run_all(&Vec::from_iter(grants.map(|grant| grant.statement(name)))).await?;
        control::mark(session).await?;
        control::save_table(session, id, table.life.stored(), target_oid, &definition).await?;
        let deleted = predecessors.iter().map(|table| table.id).collect();
        let renamed = Some(Redefinition { id, target_oid, definition });
        Ok(Reshuffle { renamed, deleted, ..Reshuffle::default() })
    };
    shared.tables.reshuffle(write).await
}
