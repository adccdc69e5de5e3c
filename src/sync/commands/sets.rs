//! Replication sets, and starting and stopping.

use tokio_postgres::error::SqlState;

use super::tables;
use crate::control::{ApplyOrder, DEFAULT_SET, SetRecord};
use crate::pg::as_typed;
use crate::sync::error::SyncError;
use crate::sync::report::Outcome;
use crate::sync::shared::Shared;

/// What is left out stays as it is, or for a new set, is started and in dependency order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SetOptions {
    pub start: Option<bool>,
    pub apply_order: Option<ApplyOrder>,
}

/// Starts or stops a set, or with `None` the instance, whose sets keep their own switches.
pub async fn set_started(
    shared: &Shared,
    set: Option<&str>,
    started: bool,
) -> Result<(), SyncError> {
    if let Some(set) = set {
        return alter_set(shared, set, SetOptions { start: Some(started), apply_order: None })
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
    save(shared, name, SetRecord { started: true, apply_order: ApplyOrder::Dependency }, options)
        .await?;
    Ok(Outcome::default())
}

pub async fn alter_set(shared: &Shared, name: &str, options: SetOptions) -> Result<(), SyncError> {
    let one_at_a_time = shared.commands.lock().await;
    save(shared, name, find(shared, name)?, options).await?;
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
            Ok(outcome)
        })
        .await
}

pub fn find(shared: &Shared, name: &str) -> Result<SetRecord, SyncError> {
    shared.state().registry.sets.get(name).copied().ok_or_else(|| {
        let message = format!("there is no replication set {}", as_typed(name));
        SyncError::refused(
            SqlState::UNDEFINED_OBJECT,
            message,
            "SHOW SETS lists them; CREATE REPLICATION SET makes one.",
        )
    })
}

async fn save(
    shared: &Shared,
    name: &str,
    before: SetRecord,
    options: SetOptions,
) -> Result<(), SyncError> {
    let set = SetRecord {
        started: options.start.unwrap_or(before.started),
        apply_order: options.apply_order.unwrap_or(before.apply_order),
    };
    shared
        .with_store(async |store| {
            store.save_set(name, set).await?;
            let state = &mut *shared.state();
            state.registry.sets.insert(name.into(), set);
            state.switched();
            Ok(())
        })
        .await
}
