//! Console commands on their way from another node to the leader. Each runs at most once.

use std::time::{Duration, Instant};

use tokio_postgres::Error;

use super::lease::LOCK_KEY;
use crate::pg::Session;

const CHANNEL: &str = "freshgate_request";
/// Longer than a takeover.
const LEADER_PATIENCE: Duration = Duration::from_secs(10);
const MAX_POLL: Duration = Duration::from_millis(100);

pub enum Answer {
    Reply(String),
    /// It has not run, and will not.
    NoLeader,
    /// It may or may not have run.
    LeaderChanged,
}

/// Sends a request, and waits for as long as the leader that took it leads.
pub async fn ask(session: &Session, request: &str) -> Result<Answer, Error> {
    let send = format!(
        "INSERT INTO freshgate.sync_requests (request) VALUES ($1) RETURNING id, pg_notify('{CHANNEL}', '')"
    );
    let (id, sent): (i64, _) =
        (session.query_one(&send, &[&request]).await?.get(0), Instant::now());
    let collect = "DELETE FROM freshgate.sync_requests
        WHERE id = $1 AND (reply IS NOT NULL OR coalesce(taken_in <> (SELECT epoch FROM freshgate.sync_lease), $2)
            OR CASE WHEN taken_in IS NOT NULL THEN pg_try_advisory_xact_lock_shared($3) END)
        RETURNING reply, taken_in IS NULL";
    let collect = session.prepare(collect).await?;
    loop {
        if let Some(row) = session
            .query_opt(&collect, &[&id, &(sent.elapsed() > LEADER_PATIENCE), &LOCK_KEY])
            .await?
        {
            let unanswered = if row.get(1) { Answer::NoLeader } else { Answer::LeaderChanged };
            return Ok(row.get::<_, Option<String>>(0).map_or(unanswered, Answer::Reply));
        }
        tokio::time::sleep((sent.elapsed() / 4).min(MAX_POLL)).await;
    }
}

/// Has the session notified of each new request. Those that an earlier session took in `epoch` will
/// get no reply, so they are moved to an epoch that is nobody's.
pub async fn listen(session: &Session, epoch: i64) -> Result<(), Error> {
    let disown = "UPDATE freshgate.sync_requests SET taken_in = 0 WHERE taken_in = $1";
    session.execute(disown, &[&epoch]).await?;
    session.batch_execute(&format!("LISTEN {CHANNEL}")).await
}

/// Takes the waiting requests, if `epoch` is the leader's. Those of nodes that have gone are dropped.
pub async fn take(session: &Session, epoch: i64) -> Result<Vec<(i64, String)>, Error> {
    let take = "WITH abandoned AS (DELETE FROM freshgate.sync_requests WHERE sent_at < now() - interval '7 days')
        UPDATE freshgate.sync_requests SET taken_in = $1
        WHERE taken_in IS NULL AND sent_at > now() - $2::float8 * interval '1 s'
          AND $1 = (SELECT epoch FROM freshgate.sync_lease)
        RETURNING id, request";
    let rows = session.query(take, &[&epoch, &LEADER_PATIENCE.as_secs_f64()]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

pub async fn reply(session: &Session, id: i64, reply: &str) -> Result<(), Error> {
    session
        .execute("UPDATE freshgate.sync_requests SET reply = $2 WHERE id = $1", &[&id, &reply])
        .await
        .map(drop)
}
