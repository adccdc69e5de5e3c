//! A source and a target of their own, kept in step by Freshgate or by a native subscription.
//!
//! Both kinds get the same servers, settings, data and work. Only one has work at a time.

use std::time::{Duration, Instant};

use tokio_postgres::Client;

use crate::citus;
use crate::datasets::Dataset;
use crate::delay::Delay;
use crate::plan::Plan;
use crate::support::{
    Cluster, ClusterBuilder, Freshgate, Pair, Sql, eventually, eventually_within,
};
use crate::wire::Wire;

/// Every dataset has this table of one row.
const MARKER: &str = "CREATE TABLE marker (id int PRIMARY KEY, v int)";
/// How often a long piece of work is asked whether it has arrived.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(600);

/// Changes to the tests' servers. No checkpoint or vacuum starts by itself, since it would fall
/// into somebody's turn, and a subscription's worker starts without the usual pause of up to 5 s.
const SETTINGS: [(&str, &str); 6] = [
    ("shared_buffers", "256MB"),
    ("max_wal_size", "8GB"),
    ("checkpoint_timeout", "1h"),
    ("autovacuum", "off"),
    ("max_connections", "1000"),
    ("wal_retrieve_retry_interval", "10ms"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Freshgate,
    Native,
    /// Freshgate, with a coordinator and two workers as its target.
    Citus,
}

pub struct Replica {
    freshgate: Option<Freshgate>,
    pub source: Client,
    pub target: Client,
    pub pair: Pair,
    workers: Vec<Cluster>,
    /// Where the replicator reaches the source.
    pub source_port: u16,
    dataset: Dataset,
    _delays: [Option<Delay>; 2],
}

impl Replica {
    /// Freshgate's and the native one, in that order, both up to date.
    pub async fn both(plan: &Plan, dataset: &Dataset, round_trip: Duration) -> [Self; 2] {
        let start = |kind| Self::start(plan, kind, dataset, round_trip);
        tokio::join!(start(Kind::Freshgate), start(Kind::Native)).into()
    }

    /// Freshgate's alone, up to date.
    pub async fn ours(plan: &Plan, dataset: &Dataset) -> Self {
        Self::ours_at(plan, dataset, Duration::ZERO).await
    }

    /// The same, with its source `round_trip` away.
    pub async fn ours_at(plan: &Plan, dataset: &Dataset, round_trip: Duration) -> Self {
        Self::start(plan, Kind::Freshgate, dataset, round_trip).await
    }

    /// The same with `--pool transaction`.
    pub async fn pooled(plan: &Plan, dataset: &Dataset) -> Self {
        let mut replica = Self::ours(plan, dataset).await;
        replica.restart_with("pool = 'transaction'\n[proxy]\nmax_connections = 10000").await;
        let pools = replica.freshgate().console().await.records("SHOW POOLS").await;
        assert_eq!(pools[0].get("size"), Some("20"));
        replica
    }

    /// The same, with its target `round_trip` away.
    pub async fn with_far_target(plan: &Plan, dataset: &Dataset, round_trip: Duration) -> Self {
        Self::between(Kind::Freshgate, dataset, [Duration::ZERO, round_trip]).await.load(plan).await
    }

    pub async fn start(plan: &Plan, kind: Kind, dataset: &Dataset, round_trip: Duration) -> Self {
        Self::unloaded(kind, dataset, round_trip).await.load(plan).await
    }

    async fn load(self, plan: &Plan) -> Self {
        self.subscribe().await;
        self.settle().await;
        self.tidy().await;
        self.make_durable(plan).await;
        self
    }

    /// With the dataset on the source, and nothing replicated yet. Call [`Self::make_durable`] next.
    pub async fn unloaded(kind: Kind, dataset: &Dataset, round_trip: Duration) -> Self {
        let replica = Self::between(kind, dataset, [round_trip, Duration::ZERO]).await;
        if kind == Kind::Native {
            create_tables(&replica.target, dataset).await;
        }
        replica
    }

    /// The same, with no tables on the target even for a subscription.
    pub async fn bare(kind: Kind, dataset: &Dataset) -> Self {
        Self::between(kind, dataset, [Duration::ZERO; 2]).await
    }

    /// The round trips are from the replicator to the source and to the target.
    async fn between(kind: Kind, dataset: &Dataset, round_trips: [Duration; 2]) -> Self {
        let target = || server().setting("wal_level", "replica");
        let first = if kind == Kind::Citus { citus::node(target()).await } else { target() };
        let (pair, mut workers) = (Pair::start_with(server(), first).await, Vec::new());
        if kind == Kind::Citus {
            workers
                .extend([citus::start_worker(target()).await, citus::start_worker(target()).await]);
            citus::join(&pair.target, &Vec::from_iter(workers.iter().map(Cluster::port))).await;
        }
        let ports = [pair.source.port(), pair.target.port()];
        let delays = [0, 1]
            .map(|at| (!round_trips[at].is_zero()).then(|| Delay::to(ports[at], round_trips[at])));
        let [source_port, target_port] =
            [0, 1].map(|at| delays[at].as_ref().map_or(ports[at], Delay::port));
        let (source, target) = (pair.source.connect().await, pair.target.connect().await);
        create_tables(&source, dataset).await;
        execute(&source, &format!("INSERT INTO marker VALUES (1, 0); {}", dataset.rows)).await;
        let freshgate = match kind {
            Kind::Freshgate | Kind::Citus => {
                Some(Freshgate::builder(&url(source_port), &url(target_port)).start().await)
            }
            Kind::Native => {
                source.run("CREATE PUBLICATION everything FOR ALL TABLES").await;
                None
            }
        };
        let dataset = dataset.clone();
        Self { freshgate, source, target, pair, workers, source_port, dataset, _delays: delays }
    }

    pub async fn make_durable(&self, plan: &Plan) {
        make_durable(plan, [&self.pair.source, &self.pair.target].into_iter().chain(&self.workers))
            .await;
    }

    pub fn freshgate(&self) -> &Freshgate {
        self.freshgate.as_ref().expect("this replica is Freshgate's")
    }

    /// Starts Freshgate anew, with this config file.
    pub async fn restart_with(&mut self, toml: &str) {
        self.freshgate.as_mut().expect("this replica is Freshgate's").restart_with(toml).await;
        self.settle().await;
    }

    /// A client of the target: through Freshgate with the register set, or else direct.
    pub fn reader(&self) -> Wire {
        match &self.freshgate {
            Some(freshgate) => Wire::waiting(freshgate.port()),
            None => Wire::open(self.pair.target.port()),
        }
    }

    /// Reads until `query` gives `expected`, which Freshgate must give at once.
    pub fn read_fresh(&self, reader: &mut Wire, query: &str, expected: &str, pause: Duration) {
        match self.freshgate {
            Some(_) => assert_eq!(reader.value(query), expected, "a stale answer to {query}"),
            None => poll(reader, query, expected, pause),
        }
    }

    /// Asks the target itself, in the same way for both kinds, until `query` gives `expected`.
    pub fn until_target_gives(&self, query: &str, expected: &str) {
        poll(&mut Wire::open(self.pair.target.port()), query, expected, POLL_INTERVAL);
    }

    /// Starts the initial load of all tables.
    pub async fn subscribe(&self) {
        let Some(freshgate) = &self.freshgate else {
            let subscribe = format!(
                "CREATE SUBSCRIPTION native CONNECTION '{}' PUBLICATION everything WITH (streaming = on)",
                url(self.source_port)
            );
            return self.target.run(&subscribe).await;
        };
        let console = freshgate.console().await;
        for table in self.dataset.compared.iter().filter(|_| !self.workers.is_empty()) {
            let key = format!(
                "SELECT attname FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
                WHERE indrelid = '{table}'::regclass AND indisprimary"
            );
            let key = self.source.value(&key).await;
            console.run(&format!("ADD TABLE {table} WITH (distribute_by = '{key}')")).await;
        }
        execute(&console, "ADD TABLE IF NOT EXISTS public.*").await;
    }

    /// Puts the target back as it was before [`Self::subscribe`].
    pub async fn unsubscribe(&self) {
        let Some(freshgate) = &self.freshgate else {
            self.target.run("DROP SUBSCRIPTION native").await;
            self.target.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
            return create_tables(&self.target, &self.dataset).await;
        };
        freshgate.console().await.run("REMOVE TABLE public.* WITH (drop_target = true)").await;
    }

    /// Loads a table of Freshgate's again, and returns when that is done.
    pub async fn reload(&self, table: &str) {
        self.freshgate().console().await.run(&format!("RELOAD TABLE {table}")).await;
        self.settle().await;
    }

    /// Returns once the target has all that the source has.
    pub async fn settle(&self) {
        if let Some(freshgate) = &self.freshgate {
            let reader = freshgate.waiting_client(PATIENCE.as_secs()).await;
            return execute(&reader, "DO $$ BEGIN END $$").await;
        }
        // A table that is catching up needs changes to arrive before it counts as ready.
        let unready = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'";
        eventually_within(PATIENCE, "the subscription has loaded its tables", async || {
            self.mark().await;
            self.target.value(unready).await == "0"
        })
        .await;
        self.until_target_gives("SELECT v FROM marker", &self.mark().await);
    }

    /// Changes the marker on the source, and returns its new value.
    pub async fn mark(&self) -> String {
        self.source.value("UPDATE marker SET v = v + 1 RETURNING v").await
    }

    /// Does the servers' housekeeping between turns.
    pub async fn tidy(&self) {
        let tidy = async |server| {
            for table in self.dataset.compared {
                execute(server, &format!("VACUUM ANALYZE {table}")).await;
            }
            execute(server, "CHECKPOINT").await;
        };
        tokio::join!(tidy(&self.source), tidy(&self.target));
        for worker in &self.workers {
            execute(&worker.connect().await, "CHECKPOINT").await;
        }
    }

    /// Stops replicating, once the slot has let go of earlier work that it would decode again.
    pub async fn pause(&mut self) {
        let written = self.source.value("SELECT pg_current_wal_lsn()").await;
        let released = format!("SELECT min(restart_lsn) >= '{written}' FROM pg_replication_slots");
        eventually("the slot releases the WAL so far", async || {
            self.source.run("CHECKPOINT").await;
            self.mark().await;
            self.source.value(&released).await == "t"
        })
        .await;
        match &mut self.freshgate {
            Some(freshgate) => freshgate.stop().await,
            None => self.target.run("ALTER SUBSCRIPTION native DISABLE").await,
        }
        let senders = "SELECT count(*) FROM pg_replication_slots WHERE active";
        eventually("the stream ends", async || self.source.value(senders).await == "0").await;
    }

    pub async fn resume(&mut self) {
        match &mut self.freshgate {
            Some(freshgate) => freshgate.start_again().await,
            None => self.target.run("ALTER SUBSCRIPTION native ENABLE").await,
        }
    }

    /// The target has just the source's rows.
    pub async fn assert_agrees(&self) {
        self.settle().await;
        for table in self.dataset.compared.iter().chain(&["marker"]) {
            let digest = digest(table);
            let (source, target) =
                tokio::join!(self.source.value(&digest), self.target.value(&digest));
            assert_eq!(source, target, "{table} differs between source and target");
        }
    }
}

pub fn server() -> ClusterBuilder {
    SETTINGS.iter().fold(Cluster::builder(), |builder, (name, value)| builder.setting(name, value))
}

/// Turns on `fsync`, which setting up and the smoke pass do without.
pub async fn make_durable<'a>(plan: &Plan, servers: impl IntoIterator<Item = &'a Cluster>) {
    if plan.is_smoke {
        return;
    }
    for cluster in servers {
        let client = cluster.connect().await;
        cluster.configure("fsync = on");
        client.run("SELECT pg_reload_conf()").await;
        eventually("fsync is on", async || client.value("SHOW fsync").await == "on").await;
    }
    rustix::fs::sync();
}

/// A query whose one value stands for all of a table's rows.
pub fn digest(table: &str) -> String {
    format!("SELECT concat(count(*), ' ', sum(hash_record_extended(t, 0))) FROM {table} t")
}

/// Runs statements that may take longer than a test would wait.
pub async fn execute(client: &Client, sql: &str) {
    let outcome = tokio::time::timeout(PATIENCE, client.batch_execute(sql)).await;
    assert!(matches!(outcome, Ok(Ok(()))), "{sql:.200}\nfailed: {outcome:?}");
}

fn poll(reader: &mut Wire, query: &str, expected: &str, pause: Duration) {
    let began = Instant::now();
    while reader.value(query) != expected {
        assert!(began.elapsed() < PATIENCE, "{query} never gave {expected}");
        std::thread::sleep(pause);
    }
}

async fn create_tables(server: &Client, dataset: &Dataset) {
    server.run(MARKER).await;
    for statement in &dataset.schema {
        execute(server, statement).await;
    }
}

fn url(port: u16) -> String {
    format!("postgresql://postgres@127.0.0.1:{port}/app?sslmode=disable")
}
