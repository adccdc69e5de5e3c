//! The engine's metrics: what each means, and those that are read off its state for a scrape.

use metrics::gauge;
use strum::{VariantArray, VariantNames};

use crate::control::Timing;
use crate::freshness::TableState;
use crate::sync::model::{Problem, ProblemKind, Report, SetState, bytes};
use crate::sync::shared::Shared;

const GAUGES: &[(&str, &str)] = &[
    ("freshgate_lag_seconds", "The greatest lag of an Active table."),
    ("freshgate_set_lag_seconds", "The greatest lag in a started set, by the set's timing."),
    ("freshgate_sync_started", "1, or 0 after STOP SYNC."),
    ("freshgate_sync_connected", "1 while changes flow from the source."),
    ("freshgate_spool_bytes", "Changes that wait on disk."),
    ("freshgate_spool_limit_bytes", "The size of the spool at which a table goes to Error."),
    ("freshgate_retained_wal_bytes", "WAL that the source keeps for our slot."),
    ("freshgate_retained_wal_limit_bytes", "The retained WAL at which tables go to Error."),
    ("freshgate_tables", "Synchronized tables, by state."),
    ("freshgate_sets", "Replication sets, by state."),
    ("freshgate_problems", "Rows of SHOW PROBLEMS, by kind."),
    ("freshgate_loading_rows", "Rows copied so far for the tables that are Loading."),
    ("freshgate_loading_estimated_rows", "Rows expected for the tables that are Loading."),
];

const COUNTERS: &[(&str, &str)] = &[
    ("freshgate_applied_rows_total", "Row changes applied to the target."),
    (
        "freshgate_apply_retries_total",
        "Batches that failed for a passing cause, to be tried again.",
    ),
    ("freshgate_early_writes_total", "Batches that were written in part before their turn."),
    (
        "freshgate_early_rollbacks_total",
        "Times that such rows were rolled back, to be written in their turn.",
    ),
    ("freshgate_loaded_rows_total", "Rows copied by loads."),
    ("freshgate_load_retries_total", "Loads that failed for a passing cause, to be tried again."),
    ("freshgate_load_failures_total", "Loads that put a table in Error."),
    ("freshgate_sync_restarts_total", "Times that the engine started over after a failure."),
    ("freshgate_fence_probes_total", "Times that the source was asked for its position."),
    ("freshgate_fence_flushes_total", "Times that a fence made the source flush its WAL."),
];

const HISTOGRAMS: &[(&str, &str)] = &[
    ("freshgate_apply_seconds", "How long a batch took to be written and committed."),
    ("freshgate_load_seconds", "How long a finished load or full refresh took."),
    ("freshgate_fence_probe_seconds", "How long the source took to tell its position."),
];

/// Sets the gauges. Call it for each scrape. Only the leader knows the sets.
pub fn export_metrics(Report { status, sets, tables }: &Report, problems: &[Problem]) {
    declare();
    gauge!("freshgate_lag_seconds").set(status.lag);
    gauge!("freshgate_sync_started").set(u8::from(status.started));
    gauge!("freshgate_sync_connected").set(u8::from(status.interruption.is_none()));
    gauge!("freshgate_spool_bytes").set(status.spool_bytes as f64);
    gauge!("freshgate_retained_wal_bytes").set(status.retained_wal_bytes as f64);
    for &state in TableState::VARIANTS {
        let count = tables.iter().filter(|table| table.state == state).count();
        gauge!("freshgate_tables", "state" => state.to_string().to_lowercase()).set(count as f64);
    }
    for &state in SetState::VARIANTS {
        let count = sets.iter().filter(|set| set.state == state).count();
        gauge!("freshgate_sets", "state" => state.to_string().to_lowercase()).set(count as f64);
    }
    for &kind in ProblemKind::VARIANTS {
        let count = problems.iter().filter(|problem| problem.kind == kind).count();
        gauge!("freshgate_problems", "kind" => kind.to_string()).set(count as f64);
    }
    for &timing in Timing::VARIANTS {
        let started = sets.iter().filter(|set| set.started);
        let lags = started.filter(|set| set.timing.to_string() == timing).map(|set| set.lag);
        gauge!("freshgate_set_lag_seconds", "timing" => timing).set(lags.max().unwrap_or_default());
    }
    let loads = || tables.iter().filter_map(|table| table.load);
    gauge!("freshgate_loading_rows").set(loads().map(|load| load.rows).sum::<u64>() as f64);
    // An estimate may be missing, or too low.
    let expected = loads().map(|load| load.estimated_rows.unwrap_or(0).max(load.rows));
    gauge!("freshgate_loading_estimated_rows").set(expected.fold(0, u64::saturating_add) as f64);
}

/// Shows counters and histograms at zero before their first event, which `increase()` would miss.
fn declare() {
    for (name, meaning) in GAUGES {
        metrics::describe_gauge!(*name, *meaning);
    }
    for (name, meaning) in COUNTERS {
        metrics::describe_counter!(*name, *meaning);
        metrics::counter!(*name).increment(0);
    }
    for (name, meaning) in HISTOGRAMS {
        metrics::describe_histogram!(*name, *meaning);
        drop(metrics::histogram!(*name));
    }
}

/// Sets the gauge of a limit that a reload can change.
pub fn export_limits(shared: &Shared) {
    let limit = bytes(*shared.settings.max_spool_megabytes.get());
    metrics::gauge!("freshgate_spool_limit_bytes").set(limit as f64);
}
