//! Changes arrive, through restarts and rejections.

use super::rig::{Rig, until_value};
use crate::support::Sql;

const TWO_TABLES: &str =
    "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL);
    INSERT INTO a SELECT n, 'a' || n FROM generate_series(1, 100) n";

#[tokio::test]
async fn inserts_updates_deletes_and_truncates_arrive() {
    let rig = Rig::start(TWO_TABLES).await;
    for change in [
        "INSERT INTO a VALUES (101, NULL), (102, '')",
        "UPDATE a SET v = v || '!' WHERE id % 2 = 0",
        "DELETE FROM a WHERE id % 3 = 0",
        "INSERT INTO b TABLE a; TRUNCATE a; INSERT INTO a VALUES (1, 'after')",
        "TRUNCATE a, b",
    ] {
        rig.source.run(change).await;
        rig.assert_same("a").await;
        rig.assert_same("b").await;
    }
}

#[tokio::test]
async fn a_truncate_neither_blocks_readers_nor_empties_their_snapshot() {
    let rig = Rig::start(TWO_TABLES).await;
    rig.target.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM a").await;
    rig.source.run("TRUNCATE a").await;
    rig.assert_same("a").await;
    assert_eq!(rig.target.value("SELECT count(*) FROM a").await, "100");
}

#[tokio::test]
async fn a_restart_resumes_exactly_and_loads_nothing() {
    let mut rig = Rig::start(TWO_TABLES).await;
    let blocker = rig.block("a").await;
    rig.source.run("UPDATE a SET v = v || 'x'").await;
    rig.source.run("INSERT INTO b VALUES (1, 'applied before the restart')").await;
    rig.assert_same("b").await;
    rig.freshgate.kill().await;
    rig.source.run("INSERT INTO b VALUES (2, 'while away'); DELETE FROM a WHERE id < 50").await;
    drop(blocker);
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.assert_same("a").await;
    rig.assert_same("b").await;
    assert_eq!(rig.loaded_rows().await, 0.0);
}

#[tokio::test]
async fn a_rejected_change_stops_one_table_until_it_is_reloaded() {
    let mut rig = Rig::start(TWO_TABLES).await;
    rig.target.run("ALTER TABLE a ADD CONSTRAINT picky CHECK (v <> 'secret')").await;
    rig.source.run("INSERT INTO a VALUES (0, 'secret'); INSERT INTO b VALUES (0, 'fine')").await;
    let error = rig.assert_refused("a", "55W02").await;
    assert!(error.detail().unwrap().contains("picky"), "{error:?}");
    assert!(error.hint().unwrap().contains("RELOAD TABLE public.a"), "{error:?}");
    rig.assert_same("b").await;

    rig.freshgate.restart().await;
    rig.reconnect().await;
    rig.assert_refused("a", "55W02").await;
    rig.target.run("ALTER TABLE a DROP CONSTRAINT picky").await;
    rig.console.run("RELOAD TABLE a").await;
    rig.assert_same("a").await;
    assert!(!rig.freshgate.log().contains("secret"));
}

#[tokio::test]
async fn a_change_that_finds_no_row_is_not_skipped() {
    let rig = Rig::start(TWO_TABLES).await;
    for change in ["UPDATE a SET v = 'new' WHERE id = 1", "DELETE FROM a WHERE id = 1"] {
        rig.target.run("DELETE FROM a WHERE id = 1").await;
        rig.source.run(change).await;
        rig.assert_refused("a", "55W02").await;
        assert!(rig.error_of("public.a").await.contains("missing on the target"));
        rig.console.run("RELOAD TABLE a").await;
        rig.assert_same("a").await;
    }
}

#[tokio::test]
async fn a_value_is_never_cut_to_fit_and_never_logged() {
    let rig = Rig::start(
        "CREATE TABLE a (id int8 PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL)",
    )
    .await;
    rig.target.run("ALTER TABLE a ALTER v TYPE varchar(3); ALTER TABLE b ALTER id TYPE int2").await;
    rig.source
        .run("INSERT INTO a VALUES (1, 'too long'); INSERT INTO b VALUES (987654321, '')")
        .await;
    rig.assert_refused("a", "55W02").await;
    rig.assert_refused("b", "55W02").await;
    assert!(!rig.freshgate.log().contains("987654321"));
    rig.console.run("RELOAD TABLE public.*").await;
    rig.assert_same("a").await;
    rig.assert_same("b").await;
}

#[tokio::test]
async fn a_table_without_a_key_is_never_published() {
    let rig = Rig::start(&format!(
        "{TWO_TABLES}; CREATE TABLE loose (v int); INSERT INTO loose VALUES (1)"
    ))
    .await;
    rig.source.run("UPDATE loose SET v = 2").await;
    assert_eq!(
        rig.source
            .lines(
                "SELECT tablename FROM pg_publication_tables WHERE schemaname = 'public' ORDER BY 1"
            )
            .await,
        ["a", "b"]
    );
    assert!(rig.freshgate.log().contains("public.loose cannot be synchronized"));
}

#[tokio::test]
async fn the_slot_advances_while_only_other_tables_are_written() {
    let rig =
        Rig::start(&format!("{TWO_TABLES}; CREATE SCHEMA other; CREATE TABLE other.t (v int)"))
            .await;
    rig.source.run("INSERT INTO other.t SELECT generate_series(1, 10000)").await;
    let written = rig.source.value("SELECT pg_current_wal_lsn()").await;
    until_value(
        &rig.source,
        &format!("SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots"),
        "t",
    )
    .await;
}

#[tokio::test]
async fn a_slot_that_cannot_be_decoded_is_replaced() {
    let rig =
        Rig::start_with(TWO_TABLES, |f| f.env("FAILPOINTS", "stream-undecodable=3*return")).await;
    rig.source.run("DELETE FROM a WHERE id > 10").await;
    rig.assert_same("a").await;
    assert!(rig.freshgate.log().contains("the source cannot decode its changes"));
    assert_eq!(rig.loaded_rows().await, 110.0);
}

#[tokio::test]
async fn the_probe_turns_off_a_transaction_timeout() {
    // The probe calls this function. Before PostgreSQL 17 there is no such setting.
    let setup = "CREATE TABLE t (id int PRIMARY KEY);
        DO $$ BEGIN IF current_setting('transaction_timeout', true) IS NOT NULL THEN
            ALTER DATABASE app SET transaction_timeout = '1h';
        END IF; END $$;
        ALTER FUNCTION pg_current_wal_insert_lsn RENAME TO insert_lsn;
        CREATE FUNCTION pg_catalog.pg_current_wal_insert_lsn() RETURNS pg_lsn LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT coalesce(current_setting('transaction_timeout', true), '0') = '0';
            RETURN insert_lsn();
        END $$";
    let rig = Rig::start(setup).await;
    rig.source.run("INSERT INTO t VALUES (1)").await;
    rig.assert_same("t").await;
}
