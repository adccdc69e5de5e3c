//! Random DDL on views, functions, access rules and the tables under them. `FRESHGATE_TEST_SEED` picks
//! another run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::oracle::{Oracle, errors, until_settled};
use crate::support::Sql;

const ROUNDS: usize = 25;

const SETUP: &str = "CREATE TYPE e AS ENUM ('l0', 'l1');
    CREATE TABLE t0 (id int PRIMARY KEY, c0 int, c1 int, e e DEFAULT 'l1'); INSERT INTO t0 SELECT n, n % 3, n % 2 FROM generate_series(1, 6) n;
    CREATE TABLE t1 (LIKE t0 INCLUDING ALL); INSERT INTO t1 SELECT id + 2, c1, c0 FROM t0;
    CREATE FUNCTION f0(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1;
    CREATE VIEW v0 AS SELECT id, c0 FROM t0; GRANT SELECT ON t0, t1, v0 TO tenants, clerk";

// Many of these are refused by the source as things stand, which does no harm.
const STEPS: &[&str] = &[
    "CREATE OR REPLACE VIEW {v} AS SELECT id, {c} AS c0 FROM {r} WHERE id <> {k}",
    "CREATE OR REPLACE VIEW {v} AS SELECT id, {f}(id) AS c0 FROM {r}",
    "CREATE VIEW {v} AS SELECT a.id, b.{c} AS c0, e FROM {t} a JOIN {r} b USING (id) WHERE e <> 'l{k}'; GRANT SELECT ON {v} TO PUBLIC",
    "CREATE VIEW {v} AS SELECT id, count(*) AS c0, {c} AS c1 FROM {t} GROUP BY id; GRANT SELECT ON {v} TO {role}",
    "DROP VIEW {v} CASCADE",
    "ALTER VIEW {v} RENAME TO v{j}",
    "ALTER VIEW {v} RENAME c0 TO c{j}",
    "ALTER VIEW {v} SET (security_invoker)",
    "ALTER VIEW {v} RESET (security_invoker)",
    "ALTER TABLE {r} OWNER TO {role}",
    "CREATE MATERIALIZED VIEW m{k} AS SELECT id, {c} AS c0 FROM {r}; GRANT SELECT ON m{k} TO PUBLIC",
    "REFRESH MATERIALIZED VIEW m{k}",
    "DROP MATERIALIZED VIEW m{k} CASCADE",
    "CREATE OR REPLACE FUNCTION {f}(int) RETURNS int STABLE LANGUAGE sql RETURN $1 + {k}",
    "CREATE OR REPLACE FUNCTION {f}(int) RETURNS int STABLE SECURITY DEFINER BEGIN ATOMIC SELECT max({c}::int) + $1 FROM {t}; END",
    "CREATE OR REPLACE FUNCTION {f}(int) RETURNS int STABLE SECURITY DEFINER LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM public.{t}); END'",
    "ALTER FUNCTION {f} RENAME TO f{j}",
    "DROP FUNCTION {f} CASCADE",
    "REVOKE EXECUTE ON FUNCTION {f} FROM PUBLIC",
    "GRANT EXECUTE ON FUNCTION {f} TO {role}",
    "GRANT SELECT ON {r} TO {role}",
    "GRANT SELECT (id, {c}) ON {r} TO {role} WITH GRANT OPTION",
    "REVOKE SELECT ON {r} FROM {role} CASCADE",
    "ALTER TABLE {t} ENABLE ROW LEVEL SECURITY; CREATE POLICY p{k} ON {t} USING ({c}::int <> {j})",
    "CREATE POLICY p{k} ON {t} AS RESTRICTIVE TO {role} USING ({f}(id) % 2 = 0)",
    "ALTER POLICY p{k} ON {t} TO {role} USING (id IN (SELECT id FROM {r}))",
    "DROP POLICY p{k} ON {t}",
    "ALTER TABLE {t} DISABLE ROW LEVEL SECURITY",
    "ALTER TABLE {t} ADD {c} int DEFAULT {k}",
    "ALTER TABLE {t} DROP {c} CASCADE",
    "ALTER TABLE {t} RENAME {c} TO c{j}",
    "DROP VIEW IF EXISTS v0, v1, v2 CASCADE; ALTER TABLE {t} ALTER {c} TYPE int8; CREATE VIEW v0 AS SELECT id, {c} AS c0 FROM {t}",
    "DROP VIEW IF EXISTS v0, v1, v2 CASCADE; ALTER TABLE {t} ALTER {c} TYPE int USING id * {k}; CREATE VIEW v1 AS TABLE {t}",
    "ALTER TABLE t0 RENAME TO x; ALTER TABLE t1 RENAME TO t0; ALTER TABLE x RENAME TO t1",
    "CREATE TABLE {t} (id int PRIMARY KEY, c0 int, c1 int, e e DEFAULT 'l0'); INSERT INTO {t} VALUES (3, 1, 2), (4, 0, 0); GRANT SELECT ON {t} TO {role}",
    "DROP TABLE t2 CASCADE",
    "ALTER TYPE e RENAME VALUE 'l{k}' TO 'l{j}'",
    "UPDATE {t} SET {c} = id % 3 + {k}",
    "INSERT INTO {t} (id) VALUES (1{k}{j})",
    "DELETE FROM {t} WHERE id = {k} + 3",
];

fn pick(random: &mut StdRng) -> String {
    let mut step = (*STEPS.choose(random).unwrap()).to_owned();
    let relation =
        format!("{}{}", ["t", "t", "v", "m"].choose(random).unwrap(), random.random_range(0..3));
    step = step
        .replace("{r}", &relation)
        .replace("{role}", ["ann", "bob", "clerk", "tenants", "app"].choose(random).unwrap());
    for (hole, prefix) in
        [("{v}", "v"), ("{t}", "t"), ("{f}", "f"), ("{c}", "c"), ("{k}", ""), ("{j}", "")]
    {
        step = step.replace(hole, &format!("{prefix}{}", random.random_range(0..3)));
    }
    step
}

async fn run(mut shop: Oracle, default_seed: u64) {
    let seed =
        std::env::var("FRESHGATE_TEST_SEED").map_or(default_seed, |seed| seed.parse().unwrap());
    let (mut random, mut steps) = (StdRng::seed_from_u64(seed), format!("seed {seed}"));
    let names = Vec::from_iter(
        ["t", "v", "m"].iter().flat_map(|kind| (0..3).map(move |n| format!("public.{kind}{n}"))),
    );
    shop.migrate(SETUP).await;
    // The cloud's administrator has to have the rights of every owner.
    shop.source.run("DO $$ BEGIN GRANT ann, bob, clerk, tenants TO admin; EXCEPTION WHEN undefined_object THEN END $$").await;
    for round in 0..ROUNDS {
        let is_down = round % 8 == 7;
        if is_down {
            shop.freshgate.kill().await;
        }
        let mut done = 0;
        for _ in 0..100 {
            let step = pick(&mut random);
            let as_owner = if step.starts_with("CREATE") { "SET LOCAL ROLE app;" } else { "" };
            if shop.source.batch_execute(&format!("{as_owner} {step}")).await.is_ok() {
                steps += &format!("\n{step};");
                done += 1;
            }
            if done > round % 5 {
                break;
            }
        }
        if is_down {
            shop.freshgate.start_again().await;
            shop.reconnect().await;
            shop.log_in().await;
        }
        // In another order each time, since the first read gives all later ones time.
        let first = names.choose(&mut random).unwrap();
        for name in [first].into_iter().chain(&names) {
            shop.assert_same_for_all(&format!("TABLE {name}"), &steps).await;
        }
        shop.assert_same_for_all(&format!("SELECT f{}(1)", round % 3), &steps).await;
        steps += "\n-- compared";
    }
    shop.assert_all_same(&names, &steps).await;
    until_settled(&shop).await;
    assert_eq!(errors(&shop).await, [""; 0], "{steps}");
}

#[tokio::test]
async fn every_role_gets_the_sources_rows_or_its_error() {
    run(Oracle::start().await, 1).await;
}

#[tokio::test]
async fn so_it_does_without_event_triggers_or_a_superuser() {
    run(Oracle::start_in_the_cloud().await, 2).await;
}
