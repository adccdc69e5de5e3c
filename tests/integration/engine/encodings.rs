//! Target names, source encodings and column widths.

use super::rig::Rig;
use crate::support::{Pair, Sql, connect};

const WIDTHS: &str =
    "SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute
    WHERE attrelid = 't'::regclass AND attnum > 0";

/// Replaces the source's database with one in `encoding`.
async fn source_in(encoding: &str, setup: &str) -> Rig {
    let pair = Pair::start().await;
    let server = connect(&pair.source.url_for("postgres", "postgres")).await;
    server.run("DROP DATABASE app").await;
    server
        .run(&format!("CREATE DATABASE app ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"))
        .await;
    let rig = Rig::on(pair, setup, |freshgate| freshgate.tables("public.*")).await;
    rig.freshgate.wait_until_active().await;
    rig
}

#[tokio::test]
async fn text_in_other_encodings_arrives_whole() {
    for (encoding, text) in [("LATIN1", "größe"), ("EUC_JP", "日本語")] {
        let rig = source_in(encoding, &format!(r#"CREATE TABLE t ("{text}" varchar(5) PRIMARY KEY, a text[]); INSERT INTO t VALUES ('{text}')"#)).await;
        rig.source.run(&format!(r#"UPDATE t SET a = '{{{text}}}'; ALTER TABLE t ADD "{text}2" text DEFAULT '{text}'; INSERT INTO t VALUES ('x')"#)).await;
        rig.assert_same("t").await;
        assert_eq!(rig.target.value(WIDTHS).await, "character varying(5), text[], text");
    }
}

#[tokio::test]
async fn bytes_that_cannot_be_converted_stop_one_table_with_the_cause() {
    let rig = source_in(
        "WIN1252",
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (LIKE t INCLUDING ALL)",
    )
    .await;
    rig.source.run(r"INSERT INTO t VALUES (1, E'\x81'); INSERT INTO u VALUES (1, '€')").await;
    for _streamed_then_loaded in 0..2 {
        let error = rig.assert_refused("t", "55W02").await;
        assert!(
            error.detail().unwrap().contains(r#"0x81 in encoding "WIN1252" has no equivalent"#),
            "{error:?}"
        );
        rig.assert_same("u").await;
        rig.console.run("RELOAD TABLE t").await;
    }
}

#[tokio::test]
async fn columns_are_widened_where_a_character_can_become_two() {
    let full = r"repeat(E'\xa4\xf7', 12)";
    let rig = source_in("EUC_JIS_2004", &format!("CREATE DOMAIN code AS varchar(12);
        CREATE TABLE t (id int PRIMARY KEY, v varchar(12), c char(3), d code); INSERT INTO t VALUES (1, {full}, 'a', {full})")).await;
    rig.source.run(&format!("ALTER TABLE t ADD late varchar(12); INSERT INTO t VALUES (2, {full}, left({full}, 3), {full}, {full})")).await;
    rig.assert_same_answer("SELECT id, v, c::text, d, late FROM t").await;
    assert_eq!(
        rig.target.value(WIDTHS).await,
        "integer, character varying(24), character(13), code, character varying(24)"
    );
    assert!(rig.console.value("VERIFY TABLE t").await.contains("Equal"));
}

#[tokio::test]
async fn a_setting_widens_any_source() {
    let config = "[sync]\nwiden_columns = true\nwidening_factor = 3";
    let rig = Rig::start_with("CREATE TABLE t (a varchar(10) PRIMARY KEY, b varchar(11))", |f| {
        f.config(config)
    })
    .await;
    assert_eq!(rig.target.value(WIDTHS).await, "character varying(20), character varying(33)");
}

#[tokio::test]
async fn sys_schemas_and_chosen_targets_get_other_names_that_reads_wait_for() {
    let long = "S".repeat(55);
    let table = |schema: &str| {
        format!(r#"CREATE SCHEMA "{schema}"; CREATE TABLE "{schema}".t (id int PRIMARY KEY);"#)
    };
    let setup = ["SYSABC", "sysabc", "DG_Db2a_SYSABC", &format!("SYS{long}")].map(table).concat();
    let rig = Rig::on(Pair::start().await, &setup, |f| {
        f.flag("--location", "Db2a").tables(r#""SYSABC".t, sysabc.t"#)
    })
    .await;
    assert_eq!(
        rig.freshgate.table_column(r#""SYSABC".t"#, "target").await.unwrap(),
        r#""DG_Db2a_SYSABC".t"#
    );
    assert_eq!(rig.freshgate.table_column("sysabc.t", "target").await.unwrap(), "sysabc.t");
    rig.source.run(r#"INSERT INTO "SYSABC".t VALUES (1)"#).await;
    assert_eq!(rig.reader.value(r#"SELECT id FROM "DG_Db2a_SYSABC".t"#).await, "1");

    assert_eq!(rig.console.error(r#"ADD TABLE "DG_Db2a_SYSABC".t"#).await.code().code(), "42P07");
    assert_eq!(
        rig.console.error(&format!(r#"ADD TABLE "SYS{long}".t"#)).await.code().code(),
        "42622"
    );
    rig.console.run(&format!(r#"ADD TABLE "SYS{long}".t WITH (target = 'short.u')"#)).await;
    rig.source
        .run(&format!(
            r#"ALTER TABLE "SYS{long}".t RENAME TO v; INSERT INTO "SYS{long}".v VALUES (2)"#
        ))
        .await;
    assert_eq!(rig.reader.value("SELECT id FROM short.u").await, "2");
}
