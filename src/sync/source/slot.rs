//! Our replication slot.

use crate::pg::{Lsn, Session};
use crate::sync::capture::ReplicationConnection;
use crate::sync::capture::pgoutput::malformed;
use crate::sync::error::SyncError;

/// What holds things up while a slot is being made.
pub const CREATING: &str =
    "creating a replication slot, which waits for the transactions that are open on the source";

/// Our slot and the temporary ones of loads, where a sender has them.
const SENDERS: &str =
    "FROM pg_replication_slots WHERE starts_with(slot_name, $1) AND active_pid IS NOT NULL";

pub struct Slot {
    /// The stream cannot start below this position.
    pub confirmed: Lsn,
    pub invalidated: bool,
}

impl Slot {
    pub async fn read(session: &Session, name: &str) -> Result<Option<Self>, SyncError> {
        let sql = "SELECT coalesce(confirmed_flush_lsn, '0/0'),
                wal_status = 'lost' OR restart_lsn IS NULL OR confirmed_flush_lsn IS NULL
                OR plugin IS DISTINCT FROM 'pgoutput' OR two_phase
                OR to_jsonb(slot) ->> 'invalidation_reason' IS NOT NULL
            FROM pg_replication_slots slot WHERE slot_name = $1::text";
        let row = session.query_opt(sql, &[&name]).await?;
        Ok(row.map(|row| Self { confirmed: row.get(0), invalidated: row.get(1) }))
    }

    pub async fn is_in_use(session: &Session, name: &str) -> Result<bool, SyncError> {
        Ok(session.execute(&format!("SELECT {SENDERS}"), &[&name]).await? > 0)
    }

    /// We hold the target's lease, so a sender that has one of our slots serves a dead connection.
    /// One that waits for an open transaction does not notice that by itself.
    pub async fn take_over(session: &Session, name: &str) -> Result<Option<Self>, SyncError> {
        let end = format!("SELECT pg_terminate_backend(active_pid, 5000) {SENDERS}");
        session.execute(&end, &[&name]).await?;
        Self::read(session, name).await
    }

    /// Makes the slot anew, and returns where it starts.
    pub async fn renew(
        stream: &mut ReplicationConnection,
        name: &str,
        exists: bool,
    ) -> Result<Lsn, SyncError> {
        if exists {
            stream.command(&format!("DROP_REPLICATION_SLOT {name}")).await?;
        }
        let create =
            format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput (SNAPSHOT 'nothing')");
        let row = stream.command(&create).await?;
        Ok(row.get(1).and_then(|lsn| lsn.parse().ok()).ok_or_else(malformed)?)
    }
}
