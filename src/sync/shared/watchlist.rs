//! The target backends that are writing, for the watchdog.

use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::freshness::TableId;
use crate::sync::model::BatchId;

#[derive(Clone)]
pub enum Work {
    Batch(BatchId),
    /// Rows that are written before their turn, with the token that has them rolled back.
    Early(CancellationToken),
    /// With the token that stops it, for as long as it has locks on the source.
    Load(Vec<TableId>, Option<CancellationToken>),
}

/// The writers that are at work, by backend PID.
#[derive(Default)]
pub struct Watchlist {
    writers: Mutex<HashMap<i32, (Instant, Work)>>,
    added: Notify,
}

/// Keeps a writer on the list.
pub struct Watched<'a>(&'a Watchlist, i32);

impl Watchlist {
    /// Each writer's work, and since when it has been at it.
    pub fn writers(&self) -> HashMap<i32, (Instant, Work)> {
        self.writers.lock().clone()
    }

    /// Returns when a writer has been added, perhaps a while ago.
    pub async fn added(&self) {
        self.added.notified().await;
    }

    pub fn watch(&self, pid: i32, work: Work) -> Watched<'_> {
        self.writers.lock().insert(pid, (Instant::now(), work));
        self.added.notify_one();
        Watched(self, pid)
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.writers.lock().remove(&self.1);
    }
}
