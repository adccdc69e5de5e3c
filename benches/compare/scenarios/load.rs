//! From the command that loads tables until the target shows their rows, with their keys' indexes.

use std::time::{Duration, Instant};

use tokio::process::Command;

use super::{NEAR, at_distance};
use crate::datasets::{self, Dataset};
use crate::plan::Plan;
use crate::process::MEGABYTE;
use crate::replica::{Kind, Replica, execute};
use crate::report::{Goal, Row, Samples, count};
use crate::support::{Sql, programs, psql, run_command};

/// Both load in one transaction, so the first row stands for all. It is found without a scan.
const FIRST_ROW: &str = "SELECT count(*) FROM big WHERE ctid = '(0,1)'";
const KEYS: &str = "SELECT count(*) FROM pg_index WHERE indrelid = 'big'::regclass AND indisunique";

pub async fn run(plan: &Plan, round_trip: Duration) -> Vec<Row> {
    let dataset = datasets::big(plan.size(2_000_000, 2000));
    let start = |kind| unloaded(plan, kind, &dataset, round_trip);
    let replicas: [Replica; 2] = tokio::join!(start(Kind::Freshgate), start(Kind::Native)).into();
    let mut times: [Samples; 2] = Default::default();
    for turn in plan.turns(2) {
        let (replica, began) = (&replicas[turn], Instant::now());
        replica.subscribe().await;
        replica.until_target_gives(FIRST_ROW, "1");
        times[turn].push(began.elapsed().as_secs_f64());
        assert_eq!(replica.target.value(KEYS).await, "1");
        replica.assert_agrees().await;
        replica.unsubscribe().await;
        replica.target.run("CHECKPOINT").await;
    }
    let [ours, native] = times;
    let goal = if round_trip == NEAR { Goal::Faster(2.0) } else { Goal::Speedup };
    let work = at_distance(round_trip, "Initial load of 2M rows with a key");
    vec![Row::new(work, "s", ours, goal).against("native", native)]
}

/// Against Freshgate's first load: a reload of the same rows, and one that finds each of them changed.
pub async fn again(plan: &Plan) -> Vec<Row> {
    let dataset = datasets::big(plan.size(2_000_000, 20_000));
    let replica = unloaded(plan, Kind::Freshgate, &dataset, NEAR).await;
    let (mut times, mut sizes) = <([Samples; 3], [Samples; 3])>::default();
    for _ in 0..plan.rounds {
        for step in 0..3 {
            if step == 2 {
                execute(&replica.target, "SET freshgate.guard = off; UPDATE big SET v = -1").await;
                execute(&replica.target, "VACUUM FULL big").await;
            }
            replica.target.run("CHECKPOINT").await;
            let began = Instant::now();
            match step {
                0 => replica.subscribe().await,
                _ => replica.reload("big").await,
            }
            replica.settle().await;
            times[step].push(began.elapsed().as_secs_f64());
            let bytes = replica.target.value("SELECT pg_total_relation_size('big')").await;
            sizes[step].push(bytes.parse::<f64>().unwrap() / MEGABYTE);
            replica.assert_agrees().await;
        }
        replica.unsubscribe().await;
    }
    let row = |work, unit, all: &[Samples; 3], step: usize, goal| {
        Row::new(work, unit, all[step].clone(), goal).against("first load", all[0].clone())
    };
    vec![
        row("Reload of the same 2M rows", "s", &times, 1, Goal::AtMost(1.3)),
        row("The table's size after that", "MB", &sizes, 1, Goal::AtMost(1.2)),
        row("Reload of 2M rows that all differ", "s", &times, 2, Goal::Reported),
        row("The table's size after that", "MB", &sizes, 2, Goal::Reported),
    ]
}

/// Freshgate makes the target's tables itself, so the subscription's time has that of `pg_dump -s`.
pub async fn many_tables(plan: &Plan) -> Vec<Row> {
    let (tables, mut times) = (plan.size(3000, 5), <[Samples; 2]>::default());
    for turn in plan.turns(2) {
        let kind = [Kind::Freshgate, Kind::Native][turn];
        let replica = Replica::bare(kind, &datasets::small_tables(tables)).await;
        replica.make_durable(plan).await;
        let began = Instant::now();
        if kind == Kind::Native {
            let mut dump = Command::new(programs().path("pg_dump"));
            dump.args(["--schema-only", "--no-publications", &replica.pair.source.url()]);
            let schema = run_command(&mut dump, "").await.success();
            run_command(&mut psql(&replica.pair.target.url()), schema).await.success();
        }
        replica.subscribe().await;
        replica.settle().await;
        times[turn].push(began.elapsed().as_secs_f64());
        replica.assert_agrees().await;
    }
    let ([ours, native], work) =
        (times, format!("Load of {} empty or small tables", count(tables)));
    vec![Row::new(work, "s", ours, Goal::Faster(1.0)).against("native", native)]
}

pub async fn unloaded(plan: &Plan, kind: Kind, dataset: &Dataset, round_trip: Duration) -> Replica {
    let replica = Replica::unloaded(kind, dataset, round_trip).await;
    replica.source.run("VACUUM ANALYZE big").await;
    replica.source.run("CHECKPOINT").await;
    replica.make_durable(plan).await;
    replica
}
