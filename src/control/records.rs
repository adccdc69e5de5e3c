//! The rows of the control schema.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Cursor;
use crate::freshness::{TableId, TableState};
use crate::pg::Lsn;

/// The set that always exists.
pub const DEFAULT_SET: &str = "default";

/// Everything that is stored. The engine supplies the JSON documents: `O`, what identifies the
/// source, and `D`, a table's definition.
pub struct Stored<O, D> {
    pub instance: Instance<O>,
    pub sets: BTreeMap<Arc<str>, SetRecord>,
    pub tables: BTreeMap<TableId, TableRecord<D>>,
}

#[derive(Clone, Debug)]
pub struct Instance<O> {
    /// Makes the names of our objects on the source unique.
    pub id: String,
    pub started: bool,
    /// The column `origin`.
    pub fingerprint: Option<O>,
    pub acknowledged: Lsn,
}

#[derive(Clone, Debug)]
pub struct SetRecord {
    pub started: bool,
    pub apply_order: ApplyOrder,
    /// Whether changes that were themselves replicated into the source are left out.
    pub local_only: bool,
    pub timing: Timing,
    /// A timed set may apply the commits below this position.
    pub released: Lsn,
    pub cycled_at: SystemTime,
}

impl Default for SetRecord {
    fn default() -> Self {
        Self {
            started: true,
            apply_order: ApplyOrder::Dependency,
            local_only: false,
            timing: Timing::Continuous,
            released: Lsn::ZERO,
            cycled_at: SystemTime::now(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Timing {
    Continuous,
    Interval(Duration),
    Event(String),
}

impl Timing {
    pub fn interval(&self) -> Option<Duration> {
        if let Self::Interval(interval) = self { Some(*interval) } else { None }
    }

    pub fn event(&self) -> Option<&str> {
        if let Self::Event(event) = self { Some(event) } else { None }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum ApplyOrder {
    /// Only transactions that depend on each other keep the source's order.
    Dependency,
    /// All of the set's transactions do.
    Commit,
}

#[derive(Clone, Debug)]
pub struct TableRecord<D> {
    pub set: Arc<str>,
    pub state: TableState,
    pub error: Option<String>,
    /// Whether the next load copies the rows, or keeps those of the target.
    pub copy_data: bool,
    pub target_oid: u32,
    pub definition: D,
    pub cursor: Cursor,
}
