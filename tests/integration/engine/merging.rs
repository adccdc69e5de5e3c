//! What merging and streaming could get wrong.

use super::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql};

/// About 10 kB that does not compress, so it is stored out of line.
const TOASTED: &str =
    "(SELECT string_agg(md5(n::text || random()), '') FROM generate_series(1, 300) n)";

/// Runs each step as its own transaction, first all merged into one batch, then one by one.
async fn merged_and_single(rig: &Rig, table: &str, steps: &[&str]) {
    rig.console.run("STOP SYNC").await;
    for step in steps {
        rig.source.run(step).await;
    }
    rig.console.run("START SYNC").await;
    rig.assert_same(table).await;
    for step in steps {
        rig.source.run(step).await;
        rig.assert_same(table).await;
    }
    assert!(!rig.freshgate.log().contains("reloading"));
}

#[tokio::test]
async fn unchanged_toast_values_survive_updates_and_key_changes() {
    let rig = Rig::start(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text, other text);
        INSERT INTO t VALUES (1, 0, {TOASTED}, {TOASTED})"
    ))
    .await;
    let steps = [
        "UPDATE t SET n = n + 1",
        &format!("INSERT INTO t SELECT max(id) + 1, 0, {TOASTED}, NULL FROM t"),
        "UPDATE t SET id = id + 100",
        &format!("UPDATE t SET other = {TOASTED}"),
        "UPDATE t SET n = n + 1",
    ];
    merged_and_single(&rig, "t", &steps).await;
}

#[tokio::test]
async fn a_toasted_key_still_finds_its_row() {
    let key = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 75) n)";
    let rig = Rig::start(&format!(
        "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
        INSERT INTO t VALUES ({key}, 0)"
    ))
    .await;
    merged_and_single(&rig, "t", &["UPDATE t SET n = n + 1", "UPDATE t SET n = n + 1"]).await;
}

#[tokio::test]
async fn keys_and_unique_values_can_swap_and_be_reused() {
    let rig = Rig::start(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE, big text);
        INSERT INTO t VALUES (1, 1, {TOASTED}), (2, 2, {TOASTED}), (3, 3, NULL)"
    ))
    .await;
    rig.target.run("ALTER TABLE t ADD mine text; UPDATE t SET mine = 'kept'; CREATE VIEW v AS SELECT id, u, big FROM t").await;
    rig.source.run("CREATE VIEW v AS TABLE t").await;
    let steps = [
        "UPDATE t SET u = 0 WHERE u = 1",
        "UPDATE t SET u = 1 WHERE u = 2",
        "UPDATE t SET u = 2 WHERE u = 0",
        "UPDATE t SET id = 0 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 0",
        "DELETE FROM t WHERE u = 3",
        "INSERT INTO t SELECT 4 + count(*), 3 FROM t",
    ];
    merged_and_single(&rig, "v", &steps).await;
    assert_eq!(rig.target.value("SELECT count(*) FROM t WHERE mine = 'kept'").await, "2");
}

#[tokio::test]
async fn a_deferrable_key_may_have_twins_inside_a_transaction() {
    let rig = Rig::start("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text, j json,
            twice int GENERATED ALWAYS AS (id * 2) STORED);
        INSERT INTO t SELECT n, CASE WHEN n % 2 = 0 THEN repeat('x', 100) END, '{}' FROM generate_series(1, 20000) n").await;
    let steps = [
        "UPDATE t SET id = id + 1",
        "INSERT INTO t SELECT id, v, j FROM t WHERE id < 10; DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t WHERE id < 10 GROUP BY id)",
        "DELETE FROM t WHERE id % 7 = 0",
    ];
    merged_and_single(&rig, "t", &steps).await;
}

#[tokio::test]
async fn nulls_in_a_declared_key_find_their_rows() {
    let rig = Rig::empty(&format!(
        "CREATE TABLE t (a int, b text, n int, big text);
        INSERT INTO t VALUES (1, NULL, NULL, {TOASTED}), (NULL, NULL, 0, NULL), (1, '', 0, NULL)"
    ))
    .await;
    rig.console.run("ADD TABLE t WITH (key = 'a, b')").await;
    rig.freshgate.wait_until_active().await;
    merged_and_single(
        &rig,
        "t",
        &[
            "UPDATE t SET n = coalesce(n, 0) + 1",
            "DELETE FROM t WHERE a IS NULL",
            "INSERT INTO t (n) VALUES (5)",
        ],
    )
    .await;
}

#[tokio::test]
async fn streamed_and_prepared_transactions_keep_only_what_committed() {
    let source = Cluster::builder()
        .setting("logical_decoding_work_mem", "64kB")
        .setting("max_prepared_transactions", "2");
    let pair = Pair::start_with(source, Cluster::builder()).await;
    let rig = Rig::on(
        pair,
        "CREATE TABLE t (id serial PRIMARY KEY, v text); CREATE TABLE u (LIKE t INCLUDING ALL)",
        |f| f.tables("public.*"),
    )
    .await;
    rig.freshgate.wait_until_active().await;
    let many = |table: &str, v: &str| {
        format!("INSERT INTO {table} (v) SELECT '{v}' FROM generate_series(1, 3000)")
    };
    let open = rig.pair.source.connect().await;
    for end in ["COMMIT", "ROLLBACK", "PREPARE TRANSACTION 'p'"] {
        for step in [
            format!("BEGIN; {}; SAVEPOINT a; {}", many("t", "kept"), many("t", "undone")),
            format!(
                "SAVEPOINT b; {}; TRUNCATE u; RELEASE b; UPDATE t SET v = 'undone' WHERE v = 'kept'",
                many("u", "undone")
            ),
            format!(
                "ROLLBACK TO a; {}; SAVEPOINT c; {}; RELEASE c",
                many("u", "kept"),
                many("t", "released")
            ),
            end.to_owned(),
        ] {
            open.run(&step).await;
            rig.source.run("INSERT INTO t (v) VALUES ('between')").await;
            rig.assert_same("t").await;
        }
        rig.assert_same("u").await;
    }
    open.run("COMMIT PREPARED 'p'").await;
    rig.assert_same("t").await;
    rig.assert_same("u").await;
    assert_ne!(
        rig.source.value("SELECT sum(stream_txns) FROM pg_stat_replication_slots").await,
        "0"
    );
}

#[tokio::test]
async fn an_update_reads_only_its_rows_although_it_was_planned_for_a_table_of_one() {
    let tables = "CREATE TABLE narrow (a int, b int PRIMARY KEY, v int);
        CREATE TABLE wide (a int, b int, v int, PRIMARY KEY (a, b))";
    let pair =
        Pair::start_with(Cluster::builder(), Cluster::builder().setting("autovacuum", "off"));
    let mut rig = Rig::on(pair.await, tables, |freshgate| freshgate.tables("public.*")).await;
    rig.freshgate.wait_until_active().await;
    let tables = ["narrow", "wide"];
    for table in tables {
        let apply = async |change: &str| {
            rig.source.run(&change.replace("$t", table)).await;
            rig.reader.run(&format!("SELECT FROM {table} LIMIT 0")).await;
        };
        apply("INSERT INTO $t VALUES (0, 0, 0)").await;
        rig.target.run(&format!("VACUUM ANALYZE {table}")).await;
        apply("UPDATE $t SET v = 1").await;
        apply("INSERT INTO $t SELECT 1, generate_series(1, 2000), 0").await;
        apply("UPDATE $t SET v = 2 WHERE b > 1980").await;
    }
    // A backend has reported its counts when it ends.
    rig.freshgate.stop().await;
    for table in tables {
        let counted =
            |what| format!("SELECT {what} FROM pg_stat_user_tables WHERE relname = '{table}'");
        until_value(&rig.target, &counted("n_tup_upd"), "21").await;
        assert_eq!(rig.target.value(&counted("seq_tup_read + idx_tup_fetch < 100")).await, "t");
    }
}
