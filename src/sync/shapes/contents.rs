//! Whether tables have rows, on either server.

use crate::pg::{Session, TableName};
use crate::sync::model::{Result, SyncError};

const EXIST: &str = "SELECT ARRAY(
    SELECT EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = t.schema::name AND relname = t.name::name AND relkind IN ('r', 'p'))
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY t (schema, name, place) ORDER BY place)";

/// Of a table without its partitions and inheritance children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Contents {
    Missing,
    Empty,
    Rows,
    /// It is locked, or our role may not see all of it.
    Unknown,
}

impl Contents {
    /// In the order of `tables`. The session is left with a short lock timeout, and without row security.
    pub async fn of(session: &Session, tables: &[&TableName]) -> Result<Vec<Self>> {
        session.batch_execute("SET lock_timeout = '200ms'; SET row_security = off").await?;
        let (schemas, names): (Vec<_>, Vec<_>) =
            tables.iter().map(|table| (&table.schema, &table.name)).unzip();
        let exist: Vec<bool> = session.query_one(EXIST, &[&schemas, &names]).await?.get(0);
        let mut found = Vec::new();
        for (table, exists) in tables.iter().zip(exist) {
            found.push(if exists { Self::look(session, table).await? } else { Self::Missing });
        }
        Ok(found)
    }

    async fn look(session: &Session, table: &TableName) -> Result<Self> {
        let any_row = format!("SELECT FROM ONLY {} LIMIT 1", table.sql());
        match session.query_typed(&any_row, &[]).await.map_err(SyncError::from) {
            Ok(rows) => Ok(if rows.is_empty() { Self::Empty } else { Self::Rows }),
            Err(error) if error.needs_restart() => Err(error),
            Err(_) => Ok(Self::Unknown),
        }
    }

    pub fn may_have_rows(self) -> bool {
        matches!(self, Self::Rows | Self::Unknown)
    }
}
