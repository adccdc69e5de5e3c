//! One lane's piece of work, from getting the lane to the outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Histogram};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::assignment::Assignment;
use super::early;
use super::lane::Lane;
use crate::sync::lifecycle::recovery;
use crate::sync::model::{FailedBatch, Failure, Result, SyncError};
use crate::sync::objects::Uncommitted;
use crate::sync::shared::{Shared, Work};
use crate::sync::tables::{Start, Started};

pub struct Applier {
    shared: Arc<Shared>,
    encoding: Option<String>,
    rows: Counter,
    seconds: Histogram,
    early_kept: Counter,
    early_undone: Counter,
}

/// Where a batch gets its lane.
pub enum Supply {
    /// With none, one is opened.
    Idle(Option<Box<Lane>>),
    /// The head start is stopped if the batch does not wait for it.
    HeadStart(oneshot::Receiver<Lane>, DropGuard),
}

pub enum Ended {
    Applied(Box<Lane>),
    PutBack(Instant),
    HeadStart,
}

impl Applier {
    pub fn new(shared: Arc<Shared>, encoding: Option<String>) -> Self {
        Self {
            shared,
            encoding,
            rows: metrics::counter!("freshgate_applied_rows_total"),
            seconds: metrics::histogram!("freshgate_apply_seconds"),
            early_kept: metrics::counter!("freshgate_early_writes_total"),
            early_undone: metrics::counter!("freshgate_early_rollbacks_total"),
        }
    }

    #[tracing::instrument(name = "batch", skip_all, fields(id = batch.id, tables = batch.parts.len()))]
    pub async fn apply(
        self: Arc<Self>,
        mut batch: Started<Assignment>,
        supply: Supply,
    ) -> Result<Ended> {
        let (stop, began, is_early) =
            (batch.stop.clone(), Instant::now(), batch.start != Start::InTurn);
        // Only the writing can be stopped. Once COMMIT is sent, its outcome has to be known.
        let pause = match stop.run_until_cancelled(self.write(&mut batch, supply)).await {
            None => Duration::ZERO,
            Some(Err(failure)) if is_early => {
                tracing::debug!(cause = ?failure.error.to_string(), "to be written in its turn");
                Duration::ZERO
            }
            Some(Err(failure)) => self.recover(&batch, failure).await?,
            Some(Ok((lane, objects))) => match lane.commit().await {
                Err(failure) => {
                    drop(objects);
                    self.recover(&batch, failure).await?
                }
                Ok(()) => {
                    let redefined = batch.parts.iter().filter_map(Assignment::redefinition);
                    self.shared.tables.batches().applied(batch.id, redefined);
                    objects.into_iter().for_each(|objects| _ = objects.committed(&self.shared));
                    let rows = batch.parts.iter().map(|part| part.pieces.rows).sum();
                    self.seconds.record(began.elapsed());
                    self.rows.increment(rows);
                    self.early_kept.increment(is_early.into());
                    tracing::debug!(rows, "applied");
                    return Ok(Ended::Applied(Box::new(lane)));
                }
            },
        };
        self.early_undone.increment(is_early.into());
        batch.parts.clear();
        Ok(Ended::PutBack(self.shared.tables.batches().put_back(batch.id, pause)))
    }

    /// Writes the head start that `stop` belongs to, and hands the lane to its batch.
    pub async fn head_start(
        self: Arc<Self>,
        idle: Option<Lane>,
        stop: CancellationToken,
        hand_over: oneshot::Sender<Lane>,
    ) -> Result<Ended> {
        let writing = async {
            let mut lane = self.lane(idle).await?;
            early::head_start(&self.shared, &mut lane, &stop).await.map(|()| lane)
        };
        match stop.run_until_cancelled(writing).await {
            Some(Ok(lane)) if !stop.is_cancelled() => drop(hand_over.send(lane)),
            outcome => {
                let cause = outcome.and_then(Result::err).map(|it| it.error.to_string());
                tracing::debug!(?cause, "a large transaction is to be written after its commit");
                self.early_undone.increment(1);
                stop.cancel();
            }
        }
        Ok(Ended::HeadStart)
    }

    async fn lane(&self, idle: Option<Lane>) -> Result<Lane> {
        match idle {
            Some(lane) => Ok(lane),
            None => Lane::open(&self.shared, self.encoding.clone()).await.map_err(SyncError::later),
        }
    }

    async fn write(
        &self,
        batch: &mut Started<Assignment>,
        supply: Supply,
    ) -> Result<(Lane, Option<Uncommitted>), Failure> {
        let mut lane = match supply {
            Supply::Idle(_) if batch.start == Start::Continuing => {
                return Err(SyncError::Superseded.into());
            }
            Supply::Idle(idle) => self.lane(idle.map(|lane| *lane)).await?,
            Supply::HeadStart(handed, _stops) => handed.await.map_err(SyncError::later)?,
        };
        if batch.start == Start::Early {
            early::overlap(&self.shared, &mut lane, batch).await?;
        }
        let _watched = self.shared.watchlist.watch(lane.pid, Work::Batch(batch.id));
        let objects = lane.write(&self.shared, &mut batch.parts, batch.attempts > 0).await?;
        Ok((lane, objects))
    }

    /// Acts on a failure, and returns how long the batch, or what is left of it, should pause.
    async fn recover(
        &self,
        batch: &Started<Assignment>,
        Failure { table, error }: Failure,
    ) -> Result<Duration> {
        let (tables, Started { parts, stop, attempts, .. }) = (&self.shared.tables, batch);
        let blamed = || parts.iter().filter(|part| table.is_none_or(|id| id == part.pieces.table));
        let parent_is_loading = tables.registry(|registry| {
            let mut blamed = registry.each(table);
            blamed.any(|it| {
                registry.all().any(|p| p.is_loading() && p.shape().has_child(it.shape().oid))
            })
        });
        let error = error.in_batch(&FailedBatch {
            shapes: blamed().map(|part| &part.pieces.definition.shape).collect(),
            was_careful: blamed().all(|part| part.careful),
            was_stopped: stop.is_cancelled(),
            parent_is_loading,
        });
        let blamed = Vec::from_iter(blamed().map(Assignment::epoch));
        if error.is_passing() {
            tracing::warn!(cause = ?error.to_string(), "changes could not be applied; trying again");
            metrics::counter!("freshgate_apply_retries_total").increment(1);
            let note = format!("applying is being retried: {error}");
            tables.set_note(blamed.iter().map(|(id, _)| *id), Some(&note));
        }
        recovery::recover(&self.shared, error, &blamed, *attempts).await
    }
}
