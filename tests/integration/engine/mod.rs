//! The sync engine and the fence.

mod encodings;
mod fence;
mod lanes;
mod loads;
mod merging;
mod partitions;
pub mod rig;
mod schema_changes;
mod streaming;
mod triggers;
mod values;
