//! Users' writes to synchronized tables are warned of, or refused.

use tokio_postgres::Client;

use super::rig::{Rig, until_value};
use crate::support::{Cluster, Freshgate, Pair, Sql, connect, programs, released, run_command};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, n numeric, j json); INSERT INTO t VALUES (1, 1.0, '{}'), (2, 2, '[]');
    CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1);
    CREATE SCHEMA s; CREATE TABLE s.logged (id int PRIMARY KEY)";

const GUARDED: &str =
    "SELECT coalesce(string_agg(DISTINCT tgrelid::regclass::text, ' '), '') FROM pg_trigger
    WHERE NOT tgisinternal";

async fn refusing() -> Rig {
    Rig::start_with(TABLES, |freshgate| freshgate.flag("--writes", "refuse")).await
}

async fn assert_refused(client: &Client, write: &str) {
    let error = client.error(write).await;
    assert_eq!(error.code().code(), "25006", "{write}: {error:?}");
    assert!(error.hint().unwrap().contains("Write to the source"));
}

#[tokio::test]
async fn every_kind_of_write_is_refused_on_every_path() {
    let rig = refusing().await;
    rig.console.run("ADD TABLE s.logged WITH (history = 's.log')").await;
    let user = "CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA s TO app; GRANT ALL ON ALL TABLES IN SCHEMA public, s TO app;
        CREATE FUNCTION wipe() RETURNS void LANGUAGE sql SECURITY DEFINER AS 'DELETE FROM public.t'";
    rig.target.run(user).await;
    let app = connect(&rig.pair.target.url_for("app", "app")).await;
    app.run("SET freshgate.guard = off").await;
    for write in [
        "INSERT INTO t VALUES (3)",
        "UPDATE t SET n = n WHERE false",
        "DELETE FROM t",
        "MERGE INTO t USING p ON t.id = p.id WHEN MATCHED THEN DELETE",
        "TRUNCATE t",
        "WITH gone AS (DELETE FROM t RETURNING id) TABLE gone",
        "INSERT INTO p VALUES (2)",
        "DELETE FROM p1",
        "DELETE FROM s.log",
    ] {
        for client in [&rig.reader, &rig.target, &app] {
            assert_refused(client, write).await;
        }
    }
    assert_refused(&rig.reader, "SELECT wipe()").await;
    let copied = rig.freshgate.psql("COPY t (id) FROM STDIN;\n3\n\\.\n").await.failure();
    assert!(
        copied.contains("cannot execute INSERT on the synchronized table public.t"),
        "{copied}"
    );

    let later =
        "CREATE TABLE new (id int PRIMARY KEY); INSERT INTO t VALUES (3); UPDATE p SET id = 5";
    rig.source.run(later).await;
    for table in ["new", "t", "p"] {
        rig.assert_same(table).await;
    }
    assert_refused(&rig.target, "INSERT INTO new VALUES (1)").await;
}

#[tokio::test]
async fn users_write_their_own_tables_and_columns_through_the_sources_ddl() {
    let rig = refusing().await;
    let own = "CREATE TABLE mine AS TABLE t; DELETE FROM mine; ALTER TABLE t ADD note text; ALTER TABLE p ADD note text;
        UPDATE t SET note = 'a', n = n; UPDATE p SET note = 'b'; UPDATE p1 SET note = 'c'";
    rig.reader.run(own).await;
    assert_refused(&rig.reader, "UPDATE t SET note = 'b', n = 1.00 WHERE id = 1").await;
    assert_refused(&rig.reader, "UPDATE p SET id = 2").await;
    let sly = "UPDATE t SET n = 9 WHERE set_config('freshgate.guard', '', true) = ''";
    assert_refused(&rig.reader, sly).await;

    let loaded = rig.loaded_rows().await;
    let ddl = "ALTER TABLE t DROP j, ALTER id TYPE bigint; ALTER TABLE t ADD v int; ALTER TABLE t RENAME n TO m";
    rig.source.run(ddl).await;
    rig.assert_same_answer("SELECT id, m, v FROM t").await;
    assert_eq!(rig.loaded_rows().await, loaded);
    assert_refused(&rig.target, "UPDATE t SET v = 1").await;
    assert_refused(&rig.target, "UPDATE t SET m = 0").await;
    assert_eq!(
        rig.target.lines("UPDATE t SET note = note || '!' RETURNING note").await,
        ["a!", "a!"]
    );
}

#[tokio::test]
async fn by_default_each_statement_gets_one_warning_until_a_start_says_otherwise() {
    let mut rig = Rig::start(TABLES).await;
    let script = "UPDATE t SET n = 5; ALTER TABLE t ADD note text; UPDATE t SET note = ''; UPDATE t SET n = 6;";
    let output = rig.freshgate.psql(script).await;
    let warning = "UPDATE on the synchronized table public.t does not reach the source";
    assert_eq!(output.stderr.matches(warning).count(), 2, "{}", output.stderr);
    assert_eq!(rig.target.value("SELECT sum(n) FROM t").await, "12");

    rig.freshgate.set_env("FRESHGATE_WRITES", "refuse");
    rig.freshgate.restart().await;
    assert_refused(&rig.target, "DELETE FROM t").await;
}

#[tokio::test]
async fn the_tables_of_an_earlier_release_get_their_guards_without_a_load() {
    let mut rig = Rig::start_with(TABLES, |freshgate| freshgate.program(released())).await;
    rig.freshgate.stop().await;
    rig.freshgate.set_env("FRESHGATE_WRITES", "refuse");
    rig.freshgate.upgrade().await;
    rig.reconnect().await;
    rig.assert_same("t").await;
    assert_eq!(rig.target.value(GUARDED).await, "p p1 p2 t");
    assert_refused(&rig.target, "DELETE FROM t").await;
    assert_eq!(rig.loaded_rows().await, 0.0);
}

#[tokio::test]
async fn a_removed_table_is_writable_at_once_even_behind_a_reader() {
    let rig = refusing().await;
    let reader = rig.pair.target.connect().await;
    reader.run("BEGIN; TABLE t").await;
    rig.console.run("REMOVE TABLE t, p").await;
    assert_eq!(rig.target.value(GUARDED).await, "t");
    rig.target.run("UPDATE t SET n = 0; DELETE FROM p").await;
    reader.run("COMMIT").await;
    until_value(&rig.target, GUARDED, "").await;
}

#[tokio::test]
async fn a_dump_of_the_target_is_restored_with_its_guards() {
    let rig = refusing().await;
    let mut dump = tokio::process::Command::new(programs().path("pg_dump"));
    let dump = run_command(dump.arg(rig.pair.target.url()), "").await.success();
    let copy = Cluster::start().await;
    copy.psql(&dump).await.success();
    let copy = copy.connect().await;
    assert_eq!(copy.value("SELECT count(*) FROM t").await, "2");
    assert_refused(&copy, "DELETE FROM t").await;
}

#[tokio::test]
async fn tables_that_go_both_ways_are_written_on_both_sides() {
    let server = || Cluster::builder().setting("wal_level", "logical");
    let pair = Pair::start_with(server(), server()).await;
    let rig = Rig::on(pair, TABLES, |it| it.tables("t,p").flag("--writes", "refuse")).await;
    rig.freshgate.wait_until_active().await;
    let reverse = Freshgate::builder(&rig.pair.target.url(), &rig.pair.source.url());
    let reverse = reverse.flag("--writes", "refuse").start().await;
    let set_up = "CREATE REPLICATION SET back WITH (origin = 'none'); ADD TABLE t TO back WITH (copy_data = false)";
    reverse.console().await.run(set_up).await;
    rig.source.run("INSERT INTO t VALUES (3)").await;
    reverse.wait_until_active().await;
    until_value(&rig.target, GUARDED, "p p1 p2").await;
    rig.target.run("INSERT INTO t VALUES (4)").await;
    for reader in [&rig.reader, &reverse.waiting_client(30).await] {
        assert_eq!(reader.value("SELECT sum(id) FROM t").await, "10");
    }
    assert_eq!(rig.source.value(GUARDED).await, "");
}
