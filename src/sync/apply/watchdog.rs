//! Looks after writers that wait for locks on the target.
//!
//! It says who is in the way, fails a held read whose own locks block what it waits for, and takes
//! lanes away from blocked batches when others need them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::backlog::BatchId;
use crate::freshness::{Stall, TableId};
use crate::pg::Lsn;
use crate::sync::error::SyncError;
use crate::sync::shared::Shared;
use crate::sync::state::State;

/// How often writers are looked at, once they have been busy for half as long.
const INTERVAL: Duration = Duration::from_millis(50);

/// How long a batch that gave up its lane to others waits before it asks for one again.
const YIELD_PAUSE: Duration = Duration::from_millis(500);

/// A load that has been blocked this long starts over, so that its locks on the source do not pass
/// the wait on to the application there.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);

const BLOCKERS: &str = "
    WITH RECURSIVE blocked (writer, pid) AS (
        SELECT writer, unnest(pg_blocking_pids(writer)) FROM unnest($1::int[]) writer
        UNION SELECT writer, unnest(pg_blocking_pids(pid)) FROM blocked)
    SELECT writer, array_agg(pid) FROM blocked GROUP BY writer";

#[derive(Clone)]
pub enum Work {
    Batch(BatchId),
    /// With the token that stops it, for as long as it holds locks on the source.
    Load(Vec<TableId>, Option<CancellationToken>),
}

/// The writers that are at work, by backend PID.
#[derive(Default)]
pub struct Watchlist {
    writers: Mutex<HashMap<i32, (Instant, Work)>>,
    added: Notify,
}

/// Keeps a writer on the list.
pub struct Watched<'a>(&'a Watchlist, i32);

impl Watchlist {
    pub fn watch(&self, pid: i32, work: Work) -> Watched<'_> {
        self.writers.lock().insert(pid, (Instant::now(), work));
        self.added.notify_one();
        Watched(self, pid)
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.writers.lock().remove(&self.1);
    }
}

pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let session = shared.connect_target("watchdog").await?;
    let (blockers, list) = (session.prepare(BLOCKERS).await?, &shared.watchlist);
    let mut blocked_for = HashMap::<i32, Duration>::default();
    loop {
        if list.writers.lock().is_empty() {
            shared.state().set_blocked(BTreeMap::new());
            shared.feed.break_deadlocks(&[]);
            list.added.notified().await;
        }
        tokio::time::sleep(INTERVAL).await;
        let mut slow = list.writers.lock().clone();
        slow.retain(|_, (since, _)| since.elapsed() > INTERVAL / 2);
        let pids: Vec<i32> = slow.keys().copied().collect();
        let rows =
            if pids.is_empty() { Vec::new() } else { session.query(&blockers, &[&pids]).await? };

        let state = &mut *shared.state();
        let writers = list.writers.lock().clone();
        let lanes = writers.values().filter(|(_, work)| matches!(work, Work::Batch(_))).count();
        let lanes_are_short = lanes >= shared.settings.max_lanes.get()
            && state.backlog.has_ready(|id, commit| state.registry.may_apply_at(id, commit));
        let mut stalls = Vec::new();
        blocked_for.retain(|pid, _| writers.contains_key(pid));
        for row in rows {
            let pid = row.get(0);
            // It may have got its lock and moved on since.
            let Some((_, work)) = writers.get(&pid).filter(|(since, _)| *since == slow[&pid].0)
            else {
                continue;
            };
            stalls.push(Stall { tables: held_up(state, work), blockers: row.get(1) });
            match work {
                Work::Batch(batch) if lanes_are_short => {
                    state.backlog.postpone(*batch, Instant::now() + YIELD_PAUSE)
                }
                Work::Load(_, Some(stop)) => {
                    let blocked = blocked_for.entry(pid).or_default();
                    *blocked += INTERVAL;
                    if *blocked > LOAD_PATIENCE {
                        stop.cancel();
                    }
                }
                _ => {}
            }
        }
        shared.feed.break_deadlocks(&stalls);
        let causes = stalls.iter().flat_map(|stall| {
            let pid = stall.blockers.first().copied().unwrap_or_default();
            stall.tables.keys().map(move |id| (*id, pid))
        });
        state.set_blocked(causes.collect());
    }
}

fn held_up(state: &State, work: &Work) -> BTreeMap<TableId, Lsn> {
    match work {
        Work::Batch(batch) => state.backlog.held_up_by(*batch),
        Work::Load(tables, _) => tables.iter().map(|id| (*id, Lsn::ZERO)).collect(),
    }
}
