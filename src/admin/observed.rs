//! The state as a node without an engine sees it in its gate.

use crate::freshness::{Gate, Progress, TableEntry, TableState};
use crate::pg::Lsn;
use crate::sync::{
    Columns, Fitness, Health, Problem, ProblemKind, Report, Status, TableStatus, Watcher,
};

/// It has no sets.
pub fn report(gate: &Gate) -> Report {
    let overview = gate.overview();
    let interruption = overview.interruption.as_deref();
    let mut tables = Vec::from_iter(overview.tables.iter().map(|it| table(it, interruption)));
    tables.sort_by(|a, b| a.source.cmp(&b.source));
    let is_stopped = |(entry, _): &(TableEntry, Progress)| entry.stopped_set.is_some();
    let status = Status {
        started: overview.running
            && (overview.tables.is_empty() || !overview.tables.iter().all(is_stopped)),
        slot: String::new(),
        captured: Some(overview.captured).filter(|position| *position != Lsn::ZERO),
        interruption: overview.interruption,
        acknowledged: None,
        lag: tables.iter().filter_map(|table| table.lag).max().unwrap_or_default(),
        retained_wal_bytes: 0,
        spool_bytes: 0,
    };
    Report { status, sets: Vec::new(), tables }
}

/// Those of a replica that PostgreSQL keeps.
pub fn problems(gate: &Gate, findings: &Watcher) -> Vec<Problem> {
    let overview = gate.overview();
    let interruption = overview.interruption.map(Problem::interruption);
    let broken = overview.tables.into_iter().filter(|(entry, _)| entry.state == TableState::Error);
    let broken = broken.map(|(entry, _)| Problem {
        kind: ProblemKind::TableError,
        table: Some(entry.source),
        cause: entry.cause.unwrap_or_default(),
        remedy: entry.remedy.unwrap_or_default(),
        fix: None,
    });
    Problem::by_urgency(interruption.into_iter().chain(broken).chain(findings.problems()))
}

fn table((entry, progress): &(TableEntry, Progress), interruption: Option<&str>) -> TableStatus {
    let progress = Some(progress).filter(|_| entry.state == TableState::Active);
    let is_stalled = entry.stopped_set.is_some() || entry.state == TableState::Loading;
    let stop = || Fitness { health: Health::Stopped, cause: entry.cause.clone() };
    let troubles = (entry.stopped_set.iter().map(|_| stop()))
        .chain(interruption.map(|cause| Fitness::new(Health::Interrupted, cause)));
    TableStatus {
        source: entry.source.clone(),
        target: entry.target.clone(),
        set: String::new(),
        state: entry.state,
        key: Vec::new(),
        history: entry.history.clone(),
        columns: Columns::All,
        condition: None,
        distribution: None,
        full_refresh: false,
        applied: progress
            .map(|progress| progress.watermark)
            .filter(|position| *position != Lsn::ZERO),
        lag: progress.map(|progress| progress.lag),
        load: None,
        error: entry.cause.clone().filter(|_| entry.state == TableState::Error),
        waiting_for: entry.cause.clone().filter(|_| is_stalled),
        fitness: Fitness::worst(troubles.chain([entry.state.into()])),
        fix: None,
    }
}
