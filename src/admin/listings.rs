//! The columns of each command that returns rows. Scripts rely on their names and order: add at the end.
//! A second list has the extras that only the API shows.

use super::Change;
use super::report::Cell::{Count, MaybeText, Seconds, Text};
use super::report::Layout;
use crate::freshness::{Fix, WaiterStatus};
use crate::pg::{Diagnostic, TableName, as_typed};
use crate::proxy::{PoolStatus, ServerStatus, Why};
use crate::sync::ops::verify::{Difference, Omission, Verification};
use crate::sync::{
    Column, ColumnVersion, Columns, Distribution, Newcomer, ObjectStatus, Problem, SetStatus,
    SourceTable, Status, TableStatus,
};

/// VERIFY TABLE names at most this many keys of a table.
const MAX_KEYS_NAMED: usize = 20;

pub const CHANGES: Layout<Change> = Layout::new(&[
    ("setting", Text(|c| c.setting.clone())),
    ("effect", Text(|c| if c.is_applied { "applied" } else { "needs restart" }.into())),
]);

pub const STATUS: Layout<Status> = Layout::new(&[
    ("state", Text(|s| if s.started { "Started" } else { "Stopped" }.into())),
    ("slot", Text(|s| s.slot.clone())),
    ("captured_lsn", MaybeText(|s| text(&s.captured))),
    ("acknowledged_lsn", MaybeText(|s| text(&s.acknowledged))),
    ("lag_seconds", Seconds(|s| Some(s.lag))),
    ("retained_wal_bytes", Count(|s| Some(s.retained_wal_bytes))),
    ("spool_bytes", Count(|s| Some(s.spool_bytes))),
    ("error", MaybeText(|s| s.interruption.clone())),
]);

pub const SETS: Layout<SetStatus> = Layout::with_extras(
    &[
        ("set", Text(|s| s.name.clone())),
        ("state", Text(|s| s.state.to_string())),
        ("apply_order", Text(|s| s.apply_order.to_string())),
        ("tables", Count(|s| Some(s.tables as u64))),
        ("lag_seconds", Seconds(|s| Some(s.lag))),
        ("origin", Text(|s| if s.local_only { "none" } else { "any" }.into())),
        ("timing", Text(|s| s.timing.to_string())),
        ("interval", MaybeText(|s| text(&s.timing.interval().map(humantime::format_duration)))),
        ("event", MaybeText(|s| text(&s.timing.event()))),
        ("started", Text(|s| if s.started { "yes" } else { "no" }.into())),
    ],
    &[
        ("health", Text(|s| s.fitness.health.to_string())),
        ("cause", MaybeText(|s| s.fitness.cause.clone())),
    ],
);

pub const TABLES: Layout<TableStatus> = Layout::with_extras(
    &[
        ("table", Text(|t| t.source.to_string())),
        ("target", Text(|t| t.target.to_string())),
        ("set", Text(|t| t.set.clone())),
        ("state", Text(|t| t.state.to_string())),
        ("applied_lsn", MaybeText(|t| text(&t.applied))),
        ("lag_seconds", Seconds(|t| t.lag)),
        ("error", MaybeText(|t| t.error.clone())),
        ("key", Text(|t| names(&t.key))),
        ("loaded_rows", Count(|t| Some(t.load?.rows))),
        ("estimated_rows", Count(|t| t.load?.estimated_rows)),
        ("waiting_for", MaybeText(|t| t.waiting_for.clone())),
        ("refresh", Text(|t| if t.full_refresh { "full" } else { "differential" }.into())),
        ("history", MaybeText(|t| text(&t.history))),
        (
            "columns",
            MaybeText(|t| if let Columns::Only(it) = &t.columns { Some(names(it)) } else { None }),
        ),
        (
            "exclude_columns",
            MaybeText(
                |t| if let Columns::Except(it) = &t.columns { Some(names(it)) } else { None },
            ),
        ),
        ("where", MaybeText(|t| t.condition.clone())),
        ("distribute_by", MaybeText(|t| t.distribution.as_ref()?.column().map(|it| as_typed(it)))),
        (
            "reference",
            Text(|t| {
                if t.distribution == Some(Distribution::Reference) { "yes" } else { "no" }.into()
            }),
        ),
    ],
    &[
        ("health", Text(|t| t.fitness.health.to_string())),
        ("cause", MaybeText(|t| t.fitness.cause.clone())),
        ("action", MaybeText(|t| action(&t.fix))),
        ("subject", MaybeText(|t| subject(&t.fix))),
    ],
);

pub const SOURCE_TABLES: Layout<SourceTable> = Layout::with_extras(
    &[
        ("table", Text(|t| t.name.to_string())),
        ("estimated_rows", Count(|t| t.estimated_rows)),
        ("estimated_size", Text(|t| t.estimated_bytes.map_or("N/A".into(), size))),
        ("set", MaybeText(|t| t.set.clone())),
        ("unfit", MaybeText(|t| t.unfit.clone())),
        ("schema", Text(|t| as_typed(&t.name.schema))),
        ("estimated_bytes", Count(|t| t.estimated_bytes)),
    ],
    &[
        ("unanalyzed", Count(|t| Some(t.unanalyzed))),
        ("fit_with", MaybeText(|t| Some(list(&t.fit_with)).filter(|it| !it.is_empty()))),
    ],
);

pub const SOURCE_COLUMNS: Layout<Column> = Layout::new(&[
    ("column", Text(|c| as_typed(&c.name))),
    ("type", Text(|c| c.type_name.clone())),
]);

pub const NEWCOMERS: Layout<Newcomer> = Layout::new(&[
    ("table", Text(|n| n.definition.shape.name.to_string())),
    ("root", Text(|n| n.root.to_string())),
    ("target", MaybeText(|n| n.mirror.map(|_| n.definition.target.to_string()))),
    ("target_has", MaybeText(|n| text(&n.mirror))),
    ("history", MaybeText(|n| Some(n.definition.history.as_ref()?.name.to_string()))),
    ("history_has", MaybeText(|n| text(&n.history))),
]);

pub const SOURCE_PARTS: Layout<(TableName, TableName)> =
    Layout::new(&[("table", Text(|p| p.0.to_string())), ("parent", Text(|p| p.1.to_string()))]);

pub const OBJECTS: Layout<ObjectStatus> = Layout::new(&[
    ("kind", Text(|o| o.key.kind.to_string())),
    ("name", Text(|o| o.key.to_string())),
    ("state", Text(|o| o.standing.state().to_string())),
    ("error", MaybeText(|o| o.standing.error().map(str::to_owned))),
]);

pub const WAITERS: Layout<WaiterStatus> = Layout::with_extras(
    &[
        ("pid", Count(|w| w.reader.pid()?.try_into().ok())),
        ("role", Text(|w| w.reader.role.clone())),
        ("client", Text(|w| w.reader.client.clone())),
        ("waited_seconds", Seconds(|w| Some(w.waited))),
        ("waitfordata", Seconds(|w| Some(w.period))),
        ("fence_lsn", MaybeText(|w| text(&w.fence))),
        ("tables", Text(|w| list(&w.tables))),
        ("cause", Text(|w| w.diagnosis.cause.clone())),
        ("remedy", Text(|w| w.diagnosis.remedy.clone())),
    ],
    &[
        ("action", MaybeText(|w| action(&w.diagnosis.fix))),
        ("subject", MaybeText(|w| subject(&w.diagnosis.fix))),
    ],
);

pub const POOLS: Layout<PoolStatus> = Layout::new(&[
    ("role", Text(|p| p.role.clone())),
    ("server", Text(|p| p.server.clone())),
    ("size", Count(|p| Some(p.size as u64))),
    ("clients", Count(|p| Some(p.clients as u64))),
    ("in_use", Count(|p| Some(p.counts.in_use as u64))),
    ("idle", Count(|p| Some(p.counts.idle as u64))),
    ("pinned", Count(|p| Some(p.counts.pinned as u64))),
    ("waiting", Count(|p| Some(p.counts.waiting as u64))),
    ("longest_wait_seconds", Seconds(|p| Some(p.counts.longest_wait))),
    ("can_open", Text(|p| if p.can_open { "yes" } else { "no" }.into())),
]);

pub const SERVERS: Layout<ServerStatus> = Layout::new(&[
    ("server", Text(|s| s.name.clone())),
    ("role", Text(|s| s.role.into())),
    ("state", MaybeText(|s| text(&s.state))),
    ("lag_seconds", Seconds(|s| s.lag)),
    ("reads", Count(|s| Some(s.reads))),
    ("share_percent", Count(|s| s.share)),
    ("error", MaybeText(|s| s.error.clone())),
]);

pub const PROBLEMS: Layout<Problem> = Layout::with_extras(
    &[
        ("table", MaybeText(|p| text(&p.table))),
        ("cause", Text(|p| p.cause.clone())),
        ("remedy", Text(|p| p.remedy.clone())),
        ("kind", Text(|p| p.kind.to_string())),
    ],
    &[("action", MaybeText(|p| action(&p.fix))), ("subject", MaybeText(|p| subject(&p.fix)))],
);

pub const REASONS: Layout<(Why, u64)> = Layout::new(&[
    ("reason", Text(|r| r.0.name().into())),
    ("cause", Text(|r| r.0.cause().into())),
    ("reads", Count(|r| Some(r.1))),
]);

pub const SCHEMA_HISTORY: Layout<ColumnVersion> = Layout::new(&[
    ("table", Text(|h| h.table.to_string())),
    ("version", Count(|h| h.version.try_into().ok())),
    ("lsn", Text(|h| h.position.to_string())),
    ("changed_at", Text(|h| h.at.clone())),
    ("column", Text(|h| h.column.clone())),
    ("column_version", Count(|h| Some(h.column_version.into()))),
    ("type", Text(|h| h.type_name.clone())),
    ("nullable", Text(|h| if h.nullable { "yes" } else { "no" }.into())),
    ("key", Text(|h| if h.in_key { "yes" } else { "no" }.into())),
    ("change", MaybeText(|h| h.change.clone())),
]);

pub const VERIFICATIONS: Layout<Verification> = Layout::with_extras(
    &[
        ("table", Text(|v| v.table.to_string())),
        ("result", Text(|v| verdict(v).into())),
        ("rows", Count(|v| v.rows.as_ref().ok().copied())),
        ("differences", Count(|v| v.rows.is_ok().then_some(v.differences.len() as u64))),
        ("keys", Text(|v| list(v.differences.iter().take(MAX_KEYS_NAMED).map(difference)))),
    ],
    &[("cause", MaybeText(|v| v.rows.as_ref().err().map(omission)))],
);

pub const HELP: Layout<(&str, &str)> =
    Layout::new(&[("command", Text(|h| h.0.into())), ("description", Text(|h| h.1.into()))]);

fn verdict(verification: &Verification) -> &'static str {
    let is_unsettled = |(_, kind): &(String, Difference)| *kind == Difference::Unsettled;
    match (&verification.rows, verification.differences.as_slice()) {
        (Err(Omission::Skipped(_)), _) => "Skipped",
        (Err(Omission::Failed(_)), _) => "Failed",
        (Ok(_), []) => "Equal",
        (Ok(_), all) if all.iter().all(is_unsettled) => "Unsettled",
        (Ok(_), _) => "Different",
    }
}

fn omission(omission: &Omission) -> String {
    match omission {
        Omission::Skipped(why) => why.clone(),
        Omission::Failed(Diagnostic { message, detail: None, .. }) => message.clone(),
        Omission::Failed(Diagnostic { message, detail: Some(detail), .. }) => {
            format!("{message}\n{detail}")
        }
    }
}

fn action(fix: &Option<Fix>) -> Option<String> {
    fix.as_ref().map(|fix| fix.action().into())
}

fn subject(fix: &Option<Fix>) -> Option<String> {
    fix.as_ref().map(Fix::subject)
}

fn difference((key, kind): &(String, Difference)) -> String {
    let kind = match kind {
        Difference::Missing => "missing",
        Difference::Extra => "extra",
        Difference::Changed => "changed",
        Difference::Unsettled => "unsettled",
    };
    format!("{key} {kind}")
}

fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

fn names(columns: &[String]) -> String {
    list(columns.iter().map(|column| as_typed(column)))
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// In the units of `pg_size_pretty`, which `pg_size_bytes` reads back.
fn size(bytes: u64) -> String {
    let units = [("TB", 40), ("GB", 30), ("MB", 20), ("kB", 10)];
    match units.into_iter().find(|(_, shift)| bytes >> shift >= 10) {
        Some((unit, shift)) => format!("{} {unit}", (bytes >> (shift - 1)).div_ceil(2)),
        None => format!("{bytes} bytes"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_round_to_at_least_two_digits() {
        let sizes = [0, 10_239, 10_240, 10_752, 5 << 30].map(super::size);
        assert_eq!(sizes, ["0 bytes", "10239 bytes", "10 kB", "11 kB", "5120 MB"]);
    }
}
