//! While no replica can serve a read, the application sees no error and no stale row.

use std::time::{Duration, Instant};

use super::*;
use crate::clients::raw::*;
use crate::clients::{COUNT, TIMEOUT};
use crate::support::{Paused, try_connect};

#[tokio::test]
async fn a_read_fails_back_or_fails_as_it_is_told() {
    let rig = Routing::open(Over::Engine, "").await;
    let (client, strict, console) =
        (rig.connect().await, rig.connect().await, rig.freshgate.console().await);
    strict.run("SET CURRENT QUERY ACCELERATION ELIGIBLE").await;
    let both = async |rows: u32, why: &str, code: &str| {
        assert_eq!(answer(&client, COUNT).await, format!("{rows} {why}"));
        assert_eq!(strict.error(COUNT).await.code().code(), code);
    };
    let lag = rig.lag().await;
    both(2, "lag", TIMEOUT).await;
    assert_eq!(answer(&client, "/* waitfordata=30 */ TABLE other").await, "1 eligible");
    rig.catch_up(lag).await;

    console.run("STOP SYNC").await;
    rig.source.run("SELECT adds()").await;
    both(3, "not_running", "55W01").await;
    console.run("START SYNC").await;
    rig.until_reads_leave().await;

    rig.pair.target.connect().await.run("ALTER TABLE t ADD CHECK (id < 4)").await;
    rig.source.run("SELECT adds()").await;
    rig.freshgate.wait_for_state("public.t", "Error").await;
    both(4, "invalid_state", "55W02").await;
    let failed_waits = r#"freshgate_wait_seconds_count{outcome="timeout"}"#;
    assert_eq!(rig.freshgate.metric(failed_waits).await, 1.0, "a failback is no failed wait");
}

#[tokio::test]
async fn a_read_does_not_wait_for_what_is_known_to_take_longer() {
    let pair = Routing::servers(Over::Standby).await;
    let rig = Routing::serve(Over::Standby, pair, |it| it.config("[route]\nwaitfordata = 1")).await;
    let (client, standby) = (rig.connect().await, rig.pair.target.connect().await);
    client.run("SET CURRENT QUERY WAITFORDATA = 0").await;
    eventually("it is current already", async || reason(&client, COUNT).await == "eligible").await;

    standby.run("ALTER SYSTEM SET recovery_min_apply_delay = '1h'").await;
    standby.run("SELECT pg_reload_conf()").await;
    eventually("the standby lags", async || {
        let rows = rig.source.value("SELECT adds()").await;
        let answer = answer(&client, COUNT).await;
        assert!(answer.starts_with(&format!("{rows} ")), "{answer}");
        answer.ends_with("lag")
    })
    .await;
    client.run("RESET freshgate.waitfordata").await;
    assert_eq!(reason(&client, COUNT).await, "lag");
    let began = Instant::now();
    for _ in 0..20 {
        assert_eq!(reason(&client, COUNT).await, "lag");
    }
    assert!(began.elapsed() < Duration::from_secs(10), "each has sat out its second");
}

#[tokio::test]
async fn the_application_runs_and_logs_in_while_the_replica_is_down() {
    for (over, pool) in [(Over::Engine, "session"), (Over::Standby, "transaction")] {
        let mut rig = Routing::open(over, &format!("pool = '{pool}'")).await;
        let client = rig.connect().await;
        assert_eq!(reason(&client, "/* waitfordata=30 */ TABLE t").await, "eligible");
        rig.pair.target.crash().await;
        client.run("SELECT adds()").await;
        assert_eq!(client.value(COUNT).await, "2");
        let newcomer = connect(&rig.freshgate.routed_url("clerk:secret")).await;
        eventually("it is known", async || answer(&newcomer, COUNT).await == "2 replica_down")
            .await;

        rig.freshgate.restart().await;
        let client = rig.connect().await;
        assert_eq!(client.value(COUNT).await, "2", "{over:?}");
        rig.pair.target.start_again().await;
        eventually("reads leave again", async || answer(&client, COUNT).await == "2 eligible")
            .await;

        let frozen = rig.pair.target.pause();
        assert_eq!(client.value(COUNT).await, "2");
        assert_eq!(answer(&client, COUNT).await, "2 replica_down");
        drop(frozen);
        rig.until_reads_leave().await;
    }
}

#[tokio::test]
async fn a_read_that_is_ended_on_the_replica_runs_on_the_source() {
    let rig = Routing::open(Over::Engine, "[route]\nwaitfordata = 30").await;
    let (mut client, target) = (rig.raw().await, rig.pair.target.connect().await);
    let blocked = "FROM pg_locks WHERE NOT granted AND relation = 'other'::regclass";
    client.query("BEGIN").await;
    target.run("BEGIN; LOCK other").await;
    client.send(&[run("TABLE other"), sync()]).await;
    let is_blocked = async || target.value(&format!("SELECT count(*) {blocked}")).await == "1";
    eventually("it waits on the target", is_blocked).await;
    target.run(&format!("SELECT pg_terminate_backend(pid) {blocked}")).await;
    assert_eq!(client.until("Z").await, "1 2 [1] SELECT 1 ZT");

    assert_eq!(client.query("TABLE other").await, "T [1] SELECT 1 ZT");
    assert_eq!(client.query("SHOW freshgate.last_route_reason").await, "T [replica_error] SHOW ZT");
}

#[tokio::test]
async fn a_deadlock_with_a_migration_is_found() {
    let rig = Routing::open(Over::Standby, "[route]\nwaitfordata = 30").await;
    let (mut reader, mut migration) = (rig.raw().await, rig.raw().await);
    reader.query("BEGIN; TABLE t").await;
    migration.query("BEGIN; SET deadlock_timeout = '1h'; LOCK other").await;
    rig.source.run("INSERT INTO events VALUES (5, 1)").await;
    migration.send(&[query("LOCK t")]).await;
    let strict =
        rig.connect().await.error("/* acceleration=all */ /* waitfordata=0.6 */ TABLE other").await;
    assert_eq!(strict.code().code(), TIMEOUT);
    assert_eq!(reader.query("TABLE other").await, "40P01 ZE");
    assert_eq!(migration.until("Z").await, "LOCK TABLE ZT");
}

#[tokio::test]
async fn no_session_lives_on_a_server_that_is_not_the_primary() {
    let mut pair = Routing::servers(Over::Standby).await;
    let spare = pair.source.standby().await;
    let both = format!(
        "postgresql://postgres@127.0.0.1:{},127.0.0.1:{}/app",
        pair.source.port(),
        spare.port()
    );
    let freshgate =
        pair.freshgate().source(&both).flag("--follow", "standby").routed().start().await;
    let url = freshgate.routed_url("postgres");
    pair.source.stop().await;
    let refusal = async || {
        try_connect(&url)
            .await
            .err()
            .and_then(|error| Some(error.as_db_error()?.message().to_owned()))
    };
    eventually("it turns to the standby", async || refusal().await.unwrap().contains("no primary"))
        .await;
    pair.source.start_again().await;
    eventually("logins work again", async || refusal().await.is_none()).await;

    let mut left_behind = Raw::connect(freshgate.routed_port(), &[]).await;
    spare.connect().await.run("SELECT pg_promote()").await;
    assert_eq!(left_behind.until("Z").await, "57P01");
    assert_eq!(connect(&url).await.value("SHOW port").await, spare.port().to_string());
}

#[tokio::test]
async fn a_read_that_allows_it_stays_on_a_lagging_replica() {
    for over in BOTH {
        let rig = Routing::open(over, "[route]\nwaitfordata = 2").await;
        let (client, count) = (rig.connect().await, "SELECT count(*) FROM t");
        client.run("SET freshgate.max_staleness = 3600").await;
        let before = answer(&client, count).await;
        assert!(before.ends_with(" eligible"), "{before}");
        let _stream = Paused::new(&rig.source.value("SELECT pid FROM pg_stat_replication").await);
        rig.source.run("SELECT adds()").await;
        assert_eq!(answer(&client, count).await, before);
        tokio::time::sleep(Duration::from_millis(100)).await;
        let fresh = format!("{} lag", rig.source.value(count).await);
        assert_eq!(answer(&client, &format!("/* max_staleness=0.05 */ {count}")).await, fresh);
    }
}

#[tokio::test]
async fn only_so_many_reads_fail_back_at_once() {
    let rig = Routing::open(Over::Standby, "[route]\nmax_failbacks = 2").await;
    let (lag, blocker) = (rig.lag().await, rig.pair.source.connect().await);
    blocker.run("BEGIN; LOCK other").await;
    let mut clients = Vec::new();
    for _ in 0..5 {
        let mut client = rig.raw().await;
        client.send(&[query("TABLE other")]).await;
        clients.push(client);
    }
    let blocked =
        async || rig.source.value("SELECT count(*) FROM pg_locks WHERE NOT granted").await;
    eventually("two run on the source", async || blocked().await == "2").await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(
        (blocked().await.as_str(), rig.freshgate.metric("freshgate_failbacks").await),
        ("2", 2.0)
    );
    assert_eq!(reason(&rig.connect().await, "SELECT adds()").await, "write");
    let hasty = rig.connect().await;
    hasty.run("SET statement_timeout = 200").await;
    assert!(hasty.error("TABLE t").await.detail().unwrap().contains("route.max_failbacks"));
    blocker.run("COMMIT").await;
    for client in &mut clients {
        assert_eq!(client.until("Z").await, "T [1] SELECT 1 ZI");
    }
    assert_eq!(rig.freshgate.metric("freshgate_failbacks").await, 0.0);

    // Those that do not take their rows keep nobody waiting.
    for client in &mut clients {
        client.send(&[query("SELECT repeat('x', 50000000) FROM t")]).await;
        client.replies("T").await;
    }
    assert_eq!(answer(&rig.connect().await, "TABLE other").await, "1 not_running");
    rig.catch_up(lag).await;
}
