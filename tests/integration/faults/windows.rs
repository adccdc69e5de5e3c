//! The narrow windows between two steps that must agree.

use super::{TWO_TABLES, two_tables_on};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, eventually};

#[tokio::test]
async fn a_kill_between_two_steps_loses_nothing_and_loads_nothing_twice() {
    // A paused failpoint keeps its thread.
    let mut rig =
        two_tables_on(Cluster::builder(), |freshgate| freshgate.env("TOKIO_WORKER_THREADS", "4"))
            .await;
    let stored = "SELECT acknowledged FROM freshgate.sync_instance";
    let load = "SELECT string_agg(DISTINCT state, ',') FROM freshgate.sync_tables";
    for (id, failpoint) in
        (1..).zip(["apply-after-commit", "acknowledge-after-store", "load-after-commit"])
    {
        rig.kill().await;
        let before = rig.target.value(stored).await;
        rig.freshgate.set_env("FAILPOINTS", &format!("{failpoint}=pause"));
        // No client logs in once it has paused, since that thread may be the one that a login needs.
        rig.freshgate.start_again().await;
        if failpoint == "apply-after-commit" {
            rig.source.run(&format!("INSERT INTO a VALUES ({id})")).await;
            until_value(&rig.target, "SELECT max(id) FROM a", &id.to_string()).await;
        } else if failpoint == "acknowledge-after-store" {
            rig.source.run(&format!("INSERT INTO a VALUES ({id})")).await;
            until_value(&rig.target, &format!("SELECT ({stored}) > '{before}'"), "t").await;
        } else {
            rig.freshgate.console().await.run("RELOAD TABLE a").await;
            until_value(&rig.target, load, "Active").await;
        }
        rig.source.run(&format!("INSERT INTO a VALUES (100 + {id})")).await;
        rig.kill().await;

        rig.freshgate.set_env("FAILPOINTS", "");
        rig.start_again().await;
        rig.assert_follows("a").await;
        assert_eq!(rig.loaded_rows().await, 0.0, "after {failpoint}");
    }
}

#[tokio::test]
async fn after_a_crash_of_both_the_target_has_its_ddl_and_gets_its_last_rows_again() {
    let target =
        Cluster::builder().setting("synchronous_commit", "off").setting("wal_writer_delay", "10s");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let mut rig = Rig::on(pair, TWO_TABLES, |freshgate| freshgate.tables("a")).await;
    rig.assert_follows("a").await;
    for change in ["ALTER TABLE a ADD n int DEFAULT 7", "UPDATE a SET v = 'seen'"] {
        rig.source.run(change).await;
        rig.assert_same("a").await;
    }
    rig.freshgate.kill().await;
    rig.pair.target.crash().await;
    rig.pair.target.start_again().await;
    assert_eq!(rig.pair.target.connect().await.value("SELECT n FROM a").await, "7");
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    assert_eq!(rig.reader.value("SELECT v FROM a").await, "seen");
}

#[tokio::test]
async fn a_read_that_waits_through_a_load_sees_no_half_transaction() {
    let rig = Rig::start(TWO_TABLES).await;
    let open = rig.pair.source.connect().await;
    open.run("BEGIN; UPDATE b SET v = v").await;
    rig.console.run("RELOAD TABLE b").await;
    let blocker = rig.block("a").await;

    let (seen, ()) = tokio::join!(rig.reader.value("SELECT a.v = b.v FROM a, b"), async {
        eventually("the read has its fence", async || {
            let waiters = rig.console.records("SHOW WAITERS").await;
            waiters.first().is_some_and(|waiter| waiter.get("fence_lsn").is_some())
        })
        .await;
        open.run("UPDATE a SET v = 'second'; UPDATE b SET v = 'second'; COMMIT").await;
        let other = rig.freshgate.waiting_client(50).await;
        assert_eq!(other.value("SELECT v FROM b").await, "second");
        drop(blocker);
    });
    assert_eq!(seen, "t");
}
