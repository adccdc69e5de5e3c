//! The engine's answer to SHOW PROBLEMS.

use super::Engine;
use super::registry::{Registry, Table};
use super::report::{Problem, ProblemKind};
use super::source::triggers;
use crate::pg::{Diagnostic, TableName};

/// Our sessions have only `pg_catalog` on their path, so such a function would fail every write.
pub const CREATE_WHAT_IT_LACKS: &str = "On the target, create what it lacks as the source has it (a function must not rely on search_path)";

impl Engine {
    /// The most urgent kinds first.
    pub fn problems(&self) -> Vec<Problem> {
        let state = self.shared.state();
        let interruption = state.interruption.clone().or_else(|| state.spool_fault.clone());
        let mut problems = Vec::from_iter(interruption.map(Problem::interruption));
        let of_triggers = |kind, cause: &str| Problem {
            kind,
            table: None,
            cause: cause.into(),
            remedy: triggers::REMEDY.into(),
        };
        if state.has_triggers == Some(false) {
            problems.push(of_triggers(ProblemKind::NoTriggers, triggers::WEAKER));
        } else if state.has_outdated_triggers {
            problems.push(of_triggers(ProblemKind::OldTriggers, triggers::OUTDATED));
        }
        let registry = &state.registry;
        problems.extend(registry.tables.values().filter_map(|it| self.error_of(registry, it)));
        problems.extend(state.arrivals.skipped.values().map(|(name, why)| skipped(name, why)));
        drop(state);
        Problem::by_urgency(problems.into_iter().chain(self.findings.problems()))
    }

    fn error_of(&self, registry: &Registry, table: &Table) -> Option<Problem> {
        let (cause, shape) = (table.record.error.clone()?, &table.record.definition.shape);
        let name = &shape.name;
        // A load drops a partition that the source has dropped from a parent that is still there.
        let remedy = if table.is_dropped() && !registry.has_enabled_parent(shape) {
            let then = if self.shared.pair.wants(name) { "" } else { ", and reload it" };
            format!("REMOVE TABLE {name}; -- or create it again on the source{then}")
        } else {
            format!("RELOAD TABLE {name};")
        };
        Some(Problem { kind: ProblemKind::TableError, table: Some(name.clone()), cause, remedy })
    }
}

fn skipped(name: &TableName, why: &Diagnostic) -> Problem {
    Problem {
        kind: ProblemKind::SkippedTable,
        table: Some(name.clone()),
        cause: why.message.clone(),
        remedy: why.hint.clone().unwrap_or_else(|| remedy_for_rejected(name)),
    }
}

/// For a table whose creation the target has rejected in its own words, which have no hint.
pub fn remedy_for_rejected(name: &TableName) -> String {
    format!(
        "{CREATE_WHAT_IT_LACKS}. Then, if Freshgate is running, on its console: ADD TABLE IF NOT EXISTS {name};"
    )
}
