//! Several nodes, standbys, and replicas that PostgreSQL itself keeps.

mod balancers;
mod nodes;
mod parallel_apply;
mod replicas;
mod takeover;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio_postgres::Client;

use crate::support::{Cluster, Freshgate, Sql};

const TABLES: &str = "CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0);
    CREATE TABLE busy (id serial PRIMARY KEY); CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY)";

/// Commits, and at once reads through `reader`. Returns how long both took.
async fn commit_then_read(source: &Client, reader: &Client) -> Duration {
    let began = Instant::now();
    let written = source.value("UPDATE counter SET n = n + 1 RETURNING n").await;
    assert_eq!(reader.value("SELECT n FROM counter").await, written, "a stale answer");
    began.elapsed()
}

/// No stale answer under load, and no stall on a quiet source. Prints the median of a quiet round.
async fn assert_fresh_and_prompt(source: &Cluster, node: &Freshgate) {
    let (writer, load, reader) =
        (source.connect().await, source.connect().await, node.waiting_client(30).await);
    let done = AtomicBool::new(false);
    let loading = async {
        for _ in (0..50_000).take_while(|_| !done.load(Relaxed)) {
            load.run("INSERT INTO busy DEFAULT VALUES").await;
        }
    };
    tokio::join!(loading, async {
        for round in 0..300 {
            writer
                .run(if round % 2 == 0 {
                    "SET synchronous_commit = off"
                } else {
                    "RESET synchronous_commit"
                })
                .await;
            commit_then_read(&writer, &reader).await;
        }
        done.store(true, Relaxed);
    });

    reader.run("SET CURRENT QUERY WAITFORDATA = 4").await;
    let mut times = Vec::new();
    for _ in 0..101 {
        times.push(commit_then_read(&writer, &reader).await);
    }
    times.sort();
    println!("a commit and a waiting read, median: {:?}", times[50]);
    load.run("BEGIN; INSERT INTO other.t VALUES (0)").await;
    for quiet in
        ["SELECT", "INSERT INTO other.t SELECT 1 + count(*) FROM other.t", "SELECT pg_switch_wal()"]
    {
        writer.run(quiet).await;
        reader.run("SELECT FROM counter").await;
    }
    load.run("ROLLBACK").await;
}

async fn code_of_read(node: &Freshgate, seconds: f64, table: &str) -> String {
    let reader = node.waiting_client(seconds).await;
    let read = reader.simple_query(&format!("SELECT FROM {table}")).await;
    read.map_or_else(|error| error.code().unwrap().code().to_owned(), |_| "fresh".into())
}
