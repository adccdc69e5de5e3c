//! The errors of a backend that has been signalled, which may be our own doing.
//!
//! A reader that is ended for `sync.max_reader_delay_seconds` is cancelled or terminated like any
//! other. Its error is held back until the cause is known, and then replaced by that of a standby.

use bytes::BytesMut;
use tokio_postgres::error::SqlState;

use crate::pg::Diagnostic;
use crate::proxy::wire;

/// A longer error is passed on without a look.
pub const MAX_ERROR_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Cancel,
    Terminate,
}

#[derive(Clone, Copy, Default)]
pub enum Interruption {
    #[default]
    None,
    /// The backend's next message is such an error.
    Unexplained(Signal),
    Explained {
        is_conflict: bool,
    },
}

impl Signal {
    /// The one that the body of an ErrorResponse may be due to.
    pub fn behind(error: &[u8]) -> Option<Self> {
        let has = |fields: [&str; 2]| fields.iter().all(|field| wire::has_field(error, field));
        let cancel = has(["C57014", "VERROR"]).then_some(Self::Cancel);
        cancel.or_else(|| has(["C57P01", "VFATAL"]).then_some(Self::Terminate))
    }

    pub fn put_conflict(self, out: &mut BytesMut) {
        let (severity, action, remedy) = match self {
            Self::Cancel => ("ERROR", "canceling statement", "Run the transaction again"),
            Self::Terminate => ("FATAL", "terminating connection", "Connect again and repeat it"),
        };
        let message = format!("{action} due to conflict with recovery");
        let error = Diagnostic::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
            .with_detail("User was holding a relation lock for too long.")
            .with_hint(format!("{remedy}, or raise Freshgate's sync.max_reader_delay_seconds."));
        wire::put_error(out, severity, &error);
    }
}
