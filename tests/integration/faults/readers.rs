//! Readers of the target that are in the way of a schema change.

use std::time::Duration;

use tokio_postgres::Client;
use tokio_postgres::error::DbError;

use super::{TWO_TABLES, assert_mentions, two_tables_on};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, eventually, eventually_within};

const LIMIT: &str = "sync.max_reader_delay_seconds = 0.2";
const TOO_SLOW: &str = "SET statement_timeout = 10; SELECT pg_sleep(600)";

async fn change_under_sleeper(rig: &Rig, change: &str) {
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until_value(&rig.target, sleepers, "1").await;
    rig.source.run(change).await;
}

/// Runs a report on `table`, makes `change` on the source meanwhile, and returns the report's error.
async fn report_under(rig: &Rig, reader: &Client, report: &str, change: &str) -> DbError {
    tokio::join!(reader.error(report), change_under_sleeper(rig, change)).0
}

#[track_caller]
fn assert_conflict(error: &DbError, action: &str) {
    assert_eq!(error.code().code(), "40001", "{error:?}");
    assert_eq!(error.message(), format!("{action} due to conflict with recovery"));
    assert_eq!(error.detail(), Some("User was holding a relation lock for too long."));
}

#[tokio::test]
async fn a_reader_that_delays_a_change_gets_the_error_of_a_standby_on_any_node() {
    let rig = two_tables_on(Cluster::builder(), |freshgate| freshgate.config(LIMIT)).await;
    let follower = rig.pair.freshgate().start().await;
    let bystander = rig.freshgate.connect().await;
    bystander.run("BEGIN; TABLE b").await;

    let (reader, report) = (follower.connect().await, "SELECT pg_sleep(600) FROM a");
    for change in ["ALTER TABLE a ADD w int", "ALTER TABLE a ALTER w TYPE text USING 'x'"] {
        assert_conflict(&report_under(&rig, &reader, report, change).await, "canceling statement");
        rig.assert_same("a").await;
    }
    let timeout = reader.error(TOO_SLOW).await;
    assert_eq!(timeout.code().code(), "57014");

    // A cancel leaves the locks from before a savepoint.
    let reader = rig.freshgate.connect().await;
    reader.run("BEGIN; TABLE a; SAVEPOINT s").await;
    let stubborn = "DO $$ BEGIN PERFORM pg_sleep(600);
        EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(600); END $$";
    let error = report_under(&rig, &reader, stubborn, "ALTER TABLE a DROP w").await;
    assert_conflict(&error, "terminating connection");
    rig.assert_same("a").await;

    // A cancel that the reader has swallowed explains no later one.
    let reader = rig.freshgate.connect().await;
    let lenient = "DO $$ BEGIN PERFORM pg_sleep(600) FROM a;
        EXCEPTION WHEN query_canceled THEN NULL; END $$";
    tokio::join!(reader.run(lenient), change_under_sleeper(&rig, "ALTER TABLE a ADD x int"));
    let marks = "SELECT FROM pg_locks WHERE objsubid = 2 AND classid::int >> 16 = 26226";
    let are_gone = async || rig.target.rows(marks).await.is_empty();
    eventually_within(Duration::from_secs(20), "the marks are gone", are_gone).await;
    assert_eq!(reader.error(TOO_SLOW).await.code().code(), "57014");

    bystander.run("COMMIT").await;
    assert_eq!(rig.freshgate.metric("freshgate_readers_ended_total").await, 4.0);
    let suicide = bystander.error("SELECT pg_terminate_backend(pg_backend_pid())").await;
    assert_eq!(suicide.code().code(), "57P01");
}

#[tokio::test]
async fn an_idle_transaction_that_delays_a_view_is_named_and_ended_once_there_is_a_limit() {
    let setup = format!("{TWO_TABLES}; CREATE VIEW v AS SELECT id FROM a");
    let rig = Rig::on(Pair::start().await, &setup, |freshgate| {
        freshgate.tables("a,b").flag("--schema", "full")
    })
    .await;
    rig.assert_same("v").await;
    let reader = rig.pair.target.connect().await;
    let culprit = format!("process {} holds", reader.value("SELECT pg_backend_pid()").await);
    reader.run("BEGIN; TABLE v").await;
    rig.source.run("CREATE OR REPLACE VIEW v AS SELECT id, v FROM a").await;
    eventually("a timeout names the reader", async || {
        let timeout = rig.reader.error("/* waitfordata=0.1 */ TABLE v").await;
        timeout.detail().unwrap().contains(&culprit)
    })
    .await;

    rig.freshgate.rewrite_config(LIMIT);
    rig.console.run("RELOAD CONFIG").await;
    rig.assert_same("v").await;
    eventually("the reader has been ended", async || reader.is_closed()).await;
}

#[tokio::test]
async fn readers_that_overlap_cannot_put_a_view_off_for_good() {
    let setup = format!("{TWO_TABLES}; CREATE VIEW v AS SELECT id FROM a");
    let rig = Rig::on(Pair::start().await, &setup, |freshgate| {
        freshgate.tables("a,b").flag("--schema", "full").config("sync.max_reader_delay_seconds = 3")
    })
    .await;
    rig.assert_same("v").await;
    let readers = [rig.pair.target.connect().await, rig.pair.target.connect().await];
    readers[0].run("BEGIN; TABLE v").await;
    rig.source.run("CREATE OR REPLACE VIEW v AS SELECT id, v FROM a").await;

    // Each lets go once the other has the lock, so none stays for as long as the limit.
    let mut turn = 0;
    eventually_within(Duration::from_secs(20), "a reader is ended", async || {
        turn += 1;
        readers[turn % 2].batch_execute("BEGIN; TABLE v").await.ok();
        readers[(turn + 1) % 2].batch_execute("SELECT pg_sleep(0.6); COMMIT").await.ok();
        rig.freshgate.metric("freshgate_readers_ended_total").await > 0.0
    })
    .await;
    drop(readers);
    rig.assert_same("v").await;
}

#[tokio::test]
async fn without_a_limit_the_reader_stays_and_is_named() {
    let rig = two_tables_on(Cluster::builder(), |freshgate| freshgate).await;
    let reader = rig.freshgate.connect().await;
    let culprit = format!("process {} holds", reader.value("SELECT pg_backend_pid()").await);
    reader.run("BEGIN; TABLE a").await;
    rig.source.run("ALTER TABLE a ADD w int").await;
    let problems = async || rig.console.lines("SHOW PROBLEMS").await.concat();
    eventually("it is a problem", async || problems().await.contains("blocked_table")).await;

    // Also in the pauses between two attempts.
    for _ in 0..5 {
        let timeout = rig.reader.error("/* waitfordata=0.1 */ TABLE a").await;
        assert_mentions(timeout.detail().unwrap(), &culprit);
        assert_mentions(&rig.console.lines("SHOW TABLES").await.concat(), &culprit);
        assert_mentions(&problems().await, &culprit);
    }
    reader.run("COMMIT").await;
    rig.assert_same("a").await;
    eventually("the problem is gone", async || problems().await.is_empty()).await;

    // Nobody asks the target why a statement was cancelled.
    assert_eq!(reader.error(TOO_SLOW).await.code().code(), "57014");
    let inquiries = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT objid::int%'";
    assert_eq!(rig.target.value(inquiries).await, "0");
}
