//! A reload writes only the rows that differ, and misses none of those.

use super::rig::Rig;
use crate::support::Sql;

/// `plain` is copied in binary, and `odd` as text.
const TABLES: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE plain (id int PRIMARY KEY, n numeric, f float8, j json, v text UNIQUE);
    INSERT INTO plain SELECT id, 1.0, 0, '{}', 'v' || id FROM generate_series(1, 30000) id;
    CREATE TABLE odd (LIKE plain INCLUDING ALL, m mood DEFAULT 'sad');
    INSERT INTO odd TABLE plain";

#[tokio::test]
async fn only_rows_that_differ_are_written_however_little_they_do() {
    let rig = Rig::start(TABLES).await;
    for table in ["plain", "odd"] {
        let harm = [
            "UPDATE $t SET n = 1.00 WHERE id = 1",
            "UPDATE $t SET f = '-0' WHERE id = 2",
            "UPDATE $t SET j = '{ }' WHERE id = 3",
            "UPDATE $t SET v = NULL WHERE id = 4",
            "UPDATE $t SET v = 'v4' WHERE id = 5",
            "DELETE FROM $t WHERE id = 6",
            "INSERT INTO $t VALUES (0)",
            "ALTER TABLE $t DROP CONSTRAINT $t_pkey",
            "INSERT INTO $t SELECT id, n, f, j FROM $t WHERE id = 7",
        ];
        rig.target.run(&harm.join("; ").replace("$t", table)).await;
        let before = rig.target.value("SELECT pg_current_xact_id()").await;
        rig.console.run(&format!("RELOAD TABLE {table}")).await;
        rig.assert_same(table).await;
        let written =
            format!("SELECT id FROM {table} WHERE xmin::text::int8 > {before} ORDER BY id");
        assert_eq!(rig.target.lines(&written).await, ["1", "2", "3", "4", "5", "6"]);
    }
}

#[tokio::test]
async fn all_rows_may_differ_and_an_older_snapshot_keeps_its_own() {
    let rig = Rig::start(TABLES).await;
    rig.console.run("DISABLE TABLE public.*").await;
    rig.source.run("UPDATE plain SET n = 2; UPDATE odd SET m = 'glad'").await;
    rig.target.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM plain").await;
    rig.console.run("ENABLE TABLE public.*").await;
    rig.assert_same("plain").await;
    rig.assert_same("odd").await;
    assert_eq!(rig.target.value("SELECT sum(n) FROM plain").await, "30000.0");
}

#[tokio::test]
async fn a_row_larger_than_any_buffer_is_loaded_and_compared() {
    let rig = Rig::start(&format!(
        "{TABLES}; UPDATE plain SET j = to_json(repeat('x', 3 << 20)) WHERE id = 9"
    ))
    .await;
    let summary = "SELECT id, md5(j::text) FROM plain WHERE id < 20";
    rig.assert_same_answer(summary).await;
    rig.target
        .run("UPDATE plain SET j = to_json(repeat('x', (3 << 20) - 1) || 'y') WHERE id = 9")
        .await;
    rig.console.run("RELOAD TABLE plain").await;
    rig.assert_same_answer(summary).await;
}
