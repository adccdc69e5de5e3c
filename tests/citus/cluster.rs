//! Throw-away Citus nodes, from the installation that `FRESHGATE_PG_BIN` names.

use tokio::process::Command;

use crate::support::{Cluster, ClusterBuilder, Sql, programs, run_command};

/// A server that has loaded Citus, which sends no usage reports.
pub async fn node(server: ClusterBuilder) -> ClusterBuilder {
    let mut pg_config = Command::new(programs().path("pg_config"));
    let shared = run_command(pg_config.arg("--sharedir"), "").await.success();
    let control = std::path::Path::new(shared.trim()).join("extension/citus.control");
    assert!(
        control.exists(),
        "{control:?} is missing: set FRESHGATE_PG_BIN to a PostgreSQL with Citus"
    );
    server
        .setting("shared_preload_libraries", "citus")
        .setting("citus.enable_statistics_collection", "off")
        .setting("citus.local_hostname", "127.0.0.1")
        .setting("citus.node_conninfo", "sslmode=disable")
}

pub async fn start_worker(server: ClusterBuilder) -> Cluster {
    let worker = node(server).await.start().await;
    worker.connect().await.run("CREATE EXTENSION citus").await;
    worker
}

/// Makes a cluster of a node and the workers that it reaches at these ports.
pub async fn join(coordinator: &Cluster, workers: &[u16]) {
    let client = coordinator.connect().await;
    client.run("CREATE EXTENSION citus").await;
    client
        .run(&format!("SELECT citus_set_coordinator_host('127.0.0.1', {})", coordinator.port()))
        .await;
    for port in workers {
        client.run(&format!("SELECT citus_add_node('127.0.0.1', {port})")).await;
    }
}
