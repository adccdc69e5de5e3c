//! What `check`, SHOW PROBLEMS and `status` say is left out or different, and their remedies.

mod differences;
mod left_out;

use super::invoke;
use crate::support::{Cluster, Freshgate, Pair, Sql, eventually};

#[derive(Debug)]
struct Problem {
    table: String,
    cause: String,
    remedy: String,
}

/// Waits until SHOW PROBLEMS has rows of just these kinds, and returns them.
async fn until_problems(freshgate: &Freshgate, kinds: &[&str]) -> Vec<Problem> {
    let (console, mut rows) = (freshgate.console().await, Vec::new());
    eventually(&format!("the problems are {kinds:?}"), async || {
        let now = console.rows("SHOW PROBLEMS").await;
        if now != rows {
            println!("{now:#?}");
        }
        rows = now;
        rows.iter().map(|row| &row[3]).eq(kinds)
    })
    .await;
    let problem = |row: Vec<String>| {
        let [table, cause, remedy, _] = row.try_into().unwrap();
        Problem { table, cause, remedy }
    };
    rows.into_iter().map(problem).collect()
}

/// Runs a remedy's SQL as it is printed, on the server that it names.
async fn apply(remedy: &str, source: &Cluster, target: &Cluster) {
    let server = if remedy.contains("On the source") { source } else { target };
    let (_, sql) = remedy.split_once("run: ").unwrap_or_else(|| panic!("no SQL in {remedy}"));
    server.psql(sql).await.success();
}

/// What `freshgate check` prints, if it succeeds.
async fn check(pair: &Pair, tables: &str) -> String {
    invoke("check", &pair.source.url(), &pair.target.url(), tables).await.success()
}
