//! What the engine tells an operator.

use std::time::Duration;

use super::{Columns, Distribution, Fitness};
use crate::control::{ApplyOrder, Timing};
use crate::freshness::{Fix, REMOVE_THE_CAUSE, TableState};
use crate::pg::{Lsn, TableName};

/// The instance, its sets and its tables, from one look at them.
pub struct Report {
    pub status: Status,
    pub sets: Vec<SetStatus>,
    /// By their names on the source.
    pub tables: Vec<TableStatus>,
}

/// The instance as a whole.
#[derive(Clone, Debug)]
pub struct Status {
    /// False after STOP SYNC.
    pub started: bool,
    /// The name of this instance's slot and publication on the source.
    pub slot: String,
    /// Why changes are not flowing from the source, if they are not.
    pub interruption: Option<String>,
    pub captured: Option<Lsn>,
    /// The source may release its WAL below this position.
    pub acknowledged: Option<Lsn>,
    /// The greatest lag of an Active table.
    pub lag: Duration,
    pub retained_wal_bytes: u64,
    pub spool_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum SetState {
    /// Some of its tables are loading.
    Configuring,
    Active,
    Inactive,
}

#[derive(Clone, Debug)]
pub struct SetStatus {
    pub name: String,
    pub state: SetState,
    pub started: bool,
    pub apply_order: ApplyOrder,
    /// `origin = 'none'`.
    pub local_only: bool,
    pub timing: Timing,
    pub tables: usize,
    /// The greatest lag of its Active tables.
    pub lag: Duration,
    pub fitness: Fitness,
}

#[derive(Clone, Debug)]
pub struct TableStatus {
    pub source: TableName,
    pub target: TableName,
    pub set: String,
    pub state: TableState,
    pub key: Vec<String>,
    pub history: Option<TableName>,
    pub full_refresh: bool,
    pub columns: Columns,
    pub condition: Option<String>,
    pub distribution: Option<Distribution>,
    /// Every source commit below this position is visible in the table.
    pub applied: Option<Lsn>,
    /// Known for an Active table.
    pub lag: Option<Duration>,
    pub load: Option<LoadProgress>,
    /// Why the table is in Error.
    pub error: Option<String>,
    /// What delays a Loading or Active table.
    pub waiting_for: Option<String>,
    pub fitness: Fitness,
    pub fix: Option<Fix>,
}

#[derive(Clone, Copy, Debug)]
pub struct LoadProgress {
    pub rows: u64,
    /// `None` if the source table was never analyzed.
    pub estimated_rows: Option<u64>,
}

/// A table of the source, synchronized or not.
#[derive(Clone, Debug)]
pub struct SourceTable {
    pub name: TableName,
    /// `None` if the table was never analyzed.
    pub estimated_rows: Option<u64>,
    pub estimated_bytes: Option<u64>,
    /// How many of it and its parts are not empty and were never analyzed. Their rows are a guess.
    pub unanalyzed: u64,
    /// The set that it is in.
    pub set: Option<String>,
    /// Why it cannot be added as it is.
    pub unfit: Option<String>,
    /// The options of ADD TABLE, each of which would let an unfit table in.
    pub fit_with: Vec<&'static str>,
}

/// What a command has done.
#[derive(Debug, Default)]
pub struct Done {
    /// The tables that it has changed, parts included.
    pub count: usize,
    pub warnings: Vec<String>,
}

impl From<usize> for Done {
    fn from(count: usize) -> Self {
        Self { count, warnings: Vec::new() }
    }
}

/// Something that needs an operator.
#[derive(Clone, Debug)]
pub struct Problem {
    pub kind: ProblemKind,
    /// `None` for the instance as a whole.
    pub table: Option<TableName>,
    pub cause: String,
    pub remedy: String,
    pub fix: Option<Fix>,
}

impl Problem {
    /// One that no single command mends.
    pub fn new(kind: ProblemKind, table: Option<TableName>, cause: String, remedy: String) -> Self {
        Self { kind, table, cause, remedy, fix: None }
    }

    pub fn interruption(cause: String) -> Self {
        Self::new(ProblemKind::Interruption, None, cause, REMOVE_THE_CAUSE.into())
    }

    pub fn by_urgency(problems: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut problems = Vec::from_iter(problems);
        problems.sort_by(|a, b| (a.kind, &a.table).cmp(&(b.kind, &b.table)));
        problems
    }
}

/// From the most urgent to the least. SHOW PROBLEMS and the metric have these names.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    Interruption,
    NoTriggers,
    TableError,
    ObjectError,
    BlockedTable,
    RowSecurity,
    Locale,
    Setting,
    Failover,
    SkippedTable,
    MissingIndex,
    MissingCheck,
    OldTriggers,
}

/// Our sessions have only `pg_catalog` on their path, so such a function would fail every write.
pub const CREATE_WHAT_IT_LACKS: &str = "On the target, create what it lacks as the source has it (a function must not rely on search_path)";

/// For a table whose creation the target has rejected in its own words, which have no hint.
pub fn remedy_for_rejected(name: &TableName) -> String {
    format!(
        "{CREATE_WHAT_IT_LACKS}. Then, if Freshgate is running, on its console: ADD TABLE IF NOT EXISTS {name};"
    )
}
