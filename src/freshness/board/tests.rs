//! Reads of a dropped table, with the engine's part played by hand.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Fence;
use crate::freshness::{Gate, Importer, Pace, Reader, Scope, TableEntry, TableId, TableState};
use crate::pg::{Lsn, TableName};

const OLD: TableId = TableId(1);
const BROKEN: TableId = TableId(2);
const FENCE: Lsn = Lsn(100);

/// A leader's gate, and the gate that is read at: the same one, or a follower's.
struct Nodes {
    leader: Arc<Gate>,
    serving: Arc<Gate>,
    importer: Importer,
}

impl Nodes {
    /// Each has a dropped table `old`, and an unrelated table in Error.
    fn both() -> [Self; 2] {
        [false, true].map(|follows| {
            let leader = Gate::new();
            let serving = if follows { Gate::new() } else { Arc::clone(&leader) };
            let mut nodes = Self { leader, serving, importer: Importer::default() };
            nodes.publish(|gate| {
                let dropped = TableEntry { is_dropped: true, ..entry("old", TableState::Error) };
                gate.set_tables([(OLD, Some(dropped))]);
                gate.set_tables([(BROKEN, Some(entry("broken", TableState::Error)))]);
                gate.expect_tables(None, Vec::new());
                gate.set_captured(Lsn(10), Duration::ZERO);
            });
            nodes
        })
    }

    fn publish(&mut self, change: impl FnOnce(&Gate)) {
        change(&self.leader);
        if !Arc::ptr_eq(&self.leader, &self.serving) {
            let (_, roster, marks) = self.leader.export(None);
            self.importer.roster(&self.serving, roster.unwrap());
            self.importer.marks(&self.serving, marks, true);
        }
    }

    /// A read of `old` that has its fence. It ends with its SQLSTATE.
    async fn read(&self, period: Duration) -> BoxFuture<'static, String> {
        let reader = Reader { backend_pid: 1, role: String::new(), client: String::new() };
        let mut wait = self.serving.begin(period, Arc::new(reader));
        let mut read = Box::pin(async move {
            let outcome = wait.until_fresh(&Scope::Tables([OLD].into())).await;
            outcome.map_or_else(|error| error.code.code().to_owned(), |()| "fresh".into())
        });
        assert_eq!(read.as_mut().now_or_never(), None);
        let fence = Fence { probe: self.serving.next_probe().await, position: FENCE };
        self.serving.with_board(|board| board.answer_probe(fence));
        read
    }

    fn announce(&mut self, name: &str, position: u64) {
        self.publish(|gate| {
            gate.expect_tables(Some(Lsn(position)), vec![TableName::new("public", name)]);
            gate.set_captured(FENCE, Duration::ZERO);
        });
    }
}

fn entry(name: &str, state: TableState) -> TableEntry {
    TableEntry {
        source: TableName::new("public", name),
        target: TableName::new("copy", name),
        target_oid: name.len() as u32,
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

const LONG: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_read_of_a_dropped_table_waits_for_the_table_that_takes_its_name() {
    for mut nodes in Nodes::both() {
        let mut read = nodes.read(LONG).await;
        nodes.announce("old", 50);
        assert_eq!(read.as_mut().now_or_never(), None);
        nodes.publish(|gate| {
            gate.set_tables([(OLD, Some(entry("old", TableState::Loading)))]);
            gate.expect_tables(None, Vec::new());
        });
        assert_eq!(read.as_mut().now_or_never(), None);
        nodes.publish(|gate| gate.set_tables([(OLD, Some(entry("old", TableState::Active)))]));
        assert_eq!(read.await, "fresh");
    }
}

#[tokio::test]
async fn it_is_refused_once_no_table_is_known_to_take_the_name() {
    for (name, position, outcome) in [("other", 50, Some("55W02")), ("old", FENCE.0, None)] {
        for mut nodes in Nodes::both() {
            let mut read = nodes.read(LONG).await;
            assert_eq!(read.as_mut().now_or_never(), None);
            nodes.announce(name, position);
            assert_eq!(read.now_or_never().as_deref(), outcome);
        }
    }
    for mut nodes in Nodes::both() {
        assert_eq!(nodes.read(Duration::from_millis(200)).await.await, "55W02");
        let read = nodes.read(LONG).await;
        nodes.announce("old", 50);
        nodes.announce("other", 50);
        assert_eq!(read.now_or_never().unwrap(), "55W02");
    }
}
