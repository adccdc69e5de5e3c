//! What the clients of all ports share, and must not use up: memory, and room for new connections.

mod lobby;
mod memory;
mod places;

pub use lobby::{Lobby, Seat};
pub use memory::{Account, MemoryBudget, MemoryLimits};
pub use places::{Place, Places};
