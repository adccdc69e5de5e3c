//! Log lines on standard error.

use std::io::IsTerminal;
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn start(level: LevelFilter) {
    let (filter, handle) = reload::Layer::new(filter_for(level));
    FILTER.get_or_init(|| handle);
    let in_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(in_colour)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(filter).with(lines).init();
}

pub fn set_level(level: LevelFilter) {
    FILTER.get().map(|filter| filter.reload(filter_for(level)));
}

/// Libraries never go below warnings: at debug, tokio-postgres logs parameters, which are rows.
fn filter_for(level: LevelFilter) -> Targets {
    Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("freshgate", level)
}
