//! The control schema: one owner, a known format, and no tie to one cluster.

use std::time::Duration;

use tokio::process::Command;

use super::{TWO_TABLES, assert_mentions};
use crate::engine::rig::Rig;
use crate::support::{Cluster, Sql, connect, programs, psql, run_command};

pub async fn dump(server: &Cluster) -> String {
    let mut pg_dump = Command::new(programs().path("pg_dump"));
    run_command(pg_dump.env_clear().arg(server.url()), "").await.success()
}

/// Makes `database` anew from a dump. Every table gets another OID.
pub async fn restore(server: &Cluster, database: &str, dump: &str) {
    let admin = connect(&server.url_for("postgres", "postgres")).await;
    admin.run(&format!("DROP DATABASE IF EXISTS {database} (FORCE)")).await;
    admin.run(&format!("CREATE DATABASE {database}")).await;
    let mut psql = psql(&server.url_for("postgres", database));
    run_command(psql.args(["-v", "ON_ERROR_STOP=1"]), dump).await.success();
}

#[tokio::test]
async fn a_newer_format_is_refused_and_a_restored_dump_goes_on() {
    let mut rig = Rig::start(TWO_TABLES).await;
    rig.kill().await;
    rig.target.run("UPDATE freshgate.sync_format SET version = version + 100").await;
    assert_mentions(&rig.pair.freshgate().start_error().await, "A newer Freshgate");
    rig.target.run("UPDATE freshgate.sync_format SET version = version - 100").await;

    rig.source.run("UPDATE a SET v = 'while away'").await;
    restore(&rig.pair.target, "app", &dump(&rig.pair.target).await).await;
    rig.start_again().await;
    rig.assert_follows("a").await;
    assert_eq!(rig.loaded_rows().await, 0.0);
}

#[tokio::test]
async fn a_copy_of_the_target_does_not_take_the_slot_from_the_original() {
    let mut rig = Rig::start(TWO_TABLES).await;
    restore(&rig.pair.target, "staging", &dump(&rig.pair.target).await).await;
    rig.source.run("UPDATE a SET v = 'after the copy'").await;
    rig.until_wal_is_released().await;

    let staging = rig.pair.target.url_for("postgres", "staging");
    let copy = rig.pair.freshgate().target(&staging).spawn();
    copy.wait_for_log("copy").await;
    rig.assert_follows("a").await;
    assert_eq!(rig.freshgate.metric("freshgate_sync_restarts_total").await, 0.0);

    // Nor while the original is away for longer than the longest pause between two attempts.
    rig.kill().await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    rig.start_again().await;
    rig.assert_follows("a").await;
}

#[tokio::test]
async fn a_commit_that_fails_is_no_refusal_of_the_table_that_it_was_adding() {
    let rig = Rig::start(TWO_TABLES).await;
    let fail_once = "CREATE SEQUENCE commits;
        CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('public.commits') = 1 THEN RAISE 'not this time'; END IF; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER fail_once AFTER INSERT ON freshgate.sync_tables
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail_once();
        ALTER TABLE freshgate.sync_tables ENABLE ALWAYS TRIGGER fail_once";
    rig.target.run(fail_once).await;
    rig.source.run("CREATE TABLE c (id int PRIMARY KEY); INSERT INTO c VALUES (1)").await;
    rig.freshgate.wait_for_state("public.c", "Active").await;
    rig.assert_same("c").await;
    assert_eq!(rig.target.value("SELECT last_value FROM commits").await, "2");
}

#[tokio::test]
async fn a_command_waits_for_the_control_connection_to_be_made_again() {
    let rig = Rig::start("CREATE TABLE t (id int PRIMARY KEY)").await;
    let cut = "SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity
        WHERE application_name LIKE 'freshgate control %'";
    // The pause before each new attempt doubles, and the later commands fall into it.
    for command in ["STOP SYNC", "START SYNC"].repeat(3) {
        assert_eq!(rig.target.value(cut).await, "1");
        rig.console.run(command).await;
    }
    rig.source.run("INSERT INTO t VALUES (1)").await;
    rig.assert_same("t").await;
}
