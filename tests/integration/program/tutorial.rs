//! Runs docs/tutorial.md: its `sh` blocks in one shell, as written but for the ports.
//!
//! Each must print the `text` block after it, or nothing if there is none.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use freshgate::testing::{Port, Scratch};
use tokio::process::Command;

use super::read;
use crate::support::{Pair, binary, in_time, programs};

/// Kills the shell's own process group once its standard input closes, however the test ends.
const WATCHDOG: &str = "exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) &\n";
const END_OF_STEP: &str = "end-of-step";

struct Step<'a> {
    commands: &'a str,
    shown: &'a str,
}

#[tokio::test]
async fn its_commands_print_what_it_shows() {
    let pair = Pair::start().await;
    let (listen, http) = (Port::reserve().unwrap(), Port::reserve().unwrap());
    let ports = [(5432, pair.source.port()), (5433, pair.target.port()), (6543, listen.number())];
    // By way of `localhost`, so that a new port such as 54330 is not replaced in its turn.
    let page = read("docs/tutorial.md").replace("127.0.0.1:", "localhost:");
    let page = ports.iter().fold(page, |page, (written, real)| {
        page.replace(&format!("localhost:{written}"), &format!("127.0.0.1:{real}"))
    });
    assert!(!page.contains("localhost:"), "the tutorial names a port that is not this test's");
    let steps = steps(&page);

    let home = Scratch::new().unwrap();
    let printed = run(&steps, home.path(), &listen, &http).await;
    let outputs = Vec::from_iter(printed.split_terminator(END_OF_STEP));
    for (Step { commands, shown }, output) in steps.iter().zip(&outputs) {
        let log = || std::fs::read_to_string(home.path().join("work/freshgate.log"));
        assert!(
            is_as_shown(output, shown),
            "{commands}\nprinted:\n{output}\nbut the page shows:\n{shown}\n{}",
            log().unwrap_or_default()
        );
    }
    assert_eq!(outputs.len(), steps.len(), "the shell ended early:\n{printed}");

    assert_eq!(std::fs::read_dir(home.path().join("work")).unwrap().count(), 0);
    let left = "SELECT slot_name FROM pg_replication_slots
        UNION SELECT datname FROM pg_database WHERE datname = 'tutorial'";
    for server in [&pair.source, &pair.target] {
        assert_eq!(server.psql(left).await.success(), "");
    }
}

fn steps(page: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step { commands, shown: "" }),
            ("text", shown) => steps.last_mut().unwrap().shown = shown,
            (language, _) => panic!("a block of {language:?} would go untested"),
        }
    }
    assert!(!steps.is_empty());
    steps
}

/// Both of the shell's streams in one.
async fn run(steps: &[Step<'_>], home: &Path, listen: &Port, http: &Port) -> String {
    let script = steps.iter().map(|step| format!("{}printf {END_OF_STEP}\n", step.commands));
    let (work, output) = (home.join("work"), File::create(home.join("output")).unwrap());
    std::fs::create_dir(&work).unwrap();
    std::os::unix::fs::symlink(binary().as_std().get_program(), home.join("freshgate")).unwrap();
    let psql = programs().path("psql");
    let path = [home, psql.parent().unwrap(), Path::new("/usr/bin"), Path::new("/bin")];

    let mut shell = Command::new("sh");
    shell.arg("-c").arg(WATCHDOG.to_owned() + &String::from_iter(script));
    shell.env_clear().env("PATH", std::env::join_paths(path).unwrap()).env("HOME", home);
    shell.env("FRESHGATE_LISTEN", listen.address().to_string());
    shell.env("FRESHGATE_HTTP", http.address().to_string());
    shell.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
    let mut shell = shell.current_dir(work).process_group(0).spawn().unwrap();
    let _open_until_the_end = shell.stdin.take();
    in_time("the tutorial's commands", shell.wait()).await.unwrap();
    std::fs::read_to_string(home.join("output")).unwrap()
}

/// A line's `…` stands for any text, and space at the end does not count.
fn is_as_shown(output: &str, shown: &str) -> bool {
    let fits = |(line, shown): (&str, &str)| match shown.split_once('…') {
        Some((start, end)) => line.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => line == shown,
    };
    let (lines, shown) = (output.trim_end().lines().map(str::trim_end), shown.lines());
    lines.clone().count() == shown.clone().count() && lines.zip(shown).all(fits)
}
