//! Log lines on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start(level: LevelFilter) {
    // Libraries never go below warnings: at debug, tokio-postgres logs parameters, which are rows.
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("freshgate", level);
    let in_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(in_colour)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
