//! PostgreSQL plumbing that every other module may use: positions, names, errors, connections.

mod address;
mod attempts;
mod citus;
mod conninfo;
mod defaults;
mod diagnostic;
mod endpoint;
pub mod frame;
mod handover;
mod login;
mod lsn;
mod name;
mod pattern;
mod peer;
mod pin;
mod pulse;
mod requirements;
pub mod scram;
mod secrets;
mod server_run;
mod session;
mod stream;
mod tls;

pub use attempts::LoginFailure;
pub use citus::lagging_workers;
pub use conninfo::UrlError;
pub use diagnostic::Diagnostic;
pub use endpoint::{ConnectError, Endpoint};
pub use lsn::Lsn;
pub use name::{
    ADMIN_ROLE, MAX_NAME_BYTES, TableName, as_typed, quote_ident, quote_list, quote_literal,
};
pub use pattern::{NameIndex, TablePattern, parse_column_list};
pub use peer::Peer;
pub use pin::{PeerDeadline, Preference, STANDBYS};
pub use requirements::{AuthCheck, Challenge, ChannelBinding};
pub use server_run::ServerRun;
pub use session::{NO_TRANSACTION_TIMEOUT, SETTINGS, Session, describe_error, split_setting};
pub use stream::{Duplex, Stream};
