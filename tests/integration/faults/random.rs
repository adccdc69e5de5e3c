//! Random transactions, with stops, kills and reloads among them, leave source and target equal.
//!
//! `FRESHGATE_TEST_SEED` picks another run than the usual one.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;

use crate::engine::rig::Rig;
use crate::support::{Cluster, Pair, Sql};

const ROUNDS: usize = 12;
const STEPS_PER_ROUND: usize = 250;
/// So few that keys and unique values keep colliding.
const KEYS: u32 = 12;

/// One table for each way of finding a row.
const TABLES: &str = "
    CREATE TABLE model (id int NOT NULL, u int, n int, big text);
    ALTER TABLE model ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE keyed (LIKE model INCLUDING ALL, PRIMARY KEY (id), UNIQUE (u));
    CREATE TABLE indexed (LIKE model INCLUDING ALL, UNIQUE (id), UNIQUE (u));
    CREATE TABLE deferred (LIKE model INCLUDING ALL, PRIMARY KEY (id) DEFERRABLE, UNIQUE (u) DEFERRABLE);
    CREATE TABLE whole (LIKE keyed INCLUDING ALL);
    ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE declared (LIKE model INCLUDING ALL);
    CREATE TABLE parted (LIKE model INCLUDING ALL, PRIMARY KEY (id)) PARTITION BY RANGE (id);
    CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (6);
    CREATE TABLE parted_high PARTITION OF parted DEFAULT;
    CREATE PROCEDURE attempt(statements text) LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE statements; EXCEPTION WHEN unique_violation THEN END $$";

/// The writers' transactions interleave. They share no table, so neither waits for the other.
const SHARES: [[&str; 3]; 2] = [["keyed", "deferred", "parted"], ["indexed", "whole", "declared"]];

struct Writer {
    client: Client,
    tables: [&'static str; 3],
    /// 0 outside a transaction, and one more for each savepoint inside it.
    depth: usize,
}

#[tokio::test]
async fn source_and_target_agree_after_random_transactions() {
    let seed = std::env::var("FRESHGATE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("FRESHGATE_TEST_SEED={seed}");
    let rng = &mut StdRng::seed_from_u64(seed);
    // Larger transactions are then streamed before they commit.
    let source = Cluster::builder().setting("logical_decoding_work_mem", "64kB");
    let pair = Pair::start_with(source, Cluster::builder()).await;
    let mut rig = Rig::on(pair, TABLES, |f| f.config("sync.queue_megabytes = 1")).await;
    rig.console.run("ADD TABLE keyed, indexed, deferred, whole, parted").await;
    rig.console.run("ADD TABLE declared WITH (key = 'u')").await;
    rig.freshgate.wait_until_active().await;
    let mut writers = Vec::new();
    for tables in SHARES {
        writers.push(Writer { client: rig.pair.source.connect().await, tables, depth: 0 });
    }

    for _ in 0..ROUNDS {
        for _ in 0..STEPS_PER_ROUND {
            writers[rng.random_range(0..SHARES.len())].step(rng).await;
            disturb(&mut rig, rng).await;
        }
        for writer in &mut writers {
            writer.client.run("COMMIT").await;
            writer.depth = 0;
        }
        rig.console.run("START SYNC").await;
        for table in SHARES.as_flattened() {
            rig.assert_same_answer(&format!("SELECT id, u, n, md5(big) FROM {table}")).await;
        }
    }
    assert!(!rig.freshgate.log().contains("reloading"), "a reload covered up for the stream");
    let streamed = "SELECT sum(stream_txns) > 0 FROM pg_stat_replication_slots";
    assert_eq!(rig.source.value(streamed).await, "t");
}

/// While synchronization is stopped, transactions pile up and are merged.
async fn disturb(rig: &mut Rig, rng: &mut StdRng) {
    match rng.random_range(0..1000) {
        0..10 => rig.console.run("STOP SYNC").await,
        10..15 => rig.console.run("START SYNC").await,
        15..17 => {
            let table = SHARES.as_flattened().choose(rng).unwrap();
            rig.console.run(&format!("RELOAD TABLE {table}")).await;
        }
        17..19 => {
            rig.freshgate.kill().await;
            rig.start_again().await;
        }
        _ => {}
    }
}

impl Writer {
    async fn step(&mut self, rng: &mut StdRng) {
        let (sql, depth) = match (self.depth, rng.random_range(0..100)) {
            (0, 0..30) => ("BEGIN".into(), 1),
            (1.., 0..8) => ("COMMIT".into(), 0),
            (1.., 8..10) => ("ROLLBACK".into(), 0),
            (depth @ 1.., 10..20) => ("SAVEPOINT s".into(), depth + 1),
            (depth @ 2.., 20..28) => ("ROLLBACK TO s".into(), depth),
            (depth @ 2.., 28..34) => ("RELEASE s".into(), depth - 1),
            (depth, _) => (format!("CALL attempt($${}$$)", self.change(rng)), depth),
        };
        self.client.run(&sql).await;
        self.depth = depth;
    }

    fn change(&self, rng: &mut StdRng) -> String {
        let table = self.tables.choose(rng).unwrap();
        let [x, y] = [(); 2].map(|()| rng.random_range(0..KEYS));
        let n: u16 = rng.random();
        let toasted = format!("repeat('{n}', 4000)");
        let big = *["NULL", "''", &toasted, &toasted].choose(rng).unwrap();
        let swap = |column: &str| {
            let set = |to: &str, from: &str| {
                format!("UPDATE {table} SET {column} = {to} WHERE {column} = {from};")
            };
            let (x, y) = (x.to_string(), y.to_string());
            set("-1", &x) + &set(&x, &y) + &set(&y, "-1")
        };
        match rng.random_range(0..100) {
            0..30 => format!("INSERT INTO {table} VALUES ({x}, nullif({y}, 0), {n}, {big})"),
            30..40 => format!("UPDATE {table} SET n = {n} WHERE id <= {x}"),
            40..50 => format!("UPDATE {table} SET big = {big} WHERE id % 4 = {x} % 4"),
            50..60 => format!("UPDATE {table} SET id = {y} WHERE id = {x}"),
            60..68 => format!("UPDATE {table} SET u = nullif({y}, 0) WHERE id = {x}"),
            68..76 => swap("id"),
            76..84 => swap("u"),
            84..89 => format!("UPDATE {table} SET id = (id + {x}) % {KEYS}, u = (u + 1) % {KEYS}"),
            89..99 => format!("DELETE FROM {table} WHERE id = {x}"),
            _ => format!("TRUNCATE {table}"),
        }
    }
}
