//! What a name means depends on the session: its path, its temporary tables, its encoding.

use freshgate::testing::Analyzer;

use super::oracle::{Oracle, register_tables};
use crate::support::{Cluster, Sql, psql, run_command};

#[tokio::test]
async fn without_the_path_a_name_means_every_table_that_has_it() {
    let oracle = Oracle::start().await;
    assert_eq!(oracle.analyzer.waits("TABLE twin").await, "sales.twin twin");
    assert!(oracle.analyzer.depends_on_path("TABLE twin").await);
    for unambiguous in ["TABLE t", "TABLE sales.twin", "TABLE orders", "SELECT reads_t()"] {
        assert!(!oracle.analyzer.depends_on_path(unambiguous).await, "{unambiguous}");
    }
}

#[tokio::test]
async fn the_path_picks_the_table_that_postgresql_picks() {
    let mut oracle = Oracle::start().await;
    for (change, expected) in [
        ("SET search_path = public, sales", "twin"),
        ("SET search_path = missing, sales, public", "sales.twin"),
        ("REVOKE USAGE ON SCHEMA sales FROM owner", "twin"),
        ("RESET search_path; CREATE SCHEMA owner; CREATE VIEW owner.twin AS TABLE u", "u"),
        ("CREATE TEMP VIEW twin AS TABLE w", "w"),
        ("SET search_path = public, pg_temp", "twin"),
    ] {
        oracle.client.run(change).await;
        oracle.analyzer.invalidate();
        oracle.share_search_path().await;
        assert_eq!(oracle.analyzer.waits("TABLE twin").await, expected, "after {change}");
        assert_eq!(Vec::from_iter(oracle.locks("TABLE twin").await), [expected]);
    }
    assert_eq!(oracle.analyzer.waits("TABLE pg_temp.twin").await, "w");
}

#[tokio::test]
async fn a_name_that_every_tenant_has_is_looked_up_only_on_the_path() {
    let mut oracle = Oracle::start().await;
    let add_tenant = |n| format!("CREATE SCHEMA tenant{n} CREATE VIEW items AS TABLE public.u;");
    oracle.client.run(&(1..=32).map(add_tenant).collect::<String>()).await;
    assert_eq!(oracle.analyzer.waits("TABLE items").await, "u");

    oracle.client.run("CREATE VIEW items AS TABLE w").await;
    oracle.analyzer.invalidate();
    assert_eq!(oracle.analyzer.waits("TABLE items").await, "all: unresolved_name");
    assert!(oracle.analyzer.depends_on_path("TABLE items").await);
    oracle.share_search_path().await;
    assert_eq!(oracle.analyzer.waits("TABLE items").await, "w");
}

#[tokio::test]
async fn a_prepared_statement_keeps_reading_a_table_that_has_come_to_be_hidden() {
    let mut oracle = Oracle::start().await;
    oracle.client.run("PREPARE q AS TABLE twin; EXECUTE q; CREATE TEMP TABLE twin ()").await;
    assert_eq!(Vec::from_iter(oracle.locks("EXECUTE q").await), ["twin"]);
    oracle.share_search_path().await;
    assert_eq!(oracle.analyzer.waits("TABLE twin").await, "nothing");
    oracle.analyzer.assume_prepared();
    assert_eq!(oracle.analyzer.waits("TABLE twin").await, "twin");
}

#[tokio::test]
async fn the_temporary_table_of_another_session_hides_nothing() {
    let mut oracle = Oracle::start().await;
    let other = oracle.cluster.connect().await;
    other.run("CREATE TEMP TABLE t ()").await;
    assert_eq!(oracle.analyzer.waits("TABLE t").await, "t");
    oracle.share_search_path().await;
    assert_eq!(oracle.analyzer.waits("TABLE t").await, "t");
    oracle.analyzer.set_search_path(Some(&other.value(Analyzer::SEARCH_PATH_QUERY).await));
    assert_eq!(oracle.analyzer.waits("TABLE t").await, "nothing");
}

#[tokio::test]
async fn a_function_off_the_path_does_not_taint_its_namesake() {
    let mut oracle = Oracle::start().await;
    let query = "SELECT reverse(s) FROM u";
    assert_eq!(oracle.analyzer.waits(query).await, "t u");
    assert!(oracle.analyzer.depends_on_path(query).await);
    oracle.share_search_path().await;
    assert_eq!(oracle.analyzer.waits(query).await, "u");
}

#[tokio::test]
async fn names_and_strings_are_read_in_the_clients_encoding() {
    let mut oracle = Oracle::start().await;
    let cases: [(&str, &[u8], &str); 6] = [
        ("LATIN1", b"SELECT * FROM \xC9T\xE9", "Été"),
        // The second byte of each character is a backslash.
        ("SJIS", b"SELECT * FROM \x95\x5C", "表"),
        ("SJIS", b"SELECT E'\x95\x5C' FROM t --' FROM u", "t"),
        ("BIG5", b"SELECT E'\xA5\x5C' FROM t --' FROM u", "t"),
        ("GBK", b"SELECT E'\x95\x5C' FROM t --' FROM u", "t"),
        // This character is one byte long, so the backslash is real.
        ("SJIS", b"SELECT E'\xB1\x5C' FROM u --' FROM t", "t"),
    ];
    for (encoding, statement, table) in cases {
        oracle.analyzer.observe("client_encoding", encoding);
        assert_eq!(oracle.analyzer.waits(statement).await, table, "{}", statement.escape_ascii());

        let check = "\n; SET client_encoding = UTF8; SELECT relation::regclass FROM pg_locks
             WHERE relation >= 16384 AND pid = pg_backend_pid();";
        let mut command = psql(&oracle.cluster.url());
        command.env("PGCLIENTENCODING", encoding).env("PGOPTIONS", "-c backslash_quote=on");
        command.args(["-qAt1", "-vON_ERROR_STOP=1", "-f-"]);
        let locks =
            run_command(&mut command, [statement, check.as_bytes()].concat()).await.success();
        assert!(locks.lines().any(|line| line.trim_matches('"') == table), "{locks}");
    }
    // The server turns this character into a backslash, so the semicolon is inside the string.
    oracle.analyzer.observe("client_encoding", "SHIFT_JIS_2004");
    assert_eq!(oracle.client.value(r"SELECT convert_from('\x815f', 'SHIFT_JIS_2004')").await, "\\");
    assert_eq!(oracle.analyzer.waits(b"SELECT E'\x81\x5F'; --' FROM t").await, "all: encoding");

    oracle.analyzer.observe("client_encoding", "UTF8");
    assert_eq!(oracle.analyzer.waits(b"SELECT * FROM \xC9").await, "all: encoding");
    assert_eq!(oracle.analyzer.waits(b"SELECT '\xC9' FROM t").await, "t");
}

#[tokio::test]
async fn a_database_that_is_not_utf8_may_fold_other_letters_too() {
    let cluster = Cluster::start().await;
    let create = "CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0";
    cluster.connect().await.run(create).await;
    let url = cluster.url_for("postgres", "latin");
    let client = crate::support::connect(&url).await;
    client.run("CREATE TABLE t (); CREATE TABLE été ()").await;
    let mut analyzer = Analyzer::start(&url, "lookup_timeout_milliseconds = 60000");
    register_tables(&mut analyzer, &client).await;
    assert_eq!(analyzer.waits("SELECT * FROM été").await, "all: encoding");
    assert_eq!(analyzer.waits("SELECT 'été' FROM t").await, "t");
    client.run("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'TABLE été; SELECT'").await;
    assert_eq!(analyzer.waits("SELECT f()").await, "all: function");
}
