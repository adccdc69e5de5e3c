//! `--pool transaction`: a client has a connection to the target only while it needs one.
//!
//! | Part | Job |
//! |---|---|
//! | `pools`, `lease`, `ledger` | Each role's connections, and the line for them |
//! | `imprint` | Which connection can serve which client |
//! | `connection`, `inventory` | A connection, and the SQL that reads and restores its state |
//! | `joining`, `member`, `trouble` | A client's login, and getting it a connection or an error |
//! | `stocktaking`, `tenant` | When a connection goes back, and in what state |
//!
//! Prepared statements follow the client inside its session, in `session::pooled`.

mod connection;
mod imprint;
mod inventory;
mod joining;
mod lease;
mod ledger;
mod member;
mod pools;
mod stocktaking;
mod tenant;
mod trouble;

pub use self::joining::{Newcomer, join};
pub use self::pools::{PoolStatus, Pools};
pub use self::tenant::Tenant;
