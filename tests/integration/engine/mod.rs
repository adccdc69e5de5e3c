//! The sync engine and the fence.

mod fence;
mod lanes;
mod loads;
mod merging;
pub mod rig;
mod streaming;
mod values;
