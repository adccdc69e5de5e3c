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
             CREATE SCHEMA other CREATE TABLE t (id int)",
        )
        .await;
    target.run("BEGIN; LOCK t IN EXCLUSIVE MODE").await;
    source.run("INSERT INTO t VALUES (1)").await;
    source.run("INSERT INTO u VALUES (2)").await;

    for statement in ["TABLE moving", "WITH t AS (TABLE u) TABLE t", "SELECT max(id) FROM u"] {
        assert_eq!(patient.value(statement).await, "2", "{statement}");
    }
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
    ] {
        assert_eq!(hasty.error(statement).await.code().code(), "57W01", "{statement}");
    }
    let fallbacks = |reason| format!("freshgate_wait_for_all_total{{reason=\"{reason}\"}}");
    assert_eq!(freshgate.metric(&fallbacks("function")).await, 1.0);
    assert_eq!(freshgate.metric(&fallbacks("unparsed")).await, 0.0);

    target.run("ROLLBACK").await;
    assert_eq!(patient.value("TABLE moving").await, "1");
}
