//! One family's load: read its shape in the snapshot, make the target fit, replace the rows.

mod rebuild;
mod rows;
mod structure;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;

use super::sessions::Writer;
use super::snapshot::Snapshot;
use super::spelling::Spelling;
use super::survey::{Step, survey};
use super::{Family, Member};
use crate::control::{self, Advance, Cursor};
use crate::freshness::TableState;
use crate::pg::{Lsn, Session};
use crate::sync::apply::watchdog::Work;
use crate::sync::error::{Failure, SyncError};
use crate::sync::history;
use crate::sync::schema::Ddl;
use crate::sync::schema::target;
use crate::sync::shared::Shared;
use crate::sync::state::State;

/// How often the locks for constraints are asked for, once the table is loaded and usable.
const CLOSING_ATTEMPTS: u32 = 1000;

struct Job<'a> {
    family: &'a Family,
    shared: &'a Shared,
    snapshot: &'a Snapshot,
    source: &'a Session,
    ddl: Ddl<'a>,
    advance: &'a Advance,
    rebuilds: bool,
}

pub async fn run(
    family: Family,
    snapshot: Arc<Snapshot>,
    permit: Option<OwnedSemaphorePermit>,
) -> Result<(), SyncError> {
    let (shared, began) = (Arc::clone(&family.shared), Instant::now());
    let writer = match snapshot.spares.writer(&shared).await {
        Ok(opened) => opened,
        Err(error) => return family.give_up(error.into()).await,
    };
    let loaded = load(&family, &snapshot, &writer).await;
    let shared_snapshot = Arc::downgrade(&snapshot);
    drop(snapshot);
    match loaded {
        Ok(()) => {
            metrics::histogram!("freshgate_load_seconds").record(began.elapsed());
            if family.members[0].state == TableState::Loading {
                tracing::info!(tables = ?shared.names(family.ids()), "loaded");
            }
            let _place = family.stop.run_until_cancelled(shared.closings.acquire()).await;
            drop(permit);
            // These only add constraints that the source enforces anyway.
            let closed = family
                .stop
                .run_until_cancelled(close(
                    &family,
                    shared.ddl(&writer.session, Some(CLOSING_ATTEMPTS)),
                ))
                .await;
            match (closed, shared_snapshot.upgrade()) {
                (Some(Ok(())), Some(snapshot)) => snapshot.spares.keep_writer(&shared, writer),
                (Some(Err(error)), _) => {
                    tracing::warn!(tables = ?shared.names(family.ids()), cause = ?error.to_string(), "left constraints off the target");
                }
                _ => {}
            }
            Ok(())
        }
        Err(failure) => {
            drop((writer, permit));
            family.give_up(failure).await
        }
    }
}

async fn load(family: &Family, snapshot: &Snapshot, writer: &Writer) -> Result<(), Failure> {
    let (shared, Writer { session, pid, advance }) = (&*family.shared, writer);
    let readers = snapshot.spares.readers(shared).await?;
    snapshot.show_to(&readers.source).await?;
    let ddl = shared.ddl(session, None);
    let rebuilds = |id| shared.state().registry.tables.get(&id).is_some_and(|it| it.load.rebuilds);
    let rebuilds = family.ids().any(rebuilds) && family.members.iter().all(|it| it.copy_data);
    let job = Job { family, shared, snapshot, source: &readers.source, ddl, advance, rebuilds };
    let watch = |stop| shared.watchlist.watch(*pid, Work::Load(family.ids().collect(), stop));
    let watched = watch(Some(family.stop.clone()));
    let mut steps = job.unless_stopped(survey(family, snapshot, &readers)).await?;
    let spelling = Spelling::read(&steps, &readers).await?;

    let is_atomic = rebuilds || job.changes_identity(&steps).await?;

    // First what takes only a moment. A new enum label has to be committed before it is used.
    session.batch_execute("BEGIN").await?;
    let prepared = async {
        job.provide_types(&steps).await?;
        if is_atomic { Ok(control::mark(session).await?) } else { job.reshape(&mut steps).await }
    };
    let prepared = job.unless_stopped(prepared).await;
    // A type that has changed is also the likely cause of a failure.
    spelling.check(&readers).await?;
    job.or_escalate(prepared).await?;
    if is_atomic {
        session.batch_execute("COMMIT").await?;
    } else {
        job.commit(&steps, None).await?;
        shared.state().publish(family.ids());
    }

    session.batch_execute("BEGIN").await?;
    let emptied = async {
        if is_atomic {
            job.reshape(&mut steps).await?;
        }
        job.rewrite(&steps).await
    };
    let (truncated, attachments) = job.or_escalate(job.unless_stopped(emptied).await).await?;
    let filled = job.unless_stopped(job.fill(&steps, truncated)).await;
    spelling.check(&readers).await?;
    filled?;
    drop(watched);
    let _watched = watch(None);
    job.or_escalate(job.unless_stopped(job.finish(&steps, &attachments)).await).await?;
    fail::fail_point!("load-before-commit");
    for step in steps.iter_mut().filter(|step| step.definition.history.is_some()) {
        Arc::make_mut(&mut step.definition)
            .history
            .iter_mut()
            .for_each(|history| history.is_begun = true);
    }
    job.commit(&steps, Some(family.position)).await?;
    fail::fail_point!("load-after-commit");
    snapshot.spares.keep_readers(shared, readers);
    let state = &mut *shared.state();
    for Member { id, cursor, .. } in &family.members {
        state.loaded(*id, Cursor { position: family.position, ..*cursor });
    }
    // One of them may have become fit, or have been added, since the snapshot.
    let skipped = steps.iter().flat_map(|step| {
        let (parent, children) = (&step.definition.shape.name, &step.definition.skipped_children);
        children.iter().map(|child| (*child, vec![parent.clone()]))
    });
    state.arrivals.announce(skipped.collect(), family.position);
    state.publish(family.ids());
    Ok(())
}

impl Job<'_> {
    /// COMMITs are kept out of this, since their outcome has to be known.
    async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.family
            .stop
            .run_until_cancelled(work)
            .await
            .unwrap_or(Err(SyncError::Superseded.into()))
    }

    async fn or_escalate<T>(&self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        match outcome {
            Ok(value) => Ok(value),
            Err(failure) => Err(self.escalate(failure).await),
        }
    }

    /// Stores the definitions and commits, if no table has started over meanwhile.
    async fn commit(&self, steps: &[Step<'_>], loaded_at: Option<Lsn>) -> Result<(), SyncError> {
        let session = self.ddl.session;
        let moves: Vec<_> = self
            .family
            .members
            .iter()
            .map(|member| (member.id, member.cursor, loaded_at.unwrap_or(member.cursor.position)))
            .collect();
        if !self.advance.run(session, &moves).await? {
            return Err(SyncError::Superseded);
        }
        for step in steps {
            let state = loaded_at.map_or(step.member.state, |_| TableState::Active);
            control::save_table(
                session,
                step.member.id,
                state,
                step.reshaped.oid,
                &step.definition,
            )
            .await?;
            history::record(session, step.member.id, &step.definition, self.family.position, None)
                .await?;
        }
        session.batch_execute("COMMIT").await?;
        let state = &mut *self.shared.state();
        steps.iter().for_each(|step| {
            state.redefined(step.member.id, step.reshaped.oid, Arc::clone(&step.definition))
        });
        Ok(())
    }
}

/// Adds the constraints whose locks readers would have waited behind. The tables are Active by now,
/// so each attempt counts only if no DDL of the source has come between.
async fn close(family: &Family, ddl: Ddl<'_>) -> Result<(), SyncError> {
    for id in family.ids() {
        let is_quiet = |state: &State| !state.registry.may_apply(id) || !state.backlog.has_ddl(id);
        let settled = |state: &State| {
            let table = state.registry.tables.get(&id);
            let table = table.filter(|_| is_quiet(state))?;
            Some((table.record.target_oid, table.definition()))
        };
        loop {
            family.shared.until(is_quiet).await;
            let Some((oid, definition)) = settled(&family.shared.state()) else { break };
            ddl.session.batch_execute("BEGIN").await?;
            control::mark(ddl.session).await?;
            let closed = target::constrain(ddl, oid, &definition).await;
            if settled(&family.shared.state()).is_some_and(|(_, now)| now == definition) {
                closed?;
                ddl.session.batch_execute("COMMIT").await?;
                break;
            }
            ddl.session.batch_execute("ROLLBACK").await?;
        }
    }
    Ok(())
}
