//! The readers' handle on one replica. Only its [`super::Feed`] changes what it knows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::diagnosis::Diagnosis;
use super::fence::{Fence, Sighting, Subscriber};
use super::names::Names;
use super::outcome::WaitMetrics;
use super::rounds::Rounds;
use super::snapshot::Eras;
use super::waiters::Waiters;
use super::watermarks::Watermarks;
use super::{Fences, Progress, Reader, Scope, TableEntry, TableId};
use crate::pg::{Lsn, ServerRun, TableName};

/// A command waits this long for its effect to be broadcast.
const BROADCAST_PATIENCE: Duration = Duration::from_secs(5);

/// A replica's synchronized tables, their watermarks, and the reads that wait for them.
pub struct Gate {
    pub names: Names,
    pub(super) fences: Arc<Fences>,
    pub(super) generation: AtomicU64,
    pub(super) signals: Signals,
    pub(super) trust: Mutex<Trust>,
    pub(super) eras: Mutex<Eras>,
    pub(super) metrics: WaitMetrics,
    waiters: Mutex<Waiters>,
}

/// What readers ask of the feed.
#[derive(Default)]
pub(super) struct Signals {
    pub capture_wanted: Notify,
    pub comparison_wanted: Notify,
    pub demanded: Notify,
    pub revised: Notify,
    pub leader_wanted: Notify,
    pub revalidations: Rounds,
    pub broadcasts: Rounds,
}

/// Whether the gate knows of every table and every stop, without asking anyone.
#[derive(Clone, Copy)]
pub enum Trust {
    Always,
    /// The leader's lease. A process that was paused finds it lapsed.
    Until(Instant),
    /// Each read has the list of tables revalidated first.
    Never,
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
    pub diagnosis: Diagnosis,
}

/// All that the gate has been told.
pub struct Overview {
    pub running: bool,
    pub captured: Lsn,
    pub interruption: Option<String>,
    pub tables: Vec<(TableEntry, Progress)>,
}

impl Gate {
    pub(super) fn new(fences: Arc<Fences>) -> Self {
        Self {
            names: Names::default(),
            waiters: Mutex::new(Waiters::new(Arc::clone(&fences))),
            fences,
            generation: AtomicU64::new(0),
            signals: Signals::default(),
            trust: Mutex::new(Trust::Always),
            eras: Mutex::default(),
            metrics: WaitMetrics::new(),
        }
    }

    /// Whether a table of this name is about to be added: in `schema`, or without one, in any.
    pub fn is_arriving(&self, schema: Option<&str>, name: &str) -> bool {
        let fits =
            |table: &TableName| table.name == name && schema.is_none_or(|s| table.schema == s);
        self.read(|watermarks| watermarks.arriving().unwrap_or_default().iter().any(fits))
    }

    /// Whether the entry is for an object that the target lacks.
    pub fn is_absent(&self, id: TableId) -> bool {
        self.read(|watermarks| watermarks.tables().get(&id).is_some_and(|it| it.entry.is_absent))
    }

    /// The enabled table that has `name` on both servers, if it is kept as the source has it.
    pub fn verbatim_copy(&self, name: &TableName) -> Option<TableId> {
        let id = self.names.table_at(0, name)?;
        self.read(|watermarks| {
            let entry = &watermarks.tables().get(&id).filter(|table| table.is_enabled())?.entry;
            (entry.is_verbatim && entry.source == *name && entry.target == *name).then_some(id)
        })
    }

    /// How far the tables of `scope` are known to lag. For one that is loading, there is no telling.
    pub fn lag(&self, scope: &Scope) -> Duration {
        self.read(|watermarks| watermarks.lag(scope))
    }

    /// The age of the fence that a read would get which may miss the commits of the last `staleness`.
    pub fn leeway(&self, staleness: Duration) -> Duration {
        let fence = (!staleness.is_zero())
            .then(|| self.with_waiters(|it| it.recent.within(staleness, Instant::now())));
        fence.flatten().map_or(Duration::ZERO, |fence| fence.sent.elapsed())
    }

    /// The server that the watermarks are true of. `None` until it knows of a table, since every read
    /// passes until then.
    pub fn server(&self) -> Option<ServerRun> {
        self.read(|watermarks| watermarks.server().filter(|_| !watermarks.tables().is_empty()))
    }

    /// Moves whenever [`Self::names`] or the target's catalog may have changed by the engine's
    /// doing. Read it before resolving names, and resolve again if it differs after a wait.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// The waiting reads, oldest first.
    pub fn waiters(&self) -> Vec<WaiterStatus> {
        let waiters = self.waiters.lock();
        let watermarks = waiters.watermarks();
        let name = |(id, _): &(TableId, _)| Some(watermarks.tables().get(id)?.entry.target.clone());
        let statuses = waiters.all().map(|(_, waiter)| {
            let fence = waiter.fence.map(|fence| fence.position);
            let obstacles = waiters.obstacles(&waiter.goal, waiter.fence);
            WaiterStatus {
                reader: Arc::clone(&waiter.reader),
                waited: waiter.since.elapsed(),
                period: waiter.period,
                fence,
                tables: obstacles.iter().filter_map(name).collect(),
                diagnosis: Diagnosis::of_wait(watermarks, fence, &obstacles),
            }
        });
        let mut statuses: Vec<_> = statuses.collect();
        statuses.sort_by_key(|status| std::cmp::Reverse(status.waited));
        statuses
    }

    pub fn overview(&self) -> Overview {
        self.read(|watermarks| Overview {
            running: watermarks.is_running(),
            captured: watermarks.captured(),
            interruption: watermarks.interruption().map(str::to_owned),
            tables: (watermarks.tables().iter())
                .filter(|(_, table)| table.entry.is_table())
                .filter_map(|(id, table)| Some((table.entry.clone(), watermarks.progress(*id)?)))
                .collect(),
        })
    }

    /// If not, no backend has a [`super::ConflictMark`].
    pub fn ends_readers(&self) -> bool {
        self.read(Watermarks::ends_readers)
    }

    /// Whether the watermarks are those of another server.
    pub fn is_elsewhere(&self, server: ServerRun) -> bool {
        self.read(|watermarks| watermarks.is_elsewhere(Some(server)))
    }

    pub fn holdup(&self) -> Option<String> {
        self.read(|watermarks| watermarks.holdup().map(str::to_owned))
    }

    pub fn progress(&self, id: TableId) -> Option<Progress> {
        self.read(|watermarks| watermarks.progress(id))
    }

    /// Returns once every other node's next read will know what this gate knows now.
    /// False if that could not be made sure.
    pub async fn until_broadcast(&self) -> bool {
        tokio::time::timeout(BROADCAST_PATIENCE, self.signals.broadcasts.next()).await.is_ok()
    }

    pub(super) fn is_trusted(&self) -> bool {
        match *self.trust.lock() {
            Trust::Always => true,
            Trust::Until(lapse) => Instant::now() < lapse,
            Trust::Never => false,
        }
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Watermarks) -> T) -> T {
        look(self.waiters.lock().watermarks())
    }

    pub(super) fn wanted_capture(&self) -> Option<Lsn> {
        self.waiters.lock().wanted_capture()
    }

    /// Runs `change` under the gate's lock, then wakes whoever the waiters now depend on.
    pub(super) fn with_waiters<T>(&self, change: impl FnOnce(&mut Waiters) -> T) -> T {
        let (waiters, signals) = (&mut *self.waiters.lock(), &self.signals);
        let (count, revision) = (waiters.all().len(), waiters.watermarks().revision());
        let result = change(waiters);
        if waiters.all().len() != count {
            self.metrics.waiters.increment(waiters.all().len() as f64 - count as f64);
        }
        if waiters.wants_probe() {
            self.fences.want();
        }
        let wakes = [
            (waiters.wanted_capture().is_some(), &signals.capture_wanted),
            (waiters.watermarks().revision() != revision, &signals.revised),
            (waiters.watermarks().comparisons.is_wanted, &signals.comparison_wanted),
            (waiters.has_new_demand, &signals.leader_wanted),
            (!waiters.demands.is_empty(), &signals.demanded),
        ];
        wakes.into_iter().filter(|(is_due, _)| *is_due).for_each(|(_, wake)| wake.notify_one());
        result
    }
}

impl Subscriber for Gate {
    fn demand_for_fence(&self) -> usize {
        let waiters = self.waiters.lock();
        if waiters.wants_probe() { waiters.all().len().max(1) } else { 0 }
    }

    fn take_fence(&self, fence: Fence, sighting: Option<&Sighting>) {
        self.with_waiters(|waiters| waiters.offer_fence(fence, sighting));
    }

    fn captured(&self) -> Lsn {
        self.read(Watermarks::captured)
    }
}
