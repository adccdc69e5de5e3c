//! Brings the control schema to this program's format.

use super::ControlError;
use crate::pg::Session;

/// Script `n` turns format `n - 1` into format `n`. A released script never changes.
const SCRIPTS: &[&str] = &[include_str!("formats/1.sql"), include_str!("formats/2.sql")];

const BOOTSTRAP: &str = "
    DO $$ BEGIN
        -- IF NOT EXISTS would need the CREATE privilege even when a DBA has made the schema.
        IF to_regnamespace('freshgate') IS NULL THEN CREATE SCHEMA freshgate; END IF;
        IF to_regclass('freshgate.sync_format') IS NULL THEN
            CREATE TABLE freshgate.sync_format AS SELECT 0 AS version;
        END IF;
    END $$";

/// Runs the missing scripts in one transaction. The caller holds the lease.
pub async fn migrate(session: &Session) -> Result<(), ControlError> {
    session.batch_execute(&format!("BEGIN; {BOOTSTRAP}")).await?;
    for script in missing(session).await? {
        session.batch_execute(script).await?;
    }
    let known = SCRIPTS.len() as i32;
    session
        .execute("UPDATE freshgate.sync_format SET version = $1 WHERE version < $1", &[&known])
        .await?;
    Ok(session.batch_execute("COMMIT").await?)
}

/// The scripts that the schema has not had. Fails if it is of a newer format than ours.
pub async fn missing(session: &Session) -> Result<&'static [&'static str], ControlError> {
    let found: i32 =
        session.query_one("SELECT version FROM freshgate.sync_format", &[]).await?.get(0);
    let known = SCRIPTS.len() as i32;
    SCRIPTS.get(found as usize..).ok_or(ControlError::NewerFormat { found, known })
}
