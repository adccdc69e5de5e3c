//! Reads one table's entries, and merges them in pieces of bounded size.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::journal::{Journal, Stamp};
use super::merge::{Layout, Merge, Net, cells};
use super::overtaking::Overtaking;
use super::sieve::Sieve;
use crate::freshness::TableId;
use crate::pg::Session;
use crate::sync::model::{Definition, Result, SyncError};
use crate::sync::pgoutput::malformed;
use crate::sync::spool::{Entries, Entry, Heading, Keys, QueuedNotice};

/// How much is merged before it is sent.
const MERGE_BYTES: usize = 2 << 20;

pub struct Pieces {
    pub table: TableId,
    pub definition: Arc<Definition>,
    /// Whether a row must be on the target just as the source had it before the change.
    pub checks_conflicts: bool,
    entries: Sieve,
    /// Until the batch has its turn. What that has kept back comes first afterwards.
    overtaking: Option<Overtaking>,
    kept: VecDeque<(Heading, Entry)>,
    relation: Option<Bytes>,
    stamp: Stamp,
    /// The row changes read so far.
    pub rows: u64,
}

/// Some of a table's entries, merged.
pub struct Piece {
    /// Whether rows are found by their key, or by all their values.
    pub by_key: bool,
    /// Whether the table is emptied first.
    pub truncated: bool,
    pub net: Net,
    pub journal: Journal,
    pub then: Then,
}

/// What follows a piece.
pub enum Then {
    More,
    Notice(QueuedNotice),
    End,
}

impl Piece {
    pub fn changes_mirror(&self) -> bool {
        let Net { deletes, updates, inserts } = &self.net;
        self.truncated || !(deletes.is_empty() && updates.is_empty() && inserts.is_empty())
    }

    /// Whether an update may change a row's distribution column.
    pub fn moves_rows(&self, table: &Definition) -> bool {
        let Some(column) = table.distribution_column() else { return false };
        let in_key = table.key.columns.iter().position(|name| name == column);
        let in_row = table.carried().position(|carried| carried.name == *column);
        let cell = |encoded, at: Option<usize>| cells(encoded).nth(at?)?.ok();
        self.net.updates.iter().any(|(key, row)| cell(key, in_key) != cell(row, in_row))
    }
}

impl Pieces {
    pub fn new(
        table: TableId,
        definition: Arc<Definition>,
        entries: Entries,
        checks_conflicts: bool,
    ) -> Self {
        Self {
            table,
            definition,
            checks_conflicts,
            rows: entries.written(),
            entries: Sieve::new(entries),
            overtaking: None,
            kept: VecDeque::new(),
            relation: None,
            stamp: Stamp::default(),
        }
    }

    /// Says that the table has got new columns at the start of the transaction that added them.
    pub fn expect_narrower_rows(&mut self, columns: usize) {
        self.entries.appended += columns;
    }

    /// From now on, the pieces have only what can be written beside the `earlier` changes.
    pub async fn overtake(&mut self, earlier: Vec<(Keys, Entries)>) -> Result<()> {
        self.overtaking = Some(Overtaking::of(earlier, &self.definition).await?);
        Ok(())
    }

    /// The earlier changes have been applied. The pieces go on with what has been left out.
    pub fn take_turn(&mut self) {
        self.kept.extend(self.overtaking.take().into_iter().flat_map(Overtaking::finish));
    }

    /// A table with a row filter needs a session on the `source`.
    pub async fn next(&mut self, source: Option<&Session>) -> Result<Piece> {
        let definition = &*Arc::clone(&self.definition);
        let (mut merge, mut journal, mut truncated) = (Merge::default(), Journal::default(), false);
        let (mut layout, mut by_key) = (None, definition.key.strict);
        let then = loop {
            if merge.bytes() + journal.bytes >= MERGE_BYTES {
                break Then::More;
            }
            let Some((Heading { position: commit, time, .. }, entry)) =
                self.next_entry(source).await?
            else {
                break Then::End;
            };
            if commit != self.stamp.commit {
                self.stamp = Stamp { commit, time, seq: 0 };
            }
            match entry {
                Entry::Notice(notice) => break Then::Notice(notice),
                Entry::Relation(body) => {
                    let is_other = self.relation.replace(body) != self.relation;
                    if is_other && layout.is_some() {
                        break Then::More;
                    }
                }
                Entry::Truncate => {
                    (merge, truncated) = (Merge::default(), definition.has_mirror());
                    if let Some(history) = &definition.history {
                        journal.truncate(definition, history, &mut self.stamp);
                    }
                }
                Entry::Row(op, body) => {
                    let layout = match &mut layout {
                        Some(layout) => layout,
                        none => none.insert(Layout::new(
                            self.relation.as_ref().ok_or_else(malformed)?,
                            definition,
                            self.entries.appended,
                        )?),
                    };
                    by_key &= !(self.checks_conflicts && layout.has_whole_rows);
                    let tuples = layout.read(op, &body)?;
                    if let Some(history) = &definition.history {
                        if history.condensed && !definition.key.strict {
                            return Err(SyncError::needs_load(
                                "its condensed history needs a key that is always unique",
                            ));
                        }
                        journal.add(history, (layout, &merge), &mut self.stamp, op, &tuples)?;
                    }
                    if definition.has_mirror() {
                        merge.add(layout, by_key, op, tuples, body.len())?;
                    }
                    self.rows += 1;
                }
            }
        };
        Ok(Piece { by_key, truncated, net: merge.finish(), journal, then })
    }

    async fn next_entry(&mut self, source: Option<&Session>) -> Result<Option<(Heading, Entry)>> {
        let Self { definition, entries, overtaking, kept, .. } = self;
        let Some(overtaking) = overtaking else {
            return match kept.pop_front() {
                None => entries.next(definition, source).await,
                entry => Ok(entry),
            };
        };
        while !overtaking.has_ended
            && let Some((heading, entry)) = entries.next(definition, source).await?
        {
            if let Some(entry) = overtaking.pass(heading, entry, definition)? {
                return Ok(Some((heading, entry)));
            }
        }
        Ok(None)
    }
}
