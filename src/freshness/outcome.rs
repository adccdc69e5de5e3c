//! How waits end, and the metrics that count them.

use std::time::Duration;

use metrics::{Gauge, Histogram};

#[derive(Clone, Copy)]
pub enum Outcome {
    Fresh,
    Slept,
    Timeout,
    NotRunning,
    InvalidState,
    Deadlock,
    Cancelled,
}

/// The `outcome` labels, in the order of [`Outcome`].
const OUTCOMES: [&str; 7] =
    ["fresh", "slept", "timeout", "not_running", "invalid_state", "deadlock", "cancelled"];

pub struct WaitMetrics {
    seconds: [Histogram; OUTCOMES.len()],
    pub waiters: Gauge,
}

impl WaitMetrics {
    pub fn new() -> Self {
        metrics::describe_histogram!(
            "freshgate_wait_seconds",
            "How long reads waited, by outcome."
        );
        metrics::describe_gauge!("freshgate_waiters", "Reads that are waiting for data now.");
        Self {
            seconds: OUTCOMES
                .map(|o| metrics::histogram!("freshgate_wait_seconds", "outcome" => o)),
            waiters: metrics::gauge!("freshgate_waiters"),
        }
    }

    pub fn record(&self, outcome: Outcome, waited: Duration) {
        self.seconds[outcome as usize].record(waited);
    }
}
