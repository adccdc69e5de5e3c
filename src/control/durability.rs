//! Commits that do not wait for the target's disk.
//!
//! A read needs its rows visible, not durable. A crash may then take the last batches, but with their
//! cursors, so they are streamed again: the source is told only what the store has acknowledged, whose
//! commit is durable and comes later in the same WAL. And no session that begins after the crash gets
//! the watermarks from before it, by [`crate::pg::ServerRun::carries_over_to`].

use tokio_postgres::Error;

use crate::pg::{Session, quote_literal};

/// With `remote_apply`, somebody counts on a standby to show what its primary shows.
const RELAX: &str = "
    WITH before AS MATERIALIZED (SELECT current_setting('synchronous_commit') AS level)
    SELECT level, set_config('synchronous_commit', 'off', false) FROM before WHERE level <> 'remote_apply'";

/// What a session's `synchronous_commit` was before it was turned off.
pub struct Durability(Option<String>);

impl Durability {
    pub async fn relax(session: &Session) -> Result<Self, Error> {
        if !session.server.shows_crashes() {
            return Ok(Self(None));
        }
        Ok(Self(session.query_typed(RELAX, &[]).await?.first().map(|row| row.get(0))))
    }

    /// For the open transaction alone.
    pub async fn restore(&self, session: &Session) -> Result<(), Error> {
        let Some(level) = &self.0 else { return Ok(()) };
        session
            .batch_execute(&format!("SET LOCAL synchronous_commit = {}", quote_literal(level)))
            .await
    }
}
