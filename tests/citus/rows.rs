//! Loads and changes of rows.

use crate::lab::{ADD_ORDERS, Lab, ORDERS};
use crate::support::Sql;

const CHANGES: [&str; 9] = [
    "INSERT INTO {} VALUES (1, 100, 5, '2020-03-04 05:06+07', E'a\\tb')",
    "UPDATE {} SET total = total + 1",
    "UPDATE {} SET tenant = tenant + 100 WHERE id % 2 = 0",
    "BEGIN; UPDATE {} SET tenant = 50 WHERE id = 5; UPDATE {} SET id = 500, total = 0 WHERE id = 7;
        DELETE FROM {} WHERE id = 9; INSERT INTO {} VALUES (1, 9, 9); COMMIT",
    "DELETE FROM {} WHERE id % 5 = 0",
    "INSERT INTO {} SELECT n % 11, n, n FROM generate_series(1000, 31000) n",
    "UPDATE {} SET total = -total, tenant = tenant + id % 2",
    "BEGIN; TRUNCATE {}; INSERT INTO {} VALUES (3, 3, 3); COMMIT",
    "INSERT INTO {} SELECT n, n, n FROM generate_series(10, 30) n",
];

#[tokio::test]
async fn distributed_reference_and_local_tables_follow_each_kind_of_change() {
    let tables = ["orders", "shared", "local"];
    let lab = Lab::start(&tables.map(|name| ORDERS.replace("orders", name)).join(";")).await;
    lab.console
        .run(&format!("{ADD_ORDERS}; ADD TABLE shared WITH (reference = true); ADD TABLE local"))
        .await;
    lab.freshgate.wait_until_active().await;
    let loaded = lab.loaded_rows().await;
    for change in CHANGES {
        let all = tables.map(|table| change.replace("{}", table)).join(";");
        lab.follow(&[&all], &tables).await;
    }
    assert_eq!(lab.loaded_rows().await, loaded);
    assert_eq!(lab.placement("orders").await, "tenant|4");
    assert_eq!(lab.placement("shared").await, "<none>|1");
    assert_eq!(lab.placement("local").await, "");
    let shown = async |table, column| lab.freshgate.table_column(table, column).await.unwrap();
    assert_eq!(shown("public.orders", "distribute_by").await, "tenant");
    assert_eq!(shown("public.shared", "reference").await, "yes");
    let copies =
        "SELECT result FROM run_command_on_placements('shared', 'SELECT count(*) FROM %s')";
    assert_eq!(lab.target.lines(copies).await, ["22"; 3]);
}

#[tokio::test]
async fn verify_finds_what_differs_on_a_worker_and_a_reload_mends_it() {
    let lab = Lab::with_orders().await;
    lab.assert_verified("orders").await;
    lab.target
        .run("UPDATE orders SET total = 0 WHERE id = 3; DELETE FROM orders WHERE id = 4")
        .await;
    let verdict = lab.console.value("VERIFY TABLE orders").await;
    assert_eq!(verdict, "public.orders|Different|40|2|(3,3) changed, (4,4) missing");
    lab.console.run("RELOAD TABLE orders").await;
    lab.assert_same("orders").await;
    lab.assert_verified("orders").await;
}

#[tokio::test]
async fn values_of_many_types_reach_the_workers_as_they_are() {
    let lab = Lab::start(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN code AS varchar(5) CHECK (VALUE <> '');
        CREATE TYPE spot AS (x float8, m mood);
        CREATE TABLE t (k code PRIMARY KEY, m mood, ms mood[], s spot, d date, i interval, f float8, b bytea,
            cash money, j jsonb, c char(4), n numeric(6, 2), twice numeric GENERATED ALWAYS AS (n * 2) STORED);
        CREATE TABLE r (LIKE t INCLUDING ALL)",
    )
    .await;
    lab.console
        .run("ADD TABLE t WITH (distribute_by = 'k'); ADD TABLE r WITH (reference = true)")
        .await;
    lab.freshgate.wait_until_active().await;
    for table in ["t", "r"] {
        let changes = [
            r"INSERT INTO {} SELECT n, 'sad', '{glad,NULL}', (0.1 + 0.2, 'glad')::spot, '2020-03-04', '-1 day +2 hours',
                1 / 3.0, '\x00ff', 1234.5, '[1]', 'a', n FROM generate_series(1, 9) n",
            "UPDATE {} SET d = d + 1, m = 'glad', n = n + 1",
            "UPDATE {} SET k = k || 'x' WHERE n > 5",
            "DELETE FROM {} WHERE n = 3",
        ];
        for change in changes {
            lab.source.run(&change.replacen("{}", table, 1)).await;
            // Citus reads rows with arrays of enums as text, which a worker prints in its own styles.
            lab.assert_same_answer(&format!("SELECT k, m, ms, s FROM {table}")).await;
            lab.assert_same_answer(&format!(
                "SELECT d, i, f, b, cash, j, c, n, twice FROM {table}"
            ))
            .await;
        }
    }
    lab.assert_verified("t, r").await;
}

#[tokio::test]
async fn a_history_a_filter_and_a_full_refresh_work_with_distribution() {
    let lab = Lab::start(&format!(
        "{ORDERS}; {}; CREATE TABLE bag (k int NOT NULL); INSERT INTO bag SELECT generate_series(1, 9) % 3",
        ORDERS.replace("orders", "few")
    ))
    .await;
    for options in [
        "orders WITH (distribute_by = 'tenant', history = 'public.changes')",
        "few WITH (distribute_by = 'tenant', where = 'total > 20', exclude_columns = 'note')",
        "bag WITH (distribute_by = 'k', refresh = 'full')",
    ] {
        lab.console.run(&format!("ADD TABLE {options}")).await;
    }
    lab.freshgate.wait_until_active().await;
    let changes = ["UPDATE orders SET tenant = 9 WHERE id = 2", "INSERT INTO bag VALUES (1), (7)"];
    lab.follow(&changes, &["orders", "bag"]).await;
    let change = "SELECT _op, _before_tenant, tenant, length(note) FROM changes WHERE _op <> 'I'";
    assert_eq!(lab.reader.value(change).await, "U|2|9|6000");
    lab.source.run("UPDATE few SET total = 41 - total, tenant = id").await;
    lab.assert_same_answer("SELECT tenant, id, total FROM few WHERE total > 20").await;
    assert_eq!(lab.reader.value("SELECT count(*) FROM few").await, "20");
}

#[tokio::test]
async fn partitions_are_distributed_beside_their_parent_however_they_come() {
    let lab = Lab::start(
        "CREATE TABLE p (tenant int, day int, v text, PRIMARY KEY (tenant, day)) PARTITION BY RANGE (day);
        CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (10);
        CREATE TABLE p2 (LIKE p INCLUDING ALL);
        INSERT INTO p SELECT n, n, n FROM generate_series(0, 9) n; INSERT INTO p2 VALUES (1, 21), (2, 22)",
    )
    .await;
    lab.console.run("ADD TABLE p WITH (distribute_by = 'tenant'); ADD TABLE p2").await;
    let changes = [
        "UPDATE p SET v = 'a'",
        "CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (1, 11)",
        "UPDATE p SET day = day + 10, tenant = tenant + 1 WHERE day BETWEEN 3 AND 6",
        "ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (20) TO (30)",
        "ALTER TABLE p ADD w int DEFAULT 3; UPDATE p SET v = 'b'",
        "ALTER TABLE p ALTER tenant TYPE bigint; UPDATE p SET v = 'c'",
        "ALTER TABLE p DETACH PARTITION p1; UPDATE p SET v = 'd'",
        "DROP TABLE p0; UPDATE p SET v = 'e'",
    ];
    lab.follow(&changes, &["p", "p2"]).await;
    for table in ["p", "p1", "p2"] {
        assert_eq!(lab.placement(table).await, "tenant|4", "{table}");
    }
}
