//! Loads and DDL beside transactions that are open on the source.

use super::rig::{Rig, until_value};
use crate::support::{Cluster, ClusterBuilder, Pair, Sql, eventually};

const RESTARTS: &str = "freshgate_sync_restarts_total";

/// Each runs its checks on the release under test, and on one with the WAL sender's old faults.
fn sources() -> [ClusterBuilder; 2] {
    [Cluster::builder(), Cluster::builder().old_minor()]
}

async fn start(source: ClusterBuilder, setup: &str, tables: &str) -> Rig {
    let pair = Pair::start_with(source, Cluster::builder()).await;
    let rig = Rig::on(pair, setup, |freshgate| freshgate.tables(tables)).await;
    rig.freshgate.wait_until_active().await;
    rig
}

async fn until_noted(rig: &Rig, table: &str) -> String {
    let note = async || rig.freshgate.table_column(table, "waiting_for").await.unwrap_or_default();
    eventually("the load waits", async || !note().await.is_empty()).await;
    note().await
}

#[tokio::test]
async fn a_table_that_is_added_beside_an_open_writer_loses_no_row() {
    for source in sources() {
        let setup = "CREATE TABLE first (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY)";
        let rig = start(source, setup, "first").await;
        let open = rig.pair.source.connect().await;
        open.run("BEGIN; INSERT INTO t VALUES (1)").await;
        rig.console.run("ADD TABLE t").await;
        until_noted(&rig, "public.t").await;
        rig.source.run("SET lock_timeout = '5s'; INSERT INTO t VALUES (4)").await;
        open.run("COMMIT").await;
        rig.assert_same("t").await;
        for change in ["INSERT INTO t VALUES (2), (3)", "DELETE FROM t WHERE id = 1"] {
            rig.source.run(change).await;
        }
        assert_eq!(rig.reader.lines("TABLE t ORDER BY 1").await, ["2", "3", "4"]);
    }
}

#[tokio::test]
async fn loads_beside_writers_that_always_overlap_take_each_change_once() {
    let rig = Rig::start("CREATE TABLE t (id int PRIMARY KEY)").await;
    let mut writers = [rig.pair.source.connect().await, rig.pair.source.connect().await];
    writers[0].run("BEGIN; INSERT INTO t VALUES (0)").await;
    let mut id = 0;
    for _ in 0..5 {
        rig.console.run("RELOAD TABLE t").await;
        eventually("the reload ends", async || {
            for _ in 0..20 {
                id += 1;
                writers[1].run(&format!("BEGIN; INSERT INTO t VALUES ({id})")).await;
                writers[0].run("COMMIT").await;
                writers.swap(0, 1);
            }
            rig.freshgate.table_column("public.t", "state").await.unwrap() != "Loading"
        })
        .await;
        rig.assert_same("t").await;
    }
}

/// Such a commit is in the stream before any snapshot sees it.
#[tokio::test]
async fn a_reload_keeps_a_commit_that_waits_for_a_synchronous_standby() {
    let source = Cluster::builder()
        .setting("synchronous_standby_names", "absent")
        .setting("synchronous_commit", "local");
    let rig = start(source, "CREATE TABLE t (id int PRIMARY KEY)", "t").await;
    let slow = rig.pair.source.connect().await;
    tokio::join!(slow.run("SET synchronous_commit = on; INSERT INTO t VALUES (1)"), async {
        until_value(&rig.target, "SELECT count(*) FROM t", "1").await;
        rig.console.run("RELOAD TABLE t").await;
        until_noted(&rig, "public.t").await;
        slow.cancel_token().cancel_query(tokio_postgres::NoTls).await.unwrap();
    });
    assert_eq!(rig.reader.lines("TABLE t").await, ["1"]);
}

#[tokio::test]
async fn new_tables_and_partitions_do_not_wait_for_other_transactions() {
    for source in sources() {
        let setup = "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
            CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE other (LIKE p INCLUDING ALL)";
        let rig = start(source, setup, "public.*").await;
        let open = rig.pair.source.connect().await;
        open.run("BEGIN; INSERT INTO other VALUES (1); CREATE TABLE unborn (id int)").await;
        rig.source
            .run("CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (2)")
            .await;
        rig.assert_same("p").await;

        open.run("INSERT INTO p VALUES (1)").await;
        for change in [
            "CREATE TABLE p3 (LIKE p INCLUDING ALL); INSERT INTO p3 VALUES (3)",
            "ALTER TABLE p ATTACH PARTITION p3 FOR VALUES IN (3)",
        ] {
            rig.source.run(change).await;
            rig.assert_same("p3").await;
            rig.assert_same("p").await;
        }
    }
}

#[tokio::test]
async fn a_type_that_is_altered_beside_an_open_writer_gives_the_sources_values() {
    for source in sources() {
        let setup = "CREATE TYPE e AS ENUM ('new'); CREATE TYPE c AS (a text, b text);
            CREATE TABLE t (id serial PRIMARY KEY, e e, c c); CREATE TABLE u (LIKE t INCLUDING ALL)";
        let mut rig = start(source, setup, "public.*").await;
        let rename =
            ["ALTER TYPE e RENAME VALUE 'new' TO 'legacy'", "ALTER TYPE e ADD VALUE 'new'"];
        let again = ["ALTER TYPE e RENAME VALUE 'new' TO 'old'", "ALTER TYPE e ADD VALUE 'new'"];
        let cases: [(&str, &[&str], bool); 4] = [
            ("(e) VALUES ('new')", &rename, false),
            (
                "(c) VALUES ('(x,y)')",
                &["ALTER TYPE c DROP ATTRIBUTE a, ADD ATTRIBUTE z text"],
                false,
            ),
            ("(c) VALUES ('(x,y)')", &["ALTER TYPE c ADD ATTRIBUTE w text"], false),
            ("(e) VALUES ('new')", &again, true),
        ];
        for (values, ddl, restarts) in cases {
            let open = rig.pair.source.connect().await;
            open.run(&format!("BEGIN; INSERT INTO t {values}")).await;
            for statement in ddl {
                rig.source.run(statement).await;
            }
            rig.assert_same("t").await;
            if restarts {
                assert_eq!(rig.freshgate.metric(RESTARTS).await, 0.0);
                rig.until_wal_is_released().await;
                rig.freshgate.restart().await;
                rig.reconnect().await;
            }
            open.run("COMMIT").await;
            // A table that the open transaction has not written, in a later transaction.
            rig.source.run("INSERT INTO u (e, c) SELECT e, c FROM t").await;
            rig.assert_same("t").await;
            rig.assert_same("u").await;
        }
    }
}

#[tokio::test]
async fn a_type_that_is_altered_while_a_table_gets_its_first_column_of_it() {
    let rig = Rig::start(
        "CREATE TYPE e AS ENUM ('a', 'b'); CREATE TYPE f AS ENUM ('a', 'b');
        CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
    )
    .await;
    let open = rig.pair.source.connect().await;
    for (first, second) in [
        ("ALTER TYPE e RENAME VALUE 'a' TO 'x'", "ALTER TABLE t ADD e e DEFAULT 'a'"),
        ("ALTER TABLE t ADD f f DEFAULT 'a'", "ALTER TYPE f RENAME VALUE 'a' TO 'x'"),
    ] {
        open.run(&format!("BEGIN; {first}")).await;
        rig.source.run(second).await;
        rig.reader.simple_query("/* waitfordata=0.3 */ TABLE t").await.ok();
        open.run("COMMIT").await;
        rig.assert_same("t").await;
    }
}

#[tokio::test]
async fn labels_that_are_traded_during_a_load_are_not_mixed_up() {
    let setup = "CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE t (id int PRIMARY KEY, e e);
        INSERT INTO t VALUES (1, 'a'), (2, 'b')";
    let rig = Rig::start(setup).await;
    let blocker = rig.block("t").await;
    rig.console.run("RELOAD TABLE t").await;
    until_value(&rig.target, "SELECT count(*) FROM pg_locks WHERE NOT granted", "1").await;
    let rename = |from: &str, to: &str| format!("ALTER TYPE e RENAME VALUE '{from}' TO '{to}';");
    rig.source.run(&[rename("a", "x"), rename("b", "a"), rename("x", "b")].concat()).await;
    drop(blocker);
    assert_eq!(rig.reader.lines("TABLE t ORDER BY e").await, ["1|b", "2|a"]);
}

#[tokio::test]
async fn tables_that_come_and_go_while_a_pattern_is_scanned_disturb_nothing() {
    let many = "CREATE SCHEMA other; DO $$ BEGIN FOR n IN 1..20 LOOP
        EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY)', n); END LOOP; END $$";
    let rig = Rig::start(many).await;
    let churn = async {
        for n in 0..150 {
            let schema = ["other", "public"][n % 2];
            rig.source
                .run(&format!(
                    "CREATE TYPE e AS ENUM ('a');
                    CREATE TABLE {schema}.brief (id int UNIQUE, e e, g int GENERATED ALWAYS AS (id) STORED)"
                ))
                .await;
            rig.source.run(&format!("DROP TABLE {schema}.brief; DROP TYPE e")).await;
        }
    };
    let scans = async {
        for _ in 0..100_000 {
            rig.console.run("SHOW SOURCE TABLES; ADD TABLE IF NOT EXISTS *.*").await;
        }
    };
    tokio::select! { () = churn => {}, () = scans => {} }
    rig.assert_same_answer("SELECT count(*), query_to_xml('', true, true, NULL) FROM t1").await;
    assert_eq!(rig.freshgate.metric(RESTARTS).await, 0.0);
    assert_eq!(rig.console.lines("SHOW PROBLEMS").await, [""; 0]);
}

#[tokio::test]
async fn a_replay_on_an_old_minor_release_notices_an_overlap_below_a_later_change_of_types() {
    let setup = "CREATE TYPE e AS ENUM ('new', 'x'); CREATE TYPE other AS ENUM ('a');
        CREATE TABLE t (id int PRIMARY KEY, e e); CREATE TABLE u (id int PRIMARY KEY, o other)";
    let mut rig = start(Cluster::builder().old_minor(), setup, "public.*").await;
    let (blocker, open) = (rig.block("t").await, rig.pair.source.connect().await);
    open.run("BEGIN; INSERT INTO t VALUES (1, 'new')").await;
    rig.source.run("INSERT INTO t VALUES (0, 'x')").await;
    rig.source
        .run("ALTER TYPE e RENAME VALUE 'new' TO 'legacy'; ALTER TYPE e ADD VALUE 'new'")
        .await;
    open.run("COMMIT").await;
    rig.source.run("ALTER TYPE other RENAME VALUE 'a' TO 'b'").await;
    rig.assert_same("u").await;
    rig.freshgate.kill().await;
    drop(blocker);
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.assert_same("t").await;
    rig.source.run("INSERT INTO t VALUES (2, 'legacy')").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn a_load_waits_for_the_ddl_of_a_type_that_its_table_has_gained_meanwhile() {
    let rig = Rig::start("CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY)").await;
    let (altering, writer) = (rig.pair.source.connect().await, rig.pair.source.connect().await);
    altering.run("BEGIN; ALTER TYPE e RENAME VALUE 'a' TO 'b'").await;
    let pid = format!("process {}", altering.value("SELECT pg_backend_pid()").await);
    writer.run("BEGIN; INSERT INTO t VALUES (1)").await;
    rig.console.run("RELOAD TABLE t").await;
    until_noted(&rig, "public.t").await;
    writer.run("ALTER TABLE t ADD c e DEFAULT 'a'; COMMIT").await;
    eventually("it waits for the type", async || {
        until_noted(&rig, "public.t").await.contains(&pid)
    })
    .await;
    altering.run("COMMIT").await;
    rig.assert_same("t").await;
}
