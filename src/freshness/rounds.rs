//! Waiting for a piece of work that began after the wait did, shared by all who ask meanwhile.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::{Notify, watch};

#[derive(Default)]
pub struct Rounds {
    begun: AtomicU64,
    ended: watch::Sender<u64>,
    asked: Notify,
}

impl Rounds {
    /// Returns once a round that began after this call has ended.
    pub async fn next(&self) {
        let ticket = self.begun.load(SeqCst) + 1;
        let mut ended = self.ended.subscribe();
        self.asked.notify_one();
        let _ = ended.wait_for(|ended| *ended >= ticket).await;
    }

    /// For the worker: returns when someone may be waiting for a round.
    pub async fn asked(&self) {
        self.asked.notified().await;
    }

    pub fn is_awaited(&self) -> bool {
        self.ended.receiver_count() > 0
    }

    pub fn begin(&self) -> u64 {
        self.begun.fetch_add(1, SeqCst) + 1
    }

    /// A round that failed is simply not ended.
    pub fn end(&self, round: u64) {
        self.ended.send_modify(|ended| *ended = round.max(*ended));
    }
}
