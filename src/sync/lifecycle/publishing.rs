//! Keeps our publication, and the replica identities that we set, in line with the tables.

use crate::pg::Session;
use crate::sync::model::{Result, SyncError, Table};
use crate::sync::shared::Shared;
use crate::sync::source::identity::{self, Use};
use crate::sync::source::{candidates, publication, statements};

/// Takes out the tables that are not enabled, and has replica identities put back. What is locked stays
/// until the next time. The caller has the lock on commands.
pub async fn prune(shared: &Shared, source: &Session) -> Result<()> {
    let (name, timeout) = (shared.source_name(), shared.settings.lock_timeout_milliseconds.get());
    let streamed = |oid| shared.tables.by_source(oid).filter(Table::is_streamed);
    publication::prune(source, &name, |oid| streamed(oid).is_some()).await?;
    let usage = |oid| match shared.tables.by_source(oid) {
        Some(table) if table.is_streamed() => Use::Streamed,
        Some(table) if !table.definition.full_refresh => Use::Paused,
        _ => Use::Removed,
    };
    for correction in identity::corrections(source, &name, timeout, usage).await? {
        if let Some((why, table)) = correction.refusal.clone().zip(streamed(correction.table)) {
            shared.tables.fail(&[table.epoch()], &SyncError::from(why).to_string()).await?;
        }
        correction.make(source, timeout).await?;
    }
    Ok(())
}

/// If the source is away, upkeep does it later.
pub async fn prune_if_connected(shared: &Shared) {
    if shared.tables.read(|view| view.interruption.is_none())
        && let Ok(source) = shared.connect_source("command").await
    {
        let _ = prune(shared, &source).await;
    }
}

/// Conflicts are found by comparing whole rows, so the source has to send them.
pub async fn widen_identities(shared: &Shared, wanted: impl Fn(&Table) -> bool) -> Result<()> {
    let (source, name) = (shared.connect_source("command").await?, shared.source_name());
    let oids: Vec<u32> =
        shared.tables.select(|it| (wanted(it) && it.is_streamed()).then_some(it.shape().oid));
    // All are checked before any is changed.
    let mut changes = Vec::new();
    for candidate in candidates::read(&source, &name, &oids, false).await?.into_values() {
        let unfit = |why| candidates::unfit(&candidate.shape.name, why);
        changes.push(candidate.widen(&name).map_err(unfit)?);
    }
    let timeout = shared.settings.lock_timeout_milliseconds.get();
    for change in changes.iter().filter(|change| !change.is_empty()) {
        statements::run(&source, change, timeout).await?;
    }
    Ok(())
}
