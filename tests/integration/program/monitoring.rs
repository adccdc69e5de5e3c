//! Metrics and logs.

use std::collections::BTreeSet;

use super::imports::rust_files;
use super::{add_idle_tables, assert_says, make_lag, pair_with_table, read, repository, serve};
use crate::support::{Cluster, Pair, Sql, connect, eventually, try_connect};

#[tokio::test]
async fn metrics_count_waits_by_outcome_and_show_waiters_and_lag() {
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    let blocker = make_lag(&pair).await;
    freshgate.waiting_client(0.03).await.error("TABLE t").await;

    let reader = freshgate.waiting_client(60).await;
    let watch = async {
        let shows = async |name, least| freshgate.metric(name).await >= least;
        eventually("a waiter is counted", async || shows("freshgate_waiters", 1.0).await).await;
        eventually("the lag grows", async || shows("freshgate_lag_seconds", 0.1).await).await;
        drop(blocker);
    };
    tokio::join!(reader.run("TABLE t"), watch);

    for (series, expected) in [
        ("freshgate_waiters", 0.0),
        ("freshgate_wait_seconds_count", 2.0),
        (r#"freshgate_wait_seconds_bucket{outcome="timeout",le="0.025"}"#, 0.0),
        (r#"freshgate_wait_seconds_bucket{outcome="timeout",le="3600"}"#, 1.0),
        (r#"freshgate_wait_seconds_count{outcome="fresh"}"#, 1.0),
    ] {
        assert_eq!(freshgate.metric(series).await, expected, "{series}");
    }
    let scrape = freshgate.get("/metrics").await;
    assert!(scrape.head.contains("text/plain; version=0.0.4"));
    assert!(scrape.body.contains(r#"le="0.0001""#));
    for name in
        scrape.body.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(name.starts_with("freshgate_"), "{name}");
        assert!(read("docs/monitoring.md").contains(&format!("`{name}")), "{name} is undocumented");
        assert!(scrape.body.contains(&format!("# HELP {name} ")), "{name} is not described");
    }
    assert_eq!(freshgate.get("/healthz").await.status, 200);
    assert_eq!(freshgate.get("/elsewhere").await.status, 404);
}

#[tokio::test]
async fn metrics_begin_at_zero_and_follow_loads_batches_probes_and_sets() {
    let pair = pair_with_table().await;
    pair.source.psql("INSERT INTO t SELECT generate_series(1, 50); ANALYZE t").await.success();
    let limits = "[proxy]\nmax_connections = 7\n[sync]\nmax_spool_megabytes = 3";
    let freshgate = pair.freshgate().config(limits).start().await;
    assert_says(
        &freshgate.get("/metrics").await.body,
        &[
            "\nfreshgate_applied_rows_total 0\n",
            "\nfreshgate_apply_seconds_count 0\n",
            "\nfreshgate_load_failures_total 0\n",
            "\nfreshgate_connections_total 0\n",
            "\nfreshgate_wait_seconds_count{outcome=\"timeout\"} 0\n",
            "\nfreshgate_clients_limit 7\n",
            "\nfreshgate_spool_limit_bytes 3145728\n",
        ],
    );
    let shows = async |series: &str, least| {
        eventually(series, async || freshgate.metric(series).await >= least).await;
    };

    // The load cannot take its snapshot while this is open.
    let (source, console) = (pair.source.connect().await, freshgate.console().await);
    shows("freshgate_sync_connected", 1.0).await;
    source.run("BEGIN; UPDATE t SET id = id WHERE id = 1").await;
    console.run("ADD TABLE t").await;
    shows("freshgate_loading_estimated_rows", 50.0).await;
    source.run("ROLLBACK").await;
    shows("freshgate_load_seconds_count", 1.0).await;

    source.run("INSERT INTO t VALUES (51)").await;
    freshgate.waiting_client(60).await.run("TABLE t").await;
    shows("freshgate_apply_seconds_count", 1.0).await;
    shows("freshgate_fence_probe_seconds_count", 1.0).await;
    console.run("CREATE REPLICATION SET later WITH (start = false)").await;
    for (series, expected) in [
        ("freshgate_loaded_rows_total", 50.0),
        ("freshgate_loading_estimated_rows", 0.0),
        ("freshgate_connections_total", 2.0),
        (r#"freshgate_sets{state="inactive"}"#, 1.0),
    ] {
        assert_eq!(freshgate.metric(series).await, expected, "{series}");
    }

    let target = pair.target.connect().await;
    target.run("BEGIN; LOCK TABLE t").await;
    source.run("INSERT INTO t VALUES (52)").await;
    shows(r#"freshgate_set_lag_seconds{timing="continuous"}"#, 0.1).await;
    // While a table loads, a set is Configuring even if it is stopped.
    source.run("CREATE TABLE u (id int PRIMARY KEY)").await;
    source.run("BEGIN; INSERT INTO u VALUES (1)").await;
    console.run(r#"ADD TABLE u; STOP SYNC "default""#).await;
    assert_eq!(freshgate.metric("freshgate_set_lag_seconds").await, 0.0);
    source.run("ROLLBACK").await;
    console.run(r#"START SYNC "default""#).await;
    target.run("ALTER TABLE t ADD CHECK (id < 100); COMMIT").await;
    freshgate.waiting_client(60).await.run("TABLE t").await;
    console.run("DISABLE TABLE t").await;
    source.run("INSERT INTO t VALUES (100)").await;
    console.run("ENABLE TABLE t").await;
    shows("freshgate_load_failures_total", 1.0).await;
}

#[tokio::test]
async fn retained_wal_is_measured_while_the_target_is_away() {
    const MEGABYTE: f64 = 1_048_576.0;
    let limited = Cluster::builder().setting("max_slot_wal_keep_size", "1GB");
    let mut pair = Pair::start_with(limited, Cluster::builder()).await;
    let source = pair.source.connect().await;
    source.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    let freshgate = serve(&pair).await;
    pair.target.stop().await;
    let is_away = async || freshgate.metric("freshgate_sync_connected").await == 0.0;
    eventually("the target is missed", is_away).await;

    source.run("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 8 << 20))").await;
    let grows = async || freshgate.metric("freshgate_retained_wal_bytes").await > 8.0 * MEGABYTE;
    eventually("the retained WAL grows", grows).await;
    assert_eq!(freshgate.metric("freshgate_retained_wal_limit_bytes").await, 1024.0 * MEGABYTE);
}

#[tokio::test]
async fn tables_sets_clients_and_their_names_add_no_series() {
    const HOSTILE: &str = "\"x\"\"} 1\nfreshgate_forged{a=\"\"\\\"";
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    let series = async || {
        let scrape = freshgate.get("/metrics").await.body;
        let samples = scrape.lines().filter(|line| !line.starts_with('#'));
        samples
            .filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned()))
            .collect::<BTreeSet<_>>()
    };
    let is_measured = async || freshgate.metric("freshgate_retained_wal_limit_bytes").await > 0.0;
    eventually("the source has been asked", is_measured).await;
    let before = series().await;
    assert!((100..400).contains(&before.len()), "{} series", before.len());

    let console = freshgate.console().await;
    add_idle_tables(&pair, &console, 20).await;
    // In public, --tables would race us to add it.
    let table = format!("odd.{HOSTILE}");
    let create = format!("CREATE SCHEMA odd; CREATE TABLE {table} (id int PRIMARY KEY)");
    pair.source.psql(&create).await.success();
    console.run(&format!("CREATE REPLICATION SET {HOSTILE} WITH (event = 'odd')")).await;
    console.run(&format!("ADD TABLE {table} TO {HOSTILE}")).await;
    freshgate.waiting_client(60).await.run(&format!("TABLE {table}; DO 'BEGIN END'")).await;
    for number in 0..20 {
        try_connect(&freshgate.url_for(&format!("nobody{number}"), "app")).await.unwrap_err();
    }
    assert_eq!(freshgate.metric("freshgate_tables").await, 2002.0);
    assert_eq!(series().await, before);
}

#[test]
fn the_manual_names_every_metric() {
    let manual = read("docs/monitoring.md");
    for file in rust_files(&repository("src")) {
        let code = std::fs::read_to_string(&file).unwrap();
        for call in
            ["counter!(", "gauge!(", "histogram!("].iter().flat_map(|m| code.split(m).skip(1))
        {
            let Some(rest) = call.trim_start().strip_prefix('"') else { continue };
            let name = rest.split('"').next().unwrap();
            assert!(manual.contains(&format!("`{name}")), "docs/monitoring.md lacks {name}");
        }
    }
}

#[tokio::test]
async fn the_most_talkative_log_holds_no_password_and_no_row_value() {
    let with_login = || Cluster::builder().hba("host all sync 127.0.0.1/32 scram-sha-256");
    let pair = Pair::start_with(with_login(), with_login()).await;
    let role = "CREATE ROLE sync LOGIN SUPERUSER PASSWORD 'secret-password'";
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    target.run(role).await;
    source.run(role).await;
    source
        .run("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('secret loaded')")
        .await;
    source.run("CREATE TABLE u (id text PRIMARY KEY); INSERT INTO u VALUES ('secret key')").await;
    let login = "sync:secret-password";
    let freshgate = (pair.freshgate().tables("public.*").flag("--log-level", "debug"))
        .source(&pair.source.url_for(login, "app"))
        .target(&pair.target.url_for(login, "app"))
        .start()
        .await;
    freshgate.wait_until_active().await;

    try_connect(&freshgate.url_for("sync:secret-wrong", "app")).await.unwrap_err();
    let reader = connect(&freshgate.url_for(login, "app")).await;
    source.run("INSERT INTO t VALUES ('secret streamed')").await;
    reader.run("SET CURRENT QUERY WAITFORDATA = 60; SELECT FROM t WHERE id = 'secret asked'").await;
    reader.error("SELECT 'secret unparsed' FROM FROM").await;

    // PostgreSQL's own errors for these quote the rows.
    target.run("ALTER TABLE t ADD CHECK (id <> 'secret rejected'); DELETE FROM u").await;
    source.run("INSERT INTO t VALUES ('secret rejected')").await;
    source.run("UPDATE u SET id = 'secret changed'").await;
    for table in ["public.t", "public.u"] {
        freshgate.wait_for_state(table, "Error").await;
    }
    let told = freshgate.log() + &freshgate.get("/metrics").await.body;
    assert!(told.contains("public.t") && !told.contains("secret"), "{told}");
}

#[tokio::test]
async fn the_lines_of_a_connection_name_its_client_role_and_backend() {
    let pair = pair_with_table().await;
    let freshgate = pair.freshgate().tables("t").flag("--log-level", "debug").start().await;
    freshgate.wait_until_active().await;
    let line = async |text: &str| {
        freshgate.wait_for_log(text).await;
        freshgate.log().lines().find(|line| line.contains(text)).unwrap().to_owned()
    };

    let reader = freshgate.waiting_client(60).await;
    reader.error("TABLE missing").await;
    let pid = reader.value("/* waitfordata=0 */ SELECT pg_backend_pid()").await;
    let span = format!(r#" role="postgres" pid={pid}}}"#);
    assert_says(&line("waits for all tables").await, &["client{address=127.0.0.1:", &span]);

    try_connect(&freshgate.url_for("a%0Ab%1B", "app")).await.unwrap_err();
    assert_says(&line("login refused").await, &["client{address=", r#" role="a\nb\u{1b}"}"#]);
}

#[tokio::test]
async fn the_lines_of_a_load_and_of_a_batch_name_them() {
    let pair = pair_with_table().await;
    let freshgate = pair.freshgate().tables("t").flag("--log-level", "debug").start().await;
    freshgate.wait_until_active().await;
    pair.source.psql("INSERT INTO t VALUES (1), (2)").await.success();
    freshgate.wait_for_log("applied rows=2").await;
    let log = freshgate.log();
    let line = |text| log.lines().find(|line| line.contains(text)).unwrap();
    assert_says(line("loaded tables"), &[r#"load{table="public.t"}"#]);
    assert_says(line("applied rows=2"), &["batch{id=", " tables=1}"]);
}
