//! The routed port, beside Pgpool-II over the same standby and a direct connection to the source.

use crate::datasets;
use crate::pgbench::Pgbench;
use crate::pgpool::Pgpool;
use crate::plan::Plan;
use crate::process::server_cpu_seconds;
use crate::replica::{digest, execute, make_durable, server};
use crate::report::{Goal, Row, Samples, count};
use crate::support::{Freshgate, Pair, Sql, eventually};
use crate::wire::Wire;

const CLIENTS: u64 = 32;
const SECONDS: u64 = 3;
const MOVED: &str = r#"freshgate_routed_total{to="target",reason="eligible"}"#;
const ACCOUNT: &str = "\\set aid random(1, 100000 * :scale)\n";
const REPORT: &str = "SELECT b.bid, count(*), avg(a.abalance) FROM pgbench_accounts a JOIN pgbench_branches b USING (bid)
    WHERE a.aid BETWEEN :aid AND :aid + 10000 GROUP BY b.bid;";
const WRITE: &str = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;";

struct Ways {
    freshgate: Freshgate,
    pgpool: Pgpool,
    pair: Pair,
}

impl Ways {
    async fn open(plan: &Plan) -> Self {
        let (source, dataset) = (server().start().await, datasets::tpcb(plan));
        let client = source.connect().await;
        for sql in [&dataset.schema[0], &dataset.rows, "VACUUM ANALYZE"] {
            execute(&client, sql).await;
        }
        let mut target = server().start().await;
        target.stop().await;
        target.rebuild_as_standby_of(&source).await;
        let pair = Pair { source, target };
        make_durable(plan, [&pair.source, &pair.target]).await;
        let freshgate = pair.freshgate().flag("--follow", "standby").routed().start().await;
        let ways = Self { freshgate, pgpool: Pgpool::before(&pair, CLIENTS).await, pair };
        ways.assert_agree().await;
        ways
    }

    /// Freshgate, Pgpool-II, direct.
    fn ports(&self) -> [u16; 3] {
        [self.freshgate.routed_port(), self.pgpool.port(), self.pair.source.port()]
    }

    async fn assert_agree(&self) {
        let digest = digest("pgbench_accounts");
        let [ours, theirs, expected] =
            self.ports().map(|port| move |sql: &str| Wire::open(port).value(sql));
        assert_eq!(ours(&digest), expected(&digest));
        eventually("Pgpool-II has it all", async || theirs(&digest) == expected(&digest)).await;
    }
}

pub async fn run(plan: &Plan) -> Vec<Row> {
    let (ways, mut rows) = (Ways::open(plan).await, Vec::new());
    for protocol in ["simple", "prepared"] {
        rows.push(point_reads(plan, &ways, protocol).await);
    }
    rows.extend(reports(plan, &ways).await);
    rows.push(stale_reads(plan, &ways));
    ways.assert_agree().await;
    rows
}

async fn point_reads(plan: &Plan, ways: &Ways, protocol: &str) -> Row {
    let mut rates: [Samples; 3] = Default::default();
    for turn in plan.turns(3) {
        let before = ways.freshgate.metric(MOVED).await;
        let pgbench = Pgbench::new(ways.ports()[turn], plan.size(CLIENTS, 4), protocol);
        let outcome = pgbench.flag("--select-only").run(plan.duration(SECONDS)).await;
        let moved = ways.freshgate.metric(MOVED).await - before;
        assert!(
            turn != 0 || plan.is_smoke || moved > 0.99 * outcome.transactions,
            "only {moved} reads moved"
        );
        rates[turn].push(outcome.per_second);
    }
    let [ours, pgpool, direct] = rates;
    let work = format!("Routed point reads, {CLIENTS} clients, {protocol}");
    Row::new(work, "tps", ours, Goal::AtLeast(1.5))
        .against("Pgpool-II", pgpool)
        .against("direct", direct)
}

async fn reports(plan: &Plan, ways: &Ways) -> [Row; 2] {
    let scripts = tempfile::tempdir().unwrap();
    let [report, write] =
        [("report", REPORT, 95), ("write", WRITE, 5)].map(|(name, sql, weight)| {
            let path = scripts.path().join(name);
            std::fs::write(&path, [ACCOUNT, sql].concat()).unwrap();
            format!("--file={}@{weight}", path.display())
        });
    let scale =
        ways.pair.source.connect().await.value("SELECT count(*) FROM pgbench_branches").await;
    let (mut rates, mut costs) = <([Samples; 3], [Samples; 3])>::default();
    for turn in plan.turns(3) {
        let pgbench =
            Pgbench::new(ways.ports()[turn], 8, "simple").flag(&format!("--scale={scale}"));
        let before = server_cpu_seconds(&ways.pair.source);
        let outcome = pgbench.flag(&report).flag(&write).run(plan.duration(2 * SECONDS)).await;
        costs[turn]
            .push(1000.0 * (server_cpu_seconds(&ways.pair.source) - before) / outcome.transactions);
        rates[turn].push(outcome.per_second);
    }
    let ([ours, pgpool, direct], work) = (rates, "Routed reports with 5% writes, 8 clients");
    let rate = Row::new(work, "tps", ours, Goal::Reported)
        .against("Pgpool-II", pgpool)
        .against("direct", direct);
    let [ours, pgpool, direct] = costs;
    let cost = Row::new("The source's CPU time for each of these", "ms", ours, Goal::AtMost(0.2));
    [rate, cost.against("direct", direct).against("Pgpool-II", pgpool)]
}

fn stale_reads(plan: &Plan, ways: &Ways) -> Row {
    let (mut stale, reads) = (<[Samples; 3]>::default(), plan.size(1000, 20));
    for turn in plan.turns(3) {
        let [mut writer, mut reader] = [(); 2].map(|()| Wire::open(ways.ports()[turn]));
        let is_stale = |_: &u64| {
            let written = writer.value("UPDATE pgbench_branches SET bbalance = bbalance + 1 WHERE bid = 1 RETURNING bbalance");
            reader.value("SELECT bbalance FROM pgbench_branches WHERE bid = 1") != written
        };
        let found = (0..reads).filter(is_stale).count();
        assert!(turn == 1 || found == 0, "{found} stale answers");
        stale[turn].push(found as f64);
    }
    let [ours, pgpool, direct] = stale;
    let work =
        format!("Stale reads of {}, each just after a commit on another connection", count(reads));
    Row::new(work, "", ours, Goal::Within(0.0))
        .against("Pgpool-II", pgpool)
        .against("direct", direct)
}
