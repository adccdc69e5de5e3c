//! Names that come to mean something else while a read is held.

use super::raw::*;
use super::{COUNT, Shop};
use crate::support::{Pair, Sql};

#[tokio::test]
async fn a_statement_is_resolved_again_after_a_later_one_has_waited() {
    let shop = Shop::open().await;
    let definer = shop.freshgate.connect().await;
    definer.run("CREATE TABLE local (id int); CREATE VIEW v AS TABLE local").await;
    let mut client = shop.raw().await;
    let second_blocker = shop.pair.target.connect().await;
    second_blocker.run("BEGIN; LOCK other IN EXCLUSIVE MODE").await;
    shop.source.run("INSERT INTO other VALUES (2)").await;
    shop.lag("t").await;

    let text = format!("/* waitfordata=0.05 */ TABLE v; /* waitfordata=30 */ {COUNT}");
    client.send(&[query(text)]).await;
    shop.freshgate.wait_for_waiters(1).await;
    definer.run("CREATE OR REPLACE VIEW v AS TABLE other").await;
    shop.catch_up().await;
    assert_eq!(client.until("Z").await, "57W01 ZI");
}

#[tokio::test]
async fn the_search_path_is_asked_for_again_after_a_wait() {
    let shop = Shop::open().await;
    let definer = shop.freshgate.connect().await;
    definer.run("CREATE SCHEMA unused CREATE TABLE t (id int)").await;
    let mut client = shop.waiting("2").await;
    client.query("SET search_path = later, public").await;
    let second_blocker = shop.pair.target.connect().await;
    second_blocker.run("BEGIN; LOCK other IN EXCLUSIVE MODE").await;
    shop.source.run("INSERT INTO other VALUES (2)").await;
    shop.lag("t").await;

    client.send(&[query(COUNT)]).await;
    shop.freshgate.wait_for_waiters(1).await;
    definer.run("CREATE SCHEMA later CREATE VIEW t AS TABLE public.other").await;
    shop.catch_up().await;
    assert_eq!(client.until("Z").await, "57W01 ZI");
}

#[tokio::test]
async fn a_prepared_statement_follows_its_name_to_another_table() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    let running = [bind("", "s", &[]), execute("", 0), sync()];
    client.exchange(&[parse("s", COUNT), sync()], "Z").await;
    assert_eq!(client.exchange(&running, "Z").await, "2 [1] SELECT 1 ZI");
    for (change, count) in [
        (
            "ALTER TABLE t RENAME TO old; ALTER TABLE other RENAME TO t; INSERT INTO t VALUES (7), (8)",
            3,
        ),
        ("CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t); INSERT INTO child VALUES (20)", 5),
    ] {
        shop.lag("t").await;
        shop.source.run(change).await;
        client.send(&running).await;
        shop.catch_up_for_waiter().await;
        assert_eq!(client.until("Z").await, format!("2 [{count}] SELECT 1 ZI"), "{change}");
    }
}

#[tokio::test]
async fn a_table_that_is_new_on_the_source_is_read_whole() {
    let shop = Shop::open().await;
    let client = shop.freshgate.waiting_client(30).await;
    for (table, begin) in [("a", "BEGIN"), ("b", "BEGIN ISOLATION LEVEL REPEATABLE READ")] {
        let create = format!("CREATE TABLE {table} (id int PRIMARY KEY)");
        shop.source.run(&format!("{create}; INSERT INTO {table} VALUES (1), (2)")).await;
        client.run(begin).await;
        assert_eq!(client.value(&format!("SELECT count(*) FROM {table}")).await, "2");
        client.run("COMMIT").await;
    }
}

#[tokio::test]
async fn a_snapshot_holds_up_no_rewrite_once_its_transaction_has_ended() {
    let shop = Shop::with_config("[sync]\nauto_reload = false").await;
    let mut idle = Vec::new();
    for end in ["COMMIT", "ROLLBACK", "COMMIT AND CHAIN", "COMMIT; BEGIN", "SELECT 1 / 0 FROM t"] {
        let mut client = shop.waiting("30").await;
        client.query(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {COUNT}")).await;
        if client.query(end).await.ends_with("ZE") {
            client.exchange(&[run("ROLLBACK"), flush()], "C").await;
        }
        idle.push(client);
    }
    shop.source.run("ALTER TABLE t ALTER id TYPE bigint").await;
    let reader = shop.freshgate.waiting_client(5).await;
    assert_eq!(reader.value("SELECT pg_typeof(id)::text FROM t").await, "bigint");
}

#[tokio::test]
async fn a_table_that_is_new_on_the_source_hides_its_namesake() {
    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    source.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    let freshgate = pair.freshgate().tables("public.*,tenant.*").start().await;
    freshgate.wait_until_active().await;
    let client = freshgate.waiting_client(30).await;
    client.run("SET search_path = tenant, public").await;
    assert_eq!(client.value(COUNT).await, "0");
    let create = "CREATE SCHEMA tenant CREATE TABLE t (id int PRIMARY KEY)";
    source.run(&format!("{create}; INSERT INTO tenant.t VALUES (1)")).await;
    assert_eq!(client.value(COUNT).await, "1");
}
