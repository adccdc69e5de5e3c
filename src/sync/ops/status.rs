//! The engine's answers to SHOW.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::control::{Instance, SetRecord};
use crate::freshness::{Progress, TableState};
use crate::pg::Lsn;
use crate::sync::model::{LoadProgress, SetState, SetStatus, Status, Table, TableStatus};
use crate::sync::shared::Shared;
use crate::sync::tables::View;

pub fn instance(shared: &Shared) -> Status {
    let Instance { started, acknowledged, .. } = shared.tables.instance();
    Status {
        started,
        slot: shared.source_name(),
        interruption: shared.interruption(),
        captured: known(shared.tables.read(|view| view.captured)),
        acknowledged: known(acknowledged),
        lag: summarize(shared, |_| true).lag,
        retained_wal_bytes: shared.retained_wal_bytes.load(Relaxed),
        spool_bytes: shared.spool.disk_bytes(),
    }
}

pub fn sets(shared: &Shared) -> Vec<SetStatus> {
    let status = |(name, set): (Arc<str>, SetRecord)| {
        let SetRecord { started, apply_order, local_only, timing, .. } = set;
        let Summary { tables, is_loading, lag } = summarize(shared, |table| table.set == name);
        let state = match (is_loading, started) {
            (true, _) => SetState::Configuring,
            (false, true) => SetState::Active,
            (false, false) => SetState::Inactive,
        };
        SetStatus {
            name: name.to_string(),
            state,
            started,
            apply_order,
            local_only,
            timing,
            tables,
            lag,
        }
    };
    shared.tables.registry(|registry| registry.sets.clone()).into_iter().map(status).collect()
}

/// By their names on the source. Apply has to wait while this goes over them.
pub fn tables(shared: &Shared) -> Vec<TableStatus> {
    let status = |view: View<'_>, table @ Table { definition, load, .. }: &Table| {
        let progress = progress(shared, table);
        let floor =
            if definition.full_refresh { Lsn::ZERO } else { view.registry.instance.acknowledged };
        let stored = table.cursor.position.max(floor);
        let interruption = || view.interruption.filter(|_| table.is_enabled()).map(str::to_owned);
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
            waiting_for: table.waiting_for().or_else(interruption),
        }
    };
    let mut tables =
        shared.tables.read(|view| Vec::from_iter(view.registry.all().map(|it| status(view, it))));
    tables.sort_by(|a, b| a.source.cmp(&b.source));
    tables
}

fn known(position: Lsn) -> Option<Lsn> {
    Some(position).filter(|position| *position != Lsn::ZERO)
}

#[derive(Default)]
struct Summary {
    tables: usize,
    is_loading: bool,
    /// The greatest of an Active table.
    lag: Duration,
}

fn summarize(shared: &Shared, counts: impl Fn(&&Table) -> bool) -> Summary {
    let add = |sum: Summary, table: &Table| Summary {
        tables: sum.tables + 1,
        is_loading: sum.is_loading || table.state() == TableState::Loading,
        lag: progress(shared, table).map_or(sum.lag, |progress| progress.lag.max(sum.lag)),
    };
    shared.tables.registry(|registry| registry.all().filter(counts).fold(Summary::default(), add))
}

fn progress(shared: &Shared, table: &Table) -> Option<Progress> {
    shared.feed.gate().progress(table.id).filter(|_| table.state() == TableState::Active)
}
