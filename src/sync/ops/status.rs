//! The engine's answers to SHOW.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::control::{Instance, SetRecord};
use crate::freshness::{Progress, TableState};
use crate::pg::Lsn;
use crate::sync::model::{
    Fitness, LoadProgress, Registry, Report, SetState, SetStatus, Status, Table, TableStatus,
};
use crate::sync::shared::Shared;

/// Apply has to wait while this goes over the tables.
pub fn report(shared: &Shared) -> Report {
    let interruption = shared.interruption();
    let (mut tables, sets) = shared.tables.registry(|registry| {
        let interruption = interruption.as_deref();
        let each = registry.all().map(|it| table(shared, registry, it, interruption));
        let tables = Vec::from_iter(each);
        let sets = sets(registry, &tables, interruption);
        (tables, sets)
    });
    tables.sort_by(|a, b| a.source.cmp(&b.source));
    let lag = sets.iter().map(|set| set.lag).max().unwrap_or_default();
    Report { status: status(shared, interruption, lag), sets, tables }
}

/// The first part of a [`report`], at a fraction of the cost.
pub fn instance(shared: &Shared) -> Status {
    let lags = |it: &Registry| it.all().filter_map(|it| Some(progress(shared, it)?.lag)).max();
    status(shared, shared.interruption(), shared.tables.registry(lags).unwrap_or_default())
}

fn status(shared: &Shared, interruption: Option<String>, lag: Duration) -> Status {
    let Instance { started, acknowledged, .. } = shared.tables.instance();
    Status {
        started,
        slot: shared.source_name(),
        interruption,
        captured: known(shared.tables.read(|view| view.captured)),
        acknowledged: known(acknowledged),
        lag,
        retained_wal_bytes: shared.retained_wal_bytes.load(Relaxed),
        spool_bytes: shared.spool.disk_bytes(),
    }
}

fn sets(registry: &Registry, tables: &[TableStatus], interruption: Option<&str>) -> Vec<SetStatus> {
    let mut members = BTreeMap::<&str, Vec<&TableStatus>>::new();
    tables.iter().for_each(|table| members.entry(&table.set).or_default().push(table));
    let status = |(name, set): (&Arc<str>, &SetRecord)| {
        let SetRecord { started, apply_order, local_only, timing, .. } = set.clone();
        let tables = members.remove(&**name).unwrap_or_default();
        let state = match (tables.iter().any(|it| it.state == TableState::Loading), started) {
            (true, _) => SetState::Configuring,
            (false, true) => SetState::Active,
            (false, false) => SetState::Inactive,
        };
        let fitnesses = tables.iter().map(|table| (&table.source, &table.fitness));
        SetStatus {
            name: name.to_string(),
            state,
            started,
            apply_order,
            local_only,
            timing,
            tables: tables.len(),
            lag: tables.iter().filter_map(|table| table.lag).max().unwrap_or_default(),
            fitness: Fitness::of_set(registry, name, interruption, fitnesses),
        }
    };
    registry.sets.iter().map(status).collect()
}

fn table(
    shared: &Shared,
    registry: &Registry,
    table @ Table { definition, load, .. }: &Table,
    interruption: Option<&str>,
) -> TableStatus {
    let progress = progress(shared, table);
    let floor = if definition.full_refresh { Lsn::ZERO } else { registry.instance.acknowledged };
    let stored = table.cursor.position.max(floor);
    let interrupted = || interruption.filter(|_| table.is_enabled()).map(str::to_owned);
    TableStatus {
        source: definition.shape.name.clone(),
        target: definition.target.clone(),
        set: table.set.to_string(),
        state: table.state(),
        key: definition.key.columns.clone(),
        history: definition.history.as_ref().map(|history| history.name.clone()),
        full_refresh: definition.full_refresh,
        columns: definition.filter.columns.clone(),
        condition: definition.filter.condition.as_ref().map(ToString::to_string),
        distribution: definition.distribution.clone(),
        applied: progress.and_then(|progress| known(progress.watermark.max(stored))),
        lag: progress.map(|progress| progress.lag),
        load: table.is_loading().then(|| LoadProgress {
            rows: load.rows.load(Relaxed),
            estimated_rows: load.estimated_rows,
        }),
        error: table.life.error().map(str::to_owned),
        waiting_for: table.waiting_for().or_else(interrupted),
        fitness: Fitness::of_table(registry, table, interruption),
        fix: registry.fix_for(table),
    }
}

fn known(position: Lsn) -> Option<Lsn> {
    Some(position).filter(|position| *position != Lsn::ZERO)
}

fn progress(shared: &Shared, table: &Table) -> Option<Progress> {
    shared.feed.gate().progress(table.id).filter(|_| table.state() == TableState::Active)
}
