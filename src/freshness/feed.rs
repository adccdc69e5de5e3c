//! The handle of whoever knows a replica's watermarks: the sync engine, a follower of one, or the
//! watcher of a subscription or a standby. It has to keep the rules in [`super`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::comparison::Round;
use super::rounds::Rounds;
use super::snapshot::OlderSnapshots;
use super::waiters::deadlock;
use super::watermarks::Watermarks;
use super::{
    Demand, Fences, Gate, Holdup, Pending, Precondition, Reader, Revision, Sighting, Stall,
    TableEntry, TableId, TableState, Trust, Wait,
};
use crate::pg::{ConnectError, Lsn, ServerRun, Session, TableName};

#[derive(Clone)]
pub struct Feed {
    gate: Arc<Gate>,
}

impl Feed {
    /// Makes the gate of a replica of the source that `fences` are of. Install the metrics recorder
    /// first: the gate keeps its handles.
    pub fn new(fences: Arc<Fences>) -> Self {
        let gate = Arc::new(Gate::new(fences));
        gate.fences.subscribe(Arc::<Gate>::downgrade(&gate));
        Self { gate }
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    pub fn fences(&self) -> Arc<Fences> {
        Arc::clone(&self.gate.fences)
    }

    /// Adds, changes or (with `None`) removes tables, all at once.
    pub fn set_tables(&self, changes: impl IntoIterator<Item = (TableId, Option<TableEntry>)>) {
        self.update(|watermarks| {
            let (next_generation, mut is_renamed) = (self.gate.generation() + 1, false);
            for (id, new) in changes {
                let old = watermarks.set_entry(id, new.clone(), next_generation);
                let identity = |entry: &TableEntry| {
                    let is_disabled = entry.state == TableState::Disabled;
                    (
                        entry.target.clone(),
                        entry.target_oid,
                        entry.object,
                        is_disabled,
                        entry.is_verbatim,
                    )
                };
                if old.as_ref().map(identity) != new.as_ref().map(identity) {
                    self.gate.names.rename(id, old, new);
                    is_renamed = true;
                }
            }
            if is_renamed {
                self.catalog_changed();
            }
        });
    }

    /// Makes `entries` the only tables.
    pub fn replace_tables(&self, entries: BTreeMap<TableId, TableEntry>) {
        let mut gone = self.gate.read(|it| Vec::from_iter(it.tables().keys().copied()));
        gone.retain(|id| !entries.contains_key(id));
        let entries = entries.into_iter().map(|(id, entry)| (id, Some(entry)));
        // The new ones first, so that a name which passes from one to another always leads to one.
        self.set_tables(entries.chain(gone.into_iter().map(|id| (id, None))));
    }

    /// Lets one entry stand for every table of users, as on a standby.
    pub fn stand_for_all(&self, id: TableId) {
        self.gate.names.stand_for_all(id);
    }

    /// Call after DDL on the target has committed, while the source's commit is still pending.
    pub fn catalog_changed(&self) {
        self.gate.generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Call before a rewrite of the tables, after which older snapshots do not see their rows. They
    /// fail their next read of them, and new ones wait until the tables have reached `done_at`.
    /// On other nodes, that is so after [`Gate::until_broadcast`].
    pub fn outdate_snapshots(
        &self,
        ids: impl IntoIterator<Item = TableId>,
        done_at: Lsn,
    ) -> OlderSnapshots {
        self.update(|watermarks| {
            self.catalog_changed();
            watermarks.set_rewritten(ids, self.gate.generation(), done_at);
            self.gate.eras.lock().close()
        })
    }

    /// Says that a table which has been loaded may have commits up to `position` whose changes to
    /// other tables are pending. A read of it and others then waits for those too.
    pub fn set_whole_from(&self, id: TableId, position: Lsn) {
        self.update(|watermarks| watermarks.set_whole_from(id, position));
    }

    /// Says that tables may be added by themselves. With `pending`, the oldest of `names` was
    /// made by that commit. Reads of a dropped table that has one of the names wait meanwhile, so
    /// register whatever takes its place before leaving the name out.
    pub fn expect_tables(&self, pending: Option<Lsn>, names: Vec<TableName>) {
        self.update(|watermarks| {
            if watermarks.set_arriving(names) {
                self.catalog_changed();
            }
            watermarks.set_arrival(pending);
        });
    }

    pub fn set_running(&self, running: bool) {
        self.update(|watermarks| watermarks.set_running(running));
    }

    /// Says whether readers may get a [`super::ConflictMark`]. Call it ahead of the first.
    pub fn set_ends_readers(&self, ends_readers: bool) {
        self.update(|watermarks| watermarks.set_ends_readers(ends_readers));
    }

    /// Gives each table's oldest pending commit, or says that it has none.
    pub fn set_pending(&self, tables: impl IntoIterator<Item = (TableId, Option<Pending>)>) {
        self.update(|it| tables.into_iter().for_each(|(id, oldest)| it.set_pending(id, oldest)));
    }

    /// Says that every commit below `position` is applied or pending. `lag` is how long ago the
    /// source was at that position.
    pub fn set_captured(&self, position: Lsn, lag: Duration) {
        self.update(|watermarks| watermarks.set_captured(position, lag));
    }

    /// Takes back all watermarks and fences until the next [`Self::set_captured`].
    pub fn withdraw(&self, cause: impl Into<String>) {
        self.update(|watermarks| watermarks.withdraw(cause.into()));
    }

    /// Says what keeps the watermarks from moving, or that it no longer does.
    pub fn set_holdup(&self, kind: Holdup, holdup: Option<(String, Instant)>) {
        self.update(|watermarks| watermarks.set_holdup(kind, holdup));
    }

    /// Readies the gate for another source of watermarks. The tables stay until that replaces them,
    /// since a waiting read would pass if its table were gone.
    pub fn hand_over(&self, cause: &str) {
        self.set_trust(Trust::Never);
        self.update(|watermarks| {
            watermarks.withdraw(cause.into());
            watermarks.replace_pending(BTreeMap::new(), None);
            watermarks.set_precondition(None);
        });
    }

    pub fn set_trust(&self, trust: Trust) {
        *self.gate.trust.lock() = trust;
    }

    /// Says which server the watermarks are for from now on. Call it before reading any from there.
    pub fn set_server(&self, server: ServerRun) {
        self.update(|watermarks| {
            if watermarks.set_server(server) {
                self.catalog_changed();
            }
        });
    }

    /// Fails unless `session` is with the server that the watermarks are for.
    pub fn require_server(&self, session: Session) -> Result<Session, ConnectError> {
        if self.gate.read(|watermarks| watermarks.is_elsewhere(Some(session.server))) {
            return Err(std::io::Error::other("it has been restarted or replaced").into());
        }
        Ok(session)
    }

    /// Says what other nodes' probes have to check, for these watermarks to be of use to them.
    pub fn set_precondition(&self, precondition: Precondition) {
        self.update(|watermarks| watermarks.set_precondition(Some(precondition)));
    }

    /// Call when a load or DDL has committed, before the table's watermark moves. If the precondition
    /// has a version of the catalog, reads of the table then wait for the next comparison.
    pub fn hold_until_compared(&self, id: TableId) {
        self.update(|watermarks| watermarks.hold_until_compared(id));
    }

    /// Returns once a fence or a table is held back for a comparison that has not begun. For one
    /// caller at a time.
    pub async fn comparison_wanted(&self) {
        while !self.gate.read(|watermarks| watermarks.comparisons.is_wanted) {
            self.gate.signals.comparison_wanted.notified().await;
        }
    }

    /// Call before sighting the catalog, and before looking at any table.
    pub fn begin_comparison(&self) -> Round {
        self.update(|watermarks| watermarks.comparisons.begin())
    }

    /// Says that the gate knows of all that the DDL in `sighting` means for the loaded tables, and
    /// of the tables that it has made, but for changes that commit below `noticed_at`.
    pub fn accept(&self, round: Round, sighting: Sighting, noticed_at: Lsn) {
        self.update(|watermarks| watermarks.accept(round, sighting, noticed_at));
    }

    /// Fails reads that wait for changes which their own locks keep from being applied.
    pub fn break_deadlocks(&self, stalls: &[Stall]) {
        self.gate.with_waiters(|waiters| {
            waiters.update(|watermarks| watermarks.set_stalls(stalls));
            deadlock::break_all(waiters, stalls);
        });
    }

    /// The lowest fence that a read waits for the capture position to reach.
    pub fn wanted_capture(&self) -> Option<Lsn> {
        self.gate.wanted_capture()
    }

    /// Returns once a read is waiting for the capture position. For one caller at a time.
    pub async fn capture_wanted(&self) {
        while self.wanted_capture().is_none() {
            self.gate.signals.capture_wanted.notified().await;
        }
    }

    /// Returns once reads wait at tables that advance on demand, with the fence that each has to
    /// reach. For one caller at a time.
    pub async fn demands(&self) -> BTreeMap<TableId, Lsn> {
        loop {
            let demands = self.gate.with_waiters(|waiters| std::mem::take(&mut waiters.demands));
            if !demands.is_empty() {
                return demands;
            }
            self.gate.signals.demanded.notified().await;
        }
    }

    /// Waits until all that the source has committed by now is captured, and returns its fence.
    pub async fn until_captured(&self, period: Duration) -> Option<Lsn> {
        let reader = Reader::new(None, String::new(), "console".into());
        Wait::new(&self.gate, period, Arc::new(reader)).until_captured().await
    }

    /// A round of this makes sure that the gate knows of every table and every stop.
    pub fn revalidations(&self) -> &Rounds {
        &self.gate.signals.revalidations
    }

    /// A round of this hands the gate's state to the other nodes.
    pub fn broadcasts(&self) -> &Rounds {
        &self.gate.signals.broadcasts
    }

    pub fn revision(&self) -> Revision {
        let revision = self.gate.read(Watermarks::revision);
        Revision { any: revision.any + self.gate.generation(), ..revision }
    }

    /// Returns when the revision may have changed. For one caller at a time.
    pub async fn revised(&self) {
        self.gate.signals.revised.notified().await;
    }

    /// On the leader: works toward a follower's demand as if the read were here. `None` ends that.
    pub fn serve_demand(&self, demand: Option<Demand>) {
        self.gate.with_waiters(|waiters| waiters.serve_demand(demand));
    }

    /// On a follower: what the waiting reads need of the leader, if any waits for it.
    pub fn demand(&self) -> Option<Demand> {
        self.gate.with_waiters(|waiters| waiters.demand())
    }

    /// Returns when a read has come to wait for the leader. For one caller at a time.
    pub async fn demand_arises(&self) {
        while !self.gate.with_waiters(|waiters| std::mem::take(&mut waiters.has_new_demand)) {
            self.gate.signals.leader_wanted.notified().await;
        }
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Watermarks) -> T) -> T {
        self.gate.with_waiters(|waiters| waiters.update(change))
    }
}
