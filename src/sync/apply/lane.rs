//! A target connection that applies one batch at a time, each in one transaction.

use std::sync::Arc;

use foldhash::HashMap;
use tokio_postgres::Statement;

use super::pipeline::Pipeline;
use super::statements::Statements;
use super::writer::Writer;
use crate::control::{Advance, Cursor};
use crate::freshness::TableId;
use crate::pg::{Lsn, Session};
use crate::sync::error::{Failure, SyncError};
use crate::sync::schema::Definition;
use crate::sync::shared::Shared;

/// A lane keeps prepared statements for this many tables.
const MAX_PREPARED_TABLES: usize = 256;

/// The statements find each row by index or by `ctid`, and are planned once.
pub const PLANNER_SETTINGS: &str = "SET enable_seqscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET enable_memoize = off; SET plan_cache_mode = force_generic_plan";

/// One table's part in a batch.
pub struct Assignment {
    pub writer: Writer,
    pub cursor: Cursor,
    /// The table's position after the batch.
    pub end: Lsn,
    pub careful: bool,
}

pub struct Lane {
    session: Session,
    pub pid: i32,
    begin: Statement,
    advance: Advance,
    encoding: Option<String>,
    prepared: HashMap<TableId, Prepared>,
}

struct Prepared {
    definition: Arc<Definition>,
    careful: bool,
    statements: Statements,
}

impl Lane {
    pub async fn open(shared: &Shared) -> Result<Self, SyncError> {
        let (session, pid) = shared.open_writer("apply").await?;
        session.batch_execute(PLANNER_SETTINGS).await?;
        let (begin, advance) = (session.prepare("BEGIN").await?, Advance::prepare(&session).await?);
        let encoding = shared.state().source_encoding.clone();
        Ok(Self { session, pid, begin, advance, encoding, prepared: HashMap::default() })
    }

    pub fn is_closed(&self) -> bool {
        self.session.is_closed()
    }

    /// Does all but the COMMIT. After a failure, or if this is cancelled, drop the lane.
    pub async fn write(&mut self, assignments: &mut [Assignment]) -> Result<(), Failure> {
        let Self { session, begin, advance, encoding, prepared, .. } = self;
        let session = &*session;
        let moves: Vec<_> = assignments.iter().map(|a| (a.writer.table, a.cursor, a.end)).collect();
        let mut pipeline = Pipeline::default();
        pipeline.send(0, async { Ok(session.execute(&*begin, &[]).await.map(drop)?) }).await?;
        let moved = async {
            let moved = advance.run(session, &moves).await?;
            if moved { Ok(()) } else { Err(SyncError::Superseded.into()) }
        };
        pipeline.send(0, moved).await?;
        for Assignment { writer, careful, .. } in assignments {
            let (table, definition) = (writer.table, Arc::clone(&writer.definition));
            let current = |known: &Prepared| {
                Arc::ptr_eq(&known.definition, &definition) && known.careful == *careful
            };
            if !prepared.get(&table).is_some_and(current) {
                pipeline.settle().await?;
                if prepared.len() >= MAX_PREPARED_TABLES {
                    prepared.clear();
                }
                let statements = Statements::prepare(
                    session,
                    &definition.target,
                    &definition,
                    encoding.as_deref(),
                    *careful,
                );
                let statements = statements.await.map_err(Failure::of(table))?;
                prepared.insert(table, Prepared { definition, careful: *careful, statements });
            }
            writer.write(session, &prepared[&table].statements, &mut pipeline).await?;
        }
        pipeline.settle().await
    }

    pub async fn commit(&self) -> Result<(), Failure> {
        fail::fail_point!("apply-before-commit");
        self.session.batch_execute("COMMIT").await?;
        fail::fail_point!("apply-after-commit", |_| Err(SyncError::NoTarget.into()));
        Ok(())
    }
}
