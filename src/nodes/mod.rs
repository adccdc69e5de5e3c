//! Several Freshgate nodes in front of one target. The leader runs the sync engine and broadcasts its
//! watermarks, through the target, to the followers. Each node gets its own fences from the source.

pub mod follower;
pub mod leader;
mod servers;

pub use servers::{FED_PRIMARY, FED_TARGET, Servers};
