//! History tables, known in Db2 as CCD tables: a row for each change, for ETL jobs and audit.
//!
//! A history table is written in the transaction that moves its table's cursor, so each operation
//! appears exactly once. One table's batches commit in the source's order, so whoever sees a row
//! also sees all that sort before it by `(_commit_lsn, _seq)`.

use serde::{Deserialize, Serialize};

use crate::pg::TableName;

/// The columns that say what happened, and their types.
pub const STAMP: [(&str, &str); 4] = [
    ("_op", "char(1)"),
    ("_commit_lsn", "pg_lsn"),
    ("_seq", "bigint"),
    ("_committed_at", "timestamptz"),
];

/// This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub name: TableName,
    /// Whether the table is also kept as a copy.
    pub mirror: bool,
    /// Whether only the latest row of each key is kept.
    pub condensed: bool,
    /// Whether it starts with a full copy.
    pub complete: bool,
    pub both_images: bool,
    /// Whether it has been loaded before, so that another load follows a gap.
    pub is_begun: bool,
}

impl History {
    /// If not, the values that an update leaves in TOAST, which the source omits, come from the mirror.
    pub fn needs_whole_rows(&self) -> bool {
        self.both_images || !self.mirror
    }
}

/// The column that has the value of `column` before the change.
pub fn before(column: &str) -> String {
    format!("_before_{column}")
}
