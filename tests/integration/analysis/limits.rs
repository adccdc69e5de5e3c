//! Large statements and large catalogs.

use freshgate::testing::Analyzer;

use super::oracle::{Oracle, register_tables};
use crate::support::{Cluster, Sql, eventually};

#[tokio::test]
async fn huge_and_deep_statements_wait_for_all_tables() {
    let oracle = Oracle::start().await;
    let columns: Vec<_> = (0..3000).map(|number| format!("t.c{number}")).collect();
    for statement in [
        format!("SELECT {} FROM t", columns.join(" + ")),
        format!("SELECT * FROM t WHERE {} true", "id = 1 OR ".repeat(50_000)),
        format!("SELECT * FROM {} t {}", "(".repeat(300), "JOIN u ON true)".repeat(300)),
        format!("SELECT {}1{} FROM t", "(".repeat(100_000), ")".repeat(100_000)),
    ] {
        assert_eq!(oracle.analyzer.waits(statement).await, "all: too_complex");
    }
}

#[tokio::test]
async fn literals_do_not_make_a_statement_huge() {
    let oracle = Oracle::start().await;
    let parameters: Vec<_> = (1..=65_535).map(|number| format!("${number}")).collect();
    for statement in [
        format!("SELECT * FROM t WHERE id IN ({})", parameters.join(", ")),
        format!("SELECT * FROM t WHERE id = ANY (ARRAY[{}::int])", parameters.join("::int, ")),
        format!(
            "SELECT * FROM t, (VALUES {} (0, 0)) x",
            "(-1, NULL), (1, ''::date),".repeat(25_000)
        ),
        format!("SELECT * FROM t WHERE s = '{}'", "x".repeat(10 << 20)),
        format!(
            "SELECT * FROM t, (VALUES {} (0, '', now())) x",
            "(1, NULL, now()),".repeat(50_000)
        ),
    ] {
        assert_eq!(oracle.analyzer.waits(statement).await, "t");
    }
}

/// Counts rows and not time: a look-up that scanned would fetch thousands.
#[tokio::test]
async fn a_lookup_reads_a_few_rows_however_many_tables_there_are() {
    let cluster = Cluster::builder().setting("autovacuum", "off").start().await;
    let client = cluster.connect().await;
    client
        .run(
            "DO $$ BEGIN FOR n IN 1..2000 LOOP
                 EXECUTE format('CREATE TABLE t%s (id int DEFAULT 1 CHECK (id > 0))', n);
                 COMMIT;
             END LOOP; END $$",
        )
        .await;
    client.run("CREATE VIEW v AS SELECT abs(id) FROM t7").await;
    let rows_read = async || {
        client.run("SELECT pg_stat_force_next_flush()").await;
        let total = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_sys_tables
            WHERE relname IN ('pg_class', 'pg_type', 'pg_attrdef', 'pg_constraint', 'pg_depend')";
        client.value(total).await.parse::<u64>().unwrap()
    };
    // Reading the statistics reads the catalog too.
    let mut analyzer = Analyzer::start(&cluster.url(), "lookup_timeout_milliseconds = 60000");
    register_tables(&mut analyzer, &client).await;
    rows_read().await;
    let (first, second) = (rows_read().await, rows_read().await);

    for _ in 0..50 {
        analyzer.invalidate();
        assert_eq!(
            analyzer.waits("INSERT INTO t1 SELECT count(*) FROM v, public.t9").await,
            "t7 t9"
        );
    }
    // A backend reports its counts when it ends.
    drop(analyzer);
    let backends =
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'freshgate catalog'";
    eventually("the backend ends", async || client.value(backends).await == "0").await;
    let per_lookup = (rows_read().await - second).saturating_sub(second - first) / 50;
    assert!((1..500).contains(&per_lookup), "{per_lookup} rows for each look-up");
}
