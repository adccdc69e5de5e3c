//! Sorts out the changes that can be written while earlier batches of their table still are.
//!
//! Those are the ones whose keys no earlier batch has, nor a change that was itself kept back. The rest
//! follow in the batch's turn, in their order. Keys go by their text, which may differ for equal values.
//! Then the target lets one of the writers wait, or finds no row, and the batch is written again in its
//! turn. So it is if a unique value moves from one row to another.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use bytes::Bytes;
use foldhash::HashSet;
use foldhash::fast::RandomState;

use super::merge::{Layout, ROW_OVERHEAD_BYTES, pick};
use crate::sync::model::{Definition, Result};
use crate::sync::pgoutput::{RowOp, Tuples, malformed};
use crate::sync::spool::{Entries, Entry, Heading};

/// Past this much that is kept back, all else waits too.
const MAX_KEPT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Overtaking {
    hasher: RandomState,
    /// The hashes of the keys that have to wait.
    taken: HashSet<u64>,
    layout: Option<Layout>,
    kept: VecDeque<(Heading, Entry)>,
    kept_bytes: usize,
    /// Whether nothing more can be written early.
    pub has_ended: bool,
}

impl Overtaking {
    /// Reads the keys of the `earlier` changes.
    pub async fn of(earlier: Vec<Entries>, definition: &Definition) -> Result<Self> {
        let mut this = Self::default();
        for mut entries in earlier {
            while !this.has_ended
                && let Some(entry) = entries.next().await?
            {
                let keys = this.keys_of(&entry, definition)?;
                this.taken.extend(keys.into_iter().flatten());
            }
        }
        Ok(this)
    }

    /// Returns the batch's next entry if that can be written now, and else keeps it.
    pub fn pass(
        &mut self,
        heading: Heading,
        entry: Entry,
        definition: &Definition,
    ) -> Result<Option<Entry>> {
        let keys = self.keys_of(&entry, definition)?.into_iter().flatten();
        let (kept, passed) = match entry {
            Entry::Relation(body) => (Entry::Relation(body.clone()), Some(Entry::Relation(body))),
            Entry::Row(..) if !keys.clone().any(|key| self.taken.contains(&key)) => {
                return Ok(Some(entry));
            }
            Entry::Row(op, body) => {
                self.taken.extend(keys);
                self.kept_bytes += body.len() + ROW_OVERHEAD_BYTES;
                self.has_ended |= self.kept_bytes >= MAX_KEPT_BYTES;
                // A copy does not keep its whole chunk in memory. The last one has to stay anyway.
                let body = if self.has_ended { body } else { Bytes::copy_from_slice(&body) };
                (Entry::Row(op, body), None)
            }
            other => (other, None),
        };
        self.kept.push_back((heading, kept));
        Ok(passed)
    }

    /// What was kept back.
    pub fn finish(self) -> VecDeque<(Heading, Entry)> {
        self.kept
    }

    /// The hashes of a change's old and new key. Nothing overtakes a truncate or DDL.
    fn keys_of(&mut self, entry: &Entry, definition: &Definition) -> Result<[Option<u64>; 2]> {
        match entry {
            Entry::Relation(body) => self.layout = Some(Layout::new(body, definition, 0)?),
            Entry::Truncate | Entry::Notice(_) => self.has_ended = true,
            Entry::Row(op, body) => return self.keys_of_row(*op, body),
        }
        Ok([None; 2])
    }

    fn keys_of_row(&self, op: RowOp, body: &[u8]) -> Result<[Option<u64>; 2]> {
        let layout = self.layout.as_ref().ok_or_else(malformed)?;
        let Tuples { old, new } = layout.read(op, body)?;
        Ok([old, new]
            .map(|row| (!row.is_empty()).then(|| self.hasher.hash_one(pick(&row, &layout.key)))))
    }
}
