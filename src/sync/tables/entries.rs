//! What the gate is told of a table.

use crate::control::Timing;
use crate::freshness::{Fix, Pace, TableEntry, TableId, TableState};
use crate::pg::as_typed;
use crate::sync::model::{Registry, Table};

/// Its own entry, and one for the children that it lacks.
/// `early_cycles` says whether a waiting read starts an interval set's cycle.
pub fn of(
    registry: &Registry,
    id: TableId,
    early_cycles: bool,
) -> [(TableId, Option<TableEntry>); 2] {
    let entry = entry(registry, id, early_cycles);
    let lack = registry.tables.get(&id).and_then(Table::lack);
    let missing = entry.as_ref().zip(lack).map(|(entry, lack)| TableEntry {
        state: TableState::Error,
        is_dropped: true,
        missing_from: Some(id),
        cause: Some(lack.into()),
        ..entry.clone()
    });
    [(TableId(-id.0), missing), (id, entry)]
}

fn entry(registry: &Registry, id: TableId, early_cycles: bool) -> Option<TableEntry> {
    let table = registry.tables.get(&id)?;
    let Table { set, definition, .. } = table;
    let (released, name) = (registry.sets[set].released, as_typed(set));
    let (pace, schedule) = match &registry.sets[set].timing {
        Timing::Continuous if definition.full_refresh => {
            (Pace::OnDemand, Some("it is being refreshed in full".into()))
        }
        Timing::Continuous => (Pace::Continuous, None),
        Timing::Interval(_) if early_cycles => (Pace::OnDemand, None),
        Timing::Interval(every) => (
            Pace::Until(released),
            Some(format!(
                "its set {name} moves only once in {}",
                humantime::format_duration(*every)
            )),
        ),
        Timing::Event(event) => (
            Pace::Until(released),
            Some(format!("its set {name} moves only on its event: POST EVENT {}", as_typed(event))),
        ),
    };
    let schedule = schedule.filter(|_| table.state() == TableState::Active);
    let cause = table.life.error().map(str::to_owned).or_else(|| table.waiting_for()).or(schedule);
    let event = registry.sets[set].timing.event().filter(|_| table.state() == TableState::Active);
    let fix = table.blocker().map(Fix::EndBlocker);
    let fix = fix.or_else(|| event.map(|event| Fix::PostEvent(event.into())));
    let is_verbatim = pace == Pace::Continuous
        && !registry.sets[set].local_only
        && !definition.is_filtered()
        && !definition.keeps_rows
        && definition.distribution.is_none()
        && definition.has_mirror();
    Some(TableEntry {
        pace,
        is_verbatim,
        is_distributed: definition.distribution.is_some(),
        history: definition.history.as_ref().map(|history| history.name.clone()),
        source: definition.shape.name.clone(),
        is_dropped: table.is_dropped(),
        stopped_set: (!registry.sets[set].started).then(|| set.to_string()),
        cause,
        fix,
        ..TableEntry::new(definition.target.clone(), table.target_oid, table.state())
    })
}
