//! What the source has been told of survives a crash of the target, and no read trusts what did not.

use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Relay, Sql, eventually};

#[tokio::test]
async fn asynchronous_commit_by_a_reload_loses_nothing_in_a_crash() {
    let target = Cluster::builder().setting("wal_writer_delay", "10s").setting("autovacuum", "off");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let setup = "CREATE TABLE t (id int PRIMARY KEY)";
    let mut rig = Rig::on(pair, setup, |freshgate| freshgate.tables("t")).await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("INSERT INTO t VALUES (1)").await;
    rig.assert_same("t").await;

    rig.pair.target.configure("synchronous_commit = off");
    rig.target.run("SELECT pg_reload_conf()").await;
    until_value(&rig.target, "SHOW synchronous_commit", "off").await;
    rig.source.run("INSERT INTO t VALUES (2)").await;
    let written = rig.source.value("SELECT pg_current_wal_lsn()").await;
    let released = format!("SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots");
    until_value(&rig.source, &released, "t").await;
    rig.pair.target.crash().await;

    rig.pair.target.start_again().await;
    rig.reconnect().await;
    rig.source.run("INSERT INTO t VALUES (3)").await;
    assert_eq!(rig.reader.lines("SELECT id FROM t ORDER BY id").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_crashed_backend_takes_commits_with_it_and_no_read_misses_them() {
    let target = Cluster::builder().setting("wal_writer_delay", "10s").setting("autovacuum", "off");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let relay = Relay::to(pair.target.port()).await;
    let setup = "CREATE TABLE t (id int PRIMARY KEY)";
    let mut rig = Rig::on(pair, setup, |it| it.target(&relay.url()).tables("t")).await;
    rig.freshgate.wait_until_active().await;
    let count = "SELECT count(*)::int FROM t";
    // Once a second, a durable commit of ours flushes the rest, and may come between.
    for round in 1..=10 {
        rig.source.run(&format!("INSERT INTO t VALUES ({round})")).await;
        assert_eq!(rig.reader.query_one(count, &[]).await.unwrap().get::<_, i32>(0), round);
        relay.silence_freshgate(&rig.target).await;
        rig.pair.target.crash_backend().await;

        let is_lost = rig.pair.target.connect().await.value(count).await != round.to_string();
        match rig.freshgate.waiting_client(2).await.query_one(count, &[]).await {
            Ok(row) => assert_eq!(row.get::<_, i32>(0), round),
            Err(error) => assert!(matches!(error.code().unwrap().code(), "55W01" | "57W01")),
        }
        relay.cut();
        rig.reconnect().await;
        eventually("reads pass again", async || rig.reader.query(count, &[]).await.is_ok()).await;
        rig.assert_same("t").await;
        if is_lost {
            return;
        }
    }
    panic!("no commit was lost");
}

#[tokio::test]
async fn where_a_crash_would_not_show_each_commit_is_durable() {
    let pair = Pair::start().await;
    let target = pair.target.connect().await;
    target.run("CREATE FUNCTION pg_catalog.aurora_version() RETURNS text RETURN '15'").await;
    let rig = Rig::on(pair, "CREATE TABLE t (id int PRIMARY KEY)", |it| it.tables("t")).await;
    rig.freshgate.wait_until_active().await;
    target.run("ALTER TABLE t ADD level text DEFAULT current_setting('synchronous_commit')").await;
    rig.source.run("INSERT INTO t VALUES (1)").await;
    assert_eq!(rig.reader.value("SELECT level FROM t").await, "on");
}
