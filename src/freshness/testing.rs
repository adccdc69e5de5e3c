//! Reads that wait at a gate of their own, without a proxy, a target or a sync engine.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Feed, Precondition, ProbeError, Prober, Reader, Scope, TableEntry, TableId, TableState, Wait,
};
use crate::pg::{Lsn, TableName};

const TABLE: TableId = TableId(1);
const PERIOD: Duration = Duration::from_secs(600);

/// Readers of one table, which is loading until [`Self::release`].
pub struct Crowd {
    feed: Feed,
    readers: JoinSet<bool>,
    _prober: AbortOnDropHandle<ProbeError>,
}

impl Crowd {
    /// Fences come from the server at `url`.
    pub async fn at(url: &str) -> Self {
        let (feed, source) = (Feed::new(Arc::default()), url.parse().expect("a valid URL"));
        feed.set_tables([(TABLE, Some(entry(TableState::Loading)))]);
        feed.set_captured(Lsn::MAX, Duration::ZERO);
        let precondition = Precondition::new("''", "");
        let prober = Prober::connect(feed.fences(), &source, precondition).await.expect("a source");
        let _prober = AbortOnDropHandle::new(tokio::spawn(prober.run()));
        Self { feed, readers: JoinSet::new(), _prober }
    }

    pub fn add_reader(&mut self) {
        let reader = Reader::new(None, String::new(), String::new());
        let mut wait = Wait::new(self.feed.gate(), PERIOD, Arc::new(reader));
        let scope = Scope::Tables([TABLE].into());
        self.readers.spawn(async move { wait.until_fresh(&scope).await.is_ok() });
    }

    pub fn probes_sent(&self) -> u64 {
        self.feed.fences().ticket() - 1
    }

    /// Whether every reader waits, and has its fence.
    pub fn is_fenced(&self) -> bool {
        let gate = self.feed.gate();
        gate.with_waiters(|it| it.all().len() == self.readers.len() && !it.wants_probe())
    }

    /// Ends the load, and returns how many reads went ahead.
    pub async fn release(self) -> usize {
        self.feed.set_tables([(TABLE, Some(entry(TableState::Active)))]);
        self.readers.join_all().await.into_iter().filter(|passed| *passed).count()
    }
}

fn entry(state: TableState) -> TableEntry {
    TableEntry::new(TableName::new("public", "t"), 1, state)
}
