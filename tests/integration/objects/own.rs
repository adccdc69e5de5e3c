//! A user's own objects on the target.

use super::oracle::{error_of, errors, full, start, until_no_errors, until_settled};
use crate::engine::rig::{Rig, until_value, until_waiting_in};
use crate::support::{Pair, Sql};

const ON_BOTH: &str = "CREATE VIEW alike AS SELECT 1 AS n";

#[tokio::test]
async fn they_are_replaced_only_when_that_is_asked_for() {
    let pair = Pair::start().await;
    let theirs = "CREATE VIEW other AS SELECT 'mine' AS s; CREATE VIEW only_here AS SELECT 3; CREATE ROLE analyst";
    pair.target.psql(&format!("{ON_BOTH}; {theirs}")).await.success();
    let setup = format!(
        "CREATE TABLE t (id int PRIMARY KEY); {ON_BOTH}; CREATE VIEW other AS SELECT 'source' AS s"
    );
    let mut rig = Rig::on(pair, &setup, |it| full(it).tables("public.*")).await;
    rig.assert_same("alike, (SELECT count(*) FROM t) t").await;
    assert!(error_of(&rig, "public.other").await.contains("of its own"));
    let refusal = rig.assert_refused("other", "55W02").await;
    assert!(refusal.hint().unwrap().contains("replace_own_objects"), "{refusal:?}");
    assert!(rig.console.lines("SHOW PROBLEMS").await.concat().contains("object_error"));

    rig.target.run("GRANT SELECT ON t TO analyst; COMMENT ON TABLE t IS 'mine'").await;
    rig.source
        .run("CREATE OR REPLACE VIEW alike AS SELECT 2 AS n; GRANT SELECT ON t TO PUBLIC")
        .await;
    rig.assert_refused("alike", "55W02").await;
    rig.assert_same("t").await;
    let kept = "SELECT n, s, obj_description('t'::regclass), (SELECT relacl::text ~ 'analyst' FROM pg_class WHERE relname = 't')
        FROM alike, other, only_here";
    assert_eq!(rig.target.value(kept).await, "1|mine|mine|t");

    rig.freshgate.stop().await;
    let replacing = full(rig.pair.freshgate()).config("[sync]\nreplace_own_objects = true");
    rig.freshgate = replacing.start().await;
    rig.reconnect().await;
    assert_eq!(rig.reader.value(kept).await, "2|source|mine|t");
    assert_eq!(errors(&rig).await, [""; 0]);
}

#[tokio::test]
async fn what_they_build_on_ours_is_never_dropped() {
    let rig = start("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); CREATE VIEW v AS SELECT 1 AS n").await;
    rig.target.run("CREATE VIEW mine AS TABLE v; CREATE INDEX my_index ON u (id DESC)").await;
    rig.source.run("DROP VIEW v; CREATE VIEW v AS SELECT 'text' AS s; DROP TABLE u").await;
    for outdated in ["v", "mine", "u"] {
        rig.assert_refused(outdated, "55W02").await;
    }
    assert!(error_of(&rig, "public.v").await.contains("mine"));
    assert_eq!(rig.target.value("SELECT n, to_regclass('my_index') FROM mine").await, "1|my_index");

    rig.target.run("DROP VIEW mine; DROP INDEX my_index").await;
    until_value(&rig.target, "SELECT to_regclass('u') IS NULL", "t").await;
    until_no_errors(&rig).await;
    rig.assert_same("v").await;
}

/// A user moves our view aside and takes its name, while `migration` has us waiting to drop it.
async fn assert_a_namesake_outlives(migration: &str) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)";
    let rig = start(&format!("{setup}; CREATE VIEW v AS TABLE t")).await;
    until_settled(&rig).await;
    let user = rig.pair.target.connect().await;
    user.run("BEGIN; ALTER VIEW v RENAME TO w; CREATE VIEW v AS SELECT 'mine'").await;
    rig.source.run(migration).await;
    user.run(&format!("{}; COMMIT", until_waiting_in("DROP VIEW"))).await;
    until_value(&rig.target, "SELECT to_regclass('w') IS NULL", "t").await;
    rig.assert_same("t").await;
    assert_eq!(rig.target.value("TABLE v").await, "mine");
}

#[tokio::test]
async fn a_view_that_takes_the_name_of_one_that_the_source_has_dropped_stays() {
    assert_a_namesake_outlives("DROP VIEW v").await;
}

#[tokio::test]
async fn a_view_that_takes_the_name_of_one_in_a_loads_way_stays() {
    let rewrite = "ALTER TABLE t ALTER n TYPE int8 USING n + 1";
    assert_a_namesake_outlives(&format!("DROP VIEW v; {rewrite}; CREATE VIEW v AS TABLE t")).await;
}

#[tokio::test]
async fn their_roles_keep_their_grants_on_a_view_that_is_made_again() {
    let rig = start("CREATE TABLE t (id int PRIMARY KEY); CREATE TYPE e AS ENUM ('a'); CREATE VIEW v AS SELECT enum_last(NULL::e)").await;
    rig.target.run("CREATE ROLE analyst; GRANT SELECT ON v TO analyst").await;
    for label in ["b", "c"] {
        rig.source.run(&format!("ALTER TYPE e ADD VALUE '{label}'")).await;
        let read = "SELECT enum_last, has_table_privilege('analyst', 'v', 'SELECT') FROM v";
        assert_eq!(rig.reader.value(read).await, format!("{label}|t"));
    }
}
