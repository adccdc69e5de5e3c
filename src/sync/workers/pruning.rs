//! Prunes old rows from history tables.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crate::freshness::TableId;
use crate::sync::model::{History, Result};
use crate::sync::shared::Shared;
use crate::sync::target::history;

/// Each pass reads the whole table, so there are ten for each period of retention, within these.
const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(3600);

pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    let seconds = shared.settings.history_retention_seconds;
    if seconds == 0 {
        return std::future::pending().await;
    }
    loop {
        let histories: Vec<(TableId, History)> = shared
            .tables
            .select(|it| Some((it.id, it.definition.history.clone().filter(|_| it.is_loaded())?)));
        for (id, history) in histories {
            let pruned = async {
                let (writer, _) = shared.open_writer("prune").await?;
                shared.forbid_reactions(&writer, &[id]).await.map_err(|failure| failure.error)?;
                history::rows::prune(&writer, &history, seconds).await
            };
            if let Err(error) = pruned.await {
                tracing::warn!(table = ?history.name.to_string(), cause = ?error.to_string(), "old history was not pruned");
            }
        }
        tokio::time::sleep((Duration::from_secs(seconds.into()) / 10).clamp(MIN_REST, MAX_REST))
            .await;
    }
}
