//! What older minor releases of PostgreSQL need.
//!
//! Before 15.13, 16.9 and 17.5, the WAL sender keeps what it looked up in the catalog for one
//! transaction, even if DDL has committed while that was open. It then drops the changes of a table
//! that was published meanwhile, or spells values by a type's old labels, in later transactions too.

use crate::pg::Session;
use crate::sync::model::Result;

pub const KEEPS_STALE_CATALOG: &str = "current_setting('server_version_num')::int
    <@ '{[,150013), [160000,160009), [170000,170005)}'::int4multirange";

pub async fn keeps_stale_catalog(source: &Session) -> Result<bool> {
    Ok(source.query_one(&format!("SELECT {KEEPS_STALE_CATALOG}"), &[]).await?.get(0))
}
