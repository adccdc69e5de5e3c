//! Only one engine feeds a target: the one whose connection holds an advisory lock there.

use std::time::Duration;

use super::ControlError;
use crate::pg::Session;

/// "freshgat" in ASCII.
const LOCK_KEY: i64 = 0x6672_6573_6867_6174;
/// Long enough for the backend of a process that has just died to notice.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);

/// The target frees the lease within about ten seconds of its holder's machine going silent.
const KEEPALIVES: &str =
    "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3";

/// Takes the lease. An earlier connection of the same name is this process's own, cut off.
pub async fn take(session: &Session) -> Result<(), ControlError> {
    session.batch_execute(KEEPALIVES).await?;
    let own_name: String = session.query_one("SHOW application_name", &[]).await?.get(0);
    end_backends(session, &own_name).await?;
    for _ in 0..PATIENCE.as_millis() / RETRY.as_millis() {
        if session.query_one("SELECT pg_try_advisory_lock($1)", &[&LOCK_KEY]).await?.get(0) {
            return Ok(());
        }
        tokio::time::sleep(RETRY).await;
    }
    Err(ControlError::LeaseHeld)
}

/// Ends our role's other backends in this database whose `application_name` is like `pattern`.
pub async fn end_backends(session: &Session, pattern: &str) -> Result<(), ControlError> {
    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = current_user
          AND application_name LIKE $1 AND pid <> pg_backend_pid()";
    session.execute(end, &[&pattern]).await?;
    Ok(())
}
