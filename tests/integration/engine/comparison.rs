//! Without event triggers, no waiting read misses DDL.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::rig::{Rig, until_value};
use crate::support::Sql;

const TABLES: &str = "CREATE TYPE mood AS ENUM ('m0'); CREATE TYPE pair AS (a int);
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1); CREATE INDEX by_n ON t (n);
    CREATE TABLE moods (id int PRIMARY KEY, m mood); INSERT INTO moods VALUES (1, 'm0');
    CREATE TABLE pairs (id int PRIMARY KEY, p pair); INSERT INTO pairs VALUES (1, '(1)');
    CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)";

/// Changes every value, and sends nothing through the stream.
const REWRITE: &str = "ALTER TABLE t ALTER n TYPE int USING n + 99";

pub async fn without_triggers(setup: &str) -> Rig {
    Rig::start_with(setup, |freshgate| freshgate.config("[sync]\ninstall_triggers = false")).await
}

async fn assert_follows_ddl(rig: &Rig) {
    for n in 1..=3 {
        for (ddl, table) in [
            (REWRITE.to_owned(), "t"),
            (format!("ALTER TABLE t ADD c{n} int DEFAULT {n}"), "t"),
            (format!("ALTER TABLE t RENAME c{n} TO d{n}"), "t"),
            (format!("ALTER TABLE t DROP d{n}"), "t"),
            (format!("ALTER TYPE mood RENAME VALUE 'm{}' TO 'm{n}'", n - 1), "moods"),
            (format!("ALTER TYPE pair ADD ATTRIBUTE a{n} int"), "pairs"),
            (
                format!(
                    "CREATE TABLE p{n} PARTITION OF p FOR VALUES IN ({n}); INSERT INTO p VALUES ({n})"
                ),
                "p",
            ),
            (format!("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES ({n})"), "new"),
            (
                format!(
                    "DROP TABLE new; CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (-{n})"
                ),
                "new",
            ),
            (format!("ALTER TABLE new RENAME TO old{n}"), &format!("old{n}")),
            (
                format!(
                    "CREATE TABLE staged (id int PRIMARY KEY); INSERT INTO staged VALUES ({n})"
                ),
                "staged",
            ),
            (format!("DROP TABLE old{n}; ALTER TABLE staged RENAME TO old{n}"), &format!("old{n}")),
        ] {
            rig.source.run(&ddl).await;
            rig.assert_same(table).await;
        }
    }
}

#[tokio::test]
async fn the_next_read_has_it() {
    let rig = without_triggers(TABLES).await;
    assert_follows_ddl(&rig).await;
    let publication = rig.source.value("SELECT slot_name FROM pg_replication_slots").await;
    rig.source.run(&format!("ALTER PUBLICATION {publication} DROP TABLE t; DELETE FROM t")).await;
    rig.assert_refused("t", "55W02").await;
    rig.source.run("DROP TABLE moods").await;
    rig.assert_refused("moods", "55W02").await;
}

#[tokio::test]
async fn so_has_the_next_read_on_a_follower() {
    let mut rig = without_triggers(TABLES).await;
    let follower = rig.pair.freshgate().start().await;
    rig.reader = follower.waiting_client(50).await;
    assert_follows_ddl(&rig).await;
}

#[tokio::test]
async fn a_load_that_is_older_than_the_accepted_catalog_releases_no_read() {
    let rig = without_triggers(TABLES).await;
    let follower = rig.pair.freshgate().start().await;
    // The load builds the index after it has let go of the source's table.
    rig.target.run("DROP INDEX by_n").await;
    let blocker = rig.pair.target.connect().await;
    blocker.run("BEGIN; LOCK t IN ROW EXCLUSIVE MODE").await;
    rig.console.run("RELOAD TABLE t").await;
    let building =
        "SELECT count(*) FROM pg_locks WHERE mode = 'ShareLock' AND relation = 't'::regclass";
    until_value(&rig.target, building, "1").await;
    rig.source.run(REWRITE).await;
    rig.assert_same("moods").await;

    let (far, read) = (follower.waiting_client(50).await, "SELECT n FROM t");
    let (near, far, ()) = tokio::join!(rig.reader.value(read), far.value(read), async {
        rig.freshgate.wait_for_waiters(1).await;
        follower.wait_for_waiters(1).await;
        blocker.run("COMMIT").await;
    });
    assert_eq!((&*near, &*far), ("100", "100"));
}

#[tokio::test]
async fn ddl_that_never_pauses_starves_no_read_and_reloads_no_other_table() {
    let rig =
        without_triggers(&format!("{TABLES}; CREATE SCHEMA s; CREATE TABLE s.t (n int)")).await;
    let (other, done, loaded) =
        (rig.pair.source.connect().await, AtomicBool::new(false), rig.loaded_rows().await);
    let altering = async {
        for _ in (0..200_000).take_while(|_| !done.load(Relaxed)) {
            other.run("ALTER TABLE s.t ALTER n SET STATISTICS 10").await;
        }
        assert!(done.load(Relaxed), "the reads passed only once the DDL had ended");
    };
    tokio::join!(altering, async {
        for _ in 0..20 {
            rig.source.run("UPDATE t SET n = n + 1").await;
            rig.assert_same("t").await;
        }
        done.store(true, Relaxed);
    });
    assert_eq!(rig.loaded_rows().await, loaded);
}
