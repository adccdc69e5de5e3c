//! Looks after writers that wait for locks on the target.
//!
//! It says who is in the way, fails a waiting read whose own locks block what it waits for, and takes
//! lanes away from blocked batches when others need them. Work before its turn gives way to anybody.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::readers;
use crate::freshness::{Stall, TableId};
use crate::pg::{Lsn, Session};
use crate::sync::model::Result;
use crate::sync::shared::{Shared, Work};
use crate::sync::tables::View;
use crate::sync::target;

/// How often writers are looked at, once they have been busy for half as long.
const INTERVAL: Duration = Duration::from_millis(50);

/// The same for their waits on the workers of Citus, which cost far more to look at.
const WORKER_INTERVAL: Duration = Duration::from_millis(200);

/// How long a batch that gave up its lane to others waits before it asks for one again.
const YIELD_PAUSE: Duration = Duration::from_millis(500);

/// A load that has been blocked this long starts over, so that its locks on the source do not pass
/// the wait on to the application there.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);

/// Why a table waits.
#[derive(Clone, Copy)]
struct Cause {
    blocker: i32,
    /// Its writer's PID, and when that began its work.
    writer: (i32, Instant),
    seen: Instant,
}

pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    readers::describe_metrics();
    let session = shared.connect_target("watchdog").await?;
    tokio::select! {
        ended = watch_writers(&shared, &session) => ended,
        ended = readers::run(&shared, &session) => ended,
    }
}

async fn stop_early_work(
    shared: &Shared,
    session: &Session,
    writers: &HashMap<i32, (Instant, Work)>,
) -> Result<()> {
    if !writers.values().any(|(_, work)| matches!(work, Work::Early(_))) {
        return Ok(());
    }
    let contenders = target::inspection::contenders(session).await?;
    for (pid, (since, work)) in shared.watchlist.writers() {
        if let Work::Early(stop) = work
            && contenders.contains(&pid)
            && writers.get(&pid).is_some_and(|(before, _)| *before == since)
        {
            stop.cancel();
        }
    }
    Ok(())
}

async fn watch_writers(shared: &Shared, session: &Session) -> Result<Infallible> {
    let (list, batches) = (&shared.watchlist, shared.tables.batches());
    let mut blocked_for = HashMap::<(i32, Instant), Duration>::default();
    // DDL lets go between its attempts, and is blocked none the less.
    let pause = Duration::from_millis(shared.settings.lock_timeout_milliseconds.get().into());
    let mut causes = BTreeMap::<TableId, Cause>::new();
    let mut workers_asked = Instant::now();
    loop {
        if list.writers().is_empty() {
            causes.clear();
            batches.set_blocked(BTreeMap::new());
            shared.feed.break_deadlocks(&[]);
            list.added().await;
        }
        tokio::time::sleep(INTERVAL).await;
        let mut slow = list.writers();
        slow.retain(|_, (since, _)| since.elapsed() > INTERVAL / 2);
        stop_early_work(shared, session, &slow).await?;
        let mut blocked =
            target::inspection::blockers(session, slow.keys().copied().collect()).await?;
        if shared.has_citus() && workers_asked.elapsed() > WORKER_INTERVAL {
            let mut others = slow.clone();
            others.retain(|pid, (since, _)| {
                since.elapsed() > WORKER_INTERVAL && blocked.iter().all(|it| it.0 != *pid)
            });
            blocked.extend(target::citus::blockers(session, others.into_keys().collect()).await?);
            workers_asked = Instant::now();
        }

        // Under the state's lock, so that no batch which is listed here has been applied meanwhile.
        let (mut stalls, mut yielding) = (Vec::new(), Vec::new());
        shared.tables.read(|View { registry, backlog, .. }| {
            let writers = list.writers();
            let lanes =
                writers.values().filter(|(_, work)| !matches!(work, Work::Load(..))).count();
            let lanes_are_short = lanes >= shared.settings.max_lanes.get()
                && backlog.has_ready(|id, commit| registry.may_apply_at(id, commit));
            blocked_for.retain(|(pid, since), _| writers.get(pid).is_some_and(|it| it.0 == *since));
            causes.retain(|_, cause| {
                let is_at_it =
                    writers.get(&cause.writer.0).is_some_and(|it| it.0 == cause.writer.1);
                is_at_it && cause.seen.elapsed() < pause + 4 * INTERVAL
            });
            for (pid, blockers) in blocked {
                // It may have got its lock and moved on since.
                let tables = match writers.get(&pid).filter(|(since, _)| *since == slow[&pid].0) {
                    None | Some((_, Work::Early(_))) => continue,
                    Some((_, Work::Batch(batch))) => {
                        yielding.extend(lanes_are_short.then_some(*batch));
                        backlog.delayed_by(*batch)
                    }
                    Some((_, Work::Load(tables, stop))) => {
                        let blocked = blocked_for.entry((pid, slow[&pid].0)).or_default();
                        *blocked += INTERVAL;
                        stop.iter().filter(|_| *blocked > LOAD_PATIENCE).for_each(|it| it.cancel());
                        tables.iter().map(|id| (*id, Lsn::ZERO)).collect()
                    }
                };
                let blocker = blockers.first().copied().unwrap_or_default();
                let cause = Cause { blocker, writer: (pid, slow[&pid].0), seen: Instant::now() };
                causes.extend(BTreeMap::keys(&tables).map(|id| (*id, cause)));
                stalls.push(Stall { tables, blockers });
            }
            shared.feed.break_deadlocks(&stalls);
        });
        yielding.into_iter().for_each(|batch| batches.postpone(batch, YIELD_PAUSE));
        batches.set_blocked(causes.iter().map(|(id, cause)| (*id, cause.blocker)).collect());
    }
}
