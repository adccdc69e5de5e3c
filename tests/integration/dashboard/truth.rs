//! Figures and verdicts that the dashboard rests on.

use serde_json::json;

use crate::support::{Cluster, Couple, Freshgate, Pair, Sql, eventually};

async fn pair_with(tables: &str) -> Pair {
    let pair = Pair::start().await;
    pair.source.psql(tables).await.success();
    pair
}

#[tokio::test]
async fn lag_grows_while_the_source_is_frozen() {
    let pair = pair_with("CREATE TABLE t (id int PRIMARY KEY)").await;
    let freshgate = pair.freshgate().tables("t").start().await;
    freshgate.wait_until_active().await;
    let api = freshgate.api();
    let status = async || api.get("status").await.json()["rows"][0].take();
    let frozen = pair.source.pause();
    eventually("lag shows", async || status().await["lag_seconds"].as_f64() > Some(1.0)).await;
    assert!(status().await["error"].is_null(), "it shows before a connection counts as silent");
    drop(frozen);
    eventually("lag is gone", async || status().await["lag_seconds"] == 0.0).await;
}

#[tokio::test]
async fn a_size_has_toast_and_unanalyzed_parts_and_waits_for_no_lock() {
    let pair = pair_with(
        "CREATE TABLE docs (id int PRIMARY KEY, body text) WITH (autovacuum_enabled = off);
        ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
        INSERT INTO docs SELECT n, repeat('x', 100000) FROM generate_series(1, 100) n; ANALYZE docs;
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE q1 PARTITION OF p FOR VALUES FROM (1) TO (1000);
        CREATE TABLE q2 PARTITION OF p FOR VALUES FROM (1000) TO (99999) WITH (autovacuum_enabled = off);
        CREATE TABLE q3 PARTITION OF p DEFAULT;
        INSERT INTO p SELECT generate_series(1, 20000); ANALYZE q1",
    )
    .await;
    let freshgate = pair.freshgate().start().await;
    let api = freshgate.api();
    let listed = async || api.get("source-tables").await.json()["rows"].take();
    assert!(listed().await[0]["estimated_bytes"].as_u64() > Some(10_000_000));
    eventually("writes are counted", async || listed().await[1]["estimated_rows"] == 20000).await;
    assert_eq!(listed().await[1]["unanalyzed"], 1);

    let source = pair.source.connect().await;
    source.run("BEGIN; TRUNCATE docs; LOCK TABLE p").await;
    assert_eq!(listed().await[0]["estimated_rows"], 100);
}

#[tokio::test]
async fn one_broken_table_keeps_no_other_from_being_verified() {
    let pair = pair_with(
        "CREATE TABLE a (id int PRIMARY KEY, v int); CREATE TABLE b (LIKE a INCLUDING ALL)",
    )
    .await;
    let freshgate = pair.freshgate().tables("a, b").start().await;
    freshgate.wait_until_active().await;
    pair.target.psql("ALTER TABLE a DROP v").await.success();
    let found = freshgate
        .api()
        .post("tables/verify", json!({ "tables": "a, b", "keep_going": true }))
        .await
        .json();
    assert_eq!([&found["rows"][0]["result"], &found["rows"][1]["result"]], ["Failed", "Equal"]);
    assert!(found["rows"][0]["cause"].as_str().unwrap().contains("does not exist"), "{found}");

    let refusal = freshgate.console().await.error("VERIFY TABLE a, b").await;
    assert_eq!(refusal.code().code(), "42703");
    assert_eq!(refusal.detail(), Some("The table public.a was not compared."));
}

#[tokio::test]
async fn on_any_node_only_a_process_that_blocks_a_table_is_named_and_can_be_ended() {
    let pair = pair_with("CREATE TABLE t (id int PRIMARY KEY)").await;
    let leader = pair.freshgate().tables("t").start().await;
    leader.wait_until_active().await;
    let follower = pair.freshgate().start().await;
    let (console, holder) = (follower.console().await, pair.target.connect().await);
    let pid = holder.value("SELECT pg_backend_pid()").await;
    holder.run("BEGIN; LOCK TABLE t IN EXCLUSIVE MODE").await;
    assert_eq!(console.error(&format!("END BLOCKER {pid}")).await.code().code(), "42704");
    assert_eq!(console.error("END BLOCKER 'one'").await.code().code(), "22023");
    holder.run("SELECT").await;

    pair.source.psql("INSERT INTO t VALUES (1)").await.success();
    let reader = follower.waiting_client(60).await;
    let mending = async {
        let overview = async || follower.api().get("overview").await.json();
        let is_named = async || overview().await["waiters"]["rows"][0]["subject"] == pid;
        eventually("the waiter names the process", is_named).await;
        let overview = overview().await;
        assert_eq!(
            [&overview["node"], &overview["tables"]["rows"][0]["table"]],
            ["follower", "public.t"]
        );
        console.run(&format!("END BLOCKER {pid}")).await;
    };
    assert_eq!(tokio::join!(reader.value("TABLE t"), mending).0, "1");
}

#[tokio::test]
async fn the_overview_says_whether_a_failover_would_be_survived() {
    let (mut source, target) =
        (Couple::around(Cluster::start().await).await, Cluster::start().await);
    let freshgate = Freshgate::builder(&source.url(), &target.url());
    let freshgate = freshgate.config("[sync]\nreload_after_gap = true").start().await;
    let outlook = async || freshgate.api().get("overview").await.json()["failover"].take();
    let is_flowing = async || freshgate.api().column("status", "error").await[0].is_null();
    eventually("the slot is made", is_flowing).await;
    source.until_slot_is_copied().await;
    eventually("it would be survived", async || outlook().await == "survived").await;
    source.standby.stop().await;
    eventually("it is at risk", async || outlook().await == "at_risk").await;
}

#[tokio::test]
async fn lag_counts_from_the_last_answer_and_never_falls_while_a_followed_source_is_frozen() {
    let source = Cluster::start().await;
    let standby = source.standby().await;
    let freshgate = Freshgate::builder(&source.url(), &standby.url()).flag("--follow", "standby");
    let freshgate = freshgate.start().await;
    let status = async || freshgate.api().get("status").await.json()["rows"][0].take();
    eventually("it follows", async || status().await["error"].is_null()).await;
    let (_frozen, began, mut last) = (source.pause(), std::time::Instant::now(), 0.0);
    eventually("the silence is noticed", async || !status().await["error"].is_null()).await;
    // Until after the connections have been given up.
    while began.elapsed().as_secs() < 28 {
        let lag = status().await["lag_seconds"].as_f64().unwrap();
        assert!(lag >= last && lag > began.elapsed().as_secs_f64() - 5.0, "{lag} after {last}");
        last = lag;
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
}

#[tokio::test]
async fn an_event_warns_of_tables_that_it_does_not_reach() {
    let pair = pair_with("CREATE TABLE t (id int PRIMARY KEY)").await;
    let freshgate = pair.freshgate().start().await;
    let api = freshgate.api();
    api.post("sets/create", json!({ "set": "s", "event": "go", "tables": "t" })).await.json();
    freshgate.wait_until_active().await;
    pair.target.psql("ALTER TABLE t ADD CHECK (id < 0)").await.success();
    pair.source.psql("INSERT INTO t VALUES (1)").await.success();
    let posted = api.post("events/post", json!({ "event": "go" })).await.json();
    assert_eq!(posted["warnings"], json!(["table public.t is in Error, and gets no changes"]));
    api.post("tables/disable", json!({ "tables": "t" })).await.json();
    assert_eq!(api.column("sets?set=s", "health").await, ["Disabled"]);
}
