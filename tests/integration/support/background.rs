//! Any other program that runs while a test does.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use freshgate::testing::Scratch;
use rustix::process::{Pid, Signal, kill_process};

use super::eventually;

/// It is killed on drop, and a failing test prints its output.
pub struct Background {
    child: Child,
    home: Scratch,
}

impl Background {
    /// `prepare` gets an empty directory for the program's files.
    pub fn start(prepare: impl FnOnce(&Path) -> Command) -> Self {
        let home = Scratch::new().unwrap();
        let mut command = prepare(home.path());
        let log = File::create(home.path().join("output")).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {command:?}: {error}; make test installs what the tests need")
        });
        home.watch(Some(child.id())).unwrap();
        Self { child, home }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.home.path().join("output")).unwrap()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn wait_for(&self, text: &str) {
        eventually(&format!("the output has {text:?}"), async || self.output().contains(text))
            .await;
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ =
            self.child.kill().and_then(|()| self.child.wait()).and_then(|_| self.home.watch(None));
        if std::thread::panicking() {
            eprintln!("---- a background program's output ----\n{}", self.output());
        }
    }
}
