//! `freshgate uninstall`.

use super::{assert_says, invoke, pair_with_table, serve};
use crate::support::{Cluster, Sql};

/// Every object with our name in its own, or in its schema's.
async fn traces(server: &Cluster) -> Vec<String> {
    let sql = "SELECT * FROM (
            SELECT slot_name FROM pg_replication_slots
            UNION SELECT pubname FROM pg_publication
            UNION SELECT evtname FROM pg_event_trigger
            UNION SELECT nspname FROM pg_namespace
            UNION SELECT proname FROM pg_proc
            UNION SELECT (schemaname || '.' || tablename)::name FROM pg_tables
        ) objects (name) WHERE name ~ 'freshgate' ORDER BY 1";
    server.connect().await.lines(sql).await
}

#[tokio::test]
async fn it_leaves_only_the_users_tables_and_a_new_start_works() {
    let pair = pair_with_table().await;
    pair.source.psql("INSERT INTO t VALUES (1, 'kept')").await.success();
    let mut freshgate = serve(&pair).await;
    let (source, target) = (pair.source.url(), pair.target.url());
    let uninstall = async || invoke("uninstall", &source, &target, "").await;
    assert_says(&uninstall().await.failure(), &["another Freshgate", "Stop"]);

    freshgate.kill().await;
    let elsewhere = pair.source.url_for("postgres", "postgres");
    let refusal = invoke("uninstall", &elsewhere, &target, "").await.failure();
    assert_says(&refusal, &["--source is not the database"]);
    assert!(!traces(&pair.source).await.is_empty() && !traces(&pair.target).await.is_empty());

    assert_says(&uninstall().await.success(), &["Removed"]);
    assert_eq!((traces(&pair.source).await, traces(&pair.target).await), (vec![], vec![]));
    assert_eq!(pair.target.psql("TABLE t").await.success(), "1|kept\n");
    assert_says(&uninstall().await.success(), &["not installed"]);

    freshgate.start_again().await;
    freshgate.console().await.run("ADD TABLE t WITH (overwrite = true)").await;
    freshgate.wait_until_active().await;
}

#[tokio::test]
async fn it_spares_another_instance_and_a_users_table_in_our_schema() {
    let pair = pair_with_table().await;
    pair.target.psql("CREATE DATABASE second").await.success();
    let second = pair.freshgate().target(&pair.target.url_for("postgres", "second"));
    let second = second.tables("t").start().await;
    serve(&pair).await.stop().await;
    pair.target.psql("CREATE TABLE freshgate.sync_notes ()").await.success();

    invoke("uninstall", &pair.source.url(), &pair.target.url(), "").await.success();
    assert_eq!(traces(&pair.target).await, ["freshgate", "freshgate.sync_notes"]);
    pair.source.psql("INSERT INTO t VALUES (1)").await.success();
    let reader = crate::support::connect(&second.url_for("postgres", "second")).await;
    assert_eq!(reader.value("/* waitfordata=60 */ SELECT id FROM t").await, "1");
}
