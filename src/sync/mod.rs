//! The sync engine: keeps the target's tables in step with the source, and tells the gate how far each is.
//!
//! Capture reads one slot and splits each transaction by table. The shares wait in the [`spool`], in
//! the order that [`schedule`] gives them, until a lane writes them. A load copies what the stream
//! cannot supply. [`tables`] has all state, and [`supervisor`] starts the [`workers`] over when a
//! connection is lost. `docs/architecture.md` lists the layers, each of which uses only those before it.

mod engine;
mod findings;
mod inventory;
mod lifecycle;
mod model;
mod objects;
pub mod ops;
mod pgoutput;
mod schedule;
mod shapes;
mod shared;
mod source;
mod spool;
mod supervisor;
mod tables;
mod target;
mod workers;

pub use crate::control::ApplyOrder;
pub use engine::Engine;
pub use findings::{Survival, Watcher};
pub use lifecycle::survey::Newcomer;
pub use model::{
    Addition, Column, Columns, Distribution, Done, Fitness, Health, History, ObjectStatus, Pair,
    Problem, ProblemKind, Report, SchemaScope, SetOptions, SetStatus, Settings, SourceTable,
    Status, TableOptions, TableStatus, TimingKind, Writes,
};
pub use tables::Lease;
pub use target::versions::ColumnVersion;
