//! A Citus cluster as the target, against a single server. Each table is distributed by its key.

use std::time::Instant;

use super::NEAR;
use super::catch_up::{last_of_big, take_turns};
use crate::datasets::{self, Dataset};
use crate::plan::Plan;
use crate::replica::{Kind, Replica};
use crate::report::{Goal, Row, Samples};
use crate::support::Sql;

const ROWS: u64 = 1_000_000;
const WRITES: u64 = 200;

pub async fn run(plan: &Plan) -> Vec<Row> {
    let row = |work: &str, unit, [citus, single]: [Samples; 2]| {
        Row::new(format!("Citus. {work}"), unit, citus, Goal::Reported)
            .against("one server", single)
    };
    let mut rows = vec![row("Initial load of 2M rows with a key", "s", load(plan).await)];

    let mut replicas = both(plan, &datasets::big(ROWS)).await;
    rows.push(row("Write, then read; source idle; median", "ms", latency(plan, &replicas).await));
    let updates = |_| datasets::update_big(ROWS, 100);
    let times = take_turns(plan, &mut replicas, updates, &last_of_big(ROWS)).await;
    rows.push(row("Catch up 1M updates in 100 transactions", "s", times));
    // The marker is a table of the coordinator, and cheap to poll.
    let marked = |work: String| format!("{work}; UPDATE marker SET v = v + 1");
    let inserts =
        |round: u64| marked(datasets::insert_big((round + 1) * ROWS + 1, (round + 2) * ROWS));
    let times = take_turns(plan, &mut replicas, inserts, "SELECT v FROM marker").await;
    rows.push(row("Catch up 1M inserts", "s", times));
    drop(replicas);

    let mut replicas = both(plan, &datasets::tpcb(plan)).await;
    let count = 100_000;
    let last = format!(
        "SELECT count(*) FROM pgbench_history WHERE id IN ({})",
        Vec::from_iter((1..=plan.rounds as u64).map(|round| (round * count).to_string()))
            .join(", ")
    );
    let times =
        take_turns(plan, &mut replicas, |_| datasets::tpcb_transactions(plan, count), &last).await;
    rows.push(row("Catch up 100,000 TPC-B transactions", "s", times));
    rows
}

async fn both(plan: &Plan, dataset: &Dataset) -> [Replica; 2] {
    let start = |kind| Replica::start(plan, kind, dataset, NEAR);
    tokio::join!(start(Kind::Citus), start(Kind::Freshgate)).into()
}

async fn load(plan: &Plan) -> [Samples; 2] {
    let (dataset, mut times) = (datasets::big(2 * ROWS), <[Samples; 2]>::default());
    let start = |kind| super::load::unloaded(plan, kind, &dataset, NEAR);
    let replicas: [Replica; 2] = tokio::join!(start(Kind::Citus), start(Kind::Freshgate)).into();
    for turn in plan.turns(2) {
        let (replica, began) = (&replicas[turn], Instant::now());
        replica.subscribe().await;
        replica.settle().await;
        times[turn].push(began.elapsed().as_secs_f64());
        replica.assert_agrees().await;
        replica.tidy().await;
        replica.unsubscribe().await;
    }
    times
}

async fn latency(plan: &Plan, replicas: &[Replica; 2]) -> [Samples; 2] {
    let mut medians = <[Samples; 2]>::default();
    for turn in plan.turns(2) {
        let (replica, mut times) = (&replicas[turn], Vec::new());
        let mut reader = replica.reader();
        for id in 1..=WRITES {
            let began = Instant::now();
            let written = replica
                .source
                .value(&format!("UPDATE big SET v = v + 1 WHERE id = {id} RETURNING v"))
                .await;
            assert_eq!(reader.value(&format!("SELECT v FROM big WHERE id = {id}")), written);
            times.push(began.elapsed());
        }
        times.sort();
        medians[turn].push(times[times.len() / 2].as_secs_f64() * 1000.0);
    }
    medians
}
