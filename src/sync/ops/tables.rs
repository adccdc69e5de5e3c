//! ENABLE, DISABLE, RELOAD and REMOVE TABLE. A table's partitions and inheritance children go with it.

use std::collections::BTreeSet;

use tokio_postgres::error::SqlState;

use crate::freshness::{TableId, TableState};
use crate::pg::{NameIndex, TablePattern};
use crate::sync::lifecycle::{publishing, removal};
use crate::sync::model::{Done, Reset, Result, SyncError, Table};
use crate::sync::shared::Shared;
use crate::sync::target::versions::{self, ColumnVersion};

/// Loads Disabled tables, since the changes that they missed are gone.
pub async fn enable(shared: &Shared, patterns: &[TablePattern]) -> Result<Done> {
    let (ids, warnings) = {
        let _one_at_a_time = shared.commands.lock().await;
        let ids = select(shared, patterns, |state| state == TableState::Disabled)?;
        shared.tables.reset(&ids, Reset::Load { must_copy: false }).await?;
        let broken =
            shared.tables.names(select(shared, patterns, |state| state == TableState::Error)?);
        let warning = |name| format!("table {name} stays in Error until it is reloaded");
        (ids, broken.iter().map(warning).collect())
    };
    until_streamed(shared, &ids).await;
    Ok(Done { count: ids.len(), warnings })
}

pub async fn disable(shared: &Shared, patterns: &[TablePattern]) -> Result<Done> {
    let _one_at_a_time = shared.commands.lock().await;
    let ids = select(shared, patterns, |state| state != TableState::Disabled)?;
    shared.tables.reset(&ids, Reset::Disable).await?;
    publishing::prune_if_connected(shared).await;
    Ok(ids.len().into())
}

/// A pattern passes over Disabled tables; one that is named outright is enabled.
pub async fn reload(shared: &Shared, patterns: &[TablePattern]) -> Result<Done> {
    let _one_at_a_time = shared.commands.lock().await;
    let named: Vec<_> =
        patterns.iter().filter(|pattern| pattern.exact().is_some()).cloned().collect();
    let mut ids = select(shared, patterns, |state| state != TableState::Disabled)?;
    ids.extend(select(shared, &named, |state| state == TableState::Disabled)?);
    shared.tables.reset(&ids, Reset::Load { must_copy: true }).await.map(|()| ids.len().into())
}

pub async fn remove(shared: &Shared, patterns: &[TablePattern], drop_target: bool) -> Result<Done> {
    let _one_at_a_time = shared.commands.lock().await;
    let ids = select(shared, patterns, |_| true)?;
    shared.tables.registry(|registry| {
        let ids = BTreeSet::from_iter(ids.iter().copied());
        // A read of the parent would take the partition's stale rows for fresh.
        let mut staying = registry.with_ancestors(ids.iter().copied());
        staying.retain(|id| !ids.contains(id) && !registry.tables[id].is_dropped());
        if let Some(first) = staying.first() {
            let name = |id: &TableId| registry.tables[id].shape().name.to_string();
            // Those that share a child can go only together.
            let mut roots = registry.family(*first);
            roots.retain(|id| registry.with_ancestors([*id]).len() == 1);
            let (parent, roots) = (name(first), Vec::from_iter(roots.iter().map(name)).join(", "));
            return Err(SyncError::refused(
                SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                format!("a part of {parent} cannot be removed while {parent} is synchronized"),
                format!("Remove all of it at once: REMOVE TABLE {roots}"),
            ));
        }
        Ok(())
    })?;
    removal::remove(shared, &ids, drop_target).await.map(|()| ids.len().into())
}

/// Waits until those of the tables that keep the target's rows, or begin a history without a copy,
/// are streamed: a commit made before then would be neither copied nor streamed.
pub async fn until_streamed(shared: &Shared, ids: &[TableId]) {
    let is_starting = |table: &Table| {
        let history = table.definition.history.as_ref();
        let begins_empty = history.is_some_and(|history| !history.complete && !history.is_begun);
        table.is_loading() && (!table.copy_data || begins_empty)
    };
    for id in ids {
        shared.tables.until(|view| !view.registry.tables.get(id).is_some_and(is_starting)).await;
    }
}

/// The tables that the patterns match, with their descendants, in the states that are `wanted`.
pub fn select(
    shared: &Shared,
    patterns: &[TablePattern],
    wanted: impl Fn(TableState) -> bool,
) -> Result<Vec<TableId>> {
    shared.tables.registry(|registry| {
        let tables = NameIndex::new(registry.all().map(|table| (&table.shape().name, table.id)));
        let mut matched = Vec::new();
        for pattern in patterns {
            let before = matched.len();
            matched.extend(tables.matching(pattern).map(|(_, id)| *id));
            if matched.len() == before {
                let message = format!("no synchronized table matches {pattern}");
                let hint = "SHOW TABLES lists them, by their names on the source.";
                return Err(SyncError::refused(SqlState::UNDEFINED_TABLE, message, hint));
            }
        }
        let mut ids = registry.with_descendants(matched);
        ids.retain(|id| wanted(registry.tables[id].life.stored()));
        Ok(ids)
    })
}

/// Each version of the tables that match, oldest first, with a row for each column.
pub async fn schema_versions(
    shared: &Shared,
    pattern: &TablePattern,
    with_parts: bool,
) -> Result<Vec<ColumnVersion>> {
    let mut ids = select(shared, std::slice::from_ref(pattern), |_| true)?;
    let is_matched = |table: Table| pattern.matches(&table.shape().name);
    ids.retain(|id| with_parts || shared.tables.get(*id).is_some_and(is_matched));
    let (session, mut rows) = (shared.connect_target("command").await?, Vec::new());
    for id in ids {
        rows.extend(versions::read(&session, id).await?);
    }
    Ok(rows)
}
