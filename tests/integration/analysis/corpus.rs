//! Every statement in tests/corpus waits for exactly what it says, and for all that PostgreSQL locks.

use super::oracle::{Oracle, missed};
use crate::support::Sql;

pub const QUERIES: &str = include_str!("../../corpus/queries.sql");
pub const CATALOG: &str = include_str!("../../corpus/catalog.sql");
pub const CALLS: &str = include_str!("../../corpus/calls.sql");
pub const WRITES: &str = include_str!("../../corpus/writes.sql");

pub struct Case {
    pub statement: String,
    pub waits: &'static str,
    since: u32,
}

pub fn cases(corpus: &'static str) -> Vec<Case> {
    let (mut cases, mut waits, mut since) = (Vec::<Case>::new(), "", 0);
    for line in corpus.lines() {
        if let Some(expected) = line.strip_prefix("-- waits: ") {
            (waits, since) = (expected, 0);
        } else if let Some(version) = line.strip_prefix("-- since: ") {
            since = version.parse().unwrap();
        } else if line.starts_with(' ') {
            cases.last_mut().unwrap().statement.extend(["\n", line]);
        } else if !line.is_empty() && !line.starts_with("--") {
            cases.push(Case { statement: line.to_owned(), waits, since });
        }
    }
    cases
}

async fn check(corpus: &'static str) {
    let mut oracle = Oracle::start().await;
    oracle.share_search_path().await;
    let version: u32 = oracle.client.value("SHOW server_version_num").await.parse().unwrap();
    let mut faults = Vec::new();
    for Case { statement, waits: expected, since } in cases(corpus) {
        let waits = oracle.analyzer.waits(&statement).await;
        if waits != expected {
            faults.push(format!("{statement}\n  waits for {waits:?}, not {expected:?}"));
        }
        if version >= since * 10_000 {
            let locks = oracle.locks(&statement).await;
            if let missed @ [_, ..] = missed(&waits, &locks).as_slice() {
                faults.push(format!("{statement}\n  misses {missed:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn queries() {
    check(QUERIES).await;
}

#[tokio::test]
async fn views_policies_and_functions() {
    check(CATALOG).await;
}

#[tokio::test]
async fn calls() {
    check(CALLS).await;
}

#[tokio::test]
async fn writes() {
    check(WRITES).await;
}

/// These are the longest and oddest queries that come with every server.
#[tokio::test]
async fn the_queries_of_the_system_views_are_understood() {
    let oracle = Oracle::start().await;
    let views = "SELECT definition FROM pg_views
        WHERE schemaname IN ('pg_catalog', 'information_schema')";
    let definitions = oracle.client.lines(views).await;
    assert!(definitions.len() > 100);
    for definition in definitions {
        let waits = oracle.analyzer.waits(&definition).await;
        assert!(waits == "nothing" || waits == "sleep", "{definition}\nwaits for {waits}");
    }
}

/// sqlparser and our own readings all give some of these words a meaning.
#[tokio::test]
async fn any_unreserved_keyword_can_name_a_table_an_alias_or_a_column() {
    let mut oracle = Oracle::start().await;
    let keywords = "SELECT word FROM pg_get_keywords() WHERE catcode IN ('U', 'C')
        AND to_regclass(quote_ident(word)) IS NULL";
    let keywords = oracle.client.lines(keywords).await;
    let create = |word: &String| format!("CREATE VIEW {word} AS SELECT id AS {word} FROM w;");
    oracle.client.run(&keywords.iter().map(create).collect::<String>()).await;
    oracle.share_search_path().await;
    let mut faults = Vec::new();
    for word in &keywords {
        for (form, expected) in [
            ("SELECT @, @ FROM @, t WHERE @ = 1 ORDER BY @, @", "t w"),
            ("SELECT @.id FROM t @ JOIN u ON @.id = u.id, local", "t u"),
            ("SELECT 1 FROM local JOIN @ ON @ = 1, t", "t w"),
            ("WITH @ AS (TABLE t) SELECT 1 FROM (@ CROSS JOIN u)", "t u"),
            ("DELETE FROM @ USING t, u WHERE @ = 1 RETURNING @, @", "t u w"),
        ] {
            let statement = form.replace('@', word);
            let Ok(locks) = oracle.try_locks(&statement).await else { continue };
            let waits = oracle.analyzer.waits(&statement).await;
            if waits != expected || !missed(&waits, &locks).is_empty() {
                faults.push(format!("{statement}: {waits}"));
            }
        }
    }
    assert!(keywords.len() > 300 && faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn statements_that_read_no_rows_never_wait() {
    let oracle = Oracle::start().await;
    for statement in [
        "EXPLAIN SELECT reads_t() FROM t",
        "EXPLAIN (ANALYZE off, VERBOSE) TABLE t",
        "EXPLAIN (SELECT * FROM t)",
        "CREATE VIEW x AS TABLE t",
        "CREATE TABLE x (LIKE t, n int GENERATED ALWAYS AS (1) STORED)",
        "CREATE TABLE x AS TABLE t WITH NO DATA",
        "REFRESH MATERIALIZED VIEW frozen WITH NO DATA",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT id FROM t; END",
        "CREATE INDEX ON t (v)",
        "PREPARE q AS TABLE t",
        "COPY t FROM STDIN",
        "LOCK t",
        "ANALYZE t",
        "FETCH ALL FROM t",
        "EXECUTE reads_t (1, now())",
    ] {
        assert_eq!(oracle.analyzer.waits(statement).await, "nothing", "{statement}");
    }
}

#[tokio::test]
async fn what_cannot_be_told_waits_for_all_and_says_why() {
    let oracle = Oracle::start().await;
    for (statement, reason) in [
        ("SELECT * FROM nowhere", "unresolved_name"),
        ("SELECT * FROM t, sales.t", "unresolved_name"),
        ("SELEC 1", "unparsed"),
        ("SELECT * FORM t", "unparsed"),
        ("SELECT 1 +", "unparsed"),
        ("SELECT (1 FROM t", "unparsed"),
        ("SELECT 'a FROM t", "unparsed"),
        ("EXECUTE q (dynamic())", "function"),
    ] {
        assert_eq!(oracle.analyzer.waits(statement).await, format!("all: {reason}"), "{statement}");
    }
}

#[tokio::test]
async fn the_operator_can_vouch_for_functions() {
    let listed = "tableless_functions = ['public.reads_t', 'public.reading_*']";
    let oracle =
        Oracle::start_with(&format!("lookup_timeout_milliseconds = 60000\n{listed}")).await;
    let analyzer = &oracle.analyzer;
    assert_eq!(analyzer.waits("SELECT reads_t(), reading_sum(id) FROM u").await, "u");
    assert_eq!(analyzer.waits("SELECT reads_t()").await, "sleep");
    assert_eq!(analyzer.waits("SELECT * FROM over_function").await, "nothing");
    assert_eq!(analyzer.waits("SELECT stable_reads_t()").await, "t");
}

#[tokio::test]
async fn a_function_call_message_is_judged_by_its_function() {
    let oracle = Oracle::start().await;
    for (function, expected) in
        [("lo_open", "nothing"), ("reads_t", "t"), ("dynamic", "all: function")]
    {
        let oid = oracle.client.value(&format!("SELECT '{function}'::regproc::oid")).await;
        assert_eq!(oracle.analyzer.function_waits(oid.parse().unwrap()).await, expected);
    }
}
