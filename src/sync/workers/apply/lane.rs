//! A target connection that applies one batch at a time, each in one transaction.

use std::collections::{BTreeMap, BTreeSet};

use tokio_postgres::Statement;

use super::assignment::Assignment;
use super::new_types;
use super::schema_change::{self, SchemaChange};
use crate::control::{Advance, Durability};
use crate::freshness::TableId;
use crate::pg::Session;
use crate::sync::model::{Failure, Notice, Result, SyncError};
use crate::sync::objects::{self, Uncommitted};
use crate::sync::shared::Shared;
use crate::sync::spool::QueuedNotice;
use crate::sync::target::write::{Pipeline, Prepared};
use crate::sync::target::{Ddl, citus};

/// The statements find each row by index or by `ctid`, and are planned once.
const PLANNER_SETTINGS: &str = "SET enable_seqscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET enable_memoize = off; SET plan_cache_mode = force_generic_plan";

/// The driver keeps buffers of the size of its largest statement, so a lane ends after one of more.
const MAX_KEPT_BYTES: usize = 8 << 20;

pub struct Lane {
    session: Session,
    pub pid: i32,
    /// Evaluates row filters, once the lane has met one.
    source: Option<Session>,
    begin: Statement,
    /// Whether it has a transaction, with what was written before the batch's turn.
    has_begun: bool,
    durability: Durability,
    advance: Advance,
    prepared: Prepared,
}

/// Writes rows before their turn.
pub struct EarlyWriter<'a> {
    shared: &'a Shared,
    session: &'a Session,
    prepared: &'a mut Prepared,
    pipeline: Pipeline<'a>,
}

impl EarlyWriter<'_> {
    pub async fn write(&mut self, assignment: &mut Assignment) -> Result<(), Failure> {
        let (shared, session, Self { prepared, pipeline, .. }) = (self.shared, self.session, self);
        let Assignment { pieces, careful, .. } = assignment;
        let table = [pieces.table];
        pipeline.send(0, async move { shared.forbid_reactions(session, &table).await }).await?;
        match prepared.write_rows((session, None), pieces, *careful, pipeline).await? {
            None => Ok(()),
            Some(_) => Err(SyncError::later("DDL has to wait for its turn").into()),
        }
    }

    pub async fn settle(&mut self) -> Result<(), Failure> {
        self.pipeline.settle().await
    }
}

impl Lane {
    pub async fn open(shared: &Shared, encoding: Option<String>) -> Result<Self> {
        let (session, pid) = shared.open_writer("apply").await?;
        session.batch_execute(PLANNER_SETTINGS).await?;
        let (begin, advance) = (session.prepare("BEGIN").await?, Advance::prepare(&session).await?);
        let (durability, prepared) = (Durability::relax(&session).await?, Prepared::new(encoding));
        Ok(Self {
            session,
            pid,
            source: None,
            begin,
            has_begun: false,
            durability,
            advance,
            prepared,
        })
    }

    /// Whether it should take another batch.
    pub fn is_fit(&self) -> bool {
        !self.session.is_closed() && self.prepared.most_bytes <= MAX_KEPT_BYTES
    }

    /// Begins the transaction that [`Self::write`] goes on with.
    pub async fn begin_early<'a>(&'a mut self, shared: &'a Shared) -> Result<EarlyWriter<'a>> {
        let Self { session, begin, has_begun, prepared, .. } = self;
        session.execute(&*begin, &[]).await?;
        *has_begun = true;
        Ok(EarlyWriter { shared, session, prepared, pipeline: Pipeline::new() })
    }

    /// Does all but the COMMIT. After a failure, or if this is cancelled, drop the lane.
    ///
    /// Each table is written up to its next notice. Then the notice that came first is applied, so
    /// DDL that reaches several tables finds all that came before it done, and nothing that came after.
    pub async fn write(
        &mut self,
        shared: &Shared,
        assignments: &mut [Assignment],
        is_retry: bool,
    ) -> Result<Option<Uncommitted>, Failure> {
        let Self { session, source, begin, has_begun, durability, advance, prepared, .. } = self;
        if source.as_ref().is_none_or(|source| source.is_closed())
            && assignments.iter().any(|it| it.pieces.definition.filter.condition.is_some())
        {
            *source = Some(shared.connect_source("filter").await.map_err(SyncError::later)?);
        }
        let (session, source) = (&*session, source.as_ref());
        let moves: Vec<_> = assignments.iter().map(|a| (a.pieces.table, a.cursor, a.end)).collect();
        let batch: Vec<TableId> = moves.iter().map(|(id, ..)| *id).collect();
        let mut pipeline = Pipeline::new();
        if !std::mem::take(has_begun) {
            pipeline.send(0, async { Ok(session.execute(&*begin, &[]).await.map(drop)?) }).await?;
        }
        let moved = async {
            let moved = advance.run(session, &moves).await?;
            if moved { Ok(()) } else { Err(SyncError::Superseded.into()) }
        };
        pipeline.send(0, moved).await?;
        pipeline.send(0, shared.forbid_reactions(session, &batch)).await?;
        let mut all = assignments.iter().map(|it| &it.pieces);
        if let Some(first) = all.find(|it| it.definition.distribution.is_some()) {
            pipeline.settle().await?;
            durability.restore(session).await?;
            citus::join(session, &first.definition.target)
                .await
                .map_err(Failure::of(first.table))?;
        }

        let mut notices = BTreeMap::new();
        for (at, assignment) in assignments.iter_mut().enumerate() {
            let notice = prepared
                .write_rows(
                    (session, source),
                    &mut assignment.pieces,
                    assignment.careful,
                    &mut pipeline,
                )
                .await?;
            notices.extend(notice.map(|notice| (notice.place, (at, notice))));
        }
        let (mut described, mut written) = (BTreeSet::new(), &batch[..]);
        let whole_families = &Default::default();
        let way = shared.way(notices.values().map(|(at, _)| assignments[*at].target_oid));
        let ddl = Ddl { way: way.as_ref(), ..shared.ddl(session, None) };
        if is_retry && way.is_some() && !notices.is_empty() {
            pipeline.settle().await?;
            ddl.clear_way().await?;
        }
        while let Some((_, (at, QueuedNotice { commit, is_echo, body, .. }))) = notices.pop_first()
        {
            described.insert(at);
            let (assignment, change) = (
                &mut assignments[at],
                SchemaChange {
                    shared,
                    session,
                    ddl,
                    batch: &batch,
                    whole_families,
                    position: commit,
                    is_echo,
                },
            );
            pipeline.send(0, shared.forbid_reactions(session, written)).await?;
            pipeline.settle().await?;
            written = &batch[at..=at];
            let notice = Notice::decode(&body);
            change.apply(assignment, notice).await.map_err(Failure::of(batch[at]))?;
            let notice = prepared
                .write_rows(
                    (session, source),
                    &mut assignment.pieces,
                    assignment.careful,
                    &mut pipeline,
                )
                .await?;
            notices.extend(notice.map(|notice| (notice.place, (at, notice))));
        }
        pipeline.send(0, shared.forbid_reactions(session, &batch)).await?;
        pipeline.settle().await?;
        if !described.is_empty() {
            durability.restore(session).await?;
        }
        for &at in &described {
            let (assignment, blame) = (&mut assignments[at], Failure::of(batch[at]));
            if assignment.is_redefined {
                schema_change::check_key(&assignment.pieces.definition).map_err(&blame)?;
            }
            new_types::check(shared, session, assignment).await.map_err(blame)?;
        }
        let at_hand = Vec::from_iter(described.iter().map(|at| assignments[*at].structure()));
        Ok(objects::pass_within(shared, ddl, &at_hand, true).await?)
    }

    pub async fn commit(&self) -> Result<(), Failure> {
        fail::fail_point!("apply-before-commit");
        citus::commit(&self.session).await?;
        fail::fail_point!("apply-after-commit", |_| Err(SyncError::NoTarget.into()));
        Ok(())
    }
}
