//! DDL of the source, on distributed tables.

use crate::lab::Lab;
use crate::support::Sql;

#[tokio::test]
async fn ordinary_changes_are_followed_without_a_reload() {
    let lab = Lab::with_orders().await;
    let loaded = lab.loaded_rows().await;
    let changes = [
        "ALTER TABLE orders ADD day date DEFAULT '2020-03-04'; UPDATE orders SET total = 1 WHERE id = 1",
        "CREATE TYPE mood AS ENUM ('sad'); UPDATE orders SET total = 2; ALTER TABLE orders ADD m mood",
        "ALTER TYPE mood ADD VALUE 'glad'",
        "UPDATE orders SET m = 'glad'",
        "ALTER TABLE orders ALTER total TYPE bigint; UPDATE orders SET total = 5000000000",
        "ALTER TABLE orders RENAME tenant TO shop; UPDATE orders SET shop = shop + 1",
        "ALTER TABLE orders DROP note, ALTER day SET NOT NULL; CREATE INDEX ON orders (day)",
        "CREATE UNIQUE INDEX by_id ON orders (id); UPDATE orders SET id = id + 100",
        "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, shop); UPDATE orders SET total = 3",
    ];
    lab.follow(&changes, &["orders"]).await;
    lab.follow(
        &["CREATE SCHEMA s; ALTER TABLE orders SET SCHEMA s; DELETE FROM s.orders WHERE id = 101"],
        &[],
    )
    .await;
    lab.assert_same_answer("SELECT count(*) FROM s.orders").await;
    assert_eq!(lab.loaded_rows().await, loaded);
    assert_eq!(lab.placement("s.orders").await, "shop|4");
    let by_id = "SELECT indisunique FROM pg_index WHERE indexrelid = 's.by_id'::regclass";
    assert_eq!(lab.target.value(by_id).await, "f");
}

#[tokio::test]
async fn rewrites_and_a_wider_distribution_column_reload_the_table_on_the_workers() {
    let lab = Lab::with_orders().await;
    lab.target.run("CREATE ROLE analyst LOGIN; GRANT SELECT ON orders TO analyst").await;
    let changes = [
        "ALTER TABLE orders ALTER total TYPE text USING total || '!'",
        "ALTER TABLE orders ADD luck float8 DEFAULT random()",
        "ALTER TABLE orders ALTER tenant TYPE bigint",
        "UPDATE orders SET tenant = tenant + 5000000000",
        "ALTER TABLE orders ALTER tenant TYPE varchar(10)",
        "ALTER TABLE orders ALTER tenant TYPE varchar(20); UPDATE orders SET tenant = tenant || 'x'",
        "ALTER TABLE orders ADD shop text, ADD twice int GENERATED ALWAYS AS (id * 2) STORED; UPDATE orders SET shop = tenant",
        "ALTER TABLE orders DROP tenant; ALTER TABLE orders RENAME shop TO tenant; ALTER TABLE orders ADD PRIMARY KEY (tenant, id)",
        "ALTER TABLE orders ALTER twice SET EXPRESSION AS (id * 3)",
        "ALTER TABLE orders ALTER twice DROP EXPRESSION; UPDATE orders SET twice = 0",
    ];
    lab.follow(&changes, &["orders"]).await;
    assert_eq!(lab.placement("orders").await, "tenant|4");
    assert_eq!(lab.target.value("SET ROLE analyst; SELECT count(*) FROM orders").await, "40");
    let left_behind =
        "SELECT count(*) FROM pg_dist_partition WHERE logicalrelid <> 'orders'::regclass";
    assert_eq!(lab.target.value(left_behind).await, "0");
}

#[tokio::test]
async fn a_key_that_loses_the_distribution_column_is_an_error_until_it_is_back() {
    let lab = Lab::with_orders().await;
    let rekey =
        |key| format!("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY ({key})");
    lab.source.run(&format!("{}; UPDATE orders SET tenant = 1", rekey("id"))).await;
    let cause = lab.error_of("public.orders").await;
    assert!(cause.contains("its key (id) lacks the distribution column tenant"), "{cause}");
    lab.assert_refused("orders", "55W02").await;
    lab.source.run(&rekey("tenant, id")).await;
    lab.console.run("RELOAD TABLE orders").await;
    lab.follow(&["UPDATE orders SET tenant = id"], &["orders"]).await;
}

#[tokio::test]
async fn a_table_that_is_made_again_or_removed_leaves_no_shards_behind() {
    let lab = Lab::start_with(crate::lab::ORDERS, |it| it.tables("public.other*")).await;
    lab.source.run("ALTER TABLE orders RENAME TO others").await;
    lab.freshgate.wait_for_state("public.others", "Active").await;
    lab.console.run("REMOVE TABLE others WITH (drop_target = true)").await;
    lab.console.run("ADD TABLE others WITH (distribute_by = 'tenant')").await;
    lab.freshgate.wait_for_state("public.others", "Active").await;
    let again = "DROP TABLE others; CREATE TABLE others (v text, tenant int PRIMARY KEY); INSERT INTO others VALUES (1, 1)";
    lab.follow(&[again, "INSERT INTO others VALUES (2, 2)"], &["others"]).await;
    lab.follow(
        &["CREATE TABLE others_new (tenant int PRIMARY KEY); INSERT INTO others_new VALUES (3)"],
        &["others_new"],
    )
    .await;
    let swap = "DROP TABLE others; ALTER TABLE others_new RENAME TO others";
    lab.follow(&[swap, "INSERT INTO others VALUES (4)"], &["others"]).await;
    assert_eq!(lab.placement("others").await, "tenant|4");
    lab.console.run("REMOVE TABLE others WITH (drop_target = true)").await;
    for worker in &lab.workers {
        let tables = "SET citus.override_table_visibility = off; SELECT count(*) FROM pg_class WHERE relname ^@ 'others'";
        assert_eq!(worker.connect().await.value(tables).await, "0");
    }
}
