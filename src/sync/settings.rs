//! What an operator can set for the sync engine.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use serde::Deserialize;

use crate::pg::{Endpoint, TablePattern};

/// What to keep in step.
#[derive(Clone, Debug)]
pub struct Pair {
    pub source: Endpoint,
    pub target: Endpoint,
    /// Tables that belong in the set `default`.
    pub tables: Vec<TablePattern>,
    /// Where the spool goes. Nothing in it outlives the process.
    pub state_dir: PathBuf,
}

/// The `[sync]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Target connections that apply changes at the same time.
    pub max_lanes: NonZeroUsize,
    /// Tables that load at the same time.
    pub max_loads: NonZeroUsize,
    /// Source connections that read one large table at the same time.
    pub readers_per_load: NonZeroUsize,
    /// Changes that wait in memory. The rest wait in the spool.
    pub queue_megabytes: NonZeroU32,
    /// Past this size of the spool, the table with the most in it goes to Error.
    pub max_spool_megabytes: NonZeroU32,
    /// A table that keeps the source from releasing this much WAL goes to Error.
    pub max_retained_wal_megabytes: NonZeroU32,
    /// How long one attempt at DDL, on either server, waits for a lock.
    pub lock_timeout_milliseconds: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        let count = |n: usize| NonZeroUsize::new(n).expect("defaults are positive");
        let amount = |n: u32| NonZeroU32::new(n).expect("defaults are positive");
        Self {
            max_lanes: count(16),
            max_loads: count(4),
            readers_per_load: count(2),
            queue_megabytes: amount(32),
            max_spool_megabytes: amount(16 * 1024),
            max_retained_wal_megabytes: amount(16 * 1024),
            lock_timeout_milliseconds: amount(200),
        }
    }
}

pub fn bytes(megabytes: NonZeroU32) -> u64 {
    u64::from(megabytes.get()) << 20
}
