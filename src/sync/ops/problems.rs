//! The engine's answer to SHOW PROBLEMS.

use crate::freshness::Fix;
use crate::pg::{Diagnostic, TableName};
use crate::sync::model::{Pair, Problem, ProblemKind, Registry, Table, remedy_for_rejected};
use crate::sync::shared::Shared;
use crate::sync::source::triggers::{self, Triggers};
use crate::sync::tables::View;

/// Those that the engine meets itself.
pub fn list(shared: &Shared) -> Vec<Problem> {
    let mut problems = Vec::from_iter(shared.interruption().map(Problem::interruption));
    let of_triggers = match *shared.triggers.lock() {
        Some(Triggers::Missing) => Some((ProblemKind::NoTriggers, triggers::WEAKER)),
        Some(Triggers::Outdated) => Some((ProblemKind::OldTriggers, triggers::OUTDATED)),
        Some(Triggers::Current) | None => None,
    };
    let weaker =
        |(kind, cause): (_, &str)| Problem::new(kind, None, cause.into(), triggers::REMEDY.into());
    problems.extend(of_triggers.map(weaker));
    shared.tables.read(|View { registry, arrivals, .. }| {
        problems.extend(registry.all().filter_map(|it| error_of(&shared.pair, registry, it)));
        problems.extend(registry.all().filter_map(blocked));
        problems.extend(arrivals.skipped.values().map(|(name, why)| skipped(name, why)));
    });
    problems.extend(super::objects::problems(shared));
    problems
}

fn error_of(pair: &Pair, registry: &Registry, table: &Table) -> Option<Problem> {
    let (cause, name) = (table.life.error()?.to_owned(), &table.shape().name);
    let fix = registry.fix_for(table);
    let remedy = if let Some(Fix::RemoveTable(_)) = fix {
        let then = if pair.wants(name) { "" } else { ", and reload it" };
        format!("REMOVE TABLE {name}; -- or create it again on the source{then}")
    } else {
        format!("RELOAD TABLE {name};")
    };
    Some(Problem { kind: ProblemKind::TableError, table: Some(name.clone()), cause, remedy, fix })
}

fn blocked(table: &Table) -> Option<Problem> {
    let remedy = match table.delay.blocked_by.filter(|_| table.is_blocked())? {
        0 => "On the target, commit or roll back the transaction in pg_prepared_xacts.".to_owned(),
        pid => format!(
            "sync.max_reader_delay_seconds ends readers that delay a schema change. Wait for this one, or on the target run: SELECT pg_terminate_backend({pid})"
        ),
    };
    let (name, cause) = (table.shape().name.clone(), table.waiting_for()?);
    let fix = table.blocker().map(Fix::EndBlocker);
    Some(Problem { kind: ProblemKind::BlockedTable, table: Some(name), cause, remedy, fix })
}

fn skipped(name: &TableName, why: &Diagnostic) -> Problem {
    Problem {
        kind: ProblemKind::SkippedTable,
        table: Some(name.clone()),
        cause: why.message.clone(),
        remedy: why.hint.clone().unwrap_or_else(|| remedy_for_rejected(name)),
        fix: Some(Fix::AddTable(name.clone())),
    }
}
