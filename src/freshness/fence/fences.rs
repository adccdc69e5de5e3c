//! Numbers the probes of one source, and hands their answers to the reads that wait.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::RwLock;
use tokio::sync::Notify;

use super::Sighting;
use crate::pg::Lsn;

/// A probe's answer. It is valid for reads that arrived before probe number `probe` was sent.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub probe: u64,
    pub position: Lsn,
    /// It covers every commit before this moment.
    pub sent: Instant,
}

/// The reads of one replica.
pub trait Subscriber: Send + Sync {
    /// How many reads wait, and at least 1, if a fence is needed. Otherwise 0.
    fn demand_for_fence(&self) -> usize;
    /// `sighting` is the probe's, if probes look at the catalog.
    fn take_fence(&self, fence: Fence, sighting: Option<&Sighting>);
    /// How far the source's WAL has reached the replica, which shows that it is flushed.
    fn captured(&self) -> Lsn;
}

#[derive(Default)]
pub struct Fences {
    probes_sent: AtomicU64,
    wanted: Notify,
    subscribers: RwLock<Vec<Weak<dyn Subscriber>>>,
}

impl Fences {
    pub fn subscribe(&self, subscriber: Weak<dyn Subscriber>) {
        let subscribers = &mut *self.subscribers.write();
        subscribers.retain(|other| other.strong_count() > 0);
        subscribers.push(subscriber);
    }

    /// The number of the next probe, which is the first that may serve a read that arrives now.
    pub fn ticket(&self) -> u64 {
        self.probes_sent.load(SeqCst) + 1
    }

    /// Says that a subscriber has a read that needs a fence.
    pub fn want(&self) {
        self.wanted.notify_one();
    }

    /// Waits until a read needs a probe. Returns the probe's number, and how many reads wait. Send
    /// the probe afterwards.
    pub async fn next_probe(&self) -> (u64, usize) {
        loop {
            match self.fold(0, |sum, subscriber| sum + subscriber.demand_for_fence()) {
                0 => self.wanted.notified().await,
                reads => return (self.count_probe(), reads),
            }
        }
    }

    pub fn count_probe(&self) -> u64 {
        self.probes_sent.fetch_add(1, SeqCst) + 1
    }

    pub fn answer(&self, fence: Fence, sighting: Option<&Sighting>) {
        self.fold((), |(), subscriber| subscriber.take_fence(fence, sighting));
    }

    /// A position up to which the source has surely flushed its WAL.
    pub fn flushed(&self) -> Lsn {
        self.fold(Lsn::ZERO, |flushed, subscriber| flushed.max(subscriber.captured()))
    }

    fn fold<T>(&self, start: T, step: impl FnMut(T, Arc<dyn Subscriber>) -> T) -> T {
        self.subscribers.read().iter().filter_map(Weak::upgrade).fold(start, step)
    }
}
