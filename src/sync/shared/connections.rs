//! The engine's connections to the two servers.

use tokio_postgres::error::SqlState;

use super::Shared;
use crate::control::{self, ControlError};
use crate::pg::{ConnectError, Endpoint, Session, quote_ident};
use crate::sync::error::SyncError;
use crate::sync::schema::Ddl;

impl Shared {
    pub async fn connect_source(&self, purpose: &str) -> Result<Session, SyncError> {
        self.pair
            .source
            .connect(&self.signed(purpose))
            .await
            .map_err(unreachable("source", &self.pair.source))
    }

    pub async fn connect_target(&self, purpose: &str) -> Result<Session, SyncError> {
        let session = self.pair.target.connect(&self.signed(purpose)).await;
        self.beside_lease(session.map_err(unreachable("target", &self.pair.target))?)
    }

    /// Fails unless `session` is with the server that we hold the lease on.
    fn beside_lease(&self, session: Session) -> Result<Session, SyncError> {
        self.feed.require_server(session).map_err(unreachable("target", &self.pair.target))
    }

    /// A session that may write synchronized tables, and its backend's PID.
    pub async fn open_writer(&self, purpose: &str) -> Result<(Session, i32), SyncError> {
        let target = &self.pair.target;
        let session = control::open_writer(target, purpose).await.map_err(|error| match error {
            ControlError::Query(error)
                if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) =>
            {
                SyncError::refused(
                    SqlState::INSUFFICIENT_PRIVILEGE,
                    "the target's role may not set session_replication_role",
                    format!(
                        "On the target, run: GRANT SET ON PARAMETER session_replication_role TO {}",
                        quote_ident(target.user())
                    ),
                )
            }
            error => on_target(target, error),
        })?;
        let session = self.beside_lease(session)?;
        let pid = session.query_one("SELECT pg_backend_pid()", &[]).await?.get(0);
        Ok((session, pid))
    }

    pub fn ddl<'a>(&self, session: &'a Session, attempts: Option<u32>) -> Ddl<'a> {
        Ddl {
            session,
            lock_timeout_milliseconds: self.settings.lock_timeout_milliseconds,
            attempts,
        }
    }
}

pub fn on_target(target: &Endpoint, error: ControlError) -> SyncError {
    match error {
        ControlError::Connect(cause) => unreachable("target", target)(cause),
        error => error.into(),
    }
}

pub fn unreachable(
    side: &str,
    server: &Endpoint,
) -> impl FnOnce(ConnectError) -> SyncError + use<> {
    let server = format!("{side} {server}");
    |cause| SyncError::Unreachable { server, cause }
}
