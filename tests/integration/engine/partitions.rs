//! Partitions and inheritance children that come and go.

use super::rig::Rig;
use crate::support::Sql;

const TREE: &str = "CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (100); CREATE TABLE rest PARTITION OF p DEFAULT;
    INSERT INTO p SELECT n, 'first' FROM generate_series(1, 50) n; INSERT INTO p VALUES (450, 'stray')";

const CHANGES: &[&str] = &[
    "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (100) TO (200); INSERT INTO p VALUES (150, 'created')",
    "CREATE TABLE p3 (v text, id int PRIMARY KEY); INSERT INTO p3 VALUES ('attached', 250);
        ALTER TABLE p ATTACH PARTITION p3 FOR VALUES FROM (200) TO (300)",
    "UPDATE p SET v = v || '+'; ALTER TABLE p ADD w int DEFAULT 4; UPDATE p SET w = w + 1 WHERE id > 100",
    "CREATE TABLE p4 (LIKE p INCLUDING ALL); WITH moved AS (DELETE FROM rest RETURNING *) INSERT INTO p4 TABLE moved;
        ALTER TABLE p ATTACH PARTITION p4 FOR VALUES FROM (400) TO (500)",
    "ALTER TABLE p DETACH PARTITION p2",
    "TRUNCATE p3",
    "DROP TABLE p1; CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); INSERT INTO p VALUES (1, 'again')",
    "ALTER TABLE p RENAME v TO text; ALTER TABLE p ALTER w TYPE int8; CREATE INDEX ON p (w)",
    "ALTER TABLE p ALTER w TYPE text USING 'w' || w",
    "ALTER TABLE p DROP text",
    "DROP TABLE p4",
];

async fn assert_in_step(rig: &Rig) {
    rig.assert_same("p").await;
    rig.assert_same_answer("SELECT tableoid::regclass, id FROM p").await;
}

#[tokio::test]
async fn partitions_are_followed_one_change_at_a_time() {
    let rig =
        Rig::on(crate::support::Pair::start().await, TREE, |freshgate| freshgate.tables("p")).await;
    for change in CHANGES {
        rig.source.run(change).await;
        assert_in_step(&rig).await;
    }
    rig.source.run("UPDATE p2 SET v = 'detached, and still followed'").await;
    rig.assert_same("p2").await;
    rig.freshgate.wait_until_active().await;
    assert_eq!(rig.freshgate.table_column("public.p4", "state").await, None);
    assert_eq!(rig.console.error("REMOVE TABLE p3").await.code().code(), "2BP01");
    rig.console.run("REMOVE TABLE p2").await;

    rig.source.run("DROP TABLE p").await;
    rig.assert_refused("p", "55W02").await;
    rig.assert_refused("p1", "55W02").await;
    assert_eq!(rig.target.value("SELECT count(*) FROM p").await, "1");
}

#[tokio::test]
async fn partitions_are_followed_after_a_kill_with_all_changes_pending() {
    let mut rig = Rig::start(TREE).await;
    rig.freshgate.kill().await;
    for change in CHANGES {
        rig.source.run(change).await;
    }
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    assert_in_step(&rig).await;
    rig.assert_same("p2").await;
}

#[tokio::test]
async fn a_detached_partition_goes_its_own_way_at_once() {
    let rig = Rig::start(&format!("{TREE}; {}", CHANGES[..2].join("; "))).await;
    for (partition, change) in [
        ("p1", "INSERT INTO p1 VALUES (-1, 'out of bounds')"),
        ("p2", "ALTER TABLE p2 DROP v, ADD own int DEFAULT 1"),
        ("p3", "ALTER TABLE p ADD w int DEFAULT 1"),
    ] {
        rig.source.run(&format!("ALTER TABLE p DETACH PARTITION {partition}; {change}")).await;
        rig.assert_same(partition).await;
        assert_in_step(&rig).await;
        rig.assert_same(partition).await;
    }
}

#[tokio::test]
async fn a_new_partition_is_not_published_before_it_has_an_identity() {
    let rig = Rig::empty("CREATE TABLE p (id int, v int) PARTITION BY LIST (id)").await;
    rig.console.run("ADD TABLE p WITH (key = 'id')").await;
    rig.source.run("CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 1); UPDATE p SET v = 2").await;
    rig.assert_same("p").await;
    rig.source.run("UPDATE p SET v = 3").await;
    rig.assert_same("p").await;
}

#[tokio::test]
async fn inheritance_children_are_kept_in_step() {
    let rig = Rig::on(
        crate::support::Pair::start().await,
        "CREATE TABLE base (id int PRIMARY KEY)",
        |f| f.tables("base"),
    )
    .await;
    for change in [
        "CREATE TABLE child (own text, PRIMARY KEY (id)) INHERITS (base); INSERT INTO child VALUES (1, 'x')",
        "ALTER TABLE base ADD shared int DEFAULT 3; ALTER TABLE child ADD more int DEFAULT 4",
        "ALTER TABLE child NO INHERIT base",
        "ALTER TABLE child INHERIT base",
    ] {
        rig.source.run(change).await;
        rig.assert_same("base").await;
        rig.assert_same("child").await;
    }
}

#[tokio::test]
async fn a_child_of_two_parents_follows_both() {
    let rig = Rig::start(
        "CREATE TABLE top (id int PRIMARY KEY, v int);
        CREATE TABLE a (g int, PRIMARY KEY (id)) INHERITS (top); CREATE TABLE b (h int, both_ int, PRIMARY KEY (id)) INHERITS (top);
        CREATE TABLE apart (id int PRIMARY KEY, i int, both_ int);
        CREATE TABLE c (PRIMARY KEY (id)) INHERITS (a, b, apart); INSERT INTO c VALUES (1, 2, 3, 4, 5, 6)",
    )
    .await;
    for change in [
        "ALTER TABLE b DROP h",
        "ALTER TABLE apart DROP i",
        "ALTER TABLE top RENAME v TO w",
        "ALTER TABLE a RENAME g TO gg; ALTER TABLE apart ADD j int DEFAULT 7",
        "ALTER TABLE apart RENAME j TO k",
        "ALTER TABLE b DROP both_",
        "ALTER TABLE apart ALTER both_ TYPE int8",
        "ALTER TABLE apart ALTER both_ TYPE text USING 'x' || both_",
        "ALTER TABLE a ADD shared int DEFAULT 1; ALTER TABLE b ADD shared int DEFAULT 2",
        "ALTER TABLE apart ADD r float8 DEFAULT random(); ALTER TABLE apart DROP k; ALTER TABLE a RENAME gg TO g",
        "ALTER TABLE c NO INHERIT a; ALTER TABLE a DROP g; ALTER TABLE apart DROP both_",
    ] {
        println!("{change}");
        rig.source.run(change).await;
        for table in ["c", "top", "a", "b", "apart"] {
            rig.assert_same(table).await;
        }
    }
    let refusal = rig.console.error("REMOVE TABLE apart").await;
    rig.console.run(refusal.hint().unwrap().split_once(": ").unwrap().1).await;
    assert_eq!(rig.console.lines("SHOW TABLES").await, [""; 0]);
}

#[tokio::test]
async fn a_child_that_loads_alone_does_not_keep_a_column_that_its_parent_has_yet_to_drop() {
    let rig = Rig::start(
        "CREATE TABLE a (id int PRIMARY KEY, c int); CREATE TABLE k (PRIMARY KEY (id)) INHERITS (a);
        INSERT INTO k VALUES (1, 1)",
    )
    .await;
    // The target's child now has the column as its own too, as after a load that added it there first.
    rig.target.run("ALTER TABLE k NO INHERIT a; ALTER TABLE k INHERIT a").await;
    let blocker = rig.block("ONLY a").await;
    rig.source.run("INSERT INTO a VALUES (2, 2)").await;
    rig.source.run("ALTER TABLE a DROP c").await;
    rig.console.run("RELOAD TABLE k").await;
    let early = rig.freshgate.waiting_client(2).await.error("SELECT c FROM k").await;
    assert!(["57W01", "42703"].contains(&early.code().code()), "{early:?}");
    drop(blocker);
    rig.assert_same("a").await;
    rig.assert_same("k").await;
}
