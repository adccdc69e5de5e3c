//! What an operator can set for the sync engine.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::live::Live;
use crate::pg::{Endpoint, TableName, TablePattern};

/// What to keep in step.
#[derive(Clone, Debug)]
pub struct Pair {
    pub source: Endpoint,
    pub target: Endpoint,
    /// Tables that belong in the set `default`.
    pub tables: Live<Vec<TablePattern>>,
    /// What `tables` leaves out.
    pub exclude: Vec<TablePattern>,
    pub schema: SchemaScope,
    pub writes: Writes,
    /// Goes into the target names of `SYS…` schemas. By default, the source database's name.
    pub location: Option<String>,
    /// Where the spool goes. Nothing in it outlives the process.
    pub state_dir: PathBuf,
}

/// How much of the source's schema the target gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SchemaScope {
    /// Tables, with their types and indexes.
    #[default]
    Tables,
    /// Also views, functions, access rules and settings.
    Full,
}

/// What happens to a user's write to a synchronized table on the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// It runs, with a warning.
    Allow,
    Refuse,
}

impl SchemaScope {
    pub fn default_writes(self) -> Writes {
        match self {
            Self::Tables => Writes::Allow,
            Self::Full => Writes::Refuse,
        }
    }
}

impl Pair {
    /// Whether a source table belongs in the set `default`.
    pub fn wants(&self, table: &TableName) -> bool {
        self.tables.get().iter().any(|pattern| pattern.matches(table)) && !self.excludes(table)
    }

    pub fn follows_objects(&self) -> bool {
        self.schema == SchemaScope::Full
    }

    /// `tables`, without the names that are excluded, which need not even exist.
    pub fn patterns(&self) -> Vec<TablePattern> {
        let is_excluded = |it: &TablePattern| it.exact().is_some_and(|name| self.excludes(&name));
        self.tables.get().iter().filter(|it| !is_excluded(it)).cloned().collect()
    }

    pub fn excludes(&self, relation: &TableName) -> bool {
        self.exclude.iter().any(|pattern| pattern.matches(relation))
    }

    pub fn location(&self) -> &str {
        self.location.as_deref().unwrap_or(self.source.dbname())
    }
}

/// The `[sync]` section.
#[derive(Clone, Debug, Deserialize, Serialize)]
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
    /// Past this size of the spool, the table that is furthest behind goes to Error.
    pub max_spool_megabytes: Live<NonZeroU32>,
    /// A table that keeps the source from releasing this much WAL goes to Error.
    pub max_retained_wal_megabytes: Live<NonZeroU32>,
    /// How long one attempt at DDL, on either server, waits for a lock.
    pub lock_timeout_milliseconds: NonZeroU32,
    /// After this long, a reader of the target that blocks our DDL is ended.
    #[serde(deserialize_with = "delay")]
    pub max_reader_delay_seconds: Live<Option<Duration>>,
    /// Whether event triggers are put on the source when its slot is made, if our role may.
    pub install_triggers: bool,
    /// Whether a schema change that the stream cannot carry reloads the table, or puts it in Error.
    pub auto_reload: bool,
    /// Whether a table that has a gap is reloaded, or put in Error.
    pub reload_after_gap: bool,
    /// Whether character columns are widened even if converting to Unicode cannot lengthen a value.
    pub widen_columns: bool,
    /// A widened column of more than 10 characters gets at least this many times its width.
    #[serde(deserialize_with = "factor")]
    pub widening_factor: f64,
    /// Whether a waiting read starts the cycle of an interval set at once.
    pub early_cycles: bool,
    /// Rows of history tables are deleted at this age. 0 keeps them.
    pub history_retention_seconds: u32,
    /// Whether `--schema full` takes over a user's object on the target that has the name of the source's.
    pub replace_own_objects: bool,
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
            max_spool_megabytes: Live::new(amount(16 * 1024)),
            max_retained_wal_megabytes: Live::new(amount(16 * 1024)),
            lock_timeout_milliseconds: amount(200),
            max_reader_delay_seconds: Live::new(None),
            install_triggers: true,
            auto_reload: true,
            reload_after_gap: false,
            widen_columns: false,
            widening_factor: 2.0,
            early_cycles: true,
            history_retention_seconds: 0,
            replace_own_objects: false,
        }
    }
}

impl Settings {
    /// Has these settings and their clones use the limits that can change while the engine runs.
    pub fn take_limits_of(&self, newer: &Self) {
        self.max_spool_megabytes.replace(newer.max_spool_megabytes.get());
        self.max_retained_wal_megabytes.replace(newer.max_retained_wal_megabytes.get());
        self.max_reader_delay_seconds.replace(newer.max_reader_delay_seconds.get());
    }

    /// How columns are widened for a source of this encoding, if they are. In EUC_JIS_2004, one
    /// character can become two.
    pub fn widening_for(&self, encoding: &str) -> Option<f64> {
        (self.widen_columns || encoding == "EUC_JIS_2004").then_some(self.widening_factor)
    }
}

fn factor<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let factor =
        Some(f64::deserialize(deserializer)?).filter(|factor| (1.0..=100.0).contains(factor));
    factor.ok_or_else(|| serde::de::Error::custom("expected a number from 1 to 100"))
}

/// As in PostgreSQL's `max_standby_streaming_delay`, -1 is no limit.
fn delay<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Live<Option<Duration>>, D::Error> {
    let seconds = Some(f64::deserialize(deserializer)?).filter(|seconds| *seconds != -1.0);
    let delay = seconds.map(Duration::try_from_secs_f64).transpose().map(Live::new);
    delay.map_err(|_| serde::de::Error::custom("expected seconds from 0 up, or -1 for no limit"))
}

pub fn bytes(megabytes: NonZeroU32) -> u64 {
    u64::from(megabytes.get()) << 20
}
