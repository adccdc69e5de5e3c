//! The source and its application never wait for us.

use std::time::Duration;

use super::{TWO_TABLES, assert_mentions, set_system, two_tables_on};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Sql, connect, eventually};

const RESTARTS: &str = "freshgate_sync_restarts_total";

#[tokio::test]
async fn a_blocked_table_trips_no_sender_timeout_and_holds_up_no_shutdown() {
    let source = Cluster::builder().setting("wal_sender_timeout", "2s");
    let mut rig = two_tables_on(source, |freshgate| freshgate).await;
    let blocker = rig.block("a").await;
    rig.source.run("UPDATE a SET v = 'held back'").await;
    // Time itself is under test: two timeouts pass with nothing to acknowledge.
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(rig.freshgate.metric(RESTARTS).await, 0.0);
    rig.assert_follows("b").await;

    set_system(&rig.source, "wal_sender_timeout", "0").await;
    rig.pair.source.restart().await;
    drop(blocker);
    rig.reconnect().await;
    rig.assert_follows("a").await;
}

#[tokio::test]
async fn our_ddl_on_the_source_gives_way_to_the_application() {
    let rig = Rig::empty("CREATE TABLE a (id int NOT NULL UNIQUE, v text)").await;
    let report = rig.pair.source.connect().await;
    report.run("BEGIN; TABLE a").await;
    rig.console.run("ADD TABLE a").await;
    let queued = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock'";
    until_value(&rig.source, queued, "1").await;

    rig.source.run("SET lock_timeout = '5s'; INSERT INTO a VALUES (1); UPDATE a SET v = 'x'").await;
    eventually("the wait is explained", async || {
        rig.freshgate.table_column("public.a", "waiting_for").await.unwrap().contains("lock")
    })
    .await;
    drop(report);
    rig.assert_follows("a").await;
}

#[tokio::test]
async fn a_load_that_is_blocked_on_the_target_lets_go_of_the_source() {
    let rig = Rig::start(TWO_TABLES).await;
    let blocker = rig.block("a").await;
    rig.console.run("RELOAD TABLE a").await;
    until_value(&rig.target, "SELECT count(*) FROM pg_locks WHERE NOT granted", "1").await;
    rig.source.run("SET lock_timeout = '20s'; TRUNCATE a").await;
    drop(blocker);
    rig.assert_follows("a").await;
}

#[tokio::test]
async fn restarts_during_a_long_source_transaction_leave_no_slots_behind() {
    let mut rig = Rig::start(TWO_TABLES).await;
    let open = rig.pair.source.connect().await;
    open.run("BEGIN; SELECT pg_current_xact_id()").await;
    rig.source.run("CREATE SCHEMA s; CREATE TABLE s.loose (n int)").await;
    rig.console
        .run("CREATE REPLICATION SET timed WITH (interval = '100ms'); ADD TABLE s.loose TO timed WITH (refresh = 'full')")
        .await;
    let temporary = "SELECT slot_name FROM pg_replication_slots WHERE temporary";
    eventually("a load waits", async || rig.source.lines(temporary).await.len() == 1).await;
    let first = rig.source.value(temporary).await;

    rig.freshgate.kill().await;
    rig.start_again().await;
    eventually("it waits again", async || {
        rig.source.lines(temporary).await.iter().any(|slot| *slot != first)
    })
    .await;
    assert_eq!(rig.source.lines(temporary).await.len(), 1);
    drop(open);
    rig.assert_same("s.loose").await;
}

#[tokio::test]
async fn we_never_stay_a_synchronous_standby() {
    let mut rig = Rig::start(TWO_TABLES).await;
    set_system(&rig.source, "synchronous_standby_names", "ANY 1 (replica, *)").await;
    rig.until_interrupted("synchronous_standby_names").await;
    until_value(&rig.source, "SELECT count(*) FROM pg_stat_replication", "0").await;
    rig.assert_times_out("a").await;

    set_system(&rig.source, "synchronous_standby_names", "replica").await;
    rig.source.run("SET synchronous_commit = local").await;
    rig.assert_follows("a").await;

    rig.kill().await;
    set_system(&rig.source, "synchronous_standby_names", "*").await;
    assert_mentions(&rig.pair.freshgate().start_error().await, "List the real standbys by name");
}

#[tokio::test]
async fn two_instances_on_one_source_do_not_touch_each_other() {
    let rig = Rig::start(TWO_TABLES).await;
    rig.target.run("CREATE DATABASE second").await;
    let target = rig.pair.target.url_for("postgres", "second");
    let second = rig.pair.freshgate().target(&target).tables("a,b").start().await;
    let reader = connect(&second.url_for("postgres", "second")).await;
    reader.run("SET CURRENT QUERY WAITFORDATA = 50; TABLE a").await;

    rig.console.run("STOP SYNC; REMOVE TABLE b").await;
    rig.source.run("UPDATE a SET v = 'second'; UPDATE b SET v = 'second'").await;
    assert_eq!(reader.value("SELECT a.v, b.v FROM a, b").await, "second|second");
    second.console().await.run("DISABLE TABLE a").await;
    rig.console.run("START SYNC").await;
    rig.assert_follows("a").await;
    assert_eq!(rig.freshgate.metric(RESTARTS).await + second.metric(RESTARTS).await, 0.0);
}
