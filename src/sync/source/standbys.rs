//! The standbys that the source waits for before it sends changes to a failover slot.

use tokio_postgres::types::Type;

use crate::pg::{Lsn, Session};
use crate::sync::model::Result;

/// A SQL expression: the list of their slots. NULL before PostgreSQL 17.
pub const AWAITED: &str = "nullif(current_setting('synchronized_standby_slots', true), '')";

const BEHIND: &str = r#"
    SELECT name, slot_name IS NOT NULL, application_name
    FROM regexp_split_to_table(lower($1), '[\s,"]+') name
        LEFT JOIN pg_replication_slots ON slot_name = name AND slot_type = 'physical'
        LEFT JOIN pg_stat_replication ON pid = active_pid
    WHERE name <> '' AND coalesce(restart_lsn, '0/0') < $2"#;

/// Names the standby that keeps the stream from reaching `position`, if one of the `awaited` does.
pub async fn holdup(
    source: &Session,
    awaited: Option<&str>,
    position: Lsn,
) -> Result<Option<String>> {
    let Some(awaited) = awaited else { return Ok(None) };
    let behind =
        source.query_typed(BEHIND, &[(&awaited, Type::TEXT), (&position, Type::PG_LSN)]).await?;
    Ok(behind.first().map(|row| {
        let slot: &str = row.get(0);
        let standby = match (row.get(1), row.get::<_, Option<&str>>(2)) {
            (false, _) => format!("the standby of the slot {slot}, which does not exist"),
            (true, None) => format!("the standby of the slot {slot}, which is not connected"),
            (true, Some(name)) => format!("the standby {name:?} of the slot {slot}, which lags"),
        };
        format!("by its synchronized_standby_slots, the source holds changes back for {standby}")
    }))
}
