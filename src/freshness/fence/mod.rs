//! The source's side of the guarantee. Nothing here knows of tables or watermarks, so one prober can
//! serve the reads of several replicas.

mod fencer;
mod fences;
mod prober;
mod sampler;

pub use fences::{Fence, Fences, Subscriber};
pub use prober::{Precondition, ProbeError, Prober};
