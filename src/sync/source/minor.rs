//! What older minor releases of PostgreSQL need.
//!
//! Before 15.13, 16.9 and 17.5, the WAL sender keeps what it looked up in the catalog for one
//! transaction, even if DDL has committed while that was open. It then drops the changes of a table
//! that was published meanwhile, or spells values by a type's old labels, in later transactions too.

use crate::pg::Session;

pub async fn keeps_stale_catalog(source: &Session) -> Result<bool, tokio_postgres::Error> {
    let version =
        source.query_one("SELECT current_setting('server_version_num')::int", &[]).await?;
    Ok(matches!(version.get::<_, i32>(0), ..15_0013 | 16_0000..16_0009 | 17_0000..17_0005))
}
