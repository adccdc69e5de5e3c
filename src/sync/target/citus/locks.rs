//! Locks on the workers, which the coordinator's `pg_locks` does not show.

use tokio_postgres::SimpleQueryMessage;

use crate::pg::Session;
use crate::sync::model::{Result, SyncError};

/// Pairs of a waiting backend of the coordinator and one that is in its way, or 0 for another node's.
/// A global PID is that of the backend which began the work, plus a number for its node.
const WAITS: &str = "SET LOCAL statement_timeout = '1s';
    WITH here (node) AS (SELECT citus_nodeid_for_gpid(citus_backend_gpid()))
    SELECT DISTINCT citus_pid_for_gpid(waiting_global_pid),
        CASE citus_nodeid_for_gpid(blocking_global_pid) WHEN node THEN citus_pid_for_gpid(blocking_global_pid) ELSE 0 END
    FROM citus_internal_global_blocked_processes(), here
    WHERE citus_nodeid_for_gpid(waiting_global_pid) = node";

/// Those of the coordinator's `backends` that wait on a worker, each with those that are in its way. If a
/// worker does not answer, all count as waiting for it.
pub async fn blockers(session: &Session, backends: Vec<i32>) -> Result<Vec<(i32, Vec<i32>)>> {
    if backends.is_empty() {
        return Ok(Vec::new());
    }
    let replies = match session.simple_query(WAITS).await {
        Ok(replies) => replies,
        Err(error) if error.code().is_none() => return Err(SyncError::from(error)),
        Err(_) => return Ok(backends.into_iter().map(|pid| (pid, vec![0])).collect()),
    };
    let pair = |reply: &SimpleQueryMessage| {
        let SimpleQueryMessage::Row(row) = reply else { return None };
        Some((row.get(0)?.parse::<i32>().ok()?, row.get(1)?.parse().ok()?))
    };
    let waits = Vec::from_iter(replies.iter().filter_map(pair));
    let blockers = |pid| Vec::from_iter(waits.iter().filter(|it| it.0 == pid).map(|it| it.1));
    Ok(backends.into_iter().map(|pid| (pid, blockers(pid))).filter(|it| !it.1.is_empty()).collect())
}
