//! Names that come to mean something else while a read is held.

use super::raw::*;
use super::{COUNT, Shop};
use crate::support::Sql;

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
