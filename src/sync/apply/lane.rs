//! A target connection that applies one batch at a time, each in one transaction.

use std::collections::{BTreeMap, BTreeSet};

use tokio_postgres::Statement;

use super::follow::{self, Follower};
use super::new_types;
use super::pipeline::Pipeline;
use super::prepared::Prepared;
use super::writer::Writer;
use crate::control::{Advance, Cursor};
use crate::freshness::TableId;
use crate::pg::{Lsn, Session};
use crate::sync::error::{Failure, SyncError};
use crate::sync::schema::Notice;
use crate::sync::shared::Shared;
use crate::sync::spool::Told;

/// The statements find each row by index or by `ctid`, and are planned once.
const PLANNER_SETTINGS: &str = "SET enable_seqscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET enable_memoize = off; SET plan_cache_mode = force_generic_plan";

/// One table's part in a batch.
pub struct Assignment {
    pub writer: Writer,
    pub cursor: Cursor,
    /// The table's position after the batch.
    pub end: Lsn,
    pub careful: bool,
    pub target_oid: u32,
    /// Whether the DDL that is told next has rewritten the rows by casts.
    pub is_being_cast: bool,
    pub is_redefined: bool,
}

pub struct Lane {
    session: Session,
    pub pid: i32,
    begin: Statement,
    advance: Advance,
    prepared: Prepared,
}

impl Lane {
    pub async fn open(shared: &Shared) -> Result<Self, SyncError> {
        let (session, pid) = shared.open_writer("apply").await?;
        session.batch_execute(PLANNER_SETTINGS).await?;
        let (begin, advance) = (session.prepare("BEGIN").await?, Advance::prepare(&session).await?);
        let encoding = shared.state().source_encoding.clone();
        Ok(Self { session, pid, begin, advance, prepared: Prepared::new(encoding) })
    }

    pub fn is_closed(&self) -> bool {
        self.session.is_closed()
    }

    /// Does all but the COMMIT. After a failure, or if this is cancelled, drop the lane.
    ///
    /// Each table is written up to its next notice. Then the notice that came first is followed, so
    /// DDL that reaches several tables finds all that came before it done, and nothing that came after.
    pub async fn write(
        &mut self,
        shared: &Shared,
        assignments: &mut [Assignment],
    ) -> Result<(), Failure> {
        let Self { session, begin, advance, prepared, .. } = self;
        let session = &*session;
        let moves: Vec<_> = assignments.iter().map(|a| (a.writer.table, a.cursor, a.end)).collect();
        let mut pipeline = Pipeline::default();
        pipeline.send(0, async { Ok(session.execute(&*begin, &[]).await.map(drop)?) }).await?;
        let moved = async {
            let moved = advance.run(session, &moves).await?;
            if moved { Ok(()) } else { Err(SyncError::Superseded.into()) }
        };
        pipeline.send(0, moved).await?;

        let mut notices = BTreeMap::new();
        for (at, assignment) in assignments.iter_mut().enumerate() {
            let told = prepared
                .write_rows(session, &mut assignment.writer, assignment.careful, &mut pipeline)
                .await?;
            notices.extend(told.map(|told| (told.place, (at, told))));
        }
        let mut described = BTreeSet::new();
        let batch: Vec<TableId> = moves.iter().map(|(id, ..)| *id).collect();
        while let Some((_, (at, Told { commit, is_echo, body, .. }))) = notices.pop_first() {
            described.insert(at);
            let (assignment, follower) = (
                &mut assignments[at],
                Follower { shared, session, batch: &batch, position: commit, is_echo },
            );
            pipeline.settle().await?;
            let notice = Notice::decode(&body);
            follower.follow(assignment, notice).await.map_err(Failure::of(batch[at]))?;
            let told = prepared
                .write_rows(session, &mut assignment.writer, assignment.careful, &mut pipeline)
                .await?;
            notices.extend(told.map(|told| (told.place, (at, told))));
        }
        pipeline.settle().await?;
        for at in described {
            let (assignment, blame) = (&mut assignments[at], Failure::of(batch[at]));
            if assignment.is_redefined {
                follow::check_key(&assignment.writer.definition).map_err(&blame)?;
            }
            new_types::check(shared, session, assignment).await.map_err(blame)?;
        }
        Ok(())
    }

    pub async fn commit(&self) -> Result<(), Failure> {
        fail::fail_point!("apply-before-commit");
        self.session.batch_execute("COMMIT").await?;
        fail::fail_point!("apply-after-commit", |_| Err(SyncError::NoTarget.into()));
        Ok(())
    }
}
