//! `--schema full`, and the routed port.

use crate::lab::{ADD_ORDERS, Lab, ORDERS};
use crate::support::{Sql, connect, eventually};

#[tokio::test]
async fn views_functions_and_grants_follow_over_distributed_tables() {
    let setup = format!(
        "{ORDERS}; CREATE ROLE shop; CREATE ROLE analyst LOGIN; ALTER TABLE orders OWNER TO shop;
        CREATE FUNCTION twice(n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2 * n; END';
        CREATE VIEW sums AS SELECT tenant, sum(twice(total)) FROM orders GROUP BY 1;
        CREATE MATERIALIZED VIEW kept AS TABLE sums; GRANT SELECT ON orders, sums, kept TO analyst"
    );
    let lab = Lab::start_with(&setup, |it| it.flag("--schema", "full")).await;
    lab.console.run(ADD_ORDERS).await;
    let all_active = async || {
        let objects = lab.console.rows("SHOW OBJECTS").await;
        objects.iter().any(|row| row[1] == "public.sums")
            && objects.iter().all(|row| row[2] == "Active")
    };
    eventually("all objects are Active", all_active).await;
    let analyst = connect(&lab.freshgate.url_for("analyst", "app")).await;
    analyst.run("SET CURRENT QUERY WAITFORDATA = 50").await;
    for change in [
        "UPDATE orders SET total = total + 1",
        "CREATE OR REPLACE FUNCTION twice(n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 3 * n; END'",
        "REFRESH MATERIALIZED VIEW kept",
        "DROP VIEW sums CASCADE; ALTER TABLE orders ALTER tenant TYPE bigint;
            CREATE VIEW sums AS SELECT tenant, count(*) FROM orders GROUP BY 1;
            CREATE MATERIALIZED VIEW kept AS TABLE sums; GRANT SELECT ON sums, kept TO analyst",
        "UPDATE orders SET tenant = 1",
    ] {
        lab.follow(&[change], &["orders", "sums", "kept"]).await;
        let sums = "SELECT * FROM sums ORDER BY 1";
        assert_eq!(analyst.lines(sums).await, lab.source.lines(sums).await);
    }
    lab.source.run("REVOKE SELECT ON orders FROM analyst").await;
    assert_eq!(analyst.error("TABLE orders").await.code().code(), "42501");
}

#[tokio::test]
async fn row_security_is_refused_on_a_distributed_table_whenever_it_comes() {
    let secure = |table| {
        format!(
            "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; GRANT SELECT ON {table} TO PUBLIC;
            CREATE POLICY own ON {table} USING (tenant = coalesce(current_setting('app.tenant', true)::int, tenant))"
        )
    };
    let setup = format!(
        "{ORDERS}; CREATE ROLE app LOGIN; CREATE TABLE t (tenant int PRIMARY KEY); {}",
        secure("t")
    );
    let lab = Lab::start_with(&setup, |it| it.flag("--schema", "full")).await;
    let refusal = lab.console.error("ADD TABLE t WITH (distribute_by = 'tenant')").await;
    assert!(refusal.message().contains("it has row security"), "{refusal:?}");
    lab.console.run(ADD_ORDERS).await;
    lab.assert_same("orders").await;
    lab.source.run(&secure("orders")).await;
    lab.assert_refused("orders", "55W02").await;
    lab.target.run("CREATE ROLE local; GRANT SELECT ON orders TO local; SET ROLE local").await;
    assert_eq!(lab.target.value("SELECT count(*) FROM orders").await, "0");
}

#[tokio::test]
async fn the_routed_port_reads_a_distributed_table_on_the_source() {
    let setup = format!("{ORDERS}; CREATE TABLE local (id int PRIMARY KEY)");
    let lab = Lab::start_with(&setup, |it| it.flag("--schema", "full").routed()).await;
    lab.console.run(&format!("{ADD_ORDERS}; ADD TABLE local")).await;
    lab.assert_same("orders").await;
    let client = connect(&lab.freshgate.routed_url("postgres")).await;
    let route_of = async |table| {
        client.run(&format!("SELECT count(*) FROM {table}")).await;
        client.value("SHOW freshgate.last_route").await
    };
    eventually("a local table is read on the target", async || route_of("local").await == "target")
        .await;
    assert_eq!(route_of("orders").await, "source");
}
