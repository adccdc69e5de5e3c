//! Our event triggers do no harm and cannot be forged, and we know when they are missing.

use super::rig::Rig;
use crate::support::{Pair, Sql, binary, connect, eventually, run_command};

const TABLE: &str = "CREATE ROLE app LOGIN; GRANT pg_write_all_data TO app; GRANT CREATE ON SCHEMA public TO app;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO app;
    CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 1), (2, 2); ALTER TABLE t OWNER TO app";

async fn our_name(rig: &Rig) -> String {
    rig.source.value("SELECT slot_name FROM pg_replication_slots WHERE NOT temporary").await
}

async fn warns_of_missing_triggers(rig: &Rig) -> bool {
    rig.console
        .lines("SHOW PROBLEMS")
        .await
        .iter()
        .any(|problem| problem.contains("freshgate triggers"))
}

#[tokio::test]
async fn updates_go_on_after_a_key_is_dropped() {
    let rig = Rig::start(TABLE).await;
    let app = connect(&rig.pair.source.url_for("app", "app")).await;
    for ddl in [
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "CREATE UNIQUE INDEX u ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX u",
        "DROP INDEX CONCURRENTLY u",
        "ALTER TABLE t ADD PRIMARY KEY (id), REPLICA IDENTITY NOTHING",
    ] {
        app.run(ddl).await;
        app.run("UPDATE t SET n = n + 1").await;
        rig.assert_same("t").await;
    }
    app.run("ALTER TABLE t DROP id; UPDATE t SET n = 0").await;
    assert!(rig.assert_refused("t", "55W02").await.detail().unwrap().contains("no primary key"));
}

#[tokio::test]
async fn an_ordinary_role_cannot_forge_a_notice_and_a_broken_trigger_fails_no_ddl() {
    let rig = Rig::start(TABLE).await;
    let (app, name) = (connect(&rig.pair.source.url_for("app", "app")).await, our_name(&rig).await);
    for forgery in [
        format!("INSERT INTO information_schema.{name}_notices VALUES ('t'::regclass, '7b7d')"),
        format!("SELECT {name}.tell('t'::regclass, 'dropped')"),
        format!("CREATE FUNCTION {name}.tell() RETURNS int RETURN 1"),
    ] {
        assert_eq!(app.error(&forgery).await.code().code(), "42501", "{forgery}");
    }
    rig.source.run(&format!("DROP FUNCTION {name}.shapes")).await;
    app.run(
        "ALTER TABLE t ADD v int DEFAULT 5; CREATE TEMP TABLE scratch (a int); DROP TABLE scratch",
    )
    .await;
    rig.assert_same("t").await;
    assert_eq!(
        rig.source.value(&format!("SELECT count(*) FROM information_schema.{name}_notices")).await,
        "0"
    );
}

#[tokio::test]
async fn ddl_behind_the_back_of_a_disabled_trigger_never_passes_as_fresh() {
    let rig = Rig::start(TABLE).await;
    let name = our_name(&rig).await;
    let switch = |how: &str| {
        ["end", "rewrite"]
            .map(|event| format!("ALTER EVENT TRIGGER {name}_{event} {how}"))
            .join("; ")
    };
    let rewrite = "ALTER TABLE t ALTER n TYPE int USING n * 100";
    rig.source.run(&format!("{}; {rewrite}; {}", switch("DISABLE"), switch("ENABLE ALWAYS"))).await;
    rig.assert_same("t").await;
    assert!(!warns_of_missing_triggers(&rig).await);

    rig.source.run(&format!("DROP SCHEMA {name} CASCADE; {rewrite}")).await;
    rig.assert_same("t").await;
    assert!(warns_of_missing_triggers(&rig).await);
}

#[tokio::test]
async fn a_statement_of_a_migration_describes_only_its_own_tables() {
    let tree = "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT";
    let rig = Rig::start(&format!("{TABLE}; {tree}; CREATE TABLE u (LIKE p INCLUDING ALL)")).await;
    let told = "SELECT n_tup_ins FROM pg_stat_xact_all_tables WHERE relname LIKE '%notices'";
    let told = async || rig.source.value(told).await.parse::<u32>().unwrap();
    rig.source.run("BEGIN; LOCK t, u, p; CREATE INDEX i ON t (n)").await;
    // A partitioned table is not published, so it is also announced as new. One more tells of any DDL.
    for (statement, notices) in [("DROP INDEX i", 2), ("ALTER TABLE p ADD v int", 4)] {
        let before = told().await;
        rig.source.run(statement).await;
        assert_eq!(told().await - before, notices, "{statement}");
    }
}

#[tokio::test]
async fn leaving_the_publication_is_told_in_commit_order() {
    let rig = Rig::start(TABLE).await;
    let name = our_name(&rig).await;
    for change in [
        format!(
            "ALTER PUBLICATION {name} DROP TABLE t; UPDATE t SET n = n + 1; ALTER PUBLICATION {name} ADD TABLE t"
        ),
        format!("ALTER PUBLICATION {name} SET TABLE t WHERE (id = 0); UPDATE t SET n = n + 1"),
    ] {
        rig.source.run(&change).await;
        rig.assert_refused("t", "55W02").await;
        rig.console.run("RELOAD TABLE t").await;
        rig.assert_same("t").await;
    }
}

#[tokio::test]
async fn without_triggers_catalogs_are_compared_until_a_superuser_installs_them() {
    let pair = Pair::start().await;
    let (source, target) = (pair.source.url_for("app", "app"), pair.target.url());
    let setup = format!("{TABLE}; ALTER ROLE app REPLICATION; GRANT CREATE ON DATABASE app TO app");
    let rig = Rig::on(pair, &setup, |freshgate| freshgate.source(&source).tables("public.*")).await;
    rig.freshgate.wait_until_active().await;
    assert!(warns_of_missing_triggers(&rig).await);
    let command = async |name: &str| {
        run_command(binary().args([name, "--source", &source, "--target", &target]), "")
            .await
            .success()
    };
    assert!(command("check").await.contains("only a superuser can install them"));

    rig.source.run("ALTER TABLE t ADD v int DEFAULT 5; UPDATE t SET n = n + 1 WHERE id = 1").await;
    rig.assert_same("t").await;
    rig.source.run("ALTER TABLE t ALTER n TYPE int USING n * 100").await;
    assert_eq!(rig.reader.value("SELECT sum(n) FROM t").await, "400");
    rig.source.run("CREATE TABLE new (id int PRIMARY KEY); ALTER TABLE new OWNER TO app").await;
    rig.freshgate.wait_for_state("public.new", "Active").await;
    rig.source.run("ALTER TABLE new DROP CONSTRAINT new_pkey").await;
    eventually("UPDATEs work again", async || {
        rig.source.batch_execute("UPDATE new SET id = 1").await.is_ok()
    })
    .await;
    assert!(rig.error_of("public.new").await.contains("no primary key"));

    rig.pair.source.psql(&command("triggers").await).await.success();
    let loaded = rig.loaded_rows().await;
    rig.assert_same("t").await;
    rig.source.run("ALTER TABLE t ADD w int DEFAULT 6").await;
    rig.assert_same("t").await;
    assert_eq!((rig.loaded_rows().await, warns_of_missing_triggers(&rig).await), (loaded, false));
}
