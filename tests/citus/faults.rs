//! The guarantee, and each change exactly once, while nodes fail and shards move.

use std::cell::Cell;

use tokio_postgres::Client;

use crate::cluster;
use crate::lab::{self, ADD_ORDERS, Lab, ORDERS};
use crate::rig::until_value;
use crate::support::{Sql, connect, eventually, try_connect};

const PREPARED: &str = "SELECT count(*) > 0 FROM pg_prepared_xacts";

/// A waiting read fails, and does so since the first worker has missed a commit.
async fn assert_held(lab: &Lab, query: &str) {
    until_value(&lab.workers[0].connect().await, PREPARED, "t").await;
    let reader = lab.freshgate.waiting_client(0.3).await;
    eventually("a read is told of the worker", async || {
        let error = reader.error(query).await;
        assert_eq!(error.code().code(), "57W01", "{error:?}");
        error.detail().is_some_and(|detail| detail.contains("has yet to finish a commit"))
    })
    .await;
}

#[tokio::test]
async fn no_read_passes_while_a_worker_lacks_a_commit_not_after_a_restart_either() {
    let mut lab = Lab::with_orders().await;
    until_value(
        &lab.target,
        "SELECT count(*) FROM pg_constraint WHERE conname = 'orders_pkey'",
        "1",
    )
    .await;
    lab.tripwire.arm(true);
    lab.source.run("UPDATE orders SET total = 0").await;
    assert_held(&lab, "SELECT sum(total) FROM orders").await;
    assert_ne!(lab.target.value("SELECT sum(total) FROM orders").await, "0");

    lab.rig.freshgate.kill().await;
    lab.rig.pair.target.crash().await;
    lab.rig.pair.target.start_again().await;
    lab.rig.freshgate.start_again().await;
    assert_held(&lab, "SELECT sum(total) FROM orders").await;

    lab.tripwire.arm(false);
    lab.rig.reconnect().await;
    lab.follow(&["SELECT", "UPDATE orders SET total = total + 1"], &["orders"]).await;
}

#[tokio::test]
async fn a_load_and_a_table_of_one_shard_commit_in_two_phases_too() {
    let table = "CREATE TABLE lone (id int PRIMARY KEY, v int)";
    let lab = Lab::start(&format!("{table}; INSERT INTO lone VALUES (1, 0)")).await;
    let first = lab.tripwire.port;
    let keep_second = |on| {
        format!(
            "SELECT citus_set_node_property(nodename, nodeport, 'shouldhaveshards', {on}) FROM pg_dist_node WHERE groupid > 0 AND nodeport <> {first}"
        )
    };
    lab.target.run(&keep_second(false)).await;
    lab.target
        .run(&format!("{table}; SELECT create_distributed_table('lone', 'id', shard_count => 1)"))
        .await;
    lab.console.run("ADD TABLE lone").await;
    lab.assert_same("lone").await;

    lab.tripwire.arm(true);
    lab.source.run("UPDATE lone SET v = 1").await;
    assert_held(&lab, "TABLE lone").await;
    lab.tripwire.arm(false);
    lab.assert_same("lone").await;

    lab.console.run("DISABLE TABLE lone").await;
    lab.source.run("UPDATE lone SET v = 2").await;
    lab.tripwire.arm(true);
    lab.console.run("ENABLE TABLE lone").await;
    assert_held(&lab, "TABLE lone").await;
    lab.tripwire.arm(false);
    lab.assert_same("lone").await;
}

/// A coordinator that forgot a commit would take it back on the workers that have yet to finish it.
#[tokio::test]
async fn only_batches_of_distributed_tables_wait_for_the_disk() {
    let lab = Lab::start(&format!("{ORDERS}; CREATE TABLE local (id int PRIMARY KEY)")).await;
    lab.console.run(&format!("{ADD_ORDERS}; ADD TABLE local")).await;
    lab.freshgate.wait_until_active().await;
    for statement in [
        "CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE LOG 'commits with %.', current_setting('synchronous_commit'); RETURN NULL; END $$",
        "CREATE CONSTRAINT TRIGGER tell AFTER UPDATE ON freshgate.sync_positions INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION tell()",
        "ALTER TABLE freshgate.sync_positions ENABLE ALWAYS TRIGGER tell",
    ] {
        lab.target.run(statement).await;
    }
    let commits = || {
        ["on", "off"]
            .map(|level| lab.pair.target.log().matches(&format!("commits with {level}.")).count())
    };
    lab.follow(&["UPDATE orders SET total = 0"], &["orders"]).await;
    assert_eq!(commits(), [1, 0]);
    lab.follow(&["INSERT INTO local VALUES (1)"], &["local"]).await;
    assert_eq!(commits(), [1, 1]);
}

/// Commits and reads in turns until `faults` is done. A read may fail, but never miss a commit.
async fn work_during(source: &Client, proxy: &str, faults: impl AsyncFnOnce(&Cell<u32>)) -> u32 {
    let (is_over, answers, mut commits) = (Cell::new(false), Cell::new(0), 0);
    let work = async {
        let mut reader = None::<Client>;
        while !is_over.get() && commits < 100_000 {
            commits += 1;
            source
                .run(&format!(
                    "UPDATE orders SET total = total + 1, tenant = (tenant + id % 2) % 8 WHERE id <= 40;
                    INSERT INTO orders VALUES ({commits} % 8, {commits} + 100, 0)"
                ))
                .await;
            if reader.as_ref().is_none_or(Client::is_closed) {
                reader =
                    try_connect(&format!("{proxy}?options=-cfreshgate.waitfordata%3D1")).await.ok();
            }
            let Some(reader) = &reader else { continue };
            if let Ok(row) =
                reader.query_typed_one("SELECT count(*), sum(total) FROM orders", &[]).await
            {
                let expected = (40 + i64::from(commits), 820 + 40 * i64::from(commits));
                assert_eq!((row.get(0), row.get(1)), expected);
                answers.set(answers.get() + 1);
            }
        }
    };
    let faults = async {
        faults(&answers).await;
        is_over.set(true);
    };
    tokio::join!(work, faults);
    commits
}

async fn until_more(answers: &Cell<u32>) {
    let before = answers.get();
    eventually("reads are answered", async || answers.get() > before + 5).await;
}

async fn lab_with_history() -> Lab {
    let lab = Lab::start(ORDERS).await;
    lab.console.run(&ADD_ORDERS.replace(')', ", history = 'public.changes')")).await;
    lab.assert_same("orders").await;
    lab
}

async fn assert_each_once(lab: &Lab, commits: u32) {
    lab.assert_same("orders").await;
    assert_eq!(
        lab.reader.value("SELECT count(*) FROM changes").await,
        (40 + 41 * commits).to_string()
    );
    assert_eq!(lab.loaded_rows().await, 40.0);
}

#[tokio::test]
async fn each_change_lands_once_through_crashes_of_the_workers_and_the_coordinator() {
    let mut lab = lab_with_history().await;
    let (source, proxy) = (lab.pair.source.connect().await, lab.freshgate.url());
    let commits = work_during(&source, &proxy, async |answers| {
        for round in 0..12 {
            until_more(answers).await;
            let node = match round % 3 {
                2 => &mut lab.rig.pair.target,
                worker => &mut lab.workers[worker],
            };
            node.crash().await;
            node.start_again().await;
        }
        until_more(answers).await;
    })
    .await;
    lab.rig.reconnect().await;
    assert_each_once(&lab, commits).await;
}

#[tokio::test]
async fn each_change_lands_once_while_shards_move_to_a_new_worker_and_off_it() {
    let (lab, third) = tokio::join!(lab_with_history(), cluster::start_worker(lab::server()));
    let (port, operator) = (third.port(), lab.pair.target.connect().await);
    let shards = format!("SELECT count(*) FROM citus_shards WHERE nodeport = {port}");
    let commits = work_during(&lab.source, &lab.freshgate.url(), async |answers| {
        operator.run(&format!("SELECT citus_add_node('127.0.0.1', {port})")).await;
        until_more(answers).await;
        operator.run("SELECT rebalance_table_shards(rebalance_strategy => 'by_shard_count', threshold => 0)").await;
        assert_eq!(operator.value(&shards).await, "1");
        until_more(answers).await;
        operator.run(&format!("SELECT citus_drain_node('127.0.0.1', {port}, 'block_writes')")).await;
        assert_eq!(operator.value(&shards).await, "0");
        until_more(answers).await;
    })
    .await;
    assert_each_once(&lab, commits).await;
}

#[tokio::test]
async fn a_lock_on_a_worker_is_named_and_a_reader_that_holds_it_is_told() {
    let lab = Lab::with_orders().await;
    let holder = connect(&lab.freshgate.url()).await;
    let pid = holder.value("SELECT pg_backend_pid()").await;
    holder.run("BEGIN; SELECT FROM orders WHERE tenant = 1 FOR UPDATE").await;
    lab.source.run("UPDATE orders SET total = 0").await;
    eventually("the holder is named", async || {
        let cause = lab.freshgate.table_column("public.orders", "waiting_for").await.unwrap();
        cause.contains(&format!("process {pid} "))
    })
    .await;
    // The lane seems to wait for its client, for longer than a connection may be silent.
    lab.target.run("SELECT pg_sleep(14)").await;
    assert_eq!(lab.freshgate.metric("freshgate_abandoned_connections_total").await, 0.0);
    holder.run("SET CURRENT QUERY WAITFORDATA = 50").await;
    assert_eq!(holder.error("TABLE orders").await.code().code(), "40P01");
    holder.run("ROLLBACK").await;
    lab.assert_same("orders").await;
}

#[tokio::test]
async fn a_transaction_with_one_snapshot_may_wait_only_for_tables_of_the_coordinator() {
    let lab = Lab::start(&format!("{ORDERS}; CREATE TABLE local (id int PRIMARY KEY)")).await;
    lab.console.run(&format!("{ADD_ORDERS}; ADD TABLE local")).await;
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        for read in ["TABLE orders", "DO $$ BEGIN PERFORM FROM orders; END $$"] {
            lab.reader.run(&format!("BEGIN ISOLATION LEVEL {level}")).await;
            assert_eq!(lab.reader.error(read).await.code().code(), "0A000");
            lab.reader.run(&format!("ROLLBACK; BEGIN ISOLATION LEVEL {level}")).await;
            assert_eq!(lab.reader.value("SELECT count(*) FROM local").await, "0");
            let refusal = lab.reader.error(read).await;
            assert!(
                refusal.message().contains("needs the isolation level READ COMMITTED"),
                "{refusal:?}"
            );
            lab.reader.run("ROLLBACK").await;
        }
    }
}
