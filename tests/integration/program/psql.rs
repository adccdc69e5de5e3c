//! Runs each `tests/psql/NAME.sql` over a pair of its own, and compares with `NAME.out`.
//!
//! With `FRESHGATE_BLESS=1`, the output is written there instead; read the diff.

use tokio::process::Command;

use super::{read, repository};
use crate::support::{Cluster, Freshgate, Pair, programs, run_command};

macro_rules! scripts {
    ($($name:ident),* $(,)?) => {
        $(#[tokio::test]
        async fn $name() {
            check(stringify!($name)).await;
        })*

        const SCRIPTS: &[&str] = &[$(stringify!($name)),*];
    };
}

scripts![
    console_errors,
    console_tables,
    invalid_state,
    never_waits,
    no_table,
    not_running,
    register,
    synchronized,
    timeout,
    transactions,
    which_tables,
];

#[test]
fn every_script_is_listed() {
    for entry in std::fs::read_dir(repository("tests/psql")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        assert!(file.strip_suffix(".sql").is_none_or(|name| SCRIPTS.contains(&name)), "{file}");
    }
}

async fn check(name: &str) {
    let target = Cluster::builder().setting("max_prepared_transactions", "1");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let freshgate = pair.freshgate().start().await;
    run(&pair, &freshgate, "--variable=ON_ERROR_STOP=1", "setup.psql").await;

    let output = run(&pair, &freshgate, "--echo-all", &format!("{name}.sql")).await;
    let expected = format!("tests/psql/{name}.out");
    if std::env::var_os("FRESHGATE_BLESS").is_some() {
        std::fs::write(repository(&expected), &output).unwrap();
    }
    assert!(output == read(&expected), "{expected} differs from this output:\n{output}");
}

/// Both of psql's streams in one, without what differs from run to run.
async fn run(pair: &Pair, freshgate: &Freshgate, option: &str, script: &str) -> String {
    let mut psql = Command::new("sh");
    psql.args(["-c", r#"exec "$PSQL" "$@" 2>&1"#, "psql", "-Xqw", option, &freshgate.url()]);
    psql.env_clear().env("PSQL", programs().path("psql")).env("PGCLIENTENCODING", "UTF8");
    for (name, url) in [
        ("source", pair.source.url()),
        ("target", pair.target.url()),
        ("proxy", freshgate.url()),
        ("console", freshgate.url_for("postgres", "freshgate")),
    ] {
        psql.arg(format!("--variable={name}={url}"));
    }
    let input = read(&format!("tests/psql/{script}"));
    let output = run_command(psql.current_dir(repository("tests/psql")), input).await.success();
    output.lines().map(|line| steady(line.trim_end()) + "\n").collect()
}

/// Hides the lag, and whether the engine has yet found out which lock holds a table up.
fn steady(line: &str) -> String {
    let Some((table, rest)) = line.split_once("(lag ") else { return line.to_owned() };
    let cause = rest.split_once(" s): ").unwrap().1;
    let is_lock = cause.starts_with("waiting for a lock") || cause.contains("not applied yet");
    format!("{table}(lag N s): {}", if is_lock { "BEHIND" } else { cause })
}
