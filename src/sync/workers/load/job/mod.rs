//! One family's load: read its shape in the snapshot, make the target fit, replace the rows.

mod rebuild;
mod reshape;
mod rows;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;

use super::family::Family;
use super::sessions::{LoadWriter, Sessions};
use super::survey::{self, Step};
use crate::control::{self, Advance};
use crate::freshness::TableState;
use crate::pg::{Lsn, Session};
use crate::sync::model::{Failure, Result, SyncError};
use crate::sync::objects;
use crate::sync::shared::{Shared, Work};
use crate::sync::source::Spelling;
use crate::sync::source::snapshot::Snapshot;
use crate::sync::tables::{Redefinition, View};
use crate::sync::target::{Ddl, citus, structure, versions};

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

#[tracing::instrument(name = "load", skip_all, fields(table = ?family.first().shape().name.to_string()))]
pub async fn run(
    family: Family,
    snapshot: Arc<Snapshot>,
    sessions: Arc<Sessions>,
    permit: Option<OwnedSemaphorePermit>,
) -> Result<()> {
    let (shared, began) = (Arc::clone(&family.shared), Instant::now());
    let writer = match sessions.writer(&shared).await {
        Ok(opened) => opened,
        Err(error) => return family.give_up(error.into()).await,
    };
    let loaded = load(&family, &snapshot, &sessions, &writer).await;
    let spares = Arc::downgrade(&sessions);
    drop((snapshot, sessions));
    if let Err(failure) = loaded {
        drop((writer, permit));
        return family.give_up(failure).await;
    }
    metrics::histogram!("freshgate_load_seconds").record(began.elapsed());
    if family.first().is_loading() {
        tracing::info!(tables = ?family.names(), "loaded");
    }
    let _place = family.claim.stop.run_until_cancelled(shared.closings.acquire()).await;
    drop(permit);
    // These only add constraints that the source enforces anyway.
    let closing = close(&family, shared.ddl(&writer.session, Some(CLOSING_ATTEMPTS)));
    match (family.claim.stop.run_until_cancelled(closing).await, spares.upgrade()) {
        (Some(Ok(())), Some(sessions)) => sessions.keep_writer(&shared, writer),
        (Some(Err(error)), _) => {
            tracing::warn!(tables = ?family.names(), cause = ?error.to_string(), "left constraints off the target");
        }
        _ => {}
    }
    Ok(())
}

async fn load(
    family: &Family,
    snapshot: &Snapshot,
    sessions: &Sessions,
    writer: &LoadWriter,
) -> Result<(), Failure> {
    let (shared, LoadWriter { session, pid, advance }) = (&*family.shared, writer);
    let readers = sessions.readers(shared).await?;
    snapshot.show_to(&readers.source).await?;
    let tables = || family.claim.members.iter().map(|it| &it.table);
    let way = shared.way(tables().map(|table| table.target_oid));
    let ddl = Ddl { way: way.as_ref(), ..shared.ddl(session, None) };
    let rebuilds = tables().any(|it| it.load.rebuilds) && tables().all(|it| it.copy_data);
    let job = Job { family, shared, snapshot, source: &readers.source, ddl, advance, rebuilds };
    let watch = |stop| shared.watchlist.watch(*pid, Work::Load(family.claim.ids().collect(), stop));
    let watched = watch(Some(family.claim.stop.clone()));
    let mut steps = job.unless_stopped(survey::survey(family, snapshot, &readers)).await?;
    let types =
        steps.iter().flat_map(|step| &step.definition.shape.types).map(|used| used.oid).collect();
    let spelling = Spelling::read(&readers.source, types).await?;

    let is_atomic =
        rebuilds || steps.iter().any(Step::may_be_gathered) || job.changes_identity(&steps).await?;

    // First what takes only a moment. A new enum label has to be committed before it is used.
    session.batch_execute("BEGIN").await?;
    let prepared = async {
        job.provide_types(&steps).await?;
        if is_atomic { Ok(control::mark(session).await?) } else { job.reshape(&mut steps).await }
    };
    let prepared = job.unless_stopped(prepared).await;
    // A type that has changed is also the likely cause of a failure.
    spelling.check(&readers.present).await?;
    job.or_escalate(prepared).await?;
    if is_atomic {
        job.commit_with_objects(&[], false).await?;
    } else {
        let committed = job.commit(&steps, None, false).await?;
        shared.tables.loads().reshaped(&family.claim, committed);
    }

    session.batch_execute("BEGIN").await?;
    let emptied = async {
        if is_atomic {
            job.reshape(&mut steps).await?;
        }
        job.rewrite(&mut steps).await
    };
    let (truncated, attachments) = job.or_escalate(job.unless_stopped(emptied).await).await?;
    let filled = job.unless_stopped(job.fill(&steps, truncated)).await;
    spelling.check(&readers.present).await?;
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
    let committed = job.commit(&steps, Some(family.position), is_atomic).await?;
    fail::fail_point!("load-after-commit");
    sessions.keep_readers(shared, readers);
    shared.tables.loads().committed(&family.claim, committed, family.position);
    Ok(())
}

impl Job<'_> {
    /// COMMITs are kept out of this, since their outcome has to be known.
    async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let outcome = self.family.claim.stop.run_until_cancelled(work).await;
        outcome.unwrap_or(Err(SyncError::Superseded.into()))
    }

    async fn or_escalate<T>(&self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        match outcome {
            Ok(value) => Ok(value),
            Err(failure) => Err(self.escalate(failure).await),
        }
    }

    /// Stores the definitions and commits, if no table has started over meanwhile.
    async fn commit(
        &self,
        steps: &[Step<'_>],
        loaded_at: Option<Lsn>,
        is_atomic: bool,
    ) -> Result<Vec<Redefinition>, Failure> {
        let (session, mut redefined) = (self.ddl.session, Vec::new());
        let tables = steps.iter().map(|step| step.table);
        let moves = tables.map(|it| (it.id, it.cursor, loaded_at.unwrap_or(it.cursor.position)));
        if !self.advance.run(session, &Vec::from_iter(moves)).await? {
            return Err(SyncError::Superseded.into());
        }
        self.shared.forbid_reactions(session, &Vec::from_iter(self.family.claim.ids())).await?;
        for Step { table, definition, reshaped, .. } in steps {
            let (id, target_oid) = (table.id, reshaped.oid);
            let state = loaded_at.map_or(table.life.stored(), |_| TableState::Active);
            control::save_table(session, id, state, target_oid, definition).await?;
            versions::record(session, id, definition, self.family.position, None).await?;
            redefined.push(Redefinition { id, target_oid, definition: Arc::clone(definition) });
        }
        self.commit_with_objects(&redefined, is_atomic).await?;
        Ok(redefined)
    }

    /// Commits, with the views that had to be dropped made again. Tables that `may_be_others` now, as
    /// after a change of names, get their access rules too.
    async fn commit_with_objects(
        &self,
        redefined: &[Redefinition],
        may_be_others: bool,
    ) -> Result<()> {
        let objects = objects::pass_within(self.shared, self.ddl, redefined, may_be_others).await?;
        citus::commit(self.ddl.session).await?;
        objects.into_iter().for_each(|objects| _ = objects.committed(self.shared));
        Ok(())
    }
}

/// Adds the constraints whose locks readers would have waited behind. The tables are Active by now,
/// so each attempt counts only if no DDL of the source has come between.
async fn close(family: &Family, ddl: Ddl<'_>) -> Result<()> {
    for id in family.claim.ids() {
        let is_quiet = |view: View<'_>| !view.registry.may_apply(id) || !view.backlog.has_ddl(id);
        let settled = |view: View<'_>| {
            let table = view.registry.tables.get(&id).filter(|_| is_quiet(view))?;
            Some((table.target_oid, Arc::clone(&table.definition)))
        };
        loop {
            family.shared.tables.until(is_quiet).await;
            let Some((oid, definition)) = family.shared.tables.read(settled) else { break };
            ddl.session.batch_execute("BEGIN").await?;
            control::mark(ddl.session).await?;
            let closed = structure::constrain(ddl, oid, &definition).await;
            if family.shared.tables.read(settled).is_some_and(|(_, now)| now == definition) {
                closed?;
                citus::commit(ddl.session).await?;
                break;
            }
            ddl.session.batch_execute("ROLLBACK").await?;
        }
    }
    Ok(())
}
