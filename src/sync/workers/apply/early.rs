//! Writing before a batch's turn: beside the batches before it, or while its transaction arrives.
//!
//! Such work is a bet. If it fails, waits for a lock or makes anybody wait for one, it is rolled back,
//! and the batch is written in its turn as if nothing had happened.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::lane::Lane;
use crate::sync::model::{Failure, SyncError};
use crate::sync::shared::{Shared, Work};
use crate::sync::tables::{NextSlice, Started};

/// An open transaction holds back the target's vacuum, so a head start waits no longer than this for more.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// Writes what the batches before it leave alone, and returns when they have been applied.
pub async fn overlap(
    shared: &Shared,
    lane: &mut Lane,
    batch: &mut Started<Assignment>,
) -> Result<(), Failure> {
    let _watched = shared.watchlist.watch(lane.pid, Work::Early(batch.stop.clone()));
    let mut writer = lane.begin_early(shared).await?;
    for part in &mut batch.parts {
        let Some(earlier) = part.overlapped.take() else { continue };
        part.pieces.overtake(earlier).await?;
        writer.write(part).await?;
    }
    writer.settle().await?;
    shared.tables.until(|view| view.backlog.has_turn(batch.id)).await;
    for part in &mut batch.parts {
        let table = shared.tables.registry(|it| Some(it.in_epoch(part.epoch())?.cursor));
        part.cursor = table.ok_or(SyncError::Superseded)?;
        part.end = part.end.max(part.cursor.position);
        part.pieces.take_turn();
    }
    Ok(())
}

/// Writes the slices of the head start that `stop` belongs to, until that is taken over or dropped.
pub async fn head_start(
    shared: &Shared,
    lane: &mut Lane,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let _watched = shared.watchlist.watch(lane.pid, Work::Early(stop.clone()));
    let mut writer = lane.begin_early(shared).await?;
    let mut deadline = Instant::now() + MAX_IDLE;
    loop {
        let changed = shared.tables.changed();
        match shared.tables.head_starts().next(stop, Assignment::new) {
            NextSlice::Write(mut slice) => {
                writer.write(&mut slice).await?;
                deadline = Instant::now() + MAX_IDLE;
            }
            NextSlice::Wait => {
                writer.settle().await?;
                let idle = |_| SyncError::later("no more of it has come");
                timeout_at(deadline, changed).await.map_err(idle)?;
            }
            NextSlice::Leave => return writer.settle().await,
        }
    }
}
