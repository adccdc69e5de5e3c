//! The one row through which the leader broadcasts to the other nodes, and their demand for it.

use tokio_postgres::{Error, Statement};

use crate::pg::Session;

/// The channel on which followers say what they wait for.
const DEMANDS: &str = "freshgate_demand";
/// The channel on which the leader says that the row has changed.
const NEWS: &str = "freshgate_board";

pub struct BoardWriter {
    pub session: Session,
    write: Statement,
}

/// The row's documents, as JSON.
pub struct Broadcast {
    /// The leader's epoch and the revision of its list of tables.
    pub revision: (i64, i64),
    /// `None` if the reader has it already.
    pub tables: Option<String>,
    pub positions: String,
}

impl BoardWriter {
    /// Followers' demands arrive as the session's notifications. Writes are flushed, because a standby
    /// gets nothing else.
    pub async fn open(session: Session) -> Result<Self, Error> {
        session.batch_execute(&format!("LISTEN {DEMANDS}; SET synchronous_commit = local")).await?;
        let write = format!(
            "UPDATE freshgate.sync_board SET revision = $2, marks = $4,
                roster = CASE WHEN $2::int8 IS NOT NULL THEN coalesce($3, roster) END
            WHERE epoch = $1 RETURNING pg_notify('{NEWS}', '')"
        );
        Ok(Self { write: session.prepare(&write).await?, session })
    }

    /// `None` says that the row is no longer kept up. Returns false if another leader has taken over.
    pub async fn write(&self, epoch: i64, state: Option<Broadcast>) -> Result<bool, Error> {
        let (revision, tables, positions) = state
            .map_or((None, None, None), |it| (Some(it.revision.1), it.tables, Some(it.positions)));
        Ok(self.session.execute(&self.write, &[&epoch, &revision, &tables, &positions]).await? == 1)
    }
}

pub struct BoardReader {
    pub session: Session,
    read: Statement,
}

impl BoardReader {
    /// With `listens`, the session is notified of each change. A standby cannot do that.
    pub async fn open(session: Session, listens: bool) -> Result<Self, Error> {
        if listens {
            session.batch_execute(&format!("LISTEN {NEWS}; SET synchronous_commit = off")).await?;
        }
        let read = format!(
            "SELECT epoch, revision, CASE WHEN (epoch, revision) IS DISTINCT FROM ($1, $2) THEN roster END, marks,
                CASE WHEN $3::text IS NOT NULL THEN pg_notify('{DEMANDS}', $3) END
            FROM freshgate.sync_board"
        );
        Ok(Self { read: session.prepare(&read).await?, session })
    }

    /// Reads the row, and sends a `demand` along. `None` until the leader has heard of a follower.
    pub async fn read(
        &self,
        known: Option<(i64, i64)>,
        demand: Option<&str>,
    ) -> Result<Option<Broadcast>, Error> {
        let (epoch, revision) = known.unzip();
        let row = self.session.query_one(&self.read, &[&epoch, &revision, &demand]).await?;
        let revision = row.get::<_, Option<i64>>(1);
        Ok(revision.map(|revision| Broadcast {
            revision: (row.get(0), revision),
            tables: row.get(2),
            positions: row.get(3),
        }))
    }
}
