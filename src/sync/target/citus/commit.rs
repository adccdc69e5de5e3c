//! Commits that every worker shows.

use tokio_postgres::error::SqlState;

use super::session::is_installed;
use crate::pg::Session;
use crate::sync::model::{Result, SyncError};

/// A worker that hangs would otherwise keep us waiting without a word.
const BEGIN: &str = "BEGIN; SET LOCAL statement_timeout = '10s'";

/// Citus does this by itself once a minute. It also frees the locks of what was rolled back.
const RECOVER: &str = "SELECT recover_prepared_transactions()";

/// The prepared transactions of the nodes that may have missed a commit. A commit leaves a record for
/// each node, which goes only when that node has been seen to have it.
const PREPARED: &str = "
    SELECT concat(node_name, ':', node_port), success, result
    FROM (SELECT array_agg(nodename), array_agg(nodeport), array_agg($1::text) FROM pg_dist_node
            WHERE noderole = 'primary' AND isactive AND groupid IN (SELECT groupid FROM pg_dist_transaction)
            HAVING count(*) > 0) nodes (names, ports, commands),
        master_run_on_worker(names, ports, commands, true)";

const ON_NODE: &str = "SELECT pg_catalog.string_agg(gid, ' ') FROM pg_catalog.pg_prepared_xacts";

const COMMITTED: &str =
    "SELECT FROM pg_dist_transaction WHERE gid = ANY (string_to_array($1, ' '))";

/// Commits a transaction on the target, whether that has Citus or not.
pub async fn commit(session: &Session) -> Result<()> {
    let warnings = session.warnings();
    session.batch_execute("COMMIT").await?;
    // That is all that Citus says of a worker which has missed the commit.
    if session.warnings() == warnings {
        return Ok(());
    }
    settle(session).await.map_err(SyncError::in_doubt)
}

/// Fails unless the workers show all that the coordinator had committed before the call. The session is
/// in no transaction, and of no more use after a failure.
pub async fn settle(session: &Session) -> Result<()> {
    if !is_installed(session).await? {
        return Ok(());
    }
    session.batch_execute(BEGIN).await?;
    match session.batch_execute(RECOVER).await {
        Err(error) if error.code() != Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            return Err(no_answer(error.into()));
        }
        _ => session.batch_execute(&format!("COMMIT; {BEGIN}")).await?,
    }
    for node in session.query(PREPARED, &[&ON_NODE]).await.map_err(|it| no_answer(it.into()))? {
        let (name, has_answered, answer): (&str, bool, &str) =
            (node.get(0), node.get(1), node.get::<_, Option<_>>(2).unwrap_or_default());
        if !has_answered {
            return Err(SyncError::later(format!(
                "the worker {name} may lack a commit, and cannot be asked: {answer}"
            )));
        }
        if session.execute(COMMITTED, &[&answer]).await? > 0 {
            return Err(SyncError::later(format!("the worker {name} has yet to finish a commit")));
        }
    }
    Ok(session.batch_execute("COMMIT").await?)
}

fn no_answer(error: SyncError) -> SyncError {
    SyncError::later(format!("the workers could not be asked for their commits: {error}"))
}
