//! The wait comes before the connection.

use futures_util::future::join_all;

use crate::clients::raw::*;
use crate::clients::{COUNT, Shop, TIMEOUT};
use crate::support::Sql;

#[tokio::test]
async fn a_lagging_table_starves_nobody() {
    const CLIENTS: usize = 300;
    let shop = Shop::pooled(2, "").await;
    let mut clients = join_all((0..CLIENTS).map(|_| shop.waiting("60"))).await;
    shop.lag("t").await;
    for (number, client) in clients.iter_mut().enumerate() {
        let messages = match number % 4 {
            0 => query(COUNT),
            1 => [run(COUNT), sync()].concat(),
            2 => [run("BEGIN"), run(COUNT), run("COMMIT"), sync()].concat(),
            _ => {
                client.query("BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY").await;
                client.query(&format!("SET LOCAL lock_timeout = {}", 1000 + number)).await;
                query(format!("{COUNT}; SHOW lock_timeout; SHOW transaction_read_only; COMMIT"))
            }
        };
        client.send(&[messages]).await;
    }
    shop.freshgate.wait_for_waiters(CLIENTS).await;
    shop.until_pool("in_use pinned", "0 0").await;
    assert_eq!(shop.waiting("60").await.value("SELECT count(*) FROM other").await, "1");
    shop.catch_up().await;
    for (number, client) in clients.iter_mut().enumerate() {
        let answer = client.until("Z").await;
        assert!(answer.contains("[2]") && answer.ends_with("ZI"), "{answer}");
        let settings = format!("[{}ms] SHOW T [on]", 1000 + number);
        assert!(number % 4 != 3 || answer.contains(&settings), "{answer}");
    }
    assert!(shop.backends().await <= 2);
}

#[tokio::test]
async fn a_read_times_out_or_is_cancelled_without_a_connection() {
    let shop = Shop::pooled(1, "").await;
    let (mut client, mut in_block) = (shop.waiting("0.2").await, shop.waiting("60").await);
    shop.lag("t").await;
    in_block.query("BEGIN; SAVEPOINT a").await;
    in_block.send(&[query(COUNT)]).await;
    let mut occupant = shop.occupant().await;
    assert_eq!(client.query(COUNT).await, format!("{TIMEOUT} ZI"));
    assert_eq!(
        client.exchange(&[run(COUNT), close("P"), sync()], "Z").await,
        format!("{TIMEOUT} ZI")
    );
    let waiters = shop.freshgate.console().await.records("SHOW WAITERS").await;
    assert_eq!(waiters[0].get("pid"), None);
    in_block.cancel().await;
    assert_eq!(in_block.until("Z").await, "57014 ZE");

    occupant.query("COMMIT").await;
    shop.catch_up().await;
    assert_eq!(in_block.query("SELECT 1").await, "25P02 ZE");
    assert_eq!(in_block.query("ROLLBACK TO a").await, "ROLLBACK ZT");
    assert_eq!(in_block.value(COUNT).await, "2");
}

#[tokio::test]
async fn every_read_sees_its_own_write_whichever_connection_it_gets() {
    let shop = Shop::pooled(3, "").await;
    join_all((0..12).map(async |number| {
        let (source, mut client) = (shop.pair.source.connect().await, shop.waiting("60").await);
        client.exchange(&[parse("s", "SELECT count(*) FROM t WHERE id = $1"), sync()], "Z").await;
        for id in (0..40).map(|round| (100 * (number + 1) + round).to_string()) {
            source.run(&format!("INSERT INTO t VALUES ({id})")).await;
            let read = [bind("", "s", &[&id]), execute("", 0)].concat();
            let messages = match number % 2 {
                0 => read,
                _ => [run("BEGIN ISOLATION LEVEL REPEATABLE READ"), read, run("COMMIT")].concat(),
            };
            let answer = client.exchange(&[messages, sync()], "Z").await;
            assert!(answer.contains("[1]"), "{answer}");
        }
    }))
    .await;
}

#[tokio::test]
async fn the_time_in_line_is_no_part_of_the_period() {
    let shop = Shop::pooled(1, "").await;
    // Which `t` is meant then takes a connection to find out.
    shop.target.run("CREATE SCHEMA twin; CREATE TABLE twin.t (id int)").await;
    let (mut client, mut occupant) = (shop.waiting("2").await, shop.occupant().await);
    shop.lag("t").await;
    client.send(&[query(COUNT)]).await;
    occupant.query("SELECT pg_sleep(2.2); COMMIT").await;
    shop.catch_up_for_waiter().await;
    assert_eq!(client.until("Z").await, "T [2] SELECT 1 ZI");
}

#[tokio::test]
async fn a_transaction_with_a_portal_keeps_its_connection() {
    let shop = Shop::pooled(1, "").await;
    let mut client = shop.waiting("60").await;
    client.exchange(&[run("BEGIN"), parse("s", "COMMIT"), bind("p", "s", &[]), sync()], "Z").await;
    shop.lag("t").await;
    client.send(&[query(COUNT)]).await;
    shop.freshgate.wait_for_waiters(1).await;
    shop.target.run("SELECT pg_sleep(0.1)").await;
    shop.catch_up().await;
    assert_eq!(client.until("Z").await, "T [2] SELECT 1 ZT");
    assert_eq!(client.exchange(&[execute("p", 0), sync()], "Z").await, "COMMIT ZI");
}
