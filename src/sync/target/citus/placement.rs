//! Which tables are distributed, and making them so.

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::fitness;
use crate::pg::{Session, TableName, quote_literal};
use crate::sync::model::{Definition, Distribution, Result, SyncError, Table};
use crate::sync::target::Ddl;

/// For the table `$1`, or for all: its OID, its distribution column, and whether it is a reference table.
const DISTRIBUTED: &str =
    "SELECT logicalrelid::oid, column_to_column_name(logicalrelid, partkey), repmodel = 't'
    FROM pg_dist_partition WHERE $1::oid IS NULL OR logicalrelid = $1";

/// The table that has our guard and the name `$2`, if the table `$1` is gone or has become a shard.
const REMADE: &str =
    "SELECT tgrelid FROM pg_trigger WHERE tgrelid = to_regclass($2) AND tgname = 'freshgate_guard'
    AND NOT EXISTS (SELECT FROM pg_class WHERE oid = $1 AND NOT relation_is_a_known_shard(oid))";

const HAS_WORKERS: &str = "SELECT FROM pg_dist_node WHERE isactive AND shouldhaveshards LIMIT 1";

/// All tables that Citus keeps, by their OIDs.
pub async fn distributed(session: &Session) -> Result<HashMap<u32, Distribution>> {
    read(session, None).await
}

pub async fn distribution_of(ddl: Ddl<'_>, oid: u32) -> Result<Option<Distribution>> {
    Ok(if ddl.has_citus { read(ddl.session, Some(oid)).await?.remove(&oid) } else { None })
}

/// The target table's new OID, if Citus has made it anew. It does so for most changes of distribution.
pub async fn remade(ddl: Ddl<'_>, table: &Table) -> Result<Option<u32>> {
    if !ddl.has_citus {
        return Ok(None);
    }
    let name = table.definition.target.sql();
    Ok(ddl
        .session
        .query_often(REMADE, &[&table.target_oid, &name])
        .await?
        .pop()
        .map(|it| it.get(0)))
}

async fn read(session: &Session, oid: Option<u32>) -> Result<HashMap<u32, Distribution>> {
    let table = |row: &tokio_postgres::Row| match (row.get(1), row.get(2)) {
        (Some(column), _) => (row.get(0), Distribution::By(column)),
        (None, true) => (row.get(0), Distribution::Reference),
        (None, false) => (row.get(0), Distribution::Single),
    };
    Ok(session.query_often(DISTRIBUTED, &[&oid]).await?.iter().map(table).collect())
}

/// Distributes the target table `oid` as its definition asks, beside the shards of its `parent`. One that
/// is distributed already stays as it is, and its definition is told so.
pub async fn provide(
    ddl: Ddl<'_>,
    oid: u32,
    table: &mut Definition,
    parent: Option<u32>,
) -> Result<()> {
    let refuse =
        |why: &str, hint| Err(SyncError::refused(SqlState::FEATURE_NOT_SUPPORTED, why, hint));
    if !ddl.has_citus {
        let hint = "Point --target at a coordinator, or leave out distribute_by and reference.";
        let refusal = |_| refuse("the target does not have the extension citus", hint);
        return table.distribution.as_ref().map_or(Ok(()), refusal);
    }
    if let Some(history) = &table.history {
        let kept = "SELECT FROM pg_dist_partition WHERE logicalrelid = to_regclass($1)";
        if ddl.session.execute(kept, &[&history.name.sql()]).await? > 0 {
            let hint = "Name a table that does not exist yet, or one of the coordinator alone.";
            return refuse("its history table is distributed", hint);
        }
    }
    let actual = distribution_of(ddl, oid).await?;
    match (&table.distribution, &actual) {
        (Some(wanted), Some(actual)) if wanted != actual => {
            let why = format!("the target table {} is {actual}, and not {wanted}", table.target);
            return refuse(&why, "Drop it, or leave out distribute_by and reference.");
        }
        (_, Some(_)) => table.distribution.clone_from(&actual),
        (Some(_), None) if ddl.session.execute(HAS_WORKERS, &[]).await? == 0 => {
            let hint = "On the coordinator, add each with citus_add_node().";
            return refuse("the Citus cluster has no workers", hint);
        }
        _ => {}
    }
    fitness::check(table)?;
    if actual.is_none() {
        ddl.run_all(&distributing(table, parent)).await.map_err(rejected)?;
    }
    Ok(())
}

/// The statements that distribute an ordinary table with its rows. Citus puts it beside the shards of its
/// `parent`, or else of the tables whose distribution columns have the same type.
pub fn distributing(table: &Definition, parent: Option<u32>) -> Vec<String> {
    let name = relation(&table.target);
    let beside = parent.map(|oid| format!(", colocate_with => {oid}::regclass::text"));
    let beside = beside.unwrap_or_default();
    let call = match &table.distribution {
        None => return Vec::new(),
        Some(Distribution::By(column)) => {
            format!("create_distributed_table({name}, {}{beside})", quote_literal(column))
        }
        Some(Distribution::Single) => format!("create_distributed_table({name}, NULL{beside})"),
        Some(Distribution::Reference) => format!("create_reference_table({name})"),
    };
    vec![
        format!("SELECT {call}"),
        format!("SELECT truncate_local_data_after_distributing_table({name})"),
    ]
}

/// Citus alters no distribution column, and no expression of a generated one. This gives the statements
/// to run before and after such DDL, on an empty table. It and its partitions get new OIDs by them.
pub async fn around_gathering(
    session: &Session,
    oid: u32,
    table: &Definition,
) -> Result<[Vec<String>; 2]> {
    let name = relation(&table.target);
    let after = match table.distribution_column() {
        None => distributing(table, None),
        Some(column) => {
            let shards = "SELECT count(*) FROM pg_dist_shard WHERE logicalrelid = $1::oid";
            let shards: i64 = session.query_one(shards, &[&oid]).await?.get(0);
            let column = quote_literal(column);
            vec![format!(
                "SELECT create_distributed_table({name}, {column}, shard_count => {shards})"
            )]
        }
    };
    Ok([vec![format!("SELECT undistribute_table({name})")], after])
}

fn relation(table: &TableName) -> String {
    quote_literal(&table.sql())
}

/// Citus gives its reason in the DETAIL.
fn rejected(error: tokio_postgres::Error) -> SyncError {
    let why = error.as_db_error().map(|db| {
        let detail = db.detail().map(|detail| format!(": {}", detail.trim_end_matches('.')));
        let why = format!("Citus has refused it: {}{}", db.message(), detail.unwrap_or_default());
        let hint = db.hint().unwrap_or("Leave out distribute_by and reference.");
        SyncError::refused(db.code().clone(), why, hint)
    });
    let error = SyncError::from(error);
    why.filter(|_| error.is_rejection()).unwrap_or(error)
}
