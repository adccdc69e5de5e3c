//! `--follow`: the guarantee over a native subscription, and over a physical standby.

use super::{TABLES, assert_fresh_and_prompt, code_of_read, commit_then_read};
use crate::engine::rig::until_value;
use crate::support::{Cluster, Freshgate, Pair, Relay, Sql, eventually};

const OURS: &str = "SELECT (SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'freshgate%')
    + (SELECT count(*) FROM pg_replication_slots WHERE slot_name LIKE 'freshgate%')";

async fn until_code(node: &Freshgate, table: &str, code: &str) {
    eventually(&format!("a read of {table} is {code}"), async || {
        code_of_read(node, 0.5, table).await == code
    })
    .await;
}

#[tokio::test]
async fn a_subscription_gives_the_guarantee_and_its_states_the_three_errors() {
    let pair = Pair::start_with(
        Cluster::builder(),
        Cluster::builder().setting("wal_retrieve_retry_interval", "100ms"),
    )
    .await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run(&format!("{TABLES}; CREATE PUBLICATION p FOR TABLE counter, busy")).await;
    target.run(&format!("{TABLES}; TRUNCATE counter")).await;
    let follow = || pair.freshgate().flag("--follow", "subscription");
    assert!(follow().start_error().await.contains("no subscription"));
    target
        .run(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p", pair.source.url()))
        .await;
    let node = follow().start().await;
    assert_fresh_and_prompt(&pair.source, &node).await;

    target.run("BEGIN; LOCK TABLE counter IN EXCLUSIVE MODE").await;
    source.run("UPDATE counter SET n = 0").await;
    assert_eq!(code_of_read(&node, 0.3, "counter").await, "57W01");
    assert_eq!(code_of_read(&node, 30.0, "other.t").await, "fresh");
    target.run("COMMIT; ALTER SUBSCRIPTION s DISABLE").await;
    let error = node.waiting_client(30).await.error("TABLE counter").await;
    assert_eq!(
        (error.code().code(), error.hint().unwrap()),
        ("55W01", "On the target, run ALTER SUBSCRIPTION s ENABLE.")
    );

    target.run("INSERT INTO counter VALUES (2, 0); ALTER SUBSCRIPTION s ENABLE").await;
    source.run("INSERT INTO counter VALUES (2, 0); DELETE FROM counter WHERE id = 2").await;
    until_code(&node, "counter", "55W02").await;
    target.run("DELETE FROM counter WHERE id = 2").await;
    until_code(&node, "counter", "fresh").await;

    source.run("ALTER PUBLICATION p ADD TABLE other.t").await;
    target.run("ALTER SUBSCRIPTION s REFRESH PUBLICATION").await;
    assert_eq!(node.waiting_client(30).await.value("SELECT count(*) FROM other.t").await, "1");
    assert_eq!(node.table_column("other.t", "state").await.unwrap(), "Active");
    assert_eq!(node.console().await.error("STOP SYNC").await.code().code(), "0A000");
    assert_eq!([source.value(OURS).await, target.value(OURS).await], ["0", "0"]);
}

#[tokio::test]
async fn a_standby_gives_the_guarantee_also_across_ddl_and_restarts() {
    let mut pair = Pair::start().await;
    pair.source.connect().await.run(TABLES).await;
    let mut standby = pair.source.standby().await;
    assert!(
        pair.freshgate().flag("--follow", "standby").start_error().await.contains("not a standby")
    );
    assert!(
        pair.freshgate().target(&standby.url()).start_error().await.contains("--follow standby")
    );
    let node = pair.freshgate().target(&standby.url()).flag("--follow", "standby").start().await;
    assert_fresh_and_prompt(&pair.source, &node).await;

    let (source, replay) = (pair.source.connect().await, standby.connect().await);
    source.run("CREATE VIEW new AS SELECT n + 0 AS n FROM counter; UPDATE counter SET n = 7").await;
    assert_eq!(node.waiting_client(30).await.value("TABLE new").await, "7");
    replay.run("SELECT pg_wal_replay_pause()").await;
    until_value(&replay, "SELECT pg_get_wal_replay_pause_state()", "paused").await;
    source.run("UPDATE counter SET n = 8").await;
    assert_eq!(code_of_read(&node, 30.0, "counter").await, "55W01");
    assert_eq!(source.value(OURS).await, "0");

    pair.source.stop().await;
    standby.configure("wal_retrieve_retry_interval = '100ms'");
    standby.restart().await;
    assert_ne!(code_of_read(&node, 0.3, "counter").await, "fresh");
    pair.source.start_again().await;
    until_code(&node, "counter", "fresh").await;
    commit_then_read(&pair.source.connect().await, &node.waiting_client(30).await).await;

    standby.connect().await.run("SELECT pg_promote()").await;
    pair.source.connect().await.run("UPDATE counter SET n = 9").await;
    assert_eq!(code_of_read(&node, 30.0, "counter").await, "55W01");
}

#[tokio::test]
async fn a_standby_that_has_crashed_back_to_an_earlier_state_gives_no_stale_answer() {
    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    source.run(TABLES).await;
    let standby = pair.source.standby().await;
    let (relay, direct) = (Relay::to(standby.port()).await, standby.connect().await);
    let node = pair.freshgate().target(&relay.url()).flag("--follow", "standby").start().await;
    // That looks like a crash, but only for a moment.
    direct.run("SELECT pg_stat_reset_shared('archiver')").await;
    until_code(&node, "counter", "fresh").await;
    source.run("UPDATE counter SET n = 7").await;
    assert_eq!(node.waiting_client(30).await.value("SELECT n FROM counter").await, "7");

    standby.configure("recovery_min_apply_delay = '1h'");
    direct.run("SELECT pg_reload_conf()").await;
    until_value(&direct, "SHOW recovery_min_apply_delay", "1h").await;
    relay.silence_freshgate(&direct).await;
    standby.crash_backend().await;
    assert_ne!(standby.connect().await.value("SELECT n FROM counter").await, "7");
    assert_ne!(code_of_read(&node, 1.0, "counter").await, "fresh");
}

#[tokio::test]
async fn every_subscription_of_a_table_counts_and_so_does_a_new_partition() {
    let mut pair = Pair::start().await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    target.run("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id)").await;
    for (name, filter) in [("low", "id < 0"), ("high", "id > 0")] {
        source.run(&format!("CREATE PUBLICATION {name} FOR TABLE t WHERE ({filter})")).await;
        let url = pair.source.url();
        let options = format!("CONNECTION '{url}' PUBLICATION {name} WITH (copy_data = false)");
        target.run(&format!("CREATE SUBSCRIPTION {name} {options}")).await;
    }
    let node = pair.freshgate().flag("--follow", "subscription").start().await;
    for name in ["low", "high"] {
        target.run(&format!("ALTER SUBSCRIPTION {name} DISABLE")).await;
        assert_eq!(code_of_read(&node, 30.0, "t").await, "55W01", "{name}");
        target.run(&format!("ALTER SUBSCRIPTION {name} ENABLE")).await;
    }

    target.run("ALTER SUBSCRIPTION high DISABLE").await;
    assert_eq!(code_of_read(&node, 30.0, "t").await, "55W01");
    target.run("CREATE TABLE one PARTITION OF t FOR VALUES IN (1)").await;
    assert_eq!(code_of_read(&node, 30.0, "one").await, "55W01");

    pair.source.stop().await;
    target.run("CREATE TABLE two PARTITION OF t FOR VALUES IN (2); CREATE TABLE own ()").await;
    assert_ne!(code_of_read(&node, 0.5, "two").await, "fresh");
    assert_eq!(code_of_read(&node, 30.0, "own").await, "fresh");
}
