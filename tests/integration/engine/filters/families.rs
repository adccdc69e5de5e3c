//! A table and its partitions have one filter.

use super::{added, watched};
use crate::support::Sql;

const FAMILY: &str =
    "CREATE TABLE t (id int PRIMARY KEY, shown bool, ssn text) PARTITION BY RANGE (id);
    CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10);
    INSERT INTO t VALUES (1, true, 'hush-hush'), (2, false, 'hush-hush')";
const FILTERED: &str = "t WITH (exclude_columns = 'ssn', where = 'shown')";

#[tokio::test]
async fn new_partitions_get_the_filter_also_if_tables_matches_them_at_a_start() {
    let mut rig = watched(FAMILY, |it| it.tables("public.new*")).await;
    rig.console.run(&format!("ADD TABLE {FILTERED}")).await;
    rig.freshgate.wait_until_active().await;
    let gain = |name: &str, from: u32| {
        format!(
            "CREATE TABLE {name} PARTITION OF t FOR VALUES FROM ({from}) TO ({from} + 10);
            INSERT INTO t SELECT {from} + n, n = 1, 'hush-hush' FROM generate_series(1, 2) n"
        )
    };
    rig.source.run(&gain("t1", 10)).await;
    rig.source.run("UPDATE t SET id = id + 12, shown = NOT shown WHERE id < 10").await;
    rig.assert_holds("t", "SELECT id, shown FROM t WHERE shown").await;

    rig.freshgate.stop().await;
    rig.source.run("ALTER TABLE t RENAME ssn TO tax; ALTER TABLE t RENAME shown TO open").await;
    rig.source.run(&gain("new2", 20)).await;
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.assert_holds("t", "SELECT id, open FROM t WHERE open").await;
    assert_eq!(rig.verdicts("t").await, ["Equal"; 3]);
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn a_part_with_another_filter_never_gets_under_its_parent() {
    let setup = format!(
        "{FAMILY}; CREATE TABLE loose (LIKE t INCLUDING ALL); INSERT INTO loose VALUES (11, false)"
    );
    let rig =
        added(&setup, "t0 WITH (where = 'shown', exclude_columns = 'ssn'); ADD TABLE loose").await;
    let error = rig.console.error("ADD TABLE t").await;
    assert!(error.message().contains("not with its parent's filter"), "{error:?}");
    rig.console.run(&format!("ADD TABLE {FILTERED}")).await;
    rig.assert_holds("t", "SELECT id, shown FROM t WHERE shown").await;

    rig.source.run("ALTER TABLE t ATTACH PARTITION loose FOR VALUES FROM (10) TO (20)").await;
    rig.assert_error("t", "its part public.loose has another filter").await;
}

#[tokio::test]
async fn a_part_that_comes_in_before_its_parent_has_the_filter_all_the_same() {
    let rig = watched(FAMILY, |it| it.tables("public.leaf*")).await;
    rig.console.run(&format!("ADD TABLE {FILTERED}")).await;
    rig.freshgate.wait_until_active().await;
    let blocker = rig.block("t").await;
    let below = |leaf: &str| {
        format!(
            "CREATE TABLE middle PARTITION OF t DEFAULT PARTITION BY RANGE (id);
            CREATE TABLE {leaf} PARTITION OF middle DEFAULT;
            INSERT INTO t VALUES (11, true, 'hush-hush'), (12, false, 'hush-hush')"
        )
    };
    rig.source.run(&below("leaf1")).await;
    drop(blocker);
    rig.assert_holds("t", "SELECT id, shown FROM t WHERE shown").await;

    // `--tables` does not match the new `t`, so its part comes in alone.
    rig.source.run(&format!("DROP TABLE t; {FAMILY}; {}", below("leaf2"))).await;
    rig.assert_holds("leaf2", "SELECT id, shown FROM leaf2 WHERE shown").await;
    rig.assert_no_secret().await;
}
