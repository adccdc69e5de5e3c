//! The analysis as a client meets it: through the proxy, with one table kept behind.

use crate::support::{Pair, Sql};

#[tokio::test]
async fn only_statements_that_may_read_the_lagging_table_time_out() {
    let pair = Pair::start().await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)").await;
    let freshgate = pair.freshgate().tables("public.*").start().await;
    freshgate.wait_until_active().await;
    let patient = freshgate.waiting_client(30).await;
    patient
        .run(
            "CREATE VIEW over_t AS TABLE t; CREATE VIEW moving AS TABLE u;
             CREATE FUNCTION reads_t() RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM t);
             CREATE FUNCTION changing() RETURNS int LANGUAGE sql AS 'TABLE u';
             CREATE FUNCTION one() RETURNS int RETURN 1;
             CREATE SCHEMA other CREATE TABLE t (id int)",
        )
        .await;
    target.run("BEGIN; LOCK t IN EXCLUSIVE MODE").await;
    source.run("INSERT INTO t VALUES (1)").await;
    source.run("INSERT INTO u VALUES (2)").await;

    for statement in
        ["TABLE moving", "WITH t AS (TABLE u) TABLE t", "SELECT changing()", "SELECT 1 + one()"]
    {
        assert_eq!(patient.value(statement).await, "2", "{statement}");
    }
    patient
        .run("CREATE OR REPLACE FUNCTION changing() RETURNS int LANGUAGE sql AS 'TABLE t'")
        .await;
    patient.run("SET search_path = other, public").await;
    assert_eq!(patient.value("SELECT count(*) FROM t").await, "0");
    patient.run("CREATE OR REPLACE VIEW public.moving AS TABLE public.t").await;

    let hasty = freshgate.waiting_client(0.2).await;
    for statement in [
        "TABLE moving",
        "SELECT * FROM u WHERE EXISTS (TABLE t)",
        "WITH t AS (SELECT * FROM t) SELECT * FROM t",
        "SELECT * FROM u, over_t",
        "PREPARE q AS TABLE t; EXECUTE q",
        "SELECT reads_t()",
        "SELECT changing()",
        "SELECT query_to_xml('TABLE u', true, true, '')",
    ] {
        assert_eq!(hasty.error(statement).await.code().code(), "57W01", "{statement}");
    }
    let fallbacks = |reason| format!("freshgate_wait_for_all_total{{reason=\"{reason}\"}}");
    assert_eq!(freshgate.metric(&fallbacks("function")).await, 1.0);
    assert_eq!(freshgate.metric(&fallbacks("unparsed")).await, 0.0);

    target.run("ROLLBACK").await;
    assert_eq!(patient.value("TABLE moving").await, "1");
}

#[tokio::test]
async fn a_portal_that_can_pause_does_not_rely_on_the_search_path_for_its_functions() {
    let pair = Pair::start().await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    let freshgate = pair.freshgate().tables("public.*").start().await;
    freshgate.wait_until_active().await;
    target
        .run(
            "CREATE SCHEMA other CREATE TABLE t (id int);
             CREATE FUNCTION other.f() RETURNS SETOF int LANGUAGE sql AS 'TABLE t'",
        )
        .await;
    target.run("BEGIN; LOCK t IN EXCLUSIVE MODE").await;
    source.run("INSERT INTO t VALUES (1)").await;

    let mut client = freshgate.waiting_client(0.5).await;
    client.run("SET search_path = other").await;
    let call = client.prepare("SELECT f()").await.unwrap();
    assert_eq!(client.query(&call, &[]).await.unwrap().len(), 0);
    let transaction = client.transaction().await.unwrap();
    let refusal = transaction.bind(&call, &[]).await.err().expect("it waits for public.t");
    assert_eq!(refusal.code().unwrap().code(), "57W01");
}

#[tokio::test]
async fn foreign_tables_and_operator_classes_hide_no_read() {
    let pair = Pair::start().await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    source.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    let freshgate = pair.freshgate().tables("public.*").start().await;
    freshgate.wait_until_active().await;
    let server = format!(
        "FOREIGN DATA WRAPPER postgres_fdw OPTIONS (sslmode 'disable', host '127.0.0.1', port '{}'",
        pair.target.port()
    );
    target
        .run(&format!(
            "CREATE EXTENSION postgres_fdw; CREATE EXTENSION dblink;
             CREATE SERVER here {server}, dbname 'app');
             CREATE SERVER elsewhere {server}, dbname 'postgres');
             CREATE USER MAPPING FOR PUBLIC SERVER here OPTIONS (user 'postgres');
             CREATE USER MAPPING FOR PUBLIC SERVER elsewhere OPTIONS (user 'postgres');
             CREATE FOREIGN TABLE back (id int) SERVER here OPTIONS (table_name 't');
             CREATE FOREIGN TABLE away (amname name) SERVER elsewhere
               OPTIONS (schema_name 'pg_catalog', table_name 'pg_am');
             CREATE TABLE parent (id int); ALTER FOREIGN TABLE back INHERIT parent;
             CREATE TYPE rank AS (id int); CREATE TABLE ranked (r rank);
             CREATE FUNCTION compare(a rank, b rank) RETURNS int LANGUAGE sql STABLE
               RETURN btint4cmp(a.id, b.id) * (SELECT max(id) FROM t);
             CREATE FUNCTION less(a rank, b rank) RETURNS bool IMMUTABLE RETURN a.id < b.id;
             CREATE FUNCTION same(a rank, b rank) RETURNS bool IMMUTABLE RETURN a.id = b.id;
             CREATE OPERATOR <<< (leftarg = rank, rightarg = rank, function = less);
             CREATE OPERATOR === (leftarg = rank, rightarg = rank, function = same);
             CREATE OPERATOR CLASS by_t DEFAULT FOR TYPE rank USING btree
               AS OPERATOR 1 <<<, OPERATOR 3 ===, FUNCTION 1 compare(rank, rank)"
        ))
        .await;
    target.run("BEGIN; LOCK t IN EXCLUSIVE MODE").await;
    source.run("INSERT INTO t VALUES (1)").await;

    let hasty = freshgate.waiting_client(0.05).await;
    let mut stale = Vec::new();
    for statement in [
        "TABLE back",
        "TABLE parent",
        "SELECT * FROM dblink('here', 'TABLE t') AS t (id int)",
        "SELECT * FROM ranked ORDER BY r",
    ] {
        match hasty.batch_execute(statement).await {
            Ok(()) => stale.push(statement),
            Err(error) => {
                assert_eq!(error.code().unwrap().code(), "57W01", "{statement}: {error:?}")
            }
        }
    }
    assert_eq!(stale, [""; 0]);
    hasty.run("TABLE away; SELECT * FROM ONLY parent ORDER BY id").await;
}
