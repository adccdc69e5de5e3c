//! A snapshot of the source that several sessions can enter.

use tokio_postgres::{Error, SimpleQueryMessage};

use super::ReplicationConnection;
use crate::pg::{Endpoint, Lsn, Session, quote_literal};
use crate::sync::model::{Result, SyncError, Visibility, unreachable};
use crate::sync::pgoutput::malformed;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

pub struct Snapshot {
    /// It sees no commit from this position on.
    pub until: Lsn,
    /// Which commits it sees below that position, unless it sees them all.
    pub visibility: Option<Visibility>,
    name: String,
    /// Keeps the snapshot alive.
    _holder: Session,
}

impl Snapshot {
    /// The source as it is now. Both sessions are with it.
    pub async fn take(holder: Session, session: &Session) -> Result<Self> {
        holder.batch_execute(BEGIN).await?;
        let row = holder
            .query_one("SELECT pg_export_snapshot(), pg_current_snapshot()::text", &[])
            .await?;
        let until = flushed_position(session).await?;
        let visibility = Some(Visibility::parse(row.get(1), until).ok_or_else(malformed)?);
        Ok(Self { until, visibility, name: row.get(0), _holder: holder })
    }

    /// A snapshot with exactly the commits below a position, in every table. It comes from a
    /// temporary slot, which waits for every transaction that is open in the source's cluster.
    pub async fn take_exact(holder: Session, source: &Endpoint, our_slot: &str) -> Result<Self> {
        let mut maker = ReplicationConnection::open(source, "freshgate snapshot")
            .await
            .map_err(unreachable("source", source))?;
        let slot = format!("{our_slot}_{:08x}", rand::random::<u32>());
        let create = format!(
            "CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export')"
        );
        let [_, position, exported, _] =
            maker.command(&create).await?.try_into().map_err(|_| malformed())?;
        // Exported again by the holder, so that the slot, which keeps WAL, can go.
        enter(&holder, &exported).await?;
        let name = holder.query_one("SELECT pg_export_snapshot()", &[]).await?.get(0);
        maker.command(&format!("DROP_REPLICATION_SLOT {slot}")).await?;
        let until = position.parse().map_err(|_| malformed())?;
        Ok(Self { until, visibility: None, name, _holder: holder })
    }

    /// Begins a transaction that sees the snapshot.
    pub async fn show_to(&self, session: &Session) -> Result<()> {
        let entered = enter(session, &self.name).await;
        entered.map_err(|error| SyncError::Later(SyncError::from(error).to_string()))
    }
}

/// A position above every commit so far. The WAL is flushed up to it, so no crash of the source
/// takes back what was visible before this call, asynchronous commits included.
pub async fn flushed_position(session: &Session) -> Result<Lsn> {
    let mark = "SET LOCAL synchronous_commit = local;
        SELECT pg_logical_emit_message(true, 'freshgate', '')";
    let position = |reply: &SimpleQueryMessage| match reply {
        SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
        _ => None,
    };
    Ok(session.simple_query(mark).await?.iter().find_map(position).ok_or_else(malformed)?)
}

async fn enter(session: &Session, snapshot: &str) -> Result<(), Error> {
    let snapshot = quote_literal(snapshot);
    session.batch_execute(&format!("{BEGIN}; SET TRANSACTION SNAPSHOT {snapshot}")).await
}
