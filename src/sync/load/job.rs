//! One family's load: read its shape in the snapshot, make the target fit, replace the rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::error::SqlState;

use super::copy::{Copy, MIN_PAGES_PER_READER};
use super::snapshot::Snapshot;
use super::survey::{Step, survey};
use super::{Family, Member};
use crate::control::{self, Advance, Cursor};
use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, Session};
use crate::sync::apply::watchdog::Work;
use crate::sync::error::{Failure, SyncError};
use crate::sync::schema::target;
use crate::sync::schema::{Ddl, Shape};
use crate::sync::shared::{Claim, Shared};
use crate::sync::state::State;
use crate::sync::{ccd, history};

/// How often the locks for constraints are asked for, once the table is loaded and usable.
const CLOSING_ATTEMPTS: u32 = 1000;
/// How often a load is put off for a relative that is in its way, some 5 seconds in all.
const FAMILY_ATTEMPTS: u32 = 8;

struct Job<'a> {
    family: &'a Family,
    shared: &'a Shared,
    snapshot: &'a Snapshot,
    source: Session,
    ddl: Ddl<'a>,
    advance: Advance,
}

pub async fn run(
    family: Family,
    snapshot: Arc<Snapshot>,
    permit: Option<OwnedSemaphorePermit>,
) -> Result<(), SyncError> {
    let shared = Arc::clone(&family.shared);
    let (writer, pid) = match shared.open_writer("load").await {
        Ok(opened) => opened,
        Err(error) => return family.give_up(error.into()).await,
    };
    let loaded = load(&family, &snapshot, &writer, pid).await;
    drop((snapshot, permit));
    match loaded {
        Ok(()) => {
            if family.members[0].state == TableState::Loading {
                tracing::info!(tables = ?shared.names(family.ids()), "loaded");
            }
            // These only add constraints that the source enforces anyway.
            let closed = family
                .stop
                .run_until_cancelled(close(&family, shared.ddl(&writer, Some(CLOSING_ATTEMPTS))))
                .await;
            if let Some(Err(error)) = closed {
                tracing::warn!(tables = ?shared.names(family.ids()), cause = ?error.to_string(), "left constraints off the target");
            }
            Ok(())
        }
        Err(failure) => {
            drop(writer);
            family.give_up(failure).await
        }
    }
}

async fn load(
    family: &Family,
    snapshot: &Snapshot,
    writer: &Session,
    pid: i32,
) -> Result<(), Failure> {
    let shared = &*family.shared;
    let (source, advance) = (snapshot.open(shared).await?, Advance::prepare(writer).await?);
    let job = Job { family, shared, snapshot, source, ddl: shared.ddl(writer, None), advance };
    let watch = |stop| shared.watchlist.watch(pid, Work::Load(family.ids().collect(), stop));
    let watched = watch(Some(family.stop.clone()));
    let mut steps = job.unless_stopped(survey(family, &job.source)).await?;

    job.unless_stopped(job.reshape(&mut steps)).await?;
    job.commit(&steps, None).await?;
    shared.state().publish(family.ids());

    let attachments = job.unless_stopped(job.fill(&steps)).await?;
    drop(watched);
    let _watched = watch(None);
    job.unless_stopped(job.finish(&steps, &attachments)).await?;
    fail::fail_point!("load-before-commit");
    for step in steps.iter_mut().filter(|step| step.definition.history.is_some()) {
        Arc::make_mut(&mut step.definition)
            .history
            .iter_mut()
            .for_each(|history| history.is_begun = true);
    }
    job.commit(&steps, Some(snapshot.position)).await?;
    fail::fail_point!("load-after-commit");
    let state = &mut *shared.state();
    for Member { id, cursor, .. } in &family.members {
        state.loaded(*id, Cursor { position: snapshot.position, ..*cursor });
    }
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

    /// Makes the changes of structure that take only a moment, in a transaction of their own.
    async fn reshape(&self, steps: &mut [Step<'_>]) -> Result<(), Failure> {
        self.ddl.session.batch_execute("BEGIN").await?;
        // Children that have left must not get their former parent's changes.
        for step in steps.iter_mut() {
            step.reshaped.oid = step.member.target_oid;
            self.sort_children(step).await.map_err(Failure::of(step.member.id))?;
        }
        let mut concerns_family = false;
        for step in steps.iter_mut() {
            let (old, new) = (&*step.member.definition, &*step.definition);
            let reshape = async {
                self.shared.state().check_name(&new.target, Some(Lsn::MAX), &[step.member.id])?;
                target::provide_types(self.ddl, old, new).await?;
                let reshaped =
                    target::reshape(self.ddl, step.member.target_oid, (old, new), |_| None).await?;
                if !step.member.copy_data && !reshaped.rewriting.is_empty() {
                    let hint = "Alter the target table, or RELOAD TABLE to replace its rows.";
                    return Err(SyncError::refused(
                        SqlState::DATATYPE_MISMATCH,
                        "its columns differ from the source's",
                        hint,
                    ));
                }
                if !reshaped.converting_history.is_empty() {
                    self.shared.gate.outdate_snapshots([step.member.id], self.snapshot.position);
                    self.ddl.run_all(&reshaped.converting_history).await?;
                }
                Ok(reshaped)
            };
            let reshaped = reshape.await.map_err(|error| self.family_failure(error));
            step.reshaped = reshaped.map_err(Failure::of(step.member.id))?;
            concerns_family |= step.reshaped.touches_family || step.reshaped.needs_parent;
        }
        let (mut active, left) = (self.active_relatives(), self.left(steps));
        active.retain(|(id, _)| !left.contains(id));
        if active.is_empty() && steps.iter().any(|step| self.awaits_parent(step)) {
            return Err(SyncError::Later("its parent has to be loaded first".into()).into());
        }
        if concerns_family && !active.is_empty() {
            self.ddl.session.batch_execute("ROLLBACK").await?;
            self.shared
                .reload_or_fail(
                    &active,
                    "its columns have changed along with those of a table that is loading",
                )
                .await?;
            return Err(SyncError::Later(
                "a change to its columns has its whole family loaded".into(),
            )
            .into());
        }
        Ok(())
    }

    /// The children that the source has detached, with their descendants.
    fn left(&self, steps: &[Step<'_>]) -> Vec<TableId> {
        let registry = &self.shared.state().registry;
        let stays = |oid: &u32| {
            steps.iter().any(|step| step.definition.shape.children.iter().any(|c| c.oid == *oid))
        };
        let before = steps.iter().flat_map(|step| &step.member.definition.shape.children);
        let left = before.map(|child| child.oid).filter(|oid| !stays(oid));
        registry.with_descendants(left.filter_map(|oid| Some(registry.by_source(oid)?.0)))
    }

    /// Whether its columns depend on a former or present parent that another job loads, or that
    /// has only just detached it.
    fn awaits_parent(&self, step: &Step<'_>) -> bool {
        let tables = &self.shared.state().registry.tables;
        let is_parent =
            |shape: &Shape| shape.children.iter().any(|c| c.oid == step.member.source_oid);
        let is_early =
            tables.get(&step.member.id).is_some_and(|table| table.load.attempts < FAMILY_ATTEMPTS);
        let parent_loads = || {
            tables.iter().any(|(id, table)| {
                table.record.state == TableState::Loading
                    && is_parent(&table.record.definition.shape)
                    && self.family.ids().all(|member| member != *id)
            })
        };
        step.reshaped.needs_parent
            && (is_early && step.definition.shape.parents.is_empty() || parent_loads())
    }

    fn active_relatives(&self) -> Vec<Claim> {
        let registry = &self.shared.state().registry;
        let records = registry
            .family(self.family.members[0].id)
            .into_iter()
            .map(|id| (id, &registry.tables[&id].record));
        records
            .filter(|(id, record)| {
                record.state == TableState::Active && self.family.ids().all(|member| member != *id)
            })
            .map(|(id, record)| (id, record.cursor.epoch))
            .collect()
    }

    /// Replaces the rows, and returns the statements that attach each table's children.
    async fn fill(&self, steps: &[Step<'_>]) -> Result<Vec<Vec<String>>, Failure> {
        self.ddl.session.batch_execute("BEGIN").await?;
        // A change of type needs its table empty, and locks readers out until the load is done.
        let rewrites = steps.iter().any(|step| !step.reshaped.rewriting.is_empty());
        if rewrites {
            self.shared.gate.outdate_snapshots(self.family.ids(), self.snapshot.position);
            for step in steps.iter().filter(|step| step.copies()) {
                let truncate = format!("TRUNCATE ONLY {}", step.definition.target.sql());
                self.ddl.run(&truncate).await.map_err(Failure::of(step.member.id))?;
            }
            for step in steps {
                let rewritten = self.ddl.run_all(&step.reshaped.rewriting).await;
                rewritten.map_err(target::name_dependents).map_err(Failure::of(step.member.id))?;
            }
        }
        let mut attachments = Vec::new();
        for step in steps {
            attachments.push(self.sort_children(step).await.map_err(Failure::of(step.member.id))?);
        }
        for step in steps.iter().filter(|step| step.copies()) {
            self.copy(step, rewrites).await.map_err(Failure::of(step.member.id))?;
        }
        for Step { definition, member, .. } in steps {
            let Some(history) = &definition.history else { continue };
            let recorded = ccd::copy::record_load(
                &self.source,
                self.ddl.session,
                &definition.shape,
                history,
                self.snapshot.position,
            );
            recorded.await.map_err(Failure::of(member.id))?;
        }
        self.source.batch_execute("ROLLBACK").await?;
        Ok(attachments)
    }

    async fn copy(&self, step: &Step<'_>, truncated: bool) -> Result<(), SyncError> {
        let (definition, target) = (&*step.definition, self.ddl.session);
        if !truncated {
            target.batch_execute(&format!("DELETE FROM ONLY {}", definition.target.sql())).await?;
        }
        let rows = self
            .shared
            .state()
            .registry
            .tables
            .get(&step.member.id)
            .map(|table| Arc::clone(&table.load.rows));
        let rows = rows.unwrap_or_default();
        rows.store(0, Relaxed);
        let (shared, snapshot, source) = (self.shared, self.snapshot, &self.source);
        Copy {
            shared,
            snapshot,
            source,
            target,
            definition,
            pages: step.pages,
            truncated,
            rows: &rows,
        }
        .run()
        .await?;
        metrics::counter!("freshgate_loaded_rows_total").increment(rows.load(Relaxed));
        Ok(())
    }

    /// Indexes and attaches the tables. Children go first, so that a parent's index finds theirs.
    async fn finish(&self, steps: &[Step<'_>], attachments: &[Vec<String>]) -> Result<(), Failure> {
        for step in steps.iter().rev() {
            self.index(step)
                .await
                .map_err(|error| self.family_failure(error))
                .map_err(Failure::of(step.member.id))?;
        }
        for (step, statements) in steps.iter().zip(attachments).rev() {
            let attached = self.ddl.run_all(statements).await;
            attached
                .map_err(|error| self.family_failure(error.into()))
                .map_err(Failure::of(step.member.id))?;
        }
        Ok(())
    }

    async fn index(&self, step: &Step<'_>) -> Result<(), SyncError> {
        let (definition, shape) = (&*step.definition, &step.definition.shape);
        // To be attached, a child needs its parent's constraints, so these cannot wait.
        let is_related = !shape.parents.is_empty() || !shape.children.is_empty();
        if is_related {
            self.ddl.run_all(&step.reshaped.closing).await?;
        }
        target::provide_indexes(self.ddl, step.reshaped.oid, definition, !is_related).await?;
        if step.pages >= MIN_PAGES_PER_READER {
            self.ddl.run(&format!("ANALYZE (SKIP_LOCKED) {}", definition.target.sql())).await?;
        }
        Ok(())
    }

    /// Relatives outside this load are at other positions, so their rows, columns or indexes may
    /// clash for a while.
    fn family_failure(&self, error: SyncError) -> SyncError {
        let (first, registry) = (&self.family.members[0], &self.shared.state().registry);
        let attempts = registry.tables.get(&first.id).map_or(0, |table| table.load.attempts);
        let has_kin = !first.definition.shape.children.is_empty()
            || registry.tables.values().any(|table| {
                table.record.definition.shape.children.iter().any(|c| c.oid == first.source_oid)
            });
        if error.is_rejection()
            && attempts < FAMILY_ATTEMPTS
            && (has_kin || self.family.members.len() > 1)
        {
            SyncError::Later(error.to_string())
        } else {
            error
        }
    }

    async fn sort_children(&self, step: &Step<'_>) -> Result<Vec<String>, SyncError> {
        let (mut wanted, ours) = (Vec::new(), &self.shared.gate);
        for child in &step.definition.shape.children {
            let registry = &self.shared.state().registry;
            let (_, table) = registry
                .by_source(child.oid)
                .ok_or_else(|| SyncError::Later("it has a new partition".into()))?;
            wanted.push((
                table.record.target_oid,
                table.record.definition.target.clone(),
                child.bound.clone(),
            ));
        }
        let nameless = crate::pg::TableName::new("", "");
        target::sort_children(self.ddl, step.reshaped.oid, &wanted, |oid| {
            ours.table_at(oid, &nameless).is_some()
        })
        .await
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
            history::record(
                session,
                step.member.id,
                &step.definition,
                self.snapshot.position,
                None,
            )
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
        let is_quiet = |state: &State| {
            !state.registry.may_apply(id) || !state.backlog.has_ddl_below(id, Lsn::MAX)
        };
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
