//! Measures the WAL that the source keeps for our slot.
//!
//! It has a connection of its own and outlives the runs of the engine, because WAL piles up just
//! when a run cannot start, or hangs on the target.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sync::model::{Result, bytes};
use crate::sync::shared::Shared;
use crate::sync::source::slot::Slot;

const INTERVAL: Duration = Duration::from_secs(1);

/// While the source is away, the last measurement stands.
pub async fn watch(shared: &Shared) -> Infallible {
    loop {
        let Err(error) = measure(shared).await;
        tracing::debug!(cause = ?error.to_string(), "the retained WAL cannot be measured");
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn measure(shared: &Shared) -> Result<Infallible> {
    let session = shared.connect_source("retention").await?;
    loop {
        let (retained, limit) = Slot::retained(&session, &shared.source_name()).await?;
        let own_limit = bytes(*shared.settings.max_retained_wal_megabytes.get());
        shared.retained_wal_bytes.store(retained, Relaxed);
        metrics::gauge!("freshgate_retained_wal_limit_bytes").set(limit.min(own_limit) as f64);
        tokio::time::sleep(INTERVAL).await;
    }
}
