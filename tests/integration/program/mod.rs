//! What an operator touches: flags, the config file, the console, HTTP, logs and the demo.

mod check;
mod config;
mod console;
mod demo;
mod freshness;
mod layout;
mod lifecycle;
mod monitoring;
mod psql;
mod servers;
mod status;
mod uninstall;
mod verify;

use std::path::{Path, PathBuf};

use crate::support::{Freshgate, Output, Pair, Sql, binary, run_command};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}

/// Runs `freshgate COMMAND` to its end.
async fn invoke(command: &str, source: &str, target: &str, tables: &str) -> Output {
    let arguments = [command, "--source", source, "--target", target, "--tables", tables];
    run_command(binary().args(arguments), "").await
}

/// A pair whose source has the empty table `t`.
async fn pair_with_table() -> Pair {
    let pair = Pair::start().await;
    pair.source.psql("CREATE TABLE t (id bigint PRIMARY KEY, v text)").await.success();
    pair
}

/// Freshgate with all of `public` loaded.
async fn serve(pair: &Pair) -> Freshgate {
    let freshgate = pair.freshgate().tables("public.*").start().await;
    freshgate.wait_until_active().await;
    freshgate
}

/// Commits a row of `t` that cannot reach the target until the returned client is dropped.
async fn make_lag(pair: &Pair) -> tokio_postgres::Client {
    let blocker = pair.target.connect().await;
    blocker.run("BEGIN; LOCK TABLE t IN EXCLUSIVE MODE").await;
    pair.source.psql("INSERT INTO t VALUES (1, 'late')").await.success();
    blocker
}

/// Adds `count` Disabled tables, `many.t1` and so on, which cost no load.
async fn add_idle_tables(pair: &Pair, console: &tokio_postgres::Client, count: usize) {
    let script = format!(
        "CREATE SCHEMA many;
        SELECT format('CREATE TABLE many.t%s (id int PRIMARY KEY)', generate_series(1, {count})) \\gexec"
    );
    pair.source.psql(&script).await.success();
    console.run("ADD TABLE many.* WITH (enable = false)").await;
}
