//! Moving tables' positions, in the transaction that changes their rows.

use tokio_postgres::{Error, Statement};

use crate::freshness::TableId;
use crate::pg::{Lsn, Session};

/// Where a table stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Rises whenever work under way for the table is given up.
    pub epoch: i64,
    /// The table has every commit below this position.
    pub position: Lsn,
}

/// The prefix of the logical message that marks a transaction as ours.
pub const MARK_PREFIX: &str = "freshgate_writer";

/// Marks a transaction that moves no cursor as ours.
pub async fn mark(session: &Session) -> Result<(), Error> {
    session.batch_execute(&marking()).await
}

fn marking() -> String {
    format!(
        "SELECT pg_logical_emit_message(true, '{MARK_PREFIX}', concat(secret, ' ', origin ->> 'database'))
        FROM freshgate.sync_instance WHERE only_row"
    )
}

/// The prepared compare-and-set. It also marks the transaction, so that a Freshgate which reads this
/// database does not send it back.
pub struct Advance(Statement);

impl Advance {
    pub async fn prepare(session: &Session) -> Result<Self, Error> {
        let sql = format!(
            "UPDATE freshgate.sync_positions p SET position = m.new
            FROM unnest($1::int[], $2::int8[], $3::pg_lsn[], $4::pg_lsn[]) m (id, epoch, old, new)
            WHERE p.id = m.id AND p.epoch = m.epoch AND p.position = m.old AND ({}) IS NOT NULL",
            marking()
        );
        Ok(Self(session.prepare(&sql).await?))
    }

    /// Moves each table from its cursor to a position. If that returns false, roll back: someone
    /// else has moved one of them.
    pub async fn run(
        &self,
        session: &Session,
        moves: &[(TableId, Cursor, Lsn)],
    ) -> Result<bool, Error> {
        let (ids, epochs, old, new): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            moves.iter().map(|(id, from, to)| (id.0, from.epoch, from.position, *to)).collect();
        Ok(session.execute(&self.0, &[&ids, &epochs, &old, &new]).await? == moves.len() as u64)
    }
}
