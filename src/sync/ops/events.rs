//! POST EVENT.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::control::SetRecord;
use crate::pg::{Lsn, as_typed};
use crate::sync::model::{Result, SyncError};
use crate::sync::shared::Shared;
use crate::sync::tables::View;

/// How long the command waits for the source, and then for the cycles to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// Has the sets that wait for `event` apply all that the source has committed by now. Returns
/// a warning for whatever has not.
pub async fn post(shared: &Shared, event: &str) -> Result<Vec<String>> {
    // No listing shows the spaces around a name.
    let event = event.trim();
    let sets: Vec<Arc<str>> = shared.tables.registry(|registry| {
        let waits_for_it = |set: &SetRecord| {
            set.timing.event().is_some_and(|it| it.trim().eq_ignore_ascii_case(event))
        };
        let sets = registry.sets.iter().filter(|(_, set)| waits_for_it(set));
        sets.map(|(name, _)| Arc::clone(name)).collect()
    });
    if sets.is_empty() {
        let message = format!("no replication set waits for the event {}", as_typed(event));
        let hint = "SHOW SETS lists each set's event.";
        return Err(SyncError::refused(SqlState::UNDEFINED_OBJECT, message, hint));
    }
    let Some(fence) = shared.feed.until_captured(PATIENCE).await else {
        return Err(SyncError::later(
            "the event was not posted: the source's latest commits have not arrived",
        ));
    };
    shared.tables.timed().post(&sets, fence);
    let is_stopped = |view: View<'_>, name: &str| {
        !view.registry.instance.started
            || view.registry.sets.get(name).is_none_or(|set| !set.started)
    };
    let ended = shared.tables.until(|view| {
        let is_stored =
            |name: &str| view.registry.sets.get(name).is_none_or(|set| fence <= set.released);
        sets.iter()
            .all(|name| is_stopped(view, name) && is_stored(name) || has_reached(view, name, fence))
    });
    let _ = tokio::time::timeout(PATIENCE, ended).await;

    let warnings = shared.tables.read(|view| {
        let warning = |name: &Arc<str>| match is_stopped(view, name) {
            true => {
                format!("the set {} is stopped; its cycle runs when it is started", as_typed(name))
            }
            false => format!("the cycle of the set {} is still running", as_typed(name)),
        };
        let is_done = |name: &str| !is_stopped(view, name) && has_reached(view, name, fence);
        let broken =
            view.registry.all().filter(|it| it.life.error().is_some() && sets.contains(&it.set));
        let broken =
            broken.map(|it| format!("table {} is in Error, and gets no changes", it.shape().name));
        sets.iter().filter(|name| !is_done(name)).map(warning).chain(broken).collect()
    });
    Ok(warnings)
}

fn has_reached(view: View<'_>, name: &str, fence: Lsn) -> bool {
    let registry = view.registry;
    let Some(set) = registry.sets.get(name) else { return true };
    let is_behind = |id| {
        let is_released =
            view.backlog.pending(id).is_some_and(|oldest| oldest.position < set.released);
        is_released && registry.may_apply(id) && *registry.tables[&id].set == *name
    };
    fence <= set.released
        && set.released <= view.captured
        && !view.backlog.tables().any(is_behind)
        && registry.refreshed().all(|table| *table.set != *name || table.cursor.position >= fence)
}
