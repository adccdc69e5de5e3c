//! The stored history of each table's structure.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_postgres::types::Json;
use tokio_postgres::{Error, Row};

use crate::freshness::TableId;
use crate::pg::{Lsn, Session};

/// A table keeps this many of its latest versions.
const MAX_VERSIONS: i32 = 1000;

pub struct Version<S> {
    pub number: i32,
    pub position: Lsn,
    pub at: String,
    pub structure: S,
}

/// Adds a version unless the last one is the same. Advance the table's cursor first, in the same
/// transaction.
pub async fn add_version<S: Serialize + Debug + Sync>(
    session: &Session,
    id: TableId,
    position: Lsn,
    at: Option<&str>,
    structure: &S,
) -> Result<(), Error> {
    let sql = "WITH last AS (
            SELECT version, structure FROM freshgate.sync_versions WHERE id = $1 ORDER BY version DESC LIMIT 1
        ), pruned AS (
            DELETE FROM freshgate.sync_versions WHERE id = $1 AND version <= (SELECT version FROM last) - $5)
        INSERT INTO freshgate.sync_versions
        SELECT $1, coalesce((SELECT version FROM last), 0) + 1, $2, coalesce($3::text::timestamptz, now()), $4
        WHERE $4 IS DISTINCT FROM (SELECT structure FROM last)";
    session
        .query_often(sql, &[&id.0, &position, &at, &Json(structure), &MAX_VERSIONS])
        .await
        .map(drop)
}

/// Oldest first.
pub async fn versions<S: DeserializeOwned>(
    session: &Session,
    id: TableId,
) -> Result<Vec<Version<S>>, Error> {
    let sql = "SELECT version, position, changed_at::text, structure FROM freshgate.sync_versions WHERE id = $1 ORDER BY 1";
    let version = |row: &Row| {
        Ok(Version {
            number: row.get(0),
            position: row.get(1),
            at: row.get(2),
            structure: row.try_get::<_, Json<S>>(3)?.0,
        })
    };
    session.query(sql, &[&id.0]).await?.iter().map(version).collect()
}
