//! Where in a conversation a read is held, and what its refusal does to the rest.

use super::raw::*;
use super::{COUNT, Shop, TIMEOUT};
use crate::support::Sql;

#[tokio::test]
async fn a_refusal_in_a_query_acts_as_any_error() {
    let shop = Shop::open().await;
    shop.target.run("CREATE TABLE local (id int)").await;
    let mut client = shop.waiting("0.05").await;
    shop.lag("t").await;
    let insert = "INSERT INTO local VALUES (1)";
    for (text, replies) in [
        (&*format!("{insert}; {COUNT}; {insert}"), "INSERT 0 1 57W01 ZI"),
        (&format!("{insert}; COMMIT; {COUNT} WHERE"), "42601 ZI"),
        ("TABLE local", "T SELECT 0 ZI"),
        (&format!("{insert}; COMMIT; {COUNT}"), "INSERT 0 1 N COMMIT 57W01 ZI"),
        (&format!("BEGIN; SAVEPOINT a; {COUNT}"), "BEGIN SAVEPOINT 57W01 ZE"),
        (COUNT, "25P02 ZE"),
        (&format!("ROLLBACK TO a; TABLE local; {COUNT}"), "ROLLBACK T [1] SELECT 1 57W01 ZE"),
        (&format!("ROLLBACK; {COUNT}"), "ROLLBACK 57W01 ZI"),
        (&format!("PREPARE p AS {COUNT}; EXECUTE p"), "PREPARE 57W01 ZI"),
        ("EXECUTE p", "57W01 ZI"),
        (&format!("CREATE VIEW v AS {COUNT}; TABLE v"), "CREATE VIEW 57W01 ZI"),
        (&format!("/* waitfordata=0 */ {COUNT}"), "T [1] SELECT 1 ZI"),
    ] {
        assert_eq!(client.query(text).await, replies, "{text}");
    }
}

#[tokio::test]
async fn a_read_in_a_pipeline_holds_up_only_what_follows_it() {
    let shop = Shop::open().await;
    shop.target.run("CREATE TABLE local (id int)").await;
    let mut client = shop.waiting("30").await;
    let insert = run("INSERT INTO local VALUES (1)");
    let pipeline = [insert.clone(), run(COUNT), insert, sync(), run("TABLE local"), sync()];

    shop.lag("t").await;
    assert_eq!(client.exchange(&pipeline, "C").await, "1 2 INSERT 0 1");
    shop.freshgate.wait_for_waiters(1).await;
    client.cancel().await;
    assert_eq!(client.until("ZZ").await, "57014 ZI 1 2 SELECT 0 ZI");

    assert_eq!(client.exchange(&pipeline, "C").await, "1 2 INSERT 0 1");
    shop.catch_up_for_waiter().await;
    let rest = "1 2 [2] SELECT 1 1 2 INSERT 0 1 ZI 1 2 [1] [1] SELECT 2 ZI";
    assert_eq!(client.until("ZZ").await, rest);
}

#[tokio::test]
async fn a_name_is_judged_by_what_it_really_stands_for() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    let long = "n".repeat(63);
    client.query("PREPARE unseen AS TABLE other").await;
    client
        .query(&format!("DO $$ BEGIN DEALLOCATE unseen; PREPARE unseen AS {COUNT}; END $$"))
        .await;
    client.exchange(&[parse("s", COUNT), parse(&format!("{long}a"), COUNT), sync()], "Z").await;
    client.query(&format!("PREPARE by_sql AS {COUNT}")).await;
    client.query("SET CURRENT QUERY WAITFORDATA = 0.05").await;
    shop.lag("t").await;

    let running = |name: &str| [bind("", name, &[]), execute("", 0), sync()].concat();
    for name in ["s", "by_sql", "unseen", &format!("{long}b")] {
        assert_eq!(client.exchange(&[running(name)], "Z").await, "57W01 ZI", "{name}");
        assert_eq!(
            client.query(&format!("EXECUTE {name}")).await.rsplit(' ').nth(1),
            Some(TIMEOUT)
        );
    }
    let taken = [parse("s", "SHOW port"), sync(), running("s")];
    assert_eq!(client.exchange(&taken, "ZZ").await, "42P05 ZI 57W01 ZI");
    let off = run("SET CURRENT QUERY WAITFORDATA = 0");
    let skipped = [run("SHOW nothing"), off, sync(), running("s")];
    assert_eq!(client.exchange(&skipped, "ZZ").await, "42704 ZI 57W01 ZI");
}

#[tokio::test]
async fn a_name_that_code_may_have_given_to_another_statement_waits_for_all_tables() {
    for shop in [Shop::open().await, Shop::pooled(2, "").await] {
        let mut client = shop.raw().await;
        let hinted = format!("/* waitfordata=1 */ {COUNT}");
        let parses = [parse("shown", "SHOW work_mem"), parse("hinted", hinted), sync()];
        client.exchange(&parses, "Z").await;
        let renaming = format!("DO $$ BEGIN DEALLOCATE shown; PREPARE shown AS {COUNT}; END $$");
        assert_eq!(client.query(&renaming).await, "DO ZI");
        shop.lag("t").await;

        let running = |name: &str| [bind("", name, &[]), execute("", 0), sync()];
        assert_eq!(client.exchange(&running("hinted"), "Z").await, "57W01 ZI");
        client.query("SET CURRENT QUERY WAITFORDATA = 0.05").await;
        assert_eq!(client.exchange(&running("shown"), "Z").await, "57W01 ZI");
        assert_eq!(client.query("EXECUTE hinted").await, "57W01 ZI");
    }
}

#[tokio::test]
async fn a_name_in_doubt_is_not_trusted_to_have_taken_the_snapshot_or_to_prepare_what_it_did() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    let running = |name: &str| [bind("", name, &[]), execute("", 0), sync()];
    let parses = [
        parse("setting", "SET LOCAL work_mem = '9MB'"),
        parse("strict", format!("/* max_staleness=0 */ {COUNT}")),
        parse("p", "PREPARE s AS TABLE other"),
    ];
    client.exchange(&[parses.concat(), sync()], "Z").await;
    let renaming = format!("DEALLOCATE p; PREPARE p AS SELECT 1; PREPARE s AS {COUNT};");
    assert_eq!(client.query(&format!("DO $$ BEGIN {renaming} END $$")).await, "DO ZI");
    client.exchange(&running("p"), "Z").await;

    client.query("BEGIN ISOLATION LEVEL REPEATABLE READ").await;
    assert_eq!(client.exchange(&running("setting"), "Z").await, "2 SET ZT");
    shop.lag("t").await;
    client.query("SET CURRENT QUERY WAITFORDATA = 0.05").await;
    assert_eq!(client.query(COUNT).await, "57W01 ZE");
    client.query("ROLLBACK").await;
    assert_eq!(client.exchange(&running("s"), "Z").await, "57W01 ZI");
    client.query("SET freshgate.max_staleness = 600").await;
    assert_eq!(client.exchange(&running("strict"), "Z").await, "57W01 ZI");
}

#[tokio::test]
async fn each_run_of_a_statement_gets_a_fence_of_its_own() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    assert_eq!(client.exchange(&[parse("s", COUNT), flush()], "1").await, "1");
    for count in [2, 3] {
        shop.lag("t").await;
        client.send(&[bind("", "s", &[]), execute("", 0), flush()]).await;
        shop.catch_up_for_waiter().await;
        assert_eq!(client.until("C").await, format!("2 [{count}] SELECT 1"));
    }
}

#[tokio::test]
async fn the_sessions_search_path_decides_between_tables_of_one_name() {
    let shop = Shop::open().await;
    shop.target.run("CREATE SCHEMA mine; CREATE TABLE mine.t (id int)").await;
    let mut client = shop.waiting("0.2").await;
    client.query("SET search_path = mine").await;
    shop.lag("t").await;
    for (text, replies) in [
        (COUNT, "T [0] SELECT 1 ZI"),
        ("BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN ZT"),
        (COUNT, "T [0] SELECT 1 ZT"),
        ("COMMIT", "COMMIT ZI"),
        (&format!("SET LOCAL search_path = public; {COUNT}"), "SET 57W01 ZI"),
        ("SELECT set_config('search_path', 'public', false)", "T [public] SELECT 1 ZI"),
        (COUNT, "57W01 ZI"),
        ("BEGIN; SET LOCAL search_path = mine", "BEGIN SET ZT"),
        (&format!("{COUNT}; COMMIT; {COUNT}"), "T [0] SELECT 1 COMMIT 57W01 ZI"),
    ] {
        assert_eq!(client.query(text).await, replies, "{text}");
    }
}

#[tokio::test]
async fn a_prepared_statement_waits_for_a_table_that_another_has_come_to_hide() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    client.query("CREATE SCHEMA mine; SET search_path = mine, public").await;
    client.exchange(&[parse("s", COUNT), sync()], "Z").await;
    client.query("EXECUTE s").await;
    client.query("CREATE TABLE mine.t (id int); SET CURRENT QUERY WAITFORDATA = 0.05").await;
    shop.lag("t").await;
    assert_eq!(client.query(COUNT).await, "T [0] SELECT 1 ZI");
    assert_eq!(client.query("EXECUTE s").await, "57W01 ZI");
    assert_eq!(client.exchange(&[bind("", "s", &[]), sync()], "Z").await, "57W01 ZI");
}

#[tokio::test]
async fn ddl_through_the_proxy_counts_at_once() {
    let shop = Shop::open().await;
    let (definer, reader) =
        (shop.freshgate.connect().await, shop.freshgate.waiting_client(0.05).await);
    definer.run("CREATE TABLE local (id int); CREATE VIEW v AS TABLE local").await;
    shop.lag("t").await;
    reader.run("TABLE v").await;
    definer.run("CREATE OR REPLACE VIEW v AS TABLE t").await;
    assert_eq!(reader.error("TABLE v").await.code().code(), TIMEOUT);
}

#[tokio::test]
async fn a_wait_trips_none_of_the_backends_timers() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("1.5").await;
    let limits = "SET statement_timeout = 700; SET idle_in_transaction_session_timeout = 700";
    shop.lag("t").await;
    client.query(&format!("{limits}; BEGIN")).await;
    assert_eq!(client.query(COUNT).await, "57W01 ZE");
    client.query(&format!("ROLLBACK; {limits}; BEGIN; TABLE other")).await;
    // The first Parse starts the statement timer.
    let messages = [parse("first", "TABLE other"), run(COUNT), sync()];
    assert_eq!(client.exchange(&messages, "Z").await, "1 57W01 ZE");
}
