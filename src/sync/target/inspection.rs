//! Small questions about the target's catalog and its backends.

use std::collections::BTreeSet;

use crate::pg::{Session, TableName};
use crate::sync::model::Result;

/// Pairs of tables, by their OIDs.
pub type Pairs = Vec<(u32, u32)>;

/// The pairs of target tables of which one cannot be dropped before the other, both ways round.
pub async fn ties(target: &Session) -> Result<Pairs> {
    let sql = "WITH tie (a, b) AS (
            SELECT inhrelid, inhparent FROM pg_inherits
            UNION SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f')
        TABLE tie UNION SELECT b, a FROM tie";
    Ok(target.query(sql, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// Those of `tables` that are gone, and all tables that a foreign key ties.
pub async fn dropped_and_linked(target: &Session, tables: Vec<u32>) -> Result<(Vec<u32>, Pairs)> {
    let sql = "SELECT
        ARRAY(SELECT unnest($1::oid[]) EXCEPT SELECT oid FROM pg_class WHERE oid = ANY ($1)),
        coalesce(array_agg(conrelid), '{}'), coalesce(array_agg(confrelid), '{}')
        FROM pg_constraint WHERE contype = 'f' AND conrelid <> confrelid";
    let row = target.query_one(sql, &[&tables]).await?;
    Ok((row.get(0), std::iter::zip(row.get::<_, Vec<u32>>(1), row.get::<_, Vec<u32>>(2)).collect()))
}

/// The tables that the Freshgate which has `publication` here replicates back to our source.
/// By the identity that the other gives them: a table leaves its publication with its first conflict.
pub async fn read_back(target: &Session, publication: &str) -> Result<Vec<u32>> {
    let sql = "SELECT ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND relreplident = 'f'
        AND EXISTS (SELECT FROM pg_publication WHERE pubname = $1::text))";
    Ok(target.query_one(sql, &[&publication]).await?.get(0))
}

pub async fn published(target: &Session, publication: &str) -> Result<BTreeSet<u32>> {
    let listed = "SELECT prrelid FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
        WHERE pubname = $1::text";
    Ok(target.query(listed, &[&publication]).await?.iter().map(|row| row.get(0)).collect())
}

pub async fn is_published(target: &Session, publication: &str, table: &TableName) -> Result<bool> {
    let listed = "SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
        WHERE pubname = $1::text AND prrelid = to_regclass($2)";
    Ok(target.query_opt(listed, &[&publication, &table.sql()]).await?.is_some())
}

/// The transactions of others that have a snapshot: all, or those among `$1`.
pub async fn snapshot_holders(target: &Session, among: Option<Vec<String>>) -> Result<Vec<String>> {
    let sql = "SELECT ARRAY(
        SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND datname = current_database()
          AND backend_xmin IS NOT NULL AND usesysid IS NOT NULL AND application_name NOT LIKE 'freshgate %'
          AND ($1::text[] IS NULL OR virtualxid = ANY ($1)))";
    target.batch_execute("SELECT pg_stat_clear_snapshot()").await?;
    Ok(target.query_one(sql, &[&among]).await?.get(0))
}

/// Those of the `backends` that wait for a lock, each with all that are in its way.
pub async fn blockers(target: &Session, backends: Vec<i32>) -> Result<Vec<(i32, Vec<i32>)>> {
    let sql = "
        WITH RECURSIVE blocked (writer, pid) AS (
            SELECT writer, unnest(pg_blocking_pids(writer)) FROM unnest($1::int[]) writer
            UNION SELECT writer, unnest(pg_blocking_pids(pid)) FROM blocked)
        SELECT writer, array_agg(pid) FROM blocked GROUP BY writer";
    if backends.is_empty() {
        return Ok(Vec::new());
    }
    let rows = target.query_often(sql, &[&backends]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// The backends that wait for a lock, and those that they wait for. Locks on pages and for adding
/// pages are held only for a moment, and do not count.
pub async fn contenders(target: &Session) -> Result<Vec<i32>> {
    let sql = "SELECT DISTINCT unnest(pid || pg_blocking_pids(pid)) FROM pg_locks
        WHERE NOT granted AND locktype NOT IN ('extend', 'page')";
    let rows = target.query_often(sql, &[]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}
