//! What bodies name. `tests/corpus/bodies.sql` has many more, which PostgreSQL runs.

use crate::sql::{Language, Reads, Unreadable};

fn plpgsql(statements: &str) -> Result<Reads, Unreadable> {
    Reads::of_body(&format!("BEGIN {statements} END"), Language::PlPgSql)
}

#[test]
fn a_body_gives_its_relations_functions_and_operators() {
    let reads = plpgsql("IF s.f(n) THEN SELECT 1 INTO n, r.x FROM a; END IF; n:=@ n;").unwrap();
    assert_eq!(Vec::from_iter(reads.relations.keys().map(|name| &name.name)), ["a"]);
    assert_eq!(Vec::from_iter(reads.calls.iter().map(|call| &call.name.name)), ["f"]);
    assert_eq!(Vec::from_iter(&reads.operators), ["@"]);
    assert!(!writes(&reads));
}

#[test]
fn a_body_tells_whether_it_writes() {
    for (text, does_write) in [
        ("TABLE a; SELECT 1;", false),
        ("", false),
        ("TABLE a; INSERT INTO b VALUES (1)", true),
        ("WITH gone AS (DELETE FROM a RETURNING 1) TABLE gone", true),
    ] {
        assert_eq!(writes(&Reads::of_body(text, Language::Sql).unwrap()), does_write, "{text}");
    }
}

#[test]
fn anything_but_queries_and_changes_of_rows_is_code() {
    for statements in [
        "EXECUTE 'TABLE a';",
        "RETURN QUERY EXECUTE 'TABLE a';",
        "OPEN c NO SCROLL FOR EXECUTE 'TABLE a';",
        "FOR r IN EXECUTE 'TABLE a' LOOP END LOOP;",
        "FOR r IN EXPLAIN ANALYZE TABLE a LOOP END LOOP;",
        "FETCH given INTO r;",
        "SET search_path = s;",
        "n := set_config('role', 'r', true);",
        "UPDATE pg_settings SET setting = 's';",
        "CREATE TEMP VIEW a AS TABLE b;",
        "CALL p();",
        "COMMIT;",
    ] {
        assert_eq!(plpgsql(statements), Err(Unreadable::Code), "{statements}");
    }
    assert_eq!(Reads::of_body("SELECT 1 INTO a", Language::Sql), Err(Unreadable::Code));
}

#[test]
fn a_body_that_reads_otherwise_without_standard_strings_is_refused() {
    assert_eq!(
        plpgsql(
            r"PERFORM '\', ' FROM a; --'
        ;"
        ),
        Err(Unreadable::Encoding)
    );
    assert!(plpgsql(r"RETURN s ~ '\d';").is_ok());
    assert!(plpgsql(r"RETURN ltrim(s, '\');").is_ok());
}

#[test]
fn a_huge_body_is_refused() {
    assert_eq!(plpgsql(&"NULL;".repeat(60_000)), Err(Unreadable::TooComplex));
    let calls: String = (0..2001).map(|number| format!("PERFORM f{number}();")).collect();
    assert_eq!(plpgsql(&calls), Err(Unreadable::TooComplex));
}

proptest::proptest! {
    #[test]
    fn any_text_gets_an_answer(
        text in "((declare|begin|end|for|in|loop|open|fetch|raise|using|into|strict|case|when|then\
            |cursor|c|:=|=|<<|\\.\\.|[.,;()'é\\[\\]]) ?){0,30}"
    ) {
        _ = Reads::of_body(&text, Language::PlPgSql);
    }
}

fn writes(reads: &Reads) -> bool {
    reads.relations.values().any(|access| access.has_any(crate::sql::Access::WRITE))
}
