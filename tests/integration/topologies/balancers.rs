//! Addresses that lead to several servers.

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use super::{TABLES, code_of_read, commit_then_read};
use crate::engine::rig::until_value;
use crate::support::{
    Cluster, ClusterBuilder, Freshgate, Pair, Relay, Sql, connect, eventually, psql, run_command,
};

const PORT: &str = "SELECT current_setting('port')";
/// Passwords may be looked up on any of the servers.
const OUR_BACKENDS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '^freshgate(?! login)'";

/// `relayed` logs in by SCRAM, which cannot be repeated without the client. `plain` is no superuser either.
const ROLES: &str = "CREATE ROLE relayed LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data;
    CREATE ROLE plain LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data";

fn with_passwords() -> ClusterBuilder {
    Cluster::builder()
        .hba("host all relayed 127.0.0.1/32 scram-sha-256")
        .hba("host all plain 127.0.0.1/32 password")
}

async fn paused_standby(primary: &Cluster) -> Cluster {
    let standby = primary.standby().await;
    let client = standby.connect().await;
    client.run("SELECT pg_wal_replay_pause()").await;
    until_value(&client, "SELECT pg_get_wal_replay_pause_state()", "paused").await;
    standby
}

async fn promoted_copy(primary: &Cluster) -> Cluster {
    let copy = primary.standby().await;
    copy.connect().await.run("SELECT pg_promote()").await;
    copy
}

/// A client of `node` that cannot be logged in again, and has landed on `server`.
async fn client_on(node: &Freshgate, server: &Cluster, options: &str) -> Client {
    for _ in 0..100 {
        let client = connect(&(node.url_for("relayed:secret", "app") + options)).await;
        if client.value(&format!("/* waitfordata=0 */ {PORT}")).await == server.port().to_string() {
            return client;
        }
    }
    panic!("no client has landed on port {}", server.port());
}

/// Clients of `node` read fresh data on `ours`, and only without the register on `other`.
async fn assert_fresh_or_refused(
    source: &Cluster,
    node: &Freshgate,
    ours: &Cluster,
    other: &Cluster,
) {
    let source = source.connect().await;
    for login in ["postgres", "postgres", "plain:secret", "plain:secret"] {
        let reader = connect(&node.url_for(login, "app")).await;
        reader.run("SET CURRENT QUERY WAITFORDATA = 50").await;
        commit_then_read(&source, &reader).await;
    }
    for options in ["", "?options=-c%20freshgate.waitfordata%3D0"] {
        let reader = client_on(node, ours, options).await;
        reader.run("SET CURRENT QUERY WAITFORDATA = 50").await;
        commit_then_read(&source, &reader).await;

        let stray = client_on(node, other, options).await;
        assert_eq!(stray.value("SELECT id FROM counter").await, "1");
        stray.run("SET CURRENT QUERY WAITFORDATA = 50").await;
        for read in ["TABLE counter", "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE counter"] {
            let error = stray.error(read).await;
            assert_eq!(error.code().code(), "55W01", "{error:?}");
            assert!(error.detail().unwrap().contains("another server"), "{error:?}");
        }
    }
}

#[tokio::test]
async fn every_kind_of_node_keeps_to_one_server_of_its_target() {
    let pair = Pair::start_with(Cluster::builder(), with_passwords()).await;
    pair.source.connect().await.run(TABLES).await;
    pair.target.connect().await.run(ROLES).await;
    let mut first = pair.freshgate().tables("public.*").start().await;
    first.wait_until_active().await;
    first.stop().await;
    let (lagging, standby) = (paused_standby(&pair.target).await, pair.target.standby().await);

    let balancer = Relay::round_robin(&[lagging.port(), pair.target.port()]).await;
    let node = || pair.freshgate().target(&balancer.url()).tables("public.*");
    let (leader, follower) = (node().start().await, node().start().await);
    for node in [&leader, &follower] {
        assert_fresh_or_refused(&pair.source, node, &pair.target, &lagging).await;
    }

    // Until then, the two standbys are equally good.
    let beats = lagging.connect().await.value("SELECT beats FROM freshgate.sync_lease").await;
    let is_ahead = format!("SELECT beats > {beats} FROM freshgate.sync_lease");
    until_value(&standby.connect().await, &is_ahead, "t").await;
    let standbys = Relay::round_robin(&[lagging.port(), standby.port()]).await;
    let remote = pair.freshgate().target(&standbys.url()).flag("--primary", &balancer.url());
    assert_fresh_or_refused(&pair.source, &remote.start().await, &standby, &lagging).await;

    // A cancel request has to find its server too.
    let (client, target) = (leader.connect().await, pair.target.connect().await);
    let cancelling = async {
        let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        until_value(&target, sleepers, "1").await;
        balancer.lead_to(&[lagging.port(), pair.target.port()]);
        client.cancel_token().cancel_query(NoTls).await.unwrap();
    };
    let (error, ()) = tokio::join!(client.error("SELECT pg_sleep(55)"), cancelling);
    assert_eq!(error.code().code(), "57014");
}

#[tokio::test]
async fn clients_find_our_server_while_we_have_no_connection_to_it() {
    let pair = Pair::start().await;
    pair.source.connect().await.run(TABLES).await;
    let target = pair.target.connect().await;
    target.run("CREATE ROLE node LOGIN SUPERUSER").await;
    let lagging = paused_standby(&pair.target).await;
    let balancer = Relay::round_robin(&[lagging.port(), pair.target.port()]).await;
    let url = balancer.url().replace("postgres@", "node@");
    let node = pair.freshgate().target(&url).tables("public.*").start().await;

    target.run("ALTER ROLE node NOLOGIN").await;
    balancer.cut();
    node.wait_for_log("synchronization is interrupted").await;
    for _ in 0..4 {
        assert_eq!(node.connect().await.value(PORT).await, pair.target.port().to_string());
    }
}

#[tokio::test]
async fn the_engine_never_takes_a_clone_for_its_source_or_its_target() {
    let mut pair = Pair::start_with(Cluster::builder(), with_passwords()).await;
    let source = pair.source.connect().await;
    source.run(TABLES).await;
    pair.target.connect().await.run(ROLES).await;
    let (from, to) = (Relay::to(pair.source.port()).await, Relay::to(pair.target.port()).await);
    let mut node =
        pair.freshgate().source(&from.url()).target(&to.url()).tables("public.*").start().await;
    node.wait_until_active().await;
    let (source_clone, clone) =
        (promoted_copy(&pair.source).await, promoted_copy(&pair.target).await);
    node.restart().await;
    node.stop().await;

    from.lead_to(&[source_clone.port(), pair.source.port()]);
    to.lead_to(&[clone.port(), pair.target.port()]);
    node.start_again().await;
    source.run("INSERT INTO other.t VALUES (1)").await;
    node.console().await.run("ADD TABLE other.t").await;
    assert_eq!(node.waiting_client(50).await.value("TABLE other.t").await, "1");
    assert_fresh_or_refused(&pair.source, &node, &pair.target, &clone).await;

    // While the target is down, the balancer has only the clone.
    to.lead_to(&[clone.port()]);
    pair.target.stop().await;
    node.wait_for_log("leads to other servers").await;
    assert_eq!(node.connect().await.value("SELECT n FROM counter").await, "0");
    assert_eq!(code_of_read(&node, 0.2, "counter").await, "57W01");
    pair.target.start_again().await;
    to.lead_to(&[clone.port(), pair.target.port()]);
    eventually("reads are fresh again", async || {
        code_of_read(&node, 5.0, "counter").await == "fresh"
    })
    .await;
    assert_fresh_or_refused(&pair.source, &node, &pair.target, &clone).await;

    let untouched = "SELECT n, to_regclass('other.t') FROM counter";
    assert_eq!(clone.connect().await.value(untouched).await, "0|");
    let slots = "SELECT count(*) FROM pg_replication_slots";
    assert_eq!(source_clone.connect().await.value(slots).await, "0");
}

#[tokio::test]
async fn a_followed_standby_is_told_from_its_twin_and_from_its_primary() {
    let pair = Pair::start_with(with_passwords(), Cluster::builder()).await;
    let source = pair.source.connect().await;
    source.run(&format!("{TABLES}; {ROLES}")).await;
    let (lagging, standby) = (paused_standby(&pair.source).await, pair.source.standby().await);
    let balancer = Relay::round_robin(&[pair.source.port(), lagging.port(), standby.port()]).await;
    let (files, tls) = (TempDir::new().unwrap(), rcgen::generate_simple_self_signed([]).unwrap());
    let file = |name: &str, pem: String| {
        std::fs::write(files.path().join(name), pem).unwrap();
        files.path().join(name).display().to_string()
    };
    let node = (pair.freshgate().target(&balancer.url()).flag("--follow", "standby"))
        .flag("--tls-cert", &file("crt", tls.cert.pem()))
        .flag("--tls-key", &file("key", tls.signing_key.serialize_pem()));
    let node = node.start().await;
    assert_fresh_or_refused(&pair.source, &node, &standby, &lagging).await;

    // Over TLS, a login by SCRAM can be repeated.
    let options = "?sslmode=require&options=-c%20freshgate.waitfordata%3D50";
    balancer.lead_to(&[lagging.port(), pair.source.port(), standby.port()]);
    let written = source.value("UPDATE counter SET n = n + 1 RETURNING n").await;
    let mut secured = psql(&(node.url_for("relayed:secret", "app") + options));
    let read = run_command(secured.arg("-At"), "SELECT n, current_setting('port') FROM counter");
    assert_eq!(read.await.success().trim(), format!("{written}|{}", standby.port()));

    // The address comes to lead elsewhere, while the old server and our connections to it live on.
    let early = node.waiting_client(50).await;
    lagging.connect().await.run("SELECT pg_wal_replay_resume()").await;
    balancer.lead_to(&[lagging.port()]);
    eventually("the node has moved", async || code_of_read(&node, 5.0, "counter").await == "fresh")
        .await;
    commit_then_read(&source, &node.waiting_client(50).await).await;
    assert_eq!(early.error("TABLE counter").await.code().code(), "55W01");
    until_value(&standby.connect().await, OUR_BACKENDS, "0").await;

    source.run("REVOKE EXECUTE ON FUNCTION pg_postmaster_start_time FROM PUBLIC").await;
    commit_then_read(&source, &node.waiting_client(50).await).await;
    let restricted = connect(&node.url_for("plain:secret", "app")).await;
    assert_eq!(restricted.value("SELECT id FROM counter").await, "1");
    let error = restricted.error("/* waitfordata=50 */ TABLE counter").await;
    assert!(error.hint().unwrap().contains("GRANT EXECUTE"), "{error:?}");
}

#[tokio::test]
async fn a_followed_subscriber_is_told_from_its_standby() {
    let pair = Pair::start_with(Cluster::builder(), with_passwords()).await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run(&format!("{TABLES}; CREATE PUBLICATION p FOR TABLE counter")).await;
    target.run(&format!("{TABLES}; {ROLES}")).await;
    let options =
        format!("CONNECTION '{}' PUBLICATION p WITH (copy_data = false)", pair.source.url());
    target.run(&format!("CREATE SUBSCRIPTION s {options}")).await;
    let lagging = paused_standby(&pair.target).await;
    let balancer = Relay::round_robin(&[lagging.port(), pair.target.port()]).await;
    let node =
        pair.freshgate().target(&balancer.url()).flag("--follow", "subscription").start().await;
    assert_fresh_or_refused(&pair.source, &node, &pair.target, &lagging).await;
}

#[tokio::test]
async fn a_pool_keeps_to_our_server() {
    let pair = Pair::start_with(Cluster::builder(), with_passwords()).await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run(TABLES).await;
    target.run(ROLES).await;
    let balancer = Relay::to(pair.target.port()).await;
    let node = pair.freshgate().target(&balancer.url()).flag("--pool", "transaction");
    let node = node.tables("public.*").start().await;
    node.wait_until_active().await;
    let lagging = paused_standby(&pair.target).await;
    let reader = connect(&node.url_for("relayed:secret", "app")).await;
    reader.run("SET CURRENT QUERY WAITFORDATA = 50").await;
    let end =
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'relayed'";

    // The wait is for our server, and the connection that comes after it is on the other.
    commit_then_read(&source, &reader).await;
    target.run(end).await;
    balancer.lead_to(&[lagging.port()]);
    assert_eq!(reader.error("TABLE counter").await.code().code(), "55W01");

    balancer.lead_to(&[lagging.port(), pair.target.port()]);
    eventually("reads are served again", async || {
        reader.simple_query("TABLE counter").await.is_ok()
    })
    .await;
    for _ in 0..4 {
        target.run(end).await;
        commit_then_read(&source, &reader).await;
    }
}
