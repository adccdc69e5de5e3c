//! Differences between the servers that change answers.

use super::{apply, check, until_problems};
use crate::program::{assert_says, invoke, pair_with_table, serve};
use crate::support::{Cluster, Freshgate, Pair, Sql, binary, connect, eventually, run_command};

/// What a new session of `role` answers on the source, and on the target.
async fn answers(pair: &Pair, role: &str, sql: &str) -> (Vec<String>, Vec<String>) {
    let ask = async |server: &Cluster| connect(&server.url_for(role, "app")).await.lines(sql).await;
    (ask(&pair.source).await, ask(&pair.target).await)
}

#[tokio::test]
async fn settings_are_compared_as_applications_get_them() {
    let source = Cluster::builder().setting("timezone", "UTC").setting("lc_time", "POSIX");
    let target = Cluster::builder().setting("timezone", "Etc/UTC").setting("lc_time", "C");
    let target = target.setting("search_path", "nowhere, PUBLIC");
    let pair = Pair::start_with(source.setting("extra_float_digits", "3"), target).await;
    let both = r#"CREATE ROLE shop LOGIN; CREATE SCHEMA "My, shop" AUTHORIZATION shop"#;
    let alone = "CREATE ROLE alone LOGIN; ALTER ROLE alone SET timezone = 'Asia/Tokyo'";
    pair.source.psql(&format!("{both}; {alone}")).await.success();
    pair.target.psql(both).await.success();
    assert_says(&check(&pair, "").await, &["\nReady to serve. "]);
    let freshgate = pair.freshgate().start().await;

    // Our own role's value must not pass for the server's.
    let changes = r#"ALTER SYSTEM SET timezone = 'Asia/Tokyo'; SELECT pg_reload_conf();
        ALTER DATABASE app SET datestyle = 'german';
        ALTER ROLE shop SET search_path = "My, shop", public;
        ALTER ROLE postgres SET intervalstyle = 'iso_8601';
        ALTER DATABASE app SET default_text_search_config = 'simple'"#;
    pair.source.psql(changes).await.success();
    let problems = until_problems(&freshgate, &["setting"; 5]).await;
    let causes = [
        "TimeZone is 'Asia/Tokyo' on the source and 'Etc/UTC' on the target",
        "for the role shop, search_path is",
        "DateStyle is",
        "for the role postgres, IntervalStyle is",
        "default_text_search_config is",
    ];
    let report = check(&pair, "").await;
    assert_says(&report, &["Ready to serve, but some answers will differ"]);
    assert_eq!(freshgate.metric(r#"freshgate_problems{kind="setting"}"#).await, 5.0);
    let sql = "SELECT timestamptz '2020-01-02 20:00Z'::date, interval '1 day', current_schema,
        to_tsvector('tables')";
    let (on_source, on_target) = answers(&pair, "shop", sql).await;
    assert_ne!(on_source, on_target);
    for (problem, cause) in problems.iter().zip(causes) {
        assert!(problem.cause.starts_with(cause), "{problem:?}");
        assert_says(&report, &[&format!("WARNING: {}\nHINT: {}\n", problem.cause, problem.remedy)]);
        apply(&problem.remedy, &pair.source, &pair.target).await;
    }
    until_problems(&freshgate, &[]).await;
    for role in ["shop", "postgres"] {
        let (on_source, on_target) = answers(&pair, role, sql).await;
        assert_eq!(on_source, on_target);
    }

    // A session that began under ALTER DATABASE still sees it end.
    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = 'freshgate findings'";
    pair.target.psql(&format!("{end}; ALTER DATABASE app RESET datestyle")).await.success();
    until_problems(&freshgate, &["setting"]).await;
    pair.target.psql("ALTER DATABASE app RESET timezone").await.success();
    until_problems(&freshgate, &["setting"; 2]).await;
    assert_eq!(freshgate.metric("freshgate_sync_restarts_total").await, 0.0);
}

#[tokio::test]
async fn a_value_of_our_own_role_neither_hides_a_difference_nor_makes_one() {
    let source = Cluster::builder().setting("timezone", "Asia/Tokyo");
    let pair = Pair::start_with(source, Cluster::builder().setting("timezone", "UTC")).await;
    let role = "CREATE ROLE sync LOGIN REPLICATION; GRANT CREATE ON DATABASE app TO sync;
        ALTER ROLE sync SET timezone = 'UTC'";
    pair.source.psql(role).await.success();
    let (source, target) = (pair.source.url_for("sync", "app"), pair.target.url());
    let check = async || invoke("check", &source, &target, "").await.success();
    let differs = "TimeZone is 'Asia/Tokyo' on the source and 'UTC' on the target";

    // A superuser can read the server's value from its files.
    pair.source.psql("ALTER ROLE sync SUPERUSER").await.success();
    assert_says(&check().await, &[differs]);
    pair.source.psql("ALTER ROLE sync NOSUPERUSER").await.success();
    let report = check().await;
    let (_, warning) = report.split_once("TimeZone cannot be compared").expect(&report);
    apply(warning.lines().nth(1).unwrap(), &pair.source, &pair.target).await;
    assert_says(&check().await, &[differs]);
}

#[tokio::test]
async fn another_locale_is_shown_with_the_database_to_use_instead() {
    let mut pair = Pair::start().await;
    let icu = "CREATE DATABASE shop TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'";
    pair.source.psql(icu).await.success();
    let source = pair.source.url_for("postgres", "shop");
    let names =
        "CREATE TABLE t (name text PRIMARY KEY); INSERT INTO t VALUES ('a'), ('B'), ('Émile')";
    connect(&source).await.run(names).await;
    let mut freshgate = pair.freshgate().source(&source).tables("t").start().await;
    let problem = until_problems(&freshgate, &["locale"]).await.remove(0);
    assert_says(&problem.cause, &["ICU en-US", "on the source and libc C on the target"]);
    let report = invoke("check", &source, &pair.target.url(), "t").await.success();
    assert_says(&report, &[&problem.cause, &problem.remedy, "Ready to serve, but"]);

    // What is known stands while a server is away.
    pair.source.stop().await;
    until_problems(&freshgate, &["interruption", "locale"]).await;
    pair.source.start_again().await;

    freshgate.stop().await;
    invoke("uninstall", &source, &pair.target.url(), "").await.success();
    apply(&problem.remedy, &pair.source, &pair.target).await;
    let target = pair.target.url_for("postgres", "app_new");
    assert_says(&invoke("check", &source, &target, "t").await.success(), &["\nReady to serve. "]);
    let freshgate = pair.freshgate().source(&source).target(&target).tables("t").start().await;
    let reader = connect(&freshgate.url_for("postgres", "app_new")).await;
    let sql = "/* waitfordata=60 */ SELECT name, name ILIKE 'é%' FROM t ORDER BY name";
    assert_eq!(reader.lines(sql).await, ["a|f", "B|f", "Émile|t"]);
}

#[tokio::test]
async fn row_security_that_the_target_lacks_is_shown_until_readers_see_the_same_rows() {
    let pair = Pair::start().await;
    let roles = "CREATE ROLE ann LOGIN IN ROLE pg_read_all_data;
        CREATE ROLE shop LOGIN IN ROLE pg_read_all_data;";
    pair.target.psql(roles).await.success();
    let tables = "CREATE ROLE alone;
        CREATE TABLE shown (id int PRIMARY KEY); INSERT INTO shown VALUES (1), (2), (4);
        CREATE TABLE t (id int PRIMARY KEY, who varchar(9)); ALTER TABLE t OWNER TO shop;
        INSERT INTO t VALUES (1, 'ann'), (2, 'all'), (3, 'ann'), (4, 'bob');
        CREATE POLICY own ON t TO ann, alone USING (who IN ('ann', 'all'));
        CREATE POLICY listed ON t AS RESTRICTIVE TO ann
            USING (id BETWEEN 1 AND 9 AND EXISTS (SELECT FROM shown WHERE shown.id = t.id));
        CREATE POLICY theirs ON t TO alone USING (true);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY";
    pair.source.psql(&format!("{roles} {tables}")).await.success();
    let report = check(&pair, "public.*").await;
    let freshgate = serve(&pair).await;

    let problem = until_problems(&freshgate, &["row_security"]).await.remove(0);
    assert_eq!(problem.table, "public.t");
    assert_says(
        &report,
        &[&format!("table public.t: {}\nHINT: {}\n", problem.cause, problem.remedy)],
    );
    assert_says(&problem.remedy, &["the source's table public.shown"]);
    assert!(!problem.remedy.contains('\n'), "{problem:?}");
    apply(&problem.remedy, &pair.source, &pair.target).await;
    until_problems(&freshgate, &[]).await;
    let sql = "SELECT id FROM t ORDER BY id";
    assert_eq!(answers(&pair, "ann", sql).await.1, ["1", "2"]);
    assert_eq!(answers(&pair, "shop", sql).await.1, ["1", "2", "3", "4"]);

    pair.source.psql("ALTER POLICY own ON t USING (who = 'all')").await.success();
    let problem = until_problems(&freshgate, &["row_security"]).await.remove(0);
    assert_says(&problem.cause, &["its policies on the target are not the source's"]);
    apply(&problem.remedy, &pair.source, &pair.target).await;
    assert_eq!(answers(&pair, "ann", sql).await, (vec!["2".into()], vec!["2".into()]));
    assert_says(&check(&pair, "public.*").await, &["\nReady to serve. "]);
}

#[tokio::test]
async fn a_subscription_and_a_standby_are_compared_too() {
    let pair = pair_with_table().await;
    let secured = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE PUBLICATION p FOR TABLE t";
    pair.source.psql(secured).await.success();
    let subscribe = format!(
        "CREATE TABLE t (id bigint PRIMARY KEY, v text); ALTER DATABASE app SET bytea_output = escape;
        CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p",
        pair.source.url()
    );
    pair.target.psql(&subscribe).await.success();
    let standby = pair.source.standby().await;
    standby.psql("ALTER SYSTEM SET array_nulls = off; SELECT pg_reload_conf()").await.success();
    let is_reloaded = async || standby.connect().await.value("SHOW array_nulls").await == "off";
    eventually("the standby has reloaded", is_reloaded).await;

    for (kind, target, kinds) in [
        ("subscription", &pair.target, &["row_security", "setting"][..]),
        ("standby", &standby, &["setting"]),
    ] {
        let (from, to) = (pair.source.url(), target.url());
        let arguments = ["check", "--source", &from, "--target", &to, "--follow", kind];
        let report = run_command(binary().args(arguments), "").await.success();
        let freshgate = Freshgate::builder(&from, &to).flag("--follow", kind).start().await;
        for problem in until_problems(&freshgate, kinds).await {
            assert_says(&report, &[&problem.cause, &problem.remedy, "Ready to serve, but"]);
            apply(&problem.remedy, &pair.source, target).await;
        }
        until_problems(&freshgate, &[]).await;
    }
}
