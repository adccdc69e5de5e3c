//! What to run, how large and how often.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::scenarios;

const DEFAULT_ROUNDS: usize = 3;
const DEFAULT_TABLES: usize = 10_000;

pub struct Plan {
    pub is_smoke: bool,
    pub rounds: usize,
    /// The larger of the two numbers of tables that are compared.
    pub tables: u64,
    filters: Vec<String>,
}

impl Plan {
    /// `cargo bench` passes `--bench`, and `cargo test` does not. Both pass their filters on.
    pub fn from_invocation() -> Result<Self, String> {
        let (flags, filters): (Vec<_>, Vec<_>) =
            std::env::args().skip(1).partition(|word| word.starts_with('-'));
        if !flags.iter().any(|flag| flag == "--bench") {
            return Ok(Self { is_smoke: true, rounds: 1, tables: 0, filters });
        }
        if std::env::var_os("FRESHGATE_BINARY").is_none() {
            return Err("Run make bench, or name a release build in FRESHGATE_BINARY.".into());
        }
        let rounds = variable("ROUNDS", DEFAULT_ROUNDS)?;
        let tables = variable("TABLES", DEFAULT_TABLES)? as u64;
        let names = Vec::from_iter(scenarios::ALL.iter().map(|(name, ..)| *name));
        match filters.iter().find(|filter| !names.iter().any(|name| selects(filter, name))) {
            Some(filter) => Err(format!("No scenario {filter}. There are: {}.", names.join(", "))),
            None => Ok(Self { is_smoke: false, rounds, tables, filters }),
        }
    }

    pub fn includes(&self, name: &str) -> bool {
        // The runs at 1 ms cover the same code.
        if self.is_smoke && name.starts_with("far-10ms") {
            return false;
        }
        // Few installations have Citus.
        if name == "citus" {
            return !self.is_smoke && self.filters.iter().any(|filter| filter == name);
        }
        self.filters.is_empty() || self.filters.iter().any(|filter| selects(filter, name))
    }

    pub fn size(&self, full: u64, smoke: u64) -> u64 {
        if self.is_smoke { smoke } else { full }
    }

    /// How long something that is measured by the clock goes on.
    pub fn duration(&self, seconds: u64) -> Duration {
        Duration::from_millis(self.size(seconds * 1000, 100))
    }

    /// The turns of `count` contestants over all rounds. Each round starts with another of them, so
    /// that none always comes first.
    pub fn turns(&self, count: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.rounds).flat_map(move |round| (0..count).map(move |at| (round + at) % count))
    }
}

fn variable(name: &str, default: usize) -> Result<usize, String> {
    let Some(text) = std::env::var(name).ok().filter(|text| !text.is_empty()) else {
        return Ok(default);
    };
    text.parse().map(NonZeroUsize::get).map_err(|error| format!("{name}: {error}"))
}

/// A filter is a scenario's name, or the start of several. `bench` is all of them.
fn selects(filter: &str, name: &str) -> bool {
    filter == "bench" || name.starts_with(filter)
}
