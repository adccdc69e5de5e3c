//! Timed sets and full refreshes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::rig::{Rig, until_value};
use crate::support::{Pair, Sql};

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL);
    CREATE UNLOGGED TABLE loose (n int); INSERT INTO a VALUES (1, 0); INSERT INTO b VALUES (1, 0); INSERT INTO loose VALUES (0), (0)";

async fn timed(options: &str, config: &str) -> Rig {
    let rig = Rig::on(Pair::start().await, TABLES, |freshgate| freshgate.config(config)).await;
    rig.console
        .run(&format!("CREATE REPLICATION SET s WITH ({options}); ADD TABLE a, b TO s"))
        .await;
    rig.freshgate.wait_until_active().await;
    rig
}

async fn timeout_detail(rig: &Rig, table: &str) -> String {
    let error = rig.reader.error(&format!("/* waitfordata=0.5 */ SELECT * FROM {table}")).await;
    assert_eq!(error.code().code(), "57W01", "{error:?}");
    error.detail().unwrap().to_owned()
}

#[tokio::test]
async fn an_event_set_moves_only_on_its_event_also_across_a_restart() {
    let mut rig = timed("timing = 'event', event = 'End_Of_Day'", "").await;
    rig.source.run("UPDATE a SET n = 1").await;
    assert!(timeout_detail(&rig, "a").await.contains("moves only on its event"));
    // Neither a table with nothing pending nor a snapshot waits for the event.
    assert_eq!(
        rig.reader.value("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT n FROM b; COMMIT").await,
        "0"
    );
    rig.console.run("POST EVENT end_of_day").await;
    assert_eq!(rig.target.value("SELECT n FROM a").await, "1");

    rig.source.run("UPDATE a SET n = 2").await;
    rig.freshgate.kill().await;
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    timeout_detail(&rig, "a").await;
    assert_eq!(rig.console.error("POST EVENT other").await.code().code(), "42704");
    rig.console.run("ALTER REPLICATION SET s SET (timing = 'continuous')").await;
    rig.assert_same("a").await;
}

#[tokio::test]
async fn a_waiting_read_starts_an_interval_cycle_unless_that_is_turned_off() {
    let rig = timed("timing = 'interval', interval = '1h'", "").await;
    rig.source.run("UPDATE a SET n = 1; COMMIT; UPDATE b SET n = 1").await;
    rig.console.run("STOP SYNC s; START SYNC s").await;
    assert_eq!(rig.target.value("SELECT n FROM a").await, "0");
    rig.assert_same("a").await;
    until_value(&rig.target, "SELECT n FROM b", "1").await;

    let rig = timed("interval = '1 hour'", "[sync]\nearly_cycles = false").await;
    rig.source.run("UPDATE a SET n = 1").await;
    assert!(timeout_detail(&rig, "a").await.contains("moves only once in 1h"));
    rig.console.run("ALTER REPLICATION SET s SET (interval = '200ms')").await;
    until_value(&rig.target, "SELECT n FROM a", "1").await;
    for options in [
        "timing = 'event'",
        "interval = '5'",
        "interval = '0s'",
        "timing = 'continuous', event = 'e'",
    ] {
        assert_eq!(
            rig.console
                .error(&format!("ALTER REPLICATION SET s SET ({options})"))
                .await
                .code()
                .code(),
            "22023"
        );
    }
}

#[tokio::test]
async fn each_cycle_ends_on_one_boundary_for_the_whole_set() {
    let rig = timed("event = 'e'", "").await;
    let (writer, done) = (rig.pair.source.connect().await, AtomicBool::new(false));
    let writes = async {
        for _ in (0..20_000).take_while(|_| !done.load(Relaxed)) {
            writer.run("UPDATE a SET n = n + 1; COMMIT; UPDATE b SET n = n + 1; COMMIT; UPDATE loose SET n = n + 1").await;
        }
    };
    tokio::join!(writes, async {
        let mut last = "b";
        for cycle in 0..16 {
            if cycle == 8 {
                rig.console.run("ADD TABLE loose TO s WITH (refresh = 'full')").await;
                rig.freshgate.wait_until_active().await;
                last = "loose";
            }
            rig.console.run("POST EVENT e").await;
            let spread = format!(
                "SELECT a.n >= b.n AND b.n >= last.n AND a.n - last.n <= 1, a.n, b.n, last.n FROM a, b, {last} last LIMIT 1"
            );
            let row = rig.target.value(&spread).await;
            assert!(row.starts_with("t|"), "cycle {cycle}: {row}");
        }
        done.store(true, Relaxed);
    });
    assert_ne!(rig.target.value("SELECT n FROM a").await, "0");
}

#[tokio::test]
async fn a_full_refresh_needs_no_key_and_no_publication_and_blocks_no_reader() {
    let mut rig = Rig::empty(TABLES).await;
    rig.console.run("ADD TABLE loose WITH (refresh = 'full')").await;
    rig.assert_same("loose").await;
    rig.target.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM loose").await;
    for change in ["UPDATE loose SET n = 1", "INSERT INTO loose VALUES (NULL)"] {
        rig.source.run(change).await;
        rig.assert_same("loose").await;
    }
    assert_eq!(rig.target.value("SELECT sum(n), count(*) FROM loose; COMMIT").await, "0|2");
    let touched = "SELECT relreplident, (SELECT count(*) FROM pg_publication_tables WHERE schemaname = 'public') FROM pg_class WHERE relname = 'loose'";
    assert_eq!(rig.source.value(touched).await, "d|0");

    let copied = rig.loaded_rows().await;
    rig.assert_same("loose").await;
    assert_eq!(rig.loaded_rows().await, copied, "nothing has committed since the last snapshot");

    rig.freshgate.kill().await;
    rig.source
        .run("ALTER TABLE loose ADD v text DEFAULT 'new'; DELETE FROM loose WHERE n IS NULL")
        .await;
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.assert_same("loose").await;
    rig.source.run("DROP TABLE loose").await;
    rig.assert_refused("loose", "55W02").await;
}

#[tokio::test]
async fn a_read_of_several_refreshed_tables_ends_while_the_source_is_written() {
    let rig = Rig::empty(TABLES).await;
    rig.console.run("ADD TABLE a, b, loose WITH (refresh = 'full')").await;
    rig.freshgate.wait_until_active().await;
    let (writer, done) = (rig.pair.source.connect().await, AtomicBool::new(false));
    let writes = async {
        for _ in (0..200_000).take_while(|_| !done.load(Relaxed)) {
            writer.run("UPDATE a SET n = n + 1").await;
        }
    };
    tokio::join!(writes, async {
        let copied = rig.loaded_rows().await;
        assert_eq!(
            rig.reader.value("/* waitfordata=20 */ SELECT count(*) FROM a, b, loose").await,
            "2"
        );
        assert_eq!(rig.loaded_rows().await - copied, 4.0, "each is copied once");
        done.store(true, Relaxed);
    });
}

#[tokio::test]
async fn a_cycle_that_fell_due_during_an_outage_applies_all_that_was_committed() {
    let mut rig = timed("interval = '1h'", "[sync]\nearly_cycles = false").await;
    rig.freshgate.kill().await;
    rig.source
        .run("INSERT INTO b SELECT generate_series(2, 20000); COMMIT; UPDATE a SET n = 1")
        .await;
    rig.target.run("UPDATE freshgate.sync_sets SET cycled_at = cycled_at - interval '2h'").await;
    rig.freshgate.start_again().await;
    until_value(&rig.target, "SELECT n FROM a", "1").await;
}

#[tokio::test]
async fn an_event_for_a_stopped_set_keeps_its_place_across_a_restart() {
    let mut rig = timed("event = 'e', start = false", "").await;
    rig.source.run("UPDATE a SET n = 1").await;
    rig.console.run("POST EVENT e").await;
    rig.source.run("UPDATE a SET n = 2").await;
    rig.freshgate.kill().await;
    rig.freshgate.start_again().await;
    rig.reconnect().await;
    rig.console.run("START SYNC s").await;
    until_value(&rig.target, "SELECT n FROM a", "1").await;
    timeout_detail(&rig, "a").await;
}
