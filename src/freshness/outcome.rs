//! How waits end, and the metrics that count them.

use std::time::Duration;

use metrics::{Gauge, Histogram};
use strum::VariantNames;

/// The `outcome` label has these names.
#[derive(Clone, Copy, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Fresh,
    Slept,
    Timeout,
    NotRunning,
    InvalidState,
    Deadlock,
    Cancelled,
}

pub struct WaitMetrics {
    seconds: Vec<Histogram>,
    pub waiters: Gauge,
}

impl WaitMetrics {
    pub fn new() -> Self {
        metrics::describe_histogram!(
            "freshgate_wait_seconds",
            "How long reads waited, by outcome."
        );
        metrics::describe_gauge!("freshgate_waiters", "Reads that are waiting for data now.");
        let histogram =
            |name: &&'static str| metrics::histogram!("freshgate_wait_seconds", "outcome" => *name);
        let seconds = Outcome::VARIANTS.iter().map(histogram).collect();
        Self { seconds, waiters: metrics::gauge!("freshgate_waiters") }
    }

    pub fn record(&self, outcome: Outcome, waited: Duration) {
        self.seconds[outcome as usize].record(waited);
    }
}
