//! The transactions of others whose locks keep our DDL waiting.

use crate::pg::Session;
use crate::sync::model::Result;

/// Our sessions are told by their role and their names. Those of an instance whose source is this
/// database have neither our id nor a writer's name, so their waits do not count.
///
/// A change may ask for its lock in one transaction after another, so a request goes by the object and
/// by the version of its definition, which lasts until a change has committed.
const LIST: &str = "
    WITH waiter AS MATERIALIZED (
        SELECT pid FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND datname = current_database() AND usename = session_user
          AND application_name LIKE ANY (ARRAY[
              'freshgate writer %', 'freshgate control %', 'freshgate command ' || $1 || '/%'])),
    lock AS MATERIALIZED (
        SELECT pid, virtualtransaction, mode, granted, relation,
            concat_ws(':', locktype, database, relation, classid, objid) AS object
        FROM pg_locks WHERE locktype IN ('relation', 'object') AND EXISTS (TABLE waiter))
    SELECT DISTINCT concat(object, ' ', (
            SELECT sum(xmin::text::int8) FROM (
                SELECT xmin FROM pg_class WHERE oid = wanted.relation
                UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = wanted.relation
                UNION ALL SELECT xmin FROM pg_depend WHERE refclassid = 'pg_class'::regclass
                    AND refobjid = wanted.relation AND deptype IN ('a', 'i')) AS definition)),
        held.pid, held.virtualtransaction
    FROM waiter JOIN lock wanted USING (pid) JOIN lock held USING (object)
        JOIN pg_stat_activity holder ON holder.pid = held.pid
    WHERE NOT wanted.granted AND held.granted AND held.pid = ANY (pg_blocking_pids(wanted.pid))
      AND wanted.mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
      AND holder.usesysid IS NOT NULL
      AND NOT (holder.usename = session_user AND holder.application_name LIKE 'freshgate %')";

/// A transaction on the target that is not ours.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reader {
    pub pid: i32,
    /// Its virtual id.
    pub transaction: String,
}

pub struct Conflict {
    /// Stands for one change of ours and one lock that it wants.
    pub request: String,
    pub reader: Reader,
}

/// `instance` is this instance's id.
pub async fn list(target: &Session, instance: &str) -> Result<Vec<Conflict>> {
    let rows = target.query(&target.prepare_once(LIST).await?, &[&instance]).await?;
    let conflict = |row: &tokio_postgres::Row| Conflict {
        request: row.get(0),
        reader: Reader { pid: row.get(1), transaction: row.get(2) },
    };
    Ok(rows.iter().map(conflict).collect())
}

/// Cancels the reader's statement, or `terminates` its backend, unless its transaction has ended.
pub async fn signal(
    target: &Session,
    reader: &Reader,
    terminates: bool,
) -> Result<(), tokio_postgres::Error> {
    let sql = "SELECT CASE WHEN $3 THEN pg_terminate_backend(pid) ELSE pg_cancel_backend(pid) END
        FROM pg_locks WHERE pid = $1 AND virtualxid = $2 AND granted";
    target.execute(sql, &[&reader.pid, &reader.transaction, &terminates]).await.map(drop)
}

/// Ends a backend, unless it is one of ours. False if there is no other of that `pid`.
pub async fn terminate(target: &Session, pid: i32) -> Result<bool, tokio_postgres::Error> {
    let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE pid = $1 AND (usename = current_user AND application_name LIKE 'freshgate %') IS NOT TRUE";
    Ok(target.query_opt(sql, &[&pid]).await?.is_some_and(|row| row.get(0)))
}

/// Of the others that hold a lock on `relation`, the one whose transaction is oldest, if we may see that.
pub async fn holder(target: &Session, relation: u32) -> Result<Option<i32>> {
    let sql = "SELECT coalesce(pid, 0) FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
        WHERE relation = $1 AND granted AND pid IS DISTINCT FROM pg_backend_pid()
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        ORDER BY xact_start, pid LIMIT 1";
    target.batch_execute("SELECT pg_stat_clear_snapshot()").await?;
    Ok(target.query_opt(sql, &[&relation]).await?.map(|row| row.get(0)))
}

/// The virtual ids of the transactions that are under way.
pub async fn open_transactions(target: &Session) -> Result<Vec<String>> {
    let sql = "SELECT virtualxid FROM pg_locks WHERE locktype = 'virtualxid' AND granted";
    Ok(target.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect())
}
