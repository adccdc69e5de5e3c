//! The target fails over.

use std::sync::Arc;

use super::bank::{self, Bank};
use super::status;
use crate::engine::rig::until_value;
use crate::support::{Cluster, Couple, Freshgate, Pair, Sql, eventually};

async fn servers() -> (Cluster, Couple) {
    let Pair { source, target } = Pair::start().await;
    source.connect().await.run(bank::TABLES).await;
    (source, Couple::around(target).await)
}

async fn node(source: &Cluster, target: &str) -> Freshgate {
    let node = Freshgate::builder(&source.url(), target).tables("public.*").start().await;
    node.wait_until_active().await;
    node
}

async fn loaded_rows(nodes: [&Freshgate; 2]) -> f64 {
    let series = "freshgate_loaded_rows_total";
    nodes[0].metric(series).await + nodes[1].metric(series).await
}

#[tokio::test]
async fn nodes_follow_a_listed_standby_that_lacks_the_last_commits() {
    let (source, mut target) = servers().await;
    let (a, b) = (node(&source, &target.url()).await, node(&source, &target.url()).await);
    let mut bank = Bank::open(&Arc::new(source.port().into()), &[&a, &b], 1);
    let loaded = loaded_rows([&a, &b]).await;
    bank.until_fresh(2).await;
    target.until_standby_has_all().await;
    target.cut_standby_off().await;
    // Long enough for the source to have dropped the WAL, if we had let it.
    for _ in 0..3 {
        let before = status(&a, "acknowledged_lsn").await;
        eventually("more is acknowledged", async || status(&a, "acknowledged_lsn").await != before)
            .await;
    }
    // The old primary keeps running.
    target.promote().await;
    let promoted = target.primary.connect().await;
    let written = source.connect().await.value("UPDATE quiet SET v = 'new' RETURNING v").await;
    until_value(&promoted, "SELECT v FROM quiet", &written).await;
    bank.until_fresh(2).await;

    target.rebuild_standby().await;
    target.switch_over().await;
    bank.until_fresh(2).await;
    bank.close(&source, &b).await;
    assert_eq!(loaded_rows([&a, &b]).await, loaded);
}

#[tokio::test]
async fn the_nodes_of_a_primary_and_of_its_standby_change_places_with_them() {
    let (source, mut target) = servers().await;
    let mut first = node(&source, &target.primary.url()).await;
    target.until_standby_has_all().await;
    let second = node(&source, &target.standby.url()).await;
    let mut bank = Bank::open(&Arc::new(source.port().into()), &[&first, &second], 1);
    bank.until_fresh(2).await;
    target.switch_over().await;
    target.rejoin().await;
    bank.until_fresh(2).await;
    assert_eq!(second.metric("freshgate_leader").await, 1.0);

    // Now the leader's server keeps running, and that node has to give way.
    target.until_standby_has_all().await;
    target.promote().await;
    second.wait_for_log("the target is an old primary").await;
    // It stays out of the way while the other is gone.
    first.kill().await;
    let restarts = async || second.metric("freshgate_sync_restarts_total").await;
    let before = restarts().await;
    eventually("it has tried again", async || restarts().await >= before + 2.0).await;
    first.start_again().await;
    target.rebuild_standby().await;
    bank.until_fresh(2).await;
    assert_eq!(first.metric("freshgate_leader").await, 1.0);
    bank.close(&source, &second).await;
    assert_eq!(loaded_rows([&first, &second]).await, 0.0);
}
