//! Flags and wiring.

#[cfg(feature = "test-support")]
pub mod testing {}

/// Runs the program.
pub fn run() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
