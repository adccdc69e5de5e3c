//! What follows when an object cannot be made as the source has it.

use std::collections::BTreeMap;

use tokio_postgres::error::SqlState;

use super::obstacles::Scene;
use super::policies;
use super::progress::Progress;
use crate::pg::Diagnostic;
use crate::sync::inventory::{Object, Rights};
use crate::sync::model::{ObjectKind, Result, Standing, SyncError, waiting_for_lock};
use crate::sync::target::conflicts;

const FOR_PRIVILEGES: &str = "On the target, give our role CREATEROLE and make it the database's owner, or have a \
    superuser make this as the source has it.";

/// How it stands after a statement has failed. A rejection may come of DDL that the source was running
/// meanwhile, so it counts only when the next pass meets it again.
pub async fn judge(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    (wanted, actual): (&Object, Option<&Object>),
    error: SyncError,
) -> Result<Standing> {
    if error.needs_restart() {
        return Err(error);
    }
    let (key, is_passing, is_denied) =
        (&wanted.key, error.is_passing(), error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE));
    let Diagnostic { code, message: mut cause, hint, .. } = error.into();
    if let Some(actual) =
        actual.filter(|_| code == SqlState::LOCK_NOT_AVAILABLE && key.kind.is_relation())
    {
        let holder = conflicts::holder(progress.maker.ddl.session, actual.oid()).await?;
        cause = holder.map_or(cause, waiting_for_lock);
    }
    if code == SqlState::LOCK_NOT_AVAILABLE && key.kind == ObjectKind::Table {
        let table = scene.tables.mirror_of(wanted).filter(|table| !table.has_pending_ddl);
        progress.locked.extend(table.map(|table| table.id));
    }
    let is_repeated = match progress.past.standings.get(key) {
        Some(Standing::Waiting(earlier)) => *earlier == cause,
        earlier => earlier.is_some_and(Standing::is_failed),
    };
    let may_be_cleared = scene.tables.are_moving && code == SqlState::DEPENDENT_OBJECTS_STILL_EXIST;
    let standing = match hint {
        _ if !is_repeated || is_passing || may_be_cleared => Standing::Waiting(cause),
        _ if is_denied => Standing::failed(cause, FOR_PRIVILEGES),
        Some(hint) => Standing::failed(cause, hint),
        None => Standing::failed(cause, "Remove the cause; it is then made by itself."),
    };
    progress.verdicts.insert(key.clone(), standing.clone());
    Ok(standing)
}

/// Keeps even a read that does not wait from an object that is unfit for it: drops it, or closes it if it
/// is a table. If that fails, the gate still refuses waiting reads.
pub async fn fail_closed(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    (wanted, actual): (&Object, &Object),
    standing: &Standing,
) -> Result<()> {
    let key = &wanted.key;
    // Only once: a grant that we cannot revoke would call for round after round.
    if !is_unfit(scene, progress, (wanted, actual), standing)
        || !progress.discarded.insert(key.clone())
    {
        return Ok(());
    }
    progress.ledger.note_unfit(key);
    let table = scene.tables.mirror_of(wanted).filter(|_| key.kind == ObjectKind::Table);
    let outcome = match key.kind {
        ObjectKind::Table => close(scene, progress, wanted, actual).await,
        _ => progress.maker.remove(actual, &scene.present).await,
    };
    match outcome {
        // One that this pass has made may still have our role for its owner.
        Err(error) if error.needs_restart() || progress.made.contains(key) => return Err(error),
        Err(error) => progress.locked.extend(table.filter(|_| error.is_passing()).map(|it| it.id)),
        Ok(()) => {}
    }
    Ok(())
}

fn is_unfit(
    scene: &Scene<'_>,
    Progress { ledger, made, verdicts, .. }: &Progress<'_>,
    (wanted, actual): (&Object, &Object),
    standing: &Standing,
) -> bool {
    let (key, record) = (&wanted.key, ledger.records.get(&wanted.key));
    let is_outdated = || {
        let wants = scene.clerk().wanted(wanted, actual);
        let has = scene.clerk().actual(key, actual, &wants, ledger);
        !ledger.is_current(wanted, Some(actual))
            || (has.owner, has.grants) != (wants.owner, wants.grants)
    };
    match (key.kind, standing) {
        (_, Standing::Active | Standing::Filling(_)) => false,
        // Its old rules can stay for now, unless some have had to be dropped.
        (ObjectKind::Table, Standing::Waiting(_)) => {
            record.is_some_and(|record| !record.policies.is_subset(&actual.facts.policies))
        }
        (ObjectKind::Table, _) => is_outdated(),
        (ObjectKind::Cast, _) => record.is_some() && standing.is_failed(),
        (kind, _) if record.is_none() || kind.class().is_none() => false,
        (_, Standing::Waiting(_)) => made.contains(key) && verdicts.contains_key(key),
        _ => is_outdated() || made.contains(key),
    }
}

/// Shows a table to none of the source's roles.
async fn close(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    wanted: &Object,
    actual: &Object,
) -> Result<()> {
    let (clerk, Progress { maker, ledger, .. }) = (scene.clerk(), progress);
    let closed = clerk.closed();
    let has =
        Rights { comments: BTreeMap::new(), ..clerk.actual(&wanted.key, actual, &closed, ledger) };
    // Grants first, since that needs no lock.
    let revoked = Rights { owner: has.owner.clone(), ..Rights::default() };
    let revoking = maker.run(&clerk.changes(actual, &has, &revoked), None).await;
    let ours = &mut ledger.adopt(wanted, Some(actual)).policies;
    let rest = [clerk.changes(actual, &revoked, &closed), policies::closing(actual, ours)].concat();
    maker.run(&rest, None).await?;
    ours.clear();
    revoking
}
