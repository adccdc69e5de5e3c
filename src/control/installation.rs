//! Looking at the control schema without touching it, and removing it.

use serde::de::DeserializeOwned;
use tokio_postgres::types::Json;

use super::{ControlError, lease, migrations};
use crate::pg::Session;

/// Ours by name: the schema may also have the tables of a role that is called freshgate.
pub const DROP_CONTROL_TABLES: &str = "DROP FUNCTION IF EXISTS freshgate.sync_guard, freshgate.sync_protect CASCADE; \
    DROP TABLE IF EXISTS freshgate.sync_objects, freshgate.sync_lease, freshgate.sync_board, \
    freshgate.sync_requests, freshgate.sync_versions, freshgate.sync_positions, freshgate.sync_tables, \
    freshgate.sync_sets, freshgate.sync_instance, freshgate.sync_format";

/// What an earlier start has left in a target. `O` and `D` are as in [`super::Stored`].
pub struct Installation<O, D> {
    pub id: String,
    /// The column `origin`.
    pub fingerprint: Option<O>,
    pub definitions: Vec<D>,
}

impl<O: DeserializeOwned, D: DeserializeOwned> Installation<O, D> {
    pub async fn find(session: &Session) -> Result<Option<Self>, ControlError> {
        let exists = "SELECT to_regclass('freshgate.sync_format') IS NOT NULL";
        if !session.query_one(exists, &[]).await?.get::<_, bool>(0) {
            return Ok(None);
        }
        migrations::missing(session).await?;
        let sql = "SELECT id, origin, to_jsonb(ARRAY(SELECT definition FROM freshgate.sync_tables))
            FROM freshgate.sync_instance";
        let row = session.query_one(sql, &[]).await?;
        Ok(Some(Self {
            id: row.get(0),
            fingerprint: row.try_get::<_, Json<_>>(1)?.0,
            definitions: row.try_get::<_, Json<_>>(2)?.0,
        }))
    }

    /// The Active tables, each with its OID on the target.
    pub async fn active_tables(&self, session: &Session) -> Result<Vec<(u32, D)>, ControlError> {
        let sql =
            "SELECT target::oid, definition FROM freshgate.sync_tables WHERE state = 'Active'";
        let rows = session.query(sql, &[]).await?;
        rows.iter().map(|row| Ok((row.get(0), row.try_get::<_, Json<_>>(1)?.0))).collect()
    }

    /// Takes the lease first, so that no engine runs for as long as `session` is open.
    pub async fn lock(session: &Session) -> Result<Option<Self>, ControlError> {
        lease::take(session).await?;
        Self::find(session).await
    }

    /// Drops our tables, and the schema if it is ours to drop and nothing else is in it.
    pub async fn remove(self, session: &Session) -> Result<(), ControlError> {
        let drop_schema = "DO $$ BEGIN DROP SCHEMA freshgate;
            EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END $$";
        Ok(session.batch_execute(&format!("{DROP_CONTROL_TABLES}; {drop_schema}")).await?)
    }
}
