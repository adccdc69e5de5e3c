//! `--pool transaction`. The drivers' tests and the side-by-side test run in this mode too.

mod line;
mod mishaps;
mod state;
mod statements;
mod waits;

use super::Shop;
use super::raw::Raw;
use crate::support::{Sql, eventually};

const PID: &str = "SELECT pg_backend_pid()";

impl Shop {
    /// These columns of SHOW POOLS, for the only pool.
    async fn pool(&self, columns: &str) -> String {
        let pools = self.freshgate.console().await.records("SHOW POOLS").await;
        let values =
            pools.iter().flat_map(|pool| columns.split(' ').map(|it| pool.get(it).unwrap()));
        Vec::from_iter(values).join(" ")
    }

    async fn until_pool(&self, columns: &str, values: &str) {
        let what = format!("{columns} are {values}");
        eventually(&what, async || self.pool(columns).await == values).await;
    }

    /// A client that has a connection until it ends its transaction.
    async fn occupant(&self) -> Raw {
        let mut client = self.raw().await;
        assert!(client.query("BEGIN; SELECT 1").await.ends_with("ZT"));
        client
    }

    /// The connections that clients have on the target, without the test's own two.
    async fn backends(&self) -> usize {
        let others = "SELECT count(*) - 2 FROM pg_stat_activity
            WHERE backend_type = 'client backend' AND application_name NOT LIKE 'freshgate%'";
        self.target.value(others).await.parse().unwrap()
    }
}

impl Raw {
    /// The first value of the last row, or else the gist of the answer.
    async fn value(&mut self, text: &str) -> String {
        let answer = self.query(text).await;
        let value = answer.rsplit_once('[').and_then(|(_, rest)| rest.split_once(']'));
        value.map_or(answer.as_str(), |(value, _)| value).to_owned()
    }
}
