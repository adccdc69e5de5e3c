//! Carries out the remedy for a failure in the work on tables.

use std::time::Duration;

use super::{removal, renaming};
use crate::sync::model::{Kind, Remedy, Reset, Result, SyncError, TableEpoch, backoff};
use crate::sync::shared::Shared;

/// How long a drop that had to wait for a lock pauses.
const DROP_PAUSE: Duration = Duration::from_secs(2);

/// Returns how long to pause before whatever is left of the work is tried again.
pub async fn recover(
    shared: &Shared,
    error: SyncError,
    blamed: &[TableEpoch],
    attempts: u32,
) -> Result<Duration> {
    let cause = error.to_string();
    match error.remedy() {
        Remedy::Restart => return Err(error),
        Remedy::Nothing => {}
        Remedy::Retry => match (&error, blamed) {
            (SyncError::NameInUse(name, owner), [table])
                if renaming::make_way(shared, *table, name, *owner).await? => {}
            _ => return Ok(backoff(attempts)),
        },
        Remedy::RetryCarefully => shared.tables.batches().be_careful(blamed.iter().map(|it| it.0)),
        Remedy::Reload => reload_or_fail(shared, blamed, &cause).await?,
        Remedy::MendGap => mend_gap(shared, blamed, &cause).await?,
        Remedy::Regroup => regroup(shared, blamed).await?,
        Remedy::Forget => return forget_dropped(shared, blamed).await,
        Remedy::GiveUp => shared.tables.fail(blamed, &cause).await?,
    }
    Ok(Duration::ZERO)
}

/// Has tables loaded again that the stream cannot bring up to date, if that is allowed.
pub async fn reload_or_fail(shared: &Shared, blamed: &[TableEpoch], cause: &str) -> Result<()> {
    if shared.settings.auto_reload {
        return reload(shared, blamed, cause).await;
    }
    shared.tables.fail(blamed, &format!("it needs a reload, and auto_reload is off: {cause}")).await
}

/// The same for tables that have a gap.
pub async fn mend_gap(shared: &Shared, blamed: &[TableEpoch], cause: &str) -> Result<()> {
    match shared.settings.reload_after_gap {
        true => reload(shared, blamed, cause).await,
        false => shared.tables.fail(blamed, cause).await,
    }
}

async fn reload(shared: &Shared, blamed: &[TableEpoch], cause: &str) -> Result<()> {
    let tables = &shared.tables;
    let (kept, others): (Vec<_>, Vec<_>) = blamed.iter().partition(|(id, _)| {
        tables.read(|view| view.two_way.contains(id))
            || tables.get(*id).is_some_and(|it| it.definition.keeps_rows)
    });
    let refusal =
        format!("it needs a reload, which would replace rows that were never copied: {cause}");
    tables.fail(&kept, &refusal).await?;
    if !others.is_empty() {
        tracing::info!(tables = ?tables.names(others.iter().map(|it| it.0)), ?cause, "reloading");
    }
    tables.reset_current(&others, Reset::Load { must_copy: true }).await
}

/// Has parents loaded again whose children have changed. A partitioned one has no rows to copy.
pub async fn regroup(shared: &Shared, parents: &[TableEpoch]) -> Result<()> {
    let (with_rows, without): (Vec<_>, Vec<_>) = parents.iter().partition(|(id, _)| {
        shared.tables.get(*id).is_some_and(|table| table.shape().kind == Kind::Table)
    });
    reload_or_fail(shared, &with_rows, &SyncError::Regrouped.to_string()).await?;
    shared.tables.reset_current(&without, Reset::Load { must_copy: true }).await
}

/// Drops partitions or inheritance children that the source has dropped.
async fn forget_dropped(shared: &Shared, parts: &[TableEpoch]) -> Result<Duration> {
    let ids = shared.tables.registry(|it| it.with_descendants(parts.iter().map(|(id, _)| *id)));
    let tables = shared.tables.names(ids.iter().copied());
    match removal::delete(shared, &ids, true).await {
        Ok(()) => tracing::info!(?tables, "dropped, as on the source"),
        Err(error) if error.needs_restart() => return Err(error),
        Err(error) if error.is_passing() => return Ok(DROP_PAUSE),
        Err(error) => {
            shared.tables.fail(parts, &format!("it was dropped on the source, but {error}")).await?
        }
    }
    Ok(Duration::ZERO)
}
