//! From a table's queued changes to set-based statements, sent in a pipeline.

mod arrays;
mod bulk;
mod columns;
mod history_statements;
mod journal;
mod merge;
mod overtaking;
mod pieces;
mod pipeline;
mod prepared;
mod request;
mod sieve;
mod statements;

pub use pieces::Pieces;
pub use pipeline::Pipeline;
pub use prepared::Prepared;
