//! What interrupts a feed that takes its watermarks from another node or from PostgreSQL.

use std::convert::Infallible;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::ProbeError;
use crate::pg::{ConnectError, Diagnostic, Endpoint, ServerRun, Session, describe_error};

/// The pause before connecting again.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    #[error("cannot connect to {0}: {1}")]
    Unreachable(String, ConnectError),
    #[error("{}", describe_error(.0))]
    Query(#[from] tokio_postgres::Error),
    #[error("{0}")]
    Control(String),
    #[error("{0}")]
    Probe(#[from] ProbeError),
    #[error("the connection to the {0} was lost")]
    Lost(&'static str),
    #[error(
        "what the leader has broadcast cannot be read ({0}); run the same release on all nodes"
    )]
    Unreadable(#[from] serde_json::Error),
    #[error("{}", .0.message)]
    Refused(Box<Diagnostic>),
}

pub type FeedResult<T> = Result<T, FeedError>;

impl From<FeedError> for Diagnostic {
    fn from(error: FeedError) -> Self {
        match error {
            FeedError::Refused(diagnostic) => *diagnostic,
            error => Self::new(SqlState::CONNECTION_FAILURE, error.to_string())
                .with_hint("Check that both servers are running, and the URLs that lead to them."),
        }
    }
}

impl FeedError {
    pub fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused(Box::new(Diagnostic::unready(message, hint)))
    }
}

pub async fn connect(server: &Endpoint, purpose: &str) -> Result<Session, FeedError> {
    let session = server.connect(purpose).await;
    session.map_err(|cause| FeedError::Unreachable(server.to_string(), cause))
}

/// Logs the failures of a task that starts over after each, but not the same one twice in a row.
#[derive(Default)]
pub struct Setbacks(String);

impl Setbacks {
    pub async fn pause_after(&mut self, doing: &str, ended: Result<Infallible, impl ToString>) {
        let Err(error) = ended;
        let cause = error.to_string();
        if cause != self.0 {
            tracing::warn!(?cause, "{doing} is interrupted; trying again");
            self.0 = cause;
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

/// Fails once the gate would refuse new sessions of a server that `session` still watches.
pub async fn require_current(session: &Session, side: &'static str) -> FeedResult<()> {
    session
        .server
        .carries_over_to(ServerRun::now(session).await?)
        .then_some(())
        .ok_or(FeedError::Lost(side))
}
