//! Reads tables' shapes from the catalog of either server.

pub mod catalog_rows;
pub mod contents;

use std::sync::LazyLock;

use foldhash::HashMap;
use tokio_postgres::types::Json;

use super::model::{Locale, Result, Shape};
use crate::pg::{Session, TableName};

/// A query of `(oid, shape)` rows. `$1` is the tables; `$2` says whether to spell out expressions.
pub const SHAPES: &str = concat!(
    "WITH locale (facts) AS (\n",
    include_str!("locale.sql"),
    ")\n",
    include_str!("shape.sql")
);

/// [`SHAPES`] with `$1` alone. Planning it takes far longer than running it, and with nothing to
/// learn from the parameter, the server soon keeps one plan.
pub fn query(whole: bool) -> &'static str {
    static QUERIES: LazyLock<[String; 2]> = LazyLock::new(|| {
        let opaque = SHAPES.replace("$1::oid[]", "(SELECT $1::oid[])::oid[]");
        ["false", "true"].map(|whole| opaque.replace("$2", whole))
    });
    &QUERIES[usize::from(whole)]
}

/// The shapes of those of `oids` that exist. Without `whole`, they lack their expressions, and no
/// table is locked.
pub async fn read_all(session: &Session, oids: &[u32], whole: bool) -> Result<HashMap<u32, Shape>> {
    let statement = session.prepare_once(query(whole)).await?;
    let decode = |row: &tokio_postgres::Row| Ok(row.try_get::<_, Json<Shape>>(1)?.0);
    catalog_rows::read(session, &statement, oids, decode).await
}

pub async fn read(session: &Session, oid: u32) -> Result<Option<Shape>> {
    Ok(read_all(session, &[oid], true).await?.remove(&oid))
}

/// As [`read`], without the table's expressions and without its lock.
pub async fn read_unlocked(session: &Session, oid: u32) -> Result<Option<Shape>> {
    Ok(read_all(session, &[oid], false).await?.remove(&oid))
}

pub async fn read_named(session: &Session, name: &TableName) -> Result<Option<Shape>> {
    let find = "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1 AND relname = $2";
    match session.query_often(find, &[&name.schema, &name.name]).await?.pop() {
        Some(row) => read(session, row.get(0)).await,
        None => Ok(None),
    }
}

pub async fn locale(session: &Session) -> Result<Locale> {
    let row = session.query_one(include_str!("locale.sql"), &[]).await?;
    Ok(row.try_get::<_, Json<Locale>>(0)?.0)
}

/// Tells one database of one cluster from any other.
pub const DATABASE: &str = "(SELECT concat(system_identifier, '/', d.oid)
    FROM pg_control_system(), pg_database d WHERE datname = current_database())";

/// The session's [`DATABASE`], and its encoding.
pub async fn database(session: &Session) -> Result<(String, String)> {
    let facts = format!("SELECT {DATABASE}, current_setting('server_encoding')");
    let row = session.query_one(&facts, &[]).await?;
    Ok((row.get(0), row.get(1)))
}
