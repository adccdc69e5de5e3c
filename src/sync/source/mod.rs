//! The SQL for the source. It returns what it finds, and changes no state of the engine.

pub mod candidates;
pub mod comparison;
pub mod condition;
mod connection;
pub mod continuity;
pub mod dumps;
pub mod exclusion;
pub mod identity;
pub mod inspection;
mod minor;
pub mod observation;
pub mod publication;
pub mod requirements;
pub mod sizes;
pub mod slot;
pub mod snapshot;
mod spelling;
pub mod standbys;
pub mod statements;
mod stream;
pub mod triggers;
pub mod writers;

pub use connection::{Event, ReplicationConnection, STREAM_NAME};
pub use spelling::Spelling;
pub use stream::Stream;
