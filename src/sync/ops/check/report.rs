//! What `freshgate check` has found so far.

use crate::pg::Diagnostic;
use crate::sync::findings::Survival;
use crate::sync::model::{Problem, Result, SyncError};

/// What the check found, each with its fix as the hint.
#[derive(Debug, Default)]
pub struct Report {
    /// These keep Freshgate from starting, or from synchronizing a table that is named outright.
    pub problems: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// The tables of `--tables` that are synchronized or can be.
    pub fit_tables: usize,
    /// The warnings that are of differences between the servers which change answers.
    pub differences: usize,
    /// Those that are of tables, indexes and checks which the target does not get.
    pub left_out: usize,
    /// Whether a failover of the source would be survived.
    pub failover: Survival,
    /// How many the target has, if it is a Citus cluster.
    pub workers: Option<usize>,
}

impl Report {
    /// A failure is a problem like any other, and the check goes on.
    pub(super) fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error.into())).ok()
    }

    pub(super) fn add(&mut self, is_problem: bool, finding: Diagnostic) {
        if is_problem { &mut self.problems } else { &mut self.warnings }.push(finding);
    }

    pub(super) fn warn_of(&mut self, problems: Vec<Problem>) {
        self.warnings.extend(problems.into_iter().map(
            |Problem { table, cause, remedy, .. }| {
                let table = table.map(|table| format!("table {table}: ")).unwrap_or_default();
                Diagnostic::unready(format!("{table}{cause}"), remedy)
            },
        ));
    }

    pub(super) fn warn_of_failure(&mut self, what: &str, error: SyncError) {
        let hint = "Run the check again once that has passed.";
        self.warnings.push(Diagnostic::unready(format!("{what}: {error}"), hint));
    }
}
