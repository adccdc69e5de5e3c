//! A table's entries, as far as its row filter lets them through.
//!
//! The source evaluates the condition, for many changes at once, so a row outside the filter never
//! gets to the target, and the verdicts are those that a load would get. The condition is immutable,
//! so the target has a row exactly if the condition held for its old values. An update across the
//! border thus becomes an insert or a delete. Old rows come whole, and supply the TOAST values that
//! a row needs as it enters.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::HashMap;
use tokio_postgres::types::{ToSql, Type};

use super::arrays::Arrays;
use super::merge::{Cells, Layout, ROW_OVERHEAD_BYTES, pick};
use crate::pg::Session;
use crate::sync::model::{Condition, Definition, Result, SyncError};
use crate::sync::pgoutput::{Cell, RowOp, Tuples, malformed};
use crate::sync::spool::{Entries, Entry, Heading};

/// How much is read ahead for one question to the source.
const LOOKAHEAD_BYTES: usize = 1 << 20;

pub struct Sieve {
    /// How many columns the table got ahead of the DDL that added them. Earlier rows lack those.
    pub appended: usize,
    entries: Entries,
    /// The last Relation message that was read.
    relation: Option<Bytes>,
    passed: VecDeque<(Heading, Entry)>,
}

impl Sieve {
    pub fn new(entries: Entries) -> Self {
        Self { appended: 0, entries, relation: None, passed: VecDeque::new() }
    }

    /// The next entry and its transaction. A table with a condition needs a session on the `source`.
    pub async fn next(
        &mut self,
        definition: &Definition,
        source: Option<&Session>,
    ) -> Result<Option<(Heading, Entry)>> {
        let Some(condition) = &definition.filter.condition else {
            return self.read(definition).await;
        };
        let source = source.ok_or_else(|| SyncError::later("the source is not connected"))?;
        while self.passed.is_empty() && self.sift(definition, condition, source).await? {}
        Ok(self.passed.pop_front())
    }

    async fn read(&mut self, definition: &Definition) -> Result<Option<(Heading, Entry)>> {
        let Some(entry) = self.entries.next().await? else { return Ok(None) };
        let heading = *self.entries.transaction();
        if heading.began < definition.respelled_at
            && heading.position != definition.respelled_at
            && matches!(entry, Entry::Row(..) | Entry::Notice(_))
        {
            return Err(SyncError::needs_load(
                "one of its types was altered while a transaction that wrote it was open",
            ));
        }
        Ok(Some((heading, entry)))
    }

    /// Reads ahead as far as rows have one layout, and keeps what passes. False at the end.
    async fn sift(
        &mut self,
        definition: &Definition,
        condition: &Condition,
        source: &Session,
    ) -> Result<bool> {
        let (mut question, mut changes, mut bytes) = (Question::default(), Vec::new(), 0);
        let (mut layout, mut last) = (None, None);
        while bytes < LOOKAHEAD_BYTES
            && last.is_none()
            && let Some((heading, entry)) = self.read(definition).await?
        {
            match entry {
                Entry::Row(op, body) => {
                    let layout = match &mut layout {
                        Some(layout) => layout,
                        none => none.insert(Layout::new(
                            self.relation.as_ref().ok_or_else(malformed)?,
                            definition,
                            self.appended,
                        )?),
                    };
                    bytes += body.len() + ROW_OVERHEAD_BYTES;
                    changes.push((heading, question.add(layout, op, &body)?, body));
                }
                Entry::Relation(body) if self.relation.as_ref() == Some(&body) => {}
                Entry::Relation(body) => {
                    self.relation = Some(body.clone());
                    last = Some((heading, Entry::Relation(body)));
                }
                other => last = Some((heading, other)),
            }
        }
        let has_read = last.is_some() || !changes.is_empty();
        let verdicts = question.ask(source, condition).await?;
        for (heading, rows, body) in changes {
            let op = match rows.map(|row| row.is_some_and(|at| verdicts[at])) {
                [true, true] => RowOp::Update,
                [false, true] => RowOp::Insert,
                [true, false] => RowOp::Delete,
                [false, false] => continue,
            };
            self.passed.push_back((heading, Entry::Row(op, body)));
        }
        self.passed.extend(last);
        Ok(has_read)
    }
}

/// The distinct values of the condition's columns, each with its place in the answer.
#[derive(Default)]
struct Question(HashMap<Cells, usize>);

impl Question {
    /// Returns the places of a change's old and new row, as far as it has them.
    fn add(&mut self, layout: &Layout, op: RowOp, body: &[u8]) -> Result<[Option<usize>; 2]> {
        let Tuples { old, new } = layout.read(op, body)?;
        if op != RowOp::Insert && (!layout.has_whole_rows || old.is_empty())
            || new.contains(&Cell::Unchanged)
        {
            return Err(SyncError::needs_load(
                "its condition needs REPLICA IDENTITY FULL, which it no longer has",
            ));
        }
        Ok([old, new].map(|row| {
            let next = self.0.len();
            (!row.is_empty()).then(|| *self.0.entry(pick(&row, &layout.operands)).or_insert(next))
        }))
    }

    async fn ask(self, source: &Session, condition: &Condition) -> Result<Vec<bool>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let (mut rows, mut arrays) =
            (Vec::from_iter(self.0), Arrays::new(condition.operands.len()));
        rows.sort_unstable_by_key(|(_, place)| *place);
        rows.iter().try_for_each(|(cells, _)| arrays.push_cells(cells).map(drop))?;
        // The stream's values are in the source's encoding.
        let query = condition
            .over(|at, _| format!("convert_from(unnest(${}), getdatabaseencoding())", at + 1));
        let parameters =
            arrays.columns.iter().map(|it| (it as &(dyn ToSql + Sync), Type::BYTEA_ARRAY));
        let parameters = Vec::from_iter(parameters);
        match source.query_typed(&query, &parameters).await.map_err(SyncError::from) {
            Ok(answer) if answer.len() == rows.len() => {
                Ok(answer.iter().map(|row| row.get(0)).collect())
            }
            Ok(_) => Err(malformed().into()),
            // The source may have altered a type since, or the row may be gone. If not, a load fails alike.
            Err(error) if error.is_rejection() => Err(SyncError::NeedsLoad(format!(
                "its condition has raised SQLSTATE {} for a changed row",
                error.code().map_or("", |code| code.code())
            ))),
            Err(error) => Err(SyncError::Later(format!("the source cannot be asked: {error}"))),
        }
    }
}
