//! A snapshot of the source that has exactly the commits below a position.

use tokio_postgres::Error;

use super::sessions::{Spares, open_reader};
use crate::pg::{Lsn, Session, quote_literal};
use crate::sync::capture::ReplicationConnection;
use crate::sync::capture::pgoutput::malformed;
use crate::sync::error::SyncError;
use crate::sync::shared::{Shared, unreachable};

/// What holds a table up while its snapshot is being taken.
pub const WAITING: &str = "waiting for the transactions that are open on the source to end";

pub struct Snapshot {
    pub position: Lsn,
    pub spares: Spares,
    name: String,
    /// Keeps the snapshot alive, so that the slot, which holds WAL, need not be.
    _holder: Session,
}

impl Snapshot {
    /// Waits for every transaction that is open in the source's cluster.
    pub async fn take(shared: &Shared, holder: Session) -> Result<Self, SyncError> {
        let source = &shared.pair.source;
        let mut maker = ReplicationConnection::open(source, "freshgate snapshot")
            .await
            .map_err(unreachable("source", source))?;
        let slot = format!("{}_{:08x}", shared.source_name(), rand::random::<u32>());
        let create = format!(
            "CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export')"
        );
        let [_, position, exported, _] =
            maker.command(&create).await?.try_into().map_err(|_| malformed())?;
        enter(&holder, &exported).await?;
        let name = holder.query_one("SELECT pg_export_snapshot()", &[]).await?.get(0);
        maker.command(&format!("DROP_REPLICATION_SLOT {slot}")).await?;
        fail::fail_point!("load-after-snapshot");
        let position = position.parse().map_err(|_| malformed())?;
        Ok(Self { position, spares: Spares::default(), name, _holder: holder })
    }

    /// Opens a session that sees the snapshot.
    pub async fn open(&self, shared: &Shared) -> Result<Session, SyncError> {
        let session = open_reader(shared, "copy").await?;
        self.show_to(&session).await?;
        Ok(session)
    }

    /// Begins a transaction that sees the snapshot.
    pub async fn show_to(&self, session: &Session) -> Result<(), SyncError> {
        let entered = enter(session, &self.name).await;
        entered.map_err(|error| SyncError::Later(SyncError::from(error).to_string()))
    }
}

async fn enter(session: &Session, snapshot: &str) -> Result<(), Error> {
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    session
        .batch_execute(&format!("{begin}; SET TRANSACTION SNAPSHOT {}", quote_literal(snapshot)))
        .await
}
