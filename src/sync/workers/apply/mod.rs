//! Applies the backlog to the target, in lanes that do not delay each other.
//!
//! A batch lands exactly once: its transaction starts by moving its tables' cursors from where we
//! believe they are, and any doubt about a COMMIT ends the run, so that the cursors are read back.
//! Its commits stay pending for the gate until the COMMIT has been answered.

mod assignment;
mod lane;
mod new_types;
mod schema_change;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Histogram};
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::sync::lifecycle::recovery;
use crate::sync::model::{FailedBatch, Failure, Result, SyncError};
use crate::sync::objects::Uncommitted;
use crate::sync::shared::{Shared, Work};
use crate::sync::tables::Started;
use assignment::Assignment;
use lane::Lane;

struct Job {
    shared: Arc<Shared>,
    batch: Started<Assignment>,
    encoding: Option<String>,
    meters: Meters,
}

#[derive(Clone)]
struct Meters {
    rows: Counter,
    seconds: Histogram,
}

/// Hands ready batches to lanes until something calls for a restart. `encoding` is the source's,
/// unless that is UTF-8.
pub async fn run(shared: Arc<Shared>, encoding: Option<String>) -> Result<Infallible> {
    let meters = Meters {
        rows: metrics::counter!("freshgate_applied_rows_total"),
        seconds: metrics::histogram!("freshgate_apply_seconds"),
    };
    let (mut idle, mut busy, mut pauses) = (Vec::<Lane>::new(), JoinSet::new(), JoinSet::new());
    loop {
        while busy.len() < shared.settings.max_lanes.get()
            && let Some(batch) = shared.tables.batches().start(Assignment::new)
        {
            idle.retain(|lane| !lane.is_closed());
            let span = tracing::info_span!("batch", id = batch.id, tables = batch.parts.len());
            let job = Job {
                shared: Arc::clone(&shared),
                batch,
                encoding: encoding.clone(),
                meters: meters.clone(),
            };
            busy.spawn(job.run(idle.pop()).instrument(span));
        }
        tokio::select! {
            () = shared.tables.signals.batch_ready.notified() => {}
            Some(_) = pauses.join_next() => {}
            Some(ended) = busy.join_next() => match ended.map_err(std::io::Error::other)?? {
                // Loads may need its connection.
                Ended::Applied(_) if !idle.is_empty() && shared.pair.target.is_short_of_connections() => {}
                Ended::Applied(lane) => idle.push(*lane),
                Ended::PutBack(due) => drop(pauses.spawn(tokio::time::sleep_until(due.into()))),
            },
        }
    }
}

enum Ended {
    Applied(Box<Lane>),
    PutBack(Instant),
}

impl Job {
    async fn run(mut self, lane: Option<Lane>) -> Result<Ended> {
        let (stop, began) = (self.batch.stop.clone(), Instant::now());
        // Only the writing can be stopped. Once COMMIT is sent, its outcome has to be known.
        let pause = match stop.run_until_cancelled(self.write(lane)).await {
            None => Duration::ZERO,
            Some(Err(failure)) => self.recover(failure).await?,
            Some(Ok((lane, objects))) => match lane.commit().await {
                Err(failure) => {
                    drop(objects);
                    self.recover(failure).await?
                }
                Ok(()) => {
                    let Started { id, parts, .. } = &self.batch;
                    self.shared
                        .tables
                        .batches()
                        .applied(*id, parts.iter().filter_map(Assignment::redefinition));
                    objects.into_iter().for_each(|objects| _ = objects.committed(&self.shared));
                    let rows = parts.iter().map(|part| part.pieces.rows).sum();
                    self.meters.seconds.record(began.elapsed());
                    self.meters.rows.increment(rows);
                    tracing::debug!(rows, "applied");
                    return Ok(Ended::Applied(Box::new(lane)));
                }
            },
        };
        self.batch.parts.clear();
        Ok(Ended::PutBack(self.shared.tables.batches().put_back(self.batch.id, pause)))
    }

    async fn write(&mut self, lane: Option<Lane>) -> Result<(Lane, Option<Uncommitted>), Failure> {
        let mut lane = match lane {
            Some(lane) => lane,
            None => {
                let opened = Lane::open(&self.shared, self.encoding.take()).await;
                opened.map_err(SyncError::later)?
            }
        };
        let _watched = self.shared.watchlist.watch(lane.pid, Work::Batch(self.batch.id));
        let objects =
            lane.write(&self.shared, &mut self.batch.parts, self.batch.attempts > 0).await?;
        Ok((lane, objects))
    }

    /// Acts on a failure, and returns how long the batch, or what is left of it, should pause.
    async fn recover(&self, Failure { table, error }: Failure) -> Result<Duration> {
        let (tables, Started { parts, stop, attempts, .. }) = (&self.shared.tables, &self.batch);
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
        let blamed = Vec::from_iter(blamed().map(|part| (part.pieces.table, part.cursor.epoch)));
        if error.is_passing() {
            tracing::warn!(cause = ?error.to_string(), "changes could not be applied; trying again");
            metrics::counter!("freshgate_apply_retries_total").increment(1);
            let note = format!("applying is being retried: {error}");
            tables.set_note(blamed.iter().map(|(id, _)| *id), Some(&note));
        }
        recovery::recover(&self.shared, error, &blamed, *attempts).await
    }
}
