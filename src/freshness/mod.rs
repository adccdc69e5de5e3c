//! The guarantee: a read goes ahead only when its tables have all that the source had committed.
//!
//! Positions are LSNs on the source, and two of them decide. A read's *fence* lies above every commit
//! that the source had made when the read arrived. A table's *watermark* lies below every commit that
//! touched it and is not yet visible on the replica. The read waits until each of its tables'
//! watermarks has reached its fence.
//!
//! Fences belong to the source ([`Fences`]), and watermarks to one replica. Reads wait at that
//! replica's [`Gate`], and whoever keeps the replica in step writes to the gate through its [`Feed`].
//!
//! A watermark is not stored. It is the capture position, capped by the table's oldest [`Pending`]
//! commit if it has one, so a quiet table stays current at no cost. That is sound as long as the feed
//! keeps four rules:
//!
//! 1. A commit is reported as pending no later than the capture position passes it.
//! 2. It stays pending until its changes are visible on the replica. If a crash there takes them back,
//!    the sessions that begin afterwards are refused these watermarks.
//! 3. In doubt, as after a lost connection, everything is withdrawn until it has been read back.
//! 4. All of it is true of one server, which the gate is told of. Reads on any other are refused.
//!
//! Where the stream does not tell of DDL, the feed also has to make [`comparison`]s.
//!
//! The simpler design, one applied position for all tables, is sound too, but then one blocked table
//! delays every read.

mod comparison;
mod conflict;
mod diagnosis;
mod exchange;
mod feed;
mod fence;
mod fix;
mod gate;
mod interruption;
mod names;
mod outcome;
mod refusal;
mod rounds;
mod snapshot;
mod table;
#[cfg(feature = "test-support")]
pub mod testing;
#[cfg(test)]
mod tests;
mod wait;
mod waiters;
mod watermarks;

pub use conflict::ConflictMark;
pub use diagnosis::REMOVE_THE_CAUSE;
pub use exchange::{Importer, TableList, export};
pub use feed::Feed;
pub use fence::{Budget, Fences, Precondition, ProbeError, Prober, Sighting};
pub use fix::Fix;
pub use gate::{Gate, Trust, WaiterStatus};
pub use interruption::{FeedError, FeedResult, Setbacks, connect, require_current};
pub use names::Names;
pub use refusal::{INVALID_TABLE_STATE, NOT_RUNNING, not_running, timed_out};
pub use snapshot::Snapshot;
pub use table::{
    ObjectClass, Pace, Pending, Progress, Scope, Stall, TableEntry, TableId, TableState,
};
pub use wait::Wait;
pub use waiters::{Demand, Reader};
pub use watermarks::{Holdup, Revision};
