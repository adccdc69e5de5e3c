//! Removes what an instance has put on the source and the target. Users' tables stay, and get back
//! the replica identities that they had.
//!
//! The source goes first: the control schema is the only record of our names there, so a run that
//! is cut short can be repeated.

use tokio_postgres::error::SqlState;

use crate::control::{DROP_CONTROL_TABLES, Installation};
use crate::pg::{Diagnostic, Session, describe_error};
use crate::sync::model::{
    Definition, Fingerprint, Pair, Result, SyncError, backoff, name_for, unreachable,
};
use crate::sync::shapes;
use crate::sync::source::slot::{SLOT_ATTEMPTS, Slot};
use crate::sync::source::{dumps, identity, triggers};
use crate::sync::target::guard;

/// Setting an identity locks the application out, so we wait briefly for the table, several times.
const IDENTITY_ATTEMPTS: u32 = 7;
const IDENTITY_LOCK_MILLISECONDS: u32 = 200;
const LOCK_TIMEOUT: &str = "SET lock_timeout = '10s'";

/// Returns the name that the slot and the publication had, or `None` if nothing was installed.
pub async fn uninstall(pair: &Pair) -> Result<Option<String>, Diagnostic> {
    Ok(remove_all(pair).await?)
}

async fn remove_all(pair: &Pair) -> Result<Option<String>> {
    let Pair { source, target, .. } = pair;
    // The lease ends other backends of the same name, so each run has its own.
    let purpose = format!("uninstall {:08x}", rand::random::<u32>());
    let target = target.connect(&purpose).await.map_err(unreachable("target", target))?;
    let Some(installation) = Installation::<Fingerprint, Definition>::lock(&target).await? else {
        return Ok(None);
    };
    let name = name_for(&installation.id);
    let source = source.connect(&purpose).await.map_err(unreachable("source", source))?;
    let (database, _) = shapes::database(&source).await?;
    if installation.fingerprint.as_ref().is_some_and(|it| it.database != database) {
        let message = format!("--source is not the database that has this target's slot {name}");
        let hint = format!(
            "Name that one. If it is gone for good, run on the target: {DROP_CONTROL_TABLES}"
        );
        return Err(SyncError::refused(SqlState::INVALID_PARAMETER_VALUE, message, hint));
    }
    drop_slot(&source, &name).await?;
    let known: Vec<u32> = installation.definitions.iter().map(|known| known.shape.oid).collect();
    restore_identities(&source, &name, &known).await?;
    let rest =
        format!("{}; DROP PUBLICATION IF EXISTS {name}, {name}_notices", dumps::removal(&name));
    let removal = format!("{}; {rest}", triggers::drop_schema(&name));
    source
        .batch_execute(&format!("{LOCK_TIMEOUT}; {}; {rest}", triggers::removal(&name)))
        .await
        .map_err(|error| match error.code() {
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => SyncError::refused(
                SqlState::INSUFFICIENT_PRIVILEGE,
                format!("the slot is dropped, but not the rest: {}", describe_error(&error)),
                format!("On the source, have a superuser run: {removal}; then uninstall again."),
            ),
            _ => error.into(),
        })?;
    target.batch_execute(LOCK_TIMEOUT).await?;
    // One at a time, or thousands of tables would fill the target's lock table.
    for table in guard::survey(&target, &[]).await?.strays {
        for statement in guard::removal(&table) {
            target.batch_execute(&statement).await?;
        }
    }
    installation.remove(&target).await?;
    Ok(Some(name))
}

async fn restore_identities(source: &Session, name: &str, known: &[u32]) -> Result<()> {
    identity::adopt(source, name, known).await?;
    let mut failures = 0;
    loop {
        match identity::restore_all(source, name, IDENTITY_LOCK_MILLISECONDS).await {
            Err(SyncError::Later(cause)) if failures == IDENTITY_ATTEMPTS => {
                let message = format!("the slot is dropped, but {cause}");
                let hint = "Uninstall again once the transactions that use it have ended.";
                return Err(SyncError::refused(SqlState::LOCK_NOT_AVAILABLE, message, hint));
            }
            Err(SyncError::Later(_)) => tokio::time::sleep(backoff(failures)).await,
            outcome => return outcome,
        }
        failures += 1;
    }
}

/// A slot that stays in use is left alone: this target may be a copy of one that is being fed.
async fn drop_slot(source: &Session, name: &str) -> Result<()> {
    for failures in 0..SLOT_ATTEMPTS {
        match Slot::drop(source, name).await {
            Err(error) if error.code() == Some(&SqlState::OBJECT_IN_USE) => {
                tokio::time::sleep(backoff(failures)).await;
            }
            outcome => return Ok(outcome?),
        }
    }
    let message = format!("the replication slot {name} is in use");
    let hint =
        "Stop the Freshgate that reads it; pg_stat_replication on the source shows its address.";
    Err(SyncError::refused(SqlState::OBJECT_IN_USE, message, hint))
}
