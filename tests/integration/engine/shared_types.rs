//! A type outlives the columns that use it, and is shared by tables at different positions.

use super::rig::Rig;
use crate::support::Sql;

/// `t` is in the set `default` and `u` in the set `late`. Both have the column `v`, and one row.
async fn two_sets(types: &str, type_name: &str, value: &str) -> Rig {
    let rig = Rig::empty(&format!(
        "{types}; CREATE TABLE t (id int PRIMARY KEY, v {type_name}); INSERT INTO t VALUES (1, '{value}');
        CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t"
    ))
    .await;
    rig.console.run("CREATE REPLICATION SET late; ADD TABLE t; ADD TABLE u TO late").await;
    rig.freshgate.wait_until_active().await;
    rig
}

/// `t` follows the steps, each a transaction, before `u` does. Returns how many rows were loaded.
async fn follow_late(rig: &Rig, steps: &[&str]) -> f64 {
    let loaded = rig.loaded_rows().await;
    rig.console.run("STOP SYNC late").await;
    for step in steps {
        rig.source.run(step).await;
    }
    rig.assert_same("t").await;
    rig.console.run("START SYNC late").await;
    rig.assert_same("u").await;
    rig.assert_same("t").await;
    rig.loaded_rows().await - loaded
}

#[tokio::test]
async fn a_late_table_does_not_repeat_what_was_done_to_an_enum() {
    let rig = two_sets("CREATE TYPE e AS ENUM ('a', 'b')", "e", "b").await;
    let reuse = [
        "INSERT INTO u VALUES (2, 'b')",
        "ALTER TYPE e RENAME VALUE 'b' TO 'c'",
        "ALTER TYPE e RENAME VALUE 'c' TO 'd'",
        "ALTER TYPE e ADD VALUE 'b'",
        "INSERT INTO t VALUES (2, 'b')",
    ];
    assert_eq!(follow_late(&rig, &reuse).await, 2.0);
    let harmless = [
        "INSERT INTO u VALUES (3, 'b')",
        "ALTER TYPE e RENAME VALUE 'a' TO 'x'; ALTER TYPE e RENAME VALUE 'x' TO 'y'",
        "ALTER TYPE e ADD VALUE 'z' BEFORE 'd'",
    ];
    assert_eq!(follow_late(&rig, &harmless).await, 0.0);

    // A load is ahead of a stopped set too.
    rig.console.run("STOP SYNC late; DISABLE TABLE t").await;
    let rename = |from: &str, to: &str| format!("ALTER TYPE e RENAME VALUE '{from}' TO '{to}';");
    rig.source.run(&[rename("b", "x"), rename("d", "b"), rename("x", "d")].concat()).await;
    rig.console.run("ENABLE TABLE t").await;
    rig.assert_same("t").await;
    rig.console.run("START SYNC late").await;
    for table in ["u", "t"] {
        rig.assert_same_answer(&format!("SELECT *, enum_range(v) FROM {table}")).await;
    }
}

#[tokio::test]
async fn queued_rows_are_not_read_as_a_later_composite() {
    let rig = two_sets("CREATE TYPE c AS (a text, b text)", "c", "(a,b)").await;
    let same_width = [
        "INSERT INTO u VALUES (2, '(a,b)')",
        "ALTER TYPE c DROP ATTRIBUTE a, ADD ATTRIBUTE c text",
    ];
    follow_late(&rig, &same_width).await;
    let same_name = [
        "ALTER TYPE c DROP ATTRIBUTE c, ADD ATTRIBUTE c text",
        "INSERT INTO t VALUES (2, '(b,c)')",
    ];
    follow_late(&rig, &same_name).await;
    follow_late(&rig, &["INSERT INTO u VALUES (3, '(b,c)')", "ALTER TYPE c ADD ATTRIBUTE d int"])
        .await;
}

#[tokio::test]
async fn a_type_that_changed_while_no_column_had_it_catches_up() {
    let rig = Rig::start(
        "CREATE DOMAIN d AS int NOT NULL CHECK (VALUE > 0); CREATE TYPE e AS ENUM ('a', 'b', 'c');
        CREATE TYPE r AS RANGE (subtype = int); CREATE TABLE t (id int PRIMARY KEY, d d, e e, r r);
        CREATE TABLE u (id int PRIMARY KEY, e e); CREATE TABLE w (LIKE u INCLUDING ALL);
        INSERT INTO u VALUES (1, 'a'); INSERT INTO w TABLE u",
    )
    .await;
    for step in [
        "ALTER TABLE t DROP d, DROP e, DROP r",
        "ALTER DOMAIN d DROP CONSTRAINT d_check; ALTER DOMAIN d DROP NOT NULL",
        "DROP TYPE r; CREATE TYPE r AS RANGE (subtype = numeric)",
        "ALTER TABLE t ADD d d, ADD r r; INSERT INTO t VALUES (1, -1, '[0.5,1)'), (2, NULL, NULL)",
    ] {
        rig.source.run(step).await;
        rig.assert_same("t").await;
    }
    // Tables of one batch trade labels in place.
    let loaded = rig.loaded_rows().await;
    rig.source
        .run("ALTER TYPE e RENAME VALUE 'a' TO 'x'; ALTER TYPE e RENAME VALUE 'b' TO 'a'; ALTER TYPE e RENAME VALUE 'x' TO 'b'")
        .await;
    rig.assert_same_answer("TABLE u UNION ALL TABLE w").await;
    assert_eq!(rig.loaded_rows().await, loaded);

    rig.source
        .run(
            "ALTER TYPE e RENAME TO old; CREATE TYPE e AS ENUM ('b', 'a');
            ALTER TABLE u ALTER e TYPE e USING e::text::e; ALTER TABLE w ALTER e TYPE e USING e::text::e; DROP TYPE old",
        )
        .await;
    rig.assert_same_answer("SELECT *, enum_range(e) FROM u JOIN w USING (id, e)").await;
}
