//! What statements and bodies are seen to leave in a session.

use crate::sql::{Doubt, Effects, Syntax, statements};

fn words(effects: &Effects) -> String {
    let flags = [
        (effects.sets, "sets"),
        (effects.sets_locally, "local"),
        (effects.hides_names, "hidden"),
        (effects.holds, "holds"),
        (effects.uses_prepared, "prepared"),
        (!effects.named_by.is_empty(), "parameter"),
        (effects.doubt == Doubt::UnseenSql, "unseen"),
        (effects.doubt == Doubt::Lasting, "lasting"),
    ];
    let flags = flags.into_iter().filter_map(|(is_set, word)| is_set.then_some(word));
    Vec::from_iter(flags.chain(effects.names.iter().map(String::as_str))).join(" ")
}

#[test]
fn statements_show_what_they_leave() {
    for (text, expected) in [
        ("SELECT * FROM t OFFSET 1", ""),
        ("UPDATE t SET a.b = 'set it'", ""),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", ""),
        ("SET TRANSACTION READ ONLY", ""),
        ("SET CURRENT QUERY WAITFORDATA = 1", ""),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE", "sets"),
        ("SET TIME ZONE 'UTC'", "sets"),
        ("RESET ALL", "sets"),
        ("RESET App.Tenant", "sets app.tenant"),
        ("SET SESSION \"a.B\" TO 1", "sets a.b"),
        ("SET local.x = 1", "sets local.x"),
        ("SET transaction.x = 1", "sets transaction.x"),
        ("SET LOCAL a.b.c = 1", "local a.b.c"),
        ("SET seed = 0.5", "sets lasting"),
        ("SET a.\u{e9} = 1", "sets lasting"),
        ("SELECT pg_catalog.set_config('a.b'::text, f(1, true), false)", "sets a.b"),
        ("SELECT set_config('a.b', 'x', true)", "local a.b"),
        ("SELECT set_config('a.b', 'x', true AND c)", "sets a.b"),
        ("SELECT set_config($1, $2, true)", "parameter"),
        ("SELECT set_config(CAST($1 AS text), $2, false)", "parameter"),
        ("SELECT set_config('a.b'::character varying, 'x', false)", "sets a.b"),
        ("SELECT CASE WHEN i > 0 THEN load ELSE set END FROM t OFFSET 0", "sets"),
        ("DO $$ BEGIN UPDATE t SET i = 1 WHERE action = 'reset'; END $$", "unseen"),
        ("DO $$ BEGIN CREATE TYPE e AS ENUM ('set', 'load factor'); END $$", "unseen"),
        ("SELECT set_config('a.' || k, 'x', false) FROM t", "sets lasting"),
        ("SELECT set_config(k, 'x', true) FROM t", "local hidden"),
        ("UPDATE pg_settings SET setting = 1", "sets"),
        ("SELECT run('SET a.b = ''c''')", "a.b"),
        ("DO $$ BEGIN SET a.b = 1; END $$", "sets unseen a.b"),
        ("DO 'BEGIN EXECUTE format(''SET %I = 1'', k); END'", "sets prepared lasting"),
        ("CREATE FUNCTION f(k text) RETURNS text RETURN set_config(k, '', false)", "unseen"),
        ("CREATE TEMP TABLE t AS SELECT 1", "unseen"),
        ("DECLARE c CURSOR WITH HOLD FOR TABLE t", "holds"),
        ("LISTEN news", "holds"),
        ("DISCARD ALL", "sets holds"),
        ("EXPLAIN EXECUTE p", "prepared unseen"),
        ("TABLE pg_prepared_statements", "prepared"),
        ("LOAD 'auto_explain'", "lasting"),
    ] {
        let (bytes, syntax) = (text.as_bytes(), Syntax::default());
        let statement = statements(bytes, syntax).next().unwrap();
        assert_eq!(words(&Effects::of(&statement, bytes, syntax)), expected, "{text}");
    }
}

#[test]
fn bodies_show_the_names_that_they_set() {
    for (body, expected) in [
        ("SELECT set_config('a.b', $1, false)", "sets a.b"),
        ("SELECT set_config($1, $2, false)", "sets lasting"),
        ("BEGIN IF x THEN SET LOCAL a.b = 1; END IF; END", "local a.b"),
        ("BEGIN EXECUTE 'SET a.b = ' || quote_literal(v); END", "sets a.b"),
        ("BEGIN EXECUTE 'SET a.' || k || ' = 1'; END", "sets lasting"),
        ("BEGIN EXECUTE format('SET a.b_%s = 1', k); END", "sets lasting a.b_"),
        ("BEGIN EXECUTE 'UPDATE ' || t || ' SET ' || c || ' = 1'; END", ""),
        ("BEGIN s := s || 'SET a.b = 1'; EXECUTE s; END", "a.b"),
        ("BEGIN s := 'SET ' || k; EXECUTE s; END", "sets lasting"),
        ("BEGIN EXECUTE q; RAISE 'Set %', x; RAISE NOTICE 'Load done'; END", ""),
        ("BEGIN EXECUTE concat('update ', t, ' set ', c); RETURN a IN ('reset'); END", ""),
        ("BEGIN load := 1; set := 2; RETURN state IN ('set ', 'executed'); END", ""),
        ("plpy.execute(\"SET a.b = 1\")", "sets a.b"),
    ] {
        assert_eq!(words(&Effects::of_body(body.as_bytes())), expected, "{body}");
    }
}
