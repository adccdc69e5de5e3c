//! What being replicated costs the source.

use super::NEAR;
use crate::datasets;
use crate::pgbench::Pgbench;
use crate::plan::Plan;
use crate::replica::Replica;
use crate::report::{Goal, Row, Samples};

const SECONDS: u64 = 4;
const CLIENTS: u64 = 8;

pub async fn throughput(plan: &Plan) -> Vec<Row> {
    let replicas = Replica::both(plan, &datasets::tpcb(plan), NEAR).await;
    let mut rates: [Samples; 2] = Default::default();
    for turn in plan.turns(2) {
        let replica = &replicas[turn];
        let pgbench = Pgbench::new(replica.pair.source.port(), CLIENTS, "prepared");
        rates[turn].push(pgbench.run(plan.duration(SECONDS)).await.per_second);
        replica.assert_agrees().await;
        replica.tidy().await;
    }
    let [ours, native] = rates;
    let work = format!("The source's TPC-B throughput while it is replicated, {CLIENTS} clients");
    vec![Row::new(work, "tps", ours, Goal::AtLeast(0.95)).against("native", native)]
}
