//! The replica identities that we set fail no write and no migration, and are put back.

use super::{IDENTITIES, assert_mentions};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Pair, Sql, eventually};

fn add_with_history(table: &str) -> String {
    format!("ADD TABLE {table} WITH (history = '{table}_history');")
}

async fn is_18(rig: &Rig) -> bool {
    rig.source.value("SELECT current_setting('server_version_num')::int >= 180000").await == "t"
}

/// Tables like `a`, with one row each.
fn tables(key: &str, names: &[&str]) -> String {
    let create = |name| {
        format!(
            "CREATE TABLE {name} (id int {key}, v text); INSERT INTO {name} VALUES (0, 'first');"
        )
    };
    names.iter().map(create).collect()
}

#[tokio::test]
async fn full_is_refused_where_anothers_publication_would_fail_updates() {
    let rig = Rig::empty(&format!(
        "{} CREATE PUBLICATION theirs FOR TABLE listed (id, v), filtered WHERE (id > 0);
        CREATE PUBLICATION inserts FOR TABLE appended (id) WITH (publish = 'insert');
        CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
        CREATE PUBLICATION by_root FOR TABLE p (id) WITH (publish_via_partition_root);
        CREATE TABLE computed (id int, twice int GENERATED ALWAYS AS (id * 2) STORED PRIMARY KEY)",
        tables("PRIMARY KEY", &["listed", "filtered", "appended"])
    ))
    .await;
    rig.console.run("CREATE REPLICATION SET local WITH (origin = 'none')").await;
    let mut refusals = vec![
        (add_with_history("listed"), "the publication theirs has a column list"),
        ("ADD TABLE listed WITH (key = 'v')".into(), "the publication theirs has a column list"),
        ("ADD TABLE p TO local".into(), "the publication by_root has a column list"),
        ("ADD TABLE computed".into(), "its primary key has the generated column twice"),
    ];
    if is_18(&rig).await {
        let stored = "CREATE TABLE stored (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)";
        rig.source.run(&format!("{stored}; CREATE PUBLICATION whole FOR TABLE stored")).await;
        refusals.push((add_with_history("stored"), "whole leaves out a generated column"));
    }
    for (command, why) in refusals {
        assert_mentions(rig.console.error(&command).await.message(), why);
    }
    rig.console.run("ADD TABLE listed").await;
    rig.console.run(&["filtered", "appended"].map(add_with_history).concat()).await;
    rig.freshgate.wait_until_active().await;
    let widening = rig.console.error("ALTER REPLICATION SET default SET (origin = 'none')").await;
    assert_mentions(widening.message(), "the publication theirs has a column list");
    for table in ["listed", "filtered", "appended"] {
        rig.assert_follows(table).await;
    }
}

#[tokio::test]
async fn full_gives_way_to_a_later_publication_even_while_we_are_stopped() {
    let mut rig = Rig::empty(&tables("PRIMARY KEY", &["a", "b"])).await;
    rig.console.run(&["a", "b"].map(add_with_history).concat()).await;
    rig.freshgate.wait_until_active().await;
    rig.kill().await;
    rig.source
        .run("CREATE PUBLICATION theirs FOR TABLE a (id, v); UPDATE a SET v = 'second'")
        .await;
    if is_18(&rig).await {
        rig.source.run("ALTER PUBLICATION theirs ADD TABLE b").await;
        rig.source
            .run("ALTER TABLE b ADD n int GENERATED ALWAYS AS (id) STORED; DELETE FROM b")
            .await;
    }
    rig.start_again().await;
    assert_mentions(&rig.error_of("public.a").await, "the publication theirs has a column list");

    rig.source.run("DROP PUBLICATION theirs").await;
    rig.console.run("RELOAD TABLE a").await;
    rig.assert_follows("a").await;
}

#[tokio::test]
async fn without_triggers_the_engine_does_that() {
    let rig = Rig::on(Pair::start().await, &tables("PRIMARY KEY", &["a"]), |freshgate| {
        freshgate.config("[sync]\ninstall_triggers = false")
    })
    .await;
    rig.console.run(&add_with_history("a")).await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("CREATE PUBLICATION theirs FOR TABLE a (id, v)").await;
    eventually("UPDATEs work", async || {
        rig.source.batch_execute("UPDATE a SET v = ''").await.is_ok()
    })
    .await;
    assert_mentions(&rig.error_of("public.a").await, "the publication theirs has a column list");
}

#[tokio::test]
async fn migrations_that_postgresql_refuses_on_published_tables_work() {
    let setup = format!(
        "{} {} CREATE SCHEMA other; CREATE TABLE other.a (LIKE a INCLUDING ALL)",
        tables("PRIMARY KEY", &["a", "b", "\"C c\""]),
        tables("NOT NULL UNIQUE", &["u"])
    );
    let rig = Rig::on(Pair::start().await, &setup, |freshgate| freshgate.tables("*.*")).await;
    rig.freshgate.wait_until_active().await;
    let loaded = rig.loaded_rows().await;
    rig.source.run("ALTER TABLE u ALTER id DROP NOT NULL; UPDATE u SET v = 'second'").await;
    rig.source.run("SET search_path = other; ALTER TABLE a SET UNLOGGED; RESET search_path").await;
    rig.source.run(r#"DO $$ BEGIN EXECUTE format('ALTER TABLE ONLY public.%I SET UNLOGGED', 'C c'); END $$"#).await;
    rig.source.run("ALTER TABLE a ADD unlogged int; -- ALTER TABLE a SET UNLOGGED").await;
    for table in ["other.a", "public.\"C c\""] {
        assert_mentions(&rig.error_of(table).await, "it is unlogged");
    }
    rig.assert_same("a").await;
    rig.assert_same("u").await;
    assert_eq!(rig.loaded_rows().await, loaded);

    let mut migrations =
        vec!["ALTER TABLE b SET UNLOGGED; UPDATE b SET v = 'unseen'; ALTER TABLE b SET LOGGED"];
    if is_18(&rig).await {
        migrations.extend([
            "ALTER TABLE b ADD n int GENERATED ALWAYS AS (id + 1) VIRTUAL",
            "ALTER TABLE b ALTER n SET EXPRESSION AS (id + 2)",
            "ALTER TABLE b DROP CONSTRAINT b_pkey, ADD UNIQUE (id); UPDATE b SET v = 'keyless'",
            "ALTER TABLE b ALTER id DROP NOT NULL; UPDATE b SET v = 'nullable'; ALTER TABLE b ADD PRIMARY KEY (id)",
        ]);
    }
    for migration in migrations {
        rig.source.run(migration).await;
        rig.assert_same("b").await;
    }
}

#[tokio::test]
async fn identities_are_put_back_unless_another_has_come_to_need_them() {
    let mut rig = Rig::empty(&format!(
        "{} {} ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key; ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        ALTER TABLE own REPLICA IDENTITY FULL",
        tables("PRIMARY KEY", &["busy", "dropped", "filtered", "nothing", "own", "shared"]),
        tables("NOT NULL UNIQUE", &["indexed", "needed"])
    ))
    .await;
    let before = rig.identities().await;
    rig.console.run("CREATE REPLICATION SET local WITH (origin = 'none')").await;
    rig.console.run("ADD TABLE dropped; ADD TABLE IF NOT EXISTS busy, filtered, indexed, needed, nothing, own, shared TO local").await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("ALTER TABLE dropped DROP CONSTRAINT dropped_pkey").await;
    rig.source
        .run("CREATE PUBLICATION theirs FOR TABLE filtered WHERE (v <> ''), needed, shared")
        .await;
    assert_eq!(rig.identities().await.matches(":f").count(), 8);

    let report = rig.pair.source.connect().await;
    report.run("BEGIN; TABLE busy").await;
    rig.console.run("REMOVE TABLE dropped; DROP REPLICATION SET local").await;
    let meanwhile = "busy:f dropped:d filtered:f indexed:i needed:f nothing:n own:f shared:d";
    assert_eq!(rig.identities().await, meanwhile);
    rig.source
        .run("UPDATE filtered SET v = 'x'; UPDATE needed SET v = 'x'; UPDATE dropped SET v = 'x'")
        .await;
    drop(report);
    rig.source.run("DROP PUBLICATION theirs").await;
    until_value(&rig.source, IDENTITIES, &before).await;

    rig.console.run("ADD TABLE nothing, needed WITH (overwrite = true)").await;
    rig.freshgate.wait_until_active().await;
    assert_ne!(rig.identities().await, before);
    rig.kill().await;
    rig.invoke("uninstall").await;
    assert_eq!(rig.identities().await, before);
}

#[tokio::test]
async fn keys_that_are_replaced_at_the_same_time_leave_no_identity_behind() {
    let rig = Rig::start(&tables("PRIMARY KEY", &["a", "b"])).await;
    let open = rig.pair.source.connect().await;
    open.run("BEGIN; ALTER TABLE a DROP CONSTRAINT a_pkey").await;
    rig.source
        .run("ALTER TABLE b DROP CONSTRAINT b_pkey; ALTER TABLE b ADD PRIMARY KEY (id)")
        .await;
    open.run("ALTER TABLE a ADD PRIMARY KEY (id); COMMIT").await;
    assert_eq!(rig.identities().await, "a:d b:d");
    rig.assert_follows("b").await;
}
