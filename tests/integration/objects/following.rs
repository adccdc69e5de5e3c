//! Objects are copied at the start, and followed under the guarantee.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::SHOP;
use super::oracle::{Oracle, answer, errors, full, reader, start, until_settled};
use crate::engine::rig::{Rig, until_value, until_waiting_in};
use crate::support::{Sql, eventually};

/// Each step, and the read that has to show it at once.
const MIGRATIONS: &[(&str, &str)] = &[
    ("CREATE OR REPLACE VIEW report.constant AS SELECT 2 AS one, 3 AS two", "TABLE report.constant"),
    ("CREATE OR REPLACE FUNCTION near(numeric, numeric) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN false", "SELECT 5 ~= 6"),
    ("ALTER POLICY own ON orders USING (tenant <> current_user)", "TABLE orders"),
    ("REVOKE SELECT ON orders FROM tenants", "TABLE orders"),
    ("GRANT SELECT (id, tenant, total, stage) ON orders TO tenants", "TABLE report.visible"),
    ("REVOKE EXECUTE ON FUNCTION report.revenue FROM clerk", "SELECT report.revenue()"),
    ("CREATE FUNCTION brand_new() RETURNS int IMMUTABLE LANGUAGE sql RETURN 7", "SELECT brand_new()"),
    ("DROP FUNCTION brand_new", "SELECT brand_new()"),
    ("ALTER VIEW report.visible RESET (security_invoker)", "TABLE report.visible"),
    ("COMMENT ON VIEW totals IS NULL", "SELECT obj_description('public.totals'::regclass)"),
    ("ALTER TYPE report.span RENAME ATTRIBUTE most TO top", "SELECT * FROM report.span()"),
    ("ALTER TEXT SEARCH CONFIGURATION plain ALTER MAPPING FOR asciiword WITH simple", "TABLE report.found"),
    (
        "DROP VIEW totals, report.others CASCADE; ALTER TABLE customers ALTER name TYPE varchar(9) USING name || '!', DROP card CASCADE;
        CREATE VIEW totals AS SELECT name FROM customers; GRANT SELECT ON totals TO ann",
        "TABLE totals",
    ),
    ("ALTER TABLE orders RENAME tenant TO owner", "SELECT id, owner FROM orders"),
    (
        "DROP POLICY own ON orders; DROP MATERIALIZED VIEW report.counts; ALTER TABLE orders ALTER owner TYPE name;
        CREATE POLICY own ON orders USING (owner = current_user)",
        "SELECT id FROM orders",
    ),
    (
        "ALTER TABLE orders ADD secret bool; UPDATE orders SET secret = id < 5;
        CREATE POLICY hide ON orders AS RESTRICTIVE USING (secret IS NOT TRUE)",
        "SELECT id FROM orders",
    ),
    (
        "CREATE TABLE notes (id int PRIMARY KEY, said text GENERATED ALWAYS AS (tag(id::text)) STORED); INSERT INTO notes VALUES (1);
        CREATE OR REPLACE VIEW report.constant AS SELECT id AS one, 3 AS two, said FROM notes",
        "TABLE report.constant",
    ),
    ("ALTER FUNCTION tag RENAME TO old_tag; CREATE FUNCTION tag(text) RETURNS text LANGUAGE sql RETURN 'new'", "SELECT tag('X'), old_tag('X')"),
    ("ALTER VIEW report.found RENAME TO x; ALTER VIEW report.constant RENAME TO found; ALTER VIEW report.x RENAME TO constant", "TABLE report.found"),
    ("DROP TABLE notes CASCADE", "TABLE notes"),
    ("DROP TABLE events CASCADE; CREATE TABLE events (id int PRIMARY KEY); INSERT INTO events VALUES (9); GRANT SELECT ON events TO clerk", "TABLE events"),
    ("REVOKE USAGE ON SCHEMA report FROM tenants", "TABLE report.visible"),
    ("DROP SCHEMA report CASCADE", "TABLE report.visible"),
];

async fn follow_the_migrations(shop: &Oracle) {
    shop.assert_all_same(&[], "the start").await;
    assert_eq!(errors(shop).await, [""; 0]);
    for (ddl, read) in MIGRATIONS {
        shop.migrate(ddl).await;
        shop.assert_same_for_all(read, ddl).await;
        shop.assert_all_same(&[], ddl).await;
    }
    until_settled(shop).await;
    assert_eq!(errors(shop).await, [""; 0]);
    until_value(&shop.target, "SELECT to_regnamespace('report') IS NULL", "t").await;
}

#[tokio::test]
async fn every_role_gets_the_sources_answers_after_each_migration() {
    follow_the_migrations(&Oracle::start().await).await;
}

#[tokio::test]
async fn so_it_does_with_only_a_managed_services_rights() {
    let shop = Oracle::start_in_the_cloud().await;
    assert_eq!(shop.source.value("SELECT count(*) FROM pg_event_trigger").await, "0");
    follow_the_migrations(&shop).await;
}

#[tokio::test]
async fn a_read_waits_for_ddl_that_no_pass_has_seen() {
    let mut rig =
        start("CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS SELECT 1 AS n").await;
    rig.freshgate.stop().await;
    rig.freshgate.set_env("FAILPOINTS", "objects-before-pass=sleep(300)");
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    for n in 2..5 {
        rig.source.run(&format!("CREATE OR REPLACE VIEW v AS SELECT {n} AS n")).await;
        assert_eq!(rig.reader.value("TABLE v").await, n.to_string());
    }
}

#[tokio::test]
async fn a_blocked_view_delays_only_its_own_readers_on_every_node() {
    let rig = start("CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS SELECT 1 AS n; CREATE VIEW w AS TABLE t").await;
    let follower = full(rig.pair.freshgate().tables("public.*")).start().await;
    let report = rig.pair.target.connect().await;
    report.run("BEGIN; TABLE v").await;
    rig.source.run("CREATE OR REPLACE VIEW v AS SELECT 2 AS n; INSERT INTO t VALUES (1)").await;
    for node in [&rig.freshgate, &follower] {
        assert_eq!(node.waiting_client(30).await.value("TABLE w").await, "1");
        let error = node.waiting_client(0.5).await.error("TABLE v").await;
        assert_eq!(error.code().code(), "57W01");
        assert!(error.detail().unwrap().contains("public.v"), "{error:?}");
    }
    report.run("COMMIT").await;
    assert_eq!(follower.waiting_client(30).await.value("TABLE v").await, "2");
}

#[tokio::test]
async fn no_reader_finds_a_view_missing_while_its_table_is_altered() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1);
        CREATE VIEW v AS SELECT id, n FROM t; CREATE VIEW ids AS SELECT id FROM t; CREATE VIEW above AS TABLE ids",
    )
    .await;
    let (plain, is_done) = (rig.freshgate.connect().await, AtomicBool::new(false));
    let migrating = async {
        for kind in ["int8", "numeric", "int USING n + 1", "text"] {
            rig.source.run(&format!("DROP VIEW v; ALTER TABLE t ALTER n TYPE {kind}; CREATE VIEW v AS SELECT id, n FROM t")).await;
            rig.assert_same_answer("SELECT *, pg_typeof(n) FROM v").await;
        }
        is_done.store(true, SeqCst);
    };
    let reading = async {
        while !is_done.load(SeqCst) {
            for view in ["v", "above"] {
                let found = answer(&plain, &format!("TABLE {view}")).await;
                assert!(found.as_ref().is_ok_and(|rows| rows.len() == 1), "{view}: {found:?}");
            }
        }
    };
    tokio::join!(migrating, reading);
}

#[tokio::test]
async fn a_view_that_is_renamed_while_a_load_waits_to_drop_it_fails_no_table() {
    let view = "CREATE VIEW v AS TABLE t";
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)";
    let rig = start(&format!("{setup}; {view}")).await;
    let renamer = rig.pair.target.connect().await;
    renamer.run("BEGIN; ALTER VIEW v RENAME TO w").await;
    rig.source
        .run(&format!("DROP VIEW v; ALTER TABLE t ALTER n TYPE int8 USING n + 1; {view}"))
        .await;
    let dropping = "SELECT count(*) FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND query ~ 'DROP VIEW' AND application_name ~ 'load'";
    until_value(&rig.target, dropping, "1").await;
    renamer.run("COMMIT").await;
    rig.assert_same("v").await;
}

#[tokio::test]
async fn a_view_that_is_renamed_while_it_is_being_replaced_stays_ours() {
    let rig = start("CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS TABLE t").await;
    until_settled(&rig).await;
    let renamer = rig.pair.target.connect().await;
    renamer.run("BEGIN; ALTER VIEW v RENAME TO w").await;
    rig.source.run("CREATE OR REPLACE VIEW v AS SELECT id FROM t WHERE id > 0").await;
    // The rename commits from within the server, so that it is in time for the lock's timeout.
    renamer.run(&format!("{}; COMMIT", until_waiting_in("CREATE OR REPLACE VIEW"))).await;
    rig.assert_same("v").await;
    assert_eq!(rig.target.value("SELECT to_regclass('w') IS NULL").await, "t");
}

#[tokio::test]
async fn a_view_that_goes_just_after_it_was_in_the_way_stops_no_change() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, s varchar(5)); CREATE VIEW v AS TABLE t";
    let rig = start(&format!("{setup}; INSERT INTO t VALUES (1, 'a')")).await;
    until_settled(&rig).await;
    let (dropper, loaded) = (rig.pair.target.connect().await, rig.loaded_rows().await);
    let reader = rig.pair.target.connect().await;
    reader.run("BEGIN; TABLE t").await;
    rig.source.run("DROP VIEW v; ALTER TABLE t ALTER s TYPE text; CREATE VIEW v AS TABLE t").await;
    dropper.run(&until_waiting_in("ALTER TABLE")).await;
    dropper.run("BEGIN; LOCK freshgate.sync_objects; DROP VIEW v").await;
    reader.run("COMMIT").await;
    dropper.run(&format!("{}; COMMIT", until_waiting_in("^-- The statements that drop"))).await;
    rig.source.run("INSERT INTO t VALUES (2, 'abcdefghi')").await;
    rig.assert_same("v").await;
    assert_eq!(rig.loaded_rows().await, loaded);
}

#[tokio::test]
async fn an_instance_turns_it_on_without_a_reload_and_gets_its_missing_indexes() {
    let without_column = SHOP.replace(", label text GENERATED ALWAYS AS (tag(card)) STORED", "");
    let mut rig = Rig::start_with(&without_column, |it| it.config("tableless_delay = false")).await;
    let indexes = "SELECT count(*) FROM pg_indexes WHERE indexname = 'customers_tag'";
    assert_eq!(rig.target.value(indexes).await, "0");
    assert_eq!(rig.console.lines("SHOW OBJECTS").await, [""; 0]);
    rig.freshgate.stop().await;
    rig.freshgate.set_env("FRESHGATE_SCHEMA", "full");
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    let shop = Oracle::of(rig).await;
    shop.migrate("INSERT INTO customers VALUES (3, 'New', 'C3')").await;
    shop.assert_all_same(&[], "it was turned on").await;
    until_value(&shop.target, indexes, "1").await;
    shop.migrate("INSERT INTO customers VALUES (4, 'Newer', 'D4')").await;
    shop.assert_same("customers").await;
    assert_eq!(shop.loaded_rows().await, 0.0);
}

#[tokio::test]
async fn what_changes_while_it_is_stopped_or_on_the_target_is_put_right() {
    let mut shop = Oracle::start().await;
    shop.console.run("STOP SYNC").await;
    shop.migrate("CREATE OR REPLACE VIEW report.constant AS SELECT 2 AS one").await;
    shop.assert_refused("report.constant", "55W01").await;
    assert_eq!(shop.target.value("TABLE report.constant").await, "1");
    shop.console.run("START SYNC").await;
    shop.assert_all_same(&[], "START SYNC").await;

    shop.freshgate.kill().await;
    shop.migrate("REVOKE SELECT ON orders FROM tenants; DROP VIEW report.best").await;
    shop.freshgate.start_again().await;
    shop.reconnect().await;
    shop.log_in().await;
    shop.assert_all_same(&["report.best".into()], "a restart").await;

    shop.target
        .run("DROP VIEW totals; GRANT SELECT ON orders TO bob; DROP POLICY small ON orders")
        .await;
    let (bob, policies) = (reader(&shop, "bob").await, "SELECT count(*) FROM pg_policy");
    until_value(&shop.target, policies, "2").await;
    assert_eq!(answer(&bob, "TABLE orders").await, Err("42501".into()));
    shop.assert_all_same(&[], "changes on the target").await;
}

#[tokio::test]
async fn a_catalog_of_many_objects_is_made_in_several_transactions() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE VIEW v0 AS TABLE t;
        DO $$ BEGIN FOR n IN 1..450 LOOP EXECUTE format('CREATE VIEW v%s AS TABLE v%s', n, n / 2); END LOOP; END $$",
    )
    .await;
    rig.assert_same("v450").await;
    let transactions = "SELECT count(DISTINCT xmin::text) >= 3 FROM freshgate.sync_objects";
    assert_eq!(rig.target.value(transactions).await, "t");
    rig.source.run("DROP TABLE t CASCADE").await;
    assert_eq!(answer(&rig.reader, "TABLE v450").await, Err("42P01".into()));
    eventually("the table is gone", async || rig.console.lines("SHOW TABLES").await.is_empty())
        .await;
}

#[tokio::test]
async fn an_index_is_built_again_when_what_it_calls_has_changed() {
    let rig = start(
        "CREATE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lower($1); END';
        CREATE FUNCTION key(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT public.fold($1)';
        CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'Ann'); CREATE INDEX by_key ON t (key(name))",
    )
    .await;
    let index = "SELECT 'by_key'::regclass::oid";
    let first = rig.target.value(index).await;
    rig.source.run("REVOKE ALL ON FUNCTION fold FROM PUBLIC").await;
    rig.assert_same("t").await;
    assert_eq!(rig.target.value(index).await, first);

    rig.source.run("CREATE OR REPLACE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN upper($1); END'").await;
    rig.reader.run("SET enable_seqscan = off").await;
    let by_key = "SELECT count(*) FROM t WHERE key(name) = 'ANN'";
    assert_eq!(rig.reader.value(by_key).await, "1");
    until_value(&rig.target, "SELECT to_regclass('by_key')", "by_key").await;
    assert_eq!(rig.reader.value(by_key).await, "1");
}

#[tokio::test]
async fn a_transaction_that_began_before_the_pass_sees_what_it_made() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY); CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 0; END'";
    let rig =
        Rig::start_with(setup, |it| full(it).env("FAILPOINTS", "objects-before-pass=sleep(200)"))
            .await;
    assert_eq!(rig.reader.value("SELECT f()").await, "0");
    let steps = ["BEGIN", "", "", "COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ", "COMMIT; BEGIN"];
    for (n, step) in (1..).zip(steps) {
        rig.source.run(&format!("CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN {n}; END'")).await;
        rig.reader.run(step).await;
        let level = if n == 5 { "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;" } else { "" };
        assert_eq!(rig.reader.value(&format!("{level} SELECT f()")).await, n.to_string(), "{step}");
    }
}

#[tokio::test]
async fn a_view_waits_for_a_domain_that_tables_keep_in_step() {
    let rig = start(
        "CREATE DOMAIN small AS int NOT NULL CONSTRAINT low CHECK (VALUE < 9); CREATE TABLE t (id int PRIMARY KEY, n small);
        CREATE VIEW large AS SELECT (random() * 0 + 10)::int::small; CREATE VIEW void AS SELECT nullif(random() * 0, 0)::int::small",
    )
    .await;
    for (id, view, change) in [(1, "large", "DROP CONSTRAINT low"), (2, "void", "DROP NOT NULL")] {
        let blocker = rig.block("t").await;
        // A pass finds the change before the stream tells of it.
        let pause = rig.pause_stream().await;
        let ddl = format!("ALTER DOMAIN small {change}; COMMENT ON VIEW {view} IS 'seen'");
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, 1); {ddl}")).await;
        let comment = format!("SELECT obj_description('{view}'::regclass) IS NOT NULL");
        until_value(&rig.target, &comment, "t").await;
        drop(pause);
        let read = answer(&rig.freshgate.waiting_client(1).await, &format!("TABLE {view}")).await;
        assert_eq!(read, Err("57W01".into()), "{change}");
        drop(blocker);
        rig.assert_same(view).await;
    }
}
