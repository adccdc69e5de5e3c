//! The generator knows only the grammar that we thought of. Random damage to the corpus finds
//! other statements that PostgreSQL accepts, and none of them may have a table missed.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::corpus::{CALLS, CATALOG, QUERIES, WRITES, cases};
use super::generated::statements_per_test;
use super::oracle::{Oracle, missed};
use crate::support::Sql;

/// Most mutants are not valid SQL, and cost little.
const MUTANTS_PER_STATEMENT: u64 = 20;

const PHRASES: &str = "w|, w|w ,|JOIN w ON true|NATURAL JOIN w|FROM w|USING w|TABLE w|(TABLE w)|\
    UNION TABLE w|, (SELECT id FROM w)|, reads_t()|WITH w AS (TABLE w)|WITH t AS (SELECT 1 id)|\
    (|)|,|AS|ONLY|LATERAL|RECURSIVE|distinct|is|not|for|update|delete|insert|merge|set|values|rows|\
    within|collation|table|join|select|using|on|conflict|do|with|no|data|into|temp|operator|only|\
    user|returning|search|cycle|matched|key|'|\"|--|/*|*/|\n|\\|$$|E'|.";

pub fn mutate(statement: &str, donor: &str, random: &mut StdRng) -> String {
    let phrases: Vec<_> = PHRASES.split('|').collect();
    let spaced = |text: &str| text.replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
    let (statement, donor) = (spaced(statement), spaced(donor));
    let pieces = |text| str::split(text, ' ').filter(|word| !word.is_empty()).collect::<Vec<_>>();
    let (mut words, donor) = (pieces(&statement), pieces(&donor));
    for _ in 0..random.random_range(1..=3) {
        let at = random.random_range(0..words.len());
        let phrase = *phrases.choose(random).unwrap();
        match random.random_range(0..6) {
            0 => words[at] = phrase,
            1 if words.len() > 1 => _ = words.remove(at),
            2 => {
                words.truncate(at + 1);
                words.extend(&donor[random.random_range(0..donor.len())..]);
            }
            3 => {
                let renamed = words[at];
                words.iter_mut().filter(|word| **word == renamed).for_each(|word| *word = phrase);
            }
            _ => words.insert(at + 1, phrase),
        }
    }
    words.join(" ")
}

#[tokio::test]
async fn no_table_is_missed_in_any_mutant_that_postgresql_runs() {
    let mut oracle = Oracle::start().await;
    oracle.share_search_path().await;
    oracle.client.run("SET statement_timeout = '2s'").await;
    // A mutant must not write a file. Those that are DDL lock tables without reading them.
    let is_plain = |text: &String| !["COPY", "CREATE", "EXPLAIN"].iter().any(|w| text.contains(w));
    let corpus = [QUERIES, CATALOG, CALLS, WRITES].into_iter().flat_map(cases);
    let corpus: Vec<_> = corpus.map(|case| case.statement).filter(is_plain).collect();

    let mut random = StdRng::seed_from_u64(1);
    let (attempts, mut valid) = (statements_per_test() * MUTANTS_PER_STATEMENT, 0);
    for _ in 0..attempts {
        let [statement, donor] = [(); 2].map(|()| corpus.choose(&mut random).unwrap());
        let mutant = mutate(statement, donor, &mut random);
        if oracle.analyzer.count_statements(&mutant) != 1 {
            continue;
        }
        let Ok(locks) = oracle.try_locks(&mutant).await else { continue };
        let waits = oracle.analyzer.waits(&mutant).await;
        assert!(missed(&waits, &locks).is_empty(), "{mutant}\nlocks {locks:?}, waits for {waits}");
        valid += 1;
    }
    assert!(valid > attempts / 100, "only {valid} mutants were valid");
}
