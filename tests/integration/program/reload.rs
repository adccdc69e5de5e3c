//! SIGHUP and RELOAD CONFIG.

use std::path::Path;

use super::{assert_says, pair_with_table};
use crate::support::{
    Api, Cluster, Freshgate, Pair, Signal, Sql, connect, eventually, psql, run_command, try_connect,
};

const REGISTER: &str = "SHOW freshgate.waitfordata";
const EXPIRY: &str = "freshgate_tls_certificate_expiry_timestamp_seconds";

async fn reload(freshgate: &Freshgate, toml: &str) -> Vec<String> {
    freshgate.rewrite_config(toml);
    freshgate.console().await.lines("RELOAD CONFIG").await
}

/// Writes `NAME.crt` and `NAME.key`, which last until `year` begins.
fn certify(directory: &Path, name: &str, year: i32) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut request = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    request.not_after = rcgen::date_time_ymd(year, 1, 1);
    let certificate = request.self_signed(&key).unwrap().pem();
    std::fs::write(directory.join(format!("{name}.crt")), certificate).unwrap();
    std::fs::write(directory.join(format!("{name}.key")), key.serialize_pem()).unwrap();
}

#[tokio::test]
async fn a_reload_applies_what_it_can_names_the_rest_and_drops_no_client() {
    let pair = pair_with_table().await;
    let mut freshgate = pair.freshgate().tables("t").env("FRESHGATE_LOG_LEVEL", "").start().await;
    let (client, console) = (freshgate.connect().await, freshgate.console().await);
    client.run("BEGIN").await;
    assert_eq!(reload(&freshgate, "proxy.max_connections = 1000").await, [""; 0]);

    // The flag and the variable win over `tables` and `listen`.
    let changed =
        "tables = ['missing']\nlisten = 1\nlocation = 'X'\nwaitfordata = 7\nlog_level = 'debug'
        proxy = { max_connections = 2, max_statement_bytes = 100, max_memory_megabytes = 3 }
        sync = { max_lanes = 2, max_spool_megabytes = 5 }\ndashboard.allowed_hosts = ['db.test']";
    let rows = [
        "dashboard.allowed_hosts|applied",
        "location|needs restart",
        "log_level|applied",
        "proxy.max_connections|applied",
        "proxy.max_memory_megabytes|applied",
        "proxy.max_statement_bytes|applied",
        "sync.max_lanes|needs restart",
        "sync.max_spool_megabytes|applied",
        "waitfordata|applied",
    ];
    assert_eq!(reload(&freshgate, changed).await, rows);
    assert_says(&freshgate.log(), &[r#"need a restart settings=["location", "sync.max_lanes"]"#]);
    assert_eq!(client.value(REGISTER).await, "0.0");
    client.run("COMMIT").await;
    assert_eq!(client.error(&" ".repeat(200)).await.code().code(), "54000");
    let newer = freshgate.waiting_client("DEFAULT").await;
    assert_eq!(newer.value(REGISTER).await, "7.0");
    let refusal = try_connect(&freshgate.url()).await.unwrap_err();
    assert_eq!(refusal.code().unwrap().code(), "53300");
    // With another name, the port asks for a password.
    client.run("ALTER ROLE postgres PASSWORD 'pw'").await;
    let api = freshgate.api().login("postgres", "pw").header("Host: db.test");
    api.get("status").await.json();
    newer.run("DO $$ BEGIN END $$").await;
    freshgate.wait_for_log("DEBUG").await;
    for (series, megabytes) in
        [("freshgate_client_memory_limit_bytes", 3), ("freshgate_spool_limit_bytes", 5)]
    {
        let is_new = async || freshgate.metric(series).await == f64::from(megabytes << 20);
        eventually(series, is_new).await;
    }
    assert_eq!(freshgate.metric("freshgate_config_pending_restart").await, 2.0);
    let again = api.post("config/reload", "").await.json();
    assert_eq!((&again["total"], &again["rows"][0]["setting"]), (&2.into(), &"location".into()));

    freshgate.rewrite_config("waitfordata = 9\n[proxy]\nmax_connection = 5");
    let error = console.error("RELOAD CONFIG").await;
    assert_says(&format!("{error:?}"), &["F0000", "line 3", "max_connections"]);
    api.post("config/reload", "").await.assert_refused(409, "line 3");
    assert_eq!(freshgate.metric("freshgate_config_reload_failed").await, 1.0);
    assert_says(&freshgate.log(), &["the reload failed, and changed nothing"]);
    try_connect(&freshgate.url()).await.unwrap_err();

    freshgate.rewrite_config("");
    freshgate.hang_up().await;
    assert_eq!(freshgate.connect().await.value(REGISTER).await, "0.0");
    assert_eq!(freshgate.metric("freshgate_config_reload_failed").await, 0.0);
    assert_eq!(freshgate.metric("freshgate_config_pending_restart").await, 0.0);
    freshgate.stop().await;
}

#[tokio::test]
async fn a_new_list_of_tables_does_what_a_start_with_it_does() {
    let pair = pair_with_table().await;
    let source = pair.source.connect().await;
    source
        .run("CREATE SCHEMA s; CREATE TABLE s.a (id int PRIMARY KEY); INSERT INTO s.a VALUES (1)")
        .await;
    let start = || pair.freshgate().config("tables = ['t']").start();
    let (mut leader, follower) = (start().await, start().await);
    let (console, reader) = (leader.console().await, leader.waiting_client(60).await);

    leader.rewrite_config("tables = ['s.*', 'missing']\nwaitfordata = 1");
    assert_eq!(console.error("RELOAD CONFIG").await.code().code(), "42P01");
    assert_eq!(leader.connect().await.value(REGISTER).await, "0.0");
    let both = reload(&leader, "tables = ['s.*']\nexclude = ['s.a']").await;
    assert_eq!(both, ["exclude|needs restart", "tables|needs restart"]);
    assert_eq!(reload(&follower, "tables = ['*.*']").await, ["tables|applied"]);
    assert_eq!(console.rows("SHOW TABLES").await.len(), 1);

    assert_eq!(reload(&leader, "tables = ['s.*']").await, ["tables|applied"]);
    assert_eq!(reader.value("TABLE s.a").await, "1");
    source
        .run("CREATE TABLE s.b (LIKE s.a INCLUDING ALL); CREATE TABLE u (LIKE s.a INCLUDING ALL)")
        .await;
    source
        .run("INSERT INTO s.b VALUES (2); INSERT INTO t VALUES (3); INSERT INTO u VALUES (4)")
        .await;
    assert_eq!(reader.lines("TABLE s.b; SELECT id FROM t").await, ["2", "3"]);
    assert_eq!(leader.table_column("public.u", "state").await, None);

    leader.stop().await;
    eventually("the follower leads", async || follower.metric("freshgate_leader").await == 1.0)
        .await;
    assert_eq!(follower.waiting_client(60).await.value("TABLE u").await, "4");
}

#[tokio::test]
async fn after_a_first_list_a_read_waits_for_a_table_that_is_just_made() {
    let pair = Pair::start().await;
    let (source, freshgate) = (pair.source.connect().await, pair.freshgate().start().await);
    assert_eq!(reload(&freshgate, "tables = ['public.*']").await, ["tables|applied"]);
    let reader = freshgate.waiting_client(60).await;
    source.run("CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1)").await;
    assert_eq!(reader.value("TABLE fresh").await, "1");
}

#[tokio::test]
async fn a_mistake_in_a_followers_list_does_not_keep_it_from_leading() {
    let pair = pair_with_table().await;
    let start = || pair.freshgate().config("tables = ['t']").start();
    let (mut leader, follower) = (start().await, start().await);
    reload(&follower, "tables = ['t', 'typo']").await;
    leader.stop().await;
    pair.source.connect().await.run("INSERT INTO t VALUES (77)").await;
    let reader = follower.waiting_client(20).await;
    assert_eq!(reader.value("SELECT max(id) FROM t").await, "77");
    assert_says(&follower.log(), &["--tables was not added", "public.typo"]);
}

#[tokio::test]
async fn a_port_that_is_to_move_keeps_its_guards_until_the_restart() {
    let (pair, files) = (pair_with_table().await, tempfile::tempdir().unwrap());
    certify(files.path(), "our", 2100);
    let strict = format!(
        "listen = 0\ntls_cert = '{0}/our.crt'\ntls_key = '{0}/our.key'\nproxy.require_tls = true",
        files.path().display()
    );
    let freshgate = pair.freshgate().env("FRESHGATE_LISTEN", "").config(&strict).start().await;
    freshgate.wait_for_log("ready listen=").await;
    let log = freshgate.log();
    let address = log.split("ready listen=").nth(1).unwrap().split(' ').next().unwrap();

    freshgate.rewrite_config("listen = 1\nproxy.allow_passwordless = true");
    freshgate.hang_up().await;
    let url = format!("postgres://postgres@{address}/app");
    let refusal = try_connect(&format!("{url}?sslmode=disable")).await.unwrap_err();
    assert_eq!(refusal.code().unwrap().code(), "28000");
    run_command(&mut psql(&format!("{url}?sslmode=require")), "SELECT 1").await.success();
    let pending =
        r#"["listen", "proxy.allow_passwordless", "proxy.require_tls", "tls_cert", "tls_key"]"#;
    assert_says(&freshgate.log(), &[pending]);

    freshgate.rewrite_config("listen = 0");
    freshgate.hang_up().await;
    connect(&url).await;
}

#[tokio::test]
async fn a_rotated_password_takes_effect_with_the_tables_that_came_with_it() {
    let server = || Cluster::builder().hba("host all sync all scram-sha-256");
    let pair = Pair::start_with(server(), server()).await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL)").await;
    let on_both = async |sql: &str| tokio::join!(source.run(sql), target.run(sql));
    on_both("CREATE ROLE sync LOGIN SUPERUSER PASSWORD 'first'").await;
    let config = |password: &str, tables: &str| {
        let url = |server: &Cluster| server.url_for(&format!("sync:{password}"), "app");
        format!(
            "source = '{}'\ntarget = '{}'\ntables = '{tables}'",
            url(&pair.source),
            url(&pair.target)
        )
    };
    let freshgate =
        pair.freshgate().source("").target("").config(&config("first", "t")).start().await;
    freshgate.wait_until_active().await;
    let reader = freshgate.waiting_client(60).await;

    // The list is checked with the new password, and its refusal brings the old one back.
    on_both("ALTER ROLE sync PASSWORD 'second'").await;
    freshgate.rewrite_config(&config("second", "t,typo"));
    freshgate.hang_up().await;
    assert_eq!(freshgate.metric("freshgate_config_reload_failed").await, 1.0);
    on_both("ALTER ROLE sync PASSWORD 'first'").await;
    freshgate.console().await.run("VERIFY TABLE t").await;
    assert_eq!(freshgate.metric("freshgate_sync_restarts_total").await, 0.0);

    on_both("ALTER ROLE sync PASSWORD 'second'").await;
    freshgate.rewrite_config(&config("second", "t,u"));
    freshgate.hang_up().await;
    freshgate.wait_for_state("public.u", "Active").await;
    on_both("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'sync'").await;
    source.run("INSERT INTO u VALUES (1)").await;
    assert_eq!(reader.value("TABLE u").await, "1");
    assert!(!freshgate.log().contains("second"));

    let stricter = config("second", "t,u").replacen("/app", "/app?sslmode=require", 1);
    assert_eq!(reload(&freshgate, &stricter).await, ["source|needs restart"]);
}

#[tokio::test]
async fn a_new_certificate_serves_both_ports_and_a_bad_one_serves_neither() {
    let (pair, files) = (pair_with_table().await, tempfile::tempdir().unwrap());
    let file = |name: &str| files.path().join(name).display().to_string();
    let install = |name: &str, extension: &str| {
        std::fs::copy(file(&format!("{name}.{extension}")), file(&format!("our.{extension}")))
            .unwrap()
    };
    certify(files.path(), "old", 2100);
    certify(files.path(), "new", 2101);
    let freshgate = pair.freshgate().start().await;
    let client = connect(&freshgate.url()).await;
    let assert_serves = async |name: &str, expiry: f64| {
        let root = file(&format!("{name}.crt"));
        let url = format!("{}?sslmode=verify-full&sslrootcert={root}", freshgate.url());
        run_command(&mut psql(&url), "SELECT 1").await.success();
        let https = Api::at(&format!("https://{}/", freshgate.http_address()));
        assert_eq!(https.with("--cacert", &root).page("healthz").await.status, 200);
        assert_eq!(freshgate.metric(EXPIRY).await, expiry);
    };
    assert_eq!(freshgate.metric(EXPIRY).await, 0.0);

    install("old", "crt");
    install("old", "key");
    let config = format!("tls_cert = '{}'\ntls_key = '{}'", file("our.crt"), file("our.key"));
    assert_eq!(reload(&freshgate, &config).await, ["tls_cert|applied", "tls_key|applied"]);
    assert_serves("old", 4_102_444_800.0).await;

    install("new", "crt");
    assert_says(freshgate.console().await.error("RELOAD CONFIG").await.message(), &["our.key"]);
    assert_serves("old", 4_102_444_800.0).await;

    install("new", "key");
    assert_eq!(reload(&freshgate, &config).await, ["tls_cert|applied"]);
    assert_serves("new", 4_133_980_800.0).await;
    client.run("SELECT 1").await;
}

#[tokio::test]
async fn a_sighup_during_the_start_is_carried_out_after_it() {
    let pair = pair_with_table().await;
    let blocker = pair.source.connect().await;
    blocker.run("BEGIN; LOCK TABLE t").await;
    let mut freshgate = pair.freshgate().tables("t").spawn();
    freshgate.wait_for_log("starting Freshgate").await;
    freshgate.rewrite_config("waitfordata = 3");
    freshgate.signal(Signal::HUP);
    blocker.run("COMMIT").await;
    freshgate.wait_until_serving().await;
    freshgate.wait_for_log("reloaded the settings").await;
    assert_eq!(freshgate.connect().await.value(REGISTER).await, "3.0");
}
