//! How large the source's tables are.

use foldhash::HashMap;
use tokio_postgres::Row;

use crate::pg::Session;
use crate::sync::model::Result;

/// The catalog's figure for TOAST is only renewed by VACUUM, so the files are asked. That locks each for
/// a moment. For one that somebody has, or wants, to themselves, the catalog has to do.
const SIZES: &str = "
    WITH locked AS MATERIALIZED (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL)
    SELECT t.oid, t.reltuples >= 0, CASE WHEN t.reltuples >= 0 THEN t.reltuples::int8 ELSE pg_stat_get_live_tuples(t.oid) END,
        (SELECT coalesce(sum(CASE WHEN f.oid IN (TABLE locked) THEN relpages::int8 * current_setting('block_size')::int8
            ELSE pg_relation_size(f.oid) END), 0)::int8 FROM pg_class f WHERE f.oid = ANY (ARRAY[t.oid, t.reltoastrelid]))
    FROM pg_class t WHERE t.oid = ANY ($1) AND relkind = 'r'";

/// Of a table without its descendants and its indexes.
pub struct Size {
    /// If not, `rows` comes from the counts of writes, which a crash or a restore resets.
    pub is_analyzed: bool,
    pub rows: u64,
    pub bytes: u64,
}

/// Of those among `tables` that have rows of their own.
pub async fn read(source: &Session, tables: &[u32]) -> Result<HashMap<u32, Size>> {
    source.batch_execute("SET lock_timeout = '10s'").await?;
    let size = |row: &Row| {
        let count = |place| u64::try_from(row.get::<_, i64>(place)).unwrap_or_default();
        (row.get(0), Size { is_analyzed: row.get(1), rows: count(2), bytes: count(3) })
    };
    Ok(source.query(SIZES, &[&tables]).await?.iter().map(size).collect())
}
