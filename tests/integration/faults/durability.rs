//! What we have committed on the target survives its crash, whatever its settings become.

use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql};

#[tokio::test]
async fn asynchronous_commit_by_a_reload_loses_nothing_in_a_crash() {
    let target = Cluster::builder().setting("wal_writer_delay", "10s").setting("autovacuum", "off");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let setup = "CREATE TABLE t (id int PRIMARY KEY)";
    let mut rig = Rig::on(pair, setup, |freshgate| freshgate.tables("t")).await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("INSERT INTO t VALUES (1)").await;
    rig.assert_same("t").await;

    rig.pair.target.configure("synchronous_commit = off");
    rig.target.run("SELECT pg_reload_conf()").await;
    until_value(&rig.target, "SHOW synchronous_commit", "off").await;
    rig.source.run("INSERT INTO t VALUES (2)").await;
    let written = rig.source.value("SELECT pg_current_wal_lsn()").await;
    let released = format!("SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots");
    until_value(&rig.source, &released, "t").await;
    rig.pair.target.crash().await;

    rig.pair.target.start_again().await;
    rig.reconnect().await;
    rig.source.run("INSERT INTO t VALUES (3)").await;
    assert_eq!(rig.reader.lines("SELECT id FROM t ORDER BY id").await, ["1", "2", "3"]);
}
