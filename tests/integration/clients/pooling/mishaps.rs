//! Cancel requests, clients that vanish, backends that die, and a target that restarts.

use super::PID;
use crate::clients::raw::*;
use crate::clients::{COUNT, Shop};
use crate::support::{Signal, Sql, eventually};

const SLEEPERS: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

impl Shop {
    async fn until_sleepers(&self, count: &str) {
        eventually("the sleepers are counted", async || self.target.value(SLEEPERS).await == count)
            .await;
    }
}

#[tokio::test]
async fn a_cancel_reaches_only_its_own_clients_statement() {
    let shop = Shop::pooled(1, "").await;
    let (mut one, mut two) = (shop.raw().await, shop.raw().await);
    assert_eq!(one.value(PID).await, two.value(PID).await);
    two.send(&[query("SELECT pg_sleep(60)")]).await;
    shop.until_sleepers("1").await;
    one.cancel().await;
    let by_pid =
        format!("SELECT pg_cancel_backend({}), pg_cancel_backend({})", one.pid(), two.pid());
    assert_eq!(shop.target.value(&by_pid).await, "f|f");
    assert_eq!(shop.target.value(SLEEPERS).await, "1");
    two.cancel().await;
    assert_eq!(two.until("Z").await, "T 57014 ZI");

    // Each request races with the end of its statement, and with the other client's next one.
    for _ in 0..100 {
        one.send(&[query("SELECT pg_sleep(0.001)")]).await;
        let ((), answer) = tokio::join!(one.cancel(), two.query("SELECT 1 FROM pg_sleep(0.005)"));
        assert_eq!(answer, "T [1] SELECT 1 ZI");
        one.until("Z").await;
    }
}

#[tokio::test]
async fn a_client_that_vanishes_leaves_nothing_behind() {
    let shop = Shop::pooled(1, "").await;
    shop.target.run("CREATE TABLE local (id int)").await;
    let mut other = shop.raw().await;
    let insert = "INSERT INTO local VALUES (1)";
    for (messages, reply) in [
        (query(format!("SET work_mem = '9MB'; BEGIN; {insert}")), "Z"),
        ([run(insert), flush()].concat(), "C"),
        ([run("BEGIN"), run(insert), flush(), query("SELECT pg_sleep(600)")].concat(), "CC"),
        ([query("SELECT 1"), query("SELECT pg_sleep(600)"), query(insert)].concat(), "Z"),
        ([query("COPY local FROM STDIN"), message(b'd', &[b"1\n"])].concat(), "G"),
        ([run(insert), flush(), bind("", "", &["half"])[..9].to_vec()].concat(), "C"),
    ] {
        shop.raw().await.exchange(&[messages], reply).await;
        let state = "SELECT count(*) || current_setting('work_mem') FROM local";
        assert_eq!(other.query(state).await, "T [04MB] SELECT 1 ZI");
        shop.until_sleepers("0").await;
    }

    // As on a direct connection, a last statement before the logout still runs.
    let mut occupant = shop.occupant().await;
    shop.raw().await.send(&[query(insert), message(b'X', &[])]).await;
    occupant.query("SELECT pg_sleep(1.3); COMMIT").await;
    drop(occupant);
    eventually("it has run", async || other.value("SELECT count(*) FROM local").await == "1").await;
    shop.until_pool("clients in_use idle", "1 0 1").await;
}

#[tokio::test]
async fn only_the_client_of_a_dead_backend_notices() {
    let mut shop = Shop::pooled(2, "").await;
    let (mut idle, mut busy) = (shop.waiting("60").await, shop.occupant().await);
    idle.query("SET work_mem = '9MB'; PREPARE p AS SELECT current_setting('work_mem') FROM other")
        .await;
    let kill = |pid| format!("SELECT pg_terminate_backend({pid}, 60000)");
    shop.target.run(&kill(idle.value(&format!("{PID} FROM other")).await)).await;
    shop.target.run(&kill(busy.value(PID).await)).await;
    assert_eq!(busy.until("Z").await, "57P01");
    shop.until_pool("clients in_use idle", "1 0 0").await;
    assert_eq!(idle.value("EXECUTE p").await, "9MB");

    let mut pinned = shop.raw().await;
    pinned.query("LISTEN news").await;
    shop.until_pool("pinned", "1").await;
    shop.pair.target.stop().await;
    assert_eq!(pinned.until("Z").await, "57P01");
    assert_eq!(idle.query("SHOW work_mem").await, "08006 ZI");
    shop.source.run("INSERT INTO t VALUES (2)").await;
    shop.pair.target.start_again().await;
    eventually("the engine is back", async || idle.value(COUNT).await != "55W01 ZI").await;
    assert_eq!(idle.value(COUNT).await, "2");
    assert_eq!(idle.value("EXECUTE p").await, "9MB");
    shop.until_pool("clients in_use pinned", "1 0 0").await;
}

#[tokio::test]
async fn a_statement_that_outlasts_the_drain_is_cancelled() {
    let mut shop = Shop::pooled(1, "drain_seconds = 0").await;
    let (mut client, mut idle) = (shop.raw().await, shop.raw().await);
    client.send(&[query("SELECT pg_sleep(600)")]).await;
    shop.until_sleepers("1").await;
    shop.freshgate.signal(Signal::TERM);
    assert!(client.until("Z").await.ends_with("57P01"));
    assert_eq!(idle.until("Z").await, "57P01");
    shop.freshgate.exited().await;
    shop.until_sleepers("0").await;
}
