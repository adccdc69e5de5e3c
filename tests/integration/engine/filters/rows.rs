//! `where`.

use super::{LARGE, added, watched, watched_from};
use crate::support::{Cluster, Sql};

const ORDERS: &str = "CREATE TABLE t (id int PRIMARY KEY, region text, note text);
    INSERT INTO t VALUES (1, 'eu', 'a'), (2, 'us', 'hush-hush'), (3, NULL, 'hush-hush')";
const EU: &str = "SELECT * FROM t WHERE region = 'eu'";

#[tokio::test]
async fn a_row_enters_and_leaves_whole_and_the_history_says_so() {
    let rig = added(ORDERS, "t WITH (where = 'region = ''eu''', history = 'h')").await;
    assert_eq!(rig.freshgate.table_column("public.t", "where").await.unwrap(), "region = 'eu'");
    let published =
        "SELECT count(*) FROM pg_publication_rel WHERE prqual IS NOT NULL OR prattrs IS NOT NULL";
    assert_eq!(rig.source.value(published).await, "0");
    for change in [
        &format!("INSERT INTO t VALUES (4, 'us', {LARGE})"),
        "UPDATE t SET region = 'eu' WHERE id = 4",
        "UPDATE t SET id = 5 WHERE id = 4",
        "UPDATE t SET region = 'us', note = 'hush-hush' WHERE id = 1",
        "UPDATE t SET note = note || '!' WHERE id < 4",
        "DELETE FROM t WHERE id = 2",
    ] {
        rig.source.run(change).await;
        rig.assert_holds("t", EU).await;
    }
    let history = "SELECT _op, id, length(note), _before_id, _before_region FROM h ORDER BY _commit_lsn, _seq";
    assert_eq!(
        rig.reader.lines(history).await,
        ["I|1|1||", "I|4|12800||", "U|5|12800|4|eu", "D|1||1|eu"]
    );
    assert_eq!(rig.loaded_rows().await, 1.0);
    // The logs would tell: they have the parameters, and the debug messages.
    assert!(rig.pair.target.log().contains("{eu}") && rig.freshgate.log().contains("DEBUG"));

    assert_eq!(rig.verdicts("t").await, ["Equal"]);
    rig.target.run("UPDATE t SET id = 3, region = NULL").await;
    assert_eq!(rig.verdicts("t").await, ["Different (3) extra, (5) missing"]);
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn the_condition_follows_its_columns_or_stops_the_table() {
    let rig = added(ORDERS, "t WITH (where = 'region = ''eu''')").await;
    // Queued changes are judged by the columns that they had.
    let blocker = rig.block("t").await;
    let changes = "INSERT INTO t VALUES (4, 'eu', 'b'), (5, 'hush-hush', 'eu');
        ALTER TABLE t RENAME region TO area; ALTER TABLE t RENAME note TO region;
        INSERT INTO t VALUES (6, 'eu', 'c'), (7, 'hush-hush', 'eu')";
    rig.source.run(changes).await;
    drop(blocker);
    let kept = "SELECT * FROM t WHERE area = 'eu'";
    rig.assert_holds("t", kept).await;
    assert_eq!(rig.loaded_rows().await, 1.0);
    let shown = rig.freshgate.table_column("public.t", "where").await.unwrap();
    assert_eq!(shown, "region = 'eu' /* region is now area */");

    // This rewrites nothing, and lets another row in.
    rig.source.run("CREATE EXTENSION citext; INSERT INTO t VALUES (8, 'EU', 'd')").await;
    rig.assert_holds("t", kept).await;
    rig.source.run("ALTER TABLE t ALTER area TYPE citext").await;
    rig.assert_holds("t", kept).await;
    rig.source.run("INSERT INTO t VALUES (9, 'Eu', 'e')").await;
    rig.assert_holds("t", kept).await;

    rig.source
        .run("ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET area = 'us' WHERE id = 1")
        .await;
    rig.assert_holds("t", kept).await;

    rig.source.run("ALTER TABLE t ALTER area TYPE int USING length(area)").await;
    rig.assert_error("t", "its condition is not valid").await;
    rig.source.run("ALTER TABLE t DROP area; ALTER TABLE t ADD area text DEFAULT 'eu'").await;
    rig.console.run("RELOAD TABLE t").await;
    rig.assert_error("t", "no ordinary column area, which its condition uses").await;
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn labels_that_trade_places_choose_the_rows_anew() {
    let setup = "CREATE TYPE side AS ENUM ('in', 'out'); CREATE DOMAIN sure AS side NOT NULL;
        CREATE TABLE t (id int PRIMARY KEY, side sure); INSERT INTO t VALUES (1, 'in'), (2, 'out')";
    let rig = added(setup, "t WITH (where = 'side = ''in''')").await;
    let kept = "SELECT * FROM t WHERE side::text = 'in'";
    rig.source.run("ALTER TYPE side ADD VALUE 'far'").await;
    rig.source.run("INSERT INTO t VALUES (3, 'in'), (4, 'far')").await;
    rig.assert_holds("t", kept).await;
    assert_eq!(rig.loaded_rows().await, 1.0);
    let trade =
        "ALTER TYPE side RENAME VALUE 'in' TO 'x'; ALTER TYPE side RENAME VALUE 'out' TO 'in'";
    rig.source.run(trade).await;
    rig.assert_holds("t", kept).await;
    rig.source.run("ALTER TYPE side RENAME VALUE 'in' TO 'y'").await;
    rig.assert_error("t", "its condition is not valid").await;
}

#[tokio::test]
async fn an_error_of_the_condition_does_not_quote_the_row() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, doc text); INSERT INTO t VALUES (1, '1')";
    let rig = added(setup, "t WITH (where = 'doc::int > 0')").await;
    rig.source.run("INSERT INTO t VALUES (2, 'hush-hush')").await;
    rig.assert_error("t", "a row has raised SQLSTATE 22P02 under its condition").await;
    rig.assert_no_secret().await;
    rig.source.run("UPDATE t SET doc = '2' WHERE id = 2").await;
    rig.console.run("RELOAD TABLE t").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn the_source_judges_in_its_own_encoding_and_collation() {
    let source = Cluster::builder().initdb("--encoding=LATIN1").initdb("--locale=C");
    let setup = r#"CREATE TABLE t (id int PRIMARY KEY, city text, name text COLLATE "und-x-icu")"#;
    let rig = watched_from(source, setup, |it| it).await;
    let condition = "octet_length(city) = 4 AND city LIKE 'Kö%' AND name < 'b'";
    rig.console
        .run(&format!("ADD TABLE t WITH (where = '{}')", condition.replace('\'', "''")))
        .await;
    rig.freshgate.wait_until_active().await;
    rig.source
        .run("INSERT INTO t VALUES (1, 'Köln', 'Ä'), (2, 'Köln', 'Z'), (3, 'Kiel', 'a')")
        .await;
    assert_eq!(rig.reader.lines("TABLE t").await, ["1|Köln|Ä"]);
}

#[tokio::test]
async fn split_loads_full_refreshes_and_constant_conditions_hold() {
    let setup = "CREATE TABLE big (id int PRIMARY KEY, v text) WITH (fillfactor = 10);
        INSERT INTO big SELECT n, CASE n % 2 WHEN 0 THEN repeat('x', 500) ELSE repeat('hush-hush', 55) END
        FROM generate_series(1, 2500) n;
        CREATE TABLE keyless AS SELECT n, 'hush-hush' AS s FROM generate_series(1, 4) n;
        CREATE TABLE nothing (id text PRIMARY KEY)";
    let rig = watched(setup, |it| it).await;
    let add = "ADD TABLE big WITH (where = 'id % 2 = 0 -- even'); ADD TABLE nothing WITH (where = 'false');
        ADD TABLE keyless WITH (refresh = 'full', columns = 'n', where = 'n > 2')";
    rig.console.run(add).await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("INSERT INTO keyless VALUES (0, 'hush-hush'), (9, 'hush-hush'); INSERT INTO nothing VALUES ('hush-hush')").await;
    // More than is read ahead at once.
    rig.source.run("UPDATE big SET id = -id").await;
    rig.assert_holds("big", "SELECT * FROM big WHERE id % 2 = 0").await;
    rig.assert_holds("keyless", "SELECT n FROM keyless WHERE n > 2").await;
    rig.assert_holds("nothing", "SELECT WHERE false").await;

    let lanes = "SELECT count(pg_terminate_backend(pid, 10000)) > 0 FROM pg_stat_activity
        WHERE application_name LIKE 'freshgate filter%'";
    assert_eq!(rig.source.value(lanes).await, "t");
    rig.source.run("DELETE FROM big WHERE id < -10").await;
    rig.assert_holds("big", "SELECT * FROM big WHERE id % 2 = 0").await;
    rig.assert_no_secret().await;
}
