//! Measures the WAL that the source keeps for our slot.
//!
//! It has a connection of its own and outlives the runs of the engine, because WAL piles up just
//! when a run cannot start, or hangs on the target.

use std::convert::Infallible;
use std::time::Duration;

use crate::pg::Lsn;
use crate::sync::error::SyncError;
use crate::sync::settings::bytes;
use crate::sync::shared::Shared;

const INTERVAL: Duration = Duration::from_secs(1);

const FACTS: &str = "SELECT pg_current_wal_lsn(),
    (SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = $1::text),
    pg_size_bytes(current_setting('max_slot_wal_keep_size'))";

/// While the source is away, the last measurement stands.
pub async fn watch(shared: &Shared) -> Infallible {
    loop {
        let Err(error) = measure(shared).await;
        tracing::debug!(cause = ?error.to_string(), "the retained WAL cannot be measured");
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn measure(shared: &Shared) -> Result<Infallible, SyncError> {
    let own_limit = bytes(shared.settings.max_retained_wal_megabytes);
    let session = shared.connect_source("retention").await?;
    let facts = session.prepare(FACTS).await?;
    loop {
        let row = session.query_one(&facts, &[&shared.source_name()]).await?;
        let written: Lsn = row.get(0);
        shared.state().retained_wal_bytes =
            written.bytes_since(row.get::<_, Option<Lsn>>(1).unwrap_or(written));
        // A negative setting means that the source has no limit.
        let limit = u64::try_from(row.get::<_, i64>(2)).unwrap_or(u64::MAX).min(own_limit);
        metrics::gauge!("freshgate_retained_wal_limit_bytes").set(limit as f64);
        tokio::time::sleep(INTERVAL).await;
    }
}
