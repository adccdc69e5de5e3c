//! Seeded statements wait for exactly the tables that PostgreSQL locks.

use tokio_postgres::SimpleQueryMessage;

use super::generator::Generator;
use super::oracle::Oracle;
use crate::support::Sql;

/// Set `FRESHGATE_TEST_STATEMENTS` for a longer run.
pub fn statements_per_test() -> u64 {
    std::env::var("FRESHGATE_TEST_STATEMENTS").map_or(750, |count| count.parse().unwrap())
}

async fn start(standard_strings: bool) -> Oracle {
    let mut oracle = Oracle::start().await;
    let value = if standard_strings { "on" } else { "off" };
    oracle.client.run(&format!("SET standard_conforming_strings = {value}")).await;
    oracle.analyzer.observe("standard_conforming_strings", value);
    oracle
}

async fn compare_tables(standard_strings: bool) {
    let oracle = start(standard_strings).await;
    for seed in 0..statements_per_test() {
        let seed = 2 * seed + u64::from(standard_strings);
        let statement = Generator::new(seed, standard_strings).statement();
        let locks = Vec::from_iter(oracle.locks(&statement).await).join(" ");
        let waits = oracle.analyzer.waits(&statement).await;
        let tables = if waits == "nothing" || waits == "sleep" { "" } else { &waits };
        assert_eq!(tables, locks, "seed {seed}:\n{statement}");
    }
}

#[tokio::test]
async fn with_standard_strings() {
    compare_tables(true).await;
}

#[tokio::test]
async fn with_backslash_escapes() {
    compare_tables(false).await;
}

#[tokio::test]
async fn a_text_has_as_many_statements_as_postgresql_finds() {
    const WITH_SEMICOLONS: [&str; 4] = [
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 1 end; END",
        "CREATE OR REPLACE PROCEDURE g() BEGIN ATOMIC END",
        "CREATE RULE r AS ON DELETE TO local DO (NOTIFY a; NOTIFY b)",
        "SELECT begin atomic FROM (SELECT 1 AS begin) s",
    ];
    for standard_strings in [true, false] {
        let oracle = start(standard_strings).await;
        for seed in 0..50 {
            let generated = Generator::new(seed, standard_strings).statement();
            let odd = WITH_SEMICOLONS[seed as usize % WITH_SEMICOLONS.len()];
            let text = format!(";BEGIN;{odd};;/* ; */ {generated}; ROLLBACK -- ; SELECT 1");
            let messages = oracle.client.simple_query(&text).await.unwrap();
            let ends =
                messages.iter().filter(|m| matches!(m, SimpleQueryMessage::CommandComplete(_)));
            assert_eq!(oracle.analyzer.count_statements(&text), ends.count(), "{text}");
        }
    }
}
