//! Loads are exact under writes, and readers never notice them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::rig::{Rig, until_value};
use crate::support::{Pair, Sql, eventually};

const BIG: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, pad text); CREATE INDEX ON t (n);
    INSERT INTO t SELECT n, 0, repeat('x', 300) FROM generate_series(1, 60000) n";

#[tokio::test]
async fn a_table_loads_exactly_while_it_is_written() {
    let rig = Rig::empty(BIG).await;
    let (writer, done) = (rig.pair.source.connect().await, AtomicBool::new(false));
    let writes = async {
        for n in (1..100_000).take_while(|_| !done.load(Relaxed)) {
            let (new, old) = (60_000 + n, 1 + n * 7 % 60_000);
            writer.run(&format!("INSERT INTO t VALUES ({new}, 0); UPDATE t SET n = n + 1 WHERE id = {old}; DELETE FROM t WHERE id = {n}")).await;
        }
    };
    tokio::join!(writes, async {
        for command in ["ADD TABLE t", "RELOAD TABLE t"] {
            rig.console.run(command).await;
            rig.freshgate.wait_until_active().await;
        }
        done.store(true, Relaxed);
    });
    rig.assert_same("t").await;
    let structure =
        "SELECT string_agg(pg_get_indexdef(indexrelid) || indisprimary, ';' ORDER BY indisprimary)
        FROM pg_index WHERE indrelid = 't'::regclass";
    until_value(&rig.target, structure, &rig.source.value(structure).await).await;
}

#[tokio::test]
async fn a_load_waits_for_an_open_transaction_and_says_so() {
    let rig = Rig::start("CREATE TABLE first (id int PRIMARY KEY)").await;
    rig.source.run("CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY)").await;
    let open = rig.pair.source.connect().await;
    open.run("BEGIN; INSERT INTO s.t VALUES (1)").await;
    rig.console.run("ADD TABLE s.t").await;
    eventually("the wait is explained", async || {
        let error = rig.reader.error("/* waitfordata=0.1 */ SELECT * FROM s.t").await;
        error.detail().unwrap().contains("transactions that are open on the source")
    })
    .await;
    rig.source.run("INSERT INTO first VALUES (1)").await;
    rig.assert_same("first").await;
    open.run("INSERT INTO s.t VALUES (2); COMMIT").await;
    rig.assert_same("s.t").await;
}

#[tokio::test]
async fn a_reload_blocks_no_reader_and_keeps_views_indexes_and_grants() {
    let rig = Rig::start(BIG).await;
    rig.target
        .run(
            "CREATE VIEW v AS TABLE t; CREATE INDEX mine ON t (id, n); GRANT SELECT ON t TO PUBLIC",
        )
        .await;
    let old = rig.pair.target.connect().await;
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t LIMIT 1").await;
    rig.console.run("RELOAD TABLE t").await;
    rig.target.run("SET lock_timeout = 1").await;
    eventually("the reload ends", async || {
        assert_eq!(rig.target.value("SELECT count(*) FROM v").await, "60000");
        rig.freshgate.table_column("public.t", "state").await.unwrap() == "Active"
    })
    .await;
    assert_eq!(old.value("SELECT count(*) FROM t").await, "60000");
    let kept =
        "SELECT to_regclass('mine') IS NOT NULL, has_table_privilege('public', 't', 'SELECT')";
    assert_eq!(rig.target.value(kept).await, "t|t");
}

#[tokio::test]
async fn a_rewrite_between_snapshot_and_copy_does_not_load_an_empty_table() {
    let setup = "CREATE TABLE first (id int PRIMARY KEY);
        CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)";
    let rig = Rig::on(Pair::start().await, setup, |f| f.config("sync.max_loads = 1")).await;
    rig.console.run("ADD TABLE public.* WITH (enable = false)").await;
    // The two share a snapshot, and t waits for its turn.
    let blocker = rig.block("first").await;
    rig.console.run("ENABLE TABLE public.*").await;
    let blocked =
        "SELECT count(*) FROM pg_locks WHERE relation = 'first'::regclass AND NOT granted";
    until_value(&rig.target, blocked, "1").await;
    rig.source.run("ALTER TABLE t ALTER n TYPE int USING n * 100").await;
    assert_eq!(rig.loaded_rows().await, 0.0);
    drop(blocker);
    rig.assert_same("t").await;
    assert!(rig.freshgate.metric("freshgate_load_retries_total").await >= 1.0);
}

#[tokio::test]
async fn a_partitioned_table_arrives_whole() {
    let rig = Rig::start("CREATE TABLE p (id int, region text, v text, PRIMARY KEY (id, region)) PARTITION BY LIST (region);
        CREATE INDEX ON p (v);
        CREATE TABLE p_north PARTITION OF p FOR VALUES IN ('north');
        CREATE TABLE p_south (v text, region text NOT NULL, id int NOT NULL) PARTITION BY HASH (id);
        ALTER TABLE p ATTACH PARTITION p_south FOR VALUES IN ('south');
        CREATE TABLE p_south_0 PARTITION OF p_south FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE p_south_1 PARTITION OF p_south FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE p_rest PARTITION OF p DEFAULT;
        INSERT INTO p SELECT n, (ARRAY['north', 'south', 'east'])[n % 3 + 1], 'v' FROM generate_series(1, 90) n;
        CREATE TABLE base (id int PRIMARY KEY); CREATE TABLE child (extra text, PRIMARY KEY (id)) INHERITS (base);
        INSERT INTO base VALUES (1); INSERT INTO child VALUES (2, 'x')").await;
    for change in [
        "SELECT",
        "UPDATE p SET region = 'south' WHERE id < 30; UPDATE base SET id = id + 10",
        "TRUNCATE p_north, ONLY base",
    ] {
        rig.source.run(change).await;
        rig.assert_same_answer("SELECT tableoid::regclass, * FROM p").await;
        rig.assert_same("base").await;
    }
    rig.console.run("RELOAD TABLE p").await;
    rig.assert_same("p").await;
    let indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1";
    assert_eq!(rig.target.lines(indexes).await, rig.source.lines(indexes).await);
}

/// With one load at a time, each takes over the connections of an earlier one, if those are fit.
#[tokio::test]
async fn loads_that_hand_on_their_connections_each_see_the_snapshot_and_outlive_a_failure() {
    let tables = "DO $$ BEGIN FOR n IN 1..8 LOOP
        EXECUTE format('CREATE TABLE t%s (id serial PRIMARY KEY DEFERRABLE); INSERT INTO t%1$s DEFAULT VALUES', n);
    END LOOP; END $$";
    let rig = Rig::start_with(tables, |f| f.config("sync.max_loads = 1")).await;
    rig.target.run("ALTER TABLE t4 ADD CHECK (id < 0) NOT VALID").await;
    rig.console.run("DISABLE TABLE public.*").await;
    let blocker = rig.block("t2").await;
    rig.console.run("ENABLE TABLE public.*").await;
    let blocked = "SELECT count(*) FROM pg_locks WHERE relation = 't2'::regclass AND NOT granted";
    until_value(&rig.target, blocked, "1").await;
    // These are newer than the snapshot. A load that saw them too would double them.
    for n in 1..=8 {
        rig.source.run(&format!("INSERT INTO t{n} DEFAULT VALUES")).await;
    }
    drop(blocker);
    assert!(rig.error_of("public.t4").await.contains("check constraint"));
    for n in [1, 2, 3, 5, 6, 7, 8] {
        rig.assert_same(&format!("t{n}")).await;
    }
    let kept =
        "SELECT count(*) FROM pg_stat_activity WHERE application_name ~ 'copy|survey|[(]load'";
    until_value(&rig.source, kept, "0").await;
    until_value(&rig.target, kept, "0").await;
}

#[tokio::test]
async fn a_reader_of_many_loading_tables_does_not_make_us_use_up_the_connections() {
    let names: Vec<_> = (0..14).map(|n| format!("t{n}")).collect();
    let create = |name| format!("CREATE TABLE {name} (id int PRIMARY KEY);");
    // Tables that seem large get their keys only after the load.
    let setup = names.iter().map(create).collect::<String>()
        + "UPDATE pg_class SET relpages = 10000 WHERE relname ~ '^t[0-9]+$'";
    let pair = Pair::start().await;
    let rig = Rig::on(pair, &setup, |f| f.config("[sync]\nmax_loads = 1")).await;
    let (console, dump) = (rig.freshgate.console().await, rig.pair.target.connect().await);
    console.run("ADD TABLE public.* WITH (enable = false)").await;
    dump.run(&format!("BEGIN; LOCK TABLE {} IN ACCESS SHARE MODE", names.join(", "))).await;
    console.run("ENABLE TABLE public.*").await;

    let active = async || rig.freshgate.metric(r#"freshgate_tables{state="active"}"#).await;
    eventually("nine are loaded", async || active().await >= 9.0).await;
    let all = format!("/* waitfordata=2 */ SELECT FROM {}", names.join(", "));
    assert_eq!(rig.reader.error(&all).await.code().code(), "57W01");
    assert_eq!(active().await, 9.0);
    dump.run("COMMIT").await;
    rig.freshgate.wait_until_active().await;
}
