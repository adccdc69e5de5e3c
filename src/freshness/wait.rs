//! One statement's wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::fence::Fence;
use super::outcome::Outcome;
use super::refusal::{Refusal, no_snapshot_of, snapshot_too_stale};
use super::waiters::{Reached, Verdict, Waiter, WaiterId};
use super::watermarks::{Goal, Obstacle, Table, Watermarks};
use super::{Gate, Reader, Scope, Snapshot, TableId};
use crate::pg::{Diagnostic, Lsn, ServerRun};

/// One deadline and one fence, however often it is resumed. Dropping it, also in mid-wait, frees the
/// waiter and records the outcome in `freshgate_wait_seconds`.
pub struct Wait {
    gate: Arc<Gate>,
    reader: Arc<Reader>,
    server: Option<ServerRun>,
    /// The gate's server when the statement arrived.
    watched: Option<ServerRun>,
    since: Instant,
    period: Duration,
    staleness: Duration,
    /// The first probe sent after the statement arrived.
    ticket: u64,
    fence: Option<Fence>,
    /// See [`Self::take_dropped`].
    dropped: Vec<TableId>,
    /// `None` while there has been nothing to wait for.
    ended: Option<(Outcome, Option<Duration>)>,
    is_optional: bool,
}

impl Wait {
    pub fn new(gate: &Arc<Gate>, period: Duration, reader: Arc<Reader>) -> Self {
        let (ticket, watched) = (gate.fences.ticket(), gate.read(Watermarks::server));
        let (since, (server, staleness, fence, dropped, ended, is_optional)) =
            (Instant::now(), Default::default());
        let gate = Arc::clone(gate);
        Self {
            gate,
            reader,
            server,
            watched,
            since,
            period,
            staleness,
            ticket,
            fence,
            dropped,
            ended,
            is_optional,
        }
    }

    /// Says where a client's statement will run. It is refused unless that is the gate's server.
    #[must_use]
    pub fn on(mut self, server: ServerRun) -> Self {
        self.server = Some(server);
        self
    }

    /// Lets it miss the commits that are younger than `staleness`.
    #[must_use]
    pub fn tolerating(mut self, staleness: Duration) -> Self {
        self.staleness = staleness;
        self
    }

    /// Takes the fence of a statement that arrived in the same message, if that has one as good.
    #[must_use]
    pub fn sharing_fence_of(mut self, other: Option<&Self>) -> Self {
        if let Some(other) =
            other.filter(|other| other.fence.is_some() && other.staleness <= self.staleness)
        {
            (self.ticket, self.fence) = (other.ticket, other.fence);
        }
        self
    }

    /// Leaves `time` out of the wait, since the statement has spent it on something else.
    pub fn discount(&mut self, time: Duration) {
        self.since += time;
    }

    /// Leaves it `time` from now, whatever its period was.
    pub fn end_in(&mut self, time: Duration) {
        self.period = self.since.elapsed() + time;
    }

    /// For a wait whose failure is not that of its statement: only a success is recorded.
    pub fn make_optional(&mut self) {
        self.is_optional = true;
    }

    /// The error that it would end with if its period were over.
    pub fn give_up(&mut self, scope: &Scope) -> Diagnostic {
        let obstacles =
            self.gate.read(|watermarks| watermarks.obstacles(&Goal::Read(scope.clone()), None));
        self.refuse(&Refusal::Obstacles(obstacles), false)
    }

    /// Waits, at most until the deadline, for nothing but the fence.
    pub async fn until_fenced(&mut self) {
        if let Ok(reached) = self.verdict(Goal::Fence).await {
            self.fence = reached.fence;
        }
    }

    /// Whether the statement came for another server than the gate's, with a catalog of its own.
    pub fn is_elsewhere(&self) -> bool {
        self.watched
            .is_some_and(|watched| !self.server.is_some_and(|it| watched.carries_over_to(it)))
    }

    /// Whether [`Self::until_revalidated`] has to come before any name is resolved.
    pub fn needs_revalidation(&self) -> bool {
        !self.gate.is_trusted()
    }

    /// Waits until the gate knows of every table that had been added, and every stop, by now.
    pub async fn until_revalidated(&mut self) -> Result<(), Diagnostic> {
        let (deadline, round) = (self.since + self.period, self.gate.signals.revalidations.next());
        let revalidated = tokio::time::timeout_at(deadline.into(), round).await;
        revalidated.map_err(|_| {
            let timeout = self.refuse(&Refusal::Obstacles(Vec::new()), false);
            timeout.with_detail("This node could not learn which tables are synchronized: no node leads, or the target does not answer.")
        })
    }

    /// Waits until the tables of `scope` are current. May be called again with another scope.
    pub async fn until_fresh(&mut self, scope: &Scope) -> Result<(), Diagnostic> {
        self.reach(Goal::Read(scope.clone())).await.map_err(|refusal| self.refuse(&refusal, false))
    }

    /// Waits, at most until the deadline, until the tables that the source had made are registered.
    pub async fn until_arrived(&mut self) {
        let before = self.ended.replace((Outcome::Cancelled, None));
        if let Ok(reached) = self.verdict(Goal::Arrivals).await {
            self.fence = reached.fence;
        }
        self.ended = before;
    }

    /// The dropped tables that waits and checks for [`Scope::All`] have left out. If the statement
    /// turns out to read one, wait for it by its id.
    pub fn take_dropped(&mut self) -> Vec<TableId> {
        std::mem::take(&mut self.dropped)
    }

    /// Waits, at most until the deadline, for every table that can advance. Let the backend take
    /// its snapshot afterwards, and pass each read of that transaction through [`Self::check`].
    pub async fn until_snapshot(&mut self) -> Result<Snapshot, Diagnostic> {
        if let Err(refusal @ Refusal::Deadlock(_)) = self.reach(Goal::Snapshot).await {
            return Err(self.refuse(&refusal, false));
        }
        let snapshot = self.gate.with_waiters(|waiters| match self.server {
            Some(server) if waiters.watermarks().is_elsewhere(self.server) => {
                Err(Refusal::Elsewhere(server))
            }
            _ => Ok(Snapshot {
                _era: self.gate.eras.lock().current(),
                generation: self.gate.generation(),
                staleness: self.staleness,
                not_current: waiters.obstacles(&Goal::Snapshot, self.fence).into_iter().collect(),
            }),
        });
        snapshot.map_err(|refusal| self.refuse(&refusal, false))
    }

    /// Fails if `scope` has a table that was not current in `snapshot`, or that this does not cover. Never waits.
    pub fn check(&mut self, snapshot: &Snapshot, scope: &Scope) -> Result<(), Diagnostic> {
        if snapshot.staleness > self.staleness {
            return Err(snapshot_too_stale());
        }
        self.require_one_server(scope)?;
        let mut obstacles: Vec<_> = self.gate.read(|watermarks| {
            let obstacle = |id: &TableId| {
                let table = watermarks.tables().get(id).filter(|table| table.is_enabled())?;
                let newer = (table.enabled_in > snapshot.generation).then_some(Obstacle::Behind);
                Some((*id, snapshot.not_current.get(id).copied().or(newer)?))
            };
            match scope {
                Scope::Tables(ids) => ids.iter().filter_map(obstacle).collect(),
                Scope::All => watermarks.tables().keys().filter_map(obstacle).collect(),
            }
        });
        if *scope == Scope::All {
            let dropped = obstacles.extract_if(.., |(_, obstacle)| *obstacle == Obstacle::Dropped);
            self.dropped.extend(dropped.map(|(id, _)| id));
        }
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(self.refuse(&Refusal::Obstacles(obstacles), true))
    }

    /// Fails if `scope` has a table that no snapshot covers.
    pub fn require_one_server(&self, scope: &Scope) -> Result<(), Diagnostic> {
        self.gate.read(|watermarks| {
            let is_distributed = |table: &&Table| table.is_enabled() && table.entry.is_distributed;
            let found = match scope {
                Scope::Tables(ids) => {
                    ids.iter().filter_map(|id| watermarks.tables().get(id)).find(is_distributed)
                }
                Scope::All => watermarks.tables().values().find(is_distributed),
            };
            found.map_or(Ok(()), |table| Err(no_snapshot_of(&table.entry)))
        })
    }

    /// Sleeps until the deadline, as a read of no table does.
    pub async fn sleep(&mut self) {
        self.ended = Some((Outcome::Cancelled, None));
        tokio::time::sleep_until((self.since + self.period).into()).await;
        self.end(Outcome::Slept);
    }

    /// This is no read, so it leaves no outcome.
    pub(super) async fn until_captured(&mut self) -> Option<Lsn> {
        Some(self.verdict(Goal::Capture).await.ok()?.fence?.position)
    }

    async fn reach(&mut self, goal: Goal) -> Result<(), Refusal> {
        let before = self.ended.replace((Outcome::Cancelled, None));
        let verdict = self.verdict(goal).await;
        self.ended = before;
        let outcome = verdict.as_ref().map_or_else(Refusal::outcome, |_| Outcome::Fresh);
        if !matches!(verdict, Ok(Reached { fence: None, .. })) {
            self.end(outcome);
        }
        let Reached { fence, dropped } = verdict?;
        self.fence = fence;
        self.dropped.extend(dropped);
        Ok(())
    }

    async fn verdict(&mut self, goal: Goal) -> Verdict {
        let (verdict, mut delivered) = oneshot::channel();
        let Self { server, since, period, staleness, ticket, fence, .. } = *self;
        let reader = Arc::clone(&self.reader);
        let waiter =
            Waiter { goal, ticket, fence, reader, server, since, period, staleness, verdict };
        let id = self.gate.with_waiters(|waiters| waiters.enter(waiter));
        let mut place = Place { gate: &self.gate, id: Some(id) };
        let in_time = tokio::time::timeout_at((since + period).into(), &mut delivered).await;
        place.id = None;
        if let Ok(Ok(verdict)) = in_time {
            return verdict;
        }
        self.gate.with_waiters(|waiters| match waiters.leave(id) {
            Some(waiter) => {
                self.fence = waiter.fence;
                Err(Refusal::Obstacles(waiters.obstacles(&waiter.goal, waiter.fence)))
            }
            None => delivered.try_recv().expect("a waiter that is gone has a verdict"),
        })
    }

    fn refuse(&mut self, refusal: &Refusal, in_snapshot: bool) -> Diagnostic {
        self.end(refusal.outcome());
        self.gate.read(|watermarks| refusal.explain(watermarks, in_snapshot))
    }

    fn end(&mut self, outcome: Outcome) {
        self.ended = Some((outcome, Some(self.since.elapsed())));
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Some((outcome, waited)) = self.ended
            && (!self.is_optional || matches!(outcome, Outcome::Fresh))
        {
            let waited = waited.unwrap_or_else(|| self.since.elapsed());
            self.gate.metrics.record(outcome, waited);
        }
    }
}

/// Removes a waiter if its task is cancelled.
struct Place<'a> {
    gate: &'a Gate,
    id: Option<WaiterId>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.gate.with_waiters(|waiters| waiters.leave(id));
        }
    }
}
