//! The versions of each table's structure, as SHOW SCHEMA HISTORY lists them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::control;
use crate::freshness::TableId;
use crate::pg::{Lsn, Session, TableName};
use crate::sync::model::{Definition, Result};

/// One column in one version of a table.
#[derive(Clone, Debug)]
pub struct ColumnVersion {
    /// The table's name in that version.
    pub table: TableName,
    pub version: i32,
    /// Where the change committed, or where the load that found it began.
    pub position: Lsn,
    pub at: String,
    pub column: String,
    /// Counts the changes to this column.
    pub column_version: u32,
    pub type_name: String,
    pub nullable: bool,
    pub in_key: bool,
    /// What happened to the column in that version, if anything.
    pub change: Option<String>,
}

/// This is stored as JSON, so a new field needs a default.
#[derive(Debug, Serialize, Deserialize)]
struct Structure {
    name: TableName,
    /// By their numbers, which outlast renames.
    columns: BTreeMap<i16, ColumnState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ColumnState {
    name: String,
    type_name: String,
    nullable: bool,
    in_key: bool,
}

/// Adds a version, if `definition` differs from the last one. `at` defaults to now.
pub async fn record(
    session: &Session,
    id: TableId,
    definition: &Definition,
    position: Lsn,
    at: Option<&str>,
) -> Result<()> {
    let columns = definition.shape.columns.iter().map(|column| {
        let (name, type_name) = (column.name.clone(), column.type_name.clone());
        let in_key = definition.key.columns.contains(&name);
        (column.number, ColumnState { name, type_name, nullable: !column.not_null, in_key })
    });
    let structure = Structure { name: definition.shape.name.clone(), columns: columns.collect() };
    Ok(control::add_version(session, id, position, at, &structure).await?)
}

/// Each version of a table, oldest first, with a row for each column.
pub async fn read(session: &Session, id: TableId) -> Result<Vec<ColumnVersion>> {
    Ok(unfold(control::versions(session, id).await?))
}

fn unfold(versions: Vec<control::Version<Structure>>) -> Vec<ColumnVersion> {
    let (mut rows, mut known) = (Vec::new(), BTreeMap::<i16, (u32, ColumnState)>::new());
    for control::Version { number, position, at, structure } in versions {
        let mut numbers: Vec<i16> = known.keys().chain(structure.columns.keys()).copied().collect();
        numbers.sort_unstable();
        numbers.dedup();
        for place in numbers {
            let (before, now) = (known.remove(&place), structure.columns.get(&place));
            let change = describe(before.as_ref().map(|(_, state)| state), now);
            let column_version =
                before.as_ref().map_or(0, |(count, _)| *count) + u32::from(change.is_some());
            known.extend(now.map(|state| (place, (column_version, state.clone()))));
            let Some(ColumnState { name, type_name, nullable, in_key }) =
                now.cloned().or(before.map(|(_, state)| state))
            else {
                continue;
            };
            let (table, at) = (structure.name.clone(), at.clone());
            rows.push(ColumnVersion {
                table,
                version: number,
                position,
                at,
                column: name,
                column_version,
                type_name,
                nullable,
                in_key,
                change,
            });
        }
    }
    rows
}

fn describe(before: Option<&ColumnState>, now: Option<&ColumnState>) -> Option<String> {
    let (Some(before), Some(now)) = (before, now) else {
        return Some(if now.is_some() { "added" } else { "dropped" }.into());
    };
    let changes = [
        (before.name != now.name, format!("renamed from {}", before.name)),
        (before.type_name != now.type_name, format!("type was {}", before.type_name)),
        (
            before.nullable != now.nullable,
            if now.nullable { "made nullable" } else { "made not null" }.into(),
        ),
        (
            before.in_key != now.in_key,
            if now.in_key { "joined the key" } else { "left the key" }.into(),
        ),
    ];
    let changes: Vec<String> =
        changes.into_iter().filter_map(|(happened, text)| happened.then_some(text)).collect();
    (!changes.is_empty()).then(|| changes.join(", "))
}
