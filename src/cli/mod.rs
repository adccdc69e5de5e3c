//! Flags and wiring.

mod demo;

#[cfg(feature = "test-support")]
pub mod testing {
    pub use super::demo::server::{Port, Programs, Scratch, Server, Shutdown, Template};
}

/// Runs the program.
pub fn run() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
