//! Nodes that share a pair: all keep the guarantee, whichever leads.

use std::time::{Duration, Instant};

use super::{TABLES, assert_fresh_and_prompt, code_of_read, commit_then_read};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Freshgate, Signal, Sql, eventually};

async fn two_nodes() -> (Rig, Freshgate) {
    let rig = Rig::start(TABLES).await;
    let follower = rig.pair.freshgate().tables("public.*").start().await;
    assert_eq!(code_of_read(&follower, 30.0, "counter").await, "fresh");
    (rig, follower)
}

async fn leads(node: &Freshgate) -> bool {
    node.metric("freshgate_leader").await == 1.0
}

/// Leaves the leader's lane in the middle of a batch, until the returned connection is dropped.
async fn in_mid_batch(rig: &Rig) -> tokio_postgres::Client {
    let blocker = rig.block("counter").await;
    rig.source.run("INSERT INTO busy DEFAULT VALUES; UPDATE counter SET n = n + 1").await;
    until_value(&rig.target, "SELECT count(*) FROM pg_locks WHERE NOT granted", "1").await;
    blocker
}

#[tokio::test]
async fn both_nodes_keep_the_guarantee() {
    let (rig, follower) = two_nodes().await;
    assert_fresh_and_prompt(&rig.pair.source, &rig.freshgate).await;
    assert_fresh_and_prompt(&rig.pair.source, &follower).await;
    assert_eq!((leads(&rig.freshgate).await, leads(&follower).await), (true, false));

    let (blocker, reader) = (in_mid_batch(&rig).await, follower.waiting_client(30).await);
    assert_eq!(code_of_read(&follower, 0.2, "counter").await, "57W01");
    drop(blocker);
    reader.run("BEGIN; LOCK TABLE counter IN EXCLUSIVE MODE").await;
    rig.source.run("UPDATE counter SET n = n + 1").await;
    assert_eq!(reader.error("TABLE counter").await.code().code(), "40P01");
    reader.run("ROLLBACK").await;

    for ddl in [
        "ALTER TABLE counter ADD v int DEFAULT 5",
        "CREATE TABLE new (v int PRIMARY KEY); INSERT INTO new VALUES (5)",
    ] {
        rig.source.run(ddl).await;
        assert_eq!(
            reader.value(&format!("SELECT v FROM {}", ddl.split(' ').nth(2).unwrap())).await,
            "5"
        );
    }
}

#[tokio::test]
async fn a_command_on_any_node_is_in_force_on_all_when_it_returns() {
    let (rig, follower) = two_nodes().await;
    let console = follower.console().await;
    for (commanded, read) in
        [(&rig.console, &follower), (&console, &rig.freshgate), (&console, &follower)]
    {
        commanded.run("STOP SYNC").await;
        assert_eq!(code_of_read(read, 30.0, "counter").await, "55W01");
        commanded.run("DISABLE TABLE counter; START SYNC").await;
        rig.source.run("UPDATE counter SET n = n + 1").await;
        assert_eq!(code_of_read(read, 30.0, "counter").await, "fresh");
        let reader = read.waiting_client(30).await;
        commanded.run("ENABLE TABLE counter").await;
        commit_then_read(&rig.source, &reader).await;
    }
    console
        .run("CREATE REPLICATION SET hourly WITH (interval = '1h'); ADD TABLE other.t TO hourly")
        .await;
    follower.wait_until_active().await;
    rig.source.run("INSERT INTO other.t VALUES (1)").await;
    assert_eq!(follower.waiting_client(30).await.value("TABLE other.t").await, "1");
    assert_eq!(
        console.error("RELOAD TABLE missing").await.hint(),
        rig.console.error("RELOAD TABLE missing").await.hint()
    );
    assert_eq!(rig.target.value("SELECT count(*) FROM freshgate.sync_requests").await, "0");
}

#[tokio::test]
async fn a_killed_leader_is_replaced_at_once_and_comes_back_as_a_follower() {
    let (mut rig, follower) = two_nodes().await;
    let (blocker, reader) = (in_mid_batch(&rig).await, follower.waiting_client(30).await);
    let (count, ()) =
        tokio::join!(reader.value("SELECT n, (SELECT count(*) FROM busy) FROM counter"), async {
            follower.wait_for_waiters(1).await;
            let killed = Instant::now();
            rig.freshgate.kill().await;
            eventually("the follower leads", async || leads(&follower).await).await;
            assert!(
                killed.elapsed() < Duration::from_secs(3),
                "it waited for the lease: {:?}",
                killed.elapsed()
            );
            drop(blocker);
        });
    assert_eq!(count, "1|1");

    rig.freshgate.start_again().await;
    rig.reconnect().await;
    commit_then_read(&rig.source, &rig.reader).await;
    assert_eq!(
        (leads(&rig.freshgate).await, follower.metric("freshgate_loaded_rows_total").await),
        (false, 0.0)
    );
}

#[tokio::test]
async fn a_paused_leader_is_replaced_and_neither_applies_nor_releases_when_it_wakes() {
    let (rig, follower) = two_nodes().await;
    rig.target.run("CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY)").await;
    rig.reader.run("SELECT FROM other.t").await;
    let (blocker, reader) = (in_mid_batch(&rig).await, follower.waiting_client(30).await);
    rig.freshgate.signal(Signal::STOP);
    let paused = Instant::now();
    drop(blocker);
    eventually("the follower leads", async || leads(&follower).await).await;
    assert!(paused.elapsed() < Duration::from_secs(5), "{:?}", paused.elapsed());
    commit_then_read(&rig.source, &reader).await;

    // The old leader knows this table as none of its own, and is asked for it before it wakes.
    follower.console().await.run("ADD TABLE other.t").await;
    follower.wait_until_active().await;
    let blocker = rig.block("other.t").await;
    rig.source.run("INSERT INTO other.t VALUES (1)").await;
    let (ids, ()) = tokio::join!(biased; rig.reader.lines("TABLE other.t"), async {
        reader.run("SELECT FROM counter").await;
        rig.freshgate.signal(Signal::CONT);
        rig.freshgate.wait_for_waiters(1).await;
        drop(blocker);
    });
    assert_eq!(ids, ["1"]);
    commit_then_read(&rig.source, &rig.reader).await;
    rig.assert_same("busy").await;
    assert_eq!((leads(&rig.freshgate).await, leads(&follower).await), (false, true));
}

#[tokio::test]
async fn a_node_on_a_standby_releases_a_read_only_when_the_standby_has_the_data() {
    let mut rig = Rig::start(TABLES).await;
    let mut standby = rig.pair.target.standby().await;
    let replay = standby.connect().await;
    until_value(
        &replay,
        "SELECT count(*) FROM pg_stat_wal_receiver WHERE status = 'streaming'",
        "1",
    )
    .await;
    let node = rig.pair.freshgate().target(&standby.url()).start().await;
    assert_fresh_and_prompt(&rig.pair.source, &node).await;

    replay.run("SELECT pg_wal_replay_pause()").await;
    until_value(&replay, "SELECT pg_get_wal_replay_pause_state()", "paused").await;
    commit_then_read(&rig.source, &rig.reader).await;
    assert_eq!(code_of_read(&node, 0.3, "counter").await, "57W01");
    node.console().await.run("STOP SYNC").await;
    assert_eq!(code_of_read(&node, 30.0, "counter").await, "55W01");
    rig.console.run("START SYNC").await;

    standby.restart().await;
    rig.freshgate.restart().await;
    commit_then_read(&rig.source, &node.waiting_client(30).await).await;
    assert!(!leads(&node).await);
}

#[tokio::test]
async fn a_command_whose_reply_is_lost_does_not_hang() {
    let (rig, follower) = two_nodes().await;
    let (console, _blocker) =
        (follower.console().await, rig.block("freshgate.sync_instance").await);
    let (error, ()) = tokio::join!(console.error("STOP SYNC"), async {
        until_value(&rig.target, "SELECT count(taken_in) FROM freshgate.sync_requests", "1").await;
        let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'freshgate requests'";
        rig.target.run(cut).await;
        until_value(&rig.target, "SELECT count(*) FROM freshgate.sync_requests", "0").await;
    });
    assert_eq!(error.message(), "the leader was interrupted while it ran the command");
}

#[tokio::test]
async fn a_rewrite_that_a_follower_missed_fails_its_older_snapshots() {
    let (rig, follower) = two_nodes().await;
    let reader = follower.waiting_client(30).await;
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM busy").await;
    follower.signal(Signal::STOP);
    let cut = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'freshgate node'";
    rig.target.run(cut).await;
    rig.source.run("ALTER TABLE counter ALTER n TYPE int8").await;
    rig.assert_same("counter").await;
    follower.signal(Signal::CONT);
    assert_eq!(reader.error("TABLE counter").await.code().code(), "57W01");
}

#[tokio::test]
async fn a_follower_that_slept_through_a_command_learns_of_it_before_a_read() {
    let (rig, follower) = two_nodes().await;
    let reader = follower.waiting_client(1).await;
    rig.console.run("DISABLE TABLE counter").await;
    assert_eq!(code_of_read(&follower, 30.0, "counter").await, "fresh");
    let _blocker = rig.block("counter").await;
    // Without its connection, no notification tells it either.
    follower.signal(Signal::STOP);
    rig.target.run("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'freshgate node'").await;
    rig.console.run("ENABLE TABLE counter").await;
    let (error, ()) = tokio::join!(biased; reader.error("TABLE counter"), async {
        follower.signal(Signal::CONT);
    });
    assert_eq!(error.code().code(), "57W01");
}
