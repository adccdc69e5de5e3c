//! The handle on the state, with the transitions that are stored.
//!
//! Whoever writes to the control schema has the store's lock from reading the state in memory until
//! the write is done. If the write fails, the store is dropped, which ends the run and has everything
//! read back. So the acknowledged position, which is worked out under that lock too, never rests on a
//! state that was not stored.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::batches::Batches;
use super::head_starts::HeadStarts;
use super::loads::Loads;
use super::passes::Passes;
use super::state::{Signals, State};
use super::timed::Timed;
use super::{Arrivals, Claim, Lease, Redefinition, View, lease};
use crate::control::{Instance, SetRecord, Store, Term};
use crate::freshness::{Feed, TableId, Trust};
use crate::pg::{Endpoint, Lsn, TableName};
use crate::sync::model::{
    DROPPED, Fingerprint, Pair, Registry, Reset, Result, Settings, SyncError, Table, TableEpoch,
    VALUES_FOLLOW,
};
use crate::sync::spool::Spool;
use crate::sync::target::citus;

/// How long a command waits for a lost connection to the target to be made again.
const REOPENING: Duration = Duration::from_secs(3);

pub struct Tables {
    pub signals: Arc<Signals>,
    /// Unique to this process.
    pub node: String,
    feed: Feed,
    term: watch::Sender<Term>,
    store: tokio::sync::Mutex<Option<Store>>,
    reopened: Notify,
    state: Mutex<State>,
}

/// What a transaction on the target does to the set of tables. The gate learns it all at once.
#[derive(Default)]
pub struct Reshuffle {
    pub new_set: Option<(Arc<str>, SetRecord)>,
    pub added: Vec<Table>,
    pub renamed: Option<Redefinition>,
    pub deleted: Vec<TableId>,
}

/// Looking.
impl Tables {
    pub fn read<T>(&self, look: impl FnOnce(View<'_>) -> T) -> T {
        look(self.state.lock().view())
    }

    pub fn registry<T>(&self, look: impl FnOnce(&Registry) -> T) -> T {
        self.read(|view| look(view.registry))
    }

    pub fn get(&self, id: TableId) -> Option<Table> {
        self.registry(|registry| registry.tables.get(&id).cloned())
    }

    /// The table that gets the changes of the source table `oid`.
    pub fn by_source(&self, oid: u32) -> Option<Table> {
        self.registry(|registry| registry.by_source(oid).cloned())
    }

    /// What `pick` makes of each table.
    pub fn select<T, C: FromIterator<T>>(&self, pick: impl FnMut(&Table) -> Option<T>) -> C {
        self.registry(|registry| registry.all().filter_map(pick).collect())
    }

    /// A set's record, or that of a new one.
    pub fn set(&self, name: &str) -> SetRecord {
        self.registry(|registry| registry.sets.get(name).cloned().unwrap_or_default())
    }

    pub fn instance(&self) -> Instance<Fingerprint> {
        self.registry(|registry| registry.instance.clone())
    }

    /// The tables' source names, for a log.
    pub fn names(&self, ids: impl IntoIterator<Item = TableId>) -> Vec<String> {
        self.registry(|it| it.each(ids).map(|table| table.shape().name.to_string()).collect())
    }

    /// Returns at the next change of the state after this call.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.signals.changed.notified()
    }

    /// Waits until `done` is true of the state.
    pub async fn until(&self, done: impl Fn(View<'_>) -> bool) {
        loop {
            let changed = self.changed();
            if self.read(&done) {
                return;
            }
            changed.await;
        }
    }
}

/// Transitions in memory alone. What they change is found again after a restart.
impl Tables {
    pub fn batches(&self) -> Batches<'_> {
        Batches(&self.state)
    }

    pub fn head_starts(&self) -> HeadStarts<'_> {
        HeadStarts(&self.state)
    }

    pub fn loads(&self) -> Loads<'_> {
        Loads(&self.state)
    }

    pub fn passes(&self) -> Passes<'_> {
        Passes(&self.state)
    }

    pub fn timed(&self) -> Timed<'_> {
        Timed(&self.state)
    }

    /// The arrivals keep the gate informed by themselves.
    pub fn arrivals<T>(&self, change: impl FnOnce(&mut Arrivals) -> T) -> T {
        change(&mut self.state.lock().arrivals)
    }

    /// Says what keeps the tables from advancing.
    pub fn set_note(&self, ids: impl IntoIterator<Item = TableId>, note: Option<&str>) {
        self.state.lock().set_note(ids, note);
    }

    /// A table cannot go on until another has given up `name` on the target.
    pub fn await_name(&self, (id, epoch): TableEpoch, name: &TableName) {
        let tables = &mut self.state.lock().registry.tables;
        if let Some(table) = tables.get_mut(&id).filter(|table| table.cursor.epoch == epoch) {
            table.delay.awaited_name = Some(name.clone());
        }
    }

    /// Withdraws the watermarks and forgets all queued changes. They will be streamed again.
    pub fn interrupt(&self, cause: String) {
        let state = &mut *self.state.lock();
        self.feed.withdraw(cause.clone());
        self.feed.set_pending(state.backlog.tables().map(|id| (id, None)));
        state.backlog.clear();
        state.head_start = None;
        (state.interruption, state.captured) = (Some(cause), Lsn::ZERO);
        self.signals.changed.notify_waiters();
    }

    /// Ends an interruption: every loaded table has all commits below `start`.
    pub fn resume(&self, start: Lsn) {
        let state = &mut *self.state.lock();
        (state.interruption, state.captured) = (None, start);
        state.cycles.resume();
        state.registry.refreshed().for_each(|table| state.cap_at_snapshot(table));
        state.objects.begin_run(start);
        state.capture_lag = Duration::ZERO;
        state.tell_captured();
    }

    /// Another node may lead by now, and know of tables that we do not.
    pub fn doubt_lease(&self) {
        self.term.send_modify(|term| term.is_informed = false);
        self.feed.set_trust(Trust::Never);
    }
}

/// Transitions that read or write the control schema.
impl Tables {
    pub async fn open(
        Lease { store, node, term }: Lease,
        feed: Feed,
        spool: Arc<Spool>,
        (pair, settings): (&Pair, &Settings),
    ) -> Result<Self> {
        let registry = Registry::new(store.read_back().await?);
        let state = State::new(feed.clone(), spool, registry, pair, settings.early_cycles);
        term.send_replace(Term { epoch: store.epoch, is_informed: true });
        let (signals, store) = (Arc::clone(&state.signals), Some(store).into());
        Ok(Self { signals, node, feed, term, store, reopened: Notify::new(), state: state.into() })
    }

    /// Connects to the target again if need be, and reads everything back if then or if `stale`.
    /// Returns a future that ends when that connection does.
    pub async fn reopen(
        &self,
        target: &Endpoint,
        stale: bool,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let mut slot = self.store.lock().await;
        let (store, stale) = match slot.take().filter(|store| !store.session().is_closed()) {
            Some(store) => (store, stale),
            None => {
                self.doubt_lease();
                (lease::open_store(target, &self.node).await?, true)
            }
        };
        self.feed.set_server(store.session().server);
        if stale {
            let registry = Registry::new(store.read_back().await?);
            let state = &mut *self.state.lock();
            (state.registry, state.blocked) = (registry, BTreeSet::new());
            state.tell_gate_all();
            self.feed.catalog_changed();
        }
        let term = Term { epoch: store.epoch, is_informed: true };
        self.term.send_if_modified(|old| std::mem::replace(old, term) != term);
        self.reopened.notify_waiters();
        Ok(slot.insert(store).session().closed())
    }

    /// Gives up the lease.
    pub async fn close(&self) {
        self.store.lock().await.take();
    }

    /// Claims the loads that are due, at a moment when every state that memory shows has been stored.
    /// Also tells when the next of the others is due.
    pub async fn claim_loads(&self) -> Result<(Vec<Claim>, Option<Instant>)> {
        self.with_store(async |_| Ok(self.loads().claim_due())).await
    }

    pub async fn save_instance(
        &self,
        change: impl FnOnce(&mut Instance<Fingerprint>),
    ) -> Result<()> {
        self.with_store(async |store| {
            let mut instance = self.instance();
            change(&mut instance);
            store.save_instance(&instance).await?;
            let state = &mut *self.state.lock();
            let before = std::mem::replace(&mut state.registry.instance, instance);
            if before.started != state.registry.instance.started {
                state.switch();
            }
            Ok(())
        })
        .await
    }

    /// Stores the position below which no table needs the stream again, and returns it if it has moved.
    /// Tell the source only afterwards: the other way round, a crash would look like a gap.
    pub async fn acknowledge(&self) -> Result<Option<Lsn>> {
        self.with_store(async |store| {
            let (before, acknowledged) =
                self.read(|View { registry, backlog, captured, .. }| {
                    let pending = backlog.tables().filter_map(|id| backlog.pending(id));
                    (
                        registry.instance.clone(),
                        pending.map(|it| it.position).fold(captured, Lsn::min),
                    )
                });
            if acknowledged <= before.acknowledged {
                return Ok(None);
            }
            store.save_instance(&Instance { acknowledged, ..before }).await?;
            self.state.lock().registry.instance.acknowledged = acknowledged;
            Ok(Some(acknowledged))
        })
        .await
    }

    /// After a gap or a failover, the positions of cycles above `start` may be those of other WAL.
    pub async fn restart_cycles(&self, start: Lsn) -> Result<()> {
        for table in self.state.lock().registry.tables.values_mut() {
            table.load.wanted = Lsn::ZERO;
        }
        self.arrivals(Arrivals::forget_positions);
        for set in self.registry(|registry| Vec::from_iter(registry.sets.keys().cloned())) {
            self.state.lock().cycles.forget(&set);
            self.update_set(&set, |set| set.released = set.released.min(start)).await?;
        }
        Ok(())
    }

    pub async fn create_set(&self, name: &str, set: SetRecord) -> Result<()> {
        self.save_set(name, |_| Some(set)).await
    }

    /// Stores a change to a set, if it still exists.
    pub async fn update_set(&self, name: &str, change: impl FnOnce(&mut SetRecord)) -> Result<()> {
        self.save_set(name, |mut set| set.as_mut().map(change).and(set)).await
    }

    /// The set must have no tables.
    pub async fn delete_set(&self, name: &str) -> Result<()> {
        self.with_store(async |store| {
            store.delete_set(name).await?;
            let state = &mut *self.state.lock();
            state.registry.sets.remove(name);
            state.cycles.forget(name);
            Ok(())
        })
        .await
    }

    /// Has tables start over.
    pub async fn reset(&self, ids: &[TableId], reset: Reset) -> Result<()> {
        self.reset_chosen(|_| ids.to_vec(), reset).await
    }

    /// The same, but for those that have started over since their epochs.
    pub async fn reset_current(&self, tables: &[TableEpoch], reset: Reset) -> Result<()> {
        let current = |registry: &Registry| {
            tables.iter().filter_map(|table| Some(registry.in_epoch(*table)?.id)).collect()
        };
        self.reset_chosen(current, reset).await
    }

    /// Puts tables in Error, unless they have started over since the work that failed began.
    pub async fn fail(&self, tables: &[TableEpoch], cause: &str) -> Result<()> {
        self.reset_current(tables, Reset::Error(cause.to_owned())).await
    }

    /// Runs `write`, which adds, renames or drops target tables and stores the records of those that
    /// stay, in one transaction. After an error that needs no restart, nothing has changed.
    pub async fn reshuffle(
        &self,
        write: impl AsyncFnOnce(&Store) -> Result<Reshuffle>,
    ) -> Result<()> {
        self.in_transaction(write, |_| {}).await
    }

    /// Forgets tables, in one transaction with `drop`. Errors are as for [`Self::reshuffle`].
    pub async fn remove(
        &self,
        ids: &[TableId],
        drop: impl AsyncFnOnce(&Store) -> Result<()>,
    ) -> Result<()> {
        let write = async |store: &Store| {
            drop(store).await.map(|()| Reshuffle { deleted: ids.to_vec(), ..Reshuffle::default() })
        };
        // That stops a lane whose transaction would block deleting the records.
        self.in_transaction(write, |state| state.reset(ids, &Reset::Disable)).await
    }

    async fn in_transaction(
        &self,
        write: impl AsyncFnOnce(&Store) -> Result<Reshuffle>,
        before_deleting: impl FnOnce(&mut State),
    ) -> Result<()> {
        let transaction = async |store: &Store| {
            store.session().batch_execute("BEGIN").await?;
            let Reshuffle { new_set, added, renamed, deleted } = match write(store).await {
                Ok(reshuffle) => reshuffle,
                Err(error) if error.needs_restart() => return Err(error),
                Err(refusal) => {
                    store.session().batch_execute("ROLLBACK").await?;
                    return Ok(Err(refusal));
                }
            };
            before_deleting(&mut self.state.lock());
            store.delete_tables(&deleted).await?;
            citus::commit(store.session()).await?;
            let (state, mut ids) = (&mut *self.state.lock(), Vec::new());
            state.registry.sets.extend(new_set);
            for table in added {
                state.arrivals.admitted(table.source_oid, &state.registry);
                state.registry.route(table.source_oid, table.id);
                ids.push(table.id);
                state.registry.insert(table);
            }
            if let Some(renamed) = renamed {
                ids.push(renamed.id);
                state.redefine(renamed);
            }
            for table in deleted.iter().filter_map(|id| state.registry.remove(*id)) {
                state.arrivals.vacate(&table.definition.target);
            }
            state.tell_gate(ids.into_iter().chain(deleted));
            Ok(Ok(()))
        };
        self.with_store(transaction).await.map_err(SyncError::in_doubt)?
    }

    async fn reset_chosen(
        &self,
        choose: impl FnOnce(&Registry) -> Vec<TableId>,
        reset: Reset,
    ) -> Result<()> {
        self.with_store(async |store| {
            let (ids, (state, error, must_copy)) = (self.registry(choose), reset.stored());
            if ids.is_empty() {
                return Ok(());
            }
            // With --schema full, a dropped table usually goes in a moment, and else is logged then.
            let goes = error == Some(DROPPED) && self.read(|view| view.objects.is_followed);
            if let Some(cause) = error.filter(|_| !goes).and_then(|cause| cause.split(VALUES_FOLLOW).next()) {
                tracing::error!(tables = ?self.names(ids.iter().copied()), ?cause, "in Error until RELOAD TABLE");
            }
            // Memory first: that stops a lane whose transaction would block the write.
            self.state.lock().reset(&ids, &reset);
            Ok(store.reset_tables(&ids, state, error, must_copy).await?)
        })
        .await
    }

    async fn save_set(
        &self,
        name: &str,
        change: impl FnOnce(Option<SetRecord>) -> Option<SetRecord>,
    ) -> Result<()> {
        self.with_store(async |store| {
            let Some(set) = change(self.registry(|it| it.sets.get(name).cloned())) else {
                return Ok(());
            };
            store.save_set(name, &set).await?;
            let state = &mut *self.state.lock();
            state.registry.sets.insert(name.into(), set);
            state.switch();
            Ok(())
        })
        .await
    }

    /// Runs `write` under the store's lock. If it fails or is cancelled, the store is dropped.
    async fn with_store<T>(&self, write: impl AsyncFnOnce(&Store) -> Result<T>) -> Result<T> {
        let reopened = self.reopened.notified();
        let mut slot = self.store.lock().await;
        if slot.as_ref().is_none_or(|store| store.session().is_closed()) {
            drop(slot);
            tokio::time::timeout(REOPENING, reopened).await.ok();
            slot = self.store.lock().await;
        }
        let store = slot.take().ok_or(SyncError::NoTarget)?;
        let result = write(&store).await;
        match &result {
            Ok(_) => *slot = Some(store),
            Err(error) => {
                self.interrupt(format!("the control schema could not be written: {error}"))
            }
        }
        result
    }
}
