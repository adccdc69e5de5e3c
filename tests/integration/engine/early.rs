//! Rows that are written before their turn show only in their turn, and are in nobody's way.

use tokio_postgres::Client;

use super::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, eventually};

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, n int, v text, u int UNIQUE);
    CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO b VALUES (0, 0)";
const SUMMARY: &str = "SELECT count(*), sum(hashtext(a::text)) FROM a";
const KEPT: &str = "freshgate_early_writes_total";
const UNDONE: &str = "freshgate_early_rollbacks_total";
const OPEN_WRITERS: &str = "SELECT count(*) FROM pg_stat_activity
    WHERE application_name LIKE '%(apply)%' AND backend_xid IS NOT NULL";

/// Its source streams a transaction from the first 64 kB on.
async fn rig() -> Rig {
    let source = Cluster::builder().setting("logical_decoding_work_mem", "64kB");
    let pair = Pair::start_with(source, Cluster::builder()).await;
    let rig = Rig::on(pair, TABLES, |freshgate| freshgate.tables("public.*")).await;
    rig.freshgate.wait_until_active().await;
    rig
}

/// A kilobyte for each row.
fn insert(first: u32, count: u32) -> String {
    format!(
        "INSERT INTO a SELECT id, 0, repeat('x', 1000), id FROM generate_series({first}, {}) id",
        first + count - 1
    )
}

/// Begins a transaction with `change`, and returns its connection once the target is writing it.
async fn begin(rig: &Rig, change: &str) -> Client {
    let (writer, size) = (rig.pair.source.connect().await, "SELECT pg_relation_size('a')");
    let before = rig.target.value(size).await;
    writer.run(&format!("BEGIN; {change}")).await;
    // Any commit flushes the WAL.
    rig.source.run("SELECT pg_logical_emit_message(true, 'test', '')").await;
    until_value(&rig.target, &format!("{size} > {before} + 2000000"), "t").await;
    writer
}

#[tokio::test]
async fn a_large_transaction_is_written_while_it_is_open_and_others_pass_it() {
    let rig = rig().await;
    let writer = begin(&rig, &insert(1, 6000)).await;
    rig.source.run(&insert(100_000, 3)).await;
    assert_eq!(rig.reader.value("SELECT count(*) FROM a").await, "3");

    writer.run("UPDATE b SET n = 1; UPDATE a SET n = id, id = -id WHERE id > 50; DELETE FROM a WHERE id < 9 AND id > 0").await;
    assert_eq!(rig.reader.value("SELECT count(*) + sum(b.n) FROM a, b").await, "3");
    writer.run("COMMIT").await;
    rig.assert_same_answer(SUMMARY).await;
    rig.assert_same("b").await;
    assert_eq!([rig.freshgate.metric(KEPT).await, rig.freshgate.metric(UNDONE).await], [1.0, 0.0]);
    assert_eq!(rig.freshgate.metric("freshgate_applied_rows_total").await, 11_965.0);
}

#[tokio::test]
async fn a_large_transaction_is_not_written_ahead_of_a_change_to_its_rows() {
    let rig = rig().await;
    let blocker = rig.block("b").await;
    rig.source.run("UPDATE b SET n = 1").await;
    until_value(&rig.target, "SELECT count(*) FROM pg_locks WHERE NOT granted", "1").await;
    rig.source.run(&format!("UPDATE b SET n = 2; {}", insert(1, 10))).await;
    let writer = rig.pair.source.connect().await;
    writer.run(&format!("BEGIN; TRUNCATE a; {}", insert(11, 6000))).await;
    let written = rig.source.value("SELECT pg_logical_emit_message(true, 'test', '')").await;
    until_value(
        &rig.source,
        &format!("SELECT write_lsn >= '{written}' FROM pg_stat_replication"),
        "t",
    )
    .await;

    blocker.run("COMMIT").await;
    until_value(&rig.target, "SELECT pg_relation_size('a') > 2000000", "t").await;
    writer.run("COMMIT").await;
    rig.assert_same_answer(SUMMARY).await;
    assert_eq!(rig.freshgate.metric(KEPT).await, 1.0);
}

#[tokio::test]
async fn what_the_source_takes_back_or_alters_is_rolled_back() {
    let rig = rig().await;
    let ends = [
        "ROLLBACK",
        "ROLLBACK TO early; INSERT INTO a VALUES (-1); COMMIT",
        "ALTER TABLE a ADD COLUMN w int DEFAULT 7; COMMIT",
    ];
    for (round, end) in (1..).zip(ends) {
        let writer =
            begin(&rig, &format!("SAVEPOINT early; {}", insert(round * 10_000, 6000))).await;
        writer.run(end).await;
        rig.assert_same_answer(SUMMARY).await;
        until_value(&rig.target, OPEN_WRITERS, "0").await;
    }
    assert_eq!(rig.freshgate.metric(KEPT).await, 0.0);
}

#[tokio::test]
async fn it_gives_way_to_a_user_a_command_and_a_lost_connection() {
    let rig = rig().await;
    let terminate = OPEN_WRITERS.replace("count(*)", "pg_terminate_backend(pid)");
    let events = [
        (&rig.target, "BEGIN; LOCK TABLE a; COMMIT"),
        (&rig.console, "STOP SYNC; START SYNC"),
        (&rig.target, &terminate),
        (&rig.console, "RELOAD TABLE a"),
    ];
    for (round, (client, event)) in (1..).zip(events) {
        let writer = begin(&rig, &insert(round * 10_000, 6000)).await;
        client.run(event).await;
        until_value(&rig.target, OPEN_WRITERS, "0").await;
        writer.run("COMMIT").await;
        rig.assert_same_answer(SUMMARY).await;
    }
    assert_eq!(rig.freshgate.metric(KEPT).await, 0.0);
}

#[tokio::test]
async fn a_transaction_that_is_streamed_again_lands_once() {
    let mut rig = rig().await;
    // That keeps the source from being told of what follows.
    let blocker = rig.block("b").await;
    rig.source.run("UPDATE b SET n = 1").await;
    begin(&rig, &insert(1, 30_000)).await.run("COMMIT").await;
    rig.source.run("DELETE FROM a").await;
    rig.assert_same("a").await;
    rig.freshgate.restart().await;
    drop(blocker);
    rig.reconnect().await;
    rig.assert_same("b").await;
    rig.assert_same("a").await;
    assert_eq!(rig.freshgate.metric(UNDONE).await, 0.0);
}

/// Queues transactions of a megabyte each, with `more` in each, and then lets them all through. A reader
/// must see them whole and in order.
async fn apply_backlog(rig: &Rig, more: &str) {
    rig.source.run(&insert(0, 1000)).await;
    rig.assert_same_answer(SUMMARY).await;
    rig.console.run("STOP SYNC default").await;
    for n in 1..=24 {
        let more = more.replace("$n", &n.to_string());
        rig.source.run(&format!("{}; {more}; UPDATE b SET n = {n}", insert(n * 1000, 1000))).await;
    }
    let written = rig.source.value("SELECT pg_current_wal_lsn()").await;
    until_value(
        &rig.source,
        &format!("SELECT write_lsn >= '{written}' FROM pg_stat_replication"),
        "t",
    )
    .await;
    rig.console.run("START SYNC default").await;
    eventually("all is applied", async || {
        let seen = rig.target.rows("SELECT n, (SELECT count(*) / 1000 - 1 FROM a) FROM b").await;
        assert_eq!(seen[0][0], seen[0][1]);
        seen[0][0] == "24"
    })
    .await;
    rig.assert_same_answer(SUMMARY).await;
}

#[tokio::test]
async fn batches_of_one_table_overlap_and_commit_in_order() {
    let rig = rig().await;
    // A row that all change, rows of the one before, and a key that moves on from batch to batch.
    let more =
        "UPDATE a SET n = n + $n WHERE id = 1 OR id BETWEEN $n * 1000 - 20 AND $n * 1000 + 20;
        UPDATE a SET id = -$n WHERE id = 1 - $n; UPDATE a SET n = n + 1 WHERE id = -$n;
        DELETE FROM a WHERE id = 5; INSERT INTO a VALUES (5, $n)";
    apply_backlog(&rig, more).await;
    assert!(rig.freshgate.metric(KEPT).await >= 2.0);
    assert_eq!(rig.freshgate.metric(UNDONE).await, 0.0);
}

#[tokio::test]
async fn batches_that_get_in_each_others_way_are_written_in_their_turn() {
    let rig = rig().await;
    // Each takes the unique value of a row that no other change of its own batch has touched.
    let more = "UPDATE a SET u = NULL WHERE id = $n + 100; UPDATE a SET u = $n + 96 WHERE id = $n + 500 AND $n > 4";
    apply_backlog(&rig, more).await;
    assert!(rig.freshgate.metric(KEPT).await + rig.freshgate.metric(UNDONE).await >= 2.0);
    assert_eq!(rig.loaded_rows().await, 1.0);
}

#[tokio::test]
async fn nothing_overtakes_a_truncate() {
    let rig = rig().await;
    let more = "INSERT INTO b VALUES ($n, 0); TRUNCATE b; INSERT INTO b VALUES (-$n, 0)";
    apply_backlog(&rig, more).await;
    assert!(rig.freshgate.metric(KEPT).await >= 2.0);
}
