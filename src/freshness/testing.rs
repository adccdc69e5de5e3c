//! Reads that wait at a gate of their own, without a proxy, a target or a sync engine.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::probe::{Premise, ProbeError, Prober};
use super::{Gate, Pace, Reader, Scope, TableEntry, TableId, TableState};
use crate::pg::{Lsn, TableName};

const TABLE: TableId = TableId(1);
const PERIOD: Duration = Duration::from_secs(600);

/// Readers of one table, which is loading until [`Self::release`].
pub struct Crowd {
    gate: Arc<Gate>,
    readers: JoinSet<bool>,
    _prober: AbortOnDropHandle<ProbeError>,
}

impl Crowd {
    /// Fences come from the server at `url`.
    pub async fn at(url: &str) -> Self {
        let (gate, source) = (Gate::new(), url.parse().expect("a valid URL"));
        gate.set_tables([(TABLE, Some(entry(TableState::Loading)))]);
        gate.set_captured(Lsn::MAX, Duration::ZERO);
        let premise = Premise { expression: "''".into(), value: String::new() };
        let prober = Prober::connect(Arc::clone(&gate), &source, premise).await.expect("a source");
        let _prober = AbortOnDropHandle::new(tokio::spawn(prober.run()));
        Self { gate, readers: JoinSet::new(), _prober }
    }

    pub fn add_reader(&mut self) {
        let reader = Reader { backend_pid: 0, role: String::new(), client: String::new() };
        let mut wait = self.gate.begin(PERIOD, Arc::new(reader));
        let scope = Scope::Tables([TABLE].into());
        self.readers.spawn(async move { wait.until_fresh(&scope).await.is_ok() });
    }

    pub fn probes_sent(&self) -> u64 {
        self.gate.board.lock().ticket() - 1
    }

    /// Whether every reader waits, and has its fence.
    pub fn is_fenced(&self) -> bool {
        let board = self.gate.board.lock();
        board.waiters().len() == self.readers.len() && !board.wants_probe()
    }

    /// Ends the load, and returns how many reads went ahead.
    pub async fn release(self) -> usize {
        self.gate.set_tables([(TABLE, Some(entry(TableState::Active)))]);
        self.readers.join_all().await.into_iter().filter(|passed| *passed).count()
    }
}

fn entry(state: TableState) -> TableEntry {
    let name = TableName::new("public", "t");
    TableEntry {
        source: name.clone(),
        target: name,
        target_oid: 1,
        history: None,
        state,
        is_dropped: false,
        missing_from: None,
        pace: Pace::Continuous,
        stopped_set: None,
        cause: None,
        remedy: None,
    }
}
