//! One synchronized table, and its life.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{DROPPED, Definition, Shape};
use crate::control::{Cursor, TableRecord};
use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, TableName};

/// A shorter wait for a lock needs no operator.
const LASTING_BLOCK: Duration = Duration::from_secs(2);

/// Names a batch of queued changes. Later ones have higher ids.
pub type BatchId = u64;

/// A table, and the epoch in which some work on it began. That work counts only in that epoch.
pub type TableEpoch = (TableId, i64);

/// Where a table is in its life. Only `sync::tables` moves it on.
///
/// A [`Reset`] leads from any state to `Loading`, `Disabled`, `Failed` or `Dropped`, and begins a new
/// epoch. A load's COMMIT leads from `Loading` to `Loaded`, whose stages end as batches are applied.
#[derive(Clone)]
pub enum Life {
    /// Its changes are queued, and wait for the load. One that `is_repair` takes the table out of
    /// Error or Disabled, so a source table that has taken its name meanwhile may stand for it.
    Loading {
        is_repair: bool,
    },
    /// Its changes are applied. It `is_careful` once a merged update has failed, so that updates delete
    /// and insert.
    Loaded {
        stage: Stage,
        is_careful: bool,
    },
    Disabled,
    /// In Error, for this cause.
    Failed(String),
    /// In Error because the source has dropped it.
    Dropped(String),
}

/// How a table catches up after its load. A stage ends with the batch that it names.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// It applies what was queued during the load apart from other tables, so that it delays none.
    Alone(BatchId),
    /// New transactions are kept whole again, and the last ones that were split are being applied.
    Rejoining(BatchId),
    Current,
}

/// Why a table starts over.
pub enum Reset {
    /// With `must_copy`, even a table that was added to keep the target's rows is copied.
    Load {
        must_copy: bool,
    },
    Disable,
    Error(String),
}

#[derive(Clone)]
pub struct Table {
    pub id: TableId,
    pub set: Arc<str>,
    pub life: Life,
    pub definition: Arc<Definition>,
    pub target_oid: u32,
    /// The source table that it stands for. That is its definition's, but for a load from another.
    pub source_oid: u32,
    pub cursor: Cursor,
    /// Whether the next load copies the rows, or keeps those of the target.
    pub copy_data: bool,
    pub load: Load,
    pub delay: Delay,
}

/// The attempts at its load or its full refresh.
#[derive(Clone, Default)]
pub struct Load {
    /// Stops the load that has claimed the table. It is cleared only when that load has ended.
    pub claim: Option<CancellationToken>,
    /// Whether its family is taken apart for the load.
    pub rebuilds: bool,
    pub attempts: u32,
    pub not_before: Option<Instant>,
    /// For a full refresh: the highest fence that a read has waited for, and when the last one ended.
    pub wanted: Lsn,
    pub ended: Option<Instant>,
    pub rows: Arc<AtomicU64>,
    pub estimated_rows: Option<u64>,
}

/// What keeps it from advancing.
#[derive(Clone, Default)]
pub struct Delay {
    pub note: Option<String>,
    /// A backend on the target whose lock is in the way.
    pub blocked_by: Option<i32>,
    /// Since when some backend has been in the way.
    pub blocked_since: Option<Instant>,
    /// Its next name on the target, while another table has that.
    pub awaited_name: Option<TableName>,
}

impl Life {
    pub fn new(state: TableState, error: Option<&str>, is_repair: bool) -> Self {
        match (state, error.unwrap_or_default()) {
            (TableState::Loading, _) => Self::Loading { is_repair },
            (TableState::Active, _) => Self::Loaded { stage: Stage::Current, is_careful: false },
            (TableState::Disabled, _) => Self::Disabled,
            (TableState::Error, cause) if cause.contains(DROPPED) => Self::Dropped(cause.into()),
            (TableState::Error, cause) => Self::Failed(cause.into()),
        }
    }

    /// The state as it is stored.
    pub fn stored(&self) -> TableState {
        match self {
            Self::Loading { .. } => TableState::Loading,
            Self::Loaded { .. } => TableState::Active,
            Self::Disabled => TableState::Disabled,
            Self::Failed(_) | Self::Dropped(_) => TableState::Error,
        }
    }

    pub fn error(&self) -> Option<&str> {
        if let Self::Failed(cause) | Self::Dropped(cause) = self { Some(cause) } else { None }
    }
}

impl Reset {
    /// The state and the error that it leads to, and whether the rows must be copied.
    pub fn stored(&self) -> (TableState, Option<&str>, bool) {
        match self {
            Self::Load { must_copy } => (TableState::Loading, None, *must_copy),
            Self::Disable => (TableState::Disabled, None, false),
            Self::Error(cause) => (TableState::Error, Some(cause), false),
        }
    }
}

impl Table {
    pub fn new(id: TableId, record: TableRecord<Arc<Definition>>) -> Self {
        let TableRecord { set, state, error, copy_data, target_oid, definition, cursor } = record;
        let (life, source_oid) = (Life::new(state, error.as_deref(), false), definition.shape.oid);
        let (load, delay) = Default::default();
        Self { id, set, life, definition, target_oid, source_oid, cursor, copy_data, load, delay }
    }

    pub fn shape(&self) -> &Shape {
        &self.definition.shape
    }

    pub fn epoch(&self) -> TableEpoch {
        (self.id, self.cursor.epoch)
    }

    /// The state that users see. It is Loading until the table has caught up.
    pub fn state(&self) -> TableState {
        if self.is_catching_up() { TableState::Loading } else { self.life.stored() }
    }

    pub fn is_loading(&self) -> bool {
        matches!(self.life, Life::Loading { .. })
    }

    pub fn is_loaded(&self) -> bool {
        matches!(self.life, Life::Loaded { .. })
    }

    /// What to say of a loaded table that lacks a child.
    pub fn lack(&self) -> Option<&'static str> {
        (self.is_loaded() && !self.definition.skipped_children.is_empty())
            .then_some("a partition or inheritance child of it could not be added")
    }

    pub fn is_catching_up(&self) -> bool {
        matches!(self.life, Life::Loaded { stage, .. } if stage != Stage::Current)
    }

    pub fn is_enabled(&self) -> bool {
        self.is_loading() || self.is_loaded()
    }

    pub fn is_dropped(&self) -> bool {
        matches!(self.life, Life::Dropped(_))
    }

    /// Whether it is published, and its changes are queued.
    pub fn is_streamed(&self) -> bool {
        self.is_enabled() && !self.definition.full_refresh
    }

    /// Whether its share of a transaction is queued apart from the rest.
    pub fn is_alone(&self) -> bool {
        matches!(self.life, Life::Loading { .. } | Life::Loaded { stage: Stage::Alone(_), .. })
    }

    /// The backend on the target whose end would let it advance.
    pub fn blocker(&self) -> Option<i32> {
        self.delay.blocked_by.filter(|pid| *pid != 0 && self.is_enabled())
    }

    /// Whether a lock has been in its way for so long that an operator should know.
    pub fn is_blocked(&self) -> bool {
        self.delay.blocked_since.is_some_and(|since| since.elapsed() >= LASTING_BLOCK)
    }

    pub fn waiting_for(&self) -> Option<String> {
        let Delay { note, blocked_by, .. } = &self.delay;
        blocked_by.map(waiting_for_lock).or_else(|| note.clone()).filter(|_| self.is_enabled())
    }
}

/// PID 0 stands for a prepared transaction, or for a session on a worker of Citus.
pub fn waiting_for_lock(pid: i32) -> String {
    match pid {
        0 => "waiting for a lock on the target that a prepared transaction holds, or for a worker"
            .to_owned(),
        pid => format!("waiting for a lock on the target that process {pid} holds"),
    }
}
