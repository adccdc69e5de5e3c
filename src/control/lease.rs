//! Only one engine feeds a target: the one whose connection holds an advisory lock there.
//!
//! A leader that dies frees the lock with its connection. One that hangs stops beating, and another
//! node ends its connection. By then its own [`TERM`] has run out, so it releases no read when it
//! wakes, and its writes fail on the epochs that its successor has raised.

use std::time::{Duration, Instant};

use super::ControlError;
use crate::pg::{Endpoint, Session};

/// "freshgat" in ASCII.
pub(super) const LOCK_KEY: i64 = 0x6672_6573_6867_6174;
/// Long enough for the backend of a process that has just died to notice.
const PATIENCE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(20);

/// The target frees the lease within about ten seconds of its holder's machine going silent.
const KEEPALIVES: &str =
    "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3";

pub const BEAT: Duration = Duration::from_secs(1);
/// How long after sending a beat the leader may take itself for the leader.
pub const TERM: Duration = Duration::from_secs(3);
/// How long after seeing the last beat another node ends the leader's connection.
const OVERDUE: Duration = Duration::from_millis(3300);
const VACANCY_POLL: Duration = Duration::from_millis(50);

/// A node's time as the leader.
#[derive(Clone, Copy, PartialEq)]
pub struct Term {
    pub epoch: i64,
    /// Whether it holds the lock, and has read everything back since it got it.
    pub is_informed: bool,
}

/// Starts a new epoch, in which nothing is published yet. The caller holds the lock.
pub async fn begin_epoch(session: &Session) -> Result<i64, ControlError> {
    let begin = "WITH raised AS (UPDATE freshgate.sync_lease SET epoch = epoch + 1, beats = beats + 1 RETURNING epoch)
        UPDATE freshgate.sync_board SET epoch = (TABLE raised), revision = NULL, roster = NULL, marks = NULL RETURNING epoch";
    Ok(session.query_one(begin, &[]).await?.get(0))
}

/// False if another epoch has begun.
pub async fn beat(session: &Session, epoch: i64) -> Result<bool, tokio_postgres::Error> {
    Ok(session
        .execute("UPDATE freshgate.sync_lease SET beats = beats + 1 WHERE epoch = $1", &[&epoch])
        .await?
        == 1)
}

/// Returns when the lock is free, and frees it if its holder hangs.
pub async fn until_vacant(target: &Endpoint) -> Result<(), ControlError> {
    let session = target.connect("successor").await?;
    let look = "SELECT pg_try_advisory_xact_lock_shared($1), beats FROM freshgate.sync_lease";
    // Only if the holder is no newer than the last beat, and so has had its time.
    let oust = "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND (classid::int8 << 32 | objid::int8) = $1 AND granted
          AND datname = current_database() AND application_name LIKE 'freshgate control %'
          AND backend_start < now() - $3::float8 * interval '1 s' AND $2 = (SELECT beats FROM freshgate.sync_lease)";
    let (look, mut last) = (session.prepare(look).await?, (0_i64, Instant::now()));
    loop {
        let row = session.query_one(&look, &[&LOCK_KEY]).await?;
        if row.get(0) {
            return Ok(());
        } else if row.get::<_, i64>(1) != last.0 {
            last = (row.get(1), Instant::now());
        } else if last.1.elapsed() > OVERDUE
            && session.execute(oust, &[&LOCK_KEY, &last.0, &OVERDUE.as_secs_f64()]).await? > 0
        {
            tracing::warn!("the leader has stopped renewing its lease; ending its connection");
        }
        tokio::time::sleep(VACANCY_POLL).await;
    }
}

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
