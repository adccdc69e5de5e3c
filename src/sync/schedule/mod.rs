//! From the stream's messages to batches, and when each may be applied. No I/O.

mod assembler;
mod backlog;
mod cycles;
mod head_start;
mod routing;

pub use assembler::{Assembler, Preview, Provenance, Transaction};
pub use backlog::{Backlog, Batch};
pub use cycles::{Cut, Cycles};
pub use head_start::HeadStart;
pub use routing::Router;
