//! Starting and stopping.

use std::net::TcpListener;

use super::{make_lag, pair_with_table, serve};
use crate::support::{Signal, Sql, eventually};

#[tokio::test]
async fn sigterm_turns_readiness_off_and_lets_a_waiting_read_finish() {
    let pair = pair_with_table().await;
    let builder = pair.freshgate().tables("public.*").config("proxy.drain_seconds = 60");
    let mut freshgate = builder.start().await;
    freshgate.wait_until_active().await;
    let blocker = make_lag(&pair).await;
    let reader = freshgate.waiting_client(60).await;

    let operator = async {
        freshgate.wait_for_waiters(1).await;
        freshgate.signal(Signal::TERM);
        eventually("it is not ready", async || freshgate.get("/readyz").await.status == 503).await;
        assert_eq!(freshgate.get("/healthz").await.status, 200);
        drop(blocker);
    };
    assert_eq!(tokio::join!(reader.value("TABLE t"), operator).0, "1|late");
    assert!(freshgate.exited().await.success());
}

#[tokio::test]
async fn a_second_signal_does_not_wait_for_open_transactions() {
    let pair = pair_with_table().await;
    let mut freshgate = pair.freshgate().config("proxy.drain_seconds = 3600").start().await;
    let client = freshgate.connect().await;
    client.run("BEGIN").await;
    freshgate.signal(Signal::INT);
    freshgate.wait_for_log("stopping").await;
    freshgate.stop().await;
}

#[tokio::test]
async fn it_stays_ready_and_answers_plain_reads_while_the_source_is_away() {
    let mut pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    pair.source.crash().await;
    let console = freshgate.console().await;
    eventually("SHOW STATUS gives the cause", async || {
        console.records("SHOW STATUS").await[0].get("error").is_some()
    })
    .await;
    assert_eq!(freshgate.get("/readyz").await.status, 200);
    assert_eq!(freshgate.connect().await.value("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_taken_port_is_named_before_anything_is_changed() {
    let pair = pair_with_table().await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let log = pair.freshgate().tables("public.*").flag("--http", &address).start_error().await;
    assert!(
        log.contains(&format!("cannot listen on {address}")) && log.contains("--http"),
        "{log}"
    );
    assert_eq!(pair.source.psql("TABLE pg_replication_slots").await.success(), "");
}
