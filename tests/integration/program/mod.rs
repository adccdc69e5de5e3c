//! What an operator touches: flags, the config file, the console, HTTP, logs and the demo.

mod check;
mod config;
mod console;
mod demo;
mod freshness;
mod imports;
mod layout;
mod lifecycle;
mod links;
mod monitoring;
mod problems;
mod psql;
mod reload;
mod servers;
mod status;
mod tutorial;
mod uninstall;
mod verify;

use std::path::{Path, PathBuf};

use crate::support::{Freshgate, Output, Pair, Sql, binary, run_command};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}

/// Runs `freshgate COMMAND` to its end.
async fn invoke(command: &str, source: &str, target: &str, tables: &str) -> Output {
    let arguments = [command, "--source", source, "--target", target, "--tables", tables];
    run_command(binary().args(arguments), "").await
}

/// A pair whose source has the empty table `t`.
pub async fn pair_with_table() -> Pair {
    let pair = Pair::start().await;
    pair.source.psql("CREATE TABLE t (id bigint PRIMARY KEY, v text)").await.success();
    pair
}

/// Freshgate with all of `public` loaded.
pub async fn serve(pair: &Pair) -> Freshgate {
    let freshgate = pair.freshgate().tables("public.*").start().await;
    freshgate.wait_until_active().await;
    freshgate
}

/// Commits a row of `t` that cannot reach the target until the returned client is dropped.
pub async fn make_lag(pair: &Pair) -> tokio_postgres::Client {
    let blocker = pair.target.connect().await;
    blocker.run("BEGIN; LOCK TABLE t IN EXCLUSIVE MODE").await;
    pair.source.psql("INSERT INTO t VALUES (1, 'late')").await.success();
    blocker
}

/// Adds Disabled tables, which cost no load, to the schema `many`.
async fn add_idle_tables(pair: &Pair, console: &tokio_postgres::Client, hundreds: usize) {
    let source = pair.source.connect().await;
    source.run("CREATE SCHEMA many").await;
    for hundred in 0..hundreds {
        let create = |n| format!("CREATE TABLE many.t{hundred}_{n} (id int PRIMARY KEY);");
        source.run(&String::from_iter((0..100).map(create))).await;
        console.run(&format!("ADD TABLE many.t{hundred}_* WITH (enable = false)")).await;
    }
}
