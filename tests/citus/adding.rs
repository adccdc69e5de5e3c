//! Which tables are distributed, and how; and what is refused.

use crate::lab::{ADD_ORDERS, Lab, ORDERS};
use crate::support::{Sql, eventually};

#[tokio::test]
async fn tables_with_the_same_kind_of_column_are_joined_on_the_workers() {
    let lab = Lab::start(&format!(
        "{ORDERS}; CREATE TABLE tenants (id int PRIMARY KEY); INSERT INTO tenants VALUES (1), (2)"
    ))
    .await;
    lab.console.run(&format!("{ADD_ORDERS}; ADD TABLE tenants WITH (distribute_by = 'id')")).await;
    lab.assert_same_answer(
        "SELECT t.id, sum(total) FROM orders JOIN tenants t ON t.id = tenant GROUP BY 1",
    )
    .await;
    assert_eq!(
        lab.target.value("SELECT count(DISTINCT colocation_id) FROM citus_tables").await,
        "1"
    );
}

#[tokio::test]
async fn tables_that_a_user_has_distributed_work_as_they_are() {
    let tables =
        "CREATE TABLE kinds (id int PRIMARY KEY); CREATE TABLE lone (id int PRIMARY KEY, v int);
        CREATE TABLE things (id int PRIMARY KEY, kind int REFERENCES kinds ON DELETE CASCADE)";
    let lab =
        Lab::start(&format!("{tables}; CREATE TABLE later (id int PRIMARY KEY, v int)")).await;
    for statement in [
        tables,
        "SELECT create_reference_table('kinds')",
        "SELECT create_distributed_table('things', 'id', shard_count => 7)",
        "SELECT create_distributed_table('lone', NULL)",
        "ALTER TABLE things ADD mine text DEFAULT 'mine'",
    ] {
        lab.target.run(statement).await;
    }
    let other = lab.console.error("ADD TABLE things WITH (reference = true)").await;
    assert!(
        other.message().contains("is distributed by id, and not a reference table"),
        "{other:?}"
    );
    lab.console.run("ADD TABLE public.*").await;
    lab.freshgate.wait_until_active().await;
    lab.target
        .run(
            "SET citus.enable_unsafe_triggers = on; SELECT create_distributed_table('later', 'id')",
        )
        .await;
    let shown = async || lab.freshgate.table_column("public.later", "distribute_by").await.unwrap();
    eventually("it is known to be distributed", async || shown().await == "id").await;
    for change in [
        "INSERT INTO kinds VALUES (1), (2); INSERT INTO things SELECT n, n % 2 + 1 FROM generate_series(1, 20) n;
            INSERT INTO lone VALUES (1), (2); INSERT INTO later VALUES (1), (2)",
        "UPDATE things SET id = id + 100; UPDATE lone SET v = 1; UPDATE later SET v = 1",
        "DELETE FROM kinds WHERE id = 1; DELETE FROM lone WHERE id = 1",
    ] {
        lab.follow(&[change], &["kinds", "lone", "later"]).await;
        lab.assert_same_answer("SELECT id, kind FROM things").await;
    }
    assert_eq!(lab.target.value("SELECT count(*) FROM things WHERE mine = 'mine'").await, "10");
    assert_eq!(lab.placement("things").await, "id|7");
}

#[tokio::test]
async fn what_cannot_be_distributed_is_refused_with_its_reason_and_leaves_nothing() {
    let lab = Lab::start(
        "CREATE TABLE t (id int PRIMARY KEY, tenant int NOT NULL); CREATE TABLE loose (id int);
        CREATE TABLE base (id int PRIMARY KEY); CREATE TABLE derived (PRIMARY KEY (id)) INHERITS (base);
        CREATE TABLE top (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE middle PARTITION OF top DEFAULT PARTITION BY RANGE (id);
        CREATE TABLE oids (id int PRIMARY KEY, c regclass);
        CREATE TYPE span AS RANGE (subtype = float8); CREATE TABLE spans (id int PRIMARY KEY, s span)",
    )
    .await;
    lab.console.run("CREATE REPLICATION SET own WITH (origin = 'none')").await;
    for (command, reason) in [
        ("t WITH (distribute_by = 'tenant')", "its key (id) lacks the distribution column tenant"),
        ("t WITH (distribute_by = 'nope')", "no ordinary column nope"),
        ("t WITH (reference = true, history = 'public.h', image = 'after')", "with both images"),
        ("t TO own WITH (reference = true)", "origin = 'none'"),
        ("loose WITH (distribute_by = 'id', key = 'id')", "keeps unique at each change"),
        ("base WITH (distribute_by = 'id')", "inheritance children"),
        ("loose WITH (distribute_by = 'id', refresh = 'full')", "column id may be NULL"),
        ("top WITH (distribute_by = 'id')", "public.middle has partitions itself"),
        ("oids WITH (reference = true)", "column c has OIDs"),
        ("spans WITH (distribute_by = 'id')", "Citus has refused it"),
    ] {
        let error = lab.console.error(&format!("ADD TABLE {command}")).await;
        assert!(error.message().contains(reason) && error.hint().is_some(), "{error:?}");
    }
    assert_eq!(
        lab.target.value("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await,
        "0"
    );

    lab.source.run("CREATE UNIQUE INDEX ON t (tenant, id); INSERT INTO t VALUES (1, 1)").await;
    lab.console.run("ADD TABLE t WITH (distribute_by = 'tenant', key = 'tenant, id')").await;
    lab.follow(&["INSERT INTO t VALUES (2, 1)", "UPDATE t SET tenant = id + 5"], &["t"]).await;
}

#[tokio::test]
async fn writes_to_a_distributed_table_are_refused_until_it_is_removed() {
    let lab = Lab::start_with(ORDERS, |it| it.flag("--writes", "refuse")).await;
    lab.console.run(ADD_ORDERS).await;
    lab.follow(&["UPDATE orders SET total = 0", "DELETE FROM orders WHERE id = 1"], &["orders"])
        .await;
    for write in [
        "INSERT INTO orders VALUES (1, 99, 1)",
        "UPDATE orders SET total = 1",
        "DELETE FROM orders",
        "TRUNCATE orders",
    ] {
        let error = lab.target.error(write).await;
        assert_eq!(error.code().code(), "25006", "{error:?}");
        assert!(error.message().contains(write.split(' ').next().unwrap()), "{error:?}");
    }
    // Shards that Citus has copied have more of our triggers.
    lab.target
        .run(&format!(
            "SELECT citus_drain_node('127.0.0.1', {}, 'block_writes')",
            lab.tripwire.port
        ))
        .await;
    lab.follow(&["ALTER TABLE orders ALTER note TYPE int USING 1"], &["orders"]).await;
    lab.console.run("REMOVE TABLE orders").await;
    eventually("it may be written", async || {
        lab.target.batch_execute("DELETE FROM orders").await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_table_that_citus_makes_anew_for_a_user_is_followed_as_it_is_then() {
    let lab = Lab::start(&format!("{ORDERS}; CREATE TABLE tenants (id int PRIMARY KEY)")).await;
    lab.source.run("INSERT INTO tenants SELECT generate_series(0, 7)").await;
    lab.console.run(&format!("{ADD_ORDERS}; ADD TABLE tenants WITH (reference = true)")).await;
    lab.freshgate.wait_until_active().await;
    lab.target.run("SET citus.enable_unsafe_triggers = on").await;
    for (change, column) in [
        (
            "SELECT alter_distributed_table('orders', distribution_column => 'id', shard_count => 3)",
            "id",
        ),
        ("SELECT undistribute_table('orders')", ""),
        ("ALTER TABLE orders ADD FOREIGN KEY (tenant) REFERENCES tenants", ""),
    ] {
        let loaded = lab.loaded_rows().await;
        lab.target.run(change).await;
        eventually("it is reloaded", async || lab.loaded_rows().await > loaded).await;
        lab.follow(&["UPDATE orders SET id = id + 100, total = total + 1"], &["orders"]).await;
        assert_eq!(
            lab.freshgate.table_column("public.orders", "distribute_by").await.unwrap(),
            column
        );
    }
}

#[tokio::test]
async fn the_dashboard_offers_the_distribution() {
    let lab = Lab::start(&format!("{ORDERS}; CREATE TABLE regions (id int PRIMARY KEY)")).await;
    crate::support::browse("distribution", &lab.pair, &lab.freshgate, &[]).await;
}
