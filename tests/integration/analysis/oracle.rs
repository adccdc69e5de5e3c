//! A server with the corpus's schema, which tells what a statement reads by the locks it takes.

use std::collections::BTreeSet;

use freshgate::testing::Analyzer;
use tokio_postgres::{Client, Error};

use crate::support::{Cluster, Sql};

const SYNCHRONIZED: &str = "SELECT c.oid, nspname::text, relname::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND relname NOT LIKE 'local%'";

pub struct Oracle {
    pub cluster: Cluster,
    /// Runs as the role `owner`.
    pub client: Client,
    pub analyzer: Analyzer,
}

impl Oracle {
    pub async fn start() -> Self {
        Self::start_with("lookup_timeout_milliseconds = 60000").await
    }

    pub async fn start_with(settings: &str) -> Self {
        let cluster = Cluster::builder().setting("jit", "off").start().await;
        let client = cluster.connect().await;
        client.run(include_str!("../../corpus/schema.sql")).await;
        let mut analyzer = Analyzer::start(&cluster.url(), settings);
        register_tables(&mut analyzer, &client).await;
        client.run(&format!("CREATE TEMP TABLE synchronized AS {SYNCHRONIZED}")).await;
        Self { cluster, client, analyzer }
    }

    /// Tells the analyzer the search path that the client has now.
    pub async fn share_search_path(&mut self) {
        let reply = self.client.value(Analyzer::SEARCH_PATH_QUERY).await;
        self.analyzer.set_search_path(Some(&reply));
    }

    /// The synchronized tables that PostgreSQL locks to run `statement`, which is then undone.
    /// The lock for writing rows does not count: an INSERT takes it without reading.
    pub async fn locks(&self, statement: &str) -> BTreeSet<String> {
        self.try_locks(statement).await.unwrap_or_else(|error| panic!("{statement}\n{error:?}"))
    }

    pub async fn try_locks(&self, statement: &str) -> Result<BTreeSet<String>, Error> {
        let locked = "SELECT CASE nspname WHEN 'public' THEN '' ELSE nspname || '.' END || relname
            FROM pg_locks JOIN synchronized ON oid = relation
            WHERE pid = pg_backend_pid() AND mode <> 'RowExclusiveLock'";
        self.client.run("BEGIN").await;
        let locks = match self.client.batch_execute(statement).await {
            Ok(()) => Ok(self.client.lines(locked).await.into_iter().collect()),
            Err(error) => Err(error),
        };
        self.client.run("ROLLBACK").await;
        locks
    }
}

/// Makes every table count as synchronized, unless its name begins with `local`.
pub async fn register_tables(analyzer: &mut Analyzer, client: &Client) {
    let rows = client.query(SYNCHRONIZED, &[]).await.unwrap();
    analyzer.register(rows.iter().map(|row| (row.get(1), row.get(2), row.get(0))));
}

/// The locked tables that an answer of the analyzer does not cover.
pub fn missed<'a>(waits: &str, locks: &'a BTreeSet<String>) -> Vec<&'a String> {
    let covers = |table: &str| waits.starts_with("all: ") || waits.split(' ').any(|t| t == table);
    locks.iter().filter(|table| !covers(table)).collect()
}
