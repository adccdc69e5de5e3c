//! The engine's failures, and what each calls for.

use std::io;

use tokio_postgres::error::SqlState;

use crate::control::ControlError;
use crate::freshness::ProbeError;
use crate::freshness::TableId;
use crate::pg::{ConnectError, Diagnostic, TableName, describe_error};

/// What comes after this in the cause of an Error has row values, and stays out of the log.
pub const VALUES_FOLLOW: &str = ". The row: ";

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    /// `server` says which one, and where it is.
    #[error("cannot connect to the {server}: {cause}")]
    Unreachable { server: String, cause: ConnectError },
    #[error("{0}")]
    Stream(#[from] ConnectError),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{}", without_values(.0))]
    Query(#[from] tokio_postgres::Error),
    #[error("{0}")]
    Control(#[from] ControlError),
    #[error("{0}")]
    Probe(#[from] ProbeError),
    #[error("the target is not connected")]
    NoTarget,
    #[error("another writer has moved the table's position")]
    Superseded,
    /// Something passing got in the way.
    #[error("{0}")]
    Later(String),
    #[error("a row that the source {0} is missing on the target")]
    RowMissing(&'static str),
    /// Both sides have changed a row. The second part names its key.
    #[error("conflict: {0}{VALUES_FOLLOW}{1}")]
    Conflict(&'static str, String),
    /// The stream cannot bring the table up to date.
    #[error("{0}")]
    NeedsLoad(String),
    #[error("its partitions or heirs have changed")]
    Regrouped,
    #[error("it was a part of another table, and was dropped on the source")]
    PartDropped,
    /// The table that has it has been dropped on the source, or may be about to give it up.
    #[error("another table still has the name {0} on the target")]
    NameInUse(TableName, TableId),
    /// What was asked cannot be done as things are.
    #[error("{}{}", .0.message, .0.hint.as_ref().map(|hint| format!(". {hint}")).unwrap_or_default())]
    Refused(Box<Diagnostic>),
}

/// An error, and the table that is to blame if one is.
pub struct Failure {
    pub table: Option<TableId>,
    pub error: SyncError,
}

impl<E: Into<SyncError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { table: None, error: error.into() }
    }
}

impl Failure {
    pub fn of<E: Into<SyncError>>(table: TableId) -> impl Fn(E) -> Self {
        move |error| Self { table: Some(table), error: error.into() }
    }
}

/// What to do about a failure in the work on a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The outcome is in doubt: drop everything under way, and start again from what is stored.
    Restart,
    /// Try the same again after a pause.
    Retry,
    /// Merging may be to blame: try once more, the careful way.
    RetryCarefully,
    Reload,
    /// Load a parent, which sorts out its children.
    Regroup,
    /// Drop the target table and its record.
    Forget,
    /// Put the table in Error.
    GiveUp,
}

impl SyncError {
    pub fn refused(code: SqlState, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Diagnostic::new(code, message).with_hint(hint).into()
    }

    pub fn code(&self) -> Option<&SqlState> {
        if let Self::Query(error) = self { error.code() } else { None }
    }

    /// Whether a server has rejected a statement for a reason that does not pass by itself.
    pub fn is_rejection(&self) -> bool {
        self.code().is_some() && matches!(self.remedy(), Remedy::GiveUp | Remedy::RetryCarefully)
    }

    /// Whether a partition has refused a row. Unlike a CHECK, its bounds have no name.
    pub fn is_out_of_bounds(&self) -> bool {
        let Self::Query(error) = self else { return false };
        let db = error.as_db_error();
        db.is_some_and(|db| *db.code() == SqlState::CHECK_VIOLATION && db.constraint().is_none())
    }

    /// Whether the source failed to decode its own WAL, which it will do again.
    pub fn is_undecodable(&self) -> bool {
        matches!(self, Self::Stream(ConnectError::Refused(why)) if matches!(why.code.code(), "XX000" | "54000"))
    }

    pub fn remedy(&self) -> Remedy {
        match self {
            Self::Query(error) | Self::Control(ControlError::Query(error)) => {
                error.code().map_or(Remedy::Restart, remedy_for)
            }
            // Nothing was under way on a connection that never opened.
            Self::Unreachable { .. } | Self::Later(_) | Self::NameInUse(..) => Remedy::Retry,
            Self::Stream(ConnectError::Refused(_)) => Remedy::Retry,
            Self::Stream(_) | Self::Io(_) | Self::Control(_) | Self::Probe(_) => Remedy::Restart,
            Self::NoTarget | Self::Superseded => Remedy::Restart,
            Self::RowMissing(_) => Remedy::RetryCarefully,
            Self::NeedsLoad(_) => Remedy::Reload,
            Self::Regrouped => Remedy::Regroup,
            Self::PartDropped => Remedy::Forget,
            Self::Refused(_) | Self::Conflict(..) => Remedy::GiveUp,
        }
    }
}

fn remedy_for(code: &SqlState) -> Remedy {
    match (code.code().get(..2).unwrap_or_default(), code.code()) {
        ("08", _) | (_, "57P01" | "57P02" | "57P03" | "57P04" | "25006") => Remedy::Restart,
        // Rollbacks, lack of resources, an operator's cancel, system errors, locks.
        ("40" | "53" | "57" | "58", _) | (_, "55P03" | "55006") => Remedy::Retry,
        // A unique or exclusion violation, or a plan made before a user's DDL on the target.
        (_, "23505" | "23P01" | "42804") => Remedy::RetryCarefully,
        // An enum label that was added in the same transaction.
        (_, "55P04") => Remedy::Reload,
        _ => Remedy::GiveUp,
    }
}

/// The message of a data exception quotes the offending value, which must not reach a log.
fn without_values(error: &tokio_postgres::Error) -> String {
    let message = describe_error(error);
    let is_data_exception = error.code().is_some_and(|code| {
        // These two quote encodings, and show only the bytes that cannot be converted.
        code.code().starts_with("22") && !matches!(code.code(), "22021" | "22P05")
    });
    let quotes = ['"', '«', '»'];
    match (message.find(quotes), message.rsplit_once(quotes)) {
        (Some(first), Some((_, rest))) if is_data_exception => {
            format!("{}…{rest}", &message[..first])
        }
        _ => message,
    }
}

impl From<Diagnostic> for SyncError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Refused(Box::new(diagnostic))
    }
}

impl From<SyncError> for Diagnostic {
    fn from(error: SyncError) -> Self {
        let (code, hint) = match &error {
            SyncError::Refused(diagnostic) => return (**diagnostic).clone(),
            SyncError::Unreachable { .. } => (
                SqlState::CONNECTION_FAILURE,
                Some(
                    "Check that the server is running, and the host, port, role, password and database in its URL.",
                ),
            ),
            SyncError::Control(ControlError::LeaseHeld) => (
                SqlState::OBJECT_IN_USE,
                Some(
                    "Stop the other one first. If its machine has just died, try again in ten seconds.",
                ),
            ),
            SyncError::Control(ControlError::NewerFormat { .. }) => (
                SqlState::FEATURE_NOT_SUPPORTED,
                Some("A newer Freshgate has used this target. Run that release, or a later one."),
            ),
            SyncError::Query(error) | SyncError::Control(ControlError::Query(error)) => {
                let db = error.as_db_error();
                let code = db.map_or(SqlState::CONNECTION_FAILURE, |db| db.code().clone());
                let denied = code == SqlState::INSUFFICIENT_PRIVILEGE;
                (code, denied.then_some("`freshgate check` lists the privileges that are missing."))
            }
            _ => (
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                Some("Try again; SHOW STATUS tells how things stand."),
            ),
        };
        Self { code, message: error.to_string(), detail: None, hint: hint.map(str::to_owned) }
    }
}
