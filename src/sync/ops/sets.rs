//! Replication sets, and starting and stopping.

use tokio_postgres::error::SqlState;

use crate::control::{DEFAULT_SET, SetRecord};
use crate::pg::as_typed;
use crate::sync::lifecycle::{publishing, removal};
use crate::sync::model::{Result, SetOptions, SyncError};
use crate::sync::shared::Shared;

/// Starts or stops a set, or with `None` the instance, whose sets keep their own switches.
pub async fn set_started(shared: &Shared, set: Option<&str>, started: bool) -> Result<()> {
    if let Some(set) = set {
        let options = SetOptions { start: Some(started), ..SetOptions::default() };
        return alter(shared, set, options).await;
    }
    shared.tables.save_instance(|instance| instance.started = started).await?;
    shared.tables.until(|view| !view.backlog.is_winding_down()).await;
    Ok(())
}

/// Returns warnings.
pub async fn create(
    shared: &Shared,
    name: &str,
    options: SetOptions,
    if_not_exists: bool,
) -> Result<Vec<String>> {
    let _one_at_a_time = shared.commands.lock().await;
    match draft(shared, name, &options, if_not_exists)? {
        Some(set) => shared.tables.create_set(name, set).await.map(|()| Vec::new()),
        None => Ok(vec![exists_already(name)]),
    }
}

/// The record of a set that is to be created. `None` if one has the name, and that is fine.
pub fn draft(
    shared: &Shared,
    name: &str,
    options: &SetOptions,
    if_not_exists: bool,
) -> Result<Option<SetRecord>> {
    match find(shared, name) {
        Ok(_) if if_not_exists => Ok(None),
        Ok(_) => {
            let hint = "Choose another name, or add IF NOT EXISTS.";
            Err(SyncError::refused(SqlState::DUPLICATE_OBJECT, exists_already(name), hint))
        }
        Err(_) => {
            let mut set = SetRecord::default();
            let timing = options.timing(&set.timing)?;
            options.apply_to(&mut set, timing, shared.tables.read(|view| view.captured));
            Ok(Some(set))
        }
    }
}

fn exists_already(name: &str) -> String {
    format!("replication set {} already exists", as_typed(name))
}

pub async fn alter(shared: &Shared, name: &str, options: SetOptions) -> Result<()> {
    let one_at_a_time = shared.commands.lock().await;
    let timing = options.timing(&find(shared, name)?.timing)?;
    if options.local_only == Some(true) {
        publishing::widen_identities(shared, |table| *table.set == *name).await?;
    }
    let captured = || shared.tables.read(|view| view.captured);
    shared.tables.update_set(name, |set| options.apply_to(set, timing, captured())).await?;
    drop(one_at_a_time);
    shared.tables.until(|view| !view.backlog.is_winding_down()).await;
    Ok(())
}

/// Removes the set's tables too. Their rows stay on the target.
pub async fn delete(shared: &Shared, name: &str) -> Result<()> {
    let _one_at_a_time = shared.commands.lock().await;
    find(shared, name)?;
    if name == DEFAULT_SET {
        let hint = "Take its tables out with REMOVE TABLE, or stop it with STOP SYNC default.";
        let message = "the set default cannot be dropped";
        return Err(SyncError::refused(SqlState::OBJECT_IN_USE, message, hint));
    }
    dissolve(shared, name).await
}

/// The same for a caller that has the lock on commands.
pub(super) async fn dissolve(shared: &Shared, name: &str) -> Result<()> {
    let members: Vec<_> = shared.tables.select(|table| (*table.set == *name).then_some(table.id));
    removal::remove(shared, &members, false).await?;
    shared.tables.delete_set(name).await
}

pub fn find(shared: &Shared, name: &str) -> Result<SetRecord> {
    shared.tables.registry(|it| it.sets.get(name).cloned()).ok_or_else(|| {
        let message = format!("there is no replication set {}", as_typed(name));
        let hint = "SHOW SETS lists them; CREATE REPLICATION SET makes one.";
        SyncError::refused(SqlState::UNDEFINED_OBJECT, message, hint)
    })
}
