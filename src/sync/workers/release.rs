//! Once a second: lets the source release the WAL that no table needs, and enforces the limit on it.
//!
//! If the target fails over, its new primary may lack our last commits, and needs their WAL again.
//! So with standbys there, a position is released only once they have what was stored with it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::takeover;
use crate::freshness::{Holdup, Precondition, ProbeError};
use crate::pg::{Lsn, STANDBYS, Session};
use crate::sync::model::{Result, Table, TableEpoch, bytes};
use crate::sync::shared::Shared;
use crate::sync::source::{requirements, standbys};
use crate::sync::tables::View;

const INTERVAL: Duration = Duration::from_secs(1);
/// A standby of the target that lags, has left, or whose position our role may not see, is waited for
/// this long.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// `released` gets each position that the source may be told.
pub async fn run(
    shared: Arc<Shared>,
    precondition: Precondition,
    released: watch::Sender<Lsn>,
) -> Result<Infallible> {
    let facts = format!(
        "SELECT pg_current_wal_lsn(), current_setting('synchronous_standby_names'), {}, {}",
        precondition.expression,
        standbys::AWAITED,
    );
    // On connections of its own, where no DDL of ours can be in its way.
    let target = shared.connect_target("monitor").await?;
    let session = takeover::connect_monitor(&shared, &target).await?;
    let facts = session.prepare(&facts).await?;
    let (mut delayed, mut written) = (Delayed::new(shared.pair.target.host_count() - 1), Lsn::ZERO);
    loop {
        let row = session.query_one(&facts, &[]).await?;
        if let Some(harm) = requirements::synchronous_standby(row.get(1)) {
            return Err(harm.into());
        }
        if row.get::<_, &str>(2) != precondition.value {
            return Err(ProbeError::PreconditionFailed.into());
        }
        let holdup = standbys::holdup(&session, row.get(3), written).await?;
        shared.feed.set_holdup(Holdup::Standby, holdup);
        written = row.get(0);
        enforce_wal_limit(&shared, written).await?;
        let acknowledged = shared.tables.acknowledge().await?;
        if acknowledged.is_some() {
            fail::fail_point!("acknowledge-after-store");
        }
        if acknowledged.is_some() || !delayed.positions.is_empty() {
            let (stored_at, flushed) = target_positions(&target).await?;
            delayed.positions.extend(acknowledged.map(|it| (it, stored_at, Instant::now())));
            delayed.release(&flushed).inspect(|position| _ = released.send_replace(*position));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// The positions that are acknowledged on the target, and not released.
struct Delayed {
    /// Each with the target's own position and the time by which it was stored. At most one a second.
    positions: VecDeque<(Lsn, Lsn, Instant)>,
    /// How many standbys `--target` names.
    listed: usize,
    /// The most standbys that there have been of late, and when there last were.
    seen: (usize, Instant),
}

impl Delayed {
    fn new(listed: usize) -> Self {
        Self { positions: VecDeque::new(), listed, seen: (0, Instant::now()) }
    }

    /// Takes how far each standby has flushed the target's WAL.
    fn release(&mut self, flushed: &[Option<Lsn>]) -> Option<Lsn> {
        if flushed.len() >= self.seen.0 || self.seen.1.elapsed() > MAX_DELAY {
            self.seen = (flushed.len(), Instant::now());
        }
        let expected = self.seen.0.max(self.listed);
        let is_safe = |(_, stored_at, time): &&(Lsn, Lsn, Instant)| {
            flushed.iter().filter(|it| **it >= Some(*stored_at)).count() >= expected
                || time.elapsed() > MAX_DELAY
        };
        let safe = self.positions.iter().take_while(is_safe).count();
        self.positions.drain(..safe).next_back().map(|(position, ..)| position)
    }
}

async fn target_positions(target: &Session) -> Result<(Lsn, Vec<Option<Lsn>>)> {
    let question = format!(
        "SELECT pg_current_wal_flush_lsn(),
            ARRAY(SELECT flush_lsn FROM pg_stat_replication WHERE pid = ANY ({STANDBYS}))"
    );
    let row = target.query_typed_one(&question, &[]).await?;
    Ok((row.get(0), row.get(1)))
}

async fn enforce_wal_limit(shared: &Shared, written: Lsn) -> Result<()> {
    let limit = *shared.settings.max_retained_wal_megabytes.get();
    // WAL that capture has yet to read is no table's fault, unless capture cannot go on.
    let is_stuck = shared.spool.fault().is_some();
    let lagging: Vec<TableEpoch> =
        shared.tables.read(|View { registry, backlog, captured, .. }| {
            let lags = |table: &Table| {
                let oldest = backlog.pending(table.id).map_or(captured, |oldest| oldest.position);
                let behind = if is_stuck { written } else { captured }.bytes_since(oldest);
                (table.is_enabled() && behind > bytes(limit)).then(|| table.epoch())
            };
            match is_stuck {
                true => registry.all().filter_map(lags).collect(),
                false => registry.each(backlog.tables()).filter_map(lags).collect(),
            }
        });
    if lagging.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "it fell so far behind that the source's WAL was released (max_retained_wal_megabytes = {limit})"
    );
    shared.tables.fail(&lagging, &cause).await
}
