//! VERIFY TABLE: compares tables with the source's, while writes go on and nothing is stopped.

mod comparison;

use std::sync::Arc;

pub use self::comparison::Difference;
use self::comparison::{Comparison, Sides};
use super::tables;
use crate::freshness::TableState;
use crate::pg::{Diagnostic, TableName, TablePattern};
use crate::sync::model::{Kind, Result};
use crate::sync::shared::Shared;

/// How one table compared.
#[derive(Clone, Debug)]
pub struct Verification {
    pub table: TableName,
    /// The source's rows that were compared, or why none were.
    pub rows: Result<u64, Omission>,
    /// By key, such as `(north,7)`. The scan stops once it has found about 1,000.
    pub differences: Vec<(String, Difference)>,
}

#[derive(Clone, Debug)]
pub enum Omission {
    Skipped(String),
    Failed(Diagnostic),
}

/// Tables without rows of their own, the partitioned ones, are left out. With `keeps_going`, a table
/// whose comparison fails is listed as such, and is no error.
pub async fn verify(
    shared: &Shared,
    patterns: &[TablePattern],
    keeps_going: bool,
) -> Result<Vec<Verification>> {
    let ids = tables::select(shared, patterns, |_| true)?;
    let mut checkers = Sides::open(shared).await?;
    let mut verifications = Vec::new();
    for id in ids {
        let table =
            shared.tables.get(id).map(|table| (Arc::clone(&table.definition), table.state()));
        let Some((definition, state)) = table.filter(|(d, _)| d.shape.kind == Kind::Table) else {
            continue;
        };
        let table = definition.shape.name.clone();
        let omission = match state {
            TableState::Active if definition.has_mirror() => {
                let comparison = Comparison { shared, id, definition, checkers: &checkers };
                match comparison.scan().await.map_err(|it| comparison.definition.censor(it)) {
                    Ok((rows, differences)) => {
                        verifications.push(Verification { table, rows: Ok(rows), differences });
                        continue;
                    }
                    // After a lost connection or an interruption, the others would fare no better.
                    Err(error)
                        if !keeps_going
                            || error.needs_restart()
                            || shared.interruption().is_some() =>
                    {
                        // The message stays as it is, since scripts know those of a wait.
                        let detail = format!("The table {table} was not compared.");
                        return Err(Diagnostic::from(error).with_more_detail(detail).into());
                    }
                    Err(error) => {
                        // It may have left a transaction aborted.
                        checkers = Sides::open(shared).await?;
                        Omission::Failed(error.into())
                    }
                }
            }
            TableState::Active => Omission::Skipped("it is kept only as a history".into()),
            TableState::Error => Omission::Skipped("it is in Error".into()),
            state => Omission::Skipped(format!("it is {state}")),
        };
        verifications.push(Verification { table, rows: Err(omission), differences: Vec::new() });
    }
    verifications.sort_by(|a, b| a.table.cmp(&b.table));
    Ok(verifications)
}
