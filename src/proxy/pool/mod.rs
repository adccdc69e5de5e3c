//! `--pool transaction`: a client has a connection to the target only while it needs one.
//!
//! | Part | Job |
//! |---|---|
//! | `pools`, `lease`, `ledger` | Each role's connections, and the line for them |
//! | `imprint` | Which connection can serve which client |
//! | `connection`, `inventory` | A connection, and the SQL that reads and restores its state |
//! | `joining`, `member`, `trouble` | A client's login, and getting it a connection or an error |
//! | `stocktaking`, `tenant` | When a connection goes back, and in what state |
//! | `guest`, `shelf` | A replica's pool, which lends connections for single reads in either mode |
//!
//! Prepared statements follow the client inside its session, in `session::pooled`.

mod connection;
mod guest;
mod imprint;
mod inventory;
mod joining;
mod lease;
mod ledger;
mod member;
mod pools;
mod shelf;
mod stocktaking;
mod tenant;
mod trouble;

pub use self::connection::SESSION_ROLE;
pub use self::guest::Guest;
pub use self::imprint::{Imprint, Values};
pub use self::inventory::{MAX_VALUES_BYTES, UNDEFINED, hex};
pub use self::joining::{Newcomer, join};
pub use self::member::Loan;
pub use self::pools::{PoolStatus, Pools};
pub use self::tenant::Tenant;
pub use self::trouble::Trouble;
