//! Whether the gate knows of every table and every stop, without asking anyone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::rounds::Rounds;
use super::{Gate, TableEntry, TableId};

/// A command waits this long for its effect to be published.
const PUBLISHING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Trust {
    Always,
    /// The leader's lease. A process that was paused finds it lapsed.
    Until(Instant),
    /// Each read is briefed first.
    Never,
}

impl Gate {
    pub fn set_trust(&self, trust: Trust) {
        *self.trust.lock() = trust;
    }

    pub(super) fn is_trusted(&self) -> bool {
        match *self.trust.lock() {
            Trust::Always => true,
            Trust::Until(lapse) => Instant::now() < lapse,
            Trust::Never => false,
        }
    }

    /// A round of this makes sure that the gate is up to date.
    pub fn briefings(&self) -> &Rounds {
        &self.briefings
    }

    /// A round of this hands the gate's state to the other nodes.
    pub fn publications(&self) -> &Rounds {
        &self.publications
    }

    /// Returns once every other node's next read will know what this gate knows now.
    /// False if that could not be made sure.
    pub async fn published(&self) -> bool {
        tokio::time::timeout(PUBLISHING_PATIENCE, self.publications.next()).await.is_ok()
    }

    /// Readies the gate for another source of watermarks. The tables stay until that replaces them,
    /// since a waiting read would pass if its table were gone.
    pub fn hand_over(&self, cause: &str) {
        self.set_trust(Trust::Never);
        self.withdraw(cause);
        self.with_board(|board| {
            Vec::from_iter(board.holds.keys().copied())
                .into_iter()
                .for_each(|id| board.set_hold(id, None));
            board.set_arrival(None);
        });
    }

    /// Makes `entries` the only tables.
    pub fn replace_tables(&self, entries: BTreeMap<TableId, TableEntry>) {
        let mut gone: Vec<TableId> =
            self.with_board(|board| board.tables.keys().copied().collect());
        gone.retain(|id| !entries.contains_key(id));
        let entries = entries.into_iter().map(|(id, entry)| (id, Some(entry)));
        // The new ones first, so that a name which passes from one to another always leads to one.
        self.set_tables(entries.chain(gone.into_iter().map(|id| (id, None))));
    }
}
