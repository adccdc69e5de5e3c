//! The options of tables and of replication sets.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use tokio_postgres::error::SqlState;

use super::{Columns, Distribution, History};
use crate::control::{ApplyOrder, SetRecord, Timing};
use crate::pg::{Diagnostic, Lsn, TableName, TablePattern};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct TableOptions {
    pub key: Option<Vec<String>>,
    pub enable: bool,
    pub copy_data: bool,
    pub overwrite: bool,
    pub target: Option<TableName>,
    pub history: Option<History>,
    pub full_refresh: bool,
    #[serde(default)]
    pub columns: Columns,
    /// `where`, as it was written.
    #[serde(default)]
    pub condition: Option<String>,
    #[serde(default)]
    pub distribution: Option<Distribution>,
}

impl TableOptions {
    pub fn is_filtered(&self) -> bool {
        self.columns != Columns::All || self.condition.is_some()
    }
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            key: None,
            enable: true,
            copy_data: true,
            overwrite: false,
            target: None,
            history: None,
            full_refresh: false,
            columns: Columns::All,
            condition: None,
            distribution: None,
        }
    }
}

/// Tables that are to be added in one step.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Addition {
    pub set: Option<String>,
    /// With these, the set is created too.
    pub new_set: Option<SetOptions>,
    /// Tables that have the same options.
    pub groups: Vec<(Vec<TablePattern>, TableOptions)>,
    /// The tables of the target, history tables too, that count as added with `overwrite`.
    pub overwritable: BTreeSet<TableName>,
    /// Passes over tables that are in a set, and takes a set that exists.
    pub if_not_exists: bool,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SetOptions {
    pub start: Option<bool>,
    pub apply_order: Option<ApplyOrder>,
    /// `origin = 'none'`.
    pub local_only: Option<bool>,
    /// An interval or an event alone implies its timing.
    pub timing: Option<TimingKind>,
    pub interval: Option<Duration>,
    pub event: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum TimingKind {
    Continuous,
    Interval,
    Event,
}

impl SetOptions {
    /// The timing of a set that had `before`.
    pub fn timing(&self, before: &Timing) -> Result<Timing, Diagnostic> {
        let invalid = |message: &str, hint: &str| {
            Err(Diagnostic::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(hint))
        };
        match (self.timing, self.interval, &self.event, before) {
            (None, None, None, _)
            | (Some(TimingKind::Interval), None, None, Timing::Interval(_))
            | (Some(TimingKind::Event), None, None, Timing::Event(_)) => Ok(before.clone()),
            (Some(TimingKind::Continuous), None, None, _) => Ok(Timing::Continuous),
            (None | Some(TimingKind::Interval), Some(interval), None, _)
                if (MIN_INTERVAL..=MAX_INTERVAL).contains(&interval) =>
            {
                Ok(Timing::Interval(interval))
            }
            (None | Some(TimingKind::Interval), _, None, _) => invalid(
                "interval timing needs an interval from 100 ms to a year",
                "Give one like interval = '1h'.",
            ),
            (None | Some(TimingKind::Event), None, Some(event), _) if !event.is_empty() => {
                Ok(Timing::Event(event.clone()))
            }
            (None | Some(TimingKind::Event), None, ..) => invalid(
                "event timing needs the name of an event",
                "Give one like event = 'end_of_day'.",
            ),
            _ => invalid(
                "the options timing, interval and event contradict each other",
                "Give an interval only with timing = 'interval', and an event only with timing = 'event'.",
            ),
        }
    }

    /// `timing` comes from [`Self::timing`]. A set that becomes timed stops at `captured`.
    pub fn apply_to(&self, set: &mut SetRecord, timing: Timing, captured: Lsn) {
        if set.timing == Timing::Continuous {
            (set.released, set.cycled_at) = (captured, SystemTime::now());
        }
        set.timing = timing;
        set.started = self.start.unwrap_or(set.started);
        set.apply_order = self.apply_order.unwrap_or(set.apply_order);
        set.local_only = self.local_only.unwrap_or(set.local_only);
    }
}
