//! Applies the backlog to the target, in lanes that do not hold each other up.
//!
//! A batch lands exactly once: its transaction starts by moving its tables' cursors from where we
//! believe they are, and any doubt about a COMMIT ends the run, so that the cursors are read back.
//! A hold is lifted only after the COMMIT has been answered.

mod arrays;
pub mod backlog;
mod bulk;
mod columns;
mod follow;
mod history_statements;
mod journal;
mod lane;
mod merge;
mod new_types;
mod pipeline;
mod prepared;
mod request;
mod statements;
pub mod watchdog;
mod writer;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Histogram};
use tokio::task::JoinSet;
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;

use backlog::BatchId;
use lane::{Assignment, Lane};
use watchdog::Work;
use writer::Writer;

use super::admission::make_way;
use super::commands::forget_dropped;
use super::error::{Failure, Remedy, SyncError};
use super::schema::references;
use super::shared::{Shared, backoff};
use super::state::State;

struct Job {
    shared: Arc<Shared>,
    batch: BatchId,
    attempts: u32,
    assignments: Vec<Assignment>,
    stop: CancellationToken,
    meters: Meters,
}

#[derive(Clone)]
struct Meters {
    rows: Counter,
    seconds: Histogram,
}

/// Hands ready batches to lanes until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let meters = Meters {
        rows: metrics::counter!("freshgate_applied_rows_total"),
        seconds: metrics::histogram!("freshgate_apply_seconds"),
    };
    let ready = Arc::clone(&shared.state().batch_ready);
    let (mut idle, mut busy, mut pauses) = (Vec::<Lane>::new(), JoinSet::new(), JoinSet::new());
    loop {
        while busy.len() < shared.settings.max_lanes.get()
            && let Some(job) = Job::next(&shared, &meters)
        {
            idle.retain(|lane| !lane.is_closed());
            busy.spawn(job.run(idle.pop()));
        }
        tokio::select! {
            () = ready.notified() => {}
            Some(_) = pauses.join_next() => {}
            Some(ended) = busy.join_next() => match ended.map_err(std::io::Error::other)?? {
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
    fn next(shared: &Arc<Shared>, meters: &Meters) -> Option<Self> {
        let State { backlog, registry, two_way, .. } = &mut *shared.state();
        let (batch, queued, stop) =
            backlog.start_next(|id, commit| registry.may_apply_at(id, commit))?;
        let assignments = queued.tables.iter_mut().map(|(id, queued)| {
            let table = &registry.tables[id];
            let cursor = table.record.cursor;
            let writer = Writer::new(
                *id,
                table.definition(),
                queued.part.entries(cursor.position, table.record.definition.loaded.clone()),
                registry.sets[&table.record.set].local_only || two_way.contains(id),
            );
            Assignment {
                writer,
                cursor,
                end: queued.end.max(cursor.position),
                careful: table.careful,
                target_oid: table.record.target_oid,
                is_being_cast: false,
                is_redefined: false,
            }
        });
        let assignments = assignments.collect();
        let (shared, meters) = (Arc::clone(shared), meters.clone());
        Some(Self { shared, batch, attempts: queued.attempts, assignments, stop, meters })
    }

    async fn run(mut self, lane: Option<Lane>) -> Result<Ended, SyncError> {
        let (stop, began) = (self.stop.clone(), Instant::now());
        // Only the writing can be stopped. Once COMMIT is sent, its outcome has to be known.
        let pause = match stop.run_until_cancelled(self.write(lane)).await {
            None => Duration::ZERO,
            Some(Err(failure)) => self.handle(failure).await?,
            Some(Ok(lane)) => match lane.commit().await {
                Err(failure) => self.handle(failure).await?,
                Ok(()) => {
                    self.publish();
                    self.meters.seconds.record(began.elapsed());
                    self.meters
                        .rows
                        .increment(self.assignments.iter().map(|a| a.writer.rows).sum());
                    return Ok(Ended::Applied(Box::new(lane)));
                }
            },
        };
        self.assignments.clear();
        let due = self.shared.state().put_back(self.batch, Instant::now() + pause);
        Ok(Ended::PutBack(due))
    }

    async fn write(&mut self, lane: Option<Lane>) -> Result<Lane, Failure> {
        let mut lane = match lane {
            Some(lane) => lane,
            None => Lane::open(&self.shared)
                .await
                .map_err(|error| SyncError::Later(error.to_string()))?,
        };
        let _watched = self.shared.watchlist.watch(lane.pid, Work::Batch(self.batch));
        lane.write(&self.shared, &mut self.assignments).await?;
        Ok(lane)
    }

    fn publish(&self) {
        let state = &mut *self.shared.state();
        for Assignment { writer, target_oid, .. } in
            self.assignments.iter().filter(|a| a.is_redefined)
        {
            state.redefined(writer.table, *target_oid, Arc::clone(&writer.definition));
            state.publish([writer.table]);
        }
        state.applied(self.batch);
    }

    /// Acts on a failure, and returns how long the batch, or what is left of it, should pause.
    async fn handle(&self, Failure { table, error }: Failure) -> Result<Duration, SyncError> {
        if self.stop.is_cancelled() && matches!(error, SyncError::Superseded) {
            return Ok(Duration::ZERO);
        }
        let blamed =
            self.assignments.iter().filter(|a| table.is_none_or(|id| id == a.writer.table));
        let was_careful = blamed.clone().all(|assignment| assignment.careful);
        // Another table's lane may have altered a type whose old spelling these changes still use.
        let shapes = || blamed.clone().map(|a| &a.writer.definition.shape);
        let has_members = shapes().flat_map(|s| &s.types).any(|t| matches!(t.kind, 'e' | 'c'));
        let error = match error.code() {
            Some(&SqlState::INVALID_TEXT_REPRESENTATION) if has_members => {
                SyncError::NeedsLoad(error.to_string())
            }
            Some(code) if shapes().any(|shape| references::may_lack_name(shape, code)) => {
                SyncError::NeedsLoad(error.to_string())
            }
            _ if error.is_out_of_bounds() => follow::out_of_bounds(&self.shared, table, &error),
            _ => error,
        };
        let blamed: Vec<_> = blamed.map(|a| (a.writer.table, a.cursor.epoch)).collect();
        match error.remedy() {
            Remedy::Restart => return Err(error),
            Remedy::Retry => {
                tracing::warn!(cause = ?error.to_string(), "changes could not be applied; trying again");
                metrics::counter!("freshgate_apply_retries_total").increment(1);
                let ids = blamed.iter().map(|(id, _)| *id);
                self.shared
                    .state()
                    .set_note(ids, Some(&format!("applying is being retried: {error}")));
                if let (SyncError::NameInUse(name, owner), [table]) = (&error, &blamed[..]) {
                    return make_way(&self.shared, *table, (name, *owner), self.attempts).await;
                }
                return Ok(backoff(self.attempts));
            }
            Remedy::RetryCarefully if !was_careful => {
                let registry = &mut self.shared.state().registry;
                for (id, _) in &blamed {
                    registry.tables.entry(*id).and_modify(|table| table.careful = true);
                }
            }
            Remedy::Reload => self.shared.reload_or_fail(&blamed, &error.to_string()).await?,
            Remedy::Regroup => self.shared.regroup(&blamed).await?,
            Remedy::Forget => return forget_dropped(&self.shared, &blamed).await,
            Remedy::RetryCarefully | Remedy::GiveUp => {
                self.shared.fail(&blamed, &error.to_string()).await?
            }
        }
        Ok(Duration::ZERO)
    }
}
