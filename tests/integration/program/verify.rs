//! VERIFY TABLE.

use super::{pair_with_table, serve};
use crate::support::{Cluster, Pair, Sql};

#[tokio::test]
async fn it_names_the_keys_that_differ_and_no_others_while_writes_go_on() {
    let pair = pair_with_table().await;
    let source = pair.source.connect().await;
    source.run("INSERT INTO t SELECT n, 'v' FROM generate_series(1, 5000) n").await;
    let freshgate = serve(&pair).await;
    let console = freshgate.console().await;
    let writes = async {
        for n in 0..1_000_000 {
            let (old, new) = (100 + n % 4000, 10_000 + n);
            let moves =
                format!("DELETE FROM t WHERE id = {new} - 20; INSERT INTO t VALUES ({new})");
            source.run(&format!("UPDATE t SET v = '{n}' WHERE id IN (50, {old}); {moves}")).await;
        }
    };
    let verifying = async {
        for _ in 0..3 {
            let found = console.rows("VERIFY TABLE t").await.remove(0);
            // Row 50 never stands still, so it may stay undecided, but it is never called different.
            let verdict = (found[1].as_str(), found[4].as_str());
            assert!(
                matches!(verdict, ("Equal", "") | ("Unsettled", "(50) unsettled")),
                "{found:?}"
            );
        }
        let damage = "DELETE FROM t WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2;
            INSERT INTO t VALUES (0)";
        pair.target.psql(damage).await.success();
        let found = console.rows("VERIFY TABLE t").await.remove(0);
        assert_eq!(found[1], "Different");
        assert_eq!(found[4].replace(", (50) unsettled", ""), "(0) extra, (1) missing, (2) changed");
    };
    tokio::select! {
        () = writes => panic!("the writes ran out"),
        () = verifying => {}
    }

    // A write that arrived after the TRUNCATE would put the table in Error.
    source.run("SELECT").await;
    freshgate.waiting_client(60).await.run("SELECT FROM t LIMIT 1").await;
    pair.target.psql("TRUNCATE t").await.success();
    let found = console.rows("VERIFY TABLE t").await.remove(0);
    assert!((990..2000).contains(&found[3].parse::<u32>().unwrap()), "it stops early: {found:?}");
    console.run("RELOAD TABLE t").await;
    freshgate.wait_until_active().await;
    assert_eq!(console.rows("VERIFY TABLE t").await[0][1], "Equal");
}

#[tokio::test]
async fn it_handles_odd_keys_partitions_and_another_encoding() {
    let pair =
        Pair::start_with(Cluster::builder().initdb("--encoding=WIN1252"), Cluster::builder()).await;
    let tables = r#"
        CREATE TYPE mood AS ENUM ('sad', 'ok');
        CREATE TABLE odd (key char(3), "Hash" mood, parts int[], version bool, f float8, j json,
            PRIMARY KEY (key, "Hash", parts, version));
        INSERT INTO odd VALUES ('€', 'ok', '{1,2}', true, 0.1, '{}'), ('é', 'sad', '{}', false, 1, '1');
        CREATE TABLE loose (a int, b text);
        INSERT INTO loose VALUES (NULL, 'x'), (1, 'y');
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF parted DEFAULT;
        INSERT INTO parted VALUES (1);
        CREATE TABLE resting (id int PRIMARY KEY)"#;
    pair.source.psql(tables).await.success();
    let freshgate = pair.freshgate().tables("odd, parted, resting").start().await;
    let console = freshgate.console().await;
    console.run("ADD TABLE loose WITH (key = 'a', target = 'renamed')").await;
    freshgate.wait_until_active().await;
    console.run("DISABLE TABLE resting").await;

    let damage =
        "UPDATE odd SET f = 0.1 + 1e-16 WHERE version; UPDATE renamed SET b = '' WHERE a IS NULL";
    pair.target.psql(damage).await.success();
    let expected = [
        "public.loose|Different|2|1|() changed",
        r#"public.odd|Different|2|1|("€  ",ok,"{1,2}",t) changed"#,
        "public.part|Equal|1|0|",
        "public.resting|Skipped|||",
    ];
    assert_eq!(console.lines("VERIFY TABLE public.*").await, expected);
}
