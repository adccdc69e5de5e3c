//! Writes one table's entries: merges them, and sends the net effect in pieces of bounded size.

use std::sync::Arc;

use bytes::Bytes;
use tokio_postgres::Statement;

use super::arrays::Arrays;
use super::merge::{Layout, Merge, Net};
use super::pipeline::Pipeline;
use super::statements::Statements;
use crate::freshness::TableId;
use crate::pg::Session;
use crate::sync::capture::pgoutput::malformed;
use crate::sync::error::{Failure, SyncError};
use crate::sync::schema::Definition;
use crate::sync::spool::{Entries, Entry, Told};

/// How much is merged before it is sent.
const MERGE_BYTES: usize = 2 << 20;

pub struct Writer {
    pub table: TableId,
    pub definition: Arc<Definition>,
    entries: Entries,
    relation: Option<Bytes>,
    /// The row changes read so far.
    pub rows: u64,
}

/// Some of a table's entries, merged.
pub struct Piece {
    /// Whether the table is emptied first.
    truncated: bool,
    net: Net,
    pub then: Then,
}

/// What follows a piece.
pub enum Then {
    More,
    Notice(Told),
    End,
}

impl Piece {
    pub fn is_empty(&self) -> bool {
        let Net { deletes, updates, inserts } = &self.net;
        !self.truncated && deletes.is_empty() && updates.is_empty() && inserts.is_empty()
    }
}

impl Writer {
    pub fn new(table: TableId, definition: Arc<Definition>, entries: Entries) -> Self {
        Self { table, definition, entries, relation: None, rows: 0 }
    }

    pub fn next_piece(&mut self) -> Result<Piece, SyncError> {
        let (mut merge, mut truncated, mut layout) = (Merge::default(), false, None);
        let then = loop {
            if merge.bytes() >= MERGE_BYTES {
                break Then::More;
            }
            match self.entries.next()? {
                None => break Then::End,
                Some(Entry::Notice(told)) => break Then::Notice(told),
                Some(Entry::Relation(body)) => (self.relation, layout) = (Some(body), None),
                Some(Entry::Truncate) => (merge, truncated) = (Merge::default(), true),
                Some(Entry::Row(op, body)) => {
                    let layout = match &mut layout {
                        Some(layout) => layout,
                        none => none.insert(Layout::new(
                            self.relation.as_ref().ok_or_else(malformed)?,
                            &self.definition,
                        )?),
                    };
                    merge.add(layout, self.definition.key.strict, op, &body)?;
                    self.rows += 1;
                }
            }
        };
        Ok(Piece { truncated, net: merge.finish(), then })
    }

    /// The replies are the pipeline's to collect.
    pub async fn send<'a>(
        &self,
        piece: &Piece,
        session: &'a Session,
        statements: &Statements,
        pipeline: &mut Pipeline<'a>,
    ) -> Result<(), Failure> {
        if piece.truncated {
            // TRUNCATE would lock readers out, and show older snapshots an empty table.
            let all = Request {
                statement: &statements.delete_all,
                arrays: Arrays::new(0),
                must_find: None,
            };
            all.send(self.table, session, pipeline).await?;
        }
        for request in self.requests(statements, &piece.net).map_err(Failure::of(self.table))? {
            request.send(self.table, session, pipeline).await?;
        }
        Ok(())
    }

    fn requests<'s>(
        &self,
        statements: &'s Statements,
        net: &Net,
    ) -> Result<Vec<Request<'s>>, SyncError> {
        let mut requests = Vec::new();
        let new = |statement: &'s Statement, must_find| Request {
            statement,
            arrays: Arrays::new(statement.params().len()),
            must_find,
        };
        if !net.deletes.is_empty() {
            let total = net.deletes.iter().map(|(_, count)| count).sum();
            let mut delete = new(&statements.delete, Some((total, "deleted or updated")));
            for (cells, count) in &net.deletes {
                delete.arrays.push_cells(cells)?;
                if !self.definition.key.strict {
                    delete.arrays.push(Some(count.to_string().as_bytes()));
                }
            }
            requests.push(delete);
        }
        if !net.updates.is_empty() {
            let mut update = new(&statements.update, Some((net.updates.len() as u64, "updated")));
            for (key, cells) in &net.updates {
                update.arrays.push_cells(key)?;
                let unchanged = update.arrays.push_cells(cells)?;
                update.arrays.push(unchanged.as_deref());
            }
            requests.push(update);
        }
        if !net.inserts.is_empty() {
            let mut insert = new(&statements.insert, Some((net.inserts.len() as u64, "inserted")));
            for cells in &net.inserts {
                if insert.arrays.push_cells(cells)?.is_some() {
                    return Err(malformed().into());
                }
            }
            requests.push(insert);
        }
        Ok(requests)
    }
}

struct Request<'s> {
    statement: &'s Statement,
    arrays: Arrays,
    /// How many rows it has to affect, and what the source did to them.
    must_find: Option<(u64, &'static str)>,
}

impl Request<'_> {
    async fn send<'a>(
        self,
        table: TableId,
        session: &'a Session,
        pipeline: &mut Pipeline<'a>,
    ) -> Result<(), Failure> {
        let Self { statement, arrays, must_find } = self;
        let (statement, bytes) = (statement.clone(), arrays.bytes());
        let reply = async move {
            let affected = session
                .execute_raw(&statement, arrays.columns)
                .await
                .map_err(Failure::of(table))?;
            match must_find {
                Some((rows, verb)) if rows != affected => {
                    Err(Failure::of(table)(SyncError::RowMissing(verb)))
                }
                _ => Ok(()),
            }
        };
        pipeline.send(bytes, reply).await
    }
}
