//! Throw-away PostgreSQL servers, for the demo and the tests.

mod port;
mod programs;
mod scratch;
mod template;

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub use port::Port;
use programs::OLDEST_VERSION;
pub use programs::Programs;
pub use scratch::Scratch;
pub use template::Template;

pub const SUPERUSER: &str = "postgres";
pub const DATABASE: &str = "app";

const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Loopback only, fit to be a source, and no care for surviving a power cut.
const BASE_SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
wal_level = logical
max_replication_slots = 32
max_wal_senders = 32
shared_buffers = 32MB
fsync = off
logging_collector = off
";

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "found no server programs of PostgreSQL {OLDEST_VERSION} or later. Install them (the \
         package is postgresql or postgresql-server), or set FRESHGATE_PG_BIN to their directory"
    )]
    NotInstalled,
    #[error(
        "{0} does not hold initdb and postgres of PostgreSQL {OLDEST_VERSION} or later. Correct \
         --pg-bin or FRESHGATE_PG_BIN"
    )]
    NotInDirectory(PathBuf),
    #[error(
        "PostgreSQL refuses to run as root, and there is no user \"nobody\" or \"postgres\". Run \
         this as an ordinary user"
    )]
    NoAccount,
    #[error("cannot run {program} as an unprivileged user: {cause}")]
    CannotRun { program: PathBuf, cause: io::Error },
    #[error("{program} failed:\n{output}")]
    Failed { program: PathBuf, output: String },
    #[error("cannot set up a temporary PostgreSQL server: {0}")]
    Io(#[from] io::Error),
}

/// How to stop a server.
#[cfg(feature = "test-support")]
#[derive(Debug, Clone, Copy)]
pub enum Shutdown {
    /// Ends the sessions and writes a checkpoint.
    Fast,
    /// As a crash would: the next start runs recovery.
    Immediate,
}

/// A server on a loopback port. Dropping it, or our own death, stops it and deletes its files.
#[derive(Debug)]
pub struct Server {
    programs: Programs,
    port: Port,
    postmaster: Option<Child>,
    scratch: Scratch,
}

impl Server {
    /// Copies `template`, and leaves the copy stopped.
    pub fn create(template: &Template) -> Result<Self, LaunchError> {
        let server = Self {
            programs: template.programs.clone(),
            port: Port::reserve()?,
            postmaster: None,
            scratch: template.copy()?,
        };
        server.configure(&format!("{BASE_SETTINGS}port = {}", server.port.number()))?;
        Ok(server)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    /// Appends lines to postgresql.conf.
    pub fn configure(&self, lines: &str) -> io::Result<()> {
        let path = self.data_directory().join("postgresql.conf");
        writeln!(File::options().append(true).open(path)?, "{lines}")
    }

    /// All that the server has logged.
    pub fn log(&self) -> String {
        let bytes = std::fs::read(self.scratch.path().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Starts the server, and returns once it accepts connections.
    pub async fn start(&mut self) -> Result<(), LaunchError> {
        assert!(self.postmaster.is_none(), "the server is already running");
        let program = self.programs.path("postgres");
        let log =
            File::options().create(true).append(true).open(self.scratch.path().join("log"))?;
        let mut command = self.programs.command(&program, self.scratch.path());
        command.args(["-D", "data"]).stdout(log.try_clone()?).stderr(log);
        let pid = self.postmaster.insert(command.spawn()?).id();
        self.scratch.watch(Some(pid))?;

        let started = Instant::now();
        while !self.is_ready(pid) {
            if self.has_exited()? || started.elapsed() > PATIENCE {
                return Err(LaunchError::Failed { program, output: self.log() });
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Stops the server, and returns once it is gone.
    #[cfg(feature = "test-support")]
    pub async fn stop(&mut self, how: Shutdown) -> io::Result<()> {
        self.signal(match how {
            Shutdown::Fast => Signal::INT,
            Shutdown::Immediate => Signal::QUIT,
        })?;
        let asked = Instant::now();
        while !self.has_exited()? {
            if asked.elapsed() > PATIENCE {
                return Err(io::ErrorKind::TimedOut.into());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Reads postmaster.pid as pg_ctl does: the first line is the process, the eighth its state.
    fn is_ready(&self, pid: u32) -> bool {
        let path = self.data_directory().join("postmaster.pid");
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let line = |index| text.lines().nth(index).map(str::trim);
        line(0) == Some(&pid.to_string()) && matches!(line(7), Some("ready" | "standby"))
    }

    fn has_exited(&mut self) -> io::Result<bool> {
        if let Some(postmaster) = &mut self.postmaster
            && postmaster.try_wait()?.is_some()
        {
            self.postmaster = None;
            self.scratch.watch(None)?;
        }
        Ok(self.postmaster.is_none())
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        let Some(postmaster) = &self.postmaster else { return Ok(()) };
        Ok(kill_process(Pid::from_child(postmaster), signal)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // If any of this fails, the scratch directory's watchdog tries again.
        if self.signal(Signal::QUIT).is_ok()
            && let Some(postmaster) = &mut self.postmaster
            && postmaster.wait().is_ok()
        {
            let _ = self.scratch.watch(None);
        }
    }
}
