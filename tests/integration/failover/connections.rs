//! We keep the connections that we need, and can make new ones.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use tokio_postgres::Client;

use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, connect, eventually, try_connect};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0);
    CREATE TABLE later (LIKE t INCLUDING ALL); INSERT INTO later TABLE t";
const ROLES: &str = "CREATE ROLE sync LOGIN PASSWORD 'first'; GRANT CREATE ON DATABASE app TO sync;
    GRANT CREATE ON SCHEMA public TO sync; CREATE ROLE reader LOGIN IN ROLE pg_read_all_data;
    CREATE ROLE freshgate_admin; CREATE ROLE operator LOGIN IN ROLE freshgate_admin";
const OURS: &str = "FROM pg_stat_activity WHERE usename = 'sync'";

/// Adds idle clients until the target has no room for one.
async fn fill(clients: &mut Vec<Client>, url: &str) {
    for _ in 0..100 {
        match try_connect(url).await {
            Ok(client) => clients.push(client),
            Err(error) => return assert_eq!(error.code().unwrap().code(), "53300"),
        }
    }
    panic!("the target is never full");
}

#[tokio::test]
async fn clients_that_fill_the_target_lock_out_neither_the_engine_nor_the_console() {
    let target = Cluster::builder().setting("max_connections", "30");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    pair.target.connect().await.run(ROLES).await;
    let url = pair.target.url_for("sync", "app");
    let rig = Rig::on(pair, TABLES, |it| it.target(&url).tables("t")).await;
    rig.freshgate.wait_until_active().await;
    let (through, mut clients) = (rig.freshgate.url_for("reader", "app"), Vec::new());
    fill(&mut clients, &through).await;
    fill(&mut clients, &rig.pair.target.url_for("reader", "app")).await;

    rig.source.run("UPDATE t SET n = 1").await;
    rig.assert_same("t").await;
    fill(&mut clients, &through).await;
    let console = connect(&rig.freshgate.url_for("operator", "freshgate")).await;
    console.run("ADD TABLE later").await;
    rig.assert_same("later").await;

    // A new run gives up all of the engine's connections, and clients are waiting for them.
    rig.source.run("SELECT pg_terminate_backend(pid) FROM pg_stat_replication").await;
    rig.source.run("UPDATE t SET n = 2").await;
    eventually("the engine is back", async || {
        fill(&mut clients, &through).await;
        rig.target.value("SELECT n FROM t").await == "2"
    })
    .await;
}

#[tokio::test]
async fn a_node_whose_role_may_not_replicate_leaves_the_lease_to_another() {
    let mut rig = Rig::start(&format!("{TABLES}; CREATE ROLE weak LOGIN")).await;
    let url = rig.pair.source.url_for("weak", "app");
    let unfit = rig.pair.freshgate().source(&url).tables("t").start().await;
    rig.freshgate.stop().await;
    unfit.wait_for_log("this node cannot lead").await;
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.source.run("UPDATE t SET n = 1").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn a_password_that_is_rotated_in_the_password_file_counts_at_once() {
    let target = Cluster::builder().hba("host all sync 127.0.0.1/32 scram-sha-256");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    pair.target.connect().await.run(ROLES).await;
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("pgpass");
    let write = |password: &str| {
        std::fs::write(&file, format!("127.0.0.1:*:app:sync:{password}\n")).unwrap();
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    };
    write("first");
    let url = format!("{}?passfile={}", pair.target.url_for("sync", "app"), file.display());
    let rig = Rig::on(pair, TABLES, |it| it.target(&url).tables("t")).await;
    rig.assert_same("t").await;

    rig.target.run("ALTER ROLE sync PASSWORD 'second'").await;
    rig.target.run(&format!("SELECT pg_terminate_backend(pid) {OURS}")).await;
    rig.freshgate.wait_for_log("password authentication failed").await;
    write("second");
    rig.source.run("UPDATE t SET n = 1").await;
    until_value(&rig.target, "SELECT n FROM t", "1").await;
    rig.assert_same("t").await;
    connect(&rig.freshgate.url_for("operator", "freshgate")).await.run("SHOW STATUS").await;
}
