//! The source can be dumped and restored as before we came, and the copy comes to no harm.

use tokio::process::Command;

use super::assert_mentions;
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, connect, programs, psql, run_command};

/// `shop` owns the database and its tables, and `backup` may read them.
pub const SHOP: &str =
    "CREATE ROLE shop LOGIN CREATEDB; CREATE ROLE backup LOGIN IN ROLE pg_read_all_data;
    ALTER DATABASE app OWNER TO shop; SET ROLE shop;
    CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE u (id int NOT NULL UNIQUE, v text);
    INSERT INTO a VALUES (0, 'first'); INSERT INTO u VALUES (0, 'first'); RESET ROLE";

/// Dumps `app` as `dumper`, restores it as `restorer`, and runs a migration on the copy.
pub async fn assert_restores(source: &Cluster, dumper: &str, options: &[&str], restorer: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut dump = Command::new(programs().path("pg_dump"));
    dump.args(options).arg("--file").arg(file.path()).arg(source.url_for(dumper, "app"));
    run_command(&mut dump, "").await.success();

    source
        .psql("DROP DATABASE IF EXISTS copy (FORCE); CREATE DATABASE copy OWNER shop")
        .await
        .success();
    let url = source.url_for(restorer, "copy");
    let mut restore = psql(&url);
    restore.args(["-v", "ON_ERROR_STOP=1", "--file"]);
    if options.contains(&"-Fc") {
        restore = Command::new(programs().path("pg_restore"));
        restore.args(["--exit-on-error", "--jobs=2", "--dbname", &url]);
    }
    run_command(restore.arg(file.path()), "").await.success();

    let copy = connect(&source.url_for("shop", "copy")).await;
    copy.run(
        "ALTER TABLE a DROP CONSTRAINT a_pkey; UPDATE a SET v = 'copy'; ALTER TABLE a SET UNLOGGED;
        ALTER TABLE u ALTER id DROP NOT NULL; DELETE FROM u",
    )
    .await;
    let ours =
        "SELECT (SELECT count(*) FROM pg_event_trigger), (SELECT count(*) FROM pg_publication_rel),
        (SELECT count(*) FROM pg_class WHERE relname LIKE '%notices')";
    assert_eq!(copy.value(ours).await, "0|0|0");

    // This is what pg_upgrade restores. It would stop at any mention of what is left out.
    let mut upgrade = Command::new(programs().path("pg_dump"));
    upgrade.args(["--binary-upgrade", "--schema-only", &source.url()]);
    let script = run_command(&mut upgrade, "").await.success();
    for left_out in
        ["information_schema", "SCHEMA freshgate_", "FUNCTION freshgate_", "TYPE freshgate_"]
    {
        assert!(!script.contains(left_out), "{left_out} in {script}");
    }
}

#[tokio::test]
async fn roles_that_are_no_superusers_dump_and_restore_and_the_copy_is_harmless() {
    let defaults = "ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC; ALTER DEFAULT PRIVILEGES GRANT ALL ON TYPES TO backup";
    let rig = Rig::start(&format!("{SHOP}; {defaults}")).await;
    let name = rig.status("slot").await;
    // What a script that goes through all schemas would do.
    rig.source
        .run(&format!(
            "ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO PUBLIC; ALTER DEFAULT PRIVILEGES REVOKE ALL ON TYPES FROM backup;
            ALTER DEFAULT PRIVILEGES FOR ROLE shop IN SCHEMA {name} GRANT SELECT ON TABLES TO backup;
            GRANT USAGE ON SCHEMA {name} TO backup; REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {name} FROM PUBLIC"
        ))
        .await;
    for (dumper, options, restorer) in [
        ("shop", &[][..], "shop"),
        ("backup", &["-Fc"], "shop"),
        ("backup", &["-N", "freshgate_*", "--clean", "--if-exists"], "shop"),
        ("postgres", &["-Fc"], "postgres"),
    ] {
        assert_restores(&rig.pair.source, dumper, options, restorer).await;
    }
    // On the original, a job that refreshes every materialized view changes nothing.
    rig.source.run(&format!("REFRESH MATERIALIZED VIEW unpublish_{name}.on_restore")).await;
    rig.assert_follows("a").await;
}

#[tokio::test]
async fn that_holds_without_triggers_when_our_role_is_no_superuser() {
    let pair = Pair::start().await;
    let source = pair.source.url_for("sync", "app");
    let setup = format!("{SHOP}; CREATE ROLE sync LOGIN REPLICATION IN ROLE shop");
    let rig = Rig::on(pair, &setup, |freshgate| freshgate.source(&source).tables("a,u")).await;
    rig.freshgate.wait_until_active().await;
    assert_restores(&rig.pair.source, "shop", &[], "shop").await;
    rig.source.run("ALTER TABLE u ALTER id DROP NOT NULL; UPDATE u SET id = NULL").await;
}

#[tokio::test]
async fn the_publications_follow_their_owner_without_a_reload_but_no_alteration_passes_for_that() {
    let rig = Rig::start(SHOP).await;
    let (name, loaded) = (rig.status("slot").await, rig.loaded_rows().await);
    rig.source
        .run("CREATE ROLE successor; REASSIGN OWNED BY shop TO successor; DROP ROLE shop")
        .await;
    rig.assert_follows("a").await;
    assert_eq!(rig.loaded_rows().await, loaded);

    let publish = |what: &str| format!("ALTER PUBLICATION {name} SET (publish = '{what}')");
    let (narrow, whole) = (publish("insert"), publish("insert, update, delete, truncate"));
    rig.source
        .run(&format!(
            "{narrow}; DELETE FROM a; {whole}; CREATE ROLE next; REASSIGN OWNED BY successor TO next"
        ))
        .await;
    rig.assert_refused("a", "55W02").await;
}

#[tokio::test]
async fn no_drop_of_our_objects_takes_plpgsql_along() {
    let mut rig = Rig::start(SHOP).await;
    let name = rig.status("slot").await;
    rig.source
        .run("CREATE FUNCTION theirs() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'")
        .await;
    rig.source.run("ALTER FUNCTION theirs OWNER TO shop").await;
    rig.source.run(&format!("DROP FUNCTION {name}.shapes")).await;
    assert_restores(&rig.pair.source, "shop", &[], "shop").await;

    let drop_schema = format!("DROP SCHEMA {name} CASCADE");
    let around_the_table = [
        format!("DROP PUBLICATION {name}_notices CASCADE"),
        "DROP SCHEMA information_schema CASCADE".to_owned(),
        "DROP OWNED BY shop CASCADE".to_owned(),
    ];
    for drop in around_the_table.iter().chain([&drop_schema]) {
        rig.source.run(&format!("BEGIN; {drop}; DO 'BEGIN END'; ROLLBACK")).await;
    }
    rig.source.run(&format!("ALTER EVENT TRIGGER {name}_before DISABLE")).await;
    for drop in [drop_schema, format!("DROP FUNCTION {name}.on_ddl CASCADE")]
        .into_iter()
        .chain(around_the_table)
    {
        assert_eq!(rig.source.error(&drop).await.code().code(), "2BP01");
    }
    rig.kill().await;
    rig.invoke("uninstall").await;
    assert_eq!(rig.source.value("SELECT theirs(), count(*) FROM pg_event_trigger").await, "1|0");
}

#[tokio::test]
async fn a_later_publication_of_all_tables_has_only_the_users() {
    let rig = Rig::start(SHOP).await;
    let open = rig.pair.source.connect().await;
    open.run("BEGIN; ALTER TABLE u ADD w int").await;
    let create =
        "BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE PUBLICATION theirs FOR ALL TABLES; COMMIT";
    tokio::join!(rig.source.run(create), async {
        let waiting =
            "SELECT count(*) FROM pg_locks WHERE waitstart < clock_timestamp() - interval '0.7 s'";
        until_value(&open, waiting, "1").await;
        open.run("COMMIT").await;
    });
    let listed = "SELECT tablename FROM pg_publication_tables WHERE pubname = 'theirs' ORDER BY 1";
    assert_eq!(rig.source.lines(listed).await, ["a", "u"]);
    rig.assert_follows("a").await;
    assert_mentions(&rig.console.value("SHOW PROBLEMS").await, "freshgate triggers");

    // A superuser who has prepared the subscribers can have them back.
    rig.pair.source.psql(&rig.invoke("triggers").await).await.success();
    assert_eq!(rig.source.lines(listed).await, ["a", "notices", "u"]);
    rig.source.run("ALTER TABLE a ADD w int DEFAULT 1").await;
    rig.assert_same("a").await;
}

#[tokio::test]
async fn the_applications_drops_do_not_wait_for_each_other_and_the_triggers_outlast_their_owner() {
    let rig = Rig::start(SHOP).await;
    let open = rig.pair.source.connect().await;
    rig.source.run("CREATE FUNCTION f() RETURNS int RETURN 1; CREATE SCHEMA s").await;
    open.run("BEGIN; SELECT FROM information_schema.tables; DROP FUNCTION f; DROP SCHEMA s").await;
    let locks = "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'object'
        AND mode = 'ShareUpdateExclusiveLock'";
    assert_eq!(open.value(locks).await, "0");
    open.run("COMMIT").await;

    rig.source.run("BEGIN ISOLATION LEVEL SERIALIZABLE; DROP OWNED BY shop; COMMIT").await;
    let notices = "SELECT count(*) FROM pg_publication_tables WHERE tablename LIKE '%notices'";
    until_value(&rig.source, notices, "1").await;
}
