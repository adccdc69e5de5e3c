//! Runs the cycles of timed sets, and full refreshes.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::task::JoinSet;

use super::load::Refresh;
use crate::control::{SetRecord, Timing};
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::model::Result;
use crate::sync::schedule::Cut;
use crate::sync::shared::Shared;
use crate::sync::tables::Tables;

/// How long a cycle waits for capture before it is scheduled anew.
const CAPTURE_PATIENCE: Duration = Duration::from_secs(10);

/// Starts cycles as they fall due, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    let (mut running, mut busy) = (JoinSet::new(), BTreeSet::new());
    loop {
        let (mut next, now) = (None::<Instant>, Instant::now());
        for (set, at, refreshed) in shared.tables.read(|view| view.cycles.due(view.registry, &busy))
        {
            if at <= now {
                busy.insert(Arc::clone(&set));
                running.spawn(cycle(Arc::clone(&shared), set, refreshed));
            } else {
                next = Some(next.map_or(at, |next| next.min(at)));
            }
        }
        tokio::select! {
            demands = shared.feed.demands() => shared.tables.timed().demand(demands),
            () = shared.tables.signals.cycle_wanted.notified() => {}
            () = tokio::time::sleep_until(next.unwrap_or(now).into()), if next.is_some() => {}
            Some(ended) = running.join_next() => drop(busy.remove(&ended.map_err(io::Error::other)??)),
        }
    }
}

async fn cycle(shared: Arc<Shared>, set: Arc<str>, refreshed: Vec<TableId>) -> Result<Arc<str>> {
    let (tables, timed) = (&shared.tables, shared.tables.timed());
    if refreshed.is_empty() {
        // Capture may be far behind, as after an outage. Whoever asks has waited for it already.
        let is_asked = tables.read(|view| view.cycles.is_asked(view.registry, &set));
        if !is_asked && shared.feed.until_captured(CAPTURE_PATIENCE).await.is_none() {
            return Ok(set);
        }
        release(tables, &set, timed.cut_now(&set)).await?;
    } else {
        let is_timed = tables.set(&set).timing != Timing::Continuous;
        timed.cut(&set, is_timed.then_some(Cut::Undecided));
        if let Some(refresh) = Refresh::begin(&shared, &refreshed).await? {
            if is_timed {
                timed.cut(&set, Some(Cut::At(refresh.position())));
                release(tables, &set, refresh.position()).await?;
            }
            refresh.run().await?;
        }
    }
    timed.cut(&set, None);
    Ok(set)
}

async fn release(tables: &Tables, set: &str, position: Lsn) -> Result<()> {
    if tables.set(set).timing == Timing::Continuous {
        return Ok(());
    }
    let release = |set: &mut SetRecord| {
        (set.released, set.cycled_at) = (set.released.max(position), SystemTime::now())
    };
    tables.update_set(set, release).await
}
