//! `freshgate status`.

use std::process::Stdio;

use freshgate::testing::Port;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::{add_idle_tables, assert_says, make_lag, pair_with_table, serve};
use crate::support::{
    Background, Cluster, Freshgate, Output, Pair, Sql, binary, eventually, in_time, run_command,
};

fn command(port: u16, login: &str) -> Command {
    // Only the role is taken from it, so nothing has to be there.
    let target = format!("postgres://{login}@127.0.0.1:1/app");
    let mut command = binary();
    command.args(["status", "--listen", &port.to_string(), "--target", &target]);
    command
}

async fn status(freshgate: &Freshgate, flags: &[&str]) -> Output {
    run_command(command(freshgate.port(), "postgres").args(flags), "").await
}

async fn as_json(freshgate: &Freshgate) -> Value {
    serde_json::from_str(&status(freshgate, &["--json"]).await.success()).unwrap()
}

/// On a pseudo-terminal of 24 lines by 80 columns, which hangs up when it is dropped.
fn on_terminal(freshgate: &Freshgate, flags: &[&str]) -> Background {
    let inner = command(freshgate.port(), "postgres").into_std();
    let mut python = std::process::Command::new("python3");
    python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).env("TERM", "xterm");
    python.arg(inner.get_program()).args(inner.get_args()).args(flags);
    Background::start(|_| python)
}

#[tokio::test]
async fn it_shows_sets_tables_and_lag_as_text_and_as_typed_json() {
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    freshgate.console().await.run("CREATE REPLICATION SET later WITH (start = false)").await;
    let _blocker = make_lag(&pair).await;
    let lags = async || as_json(&freshgate).await["tables"][0]["lag_seconds"].as_f64() > Some(0.1);
    eventually("the lag shows", lags).await;

    let answer = as_json(&freshgate).await;
    assert_eq!(answer["status"]["state"], "Started");
    assert!(answer["status"]["retained_wal_bytes"].is_u64(), "{answer}");
    assert_eq!(
        [&answer["sets"][0]["tables"], &answer["sets"][1]["set"]],
        [&json!(1), &json!("later")]
    );
    assert_eq!(answer["tables"][0].get("error"), Some(&Value::Null));

    let text = status(&freshgate, &["--source", "ignored"]).await.success();
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(&words, &["is Started", "later Inactive continuous 0", "public.t default Active"]);
    assert!(!text.contains('\x1b'), "{text:?}");
}

#[tokio::test]
async fn a_load_has_a_bar_on_a_terminal_and_no_name_or_error_can_steer_it() {
    const NAME: &str = "\"a\x1b]0;x\x07\u{9b}\nb\"";
    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    source.run(&format!("CREATE TABLE {NAME} (id int PRIMARY KEY)")).await;
    let freshgate = serve(&pair).await;
    let target = pair.target.connect().await;
    target.run(&format!("ALTER TABLE {NAME} ADD CONSTRAINT {NAME} CHECK (id < 0)")).await;
    source.run(&format!("INSERT INTO {NAME} VALUES (1)")).await;
    freshgate.wait_for_state(&format!("public.{NAME}"), "Error").await;

    // The copy reads all rows, and the target's check of the first one then waits for our lock.
    let big = "CREATE TABLE other.big (id int PRIMARY KEY)";
    source.run(&format!("CREATE SCHEMA other; {big}")).await;
    source.run("INSERT INTO other.big SELECT generate_series(1, 2000); ANALYZE other.big").await;
    source.run("DELETE FROM other.big WHERE id > 1000").await;
    let trap = "CREATE FUNCTION other.trap(int) RETURNS bool
        RETURN pg_advisory_xact_lock_shared(1) IS NOT NULL;
        ALTER TABLE other.big ADD CHECK (other.trap(id)); SELECT pg_advisory_lock(1)";
    target.run(&format!("CREATE SCHEMA other; {big}; {trap}")).await;
    freshgate.console().await.run("ADD TABLE other.big").await;

    let watch = on_terminal(&freshgate, &["--watch"]);
    watch.wait_for("░").await;
    let (text, json) = (status(&freshgate, &[]).await, status(&freshgate, &["--json"]).await);
    let (text, json) = (text.success(), json.success());
    assert_says(&text, &["50%, 1,000 of about 2,000 rows", r#"constraint "a\u{1b}]0;x\u{7}"#]);
    for shown in [watch.output(), text, json] {
        assert!(shown.contains("]0;x") && !shown.contains(['\x07', '\u{9b}']), "{shown:?}");
        assert!(!shown.contains("\x1b]") && !shown.contains("\nb\""), "{shown:?}");
    }
    assert_eq!(as_json(&freshgate).await["tables"][1]["table"], format!("public.{NAME}"));
    target.run("SELECT pg_advisory_unlock(1)").await;
    watch.wait_for("Active\x1b[0m.").await;
}

#[tokio::test]
async fn many_tables_are_cut_short_on_a_terminal_and_whole_in_a_pipe_that_may_close() {
    let pair = Pair::start().await;
    let freshgate = pair.freshgate().start().await;
    assert_says(&status(&freshgate, &[]).await.success(), &["No tables"]);
    add_idle_tables(&pair, &freshgate.console().await, 3).await;
    assert_eq!(status(&freshgate, &[]).await.success().matches("many.t").count(), 300);
    on_terminal(&freshgate, &[]).wait_for("more tables; --json lists all").await;

    for flags in [&["--watch"][..], &["--watch", "--json"], &["--json"]] {
        let mut command = command(freshgate.port(), "postgres");
        command.args(flags).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        in_time("a line", lines.next_line()).await.unwrap().unwrap();
        drop(lines);
        let ended = in_time("its end", child.wait_with_output()).await.unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{flags:?}: {ended:?}");
    }
}

#[tokio::test]
async fn watch_goes_on_through_a_restart() {
    let pair = pair_with_table().await;
    let mut freshgate = serve(&pair).await;
    let mut json = command(freshgate.port(), "postgres").into_std();
    json.args(["--watch", "--json"]);
    let (json, terminal) = (Background::start(|_| json), on_terminal(&freshgate, &["--watch"]));
    tokio::join!(json.wait_for("Started"), terminal.wait_for("Started"));

    freshgate.kill().await;
    tokio::join!(json.wait_for("trying again"), terminal.wait_for("Trying again"));
    freshgate.start_again().await;
    freshgate.console().await.run("STOP SYNC").await;
    tokio::join!(json.wait_for("Stopped"), terminal.wait_for("Stopped"));
    let first: Value = serde_json::from_str(json.output().lines().next().unwrap()).unwrap();
    assert_eq!(first["tables"][0]["table"], "public.t");
}

#[tokio::test]
async fn it_logs_in_with_the_settings_of_serve_and_each_failure_names_its_fix() {
    let target = Cluster::builder().hba("host all boss,guest 127.0.0.1/32 scram-sha-256");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let roles = "CREATE ROLE boss LOGIN SUPERUSER PASSWORD 's3cret';
        CREATE ROLE guest LOGIN PASSWORD 's3cret'";
    pair.target.psql(roles).await.success();
    let files = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["elsewhere".to_owned()]).unwrap();
    let (pem, config) = (files.path().join("tls.pem"), files.path().join("freshgate.toml"));
    std::fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let pem = pem.to_str().unwrap();
    let builder = pair.freshgate().flag("--tls-cert", pem).flag("--tls-key", pem);
    let freshgate = builder.config("[proxy]\nrequire_tls = true").start().await;

    let port = freshgate.port();
    let settings = format!("target = 'user=boss dbname=app sslmode=verify-full'\nlisten = {port}");
    std::fs::write(&config, settings).unwrap();
    let mut from_file = binary();
    from_file.arg("status").env("FRESHGATE_CONFIG", &config).env("PGPASSWORD", "s3cret");
    assert_says(&run_command(&mut from_file, "").await.success(), &["is Started"]);

    let nobody = Port::reserve().unwrap();
    for (port, login, parts) in [
        (port, "boss", ["asks for a password", "PGPASSWORD"]),
        (port, "boss:s3cret-not", ["password authentication failed", "PGPASSWORD"]),
        (port, "guest:s3cret", ["no administrator", "GRANT freshgate_admin"]),
        (nobody.number(), "boss:s3cret", ["refused", "--listen"]),
        (pair.target.port(), "boss:s3cret", ["does not exist", "--listen"]),
        (0, "boss:s3cret", ["--listen is invalid", "the port that the log names"]),
    ] {
        let said = run_command(command(port, login).arg("--watch"), "").await.failure();
        assert_says(&said, &parts);
        assert!(!said.contains("s3cret"), "{said}");
    }
    assert_says(&run_command(binary().arg("status"), "").await.failure(), &["target is not set"]);
}

#[tokio::test]
async fn it_works_in_front_of_a_standby_where_there_are_no_sets() {
    let source = Cluster::start().await;
    let standby = source.standby().await;
    let builder = Freshgate::builder(&source.url(), &standby.url());
    let freshgate = builder.flag("--follow", "standby").start().await;
    assert_eq!(as_json(&freshgate).await["sets"], json!([]));
    let text = status(&freshgate, &[]).await.success();
    assert_says(&text, &["is Started"]);
    assert!(!text.contains("retained WAL") && !text.contains("ADD TABLE"), "{text}");
}
