//! Tables are independent, and transactions stay whole and in order.

use super::rig::Rig;
use crate::support::Sql;

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, v text);
    CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE c (LIKE a INCLUDING ALL)";

async fn times_out(rig: &Rig, table: &str) -> String {
    let error = rig.reader.error(&format!("/* waitfordata=0.4 */ SELECT * FROM {table}")).await;
    assert_eq!(error.code().code(), "57W01", "{error:?}");
    error.detail().unwrap().to_owned()
}

#[tokio::test]
async fn a_blocked_table_holds_up_only_those_that_share_a_transaction_with_it() {
    let rig = Rig::start(TABLES).await;
    let blocker = rig.block("a").await;
    rig.source.run("INSERT INTO a VALUES (1)").await;
    rig.source.run("INSERT INTO b VALUES (1)").await;
    rig.assert_same("b").await;

    rig.source.run("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)").await;
    rig.source.run("INSERT INTO c VALUES (3)").await;
    rig.assert_same("c").await;
    let pid = blocker.value("SELECT pg_backend_pid()").await;
    crate::support::eventually("the blocker is named", async || {
        times_out(&rig, "b").await.contains(&pid)
    })
    .await;
    assert_eq!(rig.target.lines("SELECT id FROM b").await, ["1"]);

    blocker.run("COMMIT").await;
    rig.assert_same("a").await;
    rig.assert_same("b").await;
}

#[tokio::test]
async fn more_blocked_tables_than_lanes_still_leave_room() {
    let rig = Rig::start_with(TABLES, |freshgate| freshgate.config("[sync]\nmax_lanes = 1")).await;
    let blocker = rig.block("a, b").await;
    for id in 0..3 {
        for table in ["a", "b", "c"] {
            rig.source.run(&format!("INSERT INTO {table} VALUES ({id})")).await;
        }
        rig.assert_same("c").await;
    }
    drop(blocker);
    rig.assert_same("a").await;
    rig.assert_same("b").await;
}

#[tokio::test]
async fn a_foreign_key_on_the_target_keeps_commit_order() {
    let mut rig = Rig::start(TABLES).await;
    rig.target.run("ALTER TABLE b ADD FOREIGN KEY (id) REFERENCES a").await;
    rig.freshgate.restart().await;
    rig.reconnect().await;
    let _blocker = rig.block("a").await;
    for table in ["a", "b", "c"] {
        rig.source.run(&format!("INSERT INTO {table} VALUES (1)")).await;
    }
    rig.assert_same("c").await;
    times_out(&rig, "b").await;
}

#[tokio::test]
async fn a_row_comes_after_the_one_that_it_refers_to_on_the_source_and_goes_before_it() {
    let rig = Rig::start(
        "CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF orders DEFAULT;
        CREATE TABLE lines (id int PRIMARY KEY REFERENCES orders); CREATE TABLE payments (id int PRIMARY KEY)",
    )
    .await;
    let blocker = rig.block("orders").await;
    for table in ["orders", "lines", "payments"] {
        rig.source.run(&format!("INSERT INTO {table} VALUES (1)")).await;
    }
    rig.assert_same("payments").await;
    times_out(&rig, "lines").await;
    assert_eq!(rig.target.value("SELECT count(*) FROM lines").await, "0");
    rig.source.run("ALTER TABLE payments ADD FOREIGN KEY (id) REFERENCES orders").await;
    rig.source.run("UPDATE payments SET id = 1").await;
    times_out(&rig, "payments").await;
    drop(blocker);
    rig.assert_same("lines, payments").await;

    let blocker = rig.block("lines").await;
    for table in ["orders", "lines", "payments"] {
        for id in [2, 3] {
            rig.source.run(&format!("INSERT INTO {table} VALUES ({id})")).await;
        }
    }
    rig.source.run("INSERT INTO orders VALUES (4)").await;
    rig.assert_same("orders, payments").await;
    for table in ["lines", "payments", "orders"] {
        rig.source.run(&format!("DELETE FROM {table} WHERE id = 1")).await;
    }
    times_out(&rig, "orders").await;
    drop(blocker);
    rig.assert_same("orders, lines").await;
}

#[tokio::test]
async fn commit_order_makes_a_whole_set_wait() {
    let rig = Rig::start(TABLES).await;
    rig.console.run("ALTER REPLICATION SET default SET (apply_order = 'commit')").await;
    let blocker = rig.block("a").await;
    rig.source.run("INSERT INTO a VALUES (1)").await;
    rig.source.run("INSERT INTO b VALUES (1)").await;
    times_out(&rig, "b").await;
    rig.assert_same("c").await;
    drop(blocker);
    rig.assert_same("b").await;
}

#[tokio::test]
async fn a_reader_whose_lock_blocks_its_own_wait_is_told_so() {
    let rig = Rig::start(TABLES).await;
    rig.reader.run("BEGIN; LOCK TABLE a IN EXCLUSIVE MODE").await;
    rig.source.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)").await;
    rig.assert_same("c").await;
    rig.assert_refused("b", "40P01").await;
    rig.reader.run("ROLLBACK").await;
    rig.assert_same("b").await;
}

#[tokio::test]
async fn two_readers_that_block_each_others_waits_lose_only_one_read() {
    let rig = Rig::start(TABLES).await;
    let other = rig.freshgate.waiting_client(50).await;
    rig.reader.run("BEGIN; LOCK TABLE a IN EXCLUSIVE MODE").await;
    other.run("BEGIN; LOCK TABLE b IN EXCLUSIVE MODE").await;
    rig.source.run("INSERT INTO a VALUES (1)").await;
    rig.source.run("INSERT INTO b VALUES (1)").await;
    let (older, younger) = tokio::join!(rig.reader.value("SELECT count(*) FROM b"), async {
        rig.freshgate.wait_for_waiters(1).await;
        other.error("SELECT count(*) FROM a").await
    });
    assert_eq!((older.as_str(), younger.code().code()), ("1", "40P01"));
}

#[tokio::test]
async fn no_reader_ever_sees_half_a_transaction() {
    let rig = Rig::start(
        "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL);
        INSERT INTO a VALUES (1, 0); INSERT INTO b VALUES (1, 0)",
    )
    .await;
    let transfers = rig.source.run(
        "DO $$ BEGIN FOR i IN 1..3000 LOOP
        UPDATE a SET n = n - 1; UPDATE b SET n = n + 1; COMMIT; END LOOP; END $$",
    );
    let audits = crate::support::eventually("all transfers have arrived", async || {
        let row = rig.target.rows("SELECT a.n + b.n, b.n FROM a, b").await.remove(0);
        assert_eq!(row[0], "0");
        row[1] == "3000"
    });
    tokio::join!(transfers, audits);
}
