//! Past a limit the lagging table goes to Error, the WAL is released, and the others go on.

use super::{assert_mentions, insert_kilobytes, two_tables_on};
use crate::support::{Cluster, Sql, eventually};

/// Four megabytes of WAL that belong to no table.
const OTHER_WAL: &str = "SELECT pg_logical_emit_message(true, 'other', repeat('x', 4 << 20))";

#[tokio::test]
async fn a_blocked_or_stopped_table_holds_only_so_much_wal() {
    let config = "sync.max_retained_wal_megabytes = 2";
    let rig = two_tables_on(Cluster::builder(), |freshgate| freshgate.config(config)).await;
    for is_blocked in [true, false] {
        let blocker = rig.block("a").await;
        if !is_blocked {
            blocker.run("COMMIT").await;
            rig.console.run("STOP SYNC").await;
        }
        rig.source.run("UPDATE a SET v = v || '+'").await;
        rig.source.run(OTHER_WAL).await;
        assert_mentions(&rig.error_of("public.a").await, "max_retained_wal_megabytes = 2");
        rig.until_wal_is_released().await;

        rig.console.run("START SYNC").await;
        rig.assert_refused("a", "55W02").await;
        rig.assert_follows("b").await;
        drop(blocker);
        rig.console.run("RELOAD TABLE a").await;
        rig.assert_follows("a").await;
    }
}

#[tokio::test]
async fn a_table_that_outgrows_the_spool_gives_it_back() {
    let config = "[sync]\nqueue_megabytes = 1\nmax_spool_megabytes = 2";
    let source = Cluster::builder().setting("logical_decoding_work_mem", "64kB");
    let rig = two_tables_on(source, |freshgate| freshgate.config(config)).await;
    let until_released = async || {
        assert_mentions(&rig.error_of("public.a").await, "max_spool_megabytes = 2");
        eventually("the spool is empty", async || rig.status("spool_bytes").await == "0").await;
        rig.assert_follows("b").await;
    };

    let blocker = rig.block("a").await;
    for n in 0..8 {
        rig.source.run(&insert_kilobytes("a", 1 + n * 500, 500)).await;
    }
    until_released().await;
    rig.until_wal_is_released().await;
    drop(blocker);
    rig.console.run("RELOAD TABLE a").await;
    rig.assert_same("a").await;

    // Also before its transaction commits. The reload must then supply what was thrown away.
    let open = rig.pair.source.connect().await;
    open.run(&format!("BEGIN; {}", insert_kilobytes("a", 10_000, 4000))).await;
    rig.assert_same("b").await;
    until_released().await;
    rig.console.run("RELOAD TABLE a").await;
    open.run("UPDATE a SET v = 'late' WHERE id = 10000; INSERT INTO b VALUES (1); COMMIT").await;
    rig.assert_same("a").await;
    rig.assert_same("b").await;

    // After a rollback to a savepoint, the transaction holds no lock that a load could wait for.
    open.run(&format!("BEGIN; SAVEPOINT s; {}", insert_kilobytes("a", 20_000, 4000))).await;
    rig.assert_same("b").await;
    assert_mentions(&rig.error_of("public.a").await, "max_spool_megabytes = 2");
    open.run("ROLLBACK TO s").await;
    rig.console.run("RELOAD TABLE a").await;
    rig.assert_same("a").await;
    open.run("INSERT INTO a VALUES (20000); COMMIT").await;
    rig.assert_same("a").await;
}

#[tokio::test]
async fn a_disk_that_stays_full_holds_only_so_much_wal() {
    let rig = two_tables_on(Cluster::builder(), |freshgate| {
        let config = "[sync]\nqueue_megabytes = 1\nmax_retained_wal_megabytes = 5";
        freshgate.config(config).env("FAILPOINTS", "spool-write=return")
    })
    .await;
    rig.source.run(&insert_kilobytes("a", 1, 3000)).await;
    rig.until_interrupted("cannot write the spool").await;
    rig.assert_times_out("a").await;

    // Capture may have paused anywhere in that transaction, so this alone has to pass the limit.
    rig.source.run(&[OTHER_WAL; 2].join("; ")).await;
    assert_mentions(&rig.error_of("public.a").await, "max_retained_wal_megabytes = 5");
    rig.until_wal_is_released().await;
    rig.console.run("RELOAD TABLE public.*").await;
    rig.assert_follows("a").await;
    rig.assert_follows("b").await;
}

#[tokio::test]
async fn a_disk_that_stalls_is_shown_and_stops_neither_reads_nor_the_lease() {
    let mut rig = two_tables_on(Cluster::builder(), |freshgate| {
        let stalling = freshgate.env("FAILPOINTS", "spool-write=pause");
        // Whatever blocks this thread then stops everything.
        stalling.config("sync.queue_megabytes = 1").env("TOKIO_WORKER_THREADS", "1")
    })
    .await;
    let follower = rig.pair.freshgate().start().await;
    rig.source.run(&insert_kilobytes("a", 1, 3000)).await;
    rig.until_interrupted("the disk has stalled").await;
    assert_eq!(rig.freshgate.connect().await.value("SELECT count(*) FROM b").await, "1");
    rig.assert_times_out("a").await;
    assert_eq!(follower.metric("freshgate_leader").await, 0.0);

    rig.freshgate.stop().await;
    assert_eq!(follower.waiting_client(60).await.value("SELECT count(*) FROM a").await, "3001");
}

#[tokio::test]
async fn an_open_transaction_of_several_tables_is_not_blamed_on_another() {
    let config = "[sync]\nqueue_megabytes = 1\nmax_spool_megabytes = 4";
    let source = Cluster::builder().setting("logical_decoding_work_mem", "64kB");
    let rig = two_tables_on(source, |freshgate| freshgate.config(config)).await;
    let bulk = ["c", "d", "e", "f"];
    for table in bulk {
        rig.source.run(&format!("CREATE TABLE {table} (LIKE a INCLUDING ALL)")).await;
    }
    rig.console.run("ADD TABLE c, d, e, f").await;
    rig.freshgate.wait_until_active().await;
    let blocker = rig.block("a").await;
    rig.source.run("UPDATE a SET v = 'pending'").await;

    let inserts = bulk.map(|table| insert_kilobytes(table, 1, 1500)).join("; ");
    rig.source.run(&format!("BEGIN; {inserts}; COMMIT")).await;
    rig.assert_same("b").await;
    assert_mentions(&rig.console.lines("SHOW PROBLEMS").await.concat(), "max_spool_megabytes");
    drop(blocker);
    rig.assert_follows("a").await;
}
