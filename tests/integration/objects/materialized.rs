//! A materialized view has the rows of the source's last REFRESH.

use super::oracle::{answer, error_of, start};
use crate::support::Sql;

#[tokio::test]
async fn it_has_the_rows_of_the_last_refresh() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
        CREATE MATERIALIZED VIEW m AS SELECT id, random() AS luck, E'a\\tb' AS odd FROM t; CREATE UNIQUE INDEX by_id ON m (id);
        CREATE VIEW above AS SELECT count(*) FROM m; INSERT INTO t VALUES (2)",
    )
    .await;
    for step in [
        "SELECT",
        "REFRESH MATERIALIZED VIEW m",
        "INSERT INTO t VALUES (3); REFRESH MATERIALIZED VIEW CONCURRENTLY m; INSERT INTO t VALUES (4)",
        "REFRESH MATERIALIZED VIEW m WITH NO DATA",
        "REFRESH MATERIALIZED VIEW m; DROP INDEX by_id; CREATE INDEX by_luck ON m (luck)",
        "DROP MATERIALIZED VIEW m CASCADE; CREATE MATERIALIZED VIEW m AS SELECT -id AS other FROM t; CREATE VIEW above AS TABLE m",
    ] {
        rig.source.run(step).await;
        for query in
            ["TABLE above", "TABLE m", "SELECT indexdef FROM pg_indexes WHERE tablename = 'm'"]
        {
            assert_eq!(
                answer(&rig.reader, query).await,
                answer(&rig.source, query).await,
                "{step}"
            );
        }
    }
    rig.source.run("INSERT INTO t VALUES (5)").await;
    rig.reader.run("REFRESH MATERIALIZED VIEW m").await;
    rig.assert_same("m").await;

    rig.source.run("DROP MATERIALIZED VIEW m CASCADE").await;
    assert_eq!(answer(&rig.reader, "TABLE m").await, Err("42P01".into()));
    assert_eq!(
        rig.target.value("SELECT count(*) FROM pg_class WHERE relname LIKE 'sync_rows%'").await,
        "0"
    );
}

#[tokio::test]
async fn it_brings_no_value_that_is_left_out() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE SCHEMA hr; CREATE TABLE hr.people (id int PRIMARY KEY, ssn text);
        INSERT INTO hr.people VALUES (1, 'secret'); CREATE VIEW hr.everyone AS TABLE hr.people;
        CREATE MATERIALIZED VIEW m AS TABLE hr.everyone; CREATE MATERIALIZED VIEW direct AS TABLE hr.people",
    )
    .await;
    assert!(error_of(&rig, "public.direct").await.contains("not synchronized"));
    rig.console.run("ADD TABLE hr.people WITH (exclude_columns = 'ssn')").await;
    for view in ["m", "direct"] {
        rig.assert_refused(view, "55W02").await;
        assert_eq!(answer(&rig.target, &format!("TABLE {view}")).await, Err("42P01".into()));
    }
    assert!(error_of(&rig, "public.direct").await.contains("left out"));
}
