//! Reading and writing the control schema.

use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_postgres::types::{Json, ToSql};
use tokio_postgres::{Error, Row};

use super::{
    ControlError, Cursor, Instance, SetRecord, Stored, TableRecord, Timing, lease, migrations,
};
use crate::freshness::{TableId, TableState};
use crate::pg::{Endpoint, Session};

/// The connection that holds the lease.
pub struct Store {
    session: Session,
    pub epoch: i64,
}

/// Opens a connection that may write synchronized tables.
pub async fn open_writer(target: &Endpoint, purpose: &str) -> Result<Session, ControlError> {
    let session = target.connect_sparingly(&format!("writer ({purpose})")).await?;
    session.batch_execute("SET row_security = off").await?;
    Ok(session)
}

/// Stores a table's state and definition. Advance its cursor first, in the same transaction.
pub async fn save_table<D: Serialize + Debug + Sync>(
    session: &Session,
    id: TableId,
    state: TableState,
    target_oid: u32,
    definition: &D,
) -> Result<(), Error> {
    let sql = "UPDATE freshgate.sync_tables
        SET state = $2, target = $3::oid, definition = $4, copy_data = copy_data OR $2 = 'Active'
        WHERE id = $1";
    session
        .query_often(sql, &[&id.0, &state.to_string(), &target_oid, &Json(definition)])
        .await
        .map(drop)
}

impl Store {
    /// Takes the lease and creates or migrates the schema. `node` is unique to this process.
    pub async fn open(target: &Endpoint, node: &str) -> Result<Self, ControlError> {
        let session = target.connect(&format!("control {node}")).await?;
        lease::take(&session).await?;
        migrations::migrate(&session).await?;
        Ok(Self { epoch: lease::begin_epoch(&session).await?, session })
    }

    /// For DDL that must commit together with [`Self::insert_table`] or [`Self::delete_tables`].
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Shuts out all earlier writers, then reads what they left.
    pub async fn read_back<O: DeserializeOwned, D: DeserializeOwned>(
        &self,
    ) -> Result<Stored<O, D>, ControlError> {
        lease::end_backends(&self.session, "freshgate writer (%").await?;
        // This waits for a writer that is in the middle of its COMMIT.
        self.session.batch_execute("UPDATE freshgate.sync_positions SET epoch = epoch + 1").await?;

        let row = self.session.query_one("TABLE freshgate.sync_instance", &[]).await?;
        let instance = Instance {
            id: row.get("id"),
            started: row.get("started"),
            fingerprint: row.try_get::<_, Json<_>>("origin")?.0,
            acknowledged: row.get("acknowledged"),
        };
        let set = |row: &Row| {
            let apply_order = named(row.get("apply_order"))?;
            let timing = match (row.get::<_, Option<i64>>("interval_ms"), row.get("event")) {
                (Some(ms), _) => Timing::Interval(Duration::from_millis(ms.unsigned_abs())),
                (None, event) => Option::map_or(event, Timing::Continuous, Timing::Event),
            };
            let (started, local_only) = (row.get("started"), row.get("local_only"));
            let (released, cycled_at) = (row.get("released"), row.get("cycled_at"));
            let record =
                SetRecord { started, apply_order, local_only, timing, released, cycled_at };
            Ok::<_, ControlError>((row.get::<_, &str>("name").into(), record))
        };
        let table = |row: &Row| {
            let record = TableRecord {
                set: row.get::<_, &str>("set_name").into(),
                state: named(row.get("state"))?,
                error: row.get("error"),
                copy_data: row.get("copy_data"),
                target_oid: row.get("target_oid"),
                definition: row.try_get::<_, Json<D>>("definition")?.0,
                cursor: Cursor { epoch: row.get("epoch"), position: row.get("position") },
            };
            Ok::<_, ControlError>((TableId(row.get("id")), record))
        };
        let sets = self.session.query("TABLE freshgate.sync_sets", &[]).await?;
        let tables = "SELECT *, target::oid AS target_oid
            FROM freshgate.sync_tables JOIN freshgate.sync_positions USING (id)";
        let tables = self.session.query(tables, &[]).await?;
        Ok(Stored {
            instance,
            sets: sets.iter().map(set).collect::<Result<_, _>>()?,
            tables: tables.iter().map(table).collect::<Result<_, _>>()?,
        })
    }

    pub async fn save_instance<O: Serialize + Debug + Sync>(
        &self,
        instance: &Instance<O>,
    ) -> Result<(), Error> {
        let sql = "UPDATE freshgate.sync_instance SET started = $1, origin = $2, acknowledged = $3";
        let Instance { started, fingerprint, acknowledged, .. } = instance;
        self.session.execute(sql, &[started, &Json(fingerprint), acknowledged]).await.map(drop)
    }

    pub async fn save_set(&self, name: &str, set: &SetRecord) -> Result<(), Error> {
        let sql = "INSERT INTO freshgate.sync_sets VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (name) DO UPDATE
            SET (started, apply_order, local_only, interval_ms, event, released, cycled_at) = ($2, $3, $4, $5, $6, $7, $8)";
        let SetRecord { started, apply_order, local_only, timing, released, cycled_at } = set;
        let (order, event) = (apply_order.to_string(), timing.event());
        let interval = timing.interval().map(|interval| interval.as_millis() as i64);
        let values: [&(dyn ToSql + Sync); 8] =
            [&name, started, &order, local_only, &interval, &event, released, cycled_at];
        self.session.execute(sql, &values).await.map(drop)
    }

    pub async fn delete_set(&self, name: &str) -> Result<(), Error> {
        self.session
            .execute("DELETE FROM freshgate.sync_sets WHERE name = $1", &[&name])
            .await
            .map(drop)
    }

    /// The record's cursor must be the default one.
    pub async fn insert_table<D: Serialize + Debug + Sync>(
        &self,
        table: &TableRecord<D>,
    ) -> Result<TableId, Error> {
        let sql = "WITH added AS (
                INSERT INTO freshgate.sync_tables (set_name, state, error, copy_data, target, definition)
                VALUES ($1, $2, $3, $4, $5::oid, $6) RETURNING id)
            INSERT INTO freshgate.sync_positions (id) TABLE added RETURNING id";
        let TableRecord { set, state, error, copy_data, target_oid, definition, .. } = table;
        let (set, state, definition) = (&**set, state.to_string(), Json(definition));
        let row = self
            .session
            .query_one(
                &self.session.prepare_once(sql).await?,
                &[&set, &state, error, copy_data, target_oid, &definition],
            )
            .await?;
        Ok(TableId(row.get(0)))
    }

    /// Gives tables a new state and the next epoch.
    pub async fn reset_tables(
        &self,
        ids: &[TableId],
        state: TableState,
        error: Option<&str>,
        must_copy: bool,
    ) -> Result<(), Error> {
        // Positions first: writers lock in that order too.
        let sql = "WITH fenced AS (
                UPDATE freshgate.sync_positions SET epoch = epoch + 1, position = '0/0'
                WHERE id = ANY ($1) RETURNING id)
            UPDATE freshgate.sync_tables SET state = $2, error = $3, copy_data = copy_data OR $4
            WHERE id IN (TABLE fenced)";
        let ids: Vec<i32> = ids.iter().map(|id| id.0).collect();
        self.session.execute(sql, &[&ids, &state.to_string(), &error, &must_copy]).await.map(drop)
    }

    pub async fn delete_tables(&self, ids: &[TableId]) -> Result<(), Error> {
        let sql =
            "WITH fenced AS (DELETE FROM freshgate.sync_positions WHERE id = ANY ($1) RETURNING id)
            DELETE FROM freshgate.sync_tables WHERE id IN (TABLE fenced)";
        let ids: Vec<i32> = ids.iter().map(|id| id.0).collect();
        self.session.query_often(sql, &[&ids]).await.map(drop)
    }
}

fn named<T: std::str::FromStr>(name: &str) -> Result<T, ControlError> {
    name.parse().map_err(|_| ControlError::UnknownValue(name.to_owned()))
}
