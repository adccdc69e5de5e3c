//! The console's commands as JSON.

use serde_json::json;

use crate::support::{Cluster, Pair, Sql, eventually};

#[tokio::test]
async fn every_command_of_the_console_has_a_path() {
    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    source.run("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let freshgate = pair.freshgate().start().await;
    let (api, reader) = (freshgate.api(), freshgate.waiting_client(30).await);
    let tables = json!({ "tables": ["t"] });

    api.post("sets/create", json!({ "set": "My set", "event": "close" })).await.json();
    api.post("events/post", json!({ "event": "close" })).await.json();
    api.post("sets/alter", json!({ "set": "My set", "timing": "continuous" })).await.json();
    api.post("tables/add", json!({ "tables": "public.*", "set": "My set" })).await.json();
    assert_eq!(reader.value("SELECT count(*) FROM t").await, "1");
    for scope in [json!({}), json!({ "set": "My set" })] {
        api.post("sync/stop", &scope).await.json();
        assert_eq!(reader.error("TABLE t").await.code().code(), "55W01");
        api.post("sync/start", &scope).await.json();
    }
    api.post("tables/disable", &tables).await.json();
    assert_eq!(api.column("tables", "state").await, ["Disabled"]);
    api.post("tables/enable", &tables).await.json();
    freshgate.wait_until_active().await;
    pair.target.psql("DELETE FROM t").await.success();
    assert_eq!(api.post("tables/verify", &tables).await.json()["rows"][0]["keys"], "(1) missing");
    api.post("tables/reload", &tables).await.json();
    assert_eq!(reader.value("SELECT count(*) FROM t").await, "1");
    api.post("sequences/sync", "").await.json();

    let console = freshgate.console().await;
    // With the number of fields that a row has beyond the console's columns.
    for (path, command, more) in [
        ("status", "STATUS", 0),
        ("sets", "SETS", 2),
        ("tables", "TABLES", 4),
        ("source-tables?like=t", "SOURCE TABLES LIKE 't'", 2),
        ("waiters", "WAITERS", 2),
        ("pools", "POOLS", 0),
        ("problems", "PROBLEMS", 2),
        ("schema-history?table=t", "SCHEMA HISTORY t", 0),
        ("help", "HELP", 0),
    ] {
        let listed = api.get(path).await.json();
        let shown = console.records(&format!("SHOW {command}")).await;
        assert_eq!(listed["total"], shown.len(), "{path}");
        for (place, row) in shown.iter().enumerate() {
            assert_eq!(listed["rows"][place][row.columns()[0].name()], row.get(0).unwrap());
            let keys = listed["rows"][place].as_object().unwrap();
            assert_eq!(keys.len(), row.len() + more, "{path}");
            assert!(row.columns().iter().all(|column| keys.contains_key(column.name())), "{path}");
        }
    }
    assert_eq!(api.column("sets", "tables").await, [1, 0]);

    api.post("tables/remove", json!({ "tables": ["t"], "drop_target": true })).await.json();
    assert_eq!(reader.value("SELECT to_regclass('t')").await, "");
    api.post("sets/drop", json!({ "set": "My set" })).await.json();
    assert_eq!(api.column("sets", "set").await, ["default"]);
}

#[tokio::test]
async fn a_mistake_is_named_and_changes_nothing() {
    let pair = Pair::start().await;
    pair.source.psql("CREATE TABLE keyless (v int)").await.success();
    let freshgate = pair.freshgate().start().await;
    let api = freshgate.api();
    for (path, body, status, why) in [
        ("sync/stop", r#"{"sett": "a"}"#, 400, "sett"),
        ("sync/stop", r#"{"set": null}"#, 400, "set is null"),
        ("sync/stop", r#"{"set": []}"#, 400, "set is empty"),
        ("sync/stop", r#"{"set": ""}"#, 400, "empty or too long"),
        ("sync/stop", r#"{"set": "a"}"#, 404, "42704"),
        ("sync/stop", "set=a", 400, "invalid body"),
        ("sync/stop?set=a", "", 400, "takes no query"),
        ("sync/halt", "", 404, "sync/stop"),
        ("status", "", 405, "Use GET"),
        ("sets/create", "\u{FEFF}{\"set\": \"default\"}\r\n", 409, "42710"),
        ("sets/create", r#"{"set": "a", "start": "perhaps"}"#, 400, "perhaps"),
        ("tables/add", "{}", 400, "is missing"),
        ("tables/add", r#"{"tables": ["keyless"]}"#, 409, "key"),
        ("tables/add", r#"{"tables": ["t; DROP TABLE keyless"]}"#, 400, "double quotes"),
        ("tables/reload", r#"{"tables": ["t"]}"#, 404, "no synchronized table"),
    ] {
        api.post(path, body).await.assert_refused(status, why);
    }
    api.get("sync/stop").await.assert_refused(405, "Use POST");
    api.get("tables?limit=-1").await.assert_refused(400, "whole number");
    api.get("source-tables?like=%00").await.assert_refused(400, "NUL");
    api.post("session", " ".repeat(9000)).await.assert_refused(413, "Send less");
    assert_eq!(api.column("status", "state").await, ["Started"]);
    assert_eq!(api.column("sets", "set").await, ["default"]);

    let skipped = api.post("tables/add", json!({ "tables": ["public.*"] })).await.json();
    assert!(skipped["warnings"][0].as_str().unwrap().contains("keyless"), "{skipped}");
}

#[tokio::test]
async fn more_tables_than_the_target_has_locks_are_added_by_name_searched_and_dropped() {
    let target = Cluster::builder().setting("max_locks_per_transaction", "10");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let names: Vec<_> = (0..2000).map(|n| format!("t{n:04}")).collect();
    let create = |name| format!("CREATE TABLE {name} (id int PRIMARY KEY);");
    pair.source.psql(&names.iter().map(create).collect::<String>()).await.success();
    pair.target.psql("CREATE TABLE t0201 AS SELECT 1 AS id").await.success();
    let freshgate = pair.freshgate().start().await;
    let api = freshgate.api();

    let mut request = json!({ "tables": names, "enable": false, "if_not_exists": true });
    let refusal = api.post("tables/add", &request).await;
    assert!(refusal.body.contains("200 tables were added before it"), "{refusal:?}");
    request["overwrite"] = true.into();
    api.post("tables/add", &request).await.json();

    assert_eq!(api.get("tables?state=Disabled&limit=0").await.json()["total"], 2000);
    assert_eq!(api.get("tables?state=Active").await.json()["total"], 0);
    let page = api.column("tables?search=T012&offset=8&limit=5", "table").await;
    assert_eq!(page, ["public.t0128", "public.t0129"]);

    // So many get their indexes from their loads.
    let target = pair.target.connect().await;
    let keys =
        "SELECT count(*) FROM pg_constraint WHERE conrelid = 't0000'::regclass AND contype = 'p'";
    assert_eq!(target.value(keys).await, "0");
    api.post("tables/enable", json!({ "tables": "t0000" })).await.json();
    eventually("the key is made", async || target.value(keys).await == "1").await;

    let ties =
        "CREATE VIEW v AS TABLE t1950; ALTER TABLE t1000 ADD FOREIGN KEY (id) REFERENCES t0000";
    target.run(ties).await;
    let request = json!({ "tables": "public.*", "drop_target": true });
    let refusal = api.post("tables/remove", &request).await;
    assert!(refusal.body.contains("1900 tables were removed and dropped"), "{refusal:?}");
    let left = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(target.value(left).await, "100");
    assert_eq!(api.get("tables?limit=0").await.json()["total"], 100);
    target.run("DROP VIEW v").await;
    api.post("tables/remove", &request).await.json();
    assert_eq!(target.value(left).await, "0");
}

#[tokio::test]
async fn a_search_judges_a_parent_by_partitions_that_it_does_not_match() {
    let pair = Pair::start().await;
    let tables = "CREATE TABLE sales (id int) PARTITION BY RANGE (id);
        CREATE TABLE rest PARTITION OF sales DEFAULT; INSERT INTO sales VALUES (1), (2); ANALYZE rest";
    pair.source.psql(tables).await.success();
    let freshgate = pair.freshgate().start().await;
    let found = freshgate.api().get("source-tables?like=sales").await.json();
    assert_eq!([&found["total"], &found["rows"][0]["estimated_rows"]], [1, 2]);
    assert!(found["rows"][0]["unfit"].as_str().unwrap().contains("key"), "{found}");
    let parts = freshgate.api().get("source-parts").await.json();
    assert_eq!(parts["rows"], json!([{ "table": "public.rest", "parent": "public.sales" }]));
}

#[tokio::test]
async fn enabling_a_table_in_error_says_that_it_repairs_nothing() {
    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    source.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    let freshgate = pair.freshgate().flag("--tables", "t").start().await;
    freshgate.wait_until_active().await;
    pair.target.psql("ALTER TABLE t ADD CHECK (id < 0)").await.success();
    source.run("INSERT INTO t VALUES (1)").await;
    freshgate.wait_for_state("public.t", "Error").await;
    let answer = freshgate.api().post("tables/enable", json!({ "tables": "t" })).await.json();
    assert_eq!(answer["warnings"], json!(["table public.t stays in Error until it is reloaded"]));
}

#[tokio::test]
async fn a_change_goes_on_when_its_client_hangs_up() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    source
        .run("CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED)")
        .await;
    let freshgate = pair.freshgate().start().await;
    source.run("BEGIN; LOCK TABLE t").await;

    let mut socket = tokio::net::TcpStream::connect(freshgate.http_address()).await.unwrap();
    let request = "POST /api/v1/tables/add HTTP/1.1\r\nAuthorization: Basic cG9zdGdyZXM6\r\n\
        Content-Length: 14\r\n\r\n{\"tables\":\"t\"}";
    socket.write_all(request.as_bytes()).await.unwrap();
    let blocked = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted";
    eventually("the command waits for the lock", async || source.value(blocked).await == "1").await;
    socket.shutdown().await.unwrap();
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0, "the server should drop the request");
    source.run("COMMIT").await;
    freshgate.wait_for_state("public.t", "Active").await;
}

#[tokio::test]
async fn a_follower_passes_commands_on_to_the_leader() {
    let pair = Pair::start().await;
    let leader = pair.freshgate().start().await;
    let follower = pair.freshgate().start().await;
    assert_eq!(follower.api().get("session").await.json()["node"], "follower");
    follower.api().post("sync/stop", "").await.json();
    assert_eq!(leader.api().column("status", "state").await, ["Stopped"]);
}
