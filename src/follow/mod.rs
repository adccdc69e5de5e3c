//! Watermarks from elsewhere than this node's own engine: from the leader, from a native
//! subscription, or from a physical standby. The fence is always this node's own.

pub mod leader;
pub mod leading;
pub mod preference;
pub mod replica;
mod standby;
mod subscription;

use std::convert::Infallible;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::control::ControlError;
use crate::freshness::Gate;
use crate::freshness::probe::ProbeError;
use crate::pg::{ConnectError, Diagnostic, Endpoint, Session, describe_error};

/// The pause before connecting again.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("cannot connect to {0}: {1}")]
    Unreachable(String, ConnectError),
    #[error("{}", describe_error(.0))]
    Query(#[from] tokio_postgres::Error),
    #[error("{0}")]
    Control(#[from] ControlError),
    #[error("{0}")]
    Probe(#[from] ProbeError),
    #[error("the connection to the {0} was lost")]
    Lost(&'static str),
    #[error(
        "what the leader has published cannot be read ({0}); run the same release on all nodes"
    )]
    Unreadable(#[from] serde_json::Error),
    #[error("{}", .0.message)]
    Refused(Box<Diagnostic>),
}

impl From<FollowError> for Diagnostic {
    fn from(error: FollowError) -> Self {
        match error {
            FollowError::Refused(diagnostic) => *diagnostic,
            error => Self::new(SqlState::CONNECTION_FAILURE, error.to_string())
                .with_hint("Check that both servers are running, and the URLs that lead to them."),
        }
    }
}

fn refused(message: impl Into<String>, hint: impl Into<String>) -> FollowError {
    FollowError::Refused(Box::new(
        Diagnostic::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint),
    ))
}

async fn connect(server: &Endpoint, purpose: &str) -> Result<Session, FollowError> {
    server
        .connect(purpose)
        .await
        .map_err(|cause| FollowError::Unreachable(server.to_string(), cause))
}

/// Connects to the target, which must still be the server that `gate` has watermarks for.
async fn connect_watched(
    gate: &Gate,
    target: &Endpoint,
    purpose: &str,
) -> Result<Session, FollowError> {
    let session = gate.require_server(connect(target, purpose).await?);
    session.map_err(|cause| FollowError::Unreachable(target.to_string(), cause))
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
