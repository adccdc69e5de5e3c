//! Very many reads that wait for one table.
//!
//! No target has a backend for each of them, so they wait at a gate inside the harness. Their
//! fences come from a real source.

use std::time::{Duration, Instant};

use freshgate::testing::Crowd;

use super::TEN_MS;
use crate::delay::Delay;
use crate::plan::Plan;
use crate::process::cpu_percent;
use crate::report::{Goal, Row, Samples, count};
use crate::support::{Cluster, eventually};

/// They arrive in this many groups, several to a round trip.
const GROUPS: u64 = 100;
const BETWEEN_GROUPS: Duration = Duration::from_millis(2);

pub async fn run(plan: &Plan) -> Vec<Row> {
    let (source, waiters) = (Cluster::start().await, plan.size(10_000, GROUPS));
    let delay = Delay::to(source.port(), TEN_MS);
    let url = format!("postgresql://postgres@127.0.0.1:{}/app", delay.port());
    let (mut in_flight, mut shares) = (Samples::default(), Samples::default());
    for _ in 0..plan.rounds {
        let (mut crowd, began) = (Crowd::at(&url).await, Instant::now());
        for _ in 0..GROUPS {
            (0..waiters / GROUPS).for_each(|_| crowd.add_reader());
            tokio::time::sleep(BETWEEN_GROUPS).await;
        }
        eventually("each read has its fence", async || crowd.is_fenced()).await;
        // Each probe is in flight for one round trip.
        let probes = crowd.probes_sent();
        in_flight.push(probes as f64 * TEN_MS.div_duration_f64(began.elapsed()));

        shares.push(cpu_percent(std::process::id(), plan.duration(2)).await);
        assert_eq!(crowd.probes_sent(), probes, "the source was probed for reads that had fences");
        assert_eq!(crowd.release().await as u64, waiters);
    }
    let waiters = count(waiters);
    let arriving = format!("Probes in flight while {waiters} reads arrive, on average");
    vec![
        Row::new(arriving, "", in_flight, Goal::Within(1.0)),
        Row::new(format!("While {waiters} reads wait"), "% of a core", shares, Goal::Within(1.0)),
    ]
}
