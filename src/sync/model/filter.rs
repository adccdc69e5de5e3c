//! The columns and rows of a table that the target gets.
//!
//! The source sends whole rows, and a definition has the table's whole shape. A filter speaks of
//! the columns by their names in that shape, and follows it through each change. It fails closed:
//! a column that is left out stays so under any name, and in doubt the table goes to Error.

use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::condition::ADD_AGAIN;
use super::mentions::first_used;
use super::{Column, Condition, Key, Shape};
use crate::pg::{Diagnostic, as_typed, quote_ident};

/// As many as a table can have columns.
const MAX_EXCLUDED_NAMES: usize = 1600;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Columns {
    #[default]
    All,
    Only(Vec<String>),
    /// A name stays here when its column is renamed or dropped, in case another column takes it.
    Except(Vec<String>),
}

/// This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub columns: Columns,
    pub condition: Option<Condition>,
}

impl Columns {
    /// Fails unless the table has every column that an operator has listed.
    pub fn check_names(&self, shape: &Shape) -> Result<(), Diagnostic> {
        let (Self::Only(names) | Self::Except(names)) = self else { return Ok(()) };
        let Some(name) = names.iter().find(|name| shape.column(name).is_none()) else {
            return Ok(());
        };
        let why = format!("it has no column {}", as_typed(name));
        Err(Diagnostic::new(SqlState::UNDEFINED_COLUMN, why)
            .with_hint("Names are folded to lower case unless they are in double quotes."))
    }

    fn follow(&self, earlier: &Shape, later: &Shape) -> Result<Self, Diagnostic> {
        let (Self::Only(listed) | Self::Except(listed)) = self else { return Ok(Self::All) };
        let mut names = Vec::new();
        for was in listed.iter().filter_map(|name| earlier.column(name)) {
            match later.successor(earlier, was) {
                Some(now) => names.push(now.name.clone()),
                None if later.oid == earlier.oid || was.generated.is_some() => {}
                // Another table may have those values under another name.
                None => {
                    let name = as_typed(&was.name);
                    let why = format!("it has no column {name}, which its column list names");
                    return Err(
                        Diagnostic::new(SqlState::UNDEFINED_COLUMN, why).with_hint(ADD_AGAIN)
                    );
                }
            }
        }
        if let Self::Only(_) = self {
            return Ok(Self::Only(names));
        }
        let mut all = listed.clone();
        let add = |all: &mut Vec<String>, name: &String| {
            if !all.contains(name) {
                all.push(name.clone());
            }
        };
        names.iter().for_each(|name| add(&mut all, name));
        // What is computed from a column gives it away, and the target could not compute it.
        for Column { name, generated, .. } in &later.columns {
            if generated.as_ref().is_some_and(|how| first_used(how, &all).is_some()) {
                add(&mut all, name);
            }
        }
        if all.len() > MAX_EXCLUDED_NAMES {
            let why = format!("its excluded columns have had over {MAX_EXCLUDED_NAMES} names");
            return Err(Diagnostic::unready(why, ADD_AGAIN));
        }
        Ok(Self::Except(all))
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.columns == Columns::All && self.condition.is_none()
    }

    pub fn keeps(&self, column: &str) -> bool {
        match &self.columns {
            Columns::All => true,
            Columns::Only(names) => names.iter().any(|name| name == column),
            Columns::Except(names) => names.iter().all(|name| name != column),
        }
    }

    /// What a filter of `earlier` is for a `later` shape of the table, or for another table that
    /// takes it over.
    pub fn follow(&self, earlier: &Shape, later: &Shape) -> Result<Self, Diagnostic> {
        let condition = self.condition.as_ref().map(|it| it.follow(earlier, later)).transpose()?;
        Ok(Self { columns: self.columns.follow(earlier, later)?, condition })
    }

    /// Whether its condition has to be parsed again for `later`, and the rows chosen anew.
    pub fn is_unsettled_by(&self, earlier: &Shape, later: &Shape) -> bool {
        self.condition.as_ref().is_some_and(|it| it.is_unsettled_by(earlier, later))
    }

    /// Fails if the target table could not do without a column that is left out.
    pub fn check(&self, shape: &Shape, key: &Key) -> Result<(), Diagnostic> {
        if self.columns == Columns::All {
            return Ok(());
        }
        let left_out = self.left_out(shape);
        let refuse = |column: &str, user: &str, hint: &str| {
            let why = format!("{user} needs the column {}, which is left out", as_typed(column));
            Err(Diagnostic::new(SqlState::INVALID_COLUMN_REFERENCE, why).with_hint(hint))
        };
        if let Some(column) = key.columns.iter().find(|name| !self.keeps(name)) {
            let hint = "Add the table with that column, or with another key: WITH (key = 'a, b').";
            return refuse(column, "its key", hint);
        }
        if let Some(column) = shape.partition_by.as_ref().and_then(|by| first_used(by, &left_out)) {
            let hint = "Add the table with that column, or add its partitions by themselves.";
            return refuse(column, "its partitioning", hint);
        }
        for Column { name, generated, .. } in shape.columns.iter().filter(|c| self.keeps(&c.name)) {
            if let Some(column) = generated.as_ref().and_then(|how| first_used(how, &left_out)) {
                let user = format!("its generated column {}", as_typed(name));
                return refuse(column, &user, "Add the table with both columns, or with neither.");
            }
        }
        Ok(())
    }

    /// Takes out the columns that are left out, with the indexes and types that exist only for them.
    pub(super) fn project(&self, shape: &mut Shape) {
        if self.columns == Columns::All {
            return;
        }
        let left_out = self.left_out(shape);
        shape.columns.retain(|column| self.keeps(&column.name));
        shape.indexes.retain(|index| first_used(&index.method, &left_out).is_none());
        shape.types = shape.types_of(&shape.columns).into_iter().cloned().collect();
    }

    /// The SQL that is true of the source table's rows that are kept.
    pub fn predicate(&self) -> String {
        let on_row = |it: &Condition| format!("({})", it.over(|_, it| quote_ident(&it.column)));
        self.condition.as_ref().map_or_else(|| "true".to_owned(), on_row)
    }

    /// Whether both leave the same out of a table with these columns.
    pub fn agrees_with<'a>(
        &self,
        other: &Self,
        mut columns: impl Iterator<Item = &'a Column>,
    ) -> bool {
        let same_rows = match (&self.condition, &other.condition) {
            (Some(ours), Some(theirs)) => ours.text == theirs.text || ours.sql == theirs.sql,
            (ours, theirs) => ours == theirs,
        };
        same_rows
            && std::mem::discriminant(&self.columns) == std::mem::discriminant(&other.columns)
            && columns.all(|column| self.keeps(&column.name) == other.keeps(&column.name))
    }

    fn left_out(&self, shape: &Shape) -> Vec<String> {
        let names = shape.columns.iter().map(|column| &column.name);
        names.filter(|name| !self.keeps(name)).cloned().collect()
    }
}
