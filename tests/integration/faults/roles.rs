//! The engine needs no superuser on either side.

use super::{TWO_TABLES, assert_mentions};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, binary, connect, run_command};

pub const SOURCE_GRANTS: &str = "CREATE ROLE sync LOGIN REPLICATION;
GRANT CREATE ON DATABASE app TO sync;
GRANT shop TO sync;";

pub const TARGET_GRANTS: &str = "CREATE ROLE sync LOGIN;
GRANT CREATE ON DATABASE app TO sync;
GRANT CREATE ON SCHEMA public TO sync;";

/// `setup` runs as `shop`, which owns the application's tables.
async fn start(setup: &str) -> Rig {
    start_on(Pair::start().await, setup).await
}

async fn start_on(pair: Pair, setup: &str) -> Rig {
    let shop = "CREATE ROLE shop; GRANT CREATE ON SCHEMA public TO shop;";
    pair.source.psql(&format!("{shop} {SOURCE_GRANTS}")).await.success();
    pair.target.psql(TARGET_GRANTS).await.success();
    let (source, target) = (pair.source.url_for("sync", "app"), pair.target.url_for("sync", "app"));
    let setup = format!("SET ROLE shop; {setup}; RESET ROLE");
    let rig = Rig::on(pair, &setup, |freshgate| freshgate.source(&source).target(&target)).await;
    // The statements for a DBA name our publication, which is made before the slot.
    until_value(&rig.source, "SELECT EXISTS (SELECT FROM pg_replication_slots)", "t").await;
    rig
}

#[tokio::test]
async fn the_documented_grants_are_enough() {
    let manual = include_str!("../../../docs/sync.md");
    assert!(manual.contains(SOURCE_GRANTS) && manual.contains(TARGET_GRANTS));

    let unique = "CREATE TYPE mood AS ENUM ('new', 'changed');
        CREATE TABLE c (id int NOT NULL UNIQUE, v mood)";
    let mut rig = start(&format!("{TWO_TABLES}; {unique}")).await;
    rig.console.run("ADD TABLE public.*").await;
    rig.assert_follows("c").await;
    rig.console.run("DISABLE TABLE a; ENABLE TABLE a; RELOAD TABLE c").await;
    rig.console.run("REMOVE TABLE b WITH (drop_target = true)").await;
    rig.assert_same("c").await;
    rig.source.run("TRUNCATE a").await;

    rig.freshgate.kill().await;
    rig.start_again().await;
    rig.assert_follows("a").await;

    // Without our event triggers, this is found by looking.
    let publication = rig.status("slot").await;
    rig.source.run(&format!("ALTER PUBLICATION {publication} DROP TABLE a")).await;
    assert_mentions(&rig.error_of("public.a").await, "publication");
}

#[tokio::test]
async fn what_the_role_may_not_do_is_refused_with_the_statement_for_a_dba() {
    let rig = start(
        "CREATE TABLE guarded (id int PRIMARY KEY, v text); INSERT INTO guarded VALUES (1);
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        RESET ROLE; CREATE TABLE theirs (id int NOT NULL UNIQUE, v text)",
    )
    .await;
    for (table, why, statement) in [
        ("guarded", "row security", "BYPASSRLS"),
        ("theirs", "may not read", "GRANT SELECT"),
        ("theirs", "only its owner", "REPLICA IDENTITY FULL"),
    ] {
        let refusal = rig.console.error(&format!("ADD TABLE {table}")).await;
        assert_eq!(refusal.code().code(), "42501");
        assert_mentions(refusal.message(), why);
        let (_, hint) = refusal.hint().unwrap().split_once("run: ").unwrap();
        assert_mentions(hint, statement);
        rig.source.run(hint.split("; or else").next().unwrap()).await;
    }
    rig.console.run("ADD TABLE guarded, theirs").await;
    rig.assert_follows("guarded").await;
    rig.assert_follows("theirs").await;
}

#[tokio::test]
async fn on_an_old_minor_release_the_dbas_statements_wait_for_the_tables_writers() {
    let pair = Pair::start_with(Cluster::builder().old_minor(), Cluster::builder()).await;
    let theirs = "RESET ROLE; CREATE TABLE theirs (id int PRIMARY KEY, v text); GRANT SELECT ON theirs TO sync";
    let rig = start_on(pair, theirs).await;
    let refusal = rig.console.error("ADD TABLE theirs").await;
    let (_, hint) = refusal.hint().unwrap().split_once("run: ").unwrap();
    let (dba, open) = (rig.pair.source.connect().await, rig.pair.source.connect().await);
    open.run("BEGIN; INSERT INTO theirs VALUES (500)").await;
    tokio::join!(dba.run(hint.split("; or else").next().unwrap()), async {
        // The slot's creation may wait for the writer too, on another lock.
        let waiting =
            "SELECT count(*) FROM pg_locks WHERE relation = 'theirs'::regclass AND NOT granted";
        until_value(&rig.source, waiting, "1").await;
        open.run("COMMIT").await;
    });
    rig.console.run("ADD TABLE theirs").await;
    rig.assert_follows("theirs").await;
}

/// As on a managed service, one role has made each database, and has no other privilege.
async fn managed(setup: &str) -> Rig {
    let pair = Pair::start().await;
    let admin = "CREATE ROLE admin LOGIN CREATEROLE CREATEDB REPLICATION; ALTER DATABASE app OWNER TO admin";
    for server in [&pair.source, &pair.target] {
        server.psql(admin).await.success();
    }
    let (source, target) =
        (pair.source.url_for("admin", "app"), pair.target.url_for("admin", "app"));
    let setup = format!("SET ROLE admin; {setup}");
    let rig = Rig::on(pair, &setup, |it| {
        it.source(&source).target(&target).tables("public.*").flag("--writes", "refuse")
    })
    .await;
    rig.freshgate.wait_until_active().await;
    rig
}

#[tokio::test]
async fn the_administrator_of_a_managed_service_is_enough() {
    let deferrable = "CREATE TABLE d (id int PRIMARY KEY DEFERRABLE, v text);
        INSERT INTO d SELECT n, repeat('x', 1000) FROM generate_series(1, 3000) n";
    let mut rig = managed(&format!("{TWO_TABLES}; {deferrable}")).await;
    rig.assert_follows("a").await;
    let same_role = connect(&rig.pair.target.url_for("admin", "app")).await;
    assert_eq!(same_role.error("DELETE FROM a").await.code().code(), "25006");
    // This is written in several pieces, between which two rows have one key.
    rig.source.run("UPDATE d SET id = id + 1").await;
    rig.assert_same("d").await;
    rig.source.run("UPDATE a SET v = '1'; ALTER TABLE a ALTER v TYPE text USING v || '00'").await;
    rig.assert_same("a").await;

    let (source, target) =
        (rig.pair.source.url_for("admin", "app"), rig.pair.target.url_for("admin", "app"));
    let command = async |name: &str| {
        run_command(binary().args([name, "--source", &source, "--target", &target]), "")
            .await
            .success()
    };
    let report = command("check").await;
    assert_mentions(&report, "the source refuses them to its role");
    assert_mentions(&report, "may not set session_replication_role");
    rig.freshgate.stop().await;
    command("uninstall").await;
    assert_eq!(rig.source.value("SELECT count(*) FROM pg_replication_slots").await, "0");
}

#[tokio::test]
async fn only_a_table_that_would_react_needs_session_replication_role() {
    let rig = managed(&format!("{TWO_TABLES}; CREATE TABLE c (LIKE a INCLUDING ALL)")).await;
    rig.assert_follows("a").await;
    let reactions = "CREATE TABLE mine (id int REFERENCES a ON DELETE CASCADE); INSERT INTO mine VALUES (0);
        CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.v = 'spoiled'; RETURN NEW; END $$;
        CREATE TRIGGER spoiler BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION spoil()";
    rig.target.run(reactions).await;
    rig.source.run("DELETE FROM a; INSERT INTO b VALUES (1, 'one')").await;
    assert_mentions(&rig.error_of("public.a").await, "the foreign key mine_id_fkey");
    assert_mentions(&rig.error_of("public.b").await, "the trigger spoiler");
    rig.assert_follows("c").await;
    rig.console.run("RELOAD TABLE a").await;
    let cause = rig.error_of("public.a").await;
    assert_eq!(rig.target.value("SELECT count(*) FROM mine").await, "1");

    rig.target.run(cause.split_once("run: ").unwrap().1).await;
    rig.console.run("RELOAD TABLE a, b").await;
    rig.assert_follows("a").await;
    rig.assert_follows("b").await;
    assert_eq!(rig.target.value("SELECT count(*) FROM mine").await, "1");
}
