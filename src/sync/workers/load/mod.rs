//! Copies tables while the source is being written.
//!
//! The order is what makes it exact:
//!
//! 1. The table's changes are routed to its queue, and it is published.
//! 2. A position is noted, and the transactions that are writing the table then are waited for. So
//!    every commit to it below the position is visible, and the queue gets all from there on.
//! 3. An ordinary snapshot is taken. Of the queued transactions, those that it sees are passed over.
//!
//! A slot's snapshot would need no such filter, but waits for every transaction in the cluster.
//!
//! The copy replaces the target's rows in one transaction, without TRUNCATE, so readers are never blocked
//! and see the old rows or the new ones. A load that does not commit leaves nothing behind.

mod copy;
mod family;
mod job;
mod open_writers;
mod prepare;
mod refresh;
mod sessions;
mod survey;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::sync::model::Result;
use crate::sync::shared::Shared;
use open_writers::OpenWriters;
use sessions::Sessions;

pub use refresh::Refresh;

/// The connections of loads are kept this long for the next ones.
const SPARE_TIME: Duration = Duration::from_millis(200);

/// Loads tables as they enter the Loading state, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    let permits = Arc::new(Semaphore::new(shared.settings.max_loads.get()));
    let (mut jobs, mut waiting) = (JoinSet::new(), OpenWriters::new(&shared));
    // With the time when the last load began.
    let (mut spares, mut began) = (None::<Arc<Sessions>>, Instant::now());
    loop {
        let (claimed, next_due) = shared.tables.claim_loads().await?;
        let may_be_more = !claimed.is_empty();
        let sessions = spares.clone().unwrap_or_default();
        if let Some((families, session)) = prepare::publish_all(&shared, &sessions, claimed).await?
        {
            waiting.enter(families, session).await?;
        }
        let Some((families, snapshot)) = waiting.release(&sessions).await? else {
            let next = next_due.into_iter().chain(waiting.next_poll()).min();
            let due = tokio::time::sleep_until(next.unwrap_or_else(Instant::now).into());
            tokio::select! {
                () = std::future::ready(()), if may_be_more => {}
                () = shared.tables.signals.load_wanted.notified() => {}
                () = due, if next.is_some() => {}
                () = tokio::time::sleep_until((began + SPARE_TIME).into()), if spares.is_some() => spares = None,
                Some(ended) = jobs.join_next() => ended.map_err(io::Error::other)??,
            }
            continue;
        };
        let snapshot = Arc::new(snapshot);
        for family in families {
            let permit = loop {
                tokio::select! {
                    permit = Arc::clone(&permits).acquire_owned() => break permit.map_err(io::Error::other)?,
                    Some(ended) = jobs.join_next() => ended.map_err(io::Error::other)??,
                }
            };
            jobs.spawn(job::run(
                family,
                Arc::clone(&snapshot),
                Arc::clone(&sessions),
                Some(permit),
            ));
        }
        (spares, began) = (Some(sessions), Instant::now());
    }
}
