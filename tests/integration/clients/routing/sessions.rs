//! A read has its session's role, settings and prepared statements on the replica too.

use super::*;
use crate::clients::raw::*;
use crate::support::try_connect;

const NOTES: &str = "SELECT id FROM notes";

#[tokio::test]
async fn rights_and_policies_hold_on_the_replica() {
    for (over, pool) in [(Over::Engine, "transaction"), (Over::Standby, "session")] {
        let rig =
            Routing::open(over, &format!("pool = '{pool}'\n{PATIENT}\n[proxy]\npool_size = 1"))
                .await;
        assert!(try_connect(&rig.freshgate.routed_url("clerk:wrong")).await.is_err());
        let url = rig.freshgate.routed_url("clerk:secret");
        let (clerk, newcomer) = (connect(&url).await, connect(&url).await);
        for (sql, expected) in [
            ("SELECT 1", "3"),
            ("SET app.tenant = 'a'", "1"),
            ("SELECT enter('b')", "2"),
            ("BEGIN; SELECT set_config('app.' || 'tenant', 'a', true)", "1"),
            ("SAVEPOINT s; SET LOCAL app.tenant = 'b'", "2"),
            ("ROLLBACK TO s", "1"),
            ("COMMIT", "2"),
            ("RESET ALL", "4"),
        ] {
            clerk.run(sql).await;
            assert_eq!(
                answer(&clerk, NOTES).await,
                format!("{expected} eligible"),
                "{over:?}: {sql}"
            );
            if pool == "session" {
                assert_eq!(answer(&newcomer, NOTES).await, "3 eligible", "after {sql}");
            }
        }
        assert_eq!(answer(&newcomer, NOTES).await, "3 eligible");
        assert_eq!(clerk.error("TABLE other").await.code().code(), "42501");
        rig.source.run("REVOKE SELECT ON notes FROM clerk").await;
        assert_eq!(clerk.error(NOTES).await.code().code(), "42501");
    }
}

#[tokio::test]
async fn settings_are_the_sources_wherever_they_come_from() {
    let rig = Routing::open(Over::Standby, PATIENT).await;
    rig.source.run("CREATE EXTENSION pg_trgm").await;
    let (client, time) = (rig.connect().await, "SELECT at FROM items WHERE id = 1");
    assert_eq!(answer(&client, time).await, format!("{} eligible", rig.source.value(time).await));
    rig.source.run("ALTER SYSTEM SET extra_float_digits = -12").await;
    rig.source.run("SELECT pg_reload_conf()").await;
    let is_rounded =
        async || answer(&client, "SELECT price FROM items WHERE id = 1").await == "0.333 eligible";
    eventually("the new configuration counts", is_rounded).await;

    client.run("SET pg_trgm.similarity_threshold = 0.01").await;
    assert_eq!(
        answer(&client, "SELECT count(*) FROM items WHERE name % 'grim'").await,
        "3 eligible"
    );
    client.run("SET search_path = branch").await;
    assert_eq!(answer(&client, "SELECT name FROM items").await, "from the branch eligible");
    client.run("DO $$ BEGIN CREATE TEMP TABLE items AS SELECT 'mine' AS name; END $$").await;
    assert_eq!(answer(&client, "SELECT name FROM items").await, "mine local_table");
    assert_eq!(answer(&client, "TABLE public.t").await, "1 eligible");
    client.run("SET ROLE clerk").await;
    assert_eq!(answer(&client, "SELECT current_user FROM public.t").await, "clerk eligible");
    client.run("SET SESSION AUTHORIZATION clerk").await;
    assert_eq!(answer(&client, "SELECT session_user FROM public.t").await, "clerk session");
}

#[tokio::test]
async fn a_function_keeps_no_literal_from_the_last_client() {
    let rig = Routing::open(Over::Standby, &format!("{PATIENT}\n[proxy]\npool_size = 1")).await;
    for (zone, expected) in [("Asia/Tokyo", "3 eligible"), ("UTC", "0 eligible")] {
        let client = rig.connect().await;
        client.run(&format!("SET TIME ZONE '{zone}'")).await;
        assert_eq!(answer(&client, "SELECT since()").await, expected);
    }
}

#[tokio::test]
async fn what_sql_has_prepared_keeps_its_types() {
    for (over, pool) in [(Over::Engine, "transaction"), (Over::Standby, "session")] {
        let rig = Routing::open(over, &format!("pool = '{pool}'\n{PATIENT}")).await;
        let client = rig.connect().await;
        client
            .run(
                "PREPARE one AS SELECT name FROM items WHERE id = $1; PREPARE whole AS TABLE other",
            )
            .await;
        client.run("ALTER TABLE items ADD n numeric DEFAULT 1; ALTER TABLE items RENAME id TO k; ALTER TABLE items RENAME n TO id").await;
        client.run("UPDATE items SET id = k; ALTER TABLE other ADD v int").await;
        assert_eq!(answer(&client, "EXECUTE one(2.4)").await, "größe 2 eligible");
        assert_eq!(client.error("EXECUTE whole").await.code().code(), "0A000");
        client.run("PREPARE staying AS /* acceleration=none */ TABLE t").await;
        assert_eq!(reason(&client, "EXECUTE staying").await, "off");
        let (mut raw, setting) = (rig.raw().await, "SET CURRENT QUERY WAITFORDATA = 30; TABLE t");
        raw.exchange(&[parse("setting", setting), sync()], "Z").await;
        assert_eq!(raw.query("EXECUTE setting").await, "0A000 ZI");

        client.run("PREPARE checked(own_tenant) AS SELECT $1 FROM t; SET app.tenant = 'a'").await;
        assert_eq!(client.error("EXECUTE checked('b')").await.code().code(), "23514");
        client.run("PREPARE numbered(regclass) AS SELECT $1::oid FROM t").await;
        assert_eq!(reason(&client, "EXECUTE numbered('t')").await, "system_column");
    }
}

#[tokio::test]
async fn a_read_takes_the_place_of_the_unnamed_statement_and_portal() {
    let rig = Routing::open(Over::Standby, PATIENT).await;
    let (mut client, again) = (rig.raw().await, [bind("", "", &[]), execute("", 0), sync()]);
    client.exchange(&[run("SELECT adds()"), sync()], "Z").await;
    client.query("TABLE other").await;
    let skipped = [bind("", "nowhere", &[]), parse("", "SHOW port"), sync()];
    assert_eq!(client.exchange(&skipped, "Z").await, "26000 ZI");
    assert_eq!(client.exchange(&again, "Z").await, "26000 ZI");

    client.query("BEGIN").await;
    let first_row =
        [parse("", "SELECT generate_series(7, 9)"), bind("", "", &[]), execute("", 1), sync()];
    assert_eq!(client.exchange(&first_row, "Z").await, "1 2 [7] s ZT");
    assert_eq!(client.exchange(&[run("TABLE other"), sync()], "Z").await, "1 2 [1] SELECT 1 ZT");
    assert!(!client.exchange(&[execute("", 0), sync()], "Z").await.contains("[8]"));
    client.query("ROLLBACK; SET CURRENT QUERY ACCELERATION NONE").await;
    client.exchange(&[run("/* acceleration=eligible */ TABLE other"), sync()], "Z").await;
    client
        .exchange(
            &[
                parse("s", "BEGIN ISOLATION LEVEL SERIALIZABLE"),
                bind("", "s", &[]),
                execute("", 0),
                sync(),
            ],
            "Z",
        )
        .await;
    assert_eq!(client.exchange(&again, "Z").await, "2 [1] SELECT 1 ZT");
}

#[tokio::test]
async fn reads_elsewhere_keep_a_session_from_being_idle() {
    let rig = Routing::open(Over::Standby, PATIENT).await;
    let mut client = rig.raw().await;
    client.query("SET idle_session_timeout = '1s'").await;
    for _ in 0..8 {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        assert_eq!(client.query("TABLE t").await, "T [1] SELECT 1 ZI");
    }
    assert_eq!(client.until("Z").await, "57P05");
}

#[tokio::test]
async fn a_large_result_streams_and_can_be_cancelled() {
    let rig = Routing::open(Over::Standby, "").await;
    let mut client = rig.raw().await;
    let before = (rig.moved().await, rig.freshgate.peak_rss_bytes());
    client.send(&[query("SELECT repeat('x', 50000000), generate_series(1, 2) FROM t")]).await;
    let replies = client.replies("Z").await;
    assert_eq!(
        Vec::from_iter(replies.iter().map(|it| (it.tag, it.body.len() / 1_000_000))),
        [(b'T', 0), (b'D', 50), (b'D', 50), (b'C', 0), (b'Z', 0)]
    );
    assert!(rig.freshgate.peak_rss_bytes() < before.1 + 20_000_000);

    client.query("BEGIN").await;
    client.send(&[query("SELECT generate_series(1, 1000000000) FROM t")]).await;
    client.replies("D").await;
    client.cancel().await;
    assert!(client.until("Z").await.ends_with("57014 ZE"));
    assert_eq!(client.query("COMMIT").await, "ROLLBACK ZI");
    client.send(&[query("SELECT repeat('x', 200001), generate_series(1, 2000) FROM t")]).await;
    client.replies("D").await;
    client.cancel().await;
    let replies = client.replies("Z").await;
    assert!(
        replies.len() < 1000 && replies[replies.len() - 2].field(b'C') == "57014",
        "{}",
        replies.len()
    );
    assert_eq!(rig.moved().await, before.0 + 3.0);

    // It is not run again on the source.
    let (target, endless) = (
        rig.pair.target.connect().await,
        "SELECT count(*) FROM t, LATERAL (SELECT generate_series(id, 1e12)) AS numbers",
    );
    let running = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE '%LATERAL (%' AND pid <> pg_backend_pid()";
    for is_own in [true, false] {
        client.send(&[query(endless)]).await;
        eventually("it runs on the replica", async || target.value(running).await == "1").await;
        match is_own {
            true => client.cancel().await,
            false => target.run(&running.replace("count(*)", "pg_cancel_backend(pid)")).await,
        }
        assert!(client.until("Z").await.ends_with("57014 ZI"));
        eventually("it has ended there", async || target.value(running).await == "0").await;
    }
    client.query("SET statement_timeout = 300").await;
    assert!(client.query(endless).await.ends_with("57014 ZI"));
    assert_eq!(client.query("SHOW freshgate.last_route").await, "T [target] SHOW ZI");
}

#[tokio::test]
async fn without_a_key_reads_stay_and_the_console_says_why() {
    let pair = Routing::servers(Over::Standby).await;
    pair.source.connect().await.run("CREATE ROLE modest LOGIN").await;
    let (source, target) =
        (pair.source.url_for("modest", "app"), pair.target.url_for("modest", "app"));
    eventually("the standby has the role", async || try_connect(&target).await.is_ok()).await;
    let rig = Routing::serve(Over::Standby, pair, |it| {
        it.source(&source).target(&target).config(PATIENT)
    })
    .await;
    let url = rig.freshgate.routed_url("clerk:secret");
    assert_eq!(answer(&connect(&url).await, "TABLE t").await, "1 login");
    let servers = rig.freshgate.console().await.records("SHOW SERVERS").await;
    let (_, remedy) = servers[1].get("error").unwrap().split_once("run ").unwrap();
    rig.source.run(remedy).await;
    assert_eq!(answer(&connect(&url).await, "TABLE t").await, "1 eligible");
}

#[tokio::test]
async fn a_role_that_the_target_had_already_needs_the_sources_verifier() {
    let pair = Routing::servers(Over::Engine).await;
    let target = pair.target.connect().await;
    target.run("CREATE ROLE clerk LOGIN PASSWORD 'secret'").await;
    let rig = Routing::serve(Over::Engine, pair, |it| it.config(PATIENT)).await;
    let clerk = connect(&rig.freshgate.routed_url("clerk:secret")).await;
    assert_eq!(answer(&clerk, "TABLE t").await, "1 login");
    let servers = rig.freshgate.console().await.records("SHOW SERVERS").await;
    let (_, remedy) = servers[1].get("error").unwrap().split_once("returns for ").unwrap();
    target.run(&rig.source.value(remedy).await).await;
    eventually("its reads leave", async || answer(&clerk, "TABLE t").await == "1 eligible").await;
}
