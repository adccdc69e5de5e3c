//! The gate's side for whoever publishes watermarks: the sync engine, or a follower of one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::snapshot::OlderSnapshots;
use super::{Gate, Hold, Reader, Stall, TableEntry, TableId, TableState, deadlock};
use crate::pg::{ConnectError, Lsn, ServerRun, Session, TableName};

impl Gate {
    /// Adds, changes or (with `None`) removes tables, all at once.
    pub fn set_tables(&self, changes: impl IntoIterator<Item = (TableId, Option<TableEntry>)>) {
        self.with_board(|board| {
            let next_generation = self.generation() + 1;
            let mut registry_changed = false;
            for (id, new) in changes {
                let old = board.set_entry(id, new.clone(), next_generation);
                let identity = |entry: &TableEntry| {
                    (entry.target.clone(), entry.target_oid, entry.state == TableState::Disabled)
                };
                if old.as_ref().map(identity) != new.as_ref().map(identity) {
                    self.rename(id, old, new);
                    registry_changed = true;
                }
            }
            if registry_changed {
                self.catalog_changed();
            }
            board.review_all();
        });
    }

    /// Call after DDL on the target has committed, before the hold that covers it is lifted.
    pub fn catalog_changed(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Call before a rewrite of the tables, after which older snapshots do not see their rows. They
    /// fail their next read of them, and new ones wait until the tables have reached `done_at`.
    /// On other nodes, that holds after [`Self::published`].
    pub fn outdate_snapshots(
        &self,
        ids: impl IntoIterator<Item = TableId>,
        done_at: Lsn,
    ) -> OlderSnapshots {
        self.with_board(|board| {
            self.catalog_changed();
            board.whole_from = board.whole_from.max(done_at);
            for id in ids {
                board.tables.entry(id).and_modify(|table| table.enabled_in = self.generation());
            }
            board.revise_roster();
            self.eras.lock().close()
        })
    }

    /// Says that a table which has been loaded may have commits up to `position` whose changes to
    /// other tables are pending. A read of it and others then waits for those too.
    pub fn set_whole_from(&self, id: TableId, position: Lsn) {
        self.with_board(|board| {
            board.whole_from = board.whole_from.max(position);
            board.tables.entry(id).and_modify(|table| table.whole_from = position);
            board.revise_roster();
        });
    }

    /// Says that tables may be added by themselves. With `pending`, the oldest of `names` was
    /// made by that commit. Reads of a dropped table that has one of the names wait meanwhile, so
    /// publish whatever takes its place before leaving the name out.
    pub fn expect_tables(&self, pending: Option<Lsn>, names: Vec<TableName>) {
        self.with_board(|board| {
            let is_news = board.arriving != names || !board.expects_tables;
            if is_news {
                (board.arriving, board.expects_tables) = (names, true);
                board.revise_roster();
                self.catalog_changed();
            }
            board.set_arrival(pending);
            if is_news {
                board.review_all();
            }
        });
    }

    pub fn set_running(&self, running: bool) {
        self.with_board(|board| {
            if std::mem::replace(&mut board.running, running) != running {
                board.revise_roster();
            }
            board.review_all();
        });
    }

    /// Places, moves or lifts holds.
    pub fn set_holds(&self, holds: impl IntoIterator<Item = (TableId, Option<Hold>)>) {
        self.with_board(|board| holds.into_iter().for_each(|(id, hold)| board.set_hold(id, hold)));
    }

    /// Says that every commit below `position` is applied or covered by a hold. `lag` is how long
    /// ago the source was at that position.
    pub fn set_captured(&self, position: Lsn, lag: Duration) {
        self.with_board(|board| board.set_captured(position, lag));
    }

    /// Takes back all watermarks and fences until the next [`Self::set_captured`].
    pub fn withdraw(&self, cause: impl Into<String>) {
        self.with_board(|board| board.withdraw(cause.into()));
    }

    /// Says which server the watermarks are for from now on. Call it before reading any from there.
    pub fn set_server(&self, server: ServerRun) {
        self.with_board(|board| {
            if board.server.replace(server) != Some(server) {
                self.catalog_changed();
                if board.withdrawn.is_none() {
                    board.withdraw("the target has been restarted or replaced".into());
                }
            }
        });
    }

    /// Fails unless `session` is with the server that the watermarks are for.
    pub fn require_server(&self, session: Session) -> Result<Session, ConnectError> {
        if self.board.lock().is_elsewhere(Some(session.server)) {
            return Err(std::io::Error::other("it has been restarted or replaced").into());
        }
        Ok(session)
    }

    /// Lets one entry stand for every table of users, as on a standby.
    pub fn stand_for_all(&self, id: TableId) {
        self.everything.get_or_init(|| id);
    }

    /// The lowest fence that a read waits for the capture position to reach.
    pub fn wanted_capture(&self) -> Option<Lsn> {
        self.board.lock().wanted_capture()
    }

    /// Returns once a read is waiting for the capture position. For one caller at a time.
    pub async fn capture_wanted(&self) {
        while self.wanted_capture().is_none() {
            self.capture_wanted.notified().await;
        }
    }

    /// Returns once reads wait at tables that advance on demand, with the fence that each has to
    /// reach. For one caller at a time.
    pub async fn demands(&self) -> BTreeMap<TableId, Lsn> {
        loop {
            let demands = std::mem::take(&mut self.board.lock().demands);
            if !demands.is_empty() {
                return demands;
            }
            self.demanded.notified().await;
        }
    }

    /// Waits until all that the source has committed by now is captured, and returns its fence.
    pub async fn until_captured(self: &Arc<Self>, period: Duration) -> Option<Lsn> {
        let reader = Reader { backend_pid: -1, role: String::new(), client: "console".into() };
        self.begin(period, Arc::new(reader)).until_captured().await
    }

    /// Fails reads that wait for changes which their own locks keep from being applied.
    pub fn break_deadlocks(&self, stalls: &[Stall]) {
        self.with_board(|board| {
            board.revision.any += u64::from(!(stalls.is_empty() && board.stalls.is_empty()));
            board.stalls = stalls.to_vec();
            board.stall_reports += 1;
            deadlock::break_all(board, stalls);
        });
    }

    /// Waits until a read needs a probe, and returns that probe's number. Send it afterwards.
    pub(super) async fn next_probe(&self) -> u64 {
        loop {
            if let Some(probe) = self.board.lock().send_probe() {
                return probe;
            }
            self.probe_wanted.notified().await;
        }
    }

    fn rename(&self, id: TableId, old: Option<TableEntry>, new: Option<TableEntry>) {
        if let Some(parent) = old.iter().chain(&new).find_map(|entry| entry.missing_from) {
            match new {
                Some(_) => self.missing.insert(parent, id),
                None => self.missing.remove(&parent).map(|(_, id)| id),
            };
            return;
        }
        let has = |entry: &Option<TableEntry>, name: &TableName| {
            entry.iter().flat_map(TableEntry::names).any(|other| other == name)
        };
        // The new keys go in first, so that a reader never finds the table missing.
        for name in new.iter().flat_map(TableEntry::names).filter(|name| !has(&old, name)) {
            self.by_name.entry(name.name.clone()).or_default().push((name.clone(), id));
        }
        let oid = |entry: &Option<TableEntry>| entry.as_ref().map(|entry| entry.target_oid);
        if let Some(oid) = oid(&new) {
            self.by_oid.insert(oid, id);
        }
        for name in old.iter().flat_map(TableEntry::names).filter(|name| !has(&new, name)) {
            self.by_name.remove_if_mut(&name.name, |_, namesakes| {
                namesakes.retain(|(other, owner)| (other, *owner) != (name, id));
                namesakes.is_empty()
            });
        }
        if let Some(oid) = oid(&old).filter(|old| Some(*old) != oid(&new)) {
            self.by_oid.remove_if(&oid, |_, owner| *owner == id);
        }
    }
}
