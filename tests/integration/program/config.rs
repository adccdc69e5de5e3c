//! Flags, variables and the config file.

use freshgate::testing::Port;

use super::{assert_says, pair_with_table, read};
use crate::support::{Sql, binary, run_command};

/// What `serve` says when it refuses its settings, which it must do with the exit code 2.
async fn refusal(flags: &[&str], variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> String {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("f.toml"), file).unwrap();
    let mut serve = binary();
    serve.args(["serve", "--config", "f.toml"]).args(flags).envs(variables.iter().copied());
    let output = run_command(serve.current_dir(&directory), "").await;
    assert_eq!(output.code, Some(2), "{output:?}");
    assert!(!output.stderr.contains("s3cret"), "{}", output.stderr);
    output.stderr
}

#[tokio::test]
async fn a_wrong_file_is_told_its_line_its_key_and_the_fix() {
    let cases: &[(&str, &[&str])] = &[
        ("\nsuorce = 'postgres://u:s3cret@h/d'", &["f.toml, line 2", "suorce", "mean source"]),
        ("[sync]\nsource = 'postgres://u:s3cret@h/d'", &["line 2", "above the first [section]"]),
        ("max-lanes = 3", &["max-lanes", "max_lanes, under [sync]"]),
        ("[proxi]", &["Did you mean [proxy]?"]),
        ("colour = 'blue'", &["colour", "Remove it"]),
        ("source = postgres://u:s3cret@h/d", &["line 1", "source: ", "like source = \""]),
        ("source = “postgres://u:s3cret@h/d”", &["straight"]),
        ("http =\u{A0}'a:1'", &["no-break"]),
        ("state_dir = \"C:\\Users\\x\"", &["state_dir", "single quotes"]),
        ("[sync]\nmax_lanes = 0", &["max_lanes", "a whole number above 0", "max_lanes = 16"]),
        ("[proxy]\nrequire_tls = 'yes'", &["require_tls", "true or false"]),
        ("waitfordata = 1,5", &["waitfordata", "like waitfordata = 0.0"]),
        ("waitfordata = 4000", &["waitfordata", "3600"]),
        ("tables = 5", &["tables", "a list like"]),
        ("http = 1\nhttp = 2", &["line 2", "http", "once"]),
        ("[proxy]\nrequire_tls = true", &["tls_cert is not set", "require_tls", "--tls-cert"]),
    ];
    for (file, parts) in cases {
        assert_says(&refusal(&[], &[], file).await, parts);
    }
    let latin_1 = refusal(&[], &[], b"# caf\xE9\ntables = 'caf\xE9'").await;
    assert_says(&latin_1, &["line 2", "Save the file as UTF-8"]);
}

#[tokio::test]
async fn a_wrong_value_is_told_where_it_came_from() {
    let urls = "source = 'host=127.0.0.1'\ntarget = 'host=127.0.0.1'\n";
    let cases: &[(&[&str], &[&str])] = &[
        (&["--source", "mysql://u:s3cret@h/d"], &["--source is invalid", "postgres://USER"]),
        (&["--target", "postgres://u:s3cret@h:port/d"], &["--target is invalid", "port"]),
        (&["--target", ""], &["--target is invalid", "empty"]),
        (&["--target", "postgres://freshgate@h"], &["--target is invalid", "the console"]),
        (&["--listen", "127.0.0.1"], &["--listen is invalid", "HOST:PORT"]),
        (&["--tables", "a.b.c"], &["--tables is invalid", "public.orders"]),
        (&["--tls-cert", "c.pem"], &["tls_key is not set", "--tls-key", "FRESHGATE_TLS_KEY"]),
        (&["--tls-cert", "c.pem", "--tls-key", "k.pem"], &["--tls-cert", "c.pem"]),
        (&["--config", "missing.toml"], &["missing.toml", "--config"]),
    ];
    for (flags, parts) in cases {
        assert_says(&refusal(flags, &[], urls).await, parts);
    }
    assert_says(&refusal(&[], &[], "").await, &["source is not set", "FRESHGATE_SOURCE"]);
}

#[tokio::test]
async fn flag_beats_variable_beats_file() {
    let file = "source = 'host=127.0.0.1'\ntarget = 'host=127.0.0.1'\nlog_level = 'c'";
    let variable = |value| [("FRESHGATE_LOG_LEVEL", value)];
    let all = refusal(&["--log-level", "a"], &variable("b"), file).await;
    assert_says(&all, &["--log-level is invalid: \"a\""]);
    assert_says(&refusal(&[], &variable("b\r"), file).await, &["LOG_LEVEL is invalid: \"b\""]);
    assert_says(&refusal(&[], &variable(""), file).await, &["config file is invalid: \"c\""]);
}

#[tokio::test]
async fn a_file_from_notepad_configures_an_instance() {
    let pair = pair_with_table().await;
    let text = "\u{FEFF}tables = ['public.t']\r\nwaitfordata = 30\r\nstate_dir = 'spool'\r\n";
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("freshgate.toml");
    std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    let builder = pair.freshgate().flag("--config", file.to_str().unwrap());
    let freshgate = builder.env("FRESHGATE_STATE_DIR", "").start().await;

    pair.source.psql("INSERT INTO t VALUES (1)").await.success();
    let client = freshgate.connect().await;
    assert_eq!(client.value("SHOW freshgate.waitfordata").await, "30.0");
    assert_eq!(client.value("SELECT id FROM t").await, "1");
    assert!(directory.path().join("spool").is_dir(), "paths are relative to the file");
}

#[tokio::test]
async fn a_server_that_is_away_is_named_without_its_password() {
    let nobody = Port::reserve().unwrap();
    let url = format!("postgres://u:s3cret@{}/d", nobody.address());
    let log = crate::support::Freshgate::builder(&url, &url).start_error().await;
    assert_says(&log, &["cannot connect", &nobody.address().to_string()]);
    assert!(!log.contains("s3cret"), "{log}");
}

#[test]
fn the_manual_names_every_setting_of_the_sample_file_with_its_default() {
    let (sample, manual) = (read("config/freshgate.toml"), read("docs/settings.md"));
    let mut is_example = false;
    for line in sample.lines() {
        is_example = !line.is_empty() && (is_example || line.ends_with("Example:"));
        let setting = line.strip_prefix('#').and_then(|line| line.split_once(" = "));
        let Some((key, value)) = setting.filter(|(key, _)| !key.contains(' ')) else { continue };
        let mut rows = manual.lines().filter(|row| row.starts_with(&format!("| `{key}` |")));
        let has_default = |row: &str| row.contains(&format!("`{}`", value.trim_matches('"')));
        assert!(rows.any(|row| is_example || has_default(row)), "docs/settings.md lacks {line}");
    }
}
