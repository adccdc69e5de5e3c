//! The command line, and the wiring of the modules into one program.

mod check;
mod demo;
mod exposure;
mod logging;
mod node;
mod ports;
mod reload;
mod serve;
mod signals;
mod status;

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use crate::config::{Config, ConfigError, Flags};
use crate::pg::Diagnostic;

#[cfg(feature = "test-support")]
pub mod testing {
    pub use super::demo::server::{Port, Programs, Scratch, Server, Shutdown, Template};
}

/// A thread that waits for a stalled disk must not keep the process from ending.
const BLOCKED_THREAD_PATIENCE: Duration = Duration::from_secs(2);

/// A PostgreSQL proxy and sync engine whose reads can wait for all that the source had committed
#[derive(Parser)]
#[command(name = "freshgate", version, max_term_width = 100, args_override_self = true)]
enum Invocation {
    /// Run the proxy, the sync engine and the HTTP port
    Serve(Flags),
    /// Try it out: serve a throw-away source and target, with a small shop under load
    Demo(demo::Flags),
    /// Say what the source and the target lack, and how to fix it; change nothing
    Check(Flags),
    /// Show the sets, tables, lag, loads and problems of a running instance
    Status(status::Flags),
    /// Print the SQL with which a superuser installs our event triggers on the source
    Triggers(Flags),
    /// Remove this instance's slot, publications, triggers and control schema; keep the tables
    Uninstall(Flags),
}

/// Why the program ends without success.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Tls(#[from] crate::proxy::TlsError),
    #[error(transparent)]
    Refused(#[from] Diagnostic),
    #[error(transparent)]
    Launch(#[from] demo::server::LaunchError),
    #[error("cannot listen on {address}: {cause}\nHINT: Choose another address with {flag}.")]
    Listen { flag: &'static str, address: SocketAddr, cause: std::io::Error },
    #[error("a statement of the demo failed: {}", crate::pg::describe_error(.0))]
    Demo(#[from] tokio_postgres::Error),
    #[error("not ready to serve; problems to fix: {0}")]
    Unfit(usize),
    #[error("the {0} ended unexpectedly; the log above says why")]
    Ended(&'static str),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Failure {
    /// 2 for a mistake in the settings, as for one on the command line: starting again cannot help.
    fn exit_code(&self) -> ExitCode {
        ExitCode::from(if matches!(self, Self::Config(_) | Self::Tls(_)) { 2 } else { 1 })
    }
}

/// Runs the program with this process's arguments and variables.
pub fn run() -> ExitCode {
    let invocation = Invocation::parse();
    #[cfg(feature = "test-support")]
    let _failpoints = fail::FailScenario::setup();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .on_thread_park(crate::proxy::before_sleep)
        .build();
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| {
        // The demo's threads have to end, since they clean up after themselves.
        let is_serving = matches!(invocation, Invocation::Serve(_));
        let outcome = runtime.block_on(dispatch(invocation));
        if is_serving {
            runtime.shutdown_timeout(BLOCKED_THREAD_PATIENCE);
        }
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let _ = writeln!(std::io::stderr(), "freshgate: {failure}");
            failure.exit_code()
        }
    }
}

async fn dispatch(invocation: Invocation) -> Result<(), Failure> {
    let configure = |flags| Config::load(flags).inspect(|config| logging::start(config.log_level));
    match invocation {
        Invocation::Serve(flags) => serve::run(flags).await,
        Invocation::Demo(flags) => demo::run(flags).await,
        Invocation::Check(flags) => check::run(&configure(flags)?).await,
        Invocation::Status(flags) => status::run(flags).await,
        Invocation::Triggers(flags) => check::triggers(&configure(flags)?).await,
        Invocation::Uninstall(flags) => check::uninstall(&configure(flags)?).await,
    }
}

/// Prints a line. Unlike `println!`, it survives a reader that has gone, as `head` does.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
