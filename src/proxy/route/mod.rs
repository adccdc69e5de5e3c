//! Running reads on replicas: those of the routed port, and with `--replica`, the waiting reads of the
//! proxy's own port.
//!
//! A session stays with the server that it has logged in to, its *home*. A read that is proven to give
//! the same answer elsewhere takes a *trip*: it waits until a replica has its fence, borrows a
//! connection of its own role there, and runs under the settings that home says it has. Until the
//! client has seen any of its replies, it can still run at home.
//!
//! | Part | Job |
//! |---|---|
//! | `router` | What a port routes by |
//! | `servers`, `replica` | The replicas, their health, and choosing one that has a read's fence |
//! | `traveller`, `stop` | One client's reads, from detaining each to settling it |
//! | `eligibility`, `environment` | Whether a read may leave, and what it needs of its session |
//! | `passport`, `journey`, `trip` | Running it on a replica's connection |
//!
//! `session::routed` finds the reads among the client's messages.

mod eligibility;
mod environment;
mod journey;
mod passport;
mod replica;
mod router;
mod servers;
mod stop;
mod traveller;
mod trip;

pub use self::passport::Passport;
pub use self::replica::Replica;
pub use self::router::{Basis, Router};
pub use self::servers::{ServerStatus, Servers};
pub use self::traveller::serve;
