//! The control schema: all that Freshgate must remember, kept in the target beside the data.
//!
//! A table's position changes in the same transaction as its rows, by compare-and-set on a
//! [`Cursor`]. So the two agree after any crash, restore or failover of the target, and a batch lands
//! exactly once even if its COMMIT's reply is lost. Everything else is written through the one
//! [`Store`], whose connection holds the lease.

mod board;
mod cursor;
mod durability;
mod installation;
pub mod lease;
mod migrations;
mod objects;
mod records;
pub mod requests;
mod store;
mod versions;

pub use board::{BoardReader, BoardWriter, Broadcast};
pub use cursor::{Advance, Cursor, MARK_PREFIX, mark};
pub use durability::Durability;
pub use installation::{DROP_CONTROL_TABLES, Installation};
pub use lease::Term;
pub use migrations::missing as require_format;
pub use objects::{ObjectRow, has_objects, read_objects, save_objects};
pub use records::{ApplyOrder, DEFAULT_SET, Instance, SetRecord, Stored, TableRecord, Timing};
pub use store::{Store, open_writer, save_table};
pub use versions::{Version, add_version, versions};

use crate::pg::{ConnectError, describe_error};

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("{0}")]
    Connect(#[from] ConnectError),
    #[error("{}", describe_error(.0))]
    Query(#[from] tokio_postgres::Error),
    #[error("another Freshgate is feeding this target")]
    LeaseHeld,
    #[error("the control schema has format {found}, and this program knows only up to {known}")]
    NewerFormat { found: i32, known: i32 },
    #[error("the control schema holds the unknown value {0:?}")]
    UnknownValue(String),
}
