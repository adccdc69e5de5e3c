//! Limits, memory and shutdown.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpStream;

use super::raw::*;
use super::{COUNT, Shop, TIMEOUT};
use crate::support::{Cluster, Pair, Signal, Sql, eventually, eventually_within};

#[tokio::test]
async fn each_limit_names_its_setting() {
    let limits = "max_connections = 1\nlogin_timeout_seconds = 3\n\
        max_startup_bytes = 200\nmax_statement_bytes = 1000";
    let shop = Shop::with_config(&format!("[proxy]\n{limits}")).await;
    let port = shop.freshgate.port();
    let expect = |reply: &Reply, code: &str, setting: &str| {
        assert_eq!(reply.field(b'C'), code);
        assert!(reply.field(b'D').contains(setting), "{reply:?}");
    };
    let (mut silent, mut stalling) = (Raw::open(port).await, Raw::open(port).await);
    stalling.send(&[vec![0, 0, 0, 20, 0, 3, 0, 0]]).await;

    let long = "x".repeat(2000);
    let refused = Raw::connect(port, &[("application_name", &long[..200])]).await;
    expect(&refused.greeting[0], "08P01", "proxy.max_startup_bytes");

    let mut client = shop.raw().await;
    expect(&shop.raw().await.greeting[0], "53300", "proxy.max_connections");
    shop.freshgate.console().await.run("SHOW STATUS").await;

    let text = format!("SELECT '{long}'");
    for messages in [vec![query(&text)], vec![run(&text), sync()]] {
        client.send(&messages).await;
        expect(&client.replies("Z").await[0], "54000", "proxy.max_statement_bytes");
    }
    let bound = [parse("", "SELECT length($1)"), bind("", "", &[&long]), execute("", 0), sync()];
    assert_eq!(client.exchange(&bound, "Z").await, "1 2 [2000] SELECT 1 ZI");
    drop(client);
    eventually("the seat is free", async || shop.raw().await.greeting.len() > 1).await;

    expect(&stalling.next().await.unwrap(), "57014", "proxy.login_timeout_seconds");
    assert_eq!(silent.next().await, None);
}

#[tokio::test]
async fn silent_sockets_keep_no_probe_and_no_login_out() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let shop = Shop::open().await;
    let (mut early, console) = (shop.raw().await, shop.freshgate.console().await);
    let mut silent = Vec::new();
    for (port, count) in
        [(shop.freshgate.http_address().port(), 520), (shop.freshgate.port(), 1300)]
    {
        for _ in 0..count {
            silent.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
        }
    }

    // The first of them time out after 20 s.
    let began = Instant::now();
    assert_eq!(shop.freshgate.get("/healthz").await.status, 200);
    assert_eq!(shop.freshgate.api().column("status", "state").await, ["Started"]);
    assert_eq!(shop.raw().await.query(COUNT).await, "T [1] SELECT 1 ZI");
    shop.freshgate.console().await.run("SHOW STATUS").await;
    assert!(began.elapsed() < Duration::from_secs(10), "it took {:?}", began.elapsed());

    assert_eq!(early.query(COUNT).await, "T [1] SELECT 1 ZI");
    console.run("SHOW STATUS").await;
    let displaced = r#"freshgate_connections_displaced_total{port="proxy"}"#;
    assert!((44.0..50.0).contains(&shop.freshgate.metric(displaced).await));
}

#[tokio::test]
async fn logins_that_stall_take_no_places_and_make_way_on_a_full_target() {
    let target = Cluster::builder().hba("host all stranger all scram-sha-256");
    let pair = Pair::start_with(Cluster::builder(), target.setting("max_connections", "40")).await;
    let config = "[proxy]\nmax_connections = 2\nlogin_timeout_seconds = 600";
    let freshgate = pair.freshgate().config(config).start().await;
    let stall = async |database| {
        let (mut client, mut packet) = (Raw::open(freshgate.port()).await, BytesMut::new());
        frontend::startup_message([("user", "stranger"), ("database", database)], &mut packet)
            .unwrap();
        client.send(&[packet.to_vec()]).await;
        let is_asked = client.next().await.unwrap().tag == b'R';
        is_asked.then_some(client)
    };
    let mut stalled = vec![stall("app").await.unwrap(), stall("app").await.unwrap()];
    let client = freshgate.connect().await;

    for _ in 0..40 {
        stalled.extend(stall("freshgate").await);
    }
    let gets_in = async || Raw::connect(freshgate.port(), &[]).await.greeting.len() > 1;
    eventually_within(Duration::from_secs(20), "a login passes", gets_in).await;
    freshgate.console().await.run("SHOW STATUS").await;
    client.run("SELECT 1").await;
}

#[tokio::test]
async fn one_period_bounds_the_analysis_of_a_query_and_the_rest_wait_for_all_tables() {
    const STATEMENTS: usize = 10_000;
    let shop = Shop::open().await;
    let reads = (0..STATEMENTS).map(|n| format!("SELECT count(*) AS c{n} FROM t;"));
    let (reads, reader) = (reads.collect::<String>(), shop.freshgate.waiting_client(0.1).await);
    shop.source.run("INSERT INTO t VALUES (2)").await;
    shop.freshgate.waiting_client(30).await.run(COUNT).await;
    let probes = async || shop.freshgate.metric("freshgate_fence_probes_total").await;
    let before = probes().await;

    // The first read has a longer period, so that a busy machine does not fail its fence.
    let answers = reader.lines(&format!("/* waitfordata=30 */ TABLE other; {reads}")).await;
    assert_eq!(answers[1..], ["2"; STATEMENTS]);
    let unanalysed = r#"freshgate_wait_for_all_total{reason="too_complex"}"#;
    assert!(shop.freshgate.metric(unanalysed).await > STATEMENTS as f64 / 2.0);
    assert!(probes().await - before < 100.0);

    shop.lag("other").await;
    assert_eq!(reader.error(&reads).await.code().code(), TIMEOUT);
}

#[tokio::test]
async fn a_breach_of_the_protocol_ends_only_that_connection() {
    let shop = Shop::open().await;
    let mut stranger = Raw::open(shop.freshgate.port()).await;
    stranger.send(&[b"GET / HT".to_vec()]).await;
    assert_eq!(stranger.until("Z").await, "0A000");
    for breach in [message(b'?', &[]), vec![b'Q', 0, 0, 0, 1], vec![b'd', 255, 0, 0, 0]] {
        assert_eq!(shop.raw().await.exchange(&[breach], "Z").await, "08P01");
    }
    let mut client = shop.raw().await;
    for tag in *b"PBD" {
        assert_eq!(client.exchange(&[message(tag, &[b"x"]), sync()], "Z").await, "08P01 ZI");
    }
}

#[tokio::test]
async fn bulk_data_passes_in_constant_memory() {
    const MEGABYTE: usize = 1 << 20;
    let shop = Shop::open().await;
    shop.target.run("CREATE TABLE sink (v text)").await;
    let mut client = shop.raw().await;
    let before = shop.freshgate.peak_rss_bytes();

    // The client reads nothing until the backend is stuck.
    client
        .send(&[query("SELECT repeat(repeat('x', 65536), 512) FROM generate_series(1, 64)")])
        .await;
    let event = format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {}", client.pid());
    eventually("it backs up", async || shop.target.value(&event).await == "ClientWrite").await;
    let mut received = 0;
    while let Some(reply) = client.next().await.filter(|reply| reply.tag != b'Z') {
        received += reply.body.len();
    }
    assert_eq!(received / MEGABYTE, 2048);

    let value = "x".repeat(32 * MEGABYTE);
    client.exchange(&[query("COPY sink FROM STDIN WHERE false")], "G").await;
    for _ in 0..4 {
        client.send(&[message(b'd', &[value.as_bytes(), b"\n"])]).await;
    }
    assert_eq!(client.exchange(&[message(b'c', &[])], "Z").await, "COPY 0 ZI");
    let bound = [parse("", "SELECT $1 = ''"), bind("", "", &[&value]), execute("", 0), sync()];
    assert_eq!(client.exchange(&bound, "Z").await, "1 2 [f] SELECT 1 ZI");

    let growth = shop.freshgate.peak_rss_bytes().saturating_sub(before);
    assert!(growth < 8 * MEGABYTE as u64, "grew by {growth} bytes");
}

#[tokio::test]
async fn an_idle_client_takes_little_memory() {
    let shop = Shop::open().await;
    let mut clients = Vec::new();
    let mut peak_after = async |count| {
        for _ in 0..count {
            let mut client = shop.waiting("30").await;
            client.query("SELECT repeat('x', 200000) FROM t").await;
            clients.push(client);
        }
        shop.freshgate.peak_rss_bytes()
    };
    let (before, after) = (peak_after(15).await, peak_after(60).await);
    let each = (after - before) / 60;
    assert!(each <= 32 * 1024, "{each} bytes for each client");
}

#[tokio::test]
async fn sigterm_lets_open_transactions_finish() {
    let mut shop = Shop::with_config("[proxy]\ndrain_seconds = 600").await;
    let (mut idle, mut open, mut held) =
        (shop.raw().await, shop.raw().await, shop.waiting("30").await);
    open.query("BEGIN").await;
    shop.lag("t").await;
    held.send(&[query(COUNT)]).await;
    shop.freshgate.wait_for_waiters(1).await;

    shop.freshgate.signal(Signal::TERM);
    assert_eq!(idle.until("Z").await, "57P01");
    assert_eq!(shop.raw().await.greeting[0].field(b'C'), "57P03");
    shop.catch_up().await;
    assert_eq!(held.until("ZZ").await, "T [2] SELECT 1 ZI 57P01");
    assert_eq!(open.exchange(&[query("COMMIT")], "ZZ").await, "COMMIT ZI 57P01");
    assert!(shop.freshgate.exited().await.success());
}

#[tokio::test]
async fn the_drain_has_a_deadline() {
    let mut shop = Shop::with_config("[proxy]\ndrain_seconds = 1").await;
    let mut client = shop.raw().await;
    client.query("BEGIN").await;
    client.send(&[query("SELECT pg_sleep(3600)")]).await;
    shop.freshgate.stop().await;
    let farewell = client.replies("E").await.pop().unwrap();
    assert!(farewell.field(b'D').contains("proxy.drain_seconds"), "{farewell:?}");
    let backend = format!("SELECT FROM pg_stat_activity WHERE pid = {}", client.pid());
    eventually("the backend ends", async || shop.target.rows(&backend).await.is_empty()).await;
}
