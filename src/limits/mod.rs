//! What the clients of all ports share, and must not use up: memory, and room for new connections.

mod lobby;
mod memory;

pub use lobby::{Lobby, Seat};
pub use memory::{Account, MemoryBudget};
