//! An application runs the same random migrations and writes on two databases, of which we
//! synchronize one, and gets the same answers. `FRESHGATE_TEST_SEED` picks another run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::engine::rig::{Rig, until_value};
use crate::support::{Pair, Sql, connect, eventually};

const ROUNDS: usize = 4;
const STATEMENTS_IN_A_ROUND: usize = 40;
const TABLES: [&str; 4] = ["plain", "audited", "coded", "part"];

const SCHEMA: &str =
    "CREATE TABLE plain (id int CONSTRAINT plain_key PRIMARY KEY, n int NOT NULL, c int);
    CREATE TABLE audited (id int CONSTRAINT audited_key PRIMARY KEY, n int NOT NULL, c int);
    CREATE TABLE coded (id int NOT NULL CONSTRAINT coded_key UNIQUE, n int NOT NULL, c int);
    CREATE TABLE parted (id int, n int NOT NULL) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF parted (id NOT NULL, CONSTRAINT part_key UNIQUE (id)) DEFAULT";
const PUBLICATION: &str = "CREATE PUBLICATION theirs WITH (publish_via_partition_root)";

/// Makes a table fit to be synchronized again.
const MENDING: &str = "ALTER TABLE {t} SET LOGGED; ALTER TABLE {t} DROP IF EXISTS c;
    ALTER TABLE {t} DROP CONSTRAINT IF EXISTS {t}_key, ADD CONSTRAINT {t}_key PRIMARY KEY (id)";

/// Many are refused as things stand, or by PostgreSQL 15. Then the refusals must agree.
const MIGRATIONS: &[&str] = &[
    "ALTER TABLE {t} DROP CONSTRAINT {t}_key",
    "ALTER TABLE {t} DROP CONSTRAINT IF EXISTS {t}_key, ADD CONSTRAINT {t}_key PRIMARY KEY (id)",
    "ALTER TABLE {t} DROP CONSTRAINT IF EXISTS {t}_key, ADD CONSTRAINT {t}_key PRIMARY KEY (id) DEFERRABLE",
    "ALTER TABLE {t} DROP CONSTRAINT IF EXISTS {t}_key, ADD CONSTRAINT {t}_key UNIQUE (id)",
    "ALTER TABLE {t} ALTER id DROP NOT NULL",
    "ALTER TABLE {t} ALTER id SET NOT NULL",
    "ALTER TABLE {t} ALTER id TYPE int8",
    "ALTER TABLE {t} ALTER id TYPE int USING id + 0",
    "ALTER TABLE {t} DROP c",
    "ALTER TABLE {t} ADD c int DEFAULT {k}",
    "ALTER TABLE {t} DROP IF EXISTS c, ADD c int GENERATED ALWAYS AS (n + {k}) STORED",
    "ALTER TABLE {t} DROP IF EXISTS c, ADD c int GENERATED ALWAYS AS (n + {k}) VIRTUAL",
    "ALTER TABLE {t} ALTER c SET EXPRESSION AS (n * {k})",
    "ALTER TABLE {t} SET UNLOGGED",
    "ALTER TABLE {t} SET LOGGED",
    "DO $$ BEGIN ALTER TABLE {t} SET UNLOGGED; ALTER TABLE {t} SET LOGGED; END $$",
    "ALTER TABLE {t} REPLICA IDENTITY DEFAULT",
    "ALTER TABLE {t} REPLICA IDENTITY NOTHING",
    "ALTER TABLE {t} REPLICA IDENTITY USING INDEX {t}_key",
    "ALTER PUBLICATION theirs SET TABLE {t}",
    "ALTER PUBLICATION theirs SET TABLE {t} (id, n)",
    "ALTER PUBLICATION theirs SET TABLE {t} WHERE (id > {k})",
    "ALTER PUBLICATION theirs SET TABLE parted (id)",
    "ALTER PUBLICATION theirs DROP TABLE {t}",
    "TRUNCATE {t}",
];

const WRITES: &[&str] = &[
    "INSERT INTO {t} (id, n) SELECT coalesce(max(id), 0) + 1, {k} FROM {t} RETURNING *",
    "UPDATE {t} SET n = n + 1 RETURNING *",
    "DELETE FROM {t} WHERE id % 7 = {k} RETURNING *",
];

/// A table without a fitting replica identity refuses writes, and an index that is one refuses DDL.
/// The identity that we give the table may lift those refusals.
const ABOUT_IDENTITIES: [&str; 3] = ["55000", "42P10", "42P16"];

/// The sorted rows, or the SQLSTATE.
async fn answer(client: &Client, sql: &str) -> Result<Vec<String>, String> {
    let messages = client.simple_query(sql).await;
    let messages = messages.map_err(|error| error.code().unwrap().code().to_owned())?;
    let line = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            Some(format!("{:?}", Vec::from_iter((0..row.len()).map(|at| row.get(at)))))
        }
        SimpleQueryMessage::CommandComplete(count) => Some(count.to_string()),
        _ => None,
    };
    let mut lines: Vec<String> = messages.iter().filter_map(line).collect();
    lines.sort();
    Ok(lines)
}

async fn compare(without: &Client, with: &Client, sql: &str) {
    let expected = answer(without, sql).await;
    println!("{sql}; -- {:?}", expected.as_ref().err());
    match &expected {
        Err(code) if ABOUT_IDENTITIES.contains(&code.as_str()) => {
            with.run("BEGIN").await;
            let found = answer(with, sql).await;
            with.run("ROLLBACK").await;
            let is_alike = |code: &String| ABOUT_IDENTITIES.contains(&code.as_str());
            assert!(found.as_ref().err().is_none_or(is_alike), "{sql}: {found:?}");
        }
        _ => assert_eq!(answer(with, sql).await, expected, "{sql}"),
    }
}

#[tokio::test]
async fn the_source_answers_an_application_as_it_does_without_us() {
    let seed = std::env::var("FRESHGATE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (rng, pair) = (&mut StdRng::seed_from_u64(seed), Pair::start().await);
    let owner =
        "CREATE ROLE shop LOGIN; ALTER DATABASE app OWNER TO shop; CREATE DATABASE twin OWNER shop";
    pair.source.psql(owner).await.success();
    let with = connect(&pair.source.url_for("shop", "app")).await;
    let without = connect(&pair.source.url_for("shop", "twin")).await;
    compare(&without, &with, &format!("{SCHEMA}; {PUBLICATION}")).await;
    let rig = Rig::on(pair, "", |freshgate| freshgate.tables("plain,coded,parted")).await;
    rig.console.run("ADD TABLE audited WITH (history = 'audited_history')").await;
    rig.freshgate.wait_until_active().await;

    for _ in 0..ROUNDS {
        for _ in 0..STATEMENTS_IN_A_ROUND {
            let (table, k) = (TABLES.choose(rng).unwrap(), rng.random_range(0..7).to_string());
            for statement in [MIGRATIONS.choose(rng).unwrap(), WRITES.choose(rng).unwrap()] {
                compare(&without, &with, &statement.replace("{t}", table).replace("{k}", &k)).await;
            }
        }
        // A waiting read gives the source's rows, or a refusal.
        for table in TABLES {
            let query = format!("SELECT id, n FROM {table}");
            match answer(&rig.reader, &query).await {
                Err(code) => assert_eq!(code, "55W02", "{table}"),
                found => assert_eq!(found, answer(&with, &query).await, "{table}"),
            }
        }
        compare(&without, &with, &format!("DROP PUBLICATION theirs; {PUBLICATION}")).await;
        for table in TABLES {
            compare(&without, &with, &MENDING.replace("{t}", table)).await;
        }
        eventually("the tables follow again", async || {
            let problems = rig.console.records("SHOW PROBLEMS").await;
            let of_tables = problems.iter().filter(|problem| problem.get("table").is_some());
            let remedies = of_tables.map(|problem| problem.get("remedy").unwrap());
            // An index may be missed for a moment, and its remedy is no console command.
            for remedy in remedies.filter(|remedy| !remedy.starts_with("On the target")) {
                rig.console.run(remedy).await;
            }
            answer(&rig.reader, &format!("SELECT FROM {} LIMIT 0", TABLES.join(", "))).await.is_ok()
        })
        .await;
    }
}

#[tokio::test]
async fn a_table_that_is_being_published_can_be_made_unlogged() {
    let setup = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)";
    let rig = Rig::on(Pair::start().await, setup, |freshgate| freshgate.tables("a")).await;
    rig.freshgate.wait_until_active().await;
    let ours =
        rig.source.value("SELECT pubname FROM pg_publication_tables WHERE tablename = 'a'").await;
    let (publisher, application) =
        (rig.pair.source.connect().await, rig.pair.source.connect().await);
    publisher.run(&format!("BEGIN; ALTER PUBLICATION {ours} ADD TABLE b")).await;
    let commit = async {
        let waiting =
            "SELECT count(*) FROM pg_locks WHERE relation = 'b'::regclass AND NOT granted";
        until_value(&rig.source, waiting, "1").await;
        publisher.run("COMMIT").await;
    };
    let (outcome, ()) = tokio::join!(answer(&application, "ALTER TABLE b SET UNLOGGED"), commit);
    assert_eq!(outcome, Ok(vec!["0".into()]));
}
