//! Working off what the source wrote while the replicator was stopped.
//!
//! The clock starts before Freshgate's process does, or before the subscription is enabled. It
//! stops when the target itself shows the last change.

use std::time::{Duration, Instant};

use super::{NEAR, at_distance};
use crate::datasets::{self, Dataset};
use crate::plan::Plan;
use crate::replica::{Replica, execute};
use crate::report::{Goal, Row, Samples};
use crate::support::Sql;

pub async fn tpcb(plan: &Plan, round_trip: Duration) -> Vec<Row> {
    let backlog = |_| datasets::tpcb_transactions(plan, plan.size(100_000, 200));
    // Each transaction adds to the history, and they are applied in order.
    let last = "SELECT max(id) FROM pgbench_history";
    let [ours, native] = race(plan, &datasets::tpcb(plan), round_trip, backlog, last).await;
    let goal = if round_trip == NEAR { Goal::Faster(3.0) } else { Goal::Speedup };
    let work = at_distance(round_trip, "Catch up 100,000 TPC-B transactions");
    vec![Row::new(work, "s", ours, goal).against("native", native)]
}

pub async fn updates(plan: &Plan, transactions: u64) -> Vec<Row> {
    let rows = plan.size(1_000_000, 2000);
    let backlog = |_| datasets::update_big(rows, transactions);
    let [ours, native] = race(plan, &datasets::big(rows), NEAR, backlog, &last_of_big(rows)).await;
    let (work, goal) = match transactions {
        1 => ("Catch up 1M updates in one transaction".into(), 1.5),
        _ => (format!("Catch up 1M updates in {transactions} transactions"), 1.35),
    };
    vec![Row::new(work, "s", ours, Goal::Faster(goal)).against("native", native)]
}

/// One busy table, against Freshgate with one lane. A subscription has no way to its target to delay.
pub async fn with_far_target(plan: &Plan, round_trip: Duration) -> Vec<Row> {
    let (rows, mut found) = (plan.size(1_000_000, 2000), Vec::new());
    let dataset = datasets::big(rows);
    let start = || Replica::with_far_target(plan, &dataset, round_trip);
    let mut replicas: [Replica; 2] = tokio::join!(start(), start()).into();
    replicas[1].restart_with("sync.max_lanes = 1").await;
    for (transactions, what) in [(100, "100 transactions"), (1, "one transaction")] {
        let backlog = |_| datasets::update_big(rows, transactions);
        let [ours, narrow] = take_turns(plan, &mut replicas, backlog, &last_of_big(rows)).await;
        let work =
            format!("Target {} ms away. Catch up 1M updates in {what}", round_trip.as_millis());
        found.push(Row::new(work, "s", ours, Goal::Speedup).against("one lane", narrow));
    }
    found
}

pub fn last_of_big(rows: u64) -> String {
    format!("SELECT v FROM big WHERE id = {rows}")
}

pub async fn inserts(plan: &Plan) -> Vec<Row> {
    let count = plan.size(1_000_000, 2000);
    let backlog = |round| datasets::insert_big(round * count + 1, (round + 1) * count);
    // Not `max`, which would walk over all the rows that are not yet committed.
    let last = format!(
        "SELECT count(*) FROM big WHERE id = ANY (ARRAY(SELECT {count} * generate_series(1, {})))",
        plan.rounds
    );
    let [ours, native] = race(plan, &datasets::big(0), NEAR, backlog, &last).await;
    vec![Row::new("Catch up 1M inserts", "s", ours, Goal::Faster(1.2)).against("native", native)]
}

/// `backlog` gives the work of each round. It has arrived when the target answers `last` as the
/// source does.
async fn race(
    plan: &Plan,
    dataset: &Dataset,
    round_trip: Duration,
    backlog: impl Fn(u64) -> String,
    last: &str,
) -> [Samples; 2] {
    take_turns(plan, &mut Replica::both(plan, dataset, round_trip).await, backlog, last).await
}

pub async fn take_turns(
    plan: &Plan,
    replicas: &mut [Replica; 2],
    backlog: impl Fn(u64) -> String,
    last: &str,
) -> [Samples; 2] {
    let mut times: [Samples; 2] = Default::default();
    for (at, turn) in (0..).zip(plan.turns(2)) {
        let replica = &mut replicas[turn];
        replica.pause().await;
        replica.source.run("SET synchronous_commit = off").await;
        execute(&replica.source, &backlog(at / 2)).await;
        replica.source.run("RESET synchronous_commit").await;
        replica.source.run("CHECKPOINT").await;
        let expected = replica.source.value(last).await;

        let began = Instant::now();
        replica.resume().await;
        replica.until_target_gives(last, &expected);
        times[turn].push(began.elapsed().as_secs_f64());
        replica.assert_agrees().await;
        replica.tidy().await;
    }
    times
}
