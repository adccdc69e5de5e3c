//! Prunes old rows from history tables.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::History;
use crate::freshness::TableState;
use crate::pg::Session;
use crate::sync::error::SyncError;
use crate::sync::shared::Shared;

/// Each pass reads the whole table, so there are ten for each period of retention, within these.
const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(3600);
/// One transaction deletes at most this many rows.
const BATCH_ROWS: u64 = 50_000;

pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let seconds = shared.settings.history_retention_seconds;
    if seconds == 0 {
        return std::future::pending().await;
    }
    loop {
        let histories: Vec<History> = {
            let tables = &shared.state().registry.tables;
            let active = tables.values().filter(|table| table.record.state == TableState::Active);
            active.filter_map(|table| table.record.definition.history.clone()).collect()
        };
        for history in histories {
            let pruned =
                async { prune(&shared.open_writer("prune").await?.0, &history, seconds).await };
            if let Err(error) = pruned.await {
                tracing::warn!(table = ?history.name.to_string(), cause = ?error.to_string(), "old history was not pruned");
            }
        }
        tokio::time::sleep((Duration::from_secs(seconds.into()) / 10).clamp(MIN_REST, MAX_REST))
            .await;
    }
}

async fn prune(session: &Session, history: &History, seconds: u32) -> Result<(), SyncError> {
    // However old, the latest row of a key that exists is what makes such a table complete.
    let only = if history.condensed && history.complete { "AND _op IN ('D', 'T')" } else { "" };
    let delete = format!(
        "DELETE FROM {table} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table} WHERE _committed_at < now() - interval '{seconds} s' {only}
            LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED))",
        table = history.name.sql(),
    );
    session.batch_execute("SET lock_timeout = '1s'").await?;
    while session.execute(&delete, &[]).await? == BATCH_ROWS {}
    Ok(())
}
