//! A write load whose every state can be checked, and the clients that check it while it runs.
//!
//! A transfer moves money between two accounts, and counts itself in two other tables. A checker
//! commits on the source and at once reads through a node. All of them connect again after any error.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::{Cluster, Freshgate, Sql, eventually};

pub const TABLES: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
    INSERT INTO accounts SELECT n, 100 FROM generate_series(0, 49) n;
    CREATE TABLE tellers (id int PRIMARY KEY, n int NOT NULL);
    INSERT INTO tellers VALUES (0, 0), (1, 0);
    CREATE TABLE ledger (teller int, n int, amount int, PRIMARY KEY (teller, n));
    CREATE TABLE marks (id int PRIMARY KEY, n bigint NOT NULL);
    INSERT INTO marks VALUES (0, 0), (1, 0), (2, 0);
    CREATE TABLE quiet (id int PRIMARY KEY, v text); INSERT INTO quiet VALUES (0, 'first')";
const NAMES: [&str; 5] = ["accounts", "tellers", "ledger", "marks", "quiet"];

/// One table is whole for any read, and several are for a waiting one. The ledger has each teller's
/// last 100 transfers.
const TOTAL: &str = "/* waitfordata=0 */ SELECT sum(balance) = 5000 FROM accounts";
const BOOKS: &str = "SELECT (SELECT sum(balance) = 5000 FROM accounts) AND (SELECT bool_and((least(t.n, 100), t.n) = (
    SELECT count(*)::int, coalesce(max(l.n), 0) FROM ledger l WHERE teller = t.id)) FROM tellers t)";

/// A client gives a statement up after this long, as its connection may have gone silent.
const PATIENCE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(10);

pub struct Bank {
    pub tally: Arc<Tally>,
    tasks: JoinSet<()>,
}

#[derive(Default)]
pub struct Tally {
    /// Odd while the source may lose commits. A check that overlaps such a time proves nothing.
    turmoil: AtomicU64,
    pub transfers: AtomicU64,
    /// For each node.
    pub fresh_reads: [AtomicU64; 2],
    pub whole_reads: AtomicU64,
    /// By SQLSTATE.
    pub refusals: Mutex<BTreeMap<String, u64>>,
    wrongs: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

/// A connection that is made anew after any failure, or when its port changes.
struct Line {
    port: Arc<AtomicU16>,
    client: Option<(u16, Client, tokio_util::task::AbortOnDropHandle<()>)>,
}

impl Line {
    fn to(port: &Arc<AtomicU16>) -> Self {
        Self { port: Arc::clone(port), client: None }
    }

    /// The first value of the last row, or the SQLSTATE.
    async fn value(&mut self, sql: &str) -> Result<String, String> {
        let (port, kept) = (self.port.load(SeqCst), self.client.take());
        let asking = async {
            let client = match kept.filter(|(of, ..)| *of == port) {
                Some(client) => client,
                None => {
                    let url = format!("postgresql://postgres@127.0.0.1:{port}/app");
                    let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
                    let driver = tokio::spawn(async { drop(connection.await) });
                    (port, client, tokio_util::task::AbortOnDropHandle::new(driver))
                }
            };
            let replies = client.1.simple_query(sql).await?;
            self.client = Some(client);
            let value = replies.iter().rev().find_map(|reply| match reply {
                SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                _ => None,
            });
            Ok::<_, tokio_postgres::Error>(value.unwrap_or_default())
        };
        let answer = tokio::time::timeout(PATIENCE, asking).await.map_err(|_| "silence")?;
        answer.map_err(|error| error.code().map_or("closed", |it| it.code()).to_owned())
    }
}

impl Bank {
    /// `source` is the port of the source's primary.
    pub fn open(source: &Arc<AtomicU16>, nodes: &[&Freshgate], seed: u64) -> Self {
        let (tally, mut tasks) = (Arc::<Tally>::default(), JoinSet::new());
        for teller in 0..2 {
            let rng = StdRng::seed_from_u64(seed + teller);
            tasks.spawn(transfer(Arc::clone(&tally), Line::to(source), teller, rng));
        }
        for (id, node) in nodes.iter().enumerate() {
            let node = Line::to(&Arc::new(node.port().into()));
            tasks.spawn(check(Arc::clone(&tally), Line::to(source), node, id));
        }
        Self { tally, tasks }
    }

    /// Runs `fault`, in which the source may lose commits.
    pub async fn amid<T>(&self, fault: impl Future<Output = T>) -> T {
        self.tally.turmoil.fetch_add(1, SeqCst);
        let result = fault.await;
        self.tally.turmoil.fetch_add(1, SeqCst);
        result
    }

    /// Waits until each of so many nodes has answered a check that began after this call.
    pub async fn until_fresh(&self, nodes: usize) {
        let counts = || self.tally.fresh_reads.each_ref().map(|count| count.load(SeqCst));
        let before = counts();
        eventually("reads are fresh on every node", async || {
            self.assert_right();
            (0..nodes).all(|node| counts()[node] >= before[node] + 2)
        })
        .await;
    }

    #[track_caller]
    fn assert_right(&self) {
        let wrongs = self.tally.wrongs.lock().clone();
        assert!(wrongs.is_empty(), "{wrongs:?}");
    }

    /// Ends the load, and compares every table.
    pub async fn close(&mut self, source: &Cluster, node: &Freshgate) -> Arc<Tally> {
        self.tally.is_over.store(true, SeqCst);
        while let Some(ended) = self.tasks.join_next().await {
            ended.unwrap();
        }
        self.assert_right();
        let (source, reader) = (source.connect().await, node.waiting_client(50).await);
        for table in NAMES {
            let all = format!("SELECT * FROM {table} ORDER BY 1, 2");
            assert_eq!(reader.lines(&all).await, source.lines(&all).await, "{table}");
        }
        Arc::clone(&self.tally)
    }
}

impl Tally {
    fn note(&self, answer: Result<String, String>) -> Option<String> {
        answer.map_err(|code| *self.refusals.lock().entry(code).or_default() += 1).ok()
    }

    async fn goes_on(&self) -> bool {
        tokio::time::sleep(PAUSE).await;
        !self.is_over.load(SeqCst)
    }
}

async fn transfer(tally: Arc<Tally>, mut source: Line, teller: u64, mut rng: StdRng) {
    while tally.goes_on().await {
        let (low, high, amount) =
            (rng.random_range(0..25), rng.random_range(25..50), rng.random_range(-9..10));
        let transaction = format!(
            "UPDATE accounts SET balance = balance + {amount} WHERE id = {low};
            UPDATE accounts SET balance = balance - ({amount}) WHERE id = {high};
            WITH counted AS (UPDATE tellers SET n = n + 1 WHERE id = {teller} RETURNING n),
                added AS (INSERT INTO ledger (teller, n, amount) SELECT {teller}, n, {amount} FROM counted)
            DELETE FROM ledger WHERE teller = {teller} AND n = (TABLE counted) - 100"
        );
        if source.value(&transaction).await.is_ok() {
            tally.transfers.fetch_add(1, SeqCst);
        }
    }
}

async fn check(tally: Arc<Tally>, mut source: Line, mut node: Line, id: usize) {
    let mut mark = 0_u64;
    while tally.goes_on().await {
        mark += 1;
        let calm = tally.turmoil.load(SeqCst);
        // A commit that was given up may still come, and must not take the mark back.
        let write = format!("UPDATE marks SET n = {mark} WHERE id = {id} AND n < {mark}");
        if source.value(&write).await.is_ok() {
            let read = format!("/* waitfordata=3 */ SELECT n FROM marks WHERE id = {id}");
            let read = tally.note(node.value(&read).await);
            match read.filter(|_| calm.is_multiple_of(2) && tally.turmoil.load(SeqCst) == calm) {
                Some(read) if read == mark.to_string() => {
                    _ = tally.fresh_reads[id].fetch_add(1, SeqCst)
                }
                Some(read) => {
                    tally.wrongs.lock().push(format!("stale: {read} for {mark} on node {id}"))
                }
                None => {}
            }
        }
        let query = if mark.is_multiple_of(2) {
            TOTAL.into()
        } else {
            format!("/* waitfordata=3 */ {BOOKS}")
        };
        match tally.note(node.value(&query).await).as_deref() {
            Some("t") => _ = tally.whole_reads.fetch_add(1, SeqCst),
            Some(_) => tally.wrongs.lock().push(format!("torn on node {id}: {query}")),
            None => {}
        }
    }
}
