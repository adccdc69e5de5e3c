//! Reads at the gates of a leader and a follower, with the engine's part played by hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::fence::Fence;
use super::{Feed, Importer, Reader, Scope, TableEntry, TableId, TableState, Wait, export};
use crate::pg::{Lsn, TableName};

const OLD: TableId = TableId(1);
const BROKEN: TableId = TableId(2);
const FENCE: Lsn = Lsn(100);

/// A leader's gate, and the gate that is read at: the same one, or a follower's.
struct Nodes {
    leader: Feed,
    serving: Feed,
    importer: Importer,
}

impl Nodes {
    /// Each has a dropped table `old`, and an unrelated table in Error.
    fn both() -> [Self; 2] {
        [false, true].map(|follows| {
            let leader = Feed::new(Arc::default());
            let serving = if follows { Feed::new(Arc::default()) } else { leader.clone() };
            let mut nodes = Self { leader, serving, importer: Importer::default() };
            nodes.tell(|feed| {
                let dropped = TableEntry { is_dropped: true, ..entry("old", TableState::Error) };
                feed.set_tables([(OLD, Some(dropped))]);
                feed.set_tables([(BROKEN, Some(entry("broken", TableState::Error)))]);
                feed.expect_tables(None, Vec::new());
                feed.set_captured(Lsn(10), Duration::ZERO);
            });
            nodes
        })
    }

    fn tell(&mut self, change: impl FnOnce(&Feed)) {
        change(&self.leader);
        if !Arc::ptr_eq(self.leader.gate(), self.serving.gate()) {
            let (_, tables, positions) = export(&self.leader, None);
            self.importer.tables(&self.serving, tables.unwrap());
            self.importer.positions(&self.serving, positions, true);
        }
    }

    /// A read of `old` that has its fence.
    async fn read(&self, period: Duration) -> BoxFuture<'static, String> {
        let read = start_read(&self.serving, period);
        let fences = self.serving.fences();
        fences.answer(
            Fence { probe: fences.next_probe().await.0, position: FENCE, sent: Instant::now() },
            None,
        );
        read
    }

    fn announce(&mut self, name: &str, position: u64) {
        self.tell(|feed| {
            feed.expect_tables(Some(Lsn(position)), vec![TableName::new("public", name)]);
            feed.set_captured(FENCE, Duration::ZERO);
        });
    }
}

/// A read of `old` that waits. It ends with its SQLSTATE.
fn start_read(feed: &Feed, period: Duration) -> BoxFuture<'static, String> {
    let reader = Reader::new(Some(1), String::new(), String::new());
    let mut wait = Wait::new(feed.gate(), period, Arc::new(reader));
    let mut read = Box::pin(async move {
        let outcome = wait.until_fresh(&Scope::Tables([OLD].into())).await;
        outcome.map_or_else(|error| error.code.code().to_owned(), |()| "fresh".into())
    });
    assert_eq!(read.as_mut().now_or_never(), None);
    read
}

fn entry(name: &str, state: TableState) -> TableEntry {
    let entry = TableEntry::new(TableName::new("public", name), name.len() as u32, state);
    TableEntry { target: TableName::new("copy", name), ..entry }
}

const LONG: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_read_of_a_dropped_table_waits_for_the_table_that_takes_its_name() {
    for mut nodes in Nodes::both() {
        let mut read = nodes.read(LONG).await;
        nodes.announce("old", 50);
        assert_eq!(read.as_mut().now_or_never(), None);
        nodes.tell(|feed| {
            feed.set_tables([(OLD, Some(entry("old", TableState::Loading)))]);
            feed.expect_tables(None, Vec::new());
        });
        assert_eq!(read.as_mut().now_or_never(), None);
        nodes.tell(|feed| feed.set_tables([(OLD, Some(entry("old", TableState::Active)))]));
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

#[tokio::test]
async fn a_read_keeps_its_fence_while_the_leader_has_no_watermarks() {
    let [_, mut nodes] = Nodes::both();
    nodes.tell(|feed| feed.withdraw("the source is away"));
    let _read = nodes.read(LONG).await;
    nodes.tell(|_| {});
    assert_eq!(nodes.serving.demand().map(|demand| demand.fence), Some(FENCE));
}

#[tokio::test]
async fn one_probe_serves_the_reads_of_two_replicas_and_each_waits_for_its_own() {
    let fences = Arc::default();
    let replicas = [Lsn(10), FENCE].map(|captured| {
        let feed = Feed::new(Arc::clone(&fences));
        feed.set_tables([(OLD, Some(entry("old", TableState::Active)))]);
        feed.set_captured(captured, Duration::ZERO);
        feed
    });
    let [mut behind, current] = replicas.each_ref().map(|feed| start_read(feed, LONG));
    assert_eq!(fences.next_probe().await, (1, 2));
    fences.answer(Fence { probe: 1, position: FENCE, sent: Instant::now() }, None);
    assert_eq!(current.now_or_never().unwrap(), "fresh");
    assert_eq!(behind.as_mut().now_or_never(), None);
    replicas[0].set_captured(FENCE, Duration::ZERO);
    assert_eq!(behind.await, "fresh");
}

#[test]
fn nodes_exchange_the_fields_that_released_versions_know() {
    let (_, tables, positions) = export(&Feed::new(Arc::default()), None);
    let json = serde_json::json!([tables, positions]);
    let fields = |at: usize| json[at].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(fields(0), ["arriving", "premise", "running", "tables", "whole_from"]);
    assert_eq!(
        fields(1),
        ["arrival", "captured", "generation", "holds", "stall_reports", "stalls"]
    );
}
