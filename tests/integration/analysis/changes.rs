//! The catalog changes, goes away and comes back.

use std::time::Duration;

use super::oracle::Oracle;
use crate::support::{Sql, eventually};

/// The promise is about time itself, so here the test has to let it pass.
const PROMISED_DELAY: Duration = Duration::from_secs(1);

const OUR_BACKEND: &str = "FROM pg_stat_activity WHERE application_name = 'freshgate catalog'";

#[tokio::test]
async fn ddl_that_we_are_told_of_counts_at_once() {
    let Oracle { client, analyzer, .. } = &Oracle::start().await;
    client.run("CREATE VIEW moving AS SELECT id FROM t").await;
    for table in ["u", "w", "t"] {
        let still_holds = analyzer.watch("TABLE moving").await;
        client.run(&format!("CREATE OR REPLACE VIEW moving AS SELECT id FROM {table}")).await;
        analyzer.invalidate();
        assert!(!still_holds());
        assert_eq!(analyzer.waits("TABLE moving").await, table);
    }
}

#[tokio::test]
async fn other_ddl_counts_within_a_second() {
    let Oracle { client, analyzer, .. } = &Oracle::start().await;
    client.run("CREATE VIEW moving AS SELECT id FROM t").await;
    assert_eq!(analyzer.waits("TABLE moving").await, "t");
    assert_eq!(analyzer.waits("SELECT twice(id) FROM u").await, "u");
    let still_holds = analyzer.watch("TABLE moving").await;

    client.run("CREATE OR REPLACE VIEW moving AS SELECT id FROM w").await;
    client.run("CREATE OR REPLACE FUNCTION twice(int) RETURNS int RETURN reads_t()").await;
    tokio::time::sleep(PROMISED_DELAY).await;
    assert!(!still_holds());
    assert_eq!(analyzer.waits("TABLE moving").await, "w");
    assert_eq!(analyzer.waits("SELECT twice(id) FROM u").await, "t u");
}

#[tokio::test]
async fn an_idle_catalog_asks_nothing() {
    let Oracle { cluster, analyzer, .. } = &Oracle::start().await;
    let admin = cluster.connect().await;
    assert_eq!(analyzer.waits("TABLE t").await, "t");
    let last_query = format!("SELECT query_start {OUR_BACKEND}");
    let before = admin.value(&last_query).await;
    tokio::time::sleep(2 * PROMISED_DELAY).await;
    assert_eq!(admin.value(&last_query).await, before);
}

#[tokio::test]
async fn a_registered_table_counts_before_it_exists_and_after_a_rename() {
    let mut oracle = Oracle::start().await;
    assert_eq!(oracle.analyzer.waits("TABLE coming").await, "all: unresolved_name");
    oracle.analyzer.register([("public".into(), "coming".into(), 0)]);
    oracle.client.run("ALTER TABLE u RENAME TO renamed").await;
    for _with_and_without_path in 0..2 {
        assert_eq!(oracle.analyzer.waits("TABLE coming").await, "coming");
        assert_eq!(oracle.analyzer.waits("TABLE public.coming").await, "coming");
        assert_eq!(oracle.analyzer.waits("TABLE renamed").await, "u");
        oracle.share_search_path().await;
    }
}

#[tokio::test]
async fn locks_on_users_tables_do_not_block_the_analysis() {
    let Oracle { client, analyzer, .. } = &Oracle::start().await;
    client.run("BEGIN; LOCK over_view, guarded, p, local_triggered").await;
    assert_eq!(analyzer.waits("SELECT FROM over_view, guarded, p2").await, "guarded p2 p21 t u");
    assert_eq!(analyzer.waits("DELETE FROM local_triggered").await, "nothing");
    assert_eq!(analyzer.waits("SELECT atomic_reads()").await, "p p1 p2 p21 t u");
}

#[tokio::test]
async fn a_blocked_catalog_means_all_tables_until_it_is_free() {
    let Oracle { cluster, analyzer, .. } =
        &Oracle::start_with("lookup_timeout_milliseconds = 300").await;
    let answers = async || analyzer.waits("TABLE over_t").await == "t";
    eventually("the catalog answers", answers).await;
    let admin = cluster.connect().await;
    admin.run("BEGIN; LOCK pg_policy").await;
    analyzer.invalidate();
    assert_eq!(analyzer.waits("TABLE over_t").await, "all: catalog_unavailable");
    admin.run("ROLLBACK").await;
    eventually("the catalog answers again", answers).await;
}

#[tokio::test]
async fn a_lost_target_means_all_tables_until_it_is_back() {
    let mut oracle = Oracle::start().await;
    assert_eq!(oracle.analyzer.waits("TABLE t").await, "t");
    oracle.cluster.stop().await;
    assert_eq!(oracle.analyzer.waits("TABLE u").await, "all: catalog_unavailable");
    oracle.cluster.start_again().await;
    eventually("the catalog answers", async || oracle.analyzer.waits("TABLE u").await == "u").await;
}

#[tokio::test]
async fn a_connection_that_was_closed_while_idle_costs_no_fallback() {
    let Oracle { cluster, analyzer, .. } = &Oracle::start().await;
    assert_eq!(analyzer.waits("TABLE t").await, "t");
    let terminate = format!("SELECT pg_terminate_backend(pid, 60000) {OUR_BACKEND}");
    assert_eq!(cluster.connect().await.value(&terminate).await, "t");
    assert_eq!(analyzer.waits("TABLE u").await, "u");
}
