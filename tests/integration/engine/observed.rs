//! Without event triggers, indexes and columns that are NULL in old rows still need no load.

use super::comparison::without_triggers;
use super::rig::{Rig, until_value};
use crate::support::Sql;

const TABLES: &str = "CREATE TYPE mood AS ENUM ('glad', 'sad');
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2); CREATE UNIQUE INDEX t_n ON t (n);
    CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY LIST (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p TABLE t";

const INDEXES: &str = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1";

async fn assert_in_step(rig: &Rig) {
    rig.assert_same("t").await;
    rig.assert_same("p").await;
    assert_eq!(rig.target.lines(INDEXES).await, rig.source.lines(INDEXES).await);
}

/// Runs each step with the engine watching, and then all of `unwatched` while it is away.
async fn follow(rig: &mut Rig, watched: &[&str], unwatched: &[&str]) {
    for step in watched {
        rig.source.run(step).await;
        assert_in_step(rig).await;
    }
    rig.freshgate.stop().await;
    for step in unwatched {
        rig.source.run(step).await;
    }
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    assert_in_step(rig).await;
}

fn assert_no_reload(rig: &Rig) {
    assert!(!rig.freshgate.log().contains("reloading"));
}

#[tokio::test]
async fn a_nullable_column_is_added_in_place() {
    let mut rig = without_triggers(TABLES).await;
    let watched = [
        "ALTER TABLE t ADD a text",
        "ALTER TABLE t ADD b mood, ADD c int; UPDATE t SET b = 'sad', c = id",
        "UPDATE t SET n = n + 10; ALTER TABLE t ADD d int; UPDATE t SET d = 1 WHERE id = 1",
        "ALTER TABLE p ADD a text",
        "ALTER TABLE p ADD b int; UPDATE p SET b = 1 WHERE id = 2",
        "VACUUM FULL t",
        "ALTER TABLE t ADD e int; ALTER TABLE t ALTER e SET DEFAULT 5; INSERT INTO t VALUES (3)",
    ];
    let unwatched = [
        "UPDATE t SET n = n + 10; UPDATE p SET n = 7",
        "ALTER TABLE t ADD f int; ALTER TABLE p ADD f int",
        "UPDATE t SET f = 1 WHERE id = 1; UPDATE p SET f = 1 WHERE id = 1",
        "ALTER TABLE t ADD g int; UPDATE t SET g = 2 WHERE id = 2",
        "ALTER TABLE t ADD h int",
    ];
    follow(&mut rig, &watched, &unwatched).await;
    assert_no_reload(&rig);
}

#[tokio::test]
async fn rows_from_before_the_column_in_its_transaction_pass_a_filter_and_reach_a_history() {
    let table = "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, n int);
        INSERT INTO s.t (id, n) VALUES (1, 1), (2, 2), (3, 3)";
    let rig = without_triggers(&format!("{TABLES}; {table}")).await;
    rig.console.run("ADD TABLE s.t WITH (where = 'n < 10', history = 's.log')").await;
    rig.assert_same("s.t").await;
    let migration =
        "UPDATE s.t SET n = n * 4; ALTER TABLE s.t ADD a int; UPDATE s.t SET a = 7 WHERE id = 1";
    rig.source.run(migration).await;
    rig.assert_same_answer("SELECT * FROM s.t WHERE n < 10").await;
    let logged =
        "SELECT concat(_op, id, ':', a) FROM s.log WHERE _op <> 'I' ORDER BY _commit_lsn, _seq";
    assert_eq!(rig.reader.lines(logged).await, ["U1:", "U2:", "D3:", "U1:7"]);
    assert_no_reload(&rig);
}

#[tokio::test]
async fn indexes_come_and_go_in_their_place_among_the_rows() {
    let mut rig = without_triggers(TABLES).await;
    let watched = [
        "CREATE INDEX t_low ON t (abs(n)) WHERE n > 0; CREATE INDEX p_n ON p (n)",
        "DROP INDEX t_n; UPDATE t SET n = 0",
        "UPDATE t SET n = id; ALTER TABLE t ADD CONSTRAINT t_n UNIQUE (n)",
        "DROP INDEX t_low, p_n",
        "CREATE INDEX CONCURRENTLY t_both ON t (n, id)",
    ];
    let unwatched = [
        "ALTER TABLE t DROP CONSTRAINT t_n",
        "UPDATE t SET n = 0",
        "ALTER TABLE t ADD a int",
        "UPDATE t SET n = id, a = id",
        "CREATE UNIQUE INDEX t_n ON t (n); CREATE UNIQUE INDEX t_a ON t (a)",
    ];
    follow(&mut rig, &watched, &unwatched).await;
    rig.source.run("REINDEX TABLE CONCURRENTLY t").await;
    rig.source.run("UPDATE t SET n = n + 10").await;
    assert_in_step(&rig).await;
    assert_no_reload(&rig);
}

#[tokio::test]
async fn a_locked_table_gets_its_index_later_and_delays_no_read() {
    let mut rig = without_triggers(TABLES).await;
    rig.freshgate.stop().await;
    rig.source.run("CREATE INDEX t_both ON t (n, id); UPDATE p SET n = 0").await;
    let migration = rig.pair.source.connect().await;
    migration.run("BEGIN; LOCK t").await;
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.assert_same("p").await;
    migration.run("COMMIT").await;
    until_value(&rig.target, "SELECT to_regclass('t_both')", "t_both").await;
}

#[tokio::test]
async fn a_column_that_only_looks_new_and_empty_is_loaded() {
    let disguises: [&[&str]; 6] = [
        &["ALTER TABLE t ADD a int DEFAULT 5", "ALTER TABLE t ALTER a DROP DEFAULT"],
        &["ALTER TABLE t ADD b int DEFAULT 5", "VACUUM FULL t"],
        // The notice for the first row must not take the table's new file for the old one.
        &[
            "DROP INDEX t_n; UPDATE t SET n = 0",
            "ALTER TABLE t ADD c float DEFAULT random()",
            "INSERT INTO t VALUES (3)",
        ],
        &["ALTER TABLE t ADD d int; UPDATE t SET d = 1", "ALTER TABLE t DROP d, ADD d int"],
        &["ALTER TABLE p ADD a int; UPDATE p SET a = 1", "ALTER TABLE p DROP a"],
        &[
            "ALTER TABLE t ADD e mood; UPDATE t SET e = 'glad'",
            "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'; ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
        ],
    ];
    let mut rig = without_triggers(TABLES).await;
    for steps in disguises {
        follow(&mut rig, &[], steps).await;
    }
}

#[tokio::test]
async fn a_column_that_is_dropped_while_its_notice_is_queued_does_not_stay() {
    let rig = without_triggers(TABLES).await;
    let blocker = rig.block("t").await;
    for ddl in ["ALTER TABLE t ADD a int", "ALTER TABLE t DROP a"] {
        rig.source.run(ddl).await;
        rig.assert_same("p").await;
    }
    tokio::join!(rig.assert_same("t"), async {
        rig.freshgate.wait_for_waiters(1).await;
        blocker.run("COMMIT").await;
    });
}

#[tokio::test]
async fn a_timed_set_and_a_follower_get_the_column_with_the_next_read() {
    let mut rig = without_triggers(TABLES).await;
    rig.console
        .run("ALTER REPLICATION SET default SET (timing = 'interval', interval = '1h')")
        .await;
    rig.source.run("ALTER TABLE t ADD a int").await;
    assert_in_step(&rig).await;
    let follower = rig.pair.freshgate().start().await;
    rig.reader = follower.waiting_client(50).await;
    rig.source.run("ALTER TABLE t ADD b int").await;
    assert_in_step(&rig).await;
    assert_no_reload(&rig);
}

#[tokio::test]
async fn a_key_that_is_dropped_and_made_again_loses_no_row() {
    let keyed = "CREATE TABLE k (id int PRIMARY KEY, v text); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES (1, 'old')";
    let rig = without_triggers(&format!("{TABLES}; {keyed}")).await;
    rig.assert_same("k").await;
    let swap = "ALTER TABLE k DROP CONSTRAINT k_pkey; INSERT INTO k VALUES (1, 'new'); DELETE FROM k WHERE v = 'old';
        ALTER TABLE k ADD PRIMARY KEY (id)";
    rig.source.run(swap).await;
    rig.assert_same("k").await;
}
