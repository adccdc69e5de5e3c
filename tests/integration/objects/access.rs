//! Roles, memberships, passwords and settings, and what a table shows before its rules are in place.

use std::time::Duration;

use super::oracle::{Oracle, answer, error_of, errors, full, reader, start, until_settled};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, connect, eventually, try_connect};

#[tokio::test]
async fn what_no_trigger_tells_is_compared() {
    let shop = Oracle::start().await;
    let settings = "SELECT current_setting('TimeZone'), current_setting('search_path'), current_setting('app.tenant', true)";
    let at_login =
        async || connect(&shop.freshgate.url_for("ann", "app")).await.value(settings).await;
    assert_eq!(at_login().await, "Asia/Tokyo|report, public|");
    shop.source
        .run(
            "REVOKE tenants FROM bob; GRANT tenants TO clerk; ALTER DATABASE app RESET TimeZone;
            ALTER DATABASE app SET TimeZone = 'Europe/Paris'; ALTER ROLE ann RESET search_path;
            ALTER ROLE ann IN DATABASE app SET app.tenant = 'it''s'; ALTER DATABASE app SET log_statement = 'all'",
        )
        .await;
    eventually("the settings arrive", async || {
        at_login().await == "Europe/Paris|\"$user\", public|it's"
    })
    .await;
    shop.assert_all_same(&[], "memberships have changed").await;
    assert_eq!(connect(&shop.freshgate.url()).await.value("SHOW log_statement").await, "none");

    shop.source.run("DROP OWNED BY clerk; DROP ROLE clerk; REASSIGN OWNED BY app TO ann").await;
    until_value(&shop.target, "SELECT to_regrole('clerk') IS NULL", "t").await;
    until_value(&shop.target, "SELECT viewowner FROM pg_views WHERE viewname = 'totals'", "ann")
        .await;
    assert_eq!(errors(&shop).await, [""; 0]);
}

#[tokio::test]
async fn a_stall_of_the_target_delays_no_later_change() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE ann LOGIN; GRANT SELECT ON t TO ann",
    )
    .await;
    let paused = rig.pair.target.pause();
    tokio::time::sleep(Duration::from_secs(5)).await;
    drop(paused);
    // Nothing has changed when the stalled look at the catalogs ends.
    tokio::time::sleep(Duration::from_secs(1)).await;
    rig.source.run("ALTER ROLE ann NOLOGIN").await;
    until_value(&rig.target, "SELECT rolcanlogin FROM pg_roles WHERE rolname = 'ann'", "f").await;
}

#[tokio::test]
async fn roles_come_with_their_passwords_and_without_their_powers() {
    let target = Cluster::builder().hba("host all ann 127.0.0.1/32 scram-sha-256");
    let setup = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
        CREATE ROLE ann LOGIN CREATEROLE CREATEDB REPLICATION PASSWORD 'first'; GRANT SELECT ON t TO ann;
        CREATE ROLE boss LOGIN SUPERUSER; CREATE VIEW v AS TABLE t; ALTER VIEW v OWNER TO boss; GRANT SELECT ON v TO ann;
        CREATE ROLE stranger LOGIN; GRANT postgres, pg_execute_server_program TO ann";
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let rig = Rig::on(pair, setup, |it| full(it).tables("public.*")).await;
    until_settled(&rig).await;
    assert_eq!(reader(&rig, "ann:first").await.value("TABLE v").await, "1");
    let powerful = "SELECT count(*) FROM pg_roles WHERE rolname IN ('ann', 'boss')
        AND (rolsuper OR rolcreaterole OR rolreplication OR pg_has_role(oid, 'postgres', 'MEMBER')
            OR pg_has_role(oid, 'pg_execute_server_program', 'MEMBER'))";
    assert_eq!(rig.target.value(powerful).await, "0");
    assert!(error_of(&rig, "ann in postgres").await.contains("more than read"));
    assert_eq!(rig.target.value("SELECT to_regrole('stranger') IS NULL").await, "t");

    rig.source.run("ALTER ROLE ann PASSWORD 'second'").await;
    let logs_in =
        async |login: &str| try_connect(&rig.freshgate.url_for(login, "app")).await.is_ok();
    eventually("the new password works", async || logs_in("ann:second").await).await;
    assert!(!logs_in("ann:first").await);
    assert!(!rig.freshgate.log().contains("SCRAM-SHA-256$"));
}

#[tokio::test]
async fn a_new_table_shows_nothing_before_it_has_its_rules() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE ann LOGIN IN ROLE pg_read_all_data",
    )
    .await;
    // Keeps the policy from being made.
    rig.target.run("CREATE FUNCTION is_mine(int) RETURNS boolean LANGUAGE sql RETURN true").await;
    rig.source
        .run(
            "CREATE FUNCTION is_mine(int) RETURNS boolean LANGUAGE sql RETURN $1 = 1;
            CREATE TABLE secrets AS SELECT generate_series(1, 3) AS id; ALTER TABLE secrets ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON secrets USING (is_mine(id)); GRANT SELECT ON secrets TO PUBLIC",
        )
        .await;
    assert!(error_of(&rig, "own on public.secrets").await.contains("is_mine"));
    rig.freshgate.wait_for_state("public.secrets", "Active").await;
    let (ann, impatient) =
        (reader(&rig, "ann").await, connect(&rig.freshgate.url_for("ann", "app")).await);
    assert_eq!(answer(&ann, "TABLE secrets").await, Err("55W02".into()));
    assert_eq!(answer(&impatient, "TABLE secrets").await, Ok(Vec::new()));

    rig.target.run("DROP FUNCTION is_mine").await;
    until_value(&impatient, "SELECT count(*) FROM secrets", "1").await;
    assert_eq!(ann.value("TABLE secrets").await, "1");
}

#[tokio::test]
async fn a_grant_waits_for_the_rows_that_were_deleted_before_it() {
    let rig = start("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE ROLE ann LOGIN; GRANT USAGE ON SCHEMA public TO ann").await;
    let (blocker, impatient) =
        (rig.block("t").await, connect(&rig.freshgate.url_for("ann", "app")).await);
    rig.source.run("DELETE FROM t WHERE id = 2").await;
    rig.source.run("GRANT SELECT ON t TO ann; CREATE VIEW later AS SELECT 1").await;
    rig.assert_same("later").await;
    assert_eq!(answer(&impatient, "TABLE t").await, Err("42501".into()));
    drop(blocker);
    assert_eq!(reader(&rig, "ann").await.value("TABLE t").await, "1");
}

#[tokio::test]
async fn a_grant_waits_for_deletes_that_the_stream_has_yet_to_bring() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3);
        CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; GRANT USAGE ON SCHEMA public TO ann, bob",
    )
    .await;
    for (id, role, change) in [(3, "ann", "GRANT SELECT ON t"), (2, "bob", "ALTER TABLE t OWNER")] {
        let impatient = connect(&rig.freshgate.url_for(role, "app")).await;
        let pause = rig.pause_stream().await;
        rig.source.run(&format!("DELETE FROM t WHERE id = {id}")).await;
        rig.source.run(&format!("{change} TO {role}; CREATE VIEW {role} AS SELECT 1")).await;
        until_value(&rig.target, &format!("SELECT to_regclass('{role}') IS NOT NULL"), "t").await;
        assert_eq!(answer(&impatient, "TABLE t").await, Err("42501".into()), "{change}");
        drop(pause);
        let rows = reader(&rig, role).await.lines("TABLE t").await;
        assert_eq!(rows.len(), id - 1, "{change}");
    }
}

#[tokio::test]
async fn grants_on_a_busy_partitioned_table_hold_nothing_up() {
    let rig = start(
        "CREATE ROLE ann LOGIN; GRANT USAGE ON SCHEMA public TO ann; CREATE TABLE owners (id int PRIMARY KEY);
        CREATE TABLE t (id int PRIMARY KEY, owner int REFERENCES owners) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (0); CREATE TABLE high PARTITION OF t DEFAULT;
        CREATE SEQUENCE ids",
    )
    .await;
    let (writer, ann) = (rig.pair.source.connect().await, reader(&rig, "ann").await);
    let writing = async {
        for _ in 0..1_000_000 {
            writer.run("INSERT INTO t VALUES (-nextval('ids'))").await;
            writer.run("INSERT INTO owners VALUES (nextval('ids')); INSERT INTO t VALUES (lastval(), lastval())").await;
        }
    };
    let granting = async {
        for _ in 0..5 {
            rig.source.run("GRANT SELECT ON t TO ann").await;
            ann.run("TABLE t LIMIT 1").await;
            rig.source.run("REVOKE SELECT ON t FROM ann").await;
            assert_eq!(answer(&ann, "TABLE t LIMIT 1").await, Err("42501".into()));
        }
    };
    tokio::select! { () = writing => panic!("the grants never came"), () = granting => {} }
}

#[tokio::test]
async fn rows_wait_for_the_policy_that_came_before_them() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE ann LOGIN; GRANT SELECT ON t TO ann",
    )
    .await;
    let report = connect(&rig.freshgate.url_for("ann", "app")).await;
    report.run("BEGIN; TABLE t").await;
    rig.source
        .run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON t USING (id < 10)")
        .await;
    rig.source.run("INSERT INTO t VALUES (1), (99); CREATE VIEW later AS SELECT 1").await;
    rig.assert_same("later").await;
    assert_eq!(rig.freshgate.waiting_client(1).await.error("TABLE t").await.code().code(), "57W01");
    assert_eq!(report.lines("TABLE t").await, [""; 0]);
    report.run("COMMIT").await;
    assert_eq!(reader(&rig, "ann").await.value("TABLE t").await, "1");
}

#[tokio::test]
async fn a_table_that_is_written_while_it_loads_gets_its_grants() {
    let setup =
        "CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE ann LOGIN; GRANT SELECT ON t TO ann";
    let slow = |it| {
        full(it)
            .tables("public.*")
            .env("FAILPOINTS", "load-before-commit=sleep(700);apply-before-commit=sleep(100)")
    };
    let rig = Rig::on(Pair::start().await, setup, slow).await;
    let write = "INSERT INTO t SELECT count(*) FROM t";
    eventually("the table is Active", async || {
        rig.source.run(write).await;
        rig.freshgate.table_column("public.t", "state").await.as_deref() == Some("Active")
    })
    .await;
    assert_eq!(
        answer(&reader(&rig, "ann").await, "TABLE t").await,
        answer(&rig.source, "TABLE t").await
    );
}

#[tokio::test]
async fn on_one_server_no_role_is_touched() {
    let pair = Pair::start().await;
    pair.source.psql("CREATE DATABASE copy").await.success();
    let target = pair.source.url_for("postgres", "copy");
    let setup = "CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE readers; CREATE ROLE ann LOGIN IN ROLE readers, postgres;
        GRANT SELECT ON t TO readers";
    let source = pair.source.connect().await;
    source.run(setup).await;
    let freshgate = full(pair.freshgate()).target(&target).tables("public.*").start().await;
    let ann = connect(&format!(
        "{}?options=-cfreshgate.waitfordata%3D30",
        freshgate.url_for("ann", "copy")
    ))
    .await;
    assert_eq!(ann.value("SELECT count(*) FROM t").await, "0");
    let accounts = "SELECT count(*) FROM freshgate.sync_objects WHERE record -> 'key' ->> 'kind' IN ('role', 'membership')";
    assert_eq!(connect(&target).await.value(accounts).await, "0");
    assert!(!freshgate.console().await.lines("SHOW OBJECTS").await.concat().contains("|Error|"));
}

#[tokio::test]
async fn roles_that_are_named_in_other_ways_get_the_sources_rows() {
    let pair = Pair::start().await;
    let old_copy = "CREATE ROLE hr; CREATE ROLE kim LOGIN IN ROLE hr";
    pair.target.psql(old_copy).await.success();
    let setup = "CREATE ROLE hr; CREATE ROLE kim LOGIN; CREATE ROLE dbo LOGIN; ALTER DATABASE app OWNER TO dbo;
        CREATE ROLE rd; CREATE ROLE web LOGIN IN ROLE rd; ALTER ROLE web SET role = rd;
        CREATE TABLE t (id int PRIMARY KEY, who name); INSERT INTO t VALUES (1, 'dbo'), (2, 'dbo'), (3, 'rd'), (4, 'web');
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO dbo, rd, hr; CREATE POLICY own ON t USING (who = current_user);
        CREATE POLICY first ON t AS RESTRICTIVE TO pg_database_owner USING (id = 1)";
    let rig = Rig::on(pair, setup, |it| full(it).tables("public.*")).await;
    rig.assert_same("t").await;
    for (role, id) in [("dbo", "1"), ("web", "3")] {
        assert_eq!(reader(&rig, role).await.value("SELECT id FROM t").await, id);
    }
    assert!(error_of(&rig, "kim in hr").await.contains("only the target"));
    rig.target.run("GRANT rd TO kim").await;
    until_value(
        &rig.target,
        "SELECT pg_has_role('kim', 'rd', 'MEMBER'), pg_has_role('kim', 'hr', 'MEMBER')",
        "f|t",
    )
    .await;
}
