//! PostgreSQL plumbing that every other module may use: positions, names, errors, connections.

mod conninfo;
mod diagnostic;
mod endpoint;
pub mod frame;
pub mod login;
mod lsn;
mod name;
mod passfile;
mod pattern;
pub mod scram;
mod session;
mod stream;
mod tls;

pub use diagnostic::Diagnostic;
pub use endpoint::{ConnectError, Endpoint, UrlError};
pub use lsn::Lsn;
pub use name::{MAX_NAME_BYTES, TableName, as_typed, quote_ident, quote_literal};
pub use pattern::{NameIndex, TablePattern, parse_column_list};
pub use session::{Session, describe_error};
pub use stream::{Duplex, Stream};
pub use tls::crypto_provider;
