//! Taking tables in and out, and starting them over. Both workers and commands do that.

mod admission;
pub mod dropped;
mod filtering;
pub mod guards;
mod plan;
mod predecessors;
pub mod publishing;
mod record;
pub mod recovery;
pub mod removal;
mod renaming;
pub mod succession;
pub mod survey;

pub use admission::{Admission, adopt_children};
pub use plan::{Occasion, Request, Roots, Tree, awaited_key};
