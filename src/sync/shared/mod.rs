//! What the engine's tasks and commands share, and the changes that reach both memory and target.
//!
//! Whoever writes to the control schema holds the store's lock from reading the state in memory
//! until the write is done. If the write fails, the store is dropped, which ends the run and has
//! everything read back. So the acknowledged position, which is worked out under that lock too,
//! never rests on a state that was not stored.

mod connections;
mod predecessors;
mod resets;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio_postgres::error::SqlState;

pub use connections::{on_target, unreachable};
pub use resets::{Claim, Reset};

use super::apply::watchdog::Watchlist;
use super::error::SyncError;
use super::lease::{Lease, open_store};
use super::registry::Registry;
use super::settings::{Pair, Settings, bytes};
use super::source::Origin;
use super::spool::Spool;
use super::state::State;
use crate::control::{Instance, SetRecord, Store, Term};
use crate::freshness::{Feed, TableId, Trust};

pub struct Shared {
    pub settings: Settings,
    pub pair: Pair,
    pub feed: Feed,
    pub spool: Arc<Spool>,
    pub watchlist: Watchlist,
    /// Held while the set of tables, or what is published on the source, is being changed.
    pub commands: tokio::sync::Mutex<()>,
    /// A place for each loaded table that keeps a connection while it waits for a lock.
    pub closings: tokio::sync::Semaphore,
    node: String,
    term: watch::Sender<Term>,
    store: tokio::sync::Mutex<Option<Store>>,
    state: Mutex<State>,
}

impl Shared {
    /// Reads what is stored in the target.
    pub async fn open(
        Lease { store, node, term }: Lease,
        settings: Settings,
        pair: Pair,
        feed: Feed,
    ) -> Result<Arc<Self>, SyncError> {
        metrics::gauge!("freshgate_spool_limit_bytes")
            .set(bytes(settings.max_spool_megabytes) as f64);
        let spool = Spool::new(pair.state_dir.clone(), bytes(settings.queue_megabytes));
        spool.try_out().map_err(|error| {
            let message =
                format!("cannot write to the state directory {:?}: {error}", pair.state_dir);
            SyncError::refused(
                SqlState::IO_ERROR,
                message,
                "Give --state-dir a directory that this user can write to.",
            )
        })?;
        let state = State::new(
            feed.clone(),
            Arc::clone(&spool),
            Registry::new(store.read_back().await?),
            &pair.tables,
            settings.early_cycles,
        );
        term.send_replace(Term { epoch: store.epoch, is_informed: true });
        let (watchlist, commands) = Default::default();
        let (store, state) = (Some(store).into(), state.into());
        Ok(Arc::new(Self {
            settings,
            pair,
            feed,
            spool,
            watchlist,
            commands,
            closings: tokio::sync::Semaphore::new(super::load::MAX_CLOSINGS),
            node,
            term,
            store,
            state,
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The name of our slot, and of our publication, on the source.
    pub fn source_name(&self) -> String {
        super::source::name_for(&self.state().registry.instance.id)
    }

    /// Connects to the target again if need be, and reads everything back if then or if `stale`.
    /// Returns a future that ends when that connection does.
    pub async fn reopen(&self, stale: bool) -> Result<impl Future<Output = ()> + use<>, SyncError> {
        let mut slot = self.store.lock().await;
        let (store, stale) = match slot.take().filter(|store| !store.session().is_closed()) {
            Some(store) => (store, stale),
            None => {
                self.doubt_lease();
                (open_store(&self.pair.target, &self.node).await?, true)
            }
        };
        self.feed.set_server(store.session().server);
        if stale {
            let registry = Registry::new(store.read_back().await?);
            self.state().replace(registry);
        }
        let term = Term { epoch: store.epoch, is_informed: true };
        self.term.send_if_modified(|old| std::mem::replace(old, term) != term);
        Ok(slot.insert(store).session().closed())
    }

    /// Another node may lead by now, and know of tables that we do not.
    pub fn doubt_lease(&self) {
        self.term.send_modify(|term| term.is_informed = false);
        self.feed.set_trust(Trust::Never);
    }

    /// Gives up the lease.
    pub async fn close(&self) {
        self.store.lock().await.take();
    }

    /// Runs `write` under the store's lock. If it fails or is cancelled, the store is dropped.
    pub async fn with_store<T>(
        &self,
        write: impl AsyncFnOnce(&Store) -> Result<T, SyncError>,
    ) -> Result<T, SyncError> {
        let mut slot = self.store.lock().await;
        let store = slot.take().ok_or(SyncError::NoTarget)?;
        let result = write(&store).await;
        match &result {
            Ok(_) => *slot = Some(store),
            Err(error) => {
                self.state().interrupt(format!("the control schema could not be written: {error}"))
            }
        }
        result
    }

    /// Runs `look` at a moment when every state that memory shows has been stored.
    pub async fn when_stored<T>(
        self: &Arc<Self>,
        look: fn(&Arc<Self>) -> T,
    ) -> Result<T, SyncError> {
        self.store.lock().await.as_ref().map(|_| look(self)).ok_or(SyncError::NoTarget)
    }

    /// Stores a change to the instance's record.
    pub async fn save_instance(
        &self,
        change: impl FnOnce(&mut Instance<Origin>),
    ) -> Result<(), SyncError> {
        self.with_store(async |store| {
            let mut instance = self.state().registry.instance.clone();
            change(&mut instance);
            store.save_instance(&instance).await?;
            self.state().registry.instance = instance;
            Ok(())
        })
        .await
    }

    /// A set's record, or that of a new one.
    pub fn set(&self, name: &str) -> SetRecord {
        self.state().registry.sets.get(name).cloned().unwrap_or_default()
    }

    /// Stores a change to a set, if it still exists.
    pub async fn update_set(
        &self,
        name: &str,
        change: impl FnOnce(&mut SetRecord),
    ) -> Result<(), SyncError> {
        self.with_store(async |store| {
            let Some(mut set) = self.state().registry.sets.get(name).cloned() else {
                return Ok(());
            };
            change(&mut set);
            self.save_set(store, name, set).await
        })
        .await
    }

    pub async fn save_set(
        &self,
        store: &Store,
        name: &str,
        set: SetRecord,
    ) -> Result<(), SyncError> {
        store.save_set(name, &set).await?;
        let state = &mut *self.state();
        state.registry.sets.insert(name.into(), set);
        state.switched();
        Ok(())
    }

    /// Call before a change to the target that other nodes' reads must know of first.
    pub async fn tell_other_nodes(&self) -> Result<(), SyncError> {
        let failed = || SyncError::Later("other nodes could not be told of it".into());
        self.feed.gate().until_broadcast().await.then_some(()).ok_or_else(failed)
    }

    /// Waits until `done` holds for the state.
    pub async fn until(&self, done: impl Fn(&State) -> bool) {
        let changed = Arc::clone(&self.state().changed);
        loop {
            let notified = changed.notified();
            if done(&self.state()) {
                return;
            }
            notified.await;
        }
    }

    /// The tables' source names, for a log.
    pub fn names(&self, ids: impl IntoIterator<Item = TableId>) -> Vec<String> {
        let tables = &self.state().registry.tables;
        ids.into_iter()
            .filter_map(|id| Some(tables.get(&id)?.record.definition.shape.name.to_string()))
            .collect()
    }
}

/// The pause after `failures` earlier attempts: 20 ms, doubling up to 2 s.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_millis(20 << failures.min(7)).min(Duration::from_secs(2))
}
