//! Starts the stream, and starts it anew where the WAL sender may have gone wrong.
//!
//! A sender that [keeps a stale catalog](super::minor) goes wrong when it decodes a
//! transaction that was open while a type was altered. So it is asked for whole transactions only,
//! and after such a one it is replaced by a sender that starts past it.

use tokio_postgres::error::SqlState;

use super::slot::SLOT_ATTEMPTS;
use super::{ReplicationConnection, STREAM_NAME, minor};
use crate::freshness::{Precondition, ProbeError};
use crate::pg::{ConnectError, Endpoint, Lsn, Session};
use crate::sync::model::{Result, backoff, unreachable};
use crate::sync::schedule::Transaction;

pub struct Stream {
    pub connection: ReplicationConnection,
    slot: String,
    precondition: Precondition,
    /// Only with a sender that keeps a stale catalog: where a type was last altered.
    types_altered: Option<Lsn>,
}

impl Stream {
    /// `precondition` is true on `connection`. `session` is another connection to the same server.
    /// `respelled_at` is the latest of any table's.
    pub async fn start(
        (connection, session): (ReplicationConnection, &Session),
        slot: String,
        precondition: Precondition,
        position: Lsn,
        respelled_at: Lsn,
    ) -> Result<Self> {
        // The stream tells again what lies above `position`, which may hide an earlier one here.
        let types_altered =
            minor::keeps_stale_catalog(session).await?.then_some(respelled_at.min(position));
        let mut stream = Self { connection, slot, precondition, types_altered };
        stream.replicate(position).await?;
        Ok(stream)
    }

    /// Whether nothing that the sender says after this transaction can be trusted.
    pub fn is_spoiled_by(&mut self, transaction: &Transaction) -> bool {
        let Some(altered) = &mut self.types_altered else { return false };
        let overlaps = transaction.began < *altered;
        if transaction.alters_types {
            *altered = transaction.commit.start.max(*altered);
        }
        overlaps
    }

    /// Goes on from `position` with a new sender.
    pub async fn renew(&mut self, source: &Endpoint, position: Lsn) -> Result<()> {
        let mut failures = 0;
        let is_unmoved = format!(
            "SELECT {}, confirmed_flush_lsn <= '{position}' FROM pg_replication_slots WHERE slot_name = '{}'",
            self.precondition.expression, self.slot,
        );
        loop {
            let opened = ReplicationConnection::open(source, STREAM_NAME).await;
            self.connection = opened.map_err(unreachable("source", source))?;
            if self.connection.command(&is_unmoved).await? != [&self.precondition.value, "t"] {
                return Err(ProbeError::PreconditionFailed.into());
            }
            match self.replicate(position).await {
                Err(ConnectError::Refused(why))
                    if why.code == SqlState::OBJECT_IN_USE && failures < SLOT_ATTEMPTS => {}
                started => return Ok(started?),
            }
            tokio::time::sleep(backoff(failures)).await;
            failures += 1;
        }
    }

    async fn replicate(&mut self, position: Lsn) -> Result<(), ConnectError> {
        let (name, streaming) = (&self.slot, self.types_altered.is_none());
        let start = format!(
            "START_REPLICATION SLOT {name} LOGICAL {position} (proto_version '2', streaming '{streaming}',
                messages 'true', publication_names '{name},{name}_notices')"
        );
        self.connection.command(&start).await.map(drop)
    }
}
