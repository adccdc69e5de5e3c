//! From the command that adds a table until the target shows its rows, with their key's index.

use std::time::{Duration, Instant};

use super::{NEAR, at_distance};
use crate::datasets;
use crate::plan::Plan;
use crate::replica::{Kind, Replica};
use crate::report::{Goal, Row, Samples};
use crate::support::Sql;

/// Both load in one transaction, so the first row stands for all. It is found without a scan.
const FIRST_ROW: &str = "SELECT count(*) FROM big WHERE ctid = '(0,1)'";
const KEYS: &str = "SELECT count(*) FROM pg_index WHERE indrelid = 'big'::regclass AND indisunique";

pub async fn run(plan: &Plan, round_trip: Duration) -> Vec<Row> {
    let dataset = datasets::big(plan.size(2_000_000, 2000));
    let start = async |kind| {
        let replica = Replica::unloaded(kind, &dataset, round_trip).await;
        replica.source.run("VACUUM ANALYZE big").await;
        replica.source.run("CHECKPOINT").await;
        replica.make_durable(plan).await;
        replica
    };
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
    let goal = if round_trip == NEAR { Goal::Faster(1.5) } else { Goal::Speedup };
    let work = at_distance(round_trip, "Initial load of 2M rows with a key");
    vec![Row::new(work, "s", ours, goal).against("native", native)]
}
