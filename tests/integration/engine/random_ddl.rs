//! Random DDL among writes, stops and kills. `FRESHGATE_TEST_SEED` picks another run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::rig::Rig;
use crate::support::Sql;

const ROUNDS: usize = 14;

const SETUP: &str = "CREATE TYPE e AS ENUM ('l0', 'l1');
    CREATE TABLE t (id int PRIMARY KEY, n int, e e DEFAULT 'l0', c0 int, c1 int);
    CREATE TABLE p (LIKE t INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20);
    INSERT INTO t SELECT n, n, 'l1', n, n FROM generate_series(0, 39, 3) n; INSERT INTO p SELECT * FROM t WHERE id < 20";

/// Many are refused by the source as things stand, which does no harm.
const STATEMENTS: &[&str] = &[
    "UPDATE {t} SET n = n + 1",
    "UPDATE {t} SET {c} = '{k}' WHERE id % 3 = {k}",
    "UPDATE {t} SET {c} = NULL WHERE id % 4 = {k}",
    "UPDATE {t} SET e = '{l}' WHERE id % 4 = {k}",
    "INSERT INTO {t} (id, n) VALUES ({k}{j}, 0)",
    "DELETE FROM {t} WHERE id = {k}{j}",
    "ALTER TABLE {t} ADD {c} int",
    "ALTER TABLE {t} ADD {c} int NOT NULL DEFAULT {k}",
    "ALTER TABLE {t} ADD {c} int DEFAULT (random() * 100)::int",
    "ALTER TABLE {t} ADD {c} int GENERATED ALWAYS AS (id + {k}) STORED",
    "ALTER TABLE {t} DROP {c}",
    "ALTER TABLE {t} RENAME {c} TO c{j}",
    "ALTER TABLE {t} ALTER {c} TYPE int8",
    "ALTER TABLE {t} ALTER {c} TYPE text",
    "ALTER TABLE {t} ALTER {c} TYPE int USING id * {k}",
    "ALTER TABLE {t} ALTER {c} SET NOT NULL",
    "ALTER TABLE {t} ALTER {c} DROP NOT NULL",
    "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD CONSTRAINT {t}_pkey PRIMARY KEY (id)",
    "CREATE UNIQUE INDEX {t}_{k} ON {t} (id, {c})",
    "DROP INDEX {t}_{k}",
    "ALTER TYPE e ADD VALUE '{l}' BEFORE 'l{j}'",
    "ALTER TYPE e RENAME VALUE '{l}' TO 'l{j}'",
    "CREATE TABLE p{k} PARTITION OF p FOR VALUES FROM ({k}0) TO ({k}9 + 1)",
    "ALTER TABLE p DETACH PARTITION p{k}",
    "ALTER TABLE p ATTACH PARTITION p{k} FOR VALUES FROM ({k}0) TO ({k}9 + 1)",
    "DO $$ BEGIN IF (SELECT relispartition FROM pg_class WHERE relname = 'p{k}') THEN DROP TABLE p{k}; END IF; END $$",
    "TRUNCATE p{k}",
    "CLUSTER t USING t_pkey",
];

fn statement(rng: &mut StdRng) -> String {
    let text = STATEMENTS.choose(rng).unwrap().replace("{t}", ["t", "p"].choose(rng).unwrap());
    let mut number = |prefix: &str| format!("{prefix}{}", rng.random_range(0..4));
    let text = text.replace("{c}", &number("c")).replace("{l}", &number("l"));
    text.replace("{k}", &number("")).replace("{j}", &number(""))
}

#[tokio::test]
async fn source_and_target_agree_after_random_ddl() {
    let seed = std::env::var("FRESHGATE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (rng, mut rig) = (&mut StdRng::seed_from_u64(seed), Rig::start(SETUP).await);
    for _ in 0..ROUNDS {
        let fault = rng.random_range(0..6);
        match fault {
            0 => rig.freshgate.kill().await,
            1 => rig.console.run("STOP SYNC").await,
            _ => {}
        }
        for _ in 0..rng.random_range(4..24) {
            let several: Vec<_> = (0..rng.random_range(1..3)).map(|_| statement(rng)).collect();
            if rig.source.batch_execute(&several.join("; ")).await.is_ok() {
                println!("{};", several.join("; "));
            }
        }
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
        for table in ["t", "p"] {
            rig.assert_same_answer(&format!("SELECT *, rank() OVER (ORDER BY e) FROM {table}"))
                .await;
        }
    }
}
