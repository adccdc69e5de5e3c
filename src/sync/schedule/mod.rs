//! From the stream's messages to batches, and when each may be applied. No I/O.

mod assembler;
mod backlog;
mod cycles;
mod routing;

pub use assembler::{Assembler, Provenance, Transaction};
pub use backlog::Backlog;
pub use cycles::{Cut, Cycles};
pub use routing::Router;
