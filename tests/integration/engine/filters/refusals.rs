//! Options that are refused.

use crate::engine::rig::Rig;
use crate::support::{Pair, Sql};

#[tokio::test]
async fn bad_options_say_why_and_change_nothing() {
    let setup = "CREATE TYPE pair AS (a int, b int);
        CREATE TABLE t (id int PRIMARY KEY, n int, at timestamptz, pair pair, twice int GENERATED ALWAYS AS (n * 2) STORED);
        CREATE TABLE p (id int, day date) PARTITION BY RANGE (day); CREATE TABLE whole (id int PRIMARY KEY);
        CREATE SEQUENCE calls; CREATE FUNCTION liar() RETURNS int IMMUTABLE LANGUAGE sql AS $$SELECT nextval('public.calls')$$";
    let rig = Rig::empty(setup).await;
    let condition = |text: &str| format!("t WITH (where = '{}')", text.replace('\'', "''"));
    for (table, code, why) in [
        (
            "t WITH (columns = 'id', exclude_columns = 'n')".into(),
            "22023",
            "cannot be given together",
        ),
        ("t WITH (columns = '')".into(), "42602", "it is empty"),
        ("t WITH (exclude_columns = 'm')".into(), "42703", "it has no column m"),
        ("t WITH (columns = 'n')".into(), "42P10", "its key needs the column id"),
        ("t WITH (exclude_columns = 'id')".into(), "42P10", "its key needs the column id"),
        (
            "t WITH (columns = 'id, twice')".into(),
            "42P10",
            "generated column twice needs the column n",
        ),
        (
            "p WITH (exclude_columns = 'day')".into(),
            "42P10",
            "its partitioning needs the column day",
        ),
        ("t, whole WITH (where = 'n > 0')".into(), "42703", r#"column "n" does not exist"#),
        (condition(" "), "22023", "is empty"),
        (condition(&"true OR ".repeat(2000)), "22023", "over 10000 bytes"),
        (condition("n >"), "42601", "syntax error"),
        (condition("n"), "42804", "must be type boolean"),
        (condition("count(*) > 0"), "42803", "aggregate"),
        (condition("at > now()"), "42P17", "not immutable"),
        (condition("at::date = '2020-01-01'"), "42P17", "not immutable"),
        (condition("random() < 0.5"), "42P17", "not immutable"),
        (condition("id IN (SELECT id FROM whole)"), "0A000", "subquery"),
        (condition("xmin::text = '1'"), "0A000", "system column"),
        (condition("t IS NOT NULL"), "0A000", "the whole row"),
        (condition("twice > 0"), "0A000", "generated column twice"),
        (condition("(pair).a > 0"), "0A000", "type public.pair"),
        (condition("n = liar()"), "0A000", "function public.liar()"),
        (condition("nextval('calls') > 0"), "0A000", "sequence public.calls"),
        (condition("true) WITH CHECK (true"), "0A000", "not one expression"),
        (
            condition("true); COMMIT; DROP TABLE public.whole; SELECT (1"),
            "42601",
            "multiple commands",
        ),
    ] {
        let error = rig.console.error(&format!("ADD TABLE {table}")).await;
        assert!(
            error.code().code() == code && error.message().contains(why),
            "{table:.80}: {error:?}"
        );
        assert!(error.hint().is_some(), "{error:?}");
    }
    let body = r#"{"tables": ["t"], "where": "at > now()"}"#;
    rig.freshgate.api().post("tables/add", body).await.assert_refused(400, "not immutable");

    assert_eq!(rig.listed().await, [""; 0]);
    assert_eq!(
        rig.target.value("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await,
        "0"
    );
    let traces = "SELECT is_called, relreplident, (SELECT count(*) FROM pg_policy WHERE polname = 'condition')
        FROM calls, pg_class WHERE relname = 't'";
    assert_eq!(rig.source.value(traces).await, "f|d|0");

    rig.console.run("ADD TABLE whole").await;
    let error = rig.console.error("ADD TABLE IF NOT EXISTS whole WITH (where = 'id > 0')").await;
    assert!(error.message().contains("already synchronized, without a filter"), "{error:?}");
}

#[tokio::test]
async fn an_ordinary_role_needs_only_temporary_tables_for_a_condition() {
    let pair = Pair::start().await;
    let setup = "CREATE ROLE sync LOGIN REPLICATION; GRANT CREATE ON DATABASE app TO sync;
        REVOKE TEMPORARY ON DATABASE app FROM PUBLIC;
        CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t OWNER TO sync; INSERT INTO t VALUES (1), (2)";
    let url = pair.source.url_for("sync", "app");
    let rig = Rig::on(pair, setup, |it| it.source(&url)).await;
    let add = "ADD TABLE t WITH (where = 'id > 1')";
    let error = rig.console.error(add).await;
    assert!(error.hint().unwrap().contains("TEMPORARY"), "{error:?}");
    rig.source.run("GRANT TEMPORARY ON DATABASE app TO sync").await;
    rig.console.run(add).await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("UPDATE t SET id = 8 - id * 4").await;
    rig.assert_holds("t", "SELECT * FROM t WHERE id > 1").await;
}
