//! Tells whether a listing would differ from an earlier one, for far less than it costs.

use std::sync::LazyLock;

use crate::pg::Session;
use crate::sync::model::Result;
pub(super) use crate::sync::source::comparison::DIGEST;

pub(super) const ENTRIES: &str = include_str!("entries.sql");

/// For what belongs to the whole cluster. No event trigger tells of that.
const ACCOUNTS: &str = "(SELECT concat(count(*), ' ', sum(hashtextextended(entry, 0))) FROM (
    SELECT xmin::text FROM pg_auth_members UNION ALL SELECT xmin::text FROM pg_db_role_setting
    UNION ALL SELECT r::text FROM pg_roles r) entries (entry))";

const PASSWORDS: &str = "SELECT sum(hashtextextended(xmin::text, 0))::text FROM pg_authid";

/// A SQL expression whose value changes with any DDL in the database that a listing shows.
pub fn expression() -> String {
    format!("(SELECT {DIGEST} FROM {ENTRIES})")
}

/// Changes with anything that a listing shows.
pub async fn version(session: &Session) -> Result<String> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT concat({}, ' ', {ACCOUNTS}), has_table_privilege('pg_authid', 'SELECT')",
            expression()
        )
    });
    let row = session.query_one(&session.prepare_once(&SQL).await?, &[]).await?;
    let mut version: String = row.get(0);
    if row.get(1) {
        version += session.query_one(PASSWORDS, &[]).await?.get(0);
    }
    Ok(version)
}
