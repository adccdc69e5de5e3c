//! Random DDL among writes, open transactions, stops and kills. `FRESHGATE_TEST_SEED` picks another run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;

use super::rig::Rig;
use crate::support::{Cluster, ClusterBuilder, Pair, Sql};

const ROUNDS: usize = 14;
const ICU: [&str; 2] = ["provider = icu, locale = 'en'", "provider = icu, locale = 'sv'"];

const SETUP: &str = "CREATE TYPE e AS ENUM ('l0', 'l1'); CREATE TYPE pair AS (c0 int, c1 int);
    CREATE DOMAIN d AS int CONSTRAINT small CHECK (VALUE < 100); CREATE COLLATION co ({one});
    CREATE TABLE t (id int PRIMARY KEY, n int, e e DEFAULT 'l0', c0 int, c1 int, pair pair DEFAULT '(1,2)');
    CREATE TABLE p (LIKE t INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20);
    CREATE TABLE a (LIKE t INCLUDING ALL); CREATE TABLE b (id int PRIMARY KEY, n int, e e, c2 int);
    CREATE TABLE k0 (PRIMARY KEY (id)) INHERITS (a, b); CREATE TABLE k1 (PRIMARY KEY (id)) INHERITS (a);
    INSERT INTO t SELECT n, n, 'l1', n, n FROM generate_series(0, 39, 3) n; INSERT INTO p SELECT * FROM t WHERE id < 20;
    INSERT INTO k0 SELECT * FROM t WHERE id < 10; INSERT INTO k1 SELECT * FROM t WHERE id > 30; INSERT INTO b VALUES (1, 1)";

// Many of these are refused by the source as things stand, which does no harm.
const WRITES: &[&str] = &[
    "UPDATE {t} SET n = n + 1",
    "UPDATE {t} SET {c} = '{k}' WHERE id % 3 = {k}",
    "UPDATE {t} SET {c} = '{k}{j}0' WHERE id % 3 = {k}",
    "UPDATE {t} SET {c} = (ARRAY['z', 'ä', 'Z'])[id % 3 + 1]",
    "UPDATE {t} SET {c} = NULL WHERE id % 4 = {k}",
    "UPDATE {t} SET e = '{l}' WHERE id % 4 = {k}",
    "UPDATE {t} SET pair.{c} = {k} WHERE id % 2 = 0",
    "INSERT INTO {t} (id, n) VALUES ({k}{j}, 0)",
    "INSERT INTO k{k} (id, n) VALUES ({j}{k}, 0)",
    "DELETE FROM {t} WHERE id = {k}{j}",
];

const COLUMNS: &[&str] = &[
    "ALTER TABLE {t} ADD {c} int",
    "ALTER TABLE {t} ADD {c} int NOT NULL DEFAULT {k}",
    "ALTER TABLE {t} ADD {c} int DEFAULT (random() * 100)::int",
    "ALTER TABLE t ADD {c} int GENERATED ALWAYS AS (id + {k}) STORED",
    "ALTER TABLE {t} ADD g{t} int GENERATED ALWAYS AS (id + {k}) STORED",
    "ALTER TABLE {t} DROP g{t}",
    "ALTER TABLE {t} ADD {c} d DEFAULT {k}",
    "ALTER TABLE {t} ADD {c} text COLLATE co",
    "ALTER TABLE {t} DROP {c}",
    "ALTER TABLE {t} RENAME {c} TO c{j}",
    "ALTER TABLE {t} ALTER {c} TYPE int8",
    "ALTER TABLE {t} ALTER {c} TYPE text",
    "ALTER TABLE {t} ALTER {c} TYPE text COLLATE co",
    "ALTER TABLE {t} ALTER {c} TYPE int USING id * {k}",
    "ALTER TABLE {t} ALTER {c} SET NOT NULL",
    "ALTER TABLE {t} ALTER {c} DROP NOT NULL",
    "ALTER TABLE p DROP CONSTRAINT p_pkey, ADD CONSTRAINT p_pkey PRIMARY KEY (id)",
    "CREATE UNIQUE INDEX {t}_{k} ON {t} (id, {c})",
    "DROP INDEX {t}_{k}",
    "CLUSTER t USING t_pkey",
];

const TYPES: &[&str] = &[
    "ALTER TYPE e ADD VALUE '{l}' BEFORE 'l{j}'",
    "ALTER TYPE e RENAME VALUE '{l}' TO 'l{j}'",
    "ALTER TYPE pair ADD ATTRIBUTE {c} int",
    "ALTER TYPE pair DROP ATTRIBUTE c{j}, ADD ATTRIBUTE {c} int",
    "ALTER TYPE pair RENAME ATTRIBUTE {c} TO c{j}",
    "ALTER DOMAIN d DROP CONSTRAINT small",
    "ALTER DOMAIN d ADD CONSTRAINT small CHECK (VALUE < 100)",
    "DROP DOMAIN d CASCADE; CREATE DOMAIN d AS numeric(9, {k})",
    "DROP COLLATION co CASCADE; CREATE COLLATION co ({another})",
    "DROP COLLATION co CASCADE; CREATE COLLATION co ({one})",
];

const FAMILIES: &[&str] = &[
    "CREATE TABLE p{k} PARTITION OF p FOR VALUES FROM ({k}0) TO ({k}9 + 1)",
    "ALTER TABLE p DETACH PARTITION p{k}",
    "ALTER TABLE p ATTACH PARTITION p{k} FOR VALUES FROM ({k}0) TO ({k}9 + 1)",
    "DROP TABLE p{k}",
    "TRUNCATE p{k}",
    "CREATE TABLE k{k} (PRIMARY KEY (id)) INHERITS (a)",
    "CREATE TABLE k{k} (own int, PRIMARY KEY (id)) INHERITS (b, a)",
    "ALTER TABLE k{k} NO INHERIT {t}",
    "ALTER TABLE k{k} INHERIT a",
    "DROP TABLE k{k}",
];

const DROPS: &[&str] = &[
    "DROP TABLE t",
    "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, {c} int, e e, n int); INSERT INTO t VALUES ({k})",
    "CREATE TABLE staged (LIKE t INCLUDING ALL); INSERT INTO staged (id, n) VALUES ({k}, {j})",
    "CREATE TABLE staged (id int PRIMARY KEY, n int, e e, pair pair); INSERT INTO staged VALUES ({k}, {j})",
    "DROP TABLE t; ALTER TABLE staged RENAME TO t",
    "ALTER TABLE t RENAME TO old; ALTER TABLE staged RENAME TO t",
    "DROP TABLE old",
    "ALTER TABLE t RENAME TO x; ALTER TABLE staged RENAME TO t; ALTER TABLE x RENAME TO staged",
    "DROP TABLE p; CREATE TABLE p (n int, id int PRIMARY KEY, e e) PARTITION BY RANGE (id);
        CREATE TABLE p{k} PARTITION OF p FOR VALUES FROM ({k}0) TO ({k}9 + 1); INSERT INTO p VALUES (0, {k}0)",
];

const TABLES: [&str; 14] =
    ["t", "p", "a", "b", "staged", "old", "p0", "p1", "p2", "p3", "k0", "k1", "k2", "k3"];

const COLUMN_LIST: &str = "SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation, attgenerated
    FROM pg_attribute WHERE attrelid = '{t}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

fn statement(rng: &mut StdRng, kinds: &[&[&str]]) -> String {
    let text = kinds.choose(rng).unwrap().choose(rng).unwrap();
    let text = text.replace("{t}", TABLES[..4].choose(rng).unwrap());
    let mut number = |prefix: &str| format!("{prefix}{}", rng.random_range(0..4));
    let text = text.replace("{c}", &number("c")).replace("{l}", &number("l"));
    text.replace("{k}", &number("")).replace("{j}", &number(""))
}

async fn attempt(client: &Client, who: &str, sql: &str) -> bool {
    let worked = client.batch_execute(sql).await.is_ok();
    if worked {
        println!("{who}{sql};");
    }
    worked
}

async fn assert_agree(rig: &Rig, table: &str) {
    if rig.source.value(&format!("SELECT to_regclass('{table}')")).await.is_empty() {
        let error = rig.reader.error(&format!("TABLE {table}")).await;
        assert!(["42P01", "55W02"].contains(&error.code().code()), "{table}: {error:?}");
        return;
    }
    let list = COLUMN_LIST.replace("{t}", table);
    let columns = rig.source.rows(&list).await;
    let ranks = columns.iter().map(|column| format!(", rank() OVER (ORDER BY {})", column[0]));
    rig.assert_same_answer(&format!("SELECT *{} FROM {table}", ranks.collect::<String>())).await;
    assert_eq!(rig.target.rows(&list).await, columns, "{table}");
}

async fn run(source: ClusterBuilder, [one, another]: [&str; 2], default_seed: u64, config: &str) {
    let localize = |sql: &str| sql.replace("{one}", one).replace("{another}", another);
    let seed =
        std::env::var("FRESHGATE_TEST_SEED").map_or(default_seed, |seed| seed.parse().unwrap());
    let (rng, pair) =
        (&mut StdRng::seed_from_u64(seed), Pair::start_with(source, Cluster::builder()).await);
    let mut rig = Rig::on(pair, &localize(SETUP), |it| it.tables("public.*").config(config)).await;
    let (writer, migrator) = (rig.pair.source.connect().await, rig.pair.source.connect().await);
    for client in [&writer, &migrator] {
        client.run("SET lock_timeout = '30ms'").await;
    }
    for _ in 0..ROUNDS {
        let fault = rng.random_range(0..6);
        match fault {
            0 => rig.freshgate.kill().await,
            1 => rig.console.run("STOP SYNC").await,
            _ => {}
        }
        for _ in 0..rng.random_range(4..30) {
            if rng.random_bool(0.15) {
                let write = statement(rng, &[WRITES]);
                if !attempt(&writer, "/* open */ ", &format!("COMMIT; BEGIN; {write}")).await {
                    writer.run("ROLLBACK").await;
                }
            }
            let kinds = [WRITES, WRITES, COLUMNS, COLUMNS, TYPES, FAMILIES, DROPS];
            let several =
                Vec::from_iter((0..rng.random_range(1..3)).map(|_| statement(rng, &kinds)));
            attempt(&migrator, "", &localize(&several.join("; "))).await;
        }
        attempt(&writer, "/* open */ ", "COMMIT").await;
        println!("-- seed {seed}, fault {fault}");
        if fault == 2 {
            rig.freshgate.kill().await;
        }
        match fault {
            0 | 2 => {
                rig.freshgate.start_again().await;
                rig.reconnect().await;
            }
            1 => rig.console.run("START SYNC").await,
            _ => {}
        }
        for table in TABLES {
            assert_agree(&rig, table).await;
        }
        assert_eq!(rig.freshgate.metric("freshgate_sync_restarts_total").await, 0.0);
    }
}

#[tokio::test]
async fn source_and_target_agree_after_random_ddl() {
    run(Cluster::builder(), ICU, 1, "").await;
}

#[tokio::test]
async fn they_also_agree_without_event_triggers() {
    run(Cluster::builder(), ICU, 3, "[sync]\ninstall_triggers = false").await;
}

#[tokio::test]
async fn they_also_agree_when_the_source_is_an_old_minor_release() {
    // That build has no ICU.
    run(Cluster::builder().old_minor(), ["locale = 'C'", "locale = 'POSIX'"], 2, "").await;
}
