//! From a table's queued changes to set-based statements, sent in a pipeline.

mod arrays;
mod bulk;
mod columns;
mod history_statements;
mod journal;
mod merge;
mod overtaking;
mod pieces;
mod prepared;
mod request;
mod sieve;
mod statements;

pub use pieces::Pieces;

/// The statements that write a batch.
pub type Pipeline<'a> = super::pipeline::Pipeline<'a, crate::sync::model::Failure>;

pub use prepared::Prepared;
