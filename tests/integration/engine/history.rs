//! History tables have every operation exactly once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::rig::{Rig, until_value};
use crate::support::{Pair, Sql, psql, run_command};

const TABLE: &str = "CREATE DOMAIN amount AS int NOT NULL;
    CREATE TABLE t (id int PRIMARY KEY, n amount); INSERT INTO t VALUES (1, 10)";

/// All in one batch, where the mirror's changes are merged.
const OPERATIONS: &str = "INSERT INTO t VALUES (2, 20); UPDATE t SET n = 21 WHERE id = 2; COMMIT;
    UPDATE t SET id = 3 WHERE id = 2; COMMIT; INSERT INTO t VALUES (4, 40); DELETE FROM t WHERE id = 4";

async fn with_history(options: &str) -> Rig {
    let rig = Rig::empty(TABLE).await;
    rig.console.run(&format!("ADD TABLE t WITH (history = 'audit.t_ccd'{options})")).await;
    rig.freshgate.wait_until_active().await;
    rig
}

async fn in_one_batch(rig: &Rig, statements: &str) {
    rig.console.run("STOP SYNC").await;
    rig.source.run(statements).await;
    rig.console.run("START SYNC").await;
}

async fn history(rig: &Rig, columns: &str) -> Vec<String> {
    rig.reader
        .lines(&format!("SELECT _op, {columns} FROM audit.t_ccd ORDER BY _commit_lsn, _seq"))
        .await
}

#[tokio::test]
async fn by_default_it_has_the_copy_and_each_operation_with_both_images() {
    let rig = with_history("").await;
    let began = rig.source.value("SELECT clock_timestamp()").await;
    in_one_batch(&rig, &format!("{OPERATIONS}; TRUNCATE t; INSERT INTO t VALUES (5, 50)")).await;
    let expected = [
        "I|1|10||",
        "I|2|20||",
        "U|2|21|2|20",
        "U|3|21|2|21",
        "I|4|40||",
        "D|4||4|40",
        "T||||",
        "I|5|50||",
    ];
    assert_eq!(history(&rig, "id, n, _before_id, _before_n").await, expected);
    let stamps = format!(
        "SELECT count(DISTINCT _commit_lsn), bool_and(_committed_at < now()) FROM audit.t_ccd WHERE _committed_at > '{began}'"
    );
    assert_eq!(rig.target.value(&stamps).await, "3|t");
    rig.assert_same("t").await;
    assert_eq!(
        rig.source.value("SELECT relreplident FROM pg_class WHERE relname = 't'").await,
        "f"
    );
}

#[tokio::test]
async fn alone_incomplete_and_with_after_images_a_new_key_is_a_delete_and_an_insert() {
    let rig = with_history(", mirror = false, complete = false, image = 'after'").await;
    in_one_batch(&rig, OPERATIONS).await;
    assert_eq!(
        history(&rig, "id, n").await,
        ["I|2|20", "U|2|21", "D|2|", "I|3|21", "I|4|40", "D|4|"]
    );
    let rest =
        "SELECT to_regclass('t'), count(*) FROM pg_attribute WHERE attname LIKE '\\_before%'";
    assert_eq!(rig.target.value(rest).await, "|0");
}

#[tokio::test]
async fn condensed_keeps_the_latest_row_of_each_key() {
    let rig = with_history(", condensed = true").await;
    in_one_batch(&rig, OPERATIONS).await;
    assert_eq!(history(&rig, "id, n").await, ["I|1|10", "D|2|", "U|3|21", "D|4|"]);
    rig.source.run("UPDATE t SET n = 11 WHERE id = 1; INSERT INTO t VALUES (4, 41)").await;
    assert_eq!(history(&rig, "id, n").await, ["D|2|", "U|3|21", "U|1|11", "I|4|41"]);
    rig.source.run("TRUNCATE t; INSERT INTO t VALUES (1, 1)").await;
    assert_eq!(history(&rig, "id, n").await, ["T||", "I|1|1"]);
}

#[tokio::test]
async fn toasted_and_generated_values_are_filled_in_and_a_read_of_the_history_waits() {
    let rig = Rig::empty("CREATE TABLE t (id int PRIMARY KEY, n int, big text, twice int GENERATED ALWAYS AS (n * 2) STORED);
        INSERT INTO t SELECT 1, 1, string_agg(md5(n::text), '') FROM generate_series(1, 400) n").await;
    rig.console.run("ADD TABLE t WITH (history = 'audit.t_ccd', image = 'both')").await;
    rig.freshgate.wait_until_active().await;
    let blocker = rig.block("audit.t_ccd").await;
    rig.source.run("UPDATE t SET n = 2").await;
    assert_eq!(
        rig.reader.error("/* waitfordata=0.2 */ TABLE audit.t_ccd").await.code().code(),
        "57W01"
    );
    drop(blocker);
    assert_eq!(
        history(&rig, "length(big), length(_before_big), twice, _before_twice").await,
        ["I|12800||2|", "U|12800|12800|4|2"]
    );
}

#[tokio::test]
async fn schema_changes_keep_old_rows_and_a_reload_is_recorded() {
    let rig = with_history("").await;
    for change in [
        "ALTER TABLE t ADD a text, ADD gone int; UPDATE t SET a = 'seven', gone = 9",
        "ALTER TABLE t RENAME n TO m; ALTER TABLE t DROP gone; ALTER TABLE t ALTER id TYPE int8; UPDATE t SET id = 5000000000",
        "ALTER TABLE t ALTER a TYPE int USING length(a)",
    ] {
        rig.source.run(change).await;
        rig.assert_same("t").await;
    }
    let expected = [
        "I|1|1|10||||",
        "U|1|1|10|10|seven|9|",
        "U|1|5000000000|10|10|seven||",
        "T|0||||||",
        "I|1|5000000000|10||||5",
    ];
    assert_eq!(history(&rig, "_seq, id, m, _before_m, _old1_a, gone, a").await, expected);
}

#[tokio::test]
async fn a_gap_after_the_wal_limit_shows_in_an_incomplete_history() {
    let setup = format!("{TABLE}; CREATE TABLE noise (v text)");
    let rig = Rig::on(Pair::start().await, &setup, |f| {
        f.config("[sync]\nmax_retained_wal_megabytes = 1")
    })
    .await;
    rig.console.run("CREATE REPLICATION SET s WITH (event = 'never'); ADD TABLE t TO s WITH (history = 'audit.t_ccd', complete = false)").await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("UPDATE t SET n = 11; COMMIT; INSERT INTO noise SELECT repeat('x', 1000) FROM generate_series(1, 3000)").await;
    assert!(rig.error_of("public.t").await.contains("max_retained_wal_megabytes"));
    rig.assert_refused("audit.t_ccd", "55W02").await;
    rig.console.run("RELOAD TABLE t").await;
    assert_eq!(history(&rig, "_seq, n").await, ["T|0|", "I|1|11"]);
}

#[tokio::test]
async fn old_rows_are_pruned_but_a_condensed_copy_stays_complete() {
    let setup = format!(
        "{TABLE}; CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u VALUES (1, 1), (2, 2)"
    );
    let rig =
        Rig::on(Pair::start().await, &setup, |f| f.config("[sync]\nhistory_retention_seconds = 1"))
            .await;
    rig.console
        .run(
            "ADD TABLE t WITH (history = 't_ccd'); ADD TABLE u WITH (history = 'u_ccd', condensed)",
        )
        .await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("UPDATE t SET n = 0; DELETE FROM u WHERE id = 2").await;
    until_value(
        &rig.reader,
        "SELECT (SELECT count(*) FROM t_ccd), string_agg(_op || id, ' ') FROM u_ccd",
        "0|I1",
    )
    .await;
}

#[tokio::test]
async fn an_etl_job_misses_no_row_and_sees_none_twice_under_load_and_kills() {
    let mut rig = with_history(", complete = false").await;
    let done = AtomicBool::new(false);
    let write = async |url: String| {
        let writer = crate::support::connect(&url).await;
        for _ in (0..20_000).take_while(|_| !done.load(Relaxed)) {
            writer.run("UPDATE t SET n = n + 1; UPDATE t SET n = n + 1").await;
        }
    };
    let (mut position, mut next) = ("'0/0', 0".to_owned(), 11);
    let mut extract = async |rig: &Rig| {
        let query = format!(
            "SELECT _commit_lsn, _seq, n FROM audit.t_ccd WHERE (_commit_lsn, _seq) > ({position}) ORDER BY _commit_lsn, _seq LIMIT 999"
        );
        let rows = rig.reader.rows(&query).await;
        for row in &rows {
            assert_eq!(row[2], next.to_string());
            (position, next) = (format!("'{}', {}", row[0], row[1]), next + 1);
        }
        rows.len()
    };
    let url = rig.pair.source.url();
    tokio::join!(write(url.clone()), write(url), async {
        for failpoints in ["apply-after-commit=30*off->1*return", ""] {
            for _ in 0..60 {
                extract(&rig).await;
            }
            rig.freshgate.kill().await;
            rig.freshgate.set_env("FAILPOINTS", failpoints);
            rig.freshgate.start_again().await;
            rig.reconnect().await;
        }
        done.store(true, Relaxed);
    });
    while extract(&rig).await > 0 {}
    assert_eq!(rig.source.value("SELECT n + 1 FROM t").await, next.to_string());
    assert!(next > 100);
}

#[tokio::test]
async fn what_cannot_have_a_history_is_refused_with_the_reason() {
    let rig = Rig::empty("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE odd (_op int PRIMARY KEY);
        CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)").await;
    rig.target.run("CREATE TABLE mine (a int)").await;
    for (command, reason) in [
        ("p WITH (history = 'h')", "partitions"),
        ("odd WITH (history = 'h')", "column _op"),
        ("t WITH (history = 'h', condensed)", "deferrable"),
        ("t WITH (history = 'mine')", "not a history table"),
        ("t WITH (history = 't')", "taken"),
        ("t WITH (condensed)", "describe a history"),
        ("t WITH (history = 'h', refresh = 'full')", "no history"),
    ] {
        let error = rig.console.error(&format!("ADD TABLE {command}")).await;
        assert!(error.message().contains(reason), "{command}: {error:?}");
    }
    assert_eq!(
        rig.target.lines("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").await,
        ["mine"]
    );
}

#[tokio::test]
async fn the_example_runs_twice() {
    let script = |name: &str| format!("{}/config/{name}.sql", env!("CARGO_MANIFEST_DIR"));
    let rig = Rig::empty(&std::fs::read_to_string(script("history-source")).unwrap()).await;
    for _ in 0..2 {
        let mut psql = psql(&rig.freshgate.url_for("postgres", "freshgate"));
        run_command(psql.args(["-v", "ON_ERROR_STOP=1", "-f", &script("history")]), "")
            .await
            .success();
    }
    rig.freshgate.wait_until_active().await;
    assert_eq!(rig.freshgate.table_column("public.inventory", "set").await.unwrap(), "st00");
    rig.source.run("UPDATE product SET price = 19.90 WHERE product_id = 1").await;
    let prices = "SELECT _op, price, _before_price FROM product_ccd ORDER BY _commit_lsn, _seq";
    assert_eq!(rig.reader.lines(prices).await, ["I|24.90|", "I|39.00|", "U|19.90|24.90"]);
    assert_eq!(rig.reader.value("SELECT count(*) FROM inventory_ccd").await, "3");
}

#[tokio::test]
async fn an_incomplete_history_has_every_operation_after_add_table_returns() {
    let rig = Rig::empty(TABLE).await;
    rig.console.run("ADD TABLE t WITH (history = 'audit.t_ccd', complete = false)").await;
    rig.source.run("UPDATE t SET n = 11").await;
    assert_eq!(history(&rig, "n").await, ["U|11"]);
}

#[tokio::test]
async fn a_condensed_history_starts_over_when_its_key_changes() {
    let rig = with_history(", condensed = true").await;
    rig.source.run("ALTER TABLE t ALTER id TYPE int8; ALTER TABLE t RENAME id TO k").await;
    assert_eq!(history(&rig, "k, n").await, ["I|1|10"]);
    rig.source.run("ALTER TABLE t ALTER k TYPE text").await;
    rig.assert_same("t").await;
    rig.source.run("UPDATE t SET n = 11").await;
    assert_eq!(history(&rig, "k, n").await, ["T||", "U|1|11"]);
}

#[tokio::test]
async fn no_row_is_added_below_the_positions_of_an_earlier_source() {
    let rig = with_history("").await;
    // As a source whose WAL had come further would have left it.
    rig.target.run("UPDATE audit.t_ccd SET _commit_lsn = '7/0'").await;
    rig.console.run("RELOAD TABLE t").await;
    assert!(rig.error_of("public.t").await.contains("7/0"));
    rig.target.run("ALTER TABLE audit.t_ccd RENAME TO t_ccd_old").await;
    rig.console.run("RELOAD TABLE t").await;
    assert_eq!(history(&rig, "n").await, ["T|", "I|10"]);
}

#[tokio::test]
async fn after_images_take_toasted_values_from_the_mirror_and_leave_the_identity_alone() {
    let big = |blocks: u32| {
        format!("(SELECT string_agg(md5(n::text), '') FROM generate_series(1, {blocks}) n)")
    };
    let setup = format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text, size int GENERATED ALWAYS AS (length(big)) STORED);
        INSERT INTO t VALUES (1, 0, {}), (2, 0, {})",
        big(200),
        big(300)
    );
    let rig = Rig::empty(&setup).await;
    rig.console
        .run("ADD TABLE t WITH (history = 'audit.t_ccd', image = 'after', complete = false)")
        .await;
    let operations = format!(
        "UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET n = 1 WHERE id = 1;
        UPDATE t SET big = {} WHERE id = 3; UPDATE t SET n = 2 WHERE id = 3; TRUNCATE t",
        big(400)
    );
    in_one_batch(&rig, &operations).await;
    let expected = [
        "D|1|||",
        "I|3|0|6400|6400",
        "D|2|||",
        "I|1|0|9600|9600",
        "U|1|1|9600|9600",
        "U|3|0|12800|12800",
        "U|3|2|12800|12800",
        "T||||",
    ];
    assert_eq!(history(&rig, "id, n, length(big), size").await, expected);
    assert_eq!(
        rig.source.value("SELECT relreplident FROM pg_class WHERE relname = 't'").await,
        "d"
    );
}

#[tokio::test]
async fn a_dropped_history_does_not_come_back_without_the_mark_of_a_gap() {
    let rig = with_history("").await;
    rig.target.run("DROP TABLE audit.t_ccd").await;
    rig.source.run("ALTER TABLE t ADD a int").await;
    rig.assert_same("t").await;
    assert_eq!(history(&rig, "n").await, ["T|", "I|10"]);
}

#[tokio::test]
async fn a_parent_is_refused_while_a_partition_has_only_a_history() {
    let rig = Rig::empty(
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT",
    )
    .await;
    rig.console.run("ADD TABLE p1 WITH (history = 'h', mirror = false)").await;
    assert!(rig.console.error("ADD TABLE p").await.message().contains("only as a history"));
}
