//! Transactions whose first snapshot serves all their reads.

use super::raw::*;
use super::{COUNT, Shop};
use crate::support::Sql;

const LEVEL: &str = "default_transaction_isolation";

/// A first statement that does not read `t` must wait for it all the same.
async fn expect_guarded(shop: &Shop, client: &mut Raw, first: &[Message], how: &str) {
    shop.lag("t").await;
    client.send(first).await;
    shop.catch_up_for_waiter().await;
    client.until("Z").await;
    let expected = format!("T [{}] SELECT 1 ZT", shop.source.value(COUNT).await);
    assert_eq!(client.query(COUNT).await, expected, "{how}");
    client.query("COMMIT").await;
}

#[tokio::test]
async fn the_first_statement_waits_however_the_level_was_set() {
    let shop = Shop::open().await;
    let setter = format!("BEGIN SET {LEVEL} = serializable; END");
    shop.target
        .run(&format!("CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS '{setter}'"))
        .await;
    shop.target.run("CREATE ROLE strict LOGIN SUPERUSER").await;
    shop.target.run(&format!("ALTER ROLE strict SET {LEVEL} = 'repeatable read'")).await;
    let option = format!("-c {LEVEL}=serializable");
    let set_config = format!("SELECT set_config('{LEVEL}', 'serializable', false)");
    for (parameter, before, begin) in [
        (None, "", "BEGIN ISOLATION LEVEL REPEATABLE READ"),
        (None, "", "BEGIN; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"),
        (None, "", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM other; COMMIT AND CHAIN"),
        (None, "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE", "BEGIN"),
        (None, &set_config, "BEGIN; LOCK other IN ACCESS SHARE MODE; SAVEPOINT a; SHOW port"),
        (None, "SELECT f()", "BEGIN"),
        (Some(("options", &*option)), "", "BEGIN"),
        (Some(("user", "strict")), "", "BEGIN"),
    ] {
        let mut client = Raw::connect(shop.freshgate.port(), parameter.as_slice()).await;
        client.query(before).await;
        client.query("SET CURRENT QUERY WAITFORDATA = 30").await;
        let how = format!("{parameter:?} {before} {begin}");
        expect_guarded(&shop, &mut client, &[query(format!("{begin}; TABLE other"))], &how).await;
        for first in [query("SELECT 1"), [parse("", "SELECT 2"), sync()].concat()] {
            client.query(begin).await;
            expect_guarded(&shop, &mut client, &[first], &how).await;
        }
    }
}

#[tokio::test]
async fn an_implicit_transaction_is_guarded_too() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    client.query(&format!("SET {LEVEL} = serializable")).await;
    shop.lag("t").await;
    let alone = [run("TABLE other"), sync()];
    assert_eq!(client.exchange(&alone, "Z").await, "1 2 [1] SELECT 1 ZI");

    client.send(&[run("TABLE other"), flush()]).await;
    shop.catch_up_for_waiter().await;
    client.until("C").await;
    assert_eq!(client.exchange(&[run(COUNT), sync()], "Z").await, "1 2 [2] SELECT 1 ZI");
}

#[tokio::test]
async fn only_a_read_of_a_table_that_was_behind_fails() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("1").await;
    shop.lag("t").await;
    client.query("BEGIN ISOLATION LEVEL REPEATABLE READ").await;
    assert_eq!(client.query("TABLE other; SAVEPOINT a").await, "T [1] SELECT 1 SAVEPOINT ZT");
    shop.catch_up().await;
    shop.freshgate.waiting_client(30).await.run(COUNT).await;
    assert_eq!(client.query(COUNT).await, "57W01 ZE");
    assert_eq!(client.query("ROLLBACK TO a; TABLE other").await, "ROLLBACK T [1] SELECT 1 ZT");
    assert_eq!(client.query(&format!("COMMIT; {COUNT}")).await, "COMMIT T [2] SELECT 1 ZI");
}

#[tokio::test]
async fn read_committed_waits_anew_for_each_read_and_for_its_own_tables() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    client.query("BEGIN; TABLE t; SET CURRENT QUERY WAITFORDATA = 30").await;
    shop.lag("t").await;
    assert_eq!(client.query("TABLE other").await, "T [1] SELECT 1 ZT");
    client.send(&[query(COUNT)]).await;
    shop.catch_up_for_waiter().await;
    assert_eq!(client.until("Z").await, "T [2] SELECT 1 ZT");
}

#[tokio::test]
async fn a_snapshot_from_before_the_register_was_set_is_refused() {
    let shop = Shop::open().await;
    let (begin, set) = ("BEGIN ISOLATION LEVEL REPEATABLE READ", "SET freshgate.waitfordata = 30");
    let mut client = shop.raw().await;
    for first in [query("SELECT 1"), [parse("", "SELECT 1"), sync()].concat()] {
        client.query(&format!("RESET ALL; {begin}")).await;
        client.exchange(&[first, query(set)], "ZZ").await;
        assert_eq!(client.query("SELECT FROM pg_am LIMIT 0").await, "T SELECT 0 ZT");
        assert_eq!(client.query(COUNT).await, "25001 ZE");
        client.query("ROLLBACK").await;
    }

    shop.target.run(begin).await;
    let exported = shop.target.value("SELECT pg_export_snapshot()").await;
    let import = format!("{begin}; SET TRANSACTION SNAPSHOT '{exported}'; {COUNT}; COMMIT");
    assert_eq!(client.query(&import).await, "BEGIN SET 25001 ZE");

    client.query("ROLLBACK; RESET ALL").await;
    let portal = [parse("s", COUNT), bind("p", "s", &[]), run(set), execute("p", 0), sync()];
    assert_eq!(client.exchange(&portal, "Z").await, "1 2 1 2 SET 25001 ZI");

    // The wait of a later portal of that statement does nothing for it.
    client.query("RESET ALL").await;
    let portals =
        [bind("p", "s", &[]), run(set), bind("q", "s", &[]), execute("p", 0), execute("q", 0)];
    let answer = client.exchange(&[portals.concat(), sync()], "Z").await;
    assert_eq!(answer, "2 1 2 SET 2 25001 ZI");
}
