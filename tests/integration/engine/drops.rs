//! Tables that the source drops, makes again and swaps, and those that cannot be added.

use super::rig::{Rig, until_value, until_waiting_in};
use crate::support::{Pair, Sql, eventually};

const LIVE: &str =
    "CREATE TABLE live (id int PRIMARY KEY, a text, b text); INSERT INTO live VALUES (1, 'a', 'b')";

const REMADE: &[&str] = &[
    "DROP TABLE live; CREATE TABLE live (id int PRIMARY KEY, a text, b text); INSERT INTO live VALUES (2, 'c', 'd')",
    "DROP TABLE live; CREATE TABLE live (id int PRIMARY KEY, new date, b int, a text); INSERT INTO live VALUES (3, NULL, 4, 'e')",
    "DROP TABLE live; CREATE TABLE live (id int PRIMARY KEY, a text)",
];

const REPARTITIONED: &[&str] = &[
    "DROP TABLE live; CREATE TABLE live (id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
        CREATE TABLE live_1 PARTITION OF live FOR VALUES FROM (0) TO (9); CREATE TABLE live_2 PARTITION OF live DEFAULT;
        INSERT INTO live VALUES (4, 'f'), (14, 'g')",
    "DROP TABLE live; CREATE TABLE live (a text PRIMARY KEY, id int) PARTITION BY LIST (a);
        CREATE TABLE live_1 PARTITION OF live FOR VALUES IN ('h'); CREATE TABLE live_3 PARTITION OF live DEFAULT;
        INSERT INTO live VALUES ('h', 5), ('i', 6)",
    "DROP TABLE live; CREATE TABLE live (id int PRIMARY KEY, a text); INSERT INTO live VALUES (7, 'j')",
];

const STAGE: &str = "CREATE TABLE staged (LIKE live INCLUDING ALL); INSERT INTO staged (id) SELECT max(id) + 1 FROM live";
const SWAP: &str = "DROP TABLE live; ALTER TABLE staged RENAME TO live";
const SWAP_ASIDE: &str =
    "ALTER TABLE live RENAME TO old; ALTER TABLE staged RENAME TO live; DROP TABLE old";

async fn problems(rig: &Rig) -> String {
    rig.console.lines("SHOW PROBLEMS").await.join("\n")
}

async fn assert_follows(rig: &Rig) {
    rig.assert_same("live").await;
    rig.source.run("UPDATE live SET id = id + 1").await;
    rig.assert_same("live").await;
}

#[tokio::test]
async fn a_table_that_is_made_again_follows_by_itself_and_keeps_its_grants() {
    let mut rig = Rig::start(LIVE).await;
    rig.target.run("CREATE ROLE report; GRANT SELECT ON live TO report").await;
    for change in REMADE.iter().chain(REPARTITIONED) {
        rig.source.run(change).await;
        assert_follows(&rig).await;
    }
    rig.freshgate.kill().await;
    for change in REPARTITIONED.iter().chain(REMADE) {
        rig.source.run(change).await;
    }
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    assert_follows(&rig).await;

    // Step by step, and unfit at first.
    rig.source.run("DROP TABLE live").await;
    rig.assert_refused("live", "55W02").await;
    rig.source.run("CREATE TABLE live AS SELECT 8 AS id").await;
    rig.assert_refused("live", "55W02").await;
    rig.source.run("ALTER TABLE live ADD PRIMARY KEY (id)").await;
    assert_follows(&rig).await;
    assert_eq!(
        rig.target.value("SELECT has_table_privilege('report', 'live', 'SELECT')").await,
        "t"
    );
    assert_eq!(problems(&rig).await, "");
}

#[tokio::test]
async fn what_the_user_has_built_on_a_table_outlasts_its_being_made_again_or_swapped() {
    let rig = Rig::start(LIVE).await;
    rig.target
        .run("CREATE FUNCTION all_of() RETURNS SETOF live LANGUAGE sql AS 'TABLE live'")
        .await;
    for change in [STAGE, SWAP] {
        rig.source.run(change).await;
        rig.assert_same_answer("TABLE live").await;
        rig.reader.run("SELECT all_of()").await;
    }
    rig.target.run("CREATE VIEW ids AS SELECT id FROM live; CREATE INDEX mine ON live (id)").await;
    for change in [REMADE[0], STAGE, SWAP, REMADE[1], REMADE[2]] {
        rig.source.run(change).await;
        assert_follows(&rig).await;
        assert_eq!(
            rig.reader.lines("TABLE ids").await,
            rig.source.lines("SELECT id FROM live").await
        );
    }
    let left = "SELECT to_regclass('mine') IS NOT NULL, to_regclass('staged') IS NULL";
    assert_eq!((rig.target.value(left).await, problems(&rig).await), ("t|t".into(), "".into()));
}

#[tokio::test]
async fn a_users_table_that_takes_the_name_of_one_that_is_being_dropped_stays() {
    let rig = Rig::start("CREATE TABLE t (id int PRIMARY KEY)").await;
    let user = rig.pair.target.connect().await;
    user.run("BEGIN; ALTER TABLE t RENAME TO aside; CREATE TABLE t AS SELECT 'mine'").await;
    let commit = format!("{}; COMMIT", until_waiting_in("DROP TABLE"));
    let removal = rig.console.error("REMOVE TABLE t WITH (drop_target = true)");
    let (error, ()) = tokio::join!(removal, user.run(&commit));
    assert!(error.message().contains("aside was renamed as it was dropped"), "{error:?}");
    assert_eq!(rig.target.value("TABLE t").await, "mine");
}

#[tokio::test]
async fn a_swap_copies_no_row() {
    let rig = Rig::start(LIVE).await;
    rig.target.run("CREATE ROLE report; GRANT SELECT ON live TO report").await;
    for swap in [SWAP, SWAP, SWAP_ASIDE, SWAP_ASIDE] {
        rig.source.run(STAGE).await;
        rig.assert_same("staged").await;
        let loaded = rig.loaded_rows().await;
        rig.source.run(swap).await;
        assert_follows(&rig).await;
        assert_eq!(rig.loaded_rows().await, loaded, "{swap}");
        let may_read =
            rig.target.value("SELECT has_table_privilege('report', 'live', 'SELECT')").await;
        assert_eq!(may_read, "t", "{swap}");
    }
}

#[tokio::test]
async fn a_table_that_was_not_synchronized_can_be_swapped_in() {
    let rig = Rig::on(Pair::start().await, LIVE, |freshgate| freshgate.tables("live")).await;
    for swap in [SWAP, SWAP_ASIDE, SWAP] {
        rig.source.run(STAGE).await;
        rig.source.run(swap).await;
        assert_follows(&rig).await;
    }
    for _ in 0..2 {
        rig.source.run(STAGE).await;
        rig.source.run("ALTER TABLE live RENAME TO old; ALTER TABLE staged RENAME TO live").await;
        assert_follows(&rig).await;
        rig.source.run("DROP TABLE old").await;
    }
}

#[tokio::test]
async fn tables_trade_their_names_across_sets_and_during_loads() {
    let rig = Rig::empty(&format!("{LIVE}; {STAGE}")).await;
    rig.console
        .run("CREATE REPLICATION SET other; ADD TABLE live; ADD TABLE staged TO other")
        .await;
    rig.freshgate.wait_until_active().await;
    let trade = "ALTER TABLE live RENAME TO x; ALTER TABLE staged RENAME TO live; ALTER TABLE x RENAME TO staged";
    for (before, after) in
        [("SHOW SETS", "SHOW SETS"), ("DISABLE TABLE public.*", "ENABLE TABLE public.*")]
    {
        rig.console.run(before).await;
        rig.source.run(trade).await;
        rig.console.run(after).await;
        assert_follows(&rig).await;
        rig.assert_same("staged").await;
    }
}

#[tokio::test]
async fn a_table_without_a_key_is_skipped_and_listed_until_it_has_one() {
    let setup = "CREATE TABLE base (id int PRIMARY KEY); INSERT INTO base VALUES (1);
        CREATE TABLE loose (id int); CREATE TABLE brief (id int); CREATE FUNCTION one() RETURNS int RETURN 1";
    let mut rig = Rig::start(setup).await;
    for change in [
        "CREATE TABLE p (id int) PARTITION BY LIST (id)",
        "CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1)",
        "CREATE TABLE child () INHERITS (base); INSERT INTO child VALUES (2)",
        "DROP TABLE brief",
    ] {
        rig.source.run(change).await;
        rig.reader.run("DO $$ BEGIN END $$").await;
    }
    for restarts in [false, true] {
        if restarts {
            rig.freshgate.restart().await;
            rig.reconnect().await;
        }
        rig.source.run("UPDATE base SET id = id + 10").await;
        rig.assert_same("ONLY base").await;
        let refusal = rig.assert_refused("base", "55W02").await;
        assert!(refusal.detail().unwrap().contains("could not be added"), "{refusal:?}");
        let tables = rig.console.records("SHOW TABLES").await;
        assert_eq!(Vec::from_iter(tables.iter().map(|row| row.get("state"))), [Some("Active")]);
        let listed = rig.console.records("SHOW PROBLEMS").await;
        let mut listed = Vec::from_iter(listed.iter().map(|row| row.get("table").unwrap()));
        listed.sort_unstable();
        assert_eq!(listed, ["public.child", "public.loose", "public.p", "public.p1"]);
    }
    for (table, read) in [("p1", "p"), ("child", "base"), ("loose", "loose")] {
        rig.source.run(&format!("ALTER TABLE {table} ADD PRIMARY KEY (id)")).await;
        rig.assert_same(read).await;
    }
    assert_eq!(problems(&rig).await, "");

    rig.source.run("CREATE TABLE second () INHERITS (base); INSERT INTO second VALUES (3)").await;
    rig.assert_refused("base", "55W02").await;
    rig.console.run("ADD TABLE second WITH (key = 'id')").await;
    rig.assert_same("base").await;
    rig.source.run("CREATE TABLE third () INHERITS (base)").await;
    rig.assert_refused("base", "55W02").await;
    rig.source.run("DROP TABLE third").await;
    rig.assert_same("base").await;
}

#[tokio::test]
async fn a_new_table_that_cannot_be_added_yet_holds_no_wal_and_no_other_table() {
    let mut rig = Rig::start(LIVE).await;
    rig.freshgate.kill().await;
    rig.source
        .run("CREATE TABLE locked (id int PRIMARY KEY); CREATE TABLE free (id int PRIMARY KEY)")
        .await;
    let locker = rig.pair.source.connect().await;
    locker.run("BEGIN; LOCK locked").await;
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.assert_same("free").await;
    rig.until_wal_is_released().await;
    eventually("the cause is shown", async || problems(&rig).await.contains("lock timeout")).await;
    rig.reader.run("DO $$ BEGIN END $$").await;

    drop(locker);
    rig.freshgate.wait_for_state("public.locked", "Active").await;
    assert_eq!(problems(&rig).await, "");
}

/// A read on the target itself stands for one that has passed the gate, and looks the name up late.
#[tokio::test]
async fn a_name_never_stands_for_a_table_that_lacks_its_rows() {
    let rig = Rig::start(LIVE).await;
    rig.target.run("SET lock_timeout = '100ms'").await;
    let swap = format!("{STAGE}; {SWAP}");
    let swap_with_rows = format!("INSERT INTO staged (id) VALUES (1); {SWAP}");
    let set_aside = REMADE[0].replace("DROP TABLE live", "ALTER TABLE live RENAME TO old");
    for change in
        [REMADE[1], REPARTITIONED[0], REPARTITIONED[2], &swap, &swap_with_rows, &set_aside]
    {
        if change == swap_with_rows {
            rig.source.run("CREATE TABLE staged (LIKE live INCLUDING ALL)").await;
            rig.assert_same("staged").await;
        }
        let done = std::cell::Cell::new(false);
        let late_reads = async {
            while !done.get() {
                if let Ok(row) = rig.target.query_one("SELECT count(id) FROM live", &[]).await {
                    assert_ne!(row.get::<_, i64>(0), 0, "{change}");
                }
            }
        };
        tokio::join!(late_reads, async {
            rig.source.run(change).await;
            rig.reader.query("SELECT id FROM live WHERE id > $1", &[&0]).await.unwrap();
            rig.assert_same("live").await;
            done.set(true);
        });
    }
}

#[tokio::test]
async fn a_swap_that_is_queued_between_rows_of_a_foreign_key_is_applied() {
    let log =
        "CREATE TABLE log (id int PRIMARY KEY, staged int REFERENCES staged ON UPDATE CASCADE)";
    let rig = Rig::start(&format!("{LIVE}; {STAGE}; {log}")).await;
    let blocker = rig.block("log").await;
    for change in [
        "INSERT INTO log VALUES (0)",
        "INSERT INTO live VALUES (9); INSERT INTO log VALUES (1)",
        "DROP TABLE live",
        "ALTER TABLE staged RENAME TO live",
        "INSERT INTO log VALUES (2, 2)",
        "CREATE TABLE later (id int PRIMARY KEY)",
    ] {
        rig.source.run(change).await;
    }
    rig.freshgate.wait_for_state("public.later", "Active").await;
    drop(blocker);
    rig.assert_same("log").await;
    assert_follows(&rig).await;
}

#[tokio::test]
async fn a_table_that_was_made_again_is_swapped_while_its_load_waits() {
    for (swap, tables) in [
        (SWAP, &["live"][..]),
        ("ALTER TABLE live RENAME TO old; ALTER TABLE staged RENAME TO live", &["live", "old"]),
    ] {
        let rig = Rig::start(&format!("{LIVE}; {STAGE}")).await;
        let blocker = rig.block("live").await;
        rig.source.run(REMADE[0]).await;
        let published = "SELECT count(*) FROM pg_publication_rel WHERE prrelid = 'live'::regclass";
        until_value(&rig.source, published, "1").await;
        rig.source.run(swap).await;
        drop(blocker);
        for table in tables {
            rig.source.run(&format!("UPDATE {table} SET id = id + 10")).await;
            rig.assert_same(table).await;
        }
        assert_follows(&rig).await;
    }
}

#[tokio::test]
async fn a_staging_name_is_used_again_and_again() {
    let rig = Rig::start(&format!("{LIVE}; {STAGE}")).await;
    rig.source.run("DROP TABLE staged").await;
    rig.assert_refused("staged", "55W02").await;
    rig.source.run("CREATE TABLE staged (LIKE live INCLUDING ALL)").await;
    rig.source.run(&format!("INSERT INTO staged VALUES (5); SELECT pg_sleep(1); {SWAP}")).await;
    for pause in (0..200).step_by(20) {
        rig.source.run(STAGE).await;
        rig.source.run(&format!("SELECT pg_sleep({pause} / 1000.0); {SWAP}")).await;
    }
    assert_follows(&rig).await;
}
