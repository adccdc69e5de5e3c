//! What it costs to stand between a client and the target.

use std::time::{Duration, Instant};

use super::at_distance;
use crate::datasets::{self, Dataset};
use crate::pgbench::{Pgbench, side_by_side};
use crate::plan::Plan;
use crate::process::{MEGABYTE, cpu_percent};
use crate::replica::{Replica, digest};
use crate::report::{Goal, Row, Samples};
use crate::support::{Freshgate, Pooler};
use crate::wire::Wire;

const SECONDS: u64 = 2;
/// It has its defaults otherwise.
const PGBOUNCER: &str =
    "pool_mode = session\ndefault_pool_size = 100\nlog_connections = 0\nlog_disconnections = 0";
const POOLING_PGBOUNCER: &str = "pool_mode = transaction\ndefault_pool_size = 20\nmax_client_conn = 1000\n\
    log_connections = 0\nlog_disconnections = 0";
const FRESH_READS: &str = "freshgate_wait_seconds_count{outcome=\"fresh\"}";

/// Three ways to one target.
struct Routes {
    bouncer: Pooler,
    replica: Replica,
}

impl Routes {
    async fn open(plan: &Plan, dataset: &Dataset) -> Self {
        Self::to(Replica::ours(plan, dataset).await, PGBOUNCER, dataset).await
    }

    async fn to(replica: Replica, bouncer_settings: &str, dataset: &Dataset) -> Self {
        let bouncer = Pooler::before(replica.pair.target.port(), bouncer_settings).await;
        let routes = Self { bouncer, replica };
        for table in dataset.compared {
            let expected = Wire::open(routes.replica.pair.source.port()).value(&digest(table));
            for port in routes.ports() {
                assert_eq!(Wire::open(port).value(&digest(table)), expected, "{table} differs");
            }
        }
        routes
    }

    /// Freshgate, PgBouncer, direct.
    fn ports(&self) -> [u16; 3] {
        [self.replica.freshgate().port(), self.bouncer.port(), self.replica.pair.target.port()]
    }
}

pub async fn reads(plan: &Plan, clients: u64) -> Vec<Row> {
    let (routes, mut rows) = (Routes::open(plan, &datasets::tpcb(plan)).await, Vec::new());
    for protocol in ["simple", "prepared"] {
        let mut rates: [Samples; 3] = Default::default();
        for turn in plan.turns(3) {
            let pgbench = point_reads(routes.ports()[turn], clients, protocol);
            rates[turn].push(pgbench.run(plan.duration(SECONDS)).await.per_second);
        }
        let [ours, bouncer, direct] = rates;
        let plural = if clients == 1 { "" } else { "s" };
        let work = format!("Point reads, {clients} client{plural}, {protocol}");
        let row = Row::new(work, "tps", ours, Goal::AtLeast(if clients == 1 { 1.0 } else { 1.05 }));
        rows.push(row.against("PgBouncer", bouncer).against("direct", direct));
    }
    rows
}

/// What polling for a lone client's next message gains, and what it costs.
pub async fn spinning(plan: &Plan) -> Vec<Row> {
    let mut replica = Replica::ours(plan, &datasets::tpcb(plan)).await;
    let (mut rates, mut shares) = <([Samples; 2], [Samples; 2])>::default();
    for turn in plan.turns(2) {
        replica.restart_with(["", "proxy.spin_microseconds = 0"][turn]).await;
        let (freshgate, period) = (replica.freshgate(), plan.duration(SECONDS));
        let reads = point_reads(freshgate.port(), 1, "prepared").run(period);
        let (outcome, share) = tokio::join!(reads, cpu_percent(freshgate.pid(), period));
        rates[turn].push(outcome.per_second);
        shares[turn].push(share);
    }
    let row = |work, unit, [with, without]: [Samples; 2]| {
        Row::new(work, unit, with, Goal::Reported).against("without", without)
    };
    vec![
        row("Point reads, 1 client, prepared, with polling", "tps", rates),
        row("Freshgate's CPU time for those", "% of a core", shares),
    ]
}

/// Both have 20 connections. PgBouncer 1.18 cannot serve prepared statements in this mode, so ours are
/// set against its unnamed ones.
pub async fn pooled_reads(plan: &Plan) -> Vec<Row> {
    let (dataset, clients, mut rows) = (datasets::tpcb(plan), plan.size(200, 30), Vec::new());
    let routes =
        Routes::to(Replica::pooled(plan, &dataset).await, POOLING_PGBOUNCER, &dataset).await;
    for protocols in [["simple"; 2], ["extended"; 2], ["prepared", "extended"]] {
        let mut rates: [Samples; 2] = Default::default();
        for _ in 0..plan.rounds {
            let both = [0, 1].map(|at| point_reads(routes.ports()[at], clients, protocols[at]));
            let round = side_by_side(both, plan.duration(2 * SECONDS)).await;
            rates.iter_mut().zip(round).for_each(|(rates, rate)| rates.push(rate));
        }
        let [ours, bouncer] = rates;
        let work = format!("Point reads, {clients} clients on 20 connections, {}", protocols[0]);
        rows.push(Row::new(work, "tps", ours, Goal::AtLeast(1.0)).against("PgBouncer", bouncer));
    }
    rows
}

pub async fn waiting_reads(plan: &Plan) -> Vec<Row> {
    let (routes, mut rows) = (Routes::open(plan, &datasets::tpcb(plan)).await, Vec::new());
    let (freshgate, peer) = (routes.replica.freshgate(), routes.bouncer.port());
    for protocol in ["simple", "prepared"] {
        let options = "-c freshgate.waitfordata=60";
        let [ours, bouncer] = waiting_rates(plan, freshgate, options, peer, protocol).await;
        let work = format!("Point reads with the register set, 32 clients, {protocol}");
        rows.push(Row::new(work, "tps", ours, Goal::AtLeast(0.95)).against("PgBouncer", bouncer));
    }
    rows
}

/// Against our own relay with the register at 0.
pub async fn tolerant_reads(plan: &Plan, round_trip: Duration) -> Vec<Row> {
    let replica = Replica::ours_at(plan, &datasets::tpcb(plan), round_trip).await;
    let (freshgate, mut rows) = (replica.freshgate(), Vec::new());
    for protocol in ["simple", "prepared"] {
        let options = "-c freshgate.waitfordata=60 -c freshgate.max_staleness=0.5";
        let [tolerant, plain] =
            waiting_rates(plan, freshgate, options, freshgate.port(), protocol).await;
        let work = format!("Point reads with `max_staleness = 0.5`, 32 clients, {protocol}");
        let row = Row::new(at_distance(round_trip, &work), "tps", tolerant, Goal::AtLeast(0.95));
        rows.push(row.against("register at 0", plain));
    }
    rows
}

/// The rates of reads that wait under `options`, and of plain ones at the port `peer`.
async fn waiting_rates(
    plan: &Plan,
    freshgate: &Freshgate,
    options: &str,
    peer: u16,
    protocol: &str,
) -> [Samples; 2] {
    let mut rates: [Samples; 2] = Default::default();
    for turn in plan.turns(2) {
        let (port, options) = [(freshgate.port(), options), (peer, "")][turn];
        let pgbench = point_reads(port, 32, protocol).options(options);
        let before = freshgate.metric(FRESH_READS).await;
        let outcome = pgbench.run(plan.duration(SECONDS)).await;
        let waits = freshgate.metric(FRESH_READS).await - before;
        assert!(turn != 0 || waits >= outcome.transactions, "only {waits} reads waited");
        rates[turn].push(outcome.per_second);
    }
    rates
}

pub async fn large_result(plan: &Plan) -> Vec<Row> {
    const ROW_BYTES: u64 = 1024;
    let (routes, count) = (Routes::open(plan, &Dataset::default()).await, plan.size(1 << 20, 1000));
    let query = format!("SELECT generate_series(1, {count}), repeat('x', {ROW_BYTES})");
    let (mut rates, mut sizes) = (<[Samples; 3]>::default(), Vec::new());
    for turn in plan.turns(3) {
        let (mut wire, mut rows, mut bytes) = (Wire::open(routes.ports()[turn]), 0, 0);
        let began = Instant::now();
        wire.send(&query);
        wire.receive(|row| (rows, bytes) = (rows + 1, bytes + row.len()));
        rates[turn].push(bytes as f64 / MEGABYTE / began.elapsed().as_secs_f64());
        sizes.push(bytes);
        assert_eq!((rows, bytes), (count, sizes[0]), "the results differ");
    }
    let [ours, bouncer, direct] = rates;
    let row = Row::new("A result of 1 GB", "MB/s", ours, Goal::AtLeast(1.0));
    vec![row.against("PgBouncer", bouncer).against("direct", direct)]
}

fn point_reads(port: u16, clients: u64, protocol: &str) -> Pgbench {
    Pgbench::new(port, clients, protocol).flag("--select-only")
}
