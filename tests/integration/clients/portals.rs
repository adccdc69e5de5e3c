//! Portals that run long after their Bind, and SQL's EXECUTE, which looks its statement up as it runs.

use super::raw::*;
use super::{COUNT, Shop};
use crate::support::Sql;

const OTHER: &str = "SELECT count(*) FROM other";
const ON: &str = "SET CURRENT QUERY WAITFORDATA = 0.05";

async fn in_both_modes() -> [Shop; 2] {
    [Shop::pooled(2, "").await, Shop::open().await]
}

#[tokio::test]
async fn an_execute_obeys_the_comments_of_the_statement_that_it_runs() {
    for shop in in_both_modes().await {
        let mut client = shop.raw().await;
        let hinted = format!("/* waitfordata=0.05 */ {COUNT}");
        client.query(&format!("PREPARE by_sql AS {hinted}")).await;
        client.query(&format!("PREPARE strict AS /* max_staleness=0 */ {COUNT}")).await;
        client.exchange(&[parse("parsed", "/* waitfordata=2 */ TABLE t"), sync()], "Z").await;
        client.exchange(&[parse("e", "EXECUTE parsed"), sync()], "Z").await;
        shop.lag("t").await;

        for (text, replies) in [
            ("EXECUTE by_sql", "57W01 ZI"),
            ("EXECUTE parsed", "57W01 ZI"),
            ("EXPLAIN ANALYZE EXECUTE by_sql", "57W01 ZI"),
            (&format!("PREPARE here AS {hinted}; EXECUTE here"), "PREPARE 57W01 ZI"),
            ("/* waitfordata=0 */ EXECUTE by_sql", "T [1] SELECT 1 ZI"),
            ("PREPARE odd AS /* waitfordata=soon */ SELECT 1", "22P02 ZI"),
            ("PREPARE odd AS SELECT set_config('freshgate.waitfordata', '5', false)", "0A000 ZI"),
        ] {
            assert_eq!(client.query(text).await, replies, "{text}");
        }
        assert_eq!(client.exchange(&[run("EXECUTE by_sql"), sync()], "Z").await, "57W01 ZI");
        let bound = [bind("", "e", &[]), execute("", 0), sync()];
        assert_eq!(client.exchange(&bound, "Z").await, "57W01 ZI");

        shop.catch_up().await;
        client.query("SET freshgate.waitfordata = 30; SET freshgate.max_staleness = 600").await;
        assert_eq!(client.query(COUNT).await, "T [2] SELECT 1 ZI");
        shop.lag("t").await;
        assert_eq!(client.query(COUNT).await, "T [2] SELECT 1 ZI");
        client.query(ON).await;
        assert_eq!(client.query("EXECUTE strict").await, "57W01 ZI");
    }
}

#[tokio::test]
async fn an_execute_of_a_statement_about_the_register_is_refused() {
    for shop in in_both_modes().await {
        let mut client = shop.raw().await;
        let leading = "SET CURRENT QUERY WAITFORDATA = 30; TABLE t";
        for text in [ON, "SHOW freshgate.waitfordata", "RESET ALL", leading] {
            let pipeline = [close("Ss"), parse("s", text), sync(), query("EXECUTE s")];
            assert_eq!(client.exchange(&pipeline, "ZZ").await, "3 1 ZI 0A000 ZI", "{text}");
            let replies = client.exchange(&[run("EXECUTE s"), sync()], "Z").await;
            assert_eq!(replies, "1 2 0A000 ZI", "{text}");
        }
        let anew = client.query("DEALLOCATE s; PREPARE s AS SELECT 2; EXECUTE s").await;
        assert_eq!(anew, "DEALLOCATE PREPARE T [2] SELECT 1 ZI");
    }
}

#[tokio::test]
async fn a_lenient_comment_in_a_prepare_does_not_spoil_the_transactions_snapshot() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    for comment in ["waitfordata=0", "max_staleness=600"] {
        client.query("BEGIN ISOLATION LEVEL REPEATABLE READ").await;
        client.query(&format!("PREPARE s AS /* {comment} */ {OTHER}")).await;
        assert_eq!(client.query(COUNT).await, "T [1] SELECT 1 ZT", "{comment}");
        client.query("DEALLOCATE s; COMMIT").await;
    }
}

#[tokio::test]
async fn ddl_that_an_execute_runs_counts_at_once() {
    let shop = Shop::open().await;
    shop.target.run("CREATE VIEW v AS TABLE other").await;
    let mut client = shop.waiting("30").await;
    client.exchange(&[parse("s", "CREATE OR REPLACE VIEW v AS TABLE t"), sync()], "Z").await;
    client.query("BEGIN; EXECUTE s").await;
    shop.lag("t").await;
    client.query(ON).await;
    assert_eq!(client.query("TABLE v").await, "57W01 ZE");
}

#[tokio::test]
async fn a_portal_of_an_execute_waits_for_what_the_name_stands_for_when_it_runs() {
    let shop = Shop::open().await;
    let mut client = shop.waiting("30").await;
    for (count, redefinition) in [
        (2, query(format!("DEALLOCATE s; PREPARE s AS {COUNT}"))),
        (3, [close("Ss"), parse("s", COUNT), sync()].concat()),
    ] {
        client.query(&format!("BEGIN; DEALLOCATE ALL; PREPARE s AS {OTHER}")).await;
        client.exchange(&[parse("", "EXECUTE s"), bind("p", "", &[]), sync()], "Z").await;
        client.exchange(&[redefinition], "Z").await;
        shop.lag("t").await;
        client.send(&[execute("p", 0), query("COMMIT")]).await;
        shop.catch_up_for_waiter().await;
        assert_eq!(client.until("DZ").await, format!("[{count}] SELECT 1 COMMIT ZI"));
    }
}

#[tokio::test]
async fn runs_of_an_execute_share_no_wait_once_its_name_has_been_given_away() {
    for shop in in_both_modes().await {
        let mut client = shop.raw().await;
        client.query(&format!("PREPARE s AS {OTHER}")).await;
        client.exchange(&[parse("e", "/* waitfordata=2 */ EXECUTE s"), sync()], "Z").await;
        shop.lag("t").await;
        let running = [bind("", "e", &[]), execute("", 0)].concat();
        let pipeline = [running.clone(), close("Ss"), parse("s", COUNT), running, sync()];
        assert_eq!(client.exchange(&pipeline, "Z").await, "2 [1] SELECT 1 3 1 57W01 ZI");
    }
}

#[tokio::test]
async fn a_portal_that_looks_up_its_tables_as_it_runs_waits_for_those() {
    let shop = Shop::open().await;
    shop.target.run("CREATE SCHEMA mine; CREATE TABLE mine.t (id int)").await;
    let mut client = shop.waiting("2").await;
    client.query(&format!("SET search_path = mine; PREPARE s AS {COUNT}")).await;
    shop.lag("t").await;
    for text in ["EXECUTE s", "COPY t TO STDOUT"] {
        client.query("BEGIN").await;
        let bound = [parse("", text), bind("p", "", &[]), sync()];
        assert_eq!(client.exchange(&bound, "Z").await, "1 2 ZT");
        client.query("SET search_path = public").await;
        assert_eq!(client.exchange(&[execute("p", 0), sync()], "Z").await, "57W01 ZE", "{text}");
        client.query("ROLLBACK").await;
    }
}

#[tokio::test]
async fn a_portal_that_has_run_gives_its_other_rows_without_a_wait() {
    for shop in in_both_modes().await {
        let mut client = shop.waiting("30").await;
        client.query("BEGIN; PREPARE s AS SELECT n FROM other, generate_series(1, 2) n").await;
        let first = [parse("", "EXECUTE s"), bind("p", "", &[]), execute("p", 1), sync()];
        assert_eq!(client.exchange(&first, "Z").await, "1 2 [1] s ZT");
        shop.lag("t").await;
        client.query(&format!("DEALLOCATE s; {ON}")).await;
        assert_eq!(client.exchange(&[execute("p", 0), sync()], "Z").await, "[2] SELECT 1 ZT");
    }
}

#[tokio::test]
async fn a_message_that_fails_or_is_skipped_leaves_its_portal_as_it_was() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    shop.lag("t").await;
    let failing = run("SHOW nothing");
    for (what, messages) in [
        ("Close", vec![failing.clone(), close("Pp")]),
        ("Execute", vec![failing, execute("p", 0)]),
        ("Bind", vec![parse("", "SHOW port"), bind("p", "", &[])]),
    ] {
        client.query("RESET ALL; BEGIN").await;
        let bound = [parse("", COUNT), bind("p", "", &[]), query("SAVEPOINT a")];
        client.exchange(&bound, "Z").await;
        assert!(client.exchange(&[messages.concat(), sync()], "Z").await.ends_with("ZE"));
        client.query(&format!("ROLLBACK TO a; {ON}")).await;
        assert_eq!(client.exchange(&[execute("p", 0), sync()], "Z").await, "25001 ZE", "{what}");
        client.query("ROLLBACK").await;
    }
}
