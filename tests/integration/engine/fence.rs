//! The fence misses no commit and never stalls.

use super::rig::Rig;
use crate::support::{Cluster, Pair, Sql, eventually};

/// A source that flushes nothing by itself for ten seconds, and a reader who waits for three.
async fn lazy_source() -> Rig {
    let source = Cluster::builder().setting("wal_writer_delay", "10s").setting("autovacuum", "off");
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0);
        CREATE SCHEMA other; CREATE TABLE other.t (v text)";
    let rig =
        Rig::on(Pair::start_with(source, Cluster::builder()).await, setup, |f| f.tables("t")).await;
    rig.freshgate.wait_until_active().await;
    rig.reader.run("SET CURRENT QUERY WAITFORDATA = 3").await;
    rig
}

#[tokio::test]
async fn asynchronous_commits_are_never_missed() {
    let rig = lazy_source().await;
    rig.source.run("SET synchronous_commit = off").await;
    for n in 1..=200 {
        rig.source.run("UPDATE t SET n = n + 1").await;
        assert_eq!(rig.reader.value("SELECT n FROM t").await, n.to_string());
    }
}

#[tokio::test]
async fn probes_that_only_glance_miss_no_commit_and_no_loss_of_the_publication() {
    let source = Cluster::builder()
        .setting("log_statement", "all")
        .setting("logging_collector", "on")
        .setting("log_filename", "all.log");
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)";
    let rig =
        Rig::on(Pair::start_with(source, Cluster::builder()).await, setup, |f| f.tables("t")).await;
    rig.freshgate.wait_until_active().await;
    let log = rig.pair.source.data_directory().join("log/all.log");
    let glances = || std::fs::read_to_string(&log).unwrap().matches("fastpath").count();
    let calm_down = async || {
        let before = glances();
        eventually("probes only glance", async || {
            // Each is a probe. The source has to answer one of them fast, also on a busy machine.
            for _ in 0..100 {
                rig.reader.run("TABLE t").await;
            }
            glances() > before
        })
        .await;
    };

    rig.source.run("SET synchronous_commit = off").await;
    let older = rig.pair.source.connect().await;
    for n in 1..=10 {
        // It ends below the snapshot's xmax, which a later transaction has moved.
        older.run("SET synchronous_commit = off; BEGIN; UPDATE t SET n = n + 1").await;
        rig.source.run("SELECT pg_current_xact_id()").await;
        calm_down().await;
        older.run("COMMIT").await;
        assert_eq!(rig.reader.value("SELECT n FROM t").await, (2 * n - 1).to_string());
        calm_down().await;
        rig.source.run("UPDATE t SET n = n + 1").await;
        assert_eq!(rig.reader.value("SELECT n FROM t").await, (2 * n).to_string());
    }

    let name = rig.source.value("SELECT slot_name FROM pg_replication_slots").await;
    let drop = format!("DROP PUBLICATION {name}; UPDATE t SET n = 0");
    calm_down().await;
    rig.source.run(&drop).await;
    rig.assert_refused("t", "55W02").await;
}

#[tokio::test]
async fn nothing_on_a_quiet_source_stalls_a_read() {
    let rig = lazy_source().await;
    let open = rig.pair.source.connect().await;
    open.run("BEGIN").await;
    rig.assert_same("t").await;
    for _ in 0..3 {
        for (client, statement) in [
            (&rig.source, "INSERT INTO other.t VALUES ('unpublished')"),
            (&rig.source, "SELECT pg_switch_wal()"),
            (&rig.source, "BEGIN; UPDATE t SET n = n + 1; COMMIT; SELECT pg_switch_wal()"),
            (&open, "INSERT INTO other.t VALUES ('uncommitted and unflushed')"),
            (&rig.source, "BEGIN; UPDATE t SET n = -1; ROLLBACK"),
        ] {
            client.run(statement).await;
            rig.assert_same("t").await;
        }
    }
}

#[tokio::test]
async fn a_commit_that_ends_on_a_page_boundary_stalls_no_read() {
    let rig = lazy_source().await;
    let mut on_boundary = 0;
    for _ in 0..50 {
        // Pads the WAL so that the message ends where its page does.
        let padded = rig
            .source
            .value(
                "BEGIN; UPDATE t SET n = n + 1; COMMIT;
            SELECT (pg_logical_emit_message(false, '', repeat('x', (
                8192 - (pg_current_wal_insert_lsn() - '0/0') % 8192 - 56)::int)) - '0/0') % 8192",
            )
            .await;
        on_boundary += usize::from(padded == "0");
        rig.assert_same("t").await;
    }
    assert!(on_boundary > 10, "only {on_boundary} fences lay on a page boundary");
}

#[tokio::test]
async fn reads_share_probes_and_an_idle_gate_sends_none() {
    let rig = lazy_source().await;
    let probes = async || rig.freshgate.metric("freshgate_fence_probes_total").await;
    assert_eq!(probes().await, 0.0);

    let blocker = rig.block("t").await;
    rig.source.run("UPDATE t SET n = 7").await;
    let mut readers = Vec::new();
    for _ in 0..20 {
        readers.push(rig.freshgate.waiting_client(30).await);
    }
    let reads = futures_util::future::join_all(
        readers.iter().map(|reader| reader.value("SELECT n FROM t")),
    );
    let (answers, ()) = tokio::join!(reads, async {
        rig.freshgate.wait_for_waiters(20).await;
        blocker.run("COMMIT").await;
    });
    assert_eq!(answers, ["7"; 20]);
    assert!((1.0..=20.0).contains(&probes().await));
}
