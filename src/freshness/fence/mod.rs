//! The source's side of the guarantee. Nothing here knows of tables or watermarks, so one prober can
//! serve the reads of several replicas.

mod budget;
mod fencer;
mod fences;
mod prober;
mod sampler;
mod sighting;

pub use budget::Budget;
pub use fences::{Fence, Fences, Subscriber};
pub use prober::{Precondition, ProbeError, Prober};
pub use sighting::Sighting;
