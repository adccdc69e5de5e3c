//! Replication in both directions, for failover and failback.

use super::rig::{Rig, until_value};
use crate::support::{Cluster, Freshgate, Pair, Sql};

const ORDERS: &str =
    "CREATE TABLE orders (id serial PRIMARY KEY, line int GENERATED ALWAYS AS IDENTITY, item text);
    INSERT INTO orders (item) VALUES ('first'), ('second')";

/// It becomes `f` on the source once the first Freshgate has noticed the second.
const IDENTITY: &str = "SELECT relreplident FROM pg_class WHERE relname = 'orders'";

/// Both servers can be a source.
async fn pair() -> Pair {
    let server = || Cluster::builder().setting("wal_level", "logical");
    Pair::start_with(server(), server()).await
}

async fn both_ways(forward_origin: &str) -> (Rig, Freshgate) {
    let rig = Rig::on(pair().await, ORDERS, |freshgate| freshgate.tables("orders")).await;
    rig.freshgate.wait_until_active().await;
    rig.console
        .run(&format!("ALTER REPLICATION SET default SET (origin = '{forward_origin}')"))
        .await;
    let reverse = Freshgate::builder(&rig.pair.target.url(), &rig.pair.source.url()).start().await;
    let set_up = "CREATE REPLICATION SET back WITH (origin = 'none'); ADD TABLE orders TO back WITH (copy_data = false)";
    reverse.console().await.run(set_up).await;
    (rig, reverse)
}

/// A waiting read through each gives the same rows, and no more work is left for either.
async fn assert_both_have(rig: &Rig, reverse: &Freshgate, expected: &str) {
    let query = "SELECT string_agg(concat_ws(':', id, line, item), ' ' ORDER BY id) FROM orders";
    for _there_and_back in 0..2 {
        assert_eq!(rig.reader.value(query).await, expected);
        assert_eq!(reverse.waiting_client(30).await.value(query).await, expected);
    }
}

#[tokio::test]
async fn a_whole_failover_and_failback_loses_and_echoes_nothing() {
    let (mut rig, reverse) = both_ways("any").await;
    rig.source
        .run("INSERT INTO orders (item) VALUES ('third'); DELETE FROM orders WHERE id = 1")
        .await;
    assert_both_have(&rig, &reverse, "2:2:second 3:3:third").await;

    rig.console.run("SYNC SEQUENCES").await;
    rig.pair.source.stop().await;
    rig.target.run("INSERT INTO orders (item) VALUES ('during the outage'); UPDATE orders SET item = 'changed' WHERE id = 2").await;
    rig.pair.source.start_again().await;
    rig.reconnect().await;
    assert_both_have(&rig, &reverse, "2:2:changed 3:3:third 4:4:during the outage").await;

    reverse.console().await.run("SYNC SEQUENCES").await;
    rig.source
        .run("INSERT INTO orders (item) VALUES ('back home'); ALTER TABLE orders ADD note text")
        .await;
    assert_both_have(&rig, &reverse, "2:2:changed 3:3:third 4:4:during the outage 5:5:back home")
        .await;
    assert_eq!(rig.freshgate.metric("freshgate_applied_rows_total").await, 3.0);
    assert_eq!(reverse.metric("freshgate_applied_rows_total").await, 2.0);

    // A sequence that is ahead stays there.
    rig.target.run("SELECT setval('orders_id_seq', 100)").await;
    rig.console.run("SYNC SEQUENCES").await;
    assert_eq!(rig.target.value("SELECT nextval('orders_id_seq')").await, "101");
}

#[tokio::test]
async fn a_conflict_is_an_error_that_names_the_key() {
    let (rig, reverse) = both_ways("none").await;
    let back = reverse.console().await;
    for (here, there, key) in [
        (
            "UPDATE orders SET item = 'here' WHERE id = 2",
            "UPDATE orders SET item = 'there' WHERE id = 2",
            "(id)=(2)",
        ),
        (
            "INSERT INTO orders (id, item) VALUES (7654321, 'here')",
            "INSERT INTO orders VALUES (7654321, 0, 'there')",
            "(id)=(7654321)",
        ),
    ] {
        rig.console.run("STOP SYNC").await;
        back.run("STOP SYNC").await;
        rig.source.run(here).await;
        rig.target.run(there).await;
        rig.console.run("START SYNC").await;
        let cause = rig.error_of("public.orders").await;
        assert!(cause.starts_with("conflict") && cause.contains(key), "{cause}");
        assert_eq!(rig.target.value("SELECT count(*) FROM orders WHERE item = 'there'").await, "1");
        rig.console.run("RELOAD TABLE orders").await;
        rig.assert_same("orders").await;
    }
    assert!(!rig.freshgate.log().contains("7654321"));
}

#[tokio::test]
async fn origin_none_leaves_out_replicated_changes_but_not_those_with_a_forged_mark() {
    let rig =
        Rig::empty(&format!("{ORDERS}; CREATE TABLE any_origin (LIKE orders INCLUDING ALL)")).await;
    rig.console.run("CREATE REPLICATION SET s WITH (origin = 'none'); ADD TABLE orders TO s; ADD TABLE any_origin").await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("SELECT pg_logical_emit_message(true, 'freshgate_writer', 'guess 1/1'); DELETE FROM orders WHERE id = 1").await;
    rig.source.run("SELECT pg_replication_origin_create('elsewhere')").await;
    rig.source.run("SELECT pg_replication_origin_session_setup('elsewhere')").await;
    rig.source.run("INSERT INTO orders (item) VALUES ('replicated'); INSERT INTO any_origin (item) VALUES ('replicated')").await;
    rig.assert_same("any_origin").await;
    until_value(&rig.reader, "SELECT string_agg(item, ' ') FROM orders", "second").await;
}

#[tokio::test]
async fn schema_changes_do_not_echo() {
    let (rig, reverse) = both_ways("any").await;
    let back = reverse.console().await;
    back.run("STOP SYNC").await;
    for change in ["ADD a text", "DROP a", "ADD a text", "RENAME item TO b", "RENAME b TO item"] {
        rig.source.run(&format!("ALTER TABLE orders {change}")).await;
        rig.assert_same("orders").await;
    }
    // Only an operator may have rows replaced that could have been written on the target.
    until_value(&rig.source, IDENTITY, "f").await;
    rig.source.run("ALTER TABLE orders ALTER line TYPE int8 USING line + 0").await;
    rig.assert_refused("orders", "55W02").await;
    rig.console.run("RELOAD TABLE orders").await;
    rig.assert_same("orders").await;
    rig.source.run("UPDATE orders SET a = 'kept'").await;
    rig.assert_same("orders").await;
    back.run("START SYNC").await;
    rig.target.run("UPDATE orders SET item = 'changed' WHERE id = 1").await;
    assert_both_have(&rig, &reverse, "1:1:changed 2:2:second").await;
    assert_eq!(rig.source.lines("SELECT a FROM orders").await, ["kept", "kept"]);

    rig.target.run("ALTER TABLE orders ADD c int DEFAULT 7").await;
    assert_eq!(reverse.waiting_client(30).await.value("SELECT sum(c) FROM orders").await, "14");
}

#[tokio::test]
async fn the_first_direction_overwrites_nothing_either_whatever_its_origin() {
    let (rig, _reverse) = both_ways("any").await;
    until_value(&rig.source, IDENTITY, "f").await;
    rig.console.run("STOP SYNC").await;
    rig.source.run("UPDATE orders SET item = 'before the outage' WHERE id = 2").await;
    rig.target.run("UPDATE orders SET item = 'during it' WHERE id = 2").await;
    rig.console.run("START SYNC").await;
    assert!(rig.error_of("public.orders").await.contains("(id)=(2)"));
    assert_eq!(rig.target.value("SELECT item FROM orders WHERE id = 2").await, "during it");
}

#[tokio::test]
async fn a_new_partition_is_not_copied_back_over_its_original() {
    let setup = "CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)";
    let rig = Rig::on(pair().await, setup, |freshgate| freshgate.tables("p")).await;
    rig.freshgate.wait_until_active().await;
    let reverse = Freshgate::builder(&rig.pair.target.url(), &rig.pair.source.url()).start().await;
    let set_up = "CREATE REPLICATION SET back WITH (origin = 'none'); ADD TABLE p TO back WITH (copy_data = false)";
    reverse.console().await.run(set_up).await;
    let back = reverse.waiting_client(30).await;

    rig.source
        .run("CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (2, 0)")
        .await;
    rig.assert_same("p").await;
    assert_eq!(back.value("SELECT n FROM p").await, "0");
    rig.target.run("UPDATE p SET n = 1").await;
    assert_eq!(back.value("SELECT n FROM p").await, "1");
    assert_eq!(reverse.metric("freshgate_loaded_rows_total").await, 0.0);
}

#[tokio::test]
async fn neither_a_filtered_table_nor_the_schema_goes_back() {
    let rig = Rig::on(pair().await, ORDERS, |freshgate| freshgate).await;
    rig.console.run("ADD TABLE orders WITH (exclude_columns = 'item')").await;
    rig.freshgate.wait_until_active().await;
    let reverse = || Freshgate::builder(&rig.pair.target.url(), &rig.pair.source.url());
    let refusal = reverse().flag("--schema", "full").start_error().await;
    assert!(refusal.contains("only to the first Freshgate"), "{refusal}");

    let reverse = reverse().start().await;
    let refusal = reverse.console().await.error("ADD TABLE orders WITH (copy_data = false)").await;
    assert!(refusal.message().contains("filtered and goes both ways"), "{refusal:?}");
}
