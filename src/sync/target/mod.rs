//! The SQL for the target: DDL, and the statements that write rows. It changes no state of the engine.

pub mod citus;
mod columns;
pub mod conflicts;
mod ddl;
mod dependents;
pub mod dropping;
pub mod guard;
pub mod history;
mod indexes;
pub mod inspection;
mod pipeline;
pub mod portability;
pub mod reactions;
pub mod references;
pub mod structure;
pub mod trial;
mod types;
pub mod versions;
pub mod write;

pub use ddl::{COMMAND_ATTEMPTS, CREATION_LOCK, Ddl, name_dependents, provide_schema};
pub use dependents::{TYPE_MARK, Way, check_gone};
pub use types::Moment;
