//! A call waits for what the function's body reads, and for all that PostgreSQL locks to run it.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio_postgres::Error;

use super::corpus::{Case, cases};
use super::generated::statements_per_test;
use super::generator::Generator;
use super::mutated::mutate;
use super::oracle::{Oracle, missed};
use crate::support::Sql;

const BODIES: &str = include_str!("../../corpus/bodies.sql");
const CALL: &str = "SELECT public.tried(1)";

async fn start() -> Oracle {
    let mut oracle = Oracle::start().await;
    oracle.share_search_path().await;
    oracle
}

fn block(statements: &str) -> String {
    let variables = "n int; r record; list int[]; c refcursor;";
    format!("#variable_conflict use_column\nDECLARE {variables} BEGIN {statements}\nEND")
}

/// What a call of a function with this body waits for, and what it locks.
async fn try_body(
    oracle: &Oracle,
    language: &str,
    body: &str,
) -> Result<(String, BTreeSet<String>), Error> {
    let head = "CREATE OR REPLACE FUNCTION tried(int) RETURNS SETOF int";
    oracle
        .client
        .batch_execute(&format!("{head} LANGUAGE {language} AS $body${body}$body$"))
        .await?;
    let locks = oracle.try_locks(CALL).await?;
    oracle.analyzer.invalidate();
    Ok((oracle.analyzer.waits(CALL).await, locks))
}

#[tokio::test]
async fn every_statement_of_plpgsql() {
    let oracle = start().await;
    let mut faults = Vec::new();
    for Case { statement, waits: expected, .. } in cases(BODIES) {
        match try_body(&oracle, "plpgsql", &block(&statement)).await {
            Ok((waits, locks)) if waits == expected && missed(&waits, &locks).is_empty() => {}
            outcome => faults.push(format!("{statement}\n  {outcome:?}, not {expected:?}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn generated_bodies_wait_for_exactly_what_they_lock() {
    let oracle = start().await;
    let (attempts, mut compared) = (statements_per_test() / 2, 0);
    for seed in 0..attempts {
        let statement = Generator::new(seed, true).statement();
        if ["explain", "declare", "copy", "create"]
            .iter()
            .any(|word| statement.to_lowercase().starts_with(word))
        {
            continue;
        }
        let (language, body) = match seed % 3 {
            0 => ("sql", format!("{statement}\n; SELECT 1")),
            1 => ("plpgsql", block(&format!("FOR r IN {statement}\n LOOP END LOOP;"))),
            _ => ("plpgsql", block(&format!("{statement}\n INTO r;"))),
        };
        // Not every statement has rows to give.
        let Ok((waits, locks)) = try_body(&oracle, language, &body).await else { continue };
        // What a backslash means depends on the caller's settings.
        if waits == "all: function" && body.contains('\\') {
            continue;
        }
        let tables = if waits == "nothing" { "" } else { &waits };
        assert_eq!(tables, Vec::from_iter(locks).join(" "), "seed {seed}:\n{body}");
        compared += 1;
    }
    assert!(compared > attempts / 4, "only {compared} bodies were compared");
}

#[tokio::test]
async fn no_table_is_missed_in_any_mutant_that_postgresql_runs() {
    let oracle = start().await;
    oracle.client.run("SET statement_timeout = '1s'").await;
    let corpus = Vec::from_iter(cases(BODIES).into_iter().map(|case| case.statement));
    let mut random = StdRng::seed_from_u64(1);
    let (attempts, mut valid) = (statements_per_test() * 10, 0);
    for _ in 0..attempts {
        let [statement, donor] = [(); 2].map(|()| corpus.choose(&mut random).unwrap());
        let body = block(&mutate(&statement.replace(';', " ; "), donor, &mut random));
        let Ok((waits, locks)) = try_body(&oracle, "plpgsql", &body).await else { continue };
        assert!(missed(&waits, &locks).is_empty(), "{body}\nlocks {locks:?}, waits for {waits}");
        valid += 1;
    }
    assert!(valid > attempts / 100, "only {valid} mutants were valid");
}

#[tokio::test]
async fn a_body_finds_the_table_that_postgresql_finds() {
    let mut oracle = start().await;
    let own_schema = "CREATE SCHEMA owner CREATE VIEW twin AS TABLE public.u; RESET ROLE";
    for (change, call, locked, waits) in [
        ("SET search_path = sales", "twins", "sales.twin", "sales.twin"),
        ("RESET search_path", "twins", "twin", "twin"),
        // Here `$user` is not the caller.
        (own_schema, "owners_twins", "u", "sales.twin twin u"),
        ("", "roles_twins", "u", "sales.twin twin u"),
        ("CREATE TEMP VIEW twin AS TABLE w", "sales_twins", "w", "sales.twin w"),
        ("DROP VIEW pg_temp.twin", "twins", "twin", "twin"),
        // The function keeps its plan.
        ("CREATE TEMP TABLE twin ()", "twins", "twin", "twin"),
    ] {
        oracle.client.run(change).await;
        oracle.analyzer.invalidate();
        oracle.share_search_path().await;
        let call = format!("SELECT public.{call}()");
        assert_eq!(Vec::from_iter(oracle.locks(&call).await), [locked], "{change}; {call}");
        assert_eq!(oracle.analyzer.waits(&call).await, waits, "{change}; {call}");
    }
}

#[tokio::test]
async fn an_sql_function_keeps_a_hidden_table_only_where_it_keeps_its_plans() {
    let mut oracle = start().await;
    try_body(&oracle, "sql", "TABLE twin").await.unwrap();
    oracle.client.run("CREATE TEMP TABLE twin (id int)").await;
    oracle.analyzer.invalidate();
    oracle.share_search_path().await;
    let locks = oracle.locks(CALL).await;
    assert_eq!(oracle.analyzer.waits(CALL).await, locks.first().map_or("nothing", String::as_str));
}

#[tokio::test]
async fn without_the_path_a_name_in_a_body_means_every_table_that_has_it() {
    let Oracle { analyzer, .. } = &Oracle::start().await;
    for call in ["SELECT twins()", "SELECT sales_twins()"] {
        assert_eq!(analyzer.waits(call).await, "sales.twin twin");
        assert!(analyzer.depends_on_path(call).await);
    }
}

#[tokio::test]
async fn a_body_in_another_language_is_not_read() {
    let oracle = start().await;
    oracle.client.run("RESET ROLE; CREATE LANGUAGE other HANDLER plpgsql_call_handler").await;
    let (waits, _) = try_body(&oracle, "other", "BEGIN END").await.unwrap();
    assert_eq!(waits, "all: function");
}

#[tokio::test]
async fn too_many_bodies_wait_for_all_tables() {
    let oracle = start().await;
    let create =
        |n| format!("CREATE FUNCTION f{n}() RETURNS int LANGUAGE sql AS 'SELECT id FROM u';");
    oracle.client.run(&(0..=200).map(create).collect::<String>()).await;
    for (count, expected) in [(200, "u"), (201, "all: too_complex")] {
        let calls = Vec::from_iter((0..count).map(|n| format!("f{n}()")));
        assert_eq!(oracle.analyzer.waits(format!("SELECT {}", calls.join(", "))).await, expected);
    }
}
