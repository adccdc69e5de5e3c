//! Once a second: lets the source release the WAL that no table needs, and enforces the limit on it.
//!
//! If the target fails over, its new primary may lack our last commits, and needs their WAL again.
//! So with standbys there, a position is released only once they have what was stored with it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::freshness::{Holdup, Precondition, ProbeError};
use crate::pg::{Lsn, STANDBYS};
use crate::sync::model::{Result, Table, TableEpoch, bytes};
use crate::sync::shared::{Claim, Shared};
use crate::sync::source::{requirements, standbys};
use crate::sync::tables::View;

const INTERVAL: Duration = Duration::from_secs(1);
/// A standby of the target that lags, has left, or whose position our role may not see, is waited for
/// this long.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// The target's position, those of its standbys, and how many that have slots are away.
static TARGET: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT pg_current_wal_flush_lsn(),
            ARRAY(SELECT flush_lsn FROM pg_stat_replication WHERE pid = ANY ({STANDBYS})),
            (SELECT count(*)::oid FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT active)"
    )
});

/// `released` gets each position that the source may be told.
pub async fn run(
    shared: Arc<Shared>,
    precondition: Precondition,
    standbys: Arc<Mutex<Standbys>>,
    released: watch::Sender<Lsn>,
) -> Result<Infallible> {
    let facts = format!(
        "SELECT pg_current_wal_lsn(), current_setting('synchronous_standby_names'), {}, {}",
        precondition.expression,
        standbys::AWAITED,
    );
    // On connections of its own, where no DDL of ours can be in its way.
    let target = shared.connect_target("monitor").await?;
    let session = shared.connect_source("monitor").await?;
    let facts = session.prepare(&facts).await?;
    let (mut delayed, mut written) = (Delayed::default(), Lsn::ZERO);
    loop {
        let row = session.query_one(&facts, &[]).await?;
        if let Some(harm) = requirements::synchronous_standby(row.get(1)) {
            return Err(harm.into());
        }
        if row.get::<_, &str>(2) != precondition.value {
            return Err(ProbeError::PreconditionFailed.into());
        }
        if matches!(&*shared.claim.lock(), Claim::Shown(session) if session.is_closed()) {
            return Err(io::Error::other("a connection to the source was lost").into());
        }
        let holdup = standbys::holdup(&session, row.get(3), written).await?;
        shared.feed.set_holdup(Holdup::Standby, holdup.map(|cause| (cause, Instant::now())));
        written = row.get(0);
        enforce_wal_limit(&shared, written).await?;
        let acknowledged = shared.tables.acknowledge().await?;
        if acknowledged.is_some() {
            fail::fail_point!("acknowledge-after-store");
        }
        if acknowledged.is_some() || !delayed.0.is_empty() {
            let row = target.query_one(&target.prepare_once(&TARGET).await?, &[]).await?;
            let flushed: Vec<Option<Lsn>> = row.get(1);
            let known = flushed.len() + row.get::<_, u32>(2) as usize;
            let expected = standbys.lock().expected(known).max(shared.pair.target.host_count() - 1);
            delayed.0.extend(acknowledged.map(|it| (it, row.get(0), Instant::now())));
            delayed.release(&flushed, expected).inspect(|it| _ = released.send_replace(*it));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// The most standbys that the target has had of late, and when it last had. It outlasts a run.
#[derive(Default)]
pub struct Standbys(Option<(usize, Instant)>);

impl Standbys {
    fn expected(&mut self, now: usize) -> usize {
        self.0.take_if(|(most, when)| now >= *most || when.elapsed() > MAX_DELAY);
        self.0.get_or_insert_with(|| (now, Instant::now())).0
    }
}

/// The positions that are acknowledged on the target, and not released: at most one a second. Each has
/// the target's own position and the time by which it was stored.
#[derive(Default)]
struct Delayed(VecDeque<(Lsn, Lsn, Instant)>);

impl Delayed {
    /// Takes how far each standby has flushed the target's WAL, and how many there should be.
    fn release(&mut self, flushed: &[Option<Lsn>], expected: usize) -> Option<Lsn> {
        let is_safe = |(_, stored_at, time): &&(Lsn, Lsn, Instant)| {
            flushed.iter().filter(|it| **it >= Some(*stored_at)).count() >= expected
                || time.elapsed() > MAX_DELAY
        };
        let safe = self.0.iter().take_while(is_safe).count();
        self.0.drain(..safe).next_back().map(|(position, ..)| position)
    }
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
