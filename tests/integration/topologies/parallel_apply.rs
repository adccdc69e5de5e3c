//! `--follow subscription`, when a subscription has more workers than one.

use super::{TABLES, code_of_read, commit_then_read};
use crate::engine::rig::until_value;
use crate::support::{Cluster, Pair, Sql};

#[tokio::test]
async fn other_workers_neither_hide_the_leader_nor_release_a_read_early() {
    let source = Cluster::builder().setting("logical_decoding_work_mem", "64kB");
    let target = Cluster::builder().setting("wal_retrieve_retry_interval", "100ms");
    let pair = Pair::start_with(source, target).await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run(TABLES).await;
    target.run(&format!("{TABLES}; TRUNCATE counter")).await;
    let has_parallel = "SELECT current_setting('server_version_num')::int >= 160000";
    let streaming = if target.value(has_parallel).await == "t" { "parallel" } else { "on" };
    let subscribe = async |name: &str, tables: &str| {
        source.run(&format!("CREATE PUBLICATION {name} {tables}")).await;
        let from = format!("CONNECTION '{}' PUBLICATION {name}", pair.source.url());
        let create = format!("CREATE SUBSCRIPTION {name} {from} WITH (streaming = {streaming})");
        target.run(&create).await;
    };
    let workers = "SELECT count(pid) FROM pg_stat_subscription";
    subscribe("first", "").await;
    until_value(&target, workers, "1").await;
    subscribe("second", "FOR TABLE counter, busy").await;
    let ready = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate = 'r'";
    until_value(&target, ready, "2").await;
    until_value(&target, workers, "2").await;
    // The second's next worker gets the first's place in shared memory, ahead of its own leader.
    target.run("ALTER SUBSCRIPTION first DISABLE").await;
    until_value(&target, workers, "1").await;
    let node = pair.freshgate().flag("--follow", "subscription").start().await;
    let reader = node.waiting_client(10).await;
    // The leader starts no worker until a transaction has shown it that all tables are ready.
    commit_then_read(&source, &reader).await;

    // The worker stops at the last row of a streamed transaction, which its leader has all of.
    let blocker = pair.target.connect().await;
    blocker.run("BEGIN; INSERT INTO busy VALUES (3000)").await;
    source.run("INSERT INTO busy SELECT generate_series(1, 3000)").await;
    let blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'";
    until_value(&target, blocked, "1").await;
    let parallel = "SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'parallel worker'";
    assert_eq!(target.value(parallel).await, if streaming == "parallel" { "1" } else { "0" });
    assert_eq!(code_of_read(&node, 0.5, "busy").await, "57W01");
    blocker.run("ROLLBACK").await;
    assert_eq!(reader.value("SELECT count(*) FROM busy").await, "3000");

    target.run("ALTER SUBSCRIPTION first ENABLE").await;
    for round in 2..12 {
        let rows = format!("generate_series({round} * 3000 - 2999, {round} * 3000)");
        source.run(&format!("INSERT INTO busy SELECT {rows}")).await;
        assert_eq!(reader.value("SELECT count(*) FROM busy").await, (round * 3000).to_string());
        commit_then_read(&source, &reader).await;
    }
}
