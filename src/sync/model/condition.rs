//! The condition that a row must meet to be kept. Only the source evaluates it.

use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::{Shape, SyncError};
use crate::pg::{Diagnostic, as_typed, quote_ident};

/// This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// As the operator wrote it. This is only shown and parsed, and never run.
    pub text: String,
    /// As the source has printed it after parsing.
    pub sql: String,
    pub operands: Vec<Operand>,
}

/// A column that a condition uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    /// Its name in the condition.
    pub alias: String,
    /// Its name now.
    pub column: String,
    /// As SQL: its type without domains and modifiers, then its collation.
    pub value_type: String,
}

impl Condition {
    /// A query that says whether it holds. `value` gives each operand's SQL, by its place.
    pub fn over(&self, value: impl Fn(usize, &Operand) -> String) -> String {
        let named = self.operands.iter().enumerate().map(|(at, operand)| {
            let Operand { alias, value_type, .. } = operand;
            format!("{}::{value_type} AS {}", value(at, operand), quote_ident(alias))
        });
        let row = Vec::from_iter(named).join(", ");
        format!("SELECT ({}) IS TRUE FROM (SELECT {row}) operands", self.sql)
    }

    /// The same for a `later` shape of the table, or for another table with such columns.
    pub(super) fn follow(&self, earlier: &Shape, later: &Shape) -> Result<Self, Diagnostic> {
        let mut followed = self.clone();
        for Operand { column, .. } in &mut followed.operands {
            let now = earlier.column(column).and_then(|was| later.successor(earlier, was));
            let Some(now) = now.filter(|now| now.generated.is_none()) else {
                let name = as_typed(column);
                let why = format!("it has no ordinary column {name}, which its condition uses");
                return Err(Diagnostic::new(SqlState::UNDEFINED_COLUMN, why).with_hint(ADD_AGAIN));
            };
            column.clone_from(&now.name);
        }
        Ok(followed)
    }

    /// Whether a condition of `earlier` may choose other rows in `later`, or no longer be valid.
    pub(super) fn is_unsettled_by(&self, earlier: &Shape, later: &Shape) -> bool {
        self.operands.iter().filter_map(|operand| earlier.column(&operand.column)).any(|was| {
            let Some(now) = later.successor(earlier, was) else { return true };
            // A new label changes no verdict.
            let is_redefined = earlier.types_of([was]).into_iter().any(|was| {
                !later.types.iter().any(|now| {
                    (now.oid, &now.name, &now.body) == (was.oid, &was.name, &was.body)
                        && (was.kind != 'e'
                            || was.members.iter().all(|it| now.members.contains(it)))
                })
            });
            is_redefined || !now.has_type_of(was) || now.type_name != was.type_name
        })
    }

    /// An error that a value has caused may quote that value, and its row may be one that is left out.
    pub fn without_values(error: SyncError) -> SyncError {
        let is_about_value =
            |code: &&SqlState| error.is_rejection() && !matches!(&code.code()[..2], "23" | "42");
        let Some(code) = error.code().filter(is_about_value) else { return error };
        SyncError::refused(
            code.clone(),
            format!("a row has raised SQLSTATE {} under its condition", code.code()),
            "The server's log has the message. Correct the row, or add the table again with another condition.",
        )
    }
}

/// The remedy for a filter that no longer fits its table.
pub const ADD_AGAIN: &str =
    "Run REMOVE TABLE … WITH (drop_target = true), then ADD TABLE with a filter that fits.";

impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)?;
        self.operands.iter().filter(|it| it.alias != it.column).try_for_each(|it| {
            write!(f, " /* {} is now {} */", as_typed(&it.alias), as_typed(&it.column))
        })
    }
}
