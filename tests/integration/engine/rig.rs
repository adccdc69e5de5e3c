//! A source, a target and a Freshgate between them, with a connection to each.

use tokio_postgres::Client;
use tokio_postgres::error::DbError;

use crate::support::{Freshgate, FreshgateBuilder, Pair, Paused, Sql, eventually};

/// Makes both servers print values alike, whatever their own settings.
const PLAIN_OUTPUT: &str = "SET DateStyle = ISO; SET TimeZone = UTC; SET IntervalStyle = postgres;
    SET extra_float_digits = 3; SET bytea_output = hex";

pub struct Rig {
    pub freshgate: Freshgate,
    pub pair: Pair,
    pub source: Client,
    pub target: Client,
    pub console: Client,
    /// Through the proxy, with the register set.
    pub reader: Client,
}

impl Rig {
    /// Runs `setup` on a new source, and returns once all tables of `public` are Active.
    pub async fn start(setup: &str) -> Self {
        Self::start_with(setup, |freshgate| freshgate).await
    }

    pub async fn start_with(
        setup: &str,
        adjust: impl FnOnce(FreshgateBuilder) -> FreshgateBuilder,
    ) -> Self {
        let rig =
            Self::on(Pair::start().await, setup, |freshgate| adjust(freshgate.tables("public.*")))
                .await;
        rig.freshgate.wait_until_active().await;
        rig
    }

    /// Adds no table by itself.
    pub async fn empty(setup: &str) -> Self {
        Self::on(Pair::start().await, setup, |freshgate| freshgate).await
    }

    pub async fn on(
        pair: Pair,
        setup: &str,
        adjust: impl FnOnce(FreshgateBuilder) -> FreshgateBuilder,
    ) -> Self {
        let (source, target) = (pair.source.connect().await, pair.target.connect().await);
        source.run(&format!("{setup}; {PLAIN_OUTPUT}")).await;
        let freshgate = adjust(pair.freshgate()).start().await;
        let (console, reader) = (freshgate.console().await, reader(&freshgate).await);
        Self { freshgate, pair, source, target, console, reader }
    }

    /// After a restart of any of the three.
    pub async fn reconnect(&mut self) {
        (self.source, self.target) =
            (self.pair.source.connect().await, self.pair.target.connect().await);
        self.source.run(PLAIN_OUTPUT).await;
        (self.console, self.reader) =
            (self.freshgate.console().await, reader(&self.freshgate).await);
    }

    /// A waiting read of all of `table` gives what the source gives.
    pub async fn assert_same(&self, table: &str) {
        self.assert_same_answer(&format!("SELECT * FROM {table}")).await;
    }

    pub async fn assert_same_answer(&self, query: &str) {
        let (mut expected, mut found) =
            (self.table(&self.source, query).await, self.table(&self.reader, query).await);
        expected.sort();
        found.sort();
        let difference = expected.iter().zip(&found).find(|(a, b)| a != b);
        assert!(
            expected == found,
            "{query}: the source has {} rows, the target {}; first difference: {difference:.300?}",
            expected.len(),
            found.len(),
        );
    }

    /// The error of a waiting read of `table`, which must have this SQLSTATE.
    pub async fn assert_refused(&self, table: &str, code: &str) -> DbError {
        let error = self.reader.error(&format!("SELECT * FROM {table}")).await;
        assert_eq!(error.code().code(), code, "{error:?}");
        error
    }

    /// The cause of a table's Error, once it is in that state.
    pub async fn error_of(&self, table: &str) -> String {
        self.freshgate.wait_for_state(table, "Error").await;
        self.freshgate.table_column(table, "error").await.unwrap()
    }

    /// Keeps changes from being applied to `table` until the returned connection commits or closes.
    pub async fn block(&self, table: &str) -> Client {
        let blocker = self.pair.target.connect().await;
        blocker.run(&format!("BEGIN; LOCK TABLE {table} IN EXCLUSIVE MODE")).await;
        blocker
    }

    /// Keeps the source from sending changes.
    pub async fn pause_stream(&self) -> Paused {
        Paused::new(&self.source.value("SELECT pid FROM pg_stat_replication").await)
    }

    /// How many rows loads have copied, over this run of the program.
    pub async fn loaded_rows(&self) -> f64 {
        self.freshgate.metric("freshgate_loaded_rows_total").await
    }

    /// Rows with their column names, and NULL apart from the empty string.
    async fn table(&self, client: &Client, query: &str) -> Vec<String> {
        let cells = |row: &tokio_postgres::SimpleQueryRow| {
            let columns = row.columns().iter().enumerate();
            columns.map(|(at, column)| format!("{}={:?} ", column.name(), row.get(at))).collect()
        };
        client.records(query).await.iter().map(cells).collect()
    }
}

async fn reader(freshgate: &Freshgate) -> Client {
    let reader = freshgate.waiting_client(50).await;
    reader.run(PLAIN_OUTPUT).await;
    reader
}

/// Waits until `query` gives `expected`.
pub async fn until_value(client: &Client, query: &str, expected: &str) {
    eventually(&format!("{query} gives {expected}"), async || {
        client.value(query).await == expected
    })
    .await;
}

/// SQL that returns once a statement that matches `pattern` waits for a lock, and fails after 30 s.
pub fn until_waiting_in(pattern: &str) -> String {
    format!(
        "DO $$ BEGIN FOR _ IN 1..6000 LOOP
            PERFORM pg_sleep(0.005), pg_stat_clear_snapshot();
            PERFORM FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ '{pattern}';
            IF found THEN RETURN; END IF;
        END LOOP;
        RAISE 'only these wait: %', ARRAY(SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock');
        END $$"
    )
}
