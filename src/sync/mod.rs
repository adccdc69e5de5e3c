//! The sync engine: keeps the target's tables in step with the source, and publishes how far each is.
//!
//! [`capture`] reads one slot and splits each transaction by table. The shares wait in the
//! [`spool`], ordered by the backlog, until a lane of [`apply`] writes them. [`load`] copies what
//! the stream cannot supply. [`state`] ties these together and tells the gate; [`supervisor`] starts
//! them all over when a connection is lost.

mod admission;
mod apply;
mod capture;
mod ccd;
mod check;
mod commands;
mod cycles;
mod engine;
mod error;
mod findings;
mod gauges;
mod history;
mod lease;
mod load;
mod problems;
mod registry;
mod report;
mod routing;
mod schema;
mod settings;
mod shared;
mod source;
mod spool;
mod state;
mod status;
mod supervisor;
mod two_way;
mod uninstall;
mod upkeep;
mod verify;

pub use crate::control::ApplyOrder;
pub use admission::TableOptions;
pub use ccd::History;
pub use check::{check, check_replica, trigger_script};
pub use commands::{SetOptions, TimingKind};
pub use engine::Engine;
pub use findings::Watcher;
pub use gauges::export_metrics;
pub use history::ColumnHistory;
pub use lease::Lease;
pub use report::{Outcome, Problem, ProblemKind, SetStatus, SourceTable, Status, TableStatus};
pub use settings::{Pair, Settings};
pub use uninstall::uninstall;
pub use verify::{Difference, Verification};
