//! Which reads leave the source, and why the rest do not.

use super::*;
use crate::clients::raw::*;

const REASONS: [(&str, &str); 38] = [
    ("eligible", "TABLE items"),
    (
        "eligible",
        "(SELECT i.name, count(*) OVER (ORDER BY e.id) FROM items i JOIN events e ON e.item = i.id)",
    ),
    (
        "eligible",
        "WITH few AS MATERIALIZED (TABLE names) SELECT json_agg(few) FROM few WHERE id IN (1, 2)",
    ),
    ("eligible", "SELECT total()"),
    (
        "eligible",
        "SELECT to_char(at, 'YYYY'), extract(day FROM at), price::numeric(5, 2), nullif(name, '') FROM items",
    ),
    (
        "eligible",
        "SELECT CASE (id) WHEN (1) THEN trim(name) END, age(at) FROM items WHERE at < now() LIMIT (2)",
    ),
    ("eligible", "TABLE timed"),
    ("eligible", "SELECT current_user, current_setting('TimeZone') FROM t"),
    ("eligible", "SET CURRENT QUERY WAITFORDATA = 20; TABLE t"),
    (
        "eligible",
        "WITH RECURSIVE r(n) AS (TABLE t UNION SELECT n + 1 FROM r WHERE n < 3) SELECT twice(n) FROM r",
    ),
    ("function", "SELECT tenant() FROM t"),
    ("function", "SELECT frozen()"),
    ("function", "SELECT id === 1 FROM t"),
    ("function", "SELECT hashenum(mood) FROM items"),
    ("system_column", "SELECT number_of('t') FROM t"),
    ("no_table", "SELECT 1"),
    ("catalog", "SELECT relname FROM pg_class, t LIMIT 1"),
    ("system_column", "SELECT xmin FROM t"),
    ("system_column", "SELECT 't'::regclass::oid FROM t"),
    ("system_column", "TABLE placed"),
    ("local_table", "TABLE numbers"),
    ("local_table", "TABLE loose.scratch"),
    ("function", "SELECT random() FROM t"),
    ("function", "SELECT nextval('numbers') FROM t"),
    ("function", "SELECT pg_backend_pid() FROM t"),
    ("function", "TABLE served"),
    ("function", "SELECT port() FROM t"),
    ("function", "SELECT current_setting('port') FROM t"),
    ("function", "SELECT current_setting('app.' || id, true) FROM t"),
    ("function", "SELECT enter('a') FROM t"),
    ("row_lock", "TABLE t FOR UPDATE"),
    ("row_lock", "TABLE locked"),
    ("write", "SELECT adds()"),
    ("write", "WITH gone AS (DELETE FROM t WHERE id < 0 RETURNING id) TABLE gone"),
    ("batch", "TABLE t; TABLE other"),
    ("cursor", "EXPLAIN ANALYZE TABLE t"),
    ("off", "/* acceleration=none */ TABLE t"),
    ("command", "SELECT id INTO TEMP copied FROM t"),
];

#[tokio::test]
async fn each_read_has_its_reason() {
    for over in BOTH {
        let rig = Routing::open(over, PATIENT).await;
        let client = rig.connect().await;
        for (expected, sql) in REASONS {
            assert_eq!(reason(&client, sql).await, expected, "{over:?}: {sql}");
            let route = if expected == "eligible" { "target" } else { "source" };
            assert_eq!(client.value("SHOW freshgate.last_route").await, route);
        }
        assert_eq!(rig.source.value("SELECT count(*) FROM t").await, "2", "a write runs once");
        assert_eq!(
            rig.freshgate.metric(r#"freshgate_routed_total{to="source",reason="row_lock"}"#).await,
            2.0
        );
    }
}

#[tokio::test]
async fn a_transactions_reads_leave_until_it_writes() {
    for (over, pool) in [(Over::Engine, "session"), (Over::Standby, "transaction")] {
        let rig = Routing::open(over, &format!("pool = '{pool}'\n{PATIENT}")).await;
        let client = rig.connect().await;
        for (sql, expected) in [
            ("BEGIN", "command"),
            ("TABLE t", "eligible"),
            ("SELECT now() FROM t", "clock"),
            ("SELECT 'today'::date FROM t", "clock"),
            ("TABLE timed", "clock"),
            ("SELECT pg_backend_pid()", "function"),
            ("TABLE t", "eligible"),
            ("SELECT adds()", "write"),
            ("TABLE t", "after_write"),
            ("COMMIT AND CHAIN", "command"),
            ("DELETE FROM other", "write"),
            ("TABLE t", "after_write"),
            ("ROLLBACK", "command"),
            ("TABLE t", "eligible"),
            ("BEGIN ISOLATION LEVEL REPEATABLE READ", "command"),
            ("TABLE t", "isolation"),
            ("COMMIT AND CHAIN", "command"),
            ("TABLE t", "isolation"),
            ("COMMIT", "command"),
            ("SET default_transaction_isolation = serializable", "command"),
            ("TABLE t", "isolation"),
            ("BEGIN ISOLATION LEVEL READ COMMITTED", "command"),
            ("TABLE t", "eligible"),
        ] {
            assert_eq!(reason(&client, sql).await, expected, "{over:?}: {sql}");
        }
        let too_late = client.error("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await;
        assert_eq!(too_late.code().code(), "25001");
        client.run("ROLLBACK; BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY").await;
        assert_eq!(reason(&client, "TABLE t").await, "eligible");
        assert_eq!(client.error("SET TRANSACTION READ WRITE").await.code().code(), "25001");
    }
}

#[tokio::test]
async fn acceleration_is_set_like_waitfordata() {
    let rig = Routing::open(Over::Standby, "").await;
    let shown = async |client: &Client| {
        let values = ["SHOW freshgate.acceleration", "SHOW freshgate.waitfordata"];
        format!("{} {}", client.value(values[0]).await, client.value(values[1]).await)
    };
    let client = rig.connect().await;
    assert_eq!(shown(&client).await, "ENABLE WITH FAILBACK 0.25");
    for (sql, expected) in [
        ("SET CURRENT QUERY ACCELERATION NONE", "NONE"),
        ("SET CURRENT QUERY ACCELERATION = enable with failback", "ENABLE WITH FAILBACK"),
        ("SET freshgate.acceleration TO 'eligible'", "ELIGIBLE"),
        ("BEGIN; SET LOCAL freshgate.acceleration = ALL", "ALL"),
        ("COMMIT", "ELIGIBLE"),
        ("RESET ALL", "ENABLE WITH FAILBACK"),
    ] {
        client.run(sql).await;
        assert_eq!(client.value("VALUES CURRENT QUERY ACCELERATION").await, expected, "{sql}");
    }
    for (sql, code) in [
        ("SET CURRENT QUERY ACCELERATION FAST", "22023"),
        ("SET freshgate.last_route = target", "55P02"),
        ("SELECT set_config('freshgate.acceleration', 'none', false)", "0A000"),
    ] {
        assert_eq!(client.error(sql).await.code().code(), code, "{sql}");
    }
    rig.source.run("ALTER ROLE clerk SET freshgate.acceleration = 'none'").await;
    let url = rig.freshgate.routed_url("clerk:secret");
    assert_eq!(shown(&connect(&url).await).await, "NONE 0.25");
    let options = "options=-cfreshgate.acceleration%3Denable%20-cfreshgate.waitfordata%3D2";
    assert_eq!(shown(&connect(&format!("{url}?{options}")).await).await, "ENABLE 2.0");

    client.run("SET CURRENT QUERY ACCELERATION ALL; SET CURRENT QUERY WAITFORDATA = 30").await;
    for (sql, why) in [
        ("SELECT random() FROM t", "function"),
        ("TABLE t; TABLE t", "batch"),
        ("COPY t TO STDOUT", "cursor"),
    ] {
        let refusal = client.error(sql).await;
        assert_eq!(refusal.code().code(), "0A000");
        assert!(refusal.message().ends_with(why), "{refusal:?}");
    }
    for (sql, expected) in [
        ("TABLE t", "eligible"),
        ("SELECT adds()", "write"),
        ("SELECT count(*) FROM pg_class", "catalog"),
    ] {
        assert_eq!(reason(&client, sql).await, expected);
    }
}

#[tokio::test]
async fn a_read_stays_where_the_target_is_no_true_copy() {
    let rig = Routing::open(Over::Engine, PATIENT).await;
    let (client, target, console) =
        (rig.connect().await, rig.pair.target.connect().await, rig.freshgate.console().await);
    for table in ["unlisted", "few", "narrow", "moved", "timed", "bare"] {
        rig.source.run(&format!("CREATE TABLE loose.{table} (id int PRIMARY KEY, v int)")).await;
        rig.source.run(&format!("INSERT INTO loose.{table} VALUES (1, 1)")).await;
    }
    console
        .run(
            "CREATE REPLICATION SET hourly WITH (interval = '1h'); ADD TABLE loose.timed TO hourly",
        )
        .await;
    for options in [
        "few WITH (where = 'id > 1')",
        "narrow WITH (columns = 'id')",
        "moved WITH (target = 'loose.unlisted')",
        "bare WITH (copy_data = false)",
    ] {
        console.run(&format!("ADD TABLE loose.{options}")).await;
    }
    for table in ["unlisted", "few", "narrow", "moved", "timed", "bare"] {
        assert_eq!(
            answer(&client, &format!("TABLE loose.{table}")).await,
            "1|1 not_synchronized",
            "{table}"
        );
    }
    console.run("DISABLE TABLE other").await;
    assert_eq!(reason(&client, "TABLE other").await, "not_synchronized");

    // A table that only one side has comes to hide ours.
    client.run("SET search_path = loose, public").await;
    assert_eq!(answer(&client, "TABLE t").await, "1 eligible");
    rig.source.run("CREATE TABLE loose.t AS SELECT 5").await;
    assert_eq!(answer(&client, "TABLE t").await, "5 not_synchronized");
    rig.freshgate.connect().await.run("CREATE TABLE loose.events (id int)").await;
    assert_eq!(answer(&client, "SELECT count(*) FROM events").await, "2 other_definition");

    // No grant on a built-in function is copied, nor a membership in a role that may write.
    client.run("REVOKE EXECUTE ON FUNCTION md5(text) FROM PUBLIC").await;
    assert_eq!(reason(&client, "SELECT md5(name) FROM items").await, "other_rights");
    client
        .run("CREATE ROLE writer LOGIN IN ROLE pg_write_all_data; GRANT SELECT ON notes TO writer")
        .await;
    client
        .run("CREATE POLICY none ON notes AS RESTRICTIVE TO pg_write_all_data USING (false)")
        .await;
    assert_eq!(
        answer(&connect(&rig.freshgate.routed_url("writer")).await, "TABLE notes").await,
        " other_rights"
    );
    client.run("CREATE ROLE keeper BYPASSRLS; ALTER VIEW names OWNER TO keeper; GRANT SELECT ON items TO keeper").await;
    assert_eq!(reason(&client, "TABLE names").await, "eligible");

    // The target learns of roles late.
    client
        .run("CREATE ROLE readers; GRANT SELECT ON branch.items TO readers; GRANT readers TO clerk")
        .await;
    let clerk = connect(&rig.freshgate.routed_url("clerk:secret")).await;
    eventually("the role is alike", async || reason(&clerk, "TABLE items").await == "eligible")
        .await;
    target.run("BEGIN; LOCK pg_auth_members, pg_authid IN EXCLUSIVE MODE").await;
    client.run("ALTER ROLE keeper NOBYPASSRLS").await;
    assert_eq!(reason(&client, "TABLE names").await, "other_rights");
    client.run("REVOKE readers FROM clerk").await;
    assert_eq!(reason(&clerk, "TABLE items").await, "other_rights");
}

#[tokio::test]
async fn a_client_sees_the_sources_oids() {
    let rig = Routing::open(Over::Engine, PATIENT).await;
    let oids = "SELECT 'items'::regclass::oid, 'mood'::regtype::oid";
    assert_ne!(rig.source.value(oids).await, rig.pair.target.connect().await.value(oids).await);
    let mood: u32 = rig.source.value("SELECT 'mood'::regtype::oid").await.parse().unwrap();
    let typed = message(
        b'P',
        &[b"\0SELECT $1, mood FROM items WHERE mood = $1\0\0\x01", &mood.to_be_bytes()],
    );
    let in_binary = message(b'B', &[&[0; 6], &[0, 1, 0, 1]]);
    let (mut direct, mut routed) =
        (Raw::connect(rig.pair.source.port(), &[]).await, rig.raw().await);
    for (start, expected) in [
        (
            vec![
                parse("", "SELECT *, items, ARRAY[size] FROM items ORDER BY id"),
                bind("", "", &[]),
            ],
            "eligible",
        ),
        (vec![typed, bind("", "", &["glad"])], "eligible"),
        (
            vec![parse("", "SELECT name, mood, at FROM items ORDER BY id"), in_binary.clone()],
            "eligible",
        ),
        (vec![parse("", "SELECT moods FROM items"), in_binary.clone()], "binary_oids"),
        (vec![parse("", "SELECT (id, mood) FROM items ORDER BY id"), in_binary], "binary_oids"),
    ] {
        let messages = [start.concat(), describe("P"), execute("", 0), sync()];
        tokio::join!(direct.send(&messages), routed.send(&messages));
        assert_eq!(routed.replies("Z").await, direct.replies("Z").await);
        assert_eq!(
            routed.query("SHOW freshgate.last_route_reason").await,
            format!("T [{expected}] SHOW ZI")
        );
    }
}

#[tokio::test]
async fn the_port_needs_a_whole_replica() {
    let url = "postgresql://nobody@127.0.0.1:1/app";
    let log = Freshgate::builder(url, url).config("route = 0").start_error().await;
    assert!(log.contains("HINT: Give --schema full, or --follow standby."), "{log}");
}
