//! Replication sets, and starting and stopping.

use tokio_postgres::error::SqlState;

use super::{SetOptions, tables};
use crate::control::{DEFAULT_SET, SetRecord};
use crate::freshness::TableId;
use crate::pg::as_typed;
use crate::sync::error::SyncError;
use crate::sync::registry::Table;
use crate::sync::report::Outcome;
use crate::sync::shared::Shared;
use crate::sync::source::{candidates, publication};

/// Starts or stops a set, or with `None` the instance, whose sets keep their own switches.
pub async fn set_started(
    shared: &Shared,
    set: Option<&str>,
    started: bool,
) -> Result<(), SyncError> {
    if let Some(set) = set {
        return alter_set(
            shared,
            set,
            SetOptions { start: Some(started), ..SetOptions::default() },
        )
        .await;
    }
    shared.save_instance(|instance| instance.started = started).await?;
    shared.state().switched();
    shared.until(|state| !state.backlog.is_winding_down()).await;
    Ok(())
}

pub async fn create_set(
    shared: &Shared,
    name: &str,
    options: SetOptions,
    if_not_exists: bool,
) -> Result<Outcome, SyncError> {
    let _one_at_a_time = shared.commands.lock().await;
    if find(shared, name).is_ok() {
        let message = format!("replication set {} already exists", as_typed(name));
        if if_not_exists {
            return Ok(Outcome { tables: Vec::new(), warnings: vec![message] });
        }
        return Err(SyncError::refused(
            SqlState::DUPLICATE_OBJECT,
            message,
            "Choose another name, or add IF NOT EXISTS.",
        ));
    }
    let mut set = SetRecord::default();
    let timing = options.timing(&set.timing)?;
    options.apply_to(&mut set, timing, shared.state().captured);
    shared.with_store(async |store| shared.save_set(store, name, set).await).await?;
    Ok(Outcome::default())
}

pub async fn alter_set(shared: &Shared, name: &str, options: SetOptions) -> Result<(), SyncError> {
    let one_at_a_time = shared.commands.lock().await;
    let timing = options.timing(&find(shared, name)?.timing)?;
    if options.local_only == Some(true) {
        widen_identities(shared, |_, table| *table.record.set == *name).await?;
    }
    shared.update_set(name, |set| options.apply_to(set, timing, shared.state().captured)).await?;
    drop(one_at_a_time);
    shared.until(|state| !state.backlog.is_winding_down()).await;
    Ok(())
}

/// Removes the set's tables too. Their rows stay on the target.
pub async fn drop_set(shared: &Shared, name: &str) -> Result<Outcome, SyncError> {
    let _one_at_a_time = shared.commands.lock().await;
    find(shared, name)?;
    if name == DEFAULT_SET {
        let hint = "Take its tables out with REMOVE TABLE, or stop it with STOP SYNC default.";
        return Err(SyncError::refused(
            SqlState::OBJECT_IN_USE,
            "the set default cannot be dropped",
            hint,
        ));
    }
    let members: Vec<_> = {
        let tables = &shared.state().registry.tables;
        tables.iter().filter(|(_, table)| *table.record.set == *name).map(|(id, _)| *id).collect()
    };
    let outcome = tables::forget(shared, &members, false).await?;
    shared
        .with_store(async |store| {
            store.delete_set(name).await?;
            shared.state().registry.sets.remove(name);
            shared.state().cycles.remove(name);
            Ok(outcome)
        })
        .await
}

pub fn find(shared: &Shared, name: &str) -> Result<SetRecord, SyncError> {
    shared.state().registry.sets.get(name).cloned().ok_or_else(|| {
        let message = format!("there is no replication set {}", as_typed(name));
        SyncError::refused(
            SqlState::UNDEFINED_OBJECT,
            message,
            "SHOW SETS lists them; CREATE REPLICATION SET makes one.",
        )
    })
}

/// Conflicts are found by comparing whole rows, so the source has to send them.
pub async fn widen_identities(
    shared: &Shared,
    wanted: impl Fn(TableId, &Table) -> bool,
) -> Result<(), SyncError> {
    let (session, publication) = (shared.connect_source("command").await?, shared.source_name());
    let oids: Vec<u32> = shared
        .state()
        .registry
        .tables
        .iter()
        .filter(|(id, table)| wanted(**id, table) && table.is_streamed())
        .map(|(_, table)| table.record.definition.shape.oid)
        .collect();
    // All are checked before any is changed.
    let mut changes = Vec::new();
    for candidate in candidates::read(&session, &publication, &oids, false).await?.into_values() {
        let unfit = |why| candidates::unfit(&candidate.shape.name, why);
        changes.push(candidate.widen(&publication).map_err(unfit)?);
    }
    let timeout = shared.settings.lock_timeout_milliseconds.get();
    for statements in changes.iter().filter(|statements| !statements.is_empty()) {
        publication::publish(&session, statements, timeout).await?;
    }
    Ok(())
}
