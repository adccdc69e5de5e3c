//! What the first release stored on both servers goes on under this one, without a load.

use super::dumps::{SHOP, assert_restores};
use super::{IDENTITIES, assert_mentions};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Pair, Sql, eventually, program, released, run_command};

const MORE: &str = "CREATE ROLE sync LOGIN REPLICATION IN ROLE shop; SET ROLE shop; CREATE TYPE mood AS ENUM ('calm');
    CREATE TABLE audited (LIKE a INCLUDING ALL, m mood); CREATE TABLE keyless (LIKE a INCLUDING ALL);
    CREATE TABLE p (LIKE a INCLUDING ALL) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
    INSERT INTO audited TABLE a; INSERT INTO keyless TABLE a; INSERT INTO p TABLE a; RESET ROLE";

const TABLES: [&str; 5] = ["a", "u", "audited", "keyless", "p"];
const OUTDATED: &str = "those of an earlier release";

/// The first release runs as `role`, with its event triggers, and has loaded all tables.
async fn start_released(role: &str) -> Rig {
    let pair = Pair::start().await;
    let (source, target) = (pair.source.url_for(role, "app"), pair.target.url());
    let rig = Rig::on(pair, &format!("{SHOP}; {MORE}"), |freshgate| {
        freshgate.program(released()).source(&source).tables("a,u,keyless,p")
    })
    .await;
    rig.console.run("ADD TABLE audited WITH (history = 'audited_history')").await;
    rig.freshgate.wait_until_active().await;
    if role != "postgres" {
        let arguments = ["triggers", "--source", &source, "--target", &target];
        let script = run_command(program(&released()).args(arguments), "").await.success();
        rig.pair.source.psql(&script).await.success();
    }
    rig.assert_same("a").await;
    rig
}

/// Rows and DDL for every table, which differ with `n`.
async fn change(rig: &Rig, n: u32) {
    rig.source.run(&format!("ALTER TYPE mood ADD VALUE 'm{n}'")).await;
    rig.source.run(&format!("UPDATE audited SET m = 'm{n}'")).await;
    for table in TABLES {
        let changes = format!(
            "INSERT INTO {table} (id) VALUES ({n}); ALTER TABLE {table} ADD added int DEFAULT {n};
            UPDATE {table} SET v = 'v{n}' WHERE id = 0; ALTER TABLE {table} RENAME added TO c{n}"
        );
        rig.source.run(&changes).await;
    }
}

async fn assert_follows_without_a_load(rig: &Rig) {
    for table in TABLES {
        rig.assert_same(table).await;
    }
    assert_eq!(rig.loaded_rows().await, 0.0);
}

async fn problems(rig: &Rig) -> String {
    rig.console.lines("SHOW PROBLEMS").await.concat()
}

#[tokio::test]
async fn as_a_superuser_it_replaces_the_triggers_and_undoes_what_hurt() {
    let mut rig = start_released("postgres").await;
    rig.console.run("STOP SYNC").await;
    rig.source.run("ALTER TABLE keyless DROP CONSTRAINT keyless_pkey").await;
    change(&rig, 1).await;
    rig.kill().await;
    change(&rig, 2).await;
    assert_eq!(rig.identities().await, "a:d audited:f keyless:f p1:d u:i");
    assert_mentions(&rig.invoke("check").await, OUTDATED);

    rig.freshgate.upgrade().await;
    rig.reconnect().await;
    rig.console.run("START SYNC").await;
    assert_follows_without_a_load(&rig).await;
    assert_eq!(problems(&rig).await, "");
    rig.source.run("ALTER TABLE keyless ADD PRIMARY KEY (id)").await;
    until_value(&rig.source, IDENTITIES, "a:d audited:f keyless:d p1:d u:f").await;
    rig.source.run("ALTER TABLE u ALTER id DROP NOT NULL").await;
    change(&rig, 3).await;
    assert_follows_without_a_load(&rig).await;
    let updates = "SELECT string_agg(v, ' ' ORDER BY v) FROM audited_history WHERE id = 0 AND v LIKE 'v%' AND m::text = 'm' || right(v, 1)";
    assert_eq!(rig.target.value(updates).await, "v1 v2 v3");
    assert_restores(&rig.pair.source, "backup", &[], "shop").await;

    rig.source
        .run("CREATE PUBLICATION theirs FOR TABLE audited (id); UPDATE audited SET v = ''")
        .await;
    rig.console.run("REMOVE TABLE u").await;
    assert_eq!(rig.identities().await, "a:d audited:d keyless:d p1:d u:d");
}

#[tokio::test]
async fn otherwise_the_old_triggers_go_on_until_a_superuser_replaces_them() {
    let mut rig = start_released("sync").await;
    rig.kill().await;
    change(&rig, 1).await;
    rig.freshgate.upgrade().await;
    rig.reconnect().await;
    assert_follows_without_a_load(&rig).await;
    change(&rig, 2).await;
    assert_follows_without_a_load(&rig).await;
    assert_mentions(&problems(&rig).await, OUTDATED);
    // The engine's own DDL must not overlap the script.
    until_value(&rig.source, IDENTITIES, "a:d audited:f keyless:d p1:d u:f").await;

    rig.console.run("STOP SYNC").await;
    change(&rig, 3).await;
    rig.pair.source.psql(&rig.invoke("triggers").await).await.success();
    change(&rig, 4).await;
    rig.console.run("START SYNC").await;
    assert_follows_without_a_load(&rig).await;
    eventually("the warning goes", async || problems(&rig).await.is_empty()).await;
    assert!(!rig.invoke("check").await.contains(OUTDATED));
    assert_restores(&rig.pair.source, "backup", &["-Fc"], "shop").await;
}

#[tokio::test]
async fn with_the_old_triggers_schema_full_compares_catalogs() {
    let mut rig = start_released("sync").await;
    rig.kill().await;
    rig.freshgate.set_env("FRESHGATE_SCHEMA", "full");
    rig.freshgate.upgrade().await;
    rig.reconnect().await;
    for n in 1..4 {
        rig.source.run(&format!("CREATE OR REPLACE VIEW v AS SELECT {n} AS n FROM a")).await;
        rig.assert_same("v").await;
    }
    assert_follows_without_a_load(&rig).await;
}

#[tokio::test]
async fn uninstall_undoes_what_the_first_release_did() {
    let mut rig = start_released("postgres").await;
    rig.kill().await;
    rig.source.run("GRANT SELECT ON audited, u TO backup; CREATE PUBLICATION theirs FOR TABLE audited (id)").await;
    rig.invoke("uninstall").await;
    assert_eq!(rig.identities().await, "a:d audited:d keyless:d p1:d u:d");
}
