//! Connections that go silent are given up, and those that only wait are not.

use std::time::Instant;

use futures_util::future::join_all;

use super::status;
use crate::engine::rig::Rig;
use crate::support::{Pair, Relay, Sql, eventually};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)";
const ABANDONED: &str = "freshgate_abandoned_connections_total";

async fn assert_follows(rig: &Rig) {
    rig.source.run("UPDATE t SET n = n + 1").await;
    let expected = rig.source.value("TABLE t").await;
    assert_eq!(rig.freshgate.waiting_client(50).await.value("TABLE t").await, expected);
}

/// Silences our connections whose `application_name` matches, on one side. Returns whether `SHOW STATUS`
/// was seen to tell of it, which it does for only 3 s.
async fn assert_recovers(is_source: bool, names: &str) -> bool {
    let pair = Pair::start().await;
    let (from, to) = (Relay::to(pair.source.port()).await, Relay::to(pair.target.port()).await);
    let rig = Rig::on(pair, TABLE, |it| it.source(&from.url()).target(&to.url()).tables("t")).await;
    rig.freshgate.wait_until_active().await;
    assert_follows(&rig).await;
    let (relay, server) = if is_source { (&from, &rig.source) } else { (&to, &rig.target) };
    let ports =
        format!("SELECT client_port FROM pg_stat_activity WHERE application_name ~ '{names}'");
    let ports = server.lines(&ports).await;
    assert!(!ports.is_empty(), "{names}");
    ports.iter().for_each(|port| relay.silence(port.parse().unwrap()));

    let began = Instant::now();
    rig.source.run("UPDATE t SET n = n + 1").await;
    let mut was_shown = false;
    eventually("it is given up", async || {
        was_shown |= status(&rig.freshgate, "error").await.contains("has gone silent");
        rig.freshgate.metric(ABANDONED).await > 0.0
    })
    .await;
    assert_follows(&rig).await;
    rig.until_wal_is_released().await;
    println!("{names}: back after {:?}", began.elapsed());
    was_shown
}

#[tokio::test]
async fn any_of_our_connections_can_go_silent() {
    let cases = [
        (false, "^freshgate"),
        (false, "writer"),
        (false, "lease"),
        (false, "control"),
        (true, "monitor"),
        (true, "capture"),
    ];
    let shown = join_all(cases.map(|(is_source, names)| assert_recovers(is_source, names))).await;
    assert!(shown.contains(&true));
}

#[tokio::test]
async fn a_frozen_target_is_shown_but_a_long_wait_for_a_lock_is_no_stall() {
    let (frozen, blocked) = tokio::join!(Rig::start(TABLE), Rig::start(TABLE));
    let lock = blocked.block("t").await;
    blocked.source.run("UPDATE t SET n = n + 1").await;

    let paused = frozen.pair.target.pause();
    eventually("the stall is shown", async || {
        frozen.freshgate.metric("freshgate_sync_connected").await == 0.0
            && frozen.freshgate.metric("freshgate_stalled_connections").await > 0.0
    })
    .await;
    eventually("it is given up", async || frozen.freshgate.metric(ABANDONED).await > 0.0).await;
    drop(paused);
    assert_follows(&frozen).await;

    // That has taken longer than any deadline.
    assert_eq!(status(&blocked.freshgate, "error").await, "");
    drop(lock);
    assert_follows(&blocked).await;
    assert_eq!(blocked.freshgate.metric(ABANDONED).await, 0.0);
}
