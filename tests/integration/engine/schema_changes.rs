//! After any DDL, a waiting read gives the source's answer or INVALID_TABLE_STATE.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::rig::{Rig, until_value};
use crate::support::Sql;

const SHOP: &str = "CREATE TYPE size AS ENUM ('s', 'l');
    CREATE TABLE t (id int PRIMARY KEY, stock int NOT NULL, name varchar(10), size size, n int NOT NULL DEFAULT 0);
    INSERT INTO t SELECT n, n, 'item' || n, 's' FROM generate_series(1, 50) n;
    CREATE TABLE other (id int PRIMARY KEY, n int); INSERT INTO other VALUES (1, 0)";

/// Each is followed without a load. Rows are written before and after, in the same transaction.
const IN_PLACE: &[&str] = &[
    "ALTER TABLE t ADD a text",
    "ALTER TABLE t ADD b numeric[] NOT NULL DEFAULT '{1.50,NULL}', ADD c timestamptz DEFAULT now(), ADD box box DEFAULT '(1,1),(0,0)'",
    "ALTER TABLE t DROP a, ADD a int DEFAULT 7",
    "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME c TO a; ALTER TABLE t RENAME x TO c",
    "ALTER TABLE t ALTER name TYPE varchar(30); UPDATE t SET name = repeat('n', 30)",
    "ALTER TABLE t ALTER stock TYPE numeric(12, 2), ALTER id TYPE bigint",
    "ALTER TABLE t ALTER stock DROP NOT NULL; UPDATE t SET stock = NULL WHERE id = 3",
    "ALTER TABLE t ALTER name SET NOT NULL",
    "CREATE UNIQUE INDEX once ON t (stock); DROP INDEX once; UPDATE t SET stock = 1",
    "ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET id = id / 2, c = id; ALTER TABLE t ADD PRIMARY KEY (c, id)",
    "ALTER TYPE size ADD VALUE 'm' BEFORE 'l'",
    "UPDATE t SET size = 'm' WHERE c > 20; ALTER TYPE size RENAME VALUE 's' TO 'small'; UPDATE t SET size = 'small' WHERE c > 40",
    "ALTER TYPE size RENAME TO fit; ALTER TABLE t ADD second fit DEFAULT 'l'",
    "SAVEPOINT s; ALTER TABLE t DROP name; UPDATE t SET n = -1; ROLLBACK TO s",
    "CLUSTER t USING t_pkey",
    "ALTER TABLE t RENAME TO was_t; ALTER TABLE other RENAME TO t; ALTER TABLE was_t RENAME TO other",
    "ALTER TABLE t RENAME TO was_t; ALTER TABLE other RENAME TO t; ALTER TABLE was_t RENAME TO other",
];

/// The stream cannot carry the values of any of these.
const RELOADING: &[&str] = &[
    "ALTER TABLE t ALTER n TYPE int USING n * 100",
    "ALTER TABLE t ADD luck float8 DEFAULT random()",
    "ALTER TABLE t ADD ident int GENERATED ALWAYS AS IDENTITY, ADD serial_no bigserial",
    "ALTER TABLE t ALTER name TYPE int USING length(name)",
    "ALTER TABLE t ALTER n TYPE int8, ADD constant int DEFAULT 5",
    "DO $$ BEGIN EXECUTE 'ALTER TABLE t ALTER n TYPE int8 US' || 'ING n + 1'; END $$",
    "ALTER TABLE t ADD twice int8 GENERATED ALWAYS AS (id * 2) STORED",
];

const STRUCTURE: &str = "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
        WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
    SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p';
    SELECT enumlabel FROM pg_enum ORDER BY enumsortorder";

fn among_writes(ddl: &str) -> String {
    format!(
        "BEGIN; UPDATE t SET n = n + 1; {ddl}; UPDATE t SET n = n + 1; UPDATE other SET n = n + 1; COMMIT"
    )
}

async fn assert_in_step(rig: &Rig) {
    rig.assert_same("t").await;
    rig.assert_same("other").await;
    let structure = rig.source.lines(STRUCTURE).await;
    crate::support::eventually(&format!("the target has {structure:?}"), async || {
        rig.target.lines(STRUCTURE).await == structure
    })
    .await;
}

#[tokio::test]
async fn changes_are_followed_in_place_under_concurrent_writes() {
    let rig =
        Rig::start_with(SHOP, |freshgate| freshgate.config("[sync]\nauto_reload = false")).await;
    let writer = rig.pair.source.connect().await;
    for ddl in IN_PLACE {
        let done = AtomicBool::new(false);
        let writes = async {
            for _ in (0..1000).take_while(|_| !done.load(Relaxed)) {
                writer.run("UPDATE t SET n = n + 1 WHERE id = 5").await;
            }
        };
        tokio::join!(writes, async {
            rig.source.run(&among_writes(ddl).replace("BEGIN;", "BEGIN; LOCK t;")).await;
            done.store(true, Relaxed);
        });
        assert_in_step(&rig).await;
    }
    rig.source.run("VACUUM FULL t").await;
    assert_in_step(&rig).await;
    assert_eq!(
        rig.source.value("SELECT relreplident FROM pg_class WHERE relname = 't'").await,
        "d"
    );
}

#[tokio::test]
async fn changes_made_while_killed_or_killed_in_the_middle_are_followed() {
    let mut rig =
        Rig::start_with(SHOP, |freshgate| freshgate.config("[sync]\nauto_reload = false")).await;
    for some in IN_PLACE.chunks(6) {
        rig.freshgate.kill().await;
        for ddl in some {
            rig.source.run(&among_writes(ddl)).await;
        }
        // The first batch stops short of its COMMIT, and the second just after.
        for (point, writers) in
            [("apply-before-commit=1*off->pause", "1"), ("apply-after-commit=pause", "0")]
        {
            rig.freshgate.set_env("FAILPOINTS", point);
            let applied = "SELECT sum(position - '0/0') FROM freshgate.sync_positions";
            let before = rig.target.value(applied).await;
            rig.freshgate.start_again().await;
            let open = "count(*) FROM pg_stat_activity WHERE state = 'idle in transaction' AND backend_xid IS NOT NULL";
            until_value(
                &rig.target,
                &format!("SELECT ({applied}) > {before}, (SELECT {open})"),
                &format!("t|{writers}"),
            )
            .await;
            rig.freshgate.kill().await;
        }
        rig.freshgate.set_env("FAILPOINTS", "");
        rig.freshgate.start_again().await;
        rig.reconnect().await;
        assert_in_step(&rig).await;
    }
}

#[tokio::test]
async fn what_the_stream_cannot_carry_is_reloaded_even_if_no_row_is_written() {
    let rig = Rig::start(&format!("{SHOP}; UPDATE t SET n = id")).await;
    for ddl in RELOADING {
        rig.source.run(ddl).await;
        assert_in_step(&rig).await;
    }
    let plain = "SELECT count(*) FROM pg_attribute WHERE attrelid = 't'::regclass AND attgenerated = '' AND (atthasdef OR attidentity <> '')";
    assert_eq!(rig.target.value(plain).await, "0");
}

#[tokio::test]
async fn reloads_survive_writes_and_kills() {
    let mut rig = Rig::start(SHOP).await;
    for some in RELOADING.chunks(4) {
        for ddl in some {
            rig.source.run(&among_writes(ddl)).await;
            rig.source.run("UPDATE t SET n = n + 1").await;
        }
        rig.freshgate.kill().await;
        rig.freshgate.start_again().await;
        rig.reconnect().await;
        assert_in_step(&rig).await;
    }
}

#[tokio::test]
async fn with_auto_reload_off_the_operator_chooses_the_moment() {
    let rig =
        Rig::start_with(SHOP, |freshgate| freshgate.config("[sync]\nauto_reload = false")).await;
    rig.source.run("ALTER TABLE t ALTER stock TYPE int USING stock * 100").await;
    assert!(
        rig.assert_refused("t", "55W02")
            .await
            .detail()
            .unwrap()
            .contains("rewritten on the source")
    );
    let problem = rig.console.value("SHOW PROBLEMS").await;
    assert!(
        problem.starts_with("public.t|it needs a reload")
            && problem.ends_with("|RELOAD TABLE public.t;|table_error"),
        "{problem}"
    );
    rig.console.run("RELOAD TABLE public.t").await;
    assert_in_step(&rig).await;
}

#[tokio::test]
async fn a_rewrite_never_shows_an_older_snapshot_an_empty_table() {
    let rig = Rig::start(SHOP).await;
    let waiting = rig.freshgate.waiting_client(30).await;
    for client in [&waiting, &rig.target] {
        client.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM other").await;
    }
    rig.source.run("ALTER TABLE t ALTER stock TYPE int8").await;
    rig.assert_same("t").await;
    assert_eq!(rig.target.value("SELECT count(*) FROM t").await, "50");
    assert_eq!(waiting.error("SELECT count(*) FROM t").await.code().code(), "57W01");
}

#[tokio::test]
async fn a_dropped_table_and_a_broken_view_are_errors_that_keep_the_data() {
    let rig = Rig::start(SHOP).await;
    rig.target.run("CREATE VIEW names AS SELECT name FROM t").await;
    rig.source.run("ALTER TABLE t DROP name; DROP TABLE other").await;
    assert!(rig.assert_refused("t", "55W02").await.detail().unwrap().contains("view public.names"));
    assert!(
        rig.assert_refused("other", "55W02")
            .await
            .detail()
            .unwrap()
            .contains("dropped on the source")
    );
    assert_eq!(
        rig.target.value("SELECT count(name), (SELECT count(*) FROM other) FROM names").await,
        "50|1"
    );

    rig.target.run("DROP VIEW names").await;
    rig.source.run("CREATE TABLE other (id text PRIMARY KEY, extra date); INSERT INTO other VALUES ('new')").await;
    rig.console.run("RELOAD TABLE public.*").await;
    assert_in_step(&rig).await;
}

#[tokio::test]
async fn a_new_table_that_matches_is_added_before_it_can_be_missed() {
    let rig = Rig::on(crate::support::Pair::start().await, "SELECT", |freshgate| {
        freshgate.tables("public.*")
    })
    .await;
    rig.source.run("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)").await;
    rig.assert_same("a").await;
    rig.source.run("CREATE TABLE b AS SELECT 1 AS id").await;
    rig.assert_refused("b", "42P01").await;
    rig.source.run("ALTER TABLE b ADD PRIMARY KEY (id)").await;
    rig.assert_same("b").await;
    // The usual way to rebuild a table.
    rig.source.run("CREATE SCHEMA work; CREATE TABLE work.a (id int CONSTRAINT new_key PRIMARY KEY, v text); INSERT INTO work.a VALUES (2, 'new')").await;
    rig.source.run("ALTER TABLE a RENAME TO a_old; ALTER TABLE work.a SET SCHEMA public").await;
    rig.assert_same("a").await;
    rig.assert_same("a_old").await;
    rig.source.run("ALTER SCHEMA public RENAME TO shop").await;
    rig.assert_same("shop.b").await;
}

#[tokio::test]
async fn ddl_under_an_old_snapshot_does_not_undo_what_came_between() {
    let rig = Rig::start(SHOP).await;
    let late = rig.pair.source.connect().await;
    late.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    rig.source.run("ALTER TABLE t ADD first int DEFAULT 1").await;
    late.run("ALTER TABLE t ADD second int DEFAULT 2; COMMIT").await;
    assert_in_step(&rig).await;

    late.run("BEGIN; ALTER TYPE size RENAME VALUE 's' TO 'small'").await;
    rig.source.run("ALTER TABLE t ADD third int DEFAULT 3").await;
    late.run("COMMIT").await;
    assert_in_step(&rig).await;
}

#[tokio::test]
async fn the_history_lists_each_version_of_each_column() {
    let rig = Rig::start("CREATE TABLE t (id int PRIMARY KEY, a int)").await;
    for ddl in [
        "ADD b text NOT NULL",
        "RENAME a TO z",
        "SET (fillfactor = 50)",
        "ALTER z TYPE int8, DROP b",
        "RENAME TO u",
    ] {
        rig.source.run(&format!("ALTER TABLE t {ddl}")).await;
    }
    rig.assert_same("u").await;
    let history = rig.console.records("SHOW SCHEMA HISTORY u").await;
    let pick = |row: &tokio_postgres::SimpleQueryRow| {
        ["table", "version", "column", "column_version", "change"]
            .map(|name| row.get(name).unwrap_or("-"))
            .join(" ")
    };
    let changes: Vec<_> =
        history.iter().filter(|row| row.get("change").is_some()).map(pick).collect();
    let expected = [
        "public.t 1 id 1 added",
        "public.t 1 a 1 added",
        "public.t 2 b 1 added",
        "public.t 3 z 2 renamed from a",
        "public.t 4 z 3 type was integer",
        "public.t 4 b 2 dropped",
    ];
    assert_eq!(changes, expected);
    let (first, last) = (&history[0], history.last().unwrap());
    assert_eq!(pick(last), "public.u 5 z 3 -");
    let later = |column: &str, cast: &str| {
        format!("'{}'::{cast} > '{}'", last.get(column).unwrap(), first.get(column).unwrap())
    };
    assert_eq!(
        rig.source
            .value(&format!(
                "SELECT {}, {}",
                later("lsn", "pg_lsn"),
                later("changed_at", "timestamptz")
            ))
            .await,
        "t|t"
    );
}

#[tokio::test]
async fn rows_that_were_never_copied_are_replaced_only_on_command() {
    let rig = Rig::empty("CREATE TABLE t (id int PRIMARY KEY, n int)").await;
    rig.target.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)").await;
    rig.console.run("ADD TABLE t WITH (copy_data = false)").await;
    rig.source
        .run("INSERT INTO t VALUES (2, 2); COMMIT; ALTER TABLE t ALTER n TYPE int USING n * 100")
        .await;
    assert!(rig.assert_refused("t", "55W02").await.detail().unwrap().contains("never copied"));
    assert_eq!(rig.target.value("SELECT count(*) FROM t").await, "2");
    rig.console.run("RELOAD TABLE t").await;
    rig.assert_same("t").await;
}
