//! Ending a wait or a statement from outside.

use super::raw::*;
use super::{COUNT, Shop};
use crate::support::{Sql, eventually};

async fn wait_until_sleeping(shop: &Shop, client: &Raw) {
    let event = format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {}", client.pid());
    eventually("the backend sleeps", async || shop.target.value(&event).await == "PgSleep").await;
}

#[tokio::test]
async fn a_cancel_request_ends_a_wait_a_sleep_or_a_running_statement() {
    let shop = Shop::open().await;
    shop.lag("t").await;
    for minor in [0, 2] {
        let mut client = Raw::connect_as(shop.freshgate.port(), minor, &[]).await;
        client.query("SET CURRENT QUERY WAITFORDATA = 3600; BEGIN").await;
        client.send(&[query(COUNT)]).await;
        shop.freshgate.wait_for_waiters(1).await;
        client.cancel().await;
        assert_eq!(client.until("Z").await, "57014 ZE");
        shop.freshgate.wait_for_waiters(0).await;

        client.query("ROLLBACK").await;
        assert_eq!(client.exchange(&[query("SELECT 2")], "N").await, "N");
        client.cancel().await;
        assert_eq!(client.until("Z").await, "57014 ZI");

        client.send(&[query("/* waitfordata=0 */ SELECT pg_sleep(3600)")]).await;
        wait_until_sleeping(&shop, &client).await;
        client.cancel().await;
        assert_eq!(client.until("Z").await, "T 57014 ZI");
    }
}

#[tokio::test]
async fn a_late_or_foreign_cancel_request_hits_nothing() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    shop.lag("t").await;
    client.cancel().await;
    client.send(&[query(COUNT)]).await;
    shop.freshgate.wait_for_waiters(1).await;
    let mut wrong = client.key().to_vec();
    wrong[4] ^= 1;
    client.cancel_with(&wrong).await;
    shop.catch_up().await;
    assert_eq!(client.until("Z").await, "T [2] SELECT 1 ZI");

    // Each request races with the end of a statement.
    let mut client = shop.raw().await;
    for _ in 0..50 {
        client.send(&[query("SELECT pg_sleep(0.001)")]).await;
        client.cancel().await;
        client.until("Z").await;
        assert_eq!(client.query("SELECT pg_sleep(0.005)").await, "T [] SELECT 1 ZI");
    }
}

#[tokio::test]
async fn a_waiter_is_freed_when_its_client_or_its_backend_goes() {
    let shop = Shop::open().await;
    shop.lag("t").await;
    // The second statement is longer than the proxy reads ahead.
    for padding in [0, 100_000] {
        let mut client = shop.waiting("3600").await;
        client.send(&[query(COUNT.to_owned() + &" ".repeat(padding))]).await;
        shop.freshgate.wait_for_waiters(1).await;
        let backend = format!("SELECT FROM pg_stat_activity WHERE pid = {}", client.pid());
        drop(client);
        shop.freshgate.wait_for_waiters(0).await;
        eventually("the backend ends", async || shop.target.rows(&backend).await.is_empty()).await;
    }

    let mut client = shop.waiting("3600").await;
    client.send(&[query(COUNT)]).await;
    shop.freshgate.wait_for_waiters(1).await;
    shop.target.run(&format!("SELECT pg_terminate_backend({})", client.pid())).await;
    assert_eq!(client.until("Z").await, "57P01");
    shop.freshgate.wait_for_waiters(0).await;
}

#[tokio::test]
async fn what_a_client_sent_before_leaving_still_runs() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    client.send(&[query("CREATE TABLE parting ()"), message(b'X', &[])]).await;
    drop(client);
    let made = async || shop.target.value("SELECT to_regclass('parting')").await == "parting";
    eventually("the table is made", made).await;
}
