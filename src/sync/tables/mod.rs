//! The engine's state, and the only code that changes it.
//!
//! Three copies have to agree: the control schema on the target, memory, and the gate. Others look at
//! memory through a closure, and change it by naming what has happened. Each such transition stores
//! what has to last, and has told the gate before it lets go of the lock. It tells first what stops
//! reads, and last what lets them go.

mod arrivals;
mod batches;
mod entries;
mod handle;
mod head_starts;
mod lease;
mod loads;
mod objects;
mod passes;
mod state;
mod timed;

pub use arrivals::{Arrivals, Postponed};
pub use batches::{Changes, Start, Started};
pub use handle::{Reshuffle, Tables};
pub use head_starts::NextSlice;
pub use lease::Lease;
pub use loads::{Claim, Member};
pub use objects::{Fill, Objects, Outcome, Unseen};
pub use state::{Redefinition, View};
