//! Staying up: failovers of both servers, silent connections, a full target, and all at once.

mod bank;
mod chaos;
mod connections;
mod silence;
mod source;
mod target;

use crate::support::{Freshgate, Sql, eventually};

/// One column of `SHOW STATUS`.
async fn status(node: &Freshgate, column: &str) -> String {
    node.console().await.records("SHOW STATUS").await[0].get(column).unwrap_or_default().to_owned()
}

/// Waits until the rows of `SHOW PROBLEMS` mention `text`, or with none, until there are none.
async fn until_problem(node: &Freshgate, text: Option<&str>) {
    let console = node.console().await;
    eventually(&format!("SHOW PROBLEMS has {text:?}"), async || {
        let problems = console.lines("SHOW PROBLEMS").await.concat();
        text.map_or(problems.is_empty(), |text| problems.contains(text))
    })
    .await;
}
