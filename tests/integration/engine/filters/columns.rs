//! `columns` and `exclude_columns`.

use super::{added, watched};
use crate::support::Sql;

const PEOPLE: &str = "CREATE TABLE t (id int PRIMARY KEY, name text, ssn text NOT NULL);
    INSERT INTO t VALUES (1, 'a', 'hush-hush'), (2, 'b', 'hush-hush')";

#[tokio::test]
async fn a_new_column_is_left_out_of_a_list_and_copied_beside_an_exclusion() {
    let setup = format!("{PEOPLE}; CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t");
    let rig = added(&setup, "t WITH (columns = 'id, name')").await;
    let body = r#"{"tables": ["u"], "exclude_columns": "ssn"}"#;
    rig.freshgate.api().post("tables/add", body).await.json();
    rig.assert_holds("u", "SELECT id, name FROM u").await;
    let loaded = rig.loaded_rows().await;

    let changes =
        "ALTER TABLE t ADD note text DEFAULT 'hush-hush'; ALTER TABLE u ADD note text DEFAULT 'x';
        INSERT INTO t VALUES (3, 'c', 'hush-hush'); UPDATE u SET name = 'z', ssn = ssn || id;
        ALTER TABLE t RENAME name TO title; DELETE FROM t WHERE id = 1";
    rig.source.run(changes).await;
    rig.assert_holds("t", "SELECT id, title FROM t").await;
    rig.assert_holds("u", "SELECT id, name, note FROM u").await;
    assert_eq!(rig.freshgate.table_column("public.t", "columns").await.unwrap(), "id, title");
    assert_eq!(rig.freshgate.api().column("tables", "exclude_columns").await[1], "ssn");
    assert_eq!(rig.verdicts("t, u").await, ["Equal", "Equal"]);

    // Neither a new column nor one that was left out gets in by taking a listed name.
    rig.source.run("ALTER TABLE t DROP title; ALTER TABLE t RENAME ssn TO title").await;
    rig.source.run("INSERT INTO t VALUES (4, 'hush-hush')").await;
    rig.assert_holds("t", "SELECT id FROM t").await;
    assert_eq!(rig.loaded_rows().await, loaded);
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn an_excluded_column_stays_out_under_any_name() {
    let mut rig = added(PEOPLE, "t WITH (exclude_columns = 'ssn')").await;
    rig.source.run("ALTER TABLE t RENAME ssn TO tax; UPDATE t SET name = 'c'").await;
    rig.source.run("ALTER TABLE t ADD ssn text DEFAULT 'hush-hush'; UPDATE t SET id = -id").await;
    rig.assert_holds("t", "SELECT id, name FROM t").await;

    // A load skips the notices of these.
    rig.console.run("DISABLE TABLE t").await;
    rig.source.run("ALTER TABLE t RENAME tax TO code; ALTER TABLE t ADD n int DEFAULT 1").await;
    rig.freshgate.restart().await;
    rig.reconnect().await;
    rig.console.run("ENABLE TABLE t").await;
    rig.assert_holds("t", "SELECT id, name, n FROM t").await;
    let names = rig.freshgate.table_column("public.t", "exclude_columns").await;
    assert_eq!(names.unwrap(), "ssn, tax, code");
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn what_is_built_on_an_excluded_column_is_left_out_with_it() {
    let setup = "CREATE DOMAIN code AS text CHECK (VALUE <> ''); CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE t (id int, mood mood, hash code NOT NULL UNIQUE, PRIMARY KEY (id) INCLUDE (hash),
            head text GENERATED ALWAYS AS (left(hash, 9)) STORED, twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE INDEX kept ON t USING hash (twice); CREATE INDEX ON t (mood) WHERE hash > 'a';
        INSERT INTO t VALUES (1, 'ok', 'hush-hush 1')";
    let rig = added(setup, "t WITH (exclude_columns = 'hash')").await;
    let changes =
        "ALTER TABLE t ALTER head DROP EXPRESSION; CREATE UNIQUE INDEX ON t (lower(hash));
        INSERT INTO t VALUES (2, 'ok', 'hush-hush 2', 'hush-hush'); UPDATE t SET mood = NULL";
    rig.source.run(changes).await;
    rig.assert_holds("t", "SELECT id, mood, twice FROM t").await;
    let indexes = "SELECT indexname FROM pg_indexes WHERE tablename = 't' ORDER BY 1";
    assert_eq!(rig.target.lines(indexes).await, ["kept", "t_id_idx"]);
    assert_eq!(rig.target.value("SELECT to_regtype('code') IS NULL").await, "t");
    assert_eq!(rig.console.lines("SHOW PROBLEMS").await, [""; 0]);
    assert_eq!(rig.loaded_rows().await, 1.0);

    rig.source.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (hash)").await;
    rig.assert_error("t", "its key needs the column hash").await;
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn a_table_that_takes_over_the_name_gets_the_filter_or_an_error() {
    let rig = watched("", |it| it.tables("public.*")).await;
    rig.source.run("CREATE TABLE t (id int, name text, ssn text)").await;
    rig.console
        .run("ADD TABLE t WITH (key = 'id', exclude_columns = 'ssn', where = 'id > 1')")
        .await;
    rig.freshgate.wait_until_active().await;
    let kept = "SELECT id, name FROM t WHERE id > 1";
    rig.source.run(&format!("DROP TABLE t; {PEOPLE}")).await;
    rig.assert_holds("t", kept).await;
    rig.source.run(&format!("ALTER TABLE t RENAME TO old; {PEOPLE}")).await;
    rig.assert_holds("t", kept).await;
    rig.assert_holds("old", kept).await;

    let partitioned = "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, name text, ssn text) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO t TABLE old";
    rig.source.run(partitioned).await;
    rig.assert_holds("t", kept).await;

    rig.source.run(&format!("DROP TABLE t; {}", PEOPLE.replace("ssn", "social"))).await;
    rig.assert_refused("t", "55W02").await;
    rig.freshgate.wait_for_log("it has no column ssn").await;

    rig.source.run("DROP TABLE t; CREATE TABLE other (id int PRIMARY KEY)").await;
    rig.assert_same("other").await;
    rig.source.run("ALTER TABLE other RENAME TO t").await;
    let error = rig.error_of("public.other").await;
    assert!(error.contains("has taken the name public.t"), "{error}");
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn without_event_triggers_no_column_is_taken_for_another() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, größe text, geheimniß text)";
    let rig = watched(setup, |it| it.config("[sync]\ninstall_triggers = false")).await;
    rig.console.run("ADD TABLE t WITH (exclude_columns = 'geheimniß', where = 'id > 0')").await;
    rig.freshgate.wait_until_active().await;
    let shift =
        "ALTER TABLE t DROP größe, ADD höhe text; INSERT INTO t VALUES (1, 'hush-hush', 'a')";
    rig.source.run(shift).await;
    rig.assert_holds("t", "SELECT id, höhe FROM t").await;
    rig.source.run("ALTER TABLE t RENAME geheimniß TO open; ALTER TABLE t RENAME id TO n; UPDATE t SET n = 2").await;
    rig.assert_holds("t", "SELECT n, höhe FROM t").await;
    rig.assert_no_secret().await;
}
