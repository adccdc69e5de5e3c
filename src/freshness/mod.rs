//! The guarantee: a read goes ahead only when its tables hold all that the source had committed.
//!
//! Two positions decide. A read's *fence* lies above every commit that the source had made when the
//! read arrived ([`probe`]). A table's *watermark* lies below every commit that touched it and is
//! not yet visible on the target. The read waits until each of its tables' watermarks has reached
//! its fence.
//!
//! A watermark is not stored. It is the capture position, capped by the table's [`Hold`] while the
//! table has changes pending, so a quiet table stays current at no cost. That is sound as long as
//! whoever publishes keeps four rules:
//!
//! 1. A hold is placed no later than the capture position passes its commit.
//! 2. A hold is lifted only after the change is durable on the target.
//! 3. In doubt, as after a lost connection, everything is withdrawn until it has been read back.
//! 4. All of it is true of one server, which the gate is told of. Reads on any other are refused.
//!
//! The simpler design, one applied position for all tables, is sound too, but then one blocked table
//! holds up every read.

mod board;
mod deadlock;
mod fence;
mod gate;
mod image;
pub mod probe;
mod publishing;
mod refusal;
mod rounds;
mod sampler;
mod snapshot;
mod table;
#[cfg(feature = "test-support")]
pub mod testing;
mod trust;
mod wait;

pub use deadlock::Stall;
pub use gate::{Gate, WaiterStatus};
pub use image::{Demand, Importer, Revision, Roster};
pub use refusal::INVALID_TABLE_STATE;
pub use snapshot::Snapshot;
pub use table::{Hold, Pace, Progress, Scope, TableEntry, TableId, TableState};
pub use trust::Trust;
pub use wait::{Reader, Wait};
