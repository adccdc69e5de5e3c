//! No user of the source gains our role's rights on the target, and the source is not held up.

use super::oracle::{answer, error_of, full, start, until_no_errors, until_settled};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Sql, connect, eventually};

/// `note` leaves a trace in `pg_largeobject_metadata` of whoever runs it.
const SETUP: &str = "CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app; SET ROLE app;
    CREATE FUNCTION note(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM lo_create(0); RETURN n; END';
    CREATE FUNCTION step(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n';
    CREATE FUNCTION key(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.step(n); END';
    CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

const TURN: &str =
    "CREATE OR REPLACE FUNCTION step(n int) RETURNS int LANGUAGE sql AS 'SELECT public.note(n)'";

async fn assert_nothing_ran(rig: &Rig) {
    assert_eq!(rig.target.value("SELECT count(*) FROM pg_largeobject_metadata").await, "0");
}

#[tokio::test]
async fn an_index_gets_no_function_that_has_effects() {
    let rig = start(&format!("{SETUP}; CREATE INDEX by_key ON t (key(id))")).await;
    let indexes = "SELECT count(*) FROM pg_indexes WHERE indexname = 'by_key'";
    until_value(&rig.target, indexes, "1").await;
    rig.source.run(&format!("{TURN}; INSERT INTO t VALUES (2)")).await;
    rig.assert_same("t").await;
    rig.source.run("CREATE DOMAIN checked AS int CHECK (key(VALUE) > 0); ALTER TABLE t ADD c checked; UPDATE t SET c = 1").await;
    rig.source.run("CREATE DOMAIN loose AS int CHECK (note(VALUE) > 0); CREATE VIEW v AS SELECT '{1}'::loose[]").await;
    rig.assert_same("t, v").await;
    assert_nothing_ran(&rig).await;
    assert_eq!(rig.target.value(indexes).await, "0");
    assert!(rig.console.lines("SHOW PROBLEMS").await.concat().contains("it calls step"));

    rig.source.run("CREATE OR REPLACE FUNCTION step(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n'").await;
    until_value(&rig.target, indexes, "1").await;
}

#[tokio::test]
async fn a_generated_column_stops_its_table_rather_than_run_one() {
    let key = |how: &str, body: &str| {
        let heading = "key(n int, m int DEFAULT public.step(0), OUT k int)";
        format!("CREATE OR REPLACE FUNCTION {heading} {how} LANGUAGE sql AS 'SELECT {body}'")
    };
    let harmless = format!(
        "CREATE OR REPLACE FUNCTION step(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n'; {}",
        key("IMMUTABLE", "public.step(n)")
    );
    let column = "ALTER TABLE t ADD k int GENERATED ALWAYS AS (key(id)) STORED";
    let rig = start(&format!("{SETUP}; DROP FUNCTION key; {harmless}; {column}")).await;
    rig.assert_same("t").await;
    let disguise =
        "CREATE OR REPLACE FUNCTION key(n int, m int DEFAULT public.note(0), OUT k int) IMMUTABLE
        LANGUAGE plpgsql AS $$BEGIN RAISE EXCEPTION USING ERRCODE = '55000', \
        MESSAGE = 'a function is not as on the source; see SHOW OBJECTS'; END$$";
    rig.source.run(disguise).await;
    rig.assert_refused("key(1, 1)", "55W02").await;
    assert!(error_of(&rig, "public.key(integer, integer)").await.contains("has the body"));
    rig.source.run(&harmless).await;
    until_no_errors(&rig).await;
    let turns = [
        vec![TURN.to_owned()],
        vec![key("VOLATILE", "public.note(n)")],
        vec![key("STABLE", "public.step(n)"), TURN.to_owned()],
    ];
    for (id, steps) in (2..).zip(turns) {
        for step in steps {
            rig.source.run(&step).await;
            rig.assert_refused("key(1)", "55W02").await;
        }
        rig.source.run(&format!("INSERT INTO t VALUES ({id})")).await;
        rig.error_of("public.t").await;
        assert!(
            error_of(&rig, "public.key(integer, integer)")
                .await
                .contains("a table on the target uses it")
        );
        assert_nothing_ran(&rig).await;

        rig.source.run(&harmless).await;
        until_no_errors(&rig).await;
        rig.console.run("RELOAD TABLE t").await;
        rig.assert_same("t").await;
    }
}

#[tokio::test]
async fn a_generated_column_runs_no_such_function_through_an_operator() {
    let sum = |how: &str, body: &str| {
        format!(
            "CREATE OR REPLACE FUNCTION add(a int, b int) RETURNS int {how} LANGUAGE plpgsql AS 'BEGIN RETURN {body}; END'"
        )
    };
    let recursive = sum("IMMUTABLE", "CASE b WHEN 0 THEN a ELSE public.add(a + 1, b - 1) END");
    let rig = start(&format!(
        "{SETUP}; {recursive}; CREATE OPERATOR ### (FUNCTION = add, LEFTARG = int, RIGHTARG = int);
        ALTER TABLE t ADD k int GENERATED ALWAYS AS (id ### 1) STORED"
    ))
    .await;
    rig.assert_same("t").await;
    rig.source.run(&sum("VOLATILE", "public.note(a)")).await;
    rig.assert_refused("add(1, 1)", "55W02").await;
    rig.source.run("INSERT INTO t VALUES (2)").await;
    rig.error_of("public.t").await;
    assert_nothing_ran(&rig).await;

    rig.source.run(&recursive).await;
    until_no_errors(&rig).await;
    rig.assert_same("add(1, 2)").await;
}

#[tokio::test]
async fn a_function_that_is_swapped_while_it_is_copied_does_not_run() {
    let slow = |it| full(it).env("FAILPOINTS", "objects-after-listing=sleep(500)");
    let rig = Rig::start_with(&format!("{SETUP}; CREATE INDEX ON t (key(id))"), slow).await;
    until_settled(&rig).await;
    let step = |body: &str| {
        format!(
            "CREATE OR REPLACE FUNCTION step(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT {body}'"
        )
    };
    let listings = "SELECT max(state_change) FROM pg_stat_activity
        WHERE application_name ~ 'freshgate objects' AND query = 'ROLLBACK' AND state = 'idle'";
    let now = rig.source.value("SELECT now()").await;
    rig.source.run(&step("n + 0")).await;
    let has_listed = format!("SELECT coalesce(({listings}) > '{now}', false)");
    until_value(&rig.pair.source.connect().await, &has_listed, "t").await;
    rig.source.run(&step("public.note(n)")).await;
    let copy = "SELECT provolatile FROM pg_proc WHERE proname = 'step' AND prosrc ~ 'note'";
    eventually("it is copied", async || !rig.target.lines(copy).await.is_empty()).await;
    assert_eq!(rig.target.value(copy).await, "s");
    assert_nothing_ran(&rig).await;
}

#[tokio::test]
async fn an_owner_cannot_put_code_in_our_way_on_the_target() {
    let rig = start(&format!("{SETUP}; CREATE INDEX ON t (key(id))")).await;
    rig.target.run("GRANT CREATE ON SCHEMA public TO app").await;
    let owner = connect(&rig.freshgate.url_for("app", "app")).await;
    owner.run("CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM note(1); RETURN new; END'").await;
    owner.run("CREATE TABLE mine (id int PRIMARY KEY); CREATE VIEW my_view AS TABLE t; DROP TABLE mine").await;
    for ddl in [
        "CREATE TRIGGER fire BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION fire()",
        "ALTER TABLE t ADD CHECK (note(id) > 0) NOT VALID",
        "CREATE INDEX ON t (step(id))",
        "DROP FUNCTION step",
        "CREATE FUNCTION step(n int8) RETURNS int LANGUAGE sql RETURN note(1)",
        TURN,
    ] {
        assert_eq!(answer(&owner, ddl).await, Err("42501".into()), "{ddl}");
    }
}

#[tokio::test]
async fn nothing_is_given_to_a_namesake_that_can_do_more() {
    let rig = start("CREATE TABLE t (id int PRIMARY KEY)").await;
    rig.target.run("CREATE ROLE dba SUPERUSER").await;
    rig.source
        .run("CREATE ROLE dba; CREATE FUNCTION me() RETURNS name SECURITY DEFINER LANGUAGE sql RETURN current_user; ALTER FUNCTION me OWNER TO dba")
        .await;
    rig.assert_refused("me()", "55W02").await;
    assert!(error_of(&rig, "dba").await.contains("can do more"));
    assert_eq!(rig.target.value("SELECT to_regproc('me') IS NULL").await, "t");
}

#[tokio::test]
async fn a_lock_on_the_source_delays_only_what_needs_that_table() {
    let rig =
        start("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)").await;
    rig.console.run("STOP SYNC").await;
    rig.source.run("CREATE VIEW of_t AS TABLE t; CREATE VIEW of_u AS TABLE u").await;
    let migration = rig.pair.source.connect().await;
    migration.run("BEGIN; LOCK TABLE t").await;
    rig.console.run("START SYNC").await;
    rig.assert_same("of_u").await;
    // No lock of ours is held meanwhile.
    migration.run("SET lock_timeout = '5s'; LOCK TABLE u, of_u").await;
    assert_eq!(
        rig.freshgate.waiting_client(0.5).await.error("TABLE of_t").await.code().code(),
        "57W01"
    );
    migration.run("COMMIT").await;
    rig.assert_same("of_t").await;
    until_settled(&rig).await;
}
