//! `freshgate demo`, as a person at a terminal meets it.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, kill_process_group};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::{
    Api, Signal, binary, eventually, in_time, programs, run_command, try_connect,
};

struct Demo {
    child: Child,
    said: String,
    temporary: TempDir,
}

impl Demo {
    /// Runs the demo, away from the checkout, until it prints `until`.
    async fn start(until: &str) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&temporary, PermissionsExt::from_mode(0o755)).unwrap();
        let mut demo = binary();
        demo.args(["demo", "--listen", "0", "--route", "0", "--http", "0", "--pg-bin"])
            .arg(programs().path(""));
        demo.env("TMPDIR", temporary.path()).current_dir(&temporary).stdout(Stdio::piped());
        let mut child = demo.process_group(0).kill_on_drop(true).spawn().unwrap();
        let (mut stdout, mut said) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        while !said.contains(until) {
            let length =
                in_time("the demo's next line", stdout.read_line(&mut said)).await.unwrap();
            assert!(length > 0, "the demo ended after:\n{said}");
        }
        Self { child, said, temporary }
    }

    /// Signals the whole process group, as a terminal does, and waits for the demo to end.
    async fn signal(&mut self, signal: Signal) -> Option<i32> {
        let group = Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap();
        kill_process_group(group, signal).unwrap();
        in_time("the demo to end", self.child.wait()).await.unwrap().code()
    }

    fn after(&self, text: &str) -> &str {
        self.said.split_once(text).unwrap_or_else(|| panic!("no {text} in {}", self.said)).1
    }

    fn source_url(&self) -> String {
        self.after("Write to the source:").split_whitespace().nth(1).unwrap().to_owned()
    }

    fn left_nothing(&self) -> bool {
        std::fs::read_dir(&self.temporary).unwrap().next().is_none()
    }
}

#[tokio::test]
async fn it_shows_stale_then_fresh_gives_a_working_psql_line_and_cleans_up_on_ctrl_c() {
    let mut demo = Demo::start("Ctrl-C").await;
    let verdicts = demo.said.lines().filter(|line| line.starts_with("   WAITFORDATA"));
    let [stale, fresh, _, none_missing] = verdicts.collect::<Vec<_>>()[..] else {
        panic!("{}", demo.said);
    };
    assert!(stale.contains("STALE") && fresh.contains("fresh"), "{}", demo.said);
    assert!(none_missing.contains(" 0 of 200 missing"), "{}", demo.said);

    let routed = demo.after("200 writes ran on the source, ").lines().next().unwrap();
    assert!(!routed.starts_with("0 reads") && routed.ends_with(" 0 of 200 missing"), "{routed}");

    let line = demo.after("Read through the proxy:").split("Write to").next().unwrap();
    let answer = run_command(Command::new("sh").args(["-c", line]), "").await.success();
    assert!(answer.contains("(1 row)"), "{answer}");

    let words: Vec<_> = demo.after("with the password").split_whitespace().collect();
    let login = Api::at(words[1]).login("postgres", words[0].trim_end_matches(':'));
    assert_eq!(login.get("tables").await.json()["total"], 3);

    let source = demo.source_url();
    try_connect(&source).await.unwrap();
    assert_eq!(demo.signal(Signal::INT).await, Some(0));
    assert!(demo.left_nothing());
    assert!(try_connect(&source).await.is_err());
}

#[tokio::test]
async fn ctrl_c_during_the_start_leaves_nothing() {
    let mut demo = Demo::start("Starting").await;
    assert_eq!(demo.signal(Signal::INT).await, Some(0));
    assert!(demo.left_nothing());
}

#[tokio::test]
async fn the_servers_do_not_outlive_a_killed_demo() {
    let mut demo = Demo::start("Ctrl-C").await;
    demo.signal(Signal::KILL).await;
    eventually("the files are gone", async || demo.left_nothing()).await;
    assert!(try_connect(&demo.source_url()).await.is_err());
}

#[tokio::test]
async fn a_directory_without_postgresql_is_named() {
    let output = run_command(binary().arg("demo").env("FRESHGATE_PG_BIN", "/nowhere"), "").await;
    let message = output.failure();
    assert!(message.contains("/nowhere") && message.contains("FRESHGATE_PG_BIN"), "{message}");
}
