//! POST EVENT.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::control::Timing;
use crate::pg::{Lsn, as_typed};
use crate::sync::cycles::refreshed_in;
use crate::sync::error::SyncError;
use crate::sync::report::Outcome;
use crate::sync::shared::Shared;
use crate::sync::state::State;

/// How long the command waits for the source, and then for the cycles to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// Has the sets that wait for `event` apply all that the source has committed by now.
pub async fn post_event(shared: &Shared, event: &str) -> Result<Outcome, SyncError> {
    let sets: Vec<Arc<str>> = {
        let waits_for_it = |timing: &Timing| matches!(timing, Timing::Event(name) if name.eq_ignore_ascii_case(event));
        shared
            .state()
            .registry
            .sets
            .iter()
            .filter(|(_, set)| waits_for_it(&set.timing))
            .map(|(name, _)| Arc::clone(name))
            .collect()
    };
    if sets.is_empty() {
        let message = format!("no replication set waits for the event {}", as_typed(event));
        return Err(SyncError::refused(
            SqlState::UNDEFINED_OBJECT,
            message,
            "SHOW SETS lists each set's event.",
        ));
    }
    let Some(fence) = shared.feed.until_captured(PATIENCE).await else {
        return Err(SyncError::Later(
            "the event was not posted: the source's latest commits have not arrived".into(),
        ));
    };
    {
        let state = &mut *shared.state();
        for name in &sets {
            let cycle = state.cycles.entry(Arc::clone(name)).or_default();
            cycle.wanted = cycle.wanted.max(fence);
        }
        state.cycle_wanted.notify_one();
    }
    let is_stopped = |state: &State, name: &str| {
        !state.registry.instance.started
            || state.registry.sets.get(name).is_none_or(|set| !set.started)
    };
    let ended = shared.until(|state| {
        let is_stored =
            |name: &str| state.registry.sets.get(name).is_none_or(|set| fence <= set.released);
        sets.iter().all(|name| {
            is_stopped(state, name) && is_stored(name) || has_reached(state, name, fence)
        })
    });
    let _ = tokio::time::timeout(PATIENCE, ended).await;

    let state = shared.state();
    let warning = |name: &Arc<str>| match is_stopped(&state, name) {
        true => format!("the set {} is stopped; its cycle runs when it is started", as_typed(name)),
        false => format!("the cycle of the set {} is still running", as_typed(name)),
    };
    let unfinished = sets.iter().filter(|name| !has_reached(&state, name, fence));
    Ok(Outcome { tables: Vec::new(), warnings: unfinished.map(warning).collect() })
}

fn has_reached(state: &State, name: &str, fence: Lsn) -> bool {
    let registry = &state.registry;
    let Some(set) = registry.sets.get(name) else { return true };
    let is_behind = |id| {
        let is_released =
            state.backlog.pending(id).is_some_and(|hold| hold.position < set.released);
        is_released && registry.may_apply(id) && *registry.tables[&id].record.set == *name
    };
    fence <= set.released
        && set.released <= state.captured
        && !state.backlog.tables().any(is_behind)
        && refreshed_in(registry, name).all(|(_, table)| table.record.cursor.position >= fence)
}
