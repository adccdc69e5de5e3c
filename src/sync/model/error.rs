//! The engine's failures. [`super::Remedy`] says what each calls for.

use std::io;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::control::ControlError;
use crate::freshness::{ProbeError, TableId};
use crate::pg::{ConnectError, Diagnostic, Endpoint, TableName, describe_error};

/// What comes after this in the cause of an Error has row values, and stays out of the log.
pub const VALUES_FOLLOW: &str = ". The row: ";

/// Causes of the Error state.
pub const DROPPED: &str = "it was dropped on the source; its rows on the target are kept";
pub const FILTERED_BOTH_WAYS: &str =
    "it is filtered and goes both ways, so what the target lacks could be erased on the source";
pub const UNPUBLISHED: &str = "changes may have been missed: it was taken out of our publication, or its entry there was altered";

pub type Result<T, E = SyncError> = std::result::Result<T, E>;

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
    #[error("the target is a standby")]
    TargetIsStandby,
    #[error("another writer has moved the table's position")]
    Superseded,
    #[error("the work was stopped")]
    Stopped,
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
    /// The stream has missed changes to the table.
    #[error("{0}")]
    Gap(&'static str),
    #[error("its partitions or inheritance children have changed")]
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

impl SyncError {
    pub fn refused(code: SqlState, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Diagnostic::new(code, message).with_hint(hint).into()
    }

    pub fn later(cause: impl ToString) -> Self {
        Self::Later(cause.to_string())
    }

    pub fn needs_load(cause: impl ToString) -> Self {
        Self::NeedsLoad(cause.to_string())
    }

    /// The same failure where it leaves open what has been committed.
    pub fn in_doubt(self) -> Self {
        if self.needs_restart() { self } else { io::Error::other(self).into() }
    }

    /// A failure that lasts, and has no hint.
    pub fn lasting(cause: impl Into<String>) -> Self {
        Diagnostic::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, cause).into()
    }

    /// Names the target if it is what could not be reached.
    pub fn on_target(target: &Endpoint, error: ControlError) -> Self {
        match error {
            ControlError::Connect(cause) => unreachable("target", target)(cause),
            error => error.into(),
        }
    }

    pub fn code(&self) -> Option<&SqlState> {
        if let Self::Query(error) = self { error.code() } else { None }
    }
}

/// `side` is "source" or "target".
pub fn unreachable(
    side: &str,
    server: &Endpoint,
) -> impl FnOnce(ConnectError) -> SyncError + use<> {
    let server = format!("{side} {server}");
    |cause| SyncError::Unreachable { server, cause }
}

/// The pause after `failures` earlier attempts: 20 ms, doubling up to 2 s.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_millis(20 << failures.min(7)).min(Duration::from_secs(2))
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
            SyncError::TargetIsStandby => (
                SqlState::READ_ONLY_SQL_TRANSACTION,
                Some("Point --target at a server that takes writes."),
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
