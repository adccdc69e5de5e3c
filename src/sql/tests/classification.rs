use super::only;
use crate::sql::Isolation::{PerStatement, PerTransaction};
use crate::sql::Transaction::*;
use crate::sql::{Kind, Shape, Syntax, Traits, statements};

fn split(text: &str) -> Vec<&str> {
    statements(text.as_bytes(), Syntax::default()).map(|found| &text[found.range]).collect()
}

#[track_caller]
fn assert_trait(has: fn(Traits) -> bool, with: &[&str], without: &[&str]) {
    with.iter().for_each(|text| assert!(has(only(text).traits), "{text}"));
    without.iter().for_each(|text| assert!(!has(only(text).traits), "not {text}"));
}

#[test]
fn a_statement_runs_from_its_comments_to_its_last_token() {
    assert_eq!(split(" ;/*a*/ SELECT 1 /*b*/; ;TABLE t;-- c"), ["/*a*/ SELECT 1", "TABLE t"]);
    assert_eq!(
        split("SELECT ';', \";\", $a$;$a$ -- ;\n/* /*;*/ ; */"),
        ["SELECT ';', \";\", $a$;$a$"]
    );
    assert_eq!(split("SELECT 'a; SELECT 2"), ["SELECT 'a; SELECT 2"]);
    assert_eq!(split("/* ; */ ; -- ;"), [""; 0]);
}

#[test]
fn a_backslash_escapes_a_quote_only_where_the_server_says_so() {
    let count = |text: &str, standard_strings| {
        statements(text.as_bytes(), Syntax { standard_strings, ..Syntax::default() }).count()
    };
    for (prefix, standard, old) in
        [("", 2, 1), ("N", 2, 1), ("E", 1, 1), ("B", 2, 2), ("date", 2, 1)]
    {
        let text = format!(r"SELECT {prefix}'\'; SELECT 1 --'");
        assert_eq!((count(&text, true), count(&text, false)), (standard, old), "{text}");
    }
}

#[test]
fn transaction_control() {
    let default = |local, isolation| SetDefaultIsolation { local, isolation };
    for (text, expected) in [
        ("begin", Begin { isolation: None }),
        (
            "BEGIN WORK READ ONLY, ISOLATION LEVEL SERIALIZABLE",
            Begin { isolation: Some(PerTransaction) },
        ),
        (
            "START TRANSACTION ISOLATION LEVEL READ COMMITTED",
            Begin { isolation: Some(PerStatement) },
        ),
        (
            "BEGIN ISOLATION LEVEL READ COMMITTED ISOLATION LEVEL REPEATABLE READ",
            Begin { isolation: Some(PerTransaction) },
        ),
        ("END", Commit { chain: false }),
        ("COMMIT WORK AND CHAIN", Commit { chain: true }),
        ("ABORT AND NO CHAIN", Rollback { chain: false }),
        ("SAVEPOINT \"A\"", Savepoint(b"A".into())),
        ("RELEASE SAVEPOINT A", Release(b"a".into())),
        ("RELEASE savepoint", Release(b"savepoint".into())),
        ("ROLLBACK TRANSACTION TO a", RollbackTo(b"a".into())),
        ("PREPARE TRANSACTION 'x'", Prepare),
        ("SET TRANSACTION SNAPSHOT '1-1'", ImportSnapshot),
        (
            "SET LOCAL TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            SetIsolation(Some(PerTransaction)),
        ),
        ("SET transaction_isolation TO 'Read Committed'", SetIsolation(Some(PerStatement))),
        ("RESET TRANSACTION ISOLATION LEVEL", SetIsolation(None)),
        (
            "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE",
            default(false, Some(PerTransaction)),
        ),
        (
            "SET LOCAL \"Default_Transaction_Isolation\"=serializable",
            default(true, Some(PerTransaction)),
        ),
        ("SET SESSION default_transaction_isolation = DEFAULT", default(false, None)),
    ] {
        assert_eq!(only(text).kind, Kind::Transaction(expected), "{text}");
    }
    for text in ["COMMIT PREPARED 'x'", "ROLLBACK PREPARED 'x'", "SET TRANSACTION READ ONLY"] {
        assert_eq!(only(text).kind, Kind::Utility, "{text}");
    }
}

#[test]
fn prepared_statements() {
    let text = "PREPARE Transaction (int, numeric(3, 1)) AS /* c */ SELECT $1";
    let Kind::Prepare { name, body } = only(text).kind else { panic!("not a PREPARE") };
    assert_eq!((name.as_slice(), &text[body]), (&b"transaction"[..], " /* c */ SELECT $1"));

    for text in [
        "EXECUTE Q (1)",
        "EXPLAIN (ANALYZE, BUFFERS) EXECUTE \"q\"",
        "EXPLAIN ANALYZE CREATE TEMP TABLE x (a) AS EXECUTE q WITH DATA",
    ] {
        assert_eq!(only(text).kind, Kind::Execute { name: Some(b"q".into()) }, "{text}");
    }
    assert_eq!(only(r#"EXECUTE U&"\0071""#).kind, Kind::Execute { name: None });
    assert_eq!(only("EXPLAIN EXECUTE q").kind, Kind::Utility);
    assert_eq!(only("DEALLOCATE PREPARE ALL").kind, Kind::Deallocate { name: None });
    assert_eq!(only("DEALLOCATE prepare").kind, Kind::Deallocate { name: Some(b"prepare".into()) });
}

#[test]
fn which_statements_take_a_snapshot() {
    assert_trait(
        |traits| traits.takes_snapshot,
        &[
            "SELECT 1",
            "VALUES (1)",
            "CLOSE c",
            "DEALLOCATE q",
            "PREPARE q AS TABLE t",
            "DISCARD PLANS",
        ],
        &[
            "BEGIN",
            "SET a.b = 1",
            "SHOW ALL",
            "RESET ALL",
            "LOCK t",
            "FETCH c",
            "NOTIFY c",
            "CHECKPOINT",
        ],
    );
}

#[test]
fn which_statements_return_rows() {
    assert_trait(
        |traits| traits.returns_rows,
        &[
            "(SELECT 1 AS into)",
            "VALUES (1)",
            "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d FOR UPDATE",
            "INSERT INTO t TABLE u RETURNING id",
            "EXPLAIN DELETE FROM t",
            "SHOW ALL",
            "FETCH c",
        ],
        &[
            "SELECT 1 INTO x",
            "WITH d AS (DELETE FROM t RETURNING *) INSERT INTO u SELECT * FROM d",
            "UPDATE t SET v = t.returning",
            "DECLARE c CURSOR FOR SELECT 1",
            "COPY t TO STDOUT",
            "CREATE TABLE x AS SELECT 1",
        ],
    );
}

#[test]
fn which_statements_change_what_names_mean() {
    assert_trait(
        |traits| traits.changes_catalog,
        &[
            "DROP VIEW v",
            "SELECT 1 INTO x",
            "EXPLAIN ANALYZE CREATE TABLE x AS TABLE t",
            "DO ''",
            "COMMIT PREPARED 'x'",
        ],
        &[
            "INSERT INTO t SELECT 1",
            "TRUNCATE t",
            "EXPLAIN ANALYZE EXECUTE q",
            "EXPLAIN CREATE TABLE x AS TABLE t",
            "COMMIT",
        ],
    );
    assert_trait(
        |traits| traits.changes_search_path,
        &[
            "SET search_path = a",
            "SET LOCAL SCHEMA 'a'",
            "SET ROLE r",
            "SET SESSION AUTHORIZATION r",
            "RESET SESSION AUTHORIZATION",
            "DISCARD TEMP",
            "SELECT pg_catalog.set_config($1, $2, false)",
            "UPDATE pg_settings SET setting = 'a'",
        ],
        &["SET work_mem = 64", "SELECT 'set_config' FROM pg_catalog.pg_settings"],
    );
    assert_trait(
        |traits| traits.changes_syntax,
        &["SET NAMES 'SJIS'", "SET standard_conforming_strings = off", "RESET ALL", "CALL p()"],
        &["SET search_path = a"],
    );
}

#[test]
fn copies_and_health_checks() {
    assert_trait(
        |traits| traits.copies_in,
        &["COPY t (a) FROM stdin WITH (FORMAT csv)"],
        &["COPY t FROM 'stdin'", "COPY (SELECT * FROM stdin) TO STDOUT", "SELECT * FROM stdin"],
    );
    assert_trait(
        |traits| traits.is_health_check,
        &["/* ping */ select 1;", "declare c cursor with hold for SELECT 1"],
        &["SELECT 2", "SELECT 1, 1", "SELECT 1 FROM t"],
    );
}

#[test]
fn a_shape_is_the_same_whatever_the_literals() {
    let shape = |text: &str| Shape::of(text.as_bytes(), Syntax::default());
    assert_eq!(
        shape(
            "INSERT INTO t VALUES (1, 'a', now()), ($1, NULL, now()) /* 1 */ RETURNING id IN (1, 2)"
        ),
        shape("INSERT  INTO t VALUES('é', now()) RETURNING id IN ('b')"),
    );
    assert_ne!(shape("VALUES (1), (f())"), shape("VALUES (1), (g())"));
    assert_ne!(shape("SELECT * FROM t1"), shape("SELECT * FROM t2"));
}
