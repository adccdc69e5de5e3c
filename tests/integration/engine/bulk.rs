//! The paths that large amounts take: a stream that is read in gulps, and inserts that are copied.

use super::rig::{Rig, until_value};
use crate::support::{Cluster, ClusterBuilder, Pair, Relay, Sql};

const TABLE: &str = "CREATE TABLE t (id serial PRIMARY KEY, v text)";

/// While lock 1 is held, a writer stops at the row that says so.
const TRAP: &str = "
    CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_xact_lock_shared(1);
        RETURN NEW;
    END $$;
    CREATE TRIGGER trap BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.v = 'stop') EXECUTE FUNCTION trap();
    ALTER TABLE t ENABLE ALWAYS TRIGGER trap";
const TRAPPED_COPIES: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND query LIKE 'COPY %'";

fn insert(rows: u32, value: &str) -> String {
    format!("INSERT INTO t (v) SELECT {value} FROM generate_series(1, {rows}) n")
}

#[tokio::test]
async fn copied_rows_keep_their_values_and_their_place_among_other_changes() {
    let rig = Rig::start(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text, u int UNIQUE,
            size int GENERATED ALWAYS AS (length(v)) STORED);
        INSERT INTO t (u) VALUES (1), (2)",
    )
    .await;
    rig.target.run("ALTER TABLE t ADD how text DEFAULT current_query()").await;
    let awkward =
        r"(ARRAY[NULL, '', '\N', '\.', E'\n\\.\n', E'a\tb\rc\nd', '\', ' é '])[1 + n % 8]";
    rig.source
        .run(&format!(
            "DELETE FROM t WHERE u = 1; UPDATE t SET u = 0;
            INSERT INTO t (v, u) SELECT {awkward}, n FROM generate_series(1, 30000) n;
            UPDATE t SET v = 'later' WHERE u % 1000 = 0; DELETE FROM t WHERE u % 1000 = 7"
        ))
        .await;
    rig.assert_same_answer("SELECT id, v, u, size FROM t").await;
    let inserted = "SELECT count(*) FROM t WHERE how NOT LIKE 'COPY %' AND u > 0 AND v <> 'later'";
    assert_eq!(rig.target.value(inserted).await, "0");
}

#[tokio::test]
async fn a_copied_value_is_never_cut_to_fit_and_never_logged() {
    let rig = Rig::start(&format!("{TABLE}; CREATE TABLE other (id int PRIMARY KEY)")).await;
    rig.target.run("ALTER TABLE t ALTER v TYPE varchar(5)").await;
    rig.source.run(&insert(2000, "CASE n WHEN 1500 THEN 'a secret' ELSE 'fits' END")).await;
    assert!(rig.error_of("public.t").await.contains("too long"));
    assert_eq!(rig.target.value("SELECT count(*) FROM t").await, "0");
    assert!(!rig.freshgate.log().contains("secret"));
    rig.source.run("INSERT INTO other VALUES (1)").await;
    rig.assert_same("other").await;
}

/// The key is deferrable, so the target does not enforce it: a doubled row would stay.
#[tokio::test]
async fn a_copy_that_is_broken_off_lands_once() {
    let pair = Pair::start().await;
    let link = Relay::to(pair.target.port()).await;
    let table = "CREATE TABLE t (id serial PRIMARY KEY DEFERRABLE, v text)";
    let mut rig = Rig::on(pair, table, |f| f.target(&link.url()).tables("t")).await;
    rig.assert_same("t").await;
    rig.target.run(TRAP).await;
    for fault in ["cut", "kill", "cancel", "stop"] {
        let before = rig.target.value("SELECT count(*) FROM t").await;
        rig.target.run("SELECT pg_advisory_lock(1)").await;
        rig.source.run(&insert(20_000, "CASE n WHEN 15000 THEN 'stop' ELSE 'go' END")).await;
        until_value(&rig.target, TRAPPED_COPIES, "1").await;
        assert_eq!(rig.target.value("SELECT count(*) FROM t").await, before);
        match fault {
            "cut" => link.cut(),
            "kill" => {
                rig.freshgate.kill().await;
                rig.freshgate.start_again().await;
            }
            "cancel" => {
                rig.target.run(&TRAPPED_COPIES.replace("*", "pg_cancel_backend(pid)")).await
            }
            _ => rig.console.run("STOP SYNC; START SYNC").await,
        }
        rig.target.run("SELECT pg_advisory_unlock(1)").await;
        rig.reconnect().await;
        rig.assert_same_answer("SELECT count(*), sum(id) FROM t").await;
    }
    assert_eq!(rig.freshgate.log().matches(" loaded ").count(), 1);
}

#[tokio::test]
async fn a_stream_that_is_read_in_gulps_survives_a_cut() {
    cut_between_gulps(Cluster::builder(), "disable").await;
}

#[tokio::test]
async fn so_does_one_over_tls() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let source = Cluster::builder()
        .setting("ssl", "on")
        .file("server.crt", made.cert.pem())
        .file("server.key", made.signing_key.serialize_pem());
    cut_between_gulps(source, "require").await;
}

/// The failpoint makes the stream count as dense, however slow the machine is.
async fn cut_between_gulps(source: ClusterBuilder, sslmode: &str) {
    let source = source.setting("logical_decoding_work_mem", "64kB");
    let pair = Pair::start_with(source, Cluster::builder()).await;
    let link = Relay::to(pair.source.port()).await;
    let url = format!("{}?sslmode={sslmode}", link.url());
    let rig = Rig::on(pair, TABLE, |f| {
        f.source(&url).tables("t").env("FAILPOINTS", "stream-dense=return")
    })
    .await;
    rig.assert_same("t").await;
    let transactions =
        format!("DO $$ BEGIN FOR i IN 1..1000 LOOP {}; COMMIT; END LOOP; END $$", insert(5, "n"));
    for cuts in [0.0, 1.0] {
        rig.source.run(&transactions).await;
        rig.source.run(&format!("BEGIN; {}", insert(5000, "repeat('x', 200)"))).await;
        if cuts > 0.0 {
            link.cut();
        }
        rig.source.run(&format!("{}; COMMIT", insert(1, "repeat('y', 300000)"))).await;
        rig.assert_same("t").await;
        assert_eq!(rig.freshgate.metric("freshgate_sync_restarts_total").await, cuts);
    }
}

/// The failpoint makes each pause last an hour, unless a read ends it.
#[tokio::test]
async fn a_waiting_read_ends_the_pause_of_a_stream_that_nobody_wanted() {
    let rig = Rig::start_with(TABLE, |f| f.env("FAILPOINTS", "stream-unwanted=return")).await;
    for _ in 0..20 {
        rig.source.run(&insert(3, "n")).await;
        rig.assert_same("t").await;
    }
    assert_eq!(rig.freshgate.metric("freshgate_sync_restarts_total").await, 0.0);
}
