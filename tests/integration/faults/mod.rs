//! Crashes, gaps, limits and random work: nothing is lost, and the source comes to no harm.

mod application;
mod control;
mod dumps;
mod durability;
mod gaps;
mod harm;
mod identities;
mod keys;
mod limits;
mod matrix;
mod memory;
mod random;
mod readers;
pub mod roles;
mod sets;
mod upgrade;
mod windows;

use tokio_postgres::Client;

use crate::engine::rig::{Rig, until_value};
use crate::support::{
    Cluster, ClusterBuilder, FreshgateBuilder, Pair, Sql, binary, eventually, run_command,
};

const TWO_TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, v text);
    CREATE TABLE b (LIKE a INCLUDING ALL);
    INSERT INTO a VALUES (0, 'first'); INSERT INTO b VALUES (0, 'first')";

const IDENTITIES: &str =
    "SELECT string_agg(concat(relname, ':', relreplident), ' ' ORDER BY relname)
    FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'";

/// [`TWO_TABLES`], Active, on a source with settings of its own.
async fn two_tables_on(
    source: ClusterBuilder,
    adjust: impl FnOnce(FreshgateBuilder) -> FreshgateBuilder,
) -> Rig {
    let pair = Pair::start_with(source, Cluster::builder()).await;
    let rig = Rig::on(pair, TWO_TABLES, |freshgate| adjust(freshgate.tables("a,b"))).await;
    rig.freshgate.wait_until_active().await;
    rig
}

/// Inserts rows of a kilobyte, in one transaction.
fn insert_kilobytes(table: &str, first_id: u64, count: u64) -> String {
    let last_id = first_id + count - 1;
    format!(
        "INSERT INTO {table} SELECT n, repeat('x', 1000) FROM generate_series({first_id}, {last_id}) n"
    )
}

#[track_caller]
fn assert_mentions(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text:?} lacks {expected:?}");
}

async fn set_system(server: &Client, name: &str, value: &str) {
    server.run(&format!("ALTER SYSTEM SET {name} = '{value}'")).await;
    server.run("SELECT pg_reload_conf()").await;
    until_value(server, &format!("SHOW {name}"), value).await;
}

impl Rig {
    /// One column of `SHOW STATUS`.
    async fn status(&self, column: &str) -> String {
        self.console.records("SHOW STATUS").await[0].get(column).unwrap_or_default().to_owned()
    }

    /// Waits until `SHOW STATUS` gives an error that mentions `cause`.
    async fn until_interrupted(&self, cause: &str) {
        eventually(&format!("synchronization is interrupted by {cause:?}"), async || {
            let error = self.status("error").await;
            !error.is_empty() && error.contains(cause)
        })
        .await;
    }

    /// Waits until the slot has passed all that the source has written so far.
    pub async fn until_wal_is_released(&self) {
        let written = self.source.value("SELECT pg_current_wal_flush_lsn()").await;
        let passed = format!(
            "SELECT bool_and(confirmed_flush_lsn >= '{written}') FROM pg_replication_slots"
        );
        until_value(&self.source, &passed, "t").await;
    }

    /// Runs `freshgate COMMAND` on the pair as the superuser, and returns what it prints.
    async fn invoke(&self, command: &str) -> String {
        let (source, target) = (self.pair.source.url(), self.pair.target.url());
        let arguments = [command, "--source", &source, "--target", &target];
        run_command(binary().args(arguments), "").await.success()
    }

    /// The replica identities of the source's tables in `public`, such as `a:d b:f`.
    async fn identities(&self) -> String {
        self.source.value(IDENTITIES).await
    }

    /// Kills the program, and waits until the source has noticed.
    async fn kill(&mut self) {
        self.freshgate.kill().await;
        until_value(&self.source, "SELECT count(*) FROM pg_replication_slots WHERE active", "0")
            .await;
    }

    async fn start_again(&mut self) {
        self.freshgate.start_again().await;
        self.reconnect().await;
    }

    /// The stream carries every kind of change to `table`, which has the columns of `a`.
    async fn assert_follows(&self, table: &str) {
        self.assert_same(table).await;
        for change in [
            format!("INSERT INTO {table} VALUES (-1, 'new')"),
            format!("UPDATE {table} SET v = 'changed' WHERE id = -1"),
            format!("DELETE FROM {table} WHERE id = -1"),
        ] {
            self.source.run(&change).await;
            self.assert_same(table).await;
        }
    }

    async fn assert_times_out(&self, table: &str) {
        let error = self.reader.error(&format!("/* waitfordata=0.2 */ TABLE {table}")).await;
        assert_eq!(error.code().code(), "57W01", "{error:?}");
    }
}
