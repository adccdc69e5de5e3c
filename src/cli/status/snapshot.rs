//! The columns of the console's listings that the page shows.

use std::cmp::Reverse;

use serde::Deserialize;

/// From the state that most needs an operator to the one that least does.
pub const TABLE_STATES: [&str; 4] = ["Error", "Loading", "Active", "Disabled"];

#[derive(Deserialize)]
pub struct Snapshot {
    pub status: Instance,
    pub sets: Vec<Set>,
    pub tables: Vec<Table>,
    pub problems: Vec<Problem>,
}

#[derive(Deserialize)]
pub struct Instance {
    pub state: String,
    pub lag_seconds: f64,
    pub retained_wal_bytes: u64,
    pub spool_bytes: u64,
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub struct Set {
    pub set: String,
    pub state: String,
    pub timing: String,
    pub tables: u64,
    pub lag_seconds: f64,
}

#[derive(Deserialize)]
pub struct Table {
    pub table: String,
    pub set: String,
    pub state: String,
    pub lag_seconds: Option<f64>,
    pub error: Option<String>,
    pub waiting_for: Option<String>,
    pub loaded_rows: Option<u64>,
    pub estimated_rows: Option<u64>,
}

#[derive(Deserialize)]
pub struct Problem {
    pub table: Option<String>,
    pub cause: String,
    pub remedy: String,
    /// An earlier release gives none.
    pub kind: Option<String>,
}

/// A copy that is under way.
pub struct Load<'a> {
    pub table: &'a str,
    pub rows: u64,
    /// `None` if the source has no estimate, or the copy has passed it.
    pub expected: Option<u64>,
}

impl Snapshot {
    /// Those that need attention first. Lag counts in whole seconds, so that rows do not jump about.
    pub fn tables_by_urgency(&self) -> Vec<&Table> {
        let mut tables: Vec<&Table> = self.tables.iter().collect();
        tables.sort_by_key(|table| {
            let rank = TABLE_STATES.iter().position(|state| *state == table.state);
            let lag = table.lag_seconds.unwrap_or_default() as u64;
            (rank, table.load().is_none(), Reverse(lag))
        });
        tables
    }
}

impl Table {
    pub fn load(&self) -> Option<Load<'_>> {
        let rows = self.loaded_rows.filter(|rows| *rows > 0)?;
        let expected = self.estimated_rows.filter(|expected| *expected >= rows);
        Some(Load { table: &self.table, rows, expected })
    }
}

impl Problem {
    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }
}

impl Load<'_> {
    pub fn percent(&self) -> Option<u64> {
        self.rows.saturating_mul(100).checked_div(self.expected?)
    }
}
