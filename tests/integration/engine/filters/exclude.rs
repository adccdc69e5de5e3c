//! `--exclude`.

use super::watched;
use crate::support::{Sql, binary, run_command};

const EXCLUDE: &str = "audit.*, *.tmp_*, logs, gone";

fn table(name: &str) -> String {
    format!("CREATE TABLE {name} (id text PRIMARY KEY); INSERT INTO {name} VALUES ('hush-hush');")
}

#[tokio::test]
async fn excluded_tables_come_in_only_by_command() {
    let setup = format!(
        "CREATE SCHEMA audit; {}{} CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE tmp_keyless (n int);
        CREATE TABLE logs (id text PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE logs_a PARTITION OF logs FOR VALUES IN ('hush-hush'); INSERT INTO logs VALUES ('hush-hush')",
        table("audit.a"),
        table("tmp_a"),
    );
    let patterns = "*.*, tmp_a, gone";
    let rig = watched(&setup, |it| it.tables(patterns).flag("--exclude", EXCLUDE)).await;
    let mut check = binary();
    check.args(["check", "--source", &rig.pair.source.url(), "--target", &rig.pair.target.url()]);
    let report = run_command(check.args(["--tables", patterns, "--exclude", EXCLUDE]), "").await;
    let report = report.success();
    assert!(report.contains("synchronized: 1.") && !report.contains("keyless"), "{report}");

    let later =
        "CREATE TABLE logs_b PARTITION OF logs DEFAULT; INSERT INTO logs VALUES ('hush-hush!');
        CREATE TABLE tmp_ready (id int PRIMARY KEY); INSERT INTO tmp_ready VALUES (1)";
    rig.source.run(&format!("{} {later}", table("audit.b"))).await;
    rig.source.run("ALTER TABLE tmp_ready RENAME TO ready").await;
    rig.assert_same("ready").await;
    assert_eq!(rig.listed().await, ["public.ready", "public.t"]);
    assert_eq!(rig.console.lines("SHOW PROBLEMS").await, [""; 0]);
    rig.assert_no_secret().await;

    rig.console.run("ADD TABLE audit.a, logs").await;
    rig.source.run("CREATE TABLE tmp_logs PARTITION OF logs FOR VALUES IN ('x'); INSERT INTO logs VALUES ('x')").await;
    rig.assert_same("audit.a").await;
    rig.assert_same("logs").await;
}

#[tokio::test]
async fn a_parent_never_answers_without_an_excluded_partition() {
    let parent = |name| {
        format!(
            "CREATE TABLE {name} (id text PRIMARY KEY) PARTITION BY LIST (id);
            CREATE TABLE {name}_a PARTITION OF {name} FOR VALUES IN ('a');"
        )
    };
    let part = |name| {
        format!(
            "CREATE TABLE tmp_{name} PARTITION OF {name} DEFAULT; INSERT INTO {name} VALUES ('hush-hush')"
        )
    };
    let setup = format!("{}{}{}", parent("early"), parent("late"), part("early"));
    let rig = watched(&setup, |it| it.tables("public.*").flag("--exclude", EXCLUDE)).await;
    assert_eq!(rig.listed().await, ["public.early_a", "public.late", "public.late_a"]);
    rig.assert_same("late").await;
    let problem = rig.console.value("SHOW PROBLEMS").await;
    assert!(problem.contains("of its part public.tmp_early: it matches --exclude"), "{problem}");

    rig.source.run(&part("late")).await;
    rig.assert_refused("late", "55W02").await;
    rig.assert_no_secret().await;
    rig.console.run("ADD TABLE tmp_late").await;
    rig.assert_same("late").await;
}
