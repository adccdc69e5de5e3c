//! One family's load: read its shape in the snapshot, make the target fit, replace the rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::error::SqlState;

use super::copy::{Copy, MIN_PAGES_PER_READER};
use super::snapshot::Snapshot;
use super::{Family, Member};
use crate::control::{self, Advance, Cursor};
use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, Session};
use crate::sync::apply::watchdog::Work;
use crate::sync::error::{Failure, SyncError};
use crate::sync::schema::target::{self, Reshaped};
use crate::sync::schema::{Ddl, Definition, Kind, Shape};
use crate::sync::shared::{Reset, Shared};
use crate::sync::source::{DATABASE, candidates};

/// How often the locks for constraints are asked for, once the table is loaded and usable.
const CLOSING_ATTEMPTS: u32 = 1000;

/// A member, with what the snapshot says of it.
struct Step<'a> {
    member: &'a Member,
    definition: Arc<Definition>,
    pages: u64,
    reshaped: Reshaped,
}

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
    permit: OwnedSemaphorePermit,
) -> Result<(), SyncError> {
    let shared = Arc::clone(&family.shared);
    let (writer, pid) = match shared.open_writer("load").await {
        Ok(opened) => opened,
        Err(error) => return family.give_up(error.into()).await,
    };
    let watched = shared.watchlist.watch(pid, Work::Load(family.ids().collect()));
    let loaded = load(&family, &snapshot, &writer).await;
    drop((watched, snapshot, permit));
    match loaded {
        Ok(leftovers) => {
            tracing::info!(tables = ?shared.names(family.ids()), "loaded");
            // These only add constraints that the source enforces anyway.
            let closed = family
                .stop
                .run_until_cancelled(close(shared.ddl(&writer, Some(CLOSING_ATTEMPTS)), leftovers))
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

/// What is left to do for a table that needs a lock which readers would wait behind.
type Leftover = (Arc<Definition>, Reshaped);

async fn load(
    family: &Family,
    snapshot: &Snapshot,
    writer: &Session,
) -> Result<Vec<Leftover>, Failure> {
    let shared = &*family.shared;
    let (source, advance) = (snapshot.open(shared).await?, Advance::prepare(writer).await?);
    let job = Job { family, shared, snapshot, source, ddl: shared.ddl(writer, None), advance };
    let mut steps = job.unless_stopped(job.survey()).await?;

    job.unless_stopped(job.reshape(&mut steps)).await?;
    job.commit(&steps, TableState::Loading, Lsn::ZERO).await?;
    shared.state().publish(family.ids());

    job.unless_stopped(job.fill(&steps)).await?;
    fail::fail_point!("load-before-commit");
    job.commit(&steps, TableState::Active, snapshot.position).await?;
    fail::fail_point!("load-after-commit");
    let state = &mut *shared.state();
    for Member { id, cursor, .. } in &family.members {
        state.loaded(*id, Cursor { position: snapshot.position, ..*cursor });
    }
    state.publish(family.ids());
    Ok(steps.into_iter().map(|step| (step.definition, step.reshaped)).collect())
}

impl<'a> Job<'a> {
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

    async fn survey(&self) -> Result<Vec<Step<'a>>, Failure> {
        let (present, mut steps) = (self.shared.connect_source("survey").await?, Vec::new());
        present
            .batch_execute(&format!("SET lock_timeout = {}", self.ddl.lock_timeout_milliseconds))
            .await?;
        for member in &self.family.members {
            steps.push(self.survey_one(member, &present).await.map_err(Failure::of(member.id))?);
        }
        Ok(steps)
    }

    /// COPY goes by the present catalog, so the table must be as it was in the snapshot.
    async fn survey_one(
        &self,
        member: &'a Member,
        present: &Session,
    ) -> Result<Step<'a>, SyncError> {
        let changed = || SyncError::Later("it was altered on the source as its load began".into());
        let (name, oid) = (self.shared.source_name(), member.source_oid);
        let known = Shape::read_all(present, &[oid]).await?.remove(&oid).ok_or_else(changed)?;
        let lock = format!("LOCK TABLE ONLY {} IN ACCESS SHARE MODE", known.name.sql());
        if known.kind == Kind::Table {
            self.source.batch_execute(&lock).await.map_err(|error| match error.code() {
                Some(&SqlState::UNDEFINED_TABLE) => changed(),
                _ => error.into(),
            })?;
        }
        // A rewritten table looks empty to an older snapshot.
        let facts = format!(
            "SELECT relfilenode = coalesce(pg_relation_filenode(oid), 0),
                coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int8, {DATABASE}
            FROM pg_class WHERE oid = $1"
        );
        let facts = self
            .source
            .query_opt(&facts, &[&oid])
            .await?
            .filter(|row| row.get(0))
            .ok_or_else(changed)?;
        let candidate = candidates::read(&self.source, &name, &[oid], true)
            .await?
            .remove(&oid)
            .ok_or_else(changed)?;
        let declared_key = member.definition.declared_key_in(&candidate.shape);
        let plan = candidate.plan(&name, declared_key.as_deref())?;
        if !plan.statements.is_empty()
            || Shape::read_all(present, &[oid]).await?.get(&oid) != Some(&candidate.shape)
        {
            return Err(changed());
        }
        let definition = Definition {
            target: member.definition.target_for(&candidate.shape),
            target_is_chosen: member.definition.target_is_chosen,
            membership: candidate.member.map(|member| member.oid),
            shape: candidate.shape,
            database: facts.get(2),
            key: plan.key,
            declared_key,
        };
        let pages = facts.get::<_, i64>(1).unsigned_abs();
        Ok(Step { member, definition: Arc::new(definition), pages, reshaped: Reshaped::default() })
    }

    /// Makes the changes of structure that take only a moment, in a transaction of their own.
    async fn reshape(&self, steps: &mut [Step<'_>]) -> Result<(), Failure> {
        self.ddl.session.batch_execute("BEGIN").await?;
        let mut concerns_family = false;
        for step in steps.iter_mut() {
            let (old, new) = (&*step.member.definition, &*step.definition);
            let reshape = async {
                target::provide_types(self.ddl, &old.shape, &new.shape).await?;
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
                Ok(reshaped)
            };
            step.reshaped = reshape.await.map_err(Failure::of(step.member.id))?;
            concerns_family |= step.reshaped.touches_family || step.reshaped.needs_parent;
        }
        let active = self.active_relatives();
        if concerns_family && !active.is_empty() {
            self.ddl.session.batch_execute("ROLLBACK").await?;
            self.shared.reset(&active, Reset::Load { must_copy: true }).await?;
            return Err(SyncError::Later(
                "a change to its columns has its whole family loaded".into(),
            )
            .into());
        }
        Ok(())
    }

    fn active_relatives(&self) -> Vec<TableId> {
        let registry = &self.shared.state().registry;
        let mut relatives = registry.family(self.family.members[0].id);
        relatives.retain(|id| registry.tables[id].record.state == TableState::Active);
        relatives
    }

    async fn fill(&self, steps: &[Step<'_>]) -> Result<(), Failure> {
        self.ddl.session.batch_execute("BEGIN").await?;
        // A change of type needs its table empty, and locks readers out until the load is done.
        let rewrites = steps.iter().any(|step| !step.reshaped.rewriting.is_empty());
        if rewrites {
            self.shared.gate.outdate_snapshots(self.family.ids());
            for step in steps {
                self.empty(step, "TRUNCATE").await.map_err(Failure::of(step.member.id))?;
            }
            for step in steps {
                let rewritten = self.ddl.run_all(&step.reshaped.rewriting).await;
                rewritten.map_err(target::name_dependents).map_err(Failure::of(step.member.id))?;
            }
        }
        let mut attachments = Vec::new();
        for step in steps {
            let statements = self.sort_children(step).await.map_err(Failure::of(step.member.id))?;
            attachments.push((step.member.id, statements));
        }
        // Children first, so that a parent's index finds theirs.
        for step in steps.iter().rev() {
            self.fill_one(step, rewrites).await.map_err(Failure::of(step.member.id))?;
        }
        for (id, statements) in attachments.iter().rev() {
            // Siblings that are further along may differ for a moment.
            let attached = self.ddl.run_all(statements).await;
            attached
                .map_err(|error| self.attach_failure(error.into()))
                .map_err(Failure::of(*id))?;
        }
        Ok(())
    }

    fn attach_failure(&self, error: SyncError) -> SyncError {
        let id = self.family.members[0].id;
        let attempts =
            self.shared.state().registry.tables.get(&id).map_or(0, |table| table.load.attempts);
        if attempts < 8 && !self.active_relatives().is_empty() {
            SyncError::Later(error.to_string())
        } else {
            error
        }
    }

    async fn empty(&self, step: &Step<'_>, command: &str) -> Result<(), SyncError> {
        if step.member.copy_data && step.definition.shape.kind == Kind::Table {
            let statement = format!("{command} ONLY {}", step.definition.target.sql());
            match command {
                "TRUNCATE" => self.ddl.run(&statement).await?,
                _ => self.ddl.session.batch_execute(&statement).await?,
            }
        }
        Ok(())
    }

    async fn fill_one(&self, step: &Step<'_>, truncated: bool) -> Result<(), SyncError> {
        let (definition, oid) = (&*step.definition, step.reshaped.oid);
        let shape = &definition.shape;
        let is_related = !shape.parents.is_empty() || !shape.children.is_empty();
        if !truncated {
            self.empty(step, "DELETE FROM").await?;
        }
        if step.member.copy_data && shape.kind == Kind::Table {
            let rows = self
                .shared
                .state()
                .registry
                .tables
                .get(&step.member.id)
                .map(|table| Arc::clone(&table.load.rows));
            let rows = rows.unwrap_or_default();
            rows.store(0, Relaxed);
            let (shared, snapshot, source, target) =
                (self.shared, self.snapshot, &self.source, self.ddl.session);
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
        }
        if is_related {
            // To be attached, a child needs its parent's constraints.
            self.ddl.run_all(&step.reshaped.closing).await?;
        }
        target::provide_indexes(self.ddl, oid, definition, !is_related).await?;
        if step.pages >= MIN_PAGES_PER_READER {
            self.ddl.run(&format!("ANALYZE (SKIP_LOCKED) {}", definition.target.sql())).await?;
        }
        Ok(())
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
    async fn commit(
        &self,
        steps: &[Step<'_>],
        state: TableState,
        position: Lsn,
    ) -> Result<(), SyncError> {
        let session = self.ddl.session;
        let moves: Vec<_> =
            self.family.members.iter().map(|member| (member.id, member.cursor, position)).collect();
        if !self.advance.run(session, &moves).await? {
            return Err(SyncError::Superseded);
        }
        for step in steps {
            control::save_table(
                session,
                step.member.id,
                state,
                step.reshaped.oid,
                &step.definition,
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

async fn close(ddl: Ddl<'_>, leftovers: Vec<Leftover>) -> Result<(), SyncError> {
    for (definition, reshaped) in leftovers {
        ddl.session.batch_execute("BEGIN").await?;
        ddl.run_all(&reshaped.closing).await?;
        target::provide_indexes(ddl, reshaped.oid, &definition, false).await?;
        ddl.session.batch_execute("COMMIT").await?;
    }
    Ok(())
}
