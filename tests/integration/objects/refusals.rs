//! What cannot be made is listed with its cause, and no read passes on an outdated one.

use super::oracle::{answer, error_of, errors, full, start, until_settled};
use crate::engine::rig::Rig;
use crate::support::Sql;

#[tokio::test]
async fn an_object_that_lacks_a_table_is_refused_until_that_is_added() {
    let rig = start(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE SCHEMA hr; CREATE TABLE hr.people (id int PRIMARY KEY);
        INSERT INTO hr.people VALUES (7); CREATE VIEW v AS TABLE t; CREATE VIEW above AS TABLE v;
        CREATE FUNCTION total() RETURNS int8 LANGUAGE sql AS 'SELECT count(*) FROM v';
        CREATE SEQUENCE s; CREATE VIEW numbers AS SELECT last_value FROM s",
    )
    .await;
    assert!(error_of(&rig, "public.numbers").await.contains("sequence public.s"));
    rig.source.run("CREATE OR REPLACE VIEW v AS TABLE hr.people").await;
    for outdated in ["v", "above", "total()"] {
        let refusal = rig.assert_refused(outdated, "55W02").await;
        assert!(refusal.hint().unwrap().contains("ADD TABLE hr.people"), "{refusal:?}");
        assert_eq!(
            answer(&rig.target, &format!("SELECT * FROM {outdated}")).await,
            Err("42P01".into())
        );
    }
    assert!(error_of(&rig, "public.v").await.contains("hr.people, which is not synchronized"));
    rig.assert_same("t").await;
    rig.reader.run("DO $$ BEGIN EXECUTE concat('TABLE ', 't'); END $$").await;
    rig.reader.run("DO $$ BEGIN PERFORM FROM t; END $$").await;

    for (command, is_readable) in [
        ("ADD TABLE hr.people", true),
        ("DISABLE TABLE hr.people", false),
        ("ENABLE TABLE hr.people", true),
        ("REMOVE TABLE hr.people WITH (drop_target = true)", false),
        ("ADD TABLE hr.people WITH (target = 'hr.staff')", false),
    ] {
        rig.console.run(command).await;
        let expected = if is_readable {
            answer(&rig.source, "TABLE above").await
        } else {
            Err("55W02".into())
        };
        assert_eq!(answer(&rig.reader, "TABLE above").await, expected, "{command}");
    }
}

#[tokio::test]
async fn exclude_leaves_views_out_too() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW tmp_v AS TABLE t; CREATE VIEW above AS TABLE tmp_v";
    let rig = Rig::start_with(setup, |it| full(it).flag("--exclude", "*.tmp_*")).await;
    until_settled(&rig).await;
    assert_eq!(
        errors(&rig).await,
        ["view|public.above|Error|it needs the view public.tmp_v, which --exclude leaves out"]
    );
    assert_eq!(answer(&rig.reader, "TABLE tmp_v").await, Err("42P01".into()));
}

#[tokio::test]
async fn a_view_is_not_made_without_the_cast_that_it_needs() {
    let rig = start(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, m mood); INSERT INTO t VALUES (1, 'ok');
        CREATE FUNCTION spell(mood) RETURNS text IMMUTABLE LANGUAGE sql RETURN 'fine';
        CREATE CAST (mood AS text) WITH FUNCTION spell; CREATE VIEW v AS SELECT m::text FROM t",
    )
    .await;
    rig.assert_refused("v", "55W02").await;
    assert!(error_of(&rig, "public.v").await.contains("other functions"));
    assert!(error_of(&rig, "(public.mood AS text)").await.contains("text"));
}

#[tokio::test]
async fn nothing_rests_on_rows_that_are_left_out() {
    let setup = "CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE MATERIALIZED VIEW of_parts AS TABLE p;
        CREATE TABLE tmp_blocked (id int PRIMARY KEY); CREATE VIEW blocked AS TABLE tmp_blocked;
        CREATE FUNCTION is_blocked(n int) RETURNS bool LANGUAGE sql AS 'SELECT n IN (TABLE blocked)';
        CREATE FUNCTION tenant() RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE TABLE by_view (id int PRIMARY KEY); CREATE POLICY p ON by_view USING (id NOT IN (TABLE blocked));
        CREATE TABLE by_body (id int PRIMARY KEY); CREATE POLICY p ON by_body USING (NOT is_blocked(id));
        CREATE TABLE fine (id int PRIMARY KEY); CREATE POLICY p ON fine USING (id = tenant());
        CREATE MATERIALIZED VIEW also_fine AS SELECT tenant();
        CREATE MATERIALIZED VIEW by_text AS SELECT query_to_xml('TABLE public.tmp_blocked', true, true, '')::text;
        CREATE MATERIALIZED VIEW by_samples AS SELECT histogram_bounds::text FROM pg_stats";
    let rig =
        Rig::start_with(setup, |it| full(it).flag("--exclude", "*.tmp_p*,*.tmp_blocked")).await;
    rig.console.run("ADD TABLE tmp_blocked WITH (where = 'id < 5')").await;
    rig.assert_same("fine, also_fine, (SELECT count(*) FROM of_parts) parts").await;
    rig.source.run("CREATE TABLE tmp_p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 'secret'); REFRESH MATERIALIZED VIEW of_parts").await;
    for name in ["of_parts", "by_view", "by_body", "by_text", "by_samples"] {
        rig.assert_refused(name, "55W02").await;
        assert!(error_of(&rig, &format!("public.{name}")).await.contains("left out"));
    }
    assert_ne!(
        answer(&rig.target, "SELECT count(*) FROM of_parts").await,
        answer(&rig.source, "SELECT count(*) FROM of_parts").await
    );
}
