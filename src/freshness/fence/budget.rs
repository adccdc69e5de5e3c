//! Bounds the share of a core that reading the catalog takes on the source.

use std::time::{Duration, Instant};

/// Over time, the work takes at most one part in this many.
const SHARE: u32 = 4;
/// So much unused time can be saved up, so that work which comes seldom never has to rest.
const SAVINGS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Budget {
    /// When the work so far will have been paid for.
    paid_at: Option<Instant>,
}

impl Budget {
    /// Notes work that has just ended.
    pub fn spend(&mut self, took: Duration) {
        let now = Instant::now();
        let earliest = now.checked_sub(took + SAVINGS).unwrap_or(now);
        self.paid_at = Some(self.paid_at.map_or(earliest, |at| at.max(earliest)) + took * SHARE);
    }

    /// Returns when more work may begin.
    pub async fn rest(&self) {
        if let Some(at) = self.paid_at.filter(|at| *at > Instant::now()) {
            tokio::time::sleep_until(at.into()).await;
        }
    }
}
