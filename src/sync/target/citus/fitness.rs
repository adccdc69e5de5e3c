//! What a table needs to be distributed. No I/O.

use tokio_postgres::error::SqlState;

use crate::pg::{Diagnostic, TableName, as_typed};
use crate::sync::model::{Definition, Kind, alias_of};

const KEEP_LOCAL: &str =
    "Or keep the table on the coordinator, without distribute_by and reference.";

/// A row that both sides may write is compared whole, and found by its `ctid`.
pub fn not_both_ways() -> Diagnostic {
    refusal(
        "a distributed table cannot go both ways, or be in a set with origin = 'none'".into(),
        "Keep it in step in one direction, in a set with origin = 'any'.",
    )
}

/// A worker applies a policy without the session's settings, and to the reader of a view in place of its owner.
pub fn not_with_row_security() -> Diagnostic {
    refusal(
        "it has row security, under which the workers of Citus could show other rows than the source".into(),
        "Read it on the source.",
    )
}

pub fn not_below_local_table(part: &TableName) -> Diagnostic {
    Diagnostic::unready(
        format!("its part {part} is distributed, and it is not"),
        "Remove both WITH (drop_target = true), and add the parent again.",
    )
}

/// Fails if the table cannot be kept as it is distributed.
pub fn check(table: &Definition) -> Result<(), Diagnostic> {
    let Some(distribution) = &table.distribution else { return Ok(()) };
    let refuse = |why, hint: &str| Err(refusal(why, hint));
    let Definition { shape, key, history, .. } = table;
    if shape.kind == Kind::Table && !shape.children.is_empty() {
        let why = "it has inheritance children, which Citus cannot distribute";
        return refuse(why.into(), "Make them partitions.");
    }
    if shape.kind == Kind::Partitioned && !shape.parents.is_empty() {
        let why = format!(
            "the partition {} has partitions itself, which Citus cannot distribute",
            shape.name
        );
        return refuse(why, "Add the lowest partitions by themselves.");
    }
    if history.as_ref().is_some_and(|history| !history.mirror || !history.both_images) {
        let why = "a distributed table can only have a history beside it, with both images";
        return refuse(why.into(), "Leave out mirror = false and image = 'after'.");
    }
    if let Some(column) = table.columns().find(|column| alias_of(shape, column).is_some()) {
        let name = as_typed(&column.name);
        let why = format!("its column {name} has OIDs, which differ from worker to worker");
        return refuse(why, "Leave the column out with exclude_columns.");
    }
    let is_found_by_key = shape.kind == Kind::Table && !table.full_refresh;
    if is_found_by_key && !key.strict {
        return refuse(
            "a distributed table needs a key that the source keeps unique at each change".into(),
            "On the source, give it a primary key or a unique index on NOT NULL columns, not DEFERRABLE.",
        );
    }
    let Some(column) = distribution.column() else { return Ok(()) };
    let name = as_typed(column);
    if !table.carried().any(|carried| carried.name == *column) {
        return refuse(
            format!("it has no ordinary column {name} to be distributed by"),
            "Name a column that exists, is not generated and is not left out.",
        );
    }
    if shape.kind == Kind::Table && shape.column(column).is_some_and(|it| !it.not_null) {
        let why = format!("its distribution column {name} may be NULL");
        return refuse(why, "On the source, make it NOT NULL.");
    }
    if is_found_by_key && !key.columns.contains(column) {
        let key = Vec::from_iter(key.columns.iter().map(|name| as_typed(name))).join(", ");
        return refuse(
            format!("its key ({key}) lacks the distribution column {name}"),
            &format!(
                "On the source, create a unique index on ({name}, {key}), and name those columns in the option key."
            ),
        );
    }
    Ok(())
}

fn refusal(why: String, hint: &str) -> Diagnostic {
    Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, why).with_hint(format!("{hint} {KEEP_LOCAL}"))
}
