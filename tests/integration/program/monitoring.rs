//! Metrics and logs.

use super::layout::rust_files;
use super::{make_lag, pair_with_table, read, repository, serve};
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
