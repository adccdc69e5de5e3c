//! A temporary directory and a process, neither of which outlives its owner.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Keeps the last process id that it reads. At end of input it ends that process and removes the
/// directory. SIGQUIT is PostgreSQL's immediate shutdown, which takes the backends along.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM
pid=
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then
    kill -QUIT "$pid" && kill -CONT "$pid"
    for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 "$pid" && sleep 0.2; done
fi
rm -rf "$1"
"#;

/// A temporary directory that is removed even if this process is killed.
///
/// A small shell reads from a pipe whose other end only we hold. However we end, the kernel closes
/// that end, and the shell cleans up.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    watchdog: Child,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("freshgate-").tempdir_in(parent())?;
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "freshgate-watchdog"])
            .arg(directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { path: directory.keep(), watchdog })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Names the process to end before the directory goes. Pass `None` once it has been reaped,
    /// because its id may then be given to another.
    pub fn watch(&self, pid: Option<u32>) -> io::Result<()> {
        let mut pipe = self.watchdog.stdin.as_ref().expect("the pipe is open until drop");
        writeln!(pipe, "{}", pid.map(|pid| pid.to_string()).unwrap_or_default())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `wait` closes the pipe first. A Ctrl-C can kill a watchdog that is just being spawned.
        if !self.watchdog.wait().is_ok_and(|status| status.success()) {
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}

/// The system's temporary directory, unless we are root and the unprivileged user who runs the
/// servers could not enter it.
fn parent() -> PathBuf {
    let preferred = std::env::temp_dir();
    let open_to_all = |dir: &Path| dir.metadata().is_ok_and(|m| m.permissions().mode() & 1 != 0);
    if rustix::process::geteuid().is_root() && !preferred.ancestors().all(open_to_all) {
        return PathBuf::from("/tmp");
    }
    preferred
}
