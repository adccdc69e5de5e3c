//! Waiting on state, with a deadline.

use std::time::{Duration, Instant};

/// Long enough for a busy CI machine; only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds: `eventually("the row arrives", async || …).await`.
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_within(PATIENCE, what, condition).await;
}

pub async fn eventually_within(
    limit: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) {
    let started = Instant::now();
    let polling = async {
        while !condition().await {
            let pause = (started.elapsed() / 10).min(Duration::from_millis(100));
            tokio::time::sleep(pause + Duration::from_millis(2)).await;
        }
    };
    let outcome = tokio::time::timeout(limit, polling).await;
    assert!(outcome.is_ok(), "waited {limit:?} in vain until {what}");
}

/// Awaits `future`, and fails the test instead of hanging.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what}"))
}
