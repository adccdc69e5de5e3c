//! The one object that readers and the sync engine share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::board::Board;
use super::rounds::Rounds;
use super::snapshot::Eras;
use super::wait::WaitMetrics;
use super::{Progress, Reader, TableEntry, TableId, Trust, Wait};
use crate::pg::{Lsn, TableName};

/// The registry of synchronized tables, their watermarks, and the reads that wait for them.
pub struct Gate {
    /// By the name without its schema.
    pub(super) by_name: DashMap<String, Vec<(TableName, TableId)>>,
    pub(super) by_oid: DashMap<u32, TableId>,
    /// For a table, the entry that stands for the children that it lacks.
    pub(super) missing: DashMap<TableId, TableId>,
    /// The entry that stands for every table of users, if one does.
    pub(super) everything: OnceLock<TableId>,
    pub(super) generation: AtomicU64,
    pub(super) board: Mutex<Board>,
    pub(super) probe_wanted: Notify,
    pub(super) capture_wanted: Notify,
    pub(super) demanded: Notify,
    pub(super) revised: Notify,
    pub(super) leader_wanted: Notify,
    pub(super) trust: Mutex<Trust>,
    pub(super) briefings: Rounds,
    pub(super) publications: Rounds,
    pub(super) eras: Mutex<Eras>,
    pub(super) metrics: WaitMetrics,
}

/// A read that is waiting.
#[derive(Clone, Debug)]
pub struct WaiterStatus {
    pub reader: Arc<Reader>,
    pub waited: Duration,
    pub period: Duration,
    /// `None` until the source has answered.
    pub fence: Option<Lsn>,
    /// The target names of the tables that it still waits for.
    pub tables: Vec<TableName>,
}

/// All that the gate has been told.
pub struct Overview {
    pub running: bool,
    pub captured: Lsn,
    pub withdrawn: Option<String>,
    pub tables: Vec<(TableEntry, Progress)>,
}

impl Gate {
    /// Install the metrics recorder first: the gate keeps its handles.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            by_name: DashMap::new(),
            by_oid: DashMap::new(),
            missing: DashMap::new(),
            generation: AtomicU64::new(0),
            board: Mutex::new(Board::new()),
            probe_wanted: Notify::new(),
            capture_wanted: Notify::new(),
            demanded: Notify::new(),
            everything: OnceLock::new(),
            revised: Notify::new(),
            leader_wanted: Notify::new(),
            trust: Mutex::new(Trust::Always),
            briefings: Rounds::default(),
            publications: Rounds::default(),
            eras: Mutex::default(),
            metrics: WaitMetrics::new(),
        })
    }

    /// The synchronized table, in any state, that has this OID or else this name on the target.
    pub fn table_at(&self, oid: u32, name: &TableName) -> Option<TableId> {
        let any = self.everything.get().copied().filter(|_| oid != 0);
        any.or_else(|| self.by_oid.get(&oid).map(|id| *id)).or_else(|| {
            let namesakes = self.by_name.get(&name.name)?;
            namesakes.iter().find(|(known, _)| known == name).map(|(_, id)| *id)
        })
    }

    /// What a read of a table with its children has to wait for too, if the target lacks some.
    pub fn missing_children(&self, parent: TableId) -> Option<TableId> {
        self.missing.get(&parent).map(|id| *id)
    }

    /// The synchronized tables that have this name on the target, in any schema.
    pub fn tables_named(&self, name: &str) -> Vec<(TableName, TableId)> {
        self.by_name.get(name).map(|namesakes| namesakes.clone()).unwrap_or_default()
    }

    /// Whether a table of this name is about to be added: in `schema`, or without one, in any.
    pub fn is_arriving(&self, schema: Option<&str>, name: &str) -> bool {
        let fits =
            |table: &TableName| table.name == name && schema.is_none_or(|s| table.schema == s);
        self.board.lock().arriving.iter().any(fits)
    }

    /// Moves whenever [`Self::table_at`] or the target's catalog may have changed by the engine's
    /// doing. Read it before resolving names, and resolve again if it differs after a wait.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Starts one statement's wait: one deadline and one fence, however often it is resumed.
    pub fn begin(self: &Arc<Self>, period: Duration, reader: Arc<Reader>) -> Wait {
        Wait::new(Arc::clone(self), period, reader)
    }

    /// The waiting reads, oldest first.
    pub fn waiters(&self) -> Vec<WaiterStatus> {
        let board = self.board.lock();
        let statuses = board.waiters().map(|(_, waiter)| WaiterStatus {
            reader: Arc::clone(&waiter.reader),
            waited: waiter.since.elapsed(),
            period: waiter.period,
            fence: waiter.fence.map(|fence| fence.position),
            tables: (board.obstacles(&waiter.goal, waiter.fence).iter())
                .map(|(id, _)| board.tables[id].entry.target.clone())
                .collect(),
        });
        let mut statuses: Vec<_> = statuses.collect();
        statuses.sort_by_key(|status| std::cmp::Reverse(status.waited));
        statuses
    }

    pub fn overview(&self) -> Overview {
        let board = self.board.lock();
        Overview {
            running: board.running,
            captured: board.captured,
            withdrawn: board.withdrawn.as_ref().map(|(cause, _)| cause.clone()),
            tables: board
                .tables
                .iter()
                .filter(|(_, table)| table.entry.missing_from.is_none())
                .filter_map(|(id, table)| Some((table.entry.clone(), board.progress(*id)?)))
                .collect(),
        }
    }

    pub fn progress(&self, id: TableId) -> Option<Progress> {
        self.board.lock().progress(id)
    }

    /// Runs `change` on the board, then wakes whoever the waiters now depend on.
    pub(super) fn with_board<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut board = self.board.lock();
        let (waiters_before, revision_before) = (board.waiters().len(), board.revision);
        let result = change(&mut board);
        if board.waiters().len() != waiters_before {
            self.metrics.waiters.set(board.waiters().len() as f64);
        }
        if board.wants_probe() {
            self.probe_wanted.notify_one();
        }
        if board.wanted_capture().is_some() {
            self.capture_wanted.notify_one();
        }
        if board.revision != revision_before {
            self.revised.notify_one();
        }
        if board.has_new_demand {
            self.leader_wanted.notify_one();
        }
        if !board.demands.is_empty() {
            self.demanded.notify_one();
        }
        result
    }
}
