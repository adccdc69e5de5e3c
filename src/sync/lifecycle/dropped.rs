//! With `--schema full`, the target drops the tables that the source has dropped.

use std::collections::BTreeSet;

use super::{predecessors, removal};
use crate::control::DEFAULT_SET;
use crate::sync::model::{Result, Table};
use crate::sync::shared::Shared;
use crate::sync::tables::View;

/// Drops those that can go, and notes the others. True if that has changed anything.
///
/// A table stays if it was added with options, which one that takes its place has to inherit, or if
/// users have built on it.
pub async fn drop_from_target(shared: &Shared) -> Result<bool> {
    // Whatever takes a dropped table's name deals with that table itself.
    let is_unclaimed = |View { registry, arrivals, .. }: View<'_>, table: &Table| {
        let awaits_it =
            |other: &Table| other.delay.awaited_name.as_ref() == Some(&table.definition.target);
        table.is_dropped()
            && !arrivals.awaits(&table.shape().name)
            && !registry.all().any(awaits_it)
    };
    let dropped = |view: View<'_>| {
        Vec::from_iter(view.registry.all().filter(|it| is_unclaimed(view, it)).cloned())
    };
    let (mut staying, mut has_changed) = (BTreeSet::new(), false);
    let mut tables = shared.tables.read(dropped);
    // Parents first: they take their partitions along.
    tables.sort_by_key(|table| !table.shape().parents.is_empty());
    for Table { id, .. } in tables {
        let Ok(_no_commands) = shared.commands.try_lock() else { return Ok(has_changed) };
        if !shared
            .tables
            .read(|view| view.registry.tables.get(&id).is_some_and(|it| is_unclaimed(view, it)))
        {
            continue;
        }
        let family = predecessors::find(shared, id).await?;
        let ids = Vec::from_iter(family.iter().map(|table| table.id));
        if family.is_empty() || family.iter().any(has_options) {
            staying.insert(id);
            continue;
        }
        let tables = shared.tables.names(ids.iter().copied());
        match removal::delete(shared, &ids, true).await {
            Ok(()) => {
                tracing::info!(?tables, "dropped, as on the source");
                has_changed = true;
            }
            Err(error) if error.needs_restart() => return Err(error),
            Err(error) if error.is_passing() => {}
            Err(_) => drop(staying.insert(id)),
        }
    }
    Ok(shared.tables.passes().keep(staying) || has_changed)
}

fn has_options(Table { set, definition, .. }: &Table) -> bool {
    &**set != DEFAULT_SET
        || definition.is_filtered()
        || definition.declared_key.is_some()
        || definition.target_is_chosen
        || definition.full_refresh
}
