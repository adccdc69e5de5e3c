//! Our replication slot.

use tokio_postgres::Error;

use super::ReplicationConnection;
use crate::pg::{Lsn, Session};
use crate::sync::model::Result;
use crate::sync::pgoutput::malformed;

/// What tables wait for while a slot is being made.
pub const CREATING: &str =
    "creating a replication slot, which waits for the transactions that are open on the source";

/// Our slot and the temporary ones of loads, where a sender has them.
const SENDERS: &str =
    "FROM pg_replication_slots WHERE starts_with(slot_name, $1) AND active_pid IS NOT NULL";

/// About three seconds of attempts, for a sender that has ended to let go of the slot.
pub const SLOT_ATTEMPTS: u32 = 7;

pub struct Slot {
    /// The stream cannot start below this position.
    pub confirmed: Lsn,
    pub invalidated: bool,
}

impl Slot {
    pub async fn read(session: &Session, name: &str) -> Result<Option<Self>> {
        let sql = "SELECT coalesce(confirmed_flush_lsn, '0/0'),
                wal_status = 'lost' OR restart_lsn IS NULL OR confirmed_flush_lsn IS NULL
                OR plugin IS DISTINCT FROM 'pgoutput' OR two_phase
                OR to_jsonb(slot) ->> 'invalidation_reason' IS NOT NULL
                OR to_jsonb(slot) ->> 'conflicting' IS NOT DISTINCT FROM 'true'
            FROM pg_replication_slots slot WHERE slot_name = $1::text";
        let row = session.query_opt(sql, &[&name]).await?;
        Ok(row.map(|row| Self { confirmed: row.get(0), invalidated: row.get(1) }))
    }

    pub async fn is_in_use(session: &Session, name: &str) -> Result<bool> {
        Ok(session.execute(&format!("SELECT {SENDERS}"), &[&name]).await? > 0)
    }

    /// We have the target's lease, so a sender that has one of our slots serves a dead connection.
    /// One that waits for an open transaction does not notice that by itself.
    pub async fn take_over(session: &Session, name: &str) -> Result<Option<Self>> {
        let end = format!("SELECT pg_terminate_backend(active_pid, 5000) {SENDERS}");
        session.execute(&end, &[&name]).await?;
        Self::read(session, name).await
    }

    pub async fn drop(session: &Session, name: &str) -> Result<(), Error> {
        let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
            WHERE slot_name = $1::text";
        session.execute(drop, &[&name]).await.map(|_| ())
    }

    /// The bytes of WAL that the source keeps for the slot, and how many it would at most.
    pub async fn retained(session: &Session, name: &str) -> Result<(u64, u64), Error> {
        let facts = "SELECT pg_current_wal_lsn(),
            (SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = $1::text),
            pg_size_bytes(current_setting('max_slot_wal_keep_size'))";
        let row = session.query_one(&session.prepare_once(facts).await?, &[&name]).await?;
        let (written, oldest): (Lsn, Option<Lsn>) = (row.get(0), row.get(1));
        // A negative setting means that the source has no limit.
        let limit = u64::try_from(row.get::<_, i64>(2)).unwrap_or(u64::MAX);
        Ok((written.bytes_since(oldest.unwrap_or(written)), limit))
    }

    /// From PostgreSQL 17 on, has standbys copy the slot.
    pub async fn enable_failover(stream: &mut ReplicationConnection, name: &str) -> Result<()> {
        let is_off = format!(
            "SELECT to_jsonb(slot) ->> 'failover' FROM pg_replication_slots slot WHERE slot_name = '{name}'"
        );
        if stream.command(&is_off).await? == ["false"] {
            stream.command(&format!("ALTER_REPLICATION_SLOT {name} (FAILOVER)")).await?;
        }
        Ok(())
    }

    /// Makes the slot anew, and returns where it starts.
    pub async fn renew(
        stream: &mut ReplicationConnection,
        name: &str,
        exists: bool,
    ) -> Result<Lsn> {
        if exists {
            stream.command(&format!("DROP_REPLICATION_SLOT {name}")).await?;
        }
        let create =
            format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput (SNAPSHOT 'nothing')");
        let row = stream.command(&create).await?;
        Ok(row.get(1).and_then(|lsn| lsn.parse().ok()).ok_or_else(malformed)?)
    }
}
