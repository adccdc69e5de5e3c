//! Small questions about the source's catalog.

use std::sync::LazyLock;

use std::collections::BTreeMap;

use tokio_postgres::Row;

use crate::pg::{Session, TableName};
use crate::sync::model::{ForeignKeys, Result, Table, name_for};
use crate::sync::shapes::DATABASE;

/// The Freshgate that feeds our source, if one does.
#[derive(Default)]
pub struct Feeder {
    /// The one that it has on its own source.
    pub publication: Option<String>,
    /// Of the secret with which it marks its transactions.
    pub hash: Option<Vec<u8>>,
}

/// The comment on the control schema of a Freshgate that feeds our source. Any role may read it.
pub async fn feeder(source: &Session) -> Result<Feeder> {
    let sql = "SELECT substring(comment FROM 'Instance ([0-9a-f]{12})'), decode(substring(comment FROM '[0-9a-f]{64}'), 'hex')
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, obj_description(c.oid, 'pg_class') comment
        WHERE nspname = 'freshgate' AND relname = 'sync_instance'";
    let feeder = |row: Row| Feeder {
        publication: row.get::<_, Option<_>>(0).map(name_for),
        hash: row.get(1),
    };
    Ok(source.query_often(sql, &[]).await?.pop().map(feeder).unwrap_or_default())
}

/// Whether the Freshgate that feeds our source filters its table `oid`, as far as we may look.
pub async fn is_fed_in_part(source: &Session, oid: u32) -> Result<bool> {
    let may_look = "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = 'freshgate' AND relname = 'sync_tables' AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')";
    let is_filtered =
        "SELECT FROM freshgate.sync_tables WHERE target::oid = $1 AND definition ? 'filter'";
    Ok(source.execute(may_look, &[]).await? > 0 && source.execute(is_filtered, &[&oid]).await? > 0)
}

pub async fn has_row_security(source: &Session, oid: u32) -> Result<bool> {
    let secured = "SELECT FROM pg_class WHERE oid = $1 AND relrowsecurity";
    Ok(source.execute(secured, &[&oid]).await? > 0)
}

/// Each key's two sides. A partitioned table's partitions stand for it.
pub async fn foreign_keys(source: &Session) -> Result<ForeignKeys> {
    let sql = "
        WITH RECURSIVE keys AS (
            SELECT DISTINCT conrelid, confrelid FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
        ), tree (root, oid) AS (
            SELECT side, side FROM keys, unnest(ARRAY[conrelid, confrelid]) side
            UNION SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
            JOIN pg_class c ON c.oid = inhrelid AND relispartition
        ), sides AS (SELECT root, array_agg(oid) AS tables FROM tree GROUP BY root)
        SELECT referencing.tables, referenced.tables FROM keys
        JOIN sides referencing ON referencing.root = conrelid JOIN sides referenced ON referenced.root = confrelid";
    let mut keys = ForeignKeys::default();
    for row in source.query(&source.prepare_once(sql).await?, &[]).await? {
        keys.add(row.get::<_, Vec<u32>>(0).into(), row.get::<_, Vec<u32>>(1).into());
    }
    Ok(keys)
}

/// A table that has the rows of `descendant`: that one itself, or an ancestor.
pub struct Lineage {
    pub descendant: u32,
    pub oid: u32,
    pub name: TableName,
}

pub async fn lineages(source: &Session, tables: &[u32]) -> Result<Vec<Lineage>> {
    let sql = "WITH RECURSIVE up (part, oid) AS (
            SELECT part, part FROM unnest($1::oid[]) part
            UNION SELECT part, inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid)
        SELECT part, c.oid, nspname::text, relname::text
        FROM up JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace";
    let lineage = |row: &Row| Lineage {
        descendant: row.get(0),
        oid: row.get(1),
        name: TableName::new(row.get::<_, String>(2), row.get::<_, String>(3)),
    };
    Ok(source.query(sql, &[&tables]).await?.iter().map(lineage).collect())
}

/// What tells a table from one that was looked at and passed over: its name and its unique indexes.
pub async fn looks(source: &Session, tables: Vec<u32>) -> Result<BTreeMap<u32, String>> {
    let sql = "SELECT oid, concat(oid::regclass, relpersistence,
            (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid))
        FROM pg_class c WHERE oid = ANY ($1)";
    Ok(source.query(sql, &[&tables]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// The source table that `table` stands for now.
/// A table is itself through renames. Only if it is gone does its name stand for it.
pub async fn find(source: &Session, table: &Table) -> Result<Option<u32>> {
    static QUERY: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT coalesce(
                (SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND oid = $1 AND $2 = {DATABASE}),
                (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                    WHERE relkind IN ('r', 'p') AND nspname = $3 AND relname = $4))"
        )
    });
    let (database, name) = (&table.definition.database, &table.shape().name);
    let rows = source
        .query_often(&QUERY, &[&table.source_oid, database, &name.schema, &name.name])
        .await?;
    Ok(rows.first().and_then(|row| row.get(0)))
}

/// A table's size by the statistics, which need no lock.
pub async fn estimated_bytes(source: &Session, table: u32) -> Result<i64> {
    let size = "SELECT greatest(relpages::int8 * current_setting('block_size')::int8, 100 * pg_stat_get_live_tuples(oid))
        FROM pg_class WHERE oid = $1";
    Ok(source.query_one(size, &[&table]).await?.get(0))
}
