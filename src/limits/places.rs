//! A count of sessions, under a limit that a reload may change.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Places(AtomicUsize);

/// Dropping it frees the place.
pub struct Place<'a>(&'a Places);

impl Places {
    pub fn are_taken(&self, limit: usize) -> bool {
        self.0.load(Relaxed) >= limit
    }

    /// `None` if `limit` or more are taken.
    pub fn take(&self, limit: usize) -> Option<Place<'_>> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1));
        taken.ok().map(|_| Place(self))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
