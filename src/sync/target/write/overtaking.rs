//! Sorts out the changes that can be written while earlier batches of their table still are.
//!
//! Those are the ones whose keys no earlier batch has, nor a change that was itself kept back. The rest
//! follow in the batch's turn, in their order. Keys go by their text, which may differ for equal values.
//! Then the target lets one of the writers wait, or finds no row, and the batch is written again in its
//! turn. So it is if a unique value moves from one row to another.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};

use bytes::Bytes;
use foldhash::HashSet;
use foldhash::fast::FixedState;

use super::merge::{Layout, ROW_OVERHEAD_BYTES};
use crate::sync::model::{Definition, Result};
use crate::sync::pgoutput::{Cell, Tuples, malformed};
use crate::sync::spool::{Entries, Entry, Heading, Keys};

/// Past this much that is kept back, all else waits too.
const MAX_KEPT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Overtaking {
    /// The keys that have to wait: those of the earlier batches, and of what is kept back.
    earlier: Vec<Keys>,
    own: HashSet<u64>,
    reader: KeyReader,
    kept: VecDeque<(Heading, Entry)>,
    kept_bytes: usize,
    /// Whether nothing more can be written early.
    pub has_ended: bool,
}

impl Overtaking {
    pub async fn of(earlier: Vec<(Keys, Entries)>, definition: &Definition) -> Result<Self> {
        let mut this = Self::default();
        for (keys, entries) in earlier {
            this.has_ended |=
                keys.get_or_try_init(|| keys_in(entries, definition)).await?.is_none();
            this.earlier.push(keys);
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
        let keys = self.reader.read(&entry, definition)?;
        self.has_ended |= keys.is_none();
        let keys = keys.into_iter().flatten().flatten();
        let (kept, passed) = match entry {
            Entry::Relation(body) => (Entry::Relation(body.clone()), Some(Entry::Relation(body))),
            Entry::Row(..) if !keys.clone().any(|key| self.has_to_wait(key)) => {
                return Ok(Some(entry));
            }
            Entry::Row(op, body) => {
                self.own.extend(keys);
                self.kept_bytes += body.len() + ROW_OVERHEAD_BYTES;
                self.has_ended |= self.kept_bytes >= MAX_KEPT_BYTES;
                // A copy does not keep its whole chunk in memory. The last may be too large to copy.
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

    fn has_to_wait(&self, key: u64) -> bool {
        let earlier = self.earlier.iter().filter_map(|keys| keys.get()?.as_ref());
        earlier.chain([&self.own]).any(|keys| keys.contains(&key))
    }
}

async fn keys_in(mut entries: Entries, definition: &Definition) -> Result<Option<HashSet<u64>>> {
    let (mut reader, mut all) = (KeyReader::default(), HashSet::default());
    while let Some(entry) = entries.next().await? {
        let Some(keys) = reader.read(&entry, definition)? else { return Ok(None) };
        all.extend(keys.into_iter().flatten());
    }
    Ok(Some(all))
}

/// Has the layout of the rows that come next.
#[derive(Default)]
struct KeyReader(Option<Layout>);

impl KeyReader {
    /// The hashes of a change's old and new key. `None` for a truncate or DDL, which concern all rows.
    fn read(&mut self, entry: &Entry, definition: &Definition) -> Result<Option<[Option<u64>; 2]>> {
        let (op, body) = match entry {
            Entry::Row(op, body) => (*op, body),
            Entry::Truncate | Entry::Notice(_) => return Ok(None),
            Entry::Relation(body) => {
                self.0 = Some(Layout::new(body, definition, 0)?);
                return Ok(Some([None; 2]));
            }
        };
        let layout = self.0.as_ref().ok_or_else(malformed)?;
        let hash = |row: Vec<Cell<'_>>| {
            let mut hasher = FixedState::default().build_hasher();
            layout.key.iter().try_for_each(|at| row.get(*at).map(|cell| cell.hash(&mut hasher)))?;
            Some(hasher.finish())
        };
        let Tuples { old, new } = layout.read(op, body)?;
        Ok(Some([old, new].map(hash)))
    }
}
