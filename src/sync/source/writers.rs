//! The transactions on the source that are changing a table, and are not visible yet.

use crate::pg::Session;
use crate::sync::model::Result;

/// For each table in `$1`, the transactions that may have written or altered it, with their PIDs.
/// Writing through a partitioned table locks it, and changes only its partitions. Altering a type
/// (`$3`, for the tables in `$2`) or a schema locks no table.
const WRITERS: &str = "
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted),
    local AS (SELECT * FROM locks WHERE mode NOT IN ('AccessShareLock', 'RowShareLock', 'SIReadLock')
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())),
    running AS (SELECT * FROM locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'),
    tables AS (SELECT oid, relkind, relnamespace FROM pg_class WHERE oid = ANY ($1)),
    types AS (SELECT owner, t.oid, typrelid, t.xmax FROM unnest($2::oid[], $3::oid[]) u (owner, oid) JOIN pg_type t USING (oid))
    SELECT owner, transactionid::text::int8, pid FROM running JOIN (
        SELECT t.oid, virtualtransaction FROM tables t JOIN local ON relation = t.oid
        WHERE relkind = 'r' OR mode <> 'RowExclusiveLock'
        UNION SELECT owner, virtualtransaction FROM types JOIN local ON relation = typrelid AND mode = 'AccessExclusiveLock'
        UNION SELECT owner, virtualtransaction FROM types JOIN local ON (classid, objid) = ('pg_type'::regclass, oid)
        UNION SELECT owner, virtualtransaction FROM types JOIN running ON transactionid = types.xmax
        UNION SELECT owner, virtualtransaction FROM types JOIN pg_constraint c ON contypid = types.oid
            JOIN running ON transactionid = c.xmax
        UNION SELECT t.oid, virtualtransaction FROM tables t JOIN pg_namespace n ON n.oid = relnamespace
            JOIN running ON transactionid = n.xmax
    ) writers (owner, virtualtransaction) USING (virtualtransaction)";

#[derive(Clone, Copy)]
pub struct Writer {
    pub table: u32,
    pub xid: u32,
    /// A prepared transaction has none.
    pub pid: Option<i32>,
}

/// The writers of `tables`, and of the types in `types`, each of which follows a table that uses it.
pub async fn of(source: &Session, tables: &[u32], types: &[(u32, u32)]) -> Result<Vec<Writer>> {
    let (owners, types): (Vec<u32>, Vec<u32>) = types.iter().copied().unzip();
    let rows = source.query(WRITERS, &[&tables, &owners, &types]).await?;
    let writer = |row: &tokio_postgres::Row| Writer {
        table: row.get(0),
        xid: row.get::<_, i64>(1) as u32,
        pid: row.get(2),
    };
    Ok(rows.iter().map(writer).collect())
}

impl Writer {
    /// What a table that waits for it says of itself.
    pub fn note(&self) -> String {
        let first =
            self.pid.map_or("a prepared one".into(), |pid| format!("that of process {pid}"));
        format!(
            "waiting for the transactions that are open on the source and have changed it to end, such as {first}"
        )
    }
}
