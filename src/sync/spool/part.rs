//! One table's changes, written and read back.
//!
//! Nothing is ever cut out of a buffer. What a rolled-back subtransaction wrote, and what a table
//! already has from its load, is passed over when the buffer is read.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use tokio::sync::OnceCell;

use super::buffer::Buffer;
use super::chunks::Chunk;
use super::record::Record;
use super::{Aborted, Heading, Spool};
use crate::pg::Lsn;
use crate::sync::model::Visibility;
use crate::sync::pgoutput::RowOp;

/// A share is handed on before its commit in slices of at least this size.
const SLICE_BYTES: u64 = 1 << 20;

/// One table's share of a transaction that has not committed yet.
pub struct OpenPart {
    buffer: Buffer,
    /// Kept off the buffer, because the part that this one joins usually has it already.
    first_relation: Option<Bytes>,
    last_relation: Option<Bytes>,
    subtransaction: u32,
    /// How many rows and truncates it has.
    changes: u64,
    sliced: Option<Box<Sliced>>,
    pub has_notices: bool,
    /// Whether it may refer to rows of other tables, and whether it takes a key away.
    pub adds_rows: bool,
    pub removes_keys: bool,
}

/// What an open part had when its last slice was taken.
#[derive(Default)]
struct Sliced {
    chunks: usize,
    bytes: u64,
    changes: u64,
    relation: Option<Bytes>,
}

/// Some of an open part's changes.
pub struct Slice {
    /// Their places among all of its changes.
    pub changes: Range<u64>,
    pub entries: Entries,
}

/// One table's share of a run of committed transactions.
pub struct Part {
    buffer: Buffer,
    last_relation: Option<Bytes>,
    /// Ask for them only once it is complete.
    pub keys: Keys,
}

/// The hashes of the keys that a part changes, or `None` if it may change any. Whoever first needs them
/// works them out.
pub type Keys = Arc<OnceCell<Option<HashSet<u64>>>>;

/// What a reader of a part gets.
pub enum Entry {
    Relation(Bytes),
    Row(RowOp, Bytes),
    Truncate,
    Notice(QueuedNotice),
}

/// A notice of DDL, as yet undecoded.
pub struct QueuedNotice {
    pub commit: Lsn,
    pub is_echo: bool,
    /// Its place among the notices of all tables.
    pub place: u64,
    pub body: Bytes,
}

/// The entries of a part, from a position on.
pub struct Entries {
    chunks: std::vec::IntoIter<Chunk>,
    chunk: Bytes,
    from: Lsn,
    loaded: Option<Arc<Visibility>>,
    commit: Heading,
    is_wanted: bool,
    aborted: Aborted,
    skipping: bool,
    /// How many changes are passed over first.
    written: u64,
}

impl OpenPart {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self {
            buffer: Buffer::new(spool),
            first_relation: None,
            last_relation: None,
            subtransaction: 0,
            changes: 0,
            sliced: None,
            has_notices: false,
            adds_rows: false,
            removes_keys: false,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.buffer.bytes()
    }

    pub fn seal(&mut self) {
        self.buffer.seal();
    }

    pub fn push_row(&mut self, subtransaction: u32, relation: &Bytes, op: RowOp, body: &[u8]) {
        if !same(self.last_relation.as_ref(), relation) {
            match self.last_relation.replace(relation.clone()) {
                None => self.first_relation = Some(relation.clone()),
                Some(_) => self.buffer.push(&Record::Relation(relation)),
            }
        }
        self.adds_rows |= op != RowOp::Delete;
        // An update that changes the key begins with the old one.
        self.removes_keys |= op == RowOp::Delete || body.first() == Some(&b'K');
        self.push(subtransaction, &Record::Row(op, body));
    }

    pub fn push_truncate(&mut self, subtransaction: u32) {
        self.removes_keys = true;
        self.push(subtransaction, &Record::Truncate);
    }

    pub fn push_notice(&mut self, subtransaction: u32, place: u64, body: &[u8]) {
        self.has_notices = true;
        self.push(subtransaction, &Record::Notice(place, body));
    }

    /// Puts a notice before all that it has.
    pub fn prepend_notice(&mut self, spool: &Arc<Spool>, place: u64, body: &[u8]) {
        let rest = std::mem::replace(&mut self.buffer, Buffer::new(spool));
        self.buffer.push(&Record::Notice(place, body));
        self.buffer.append(rest);
        self.has_notices = true;
    }

    /// The changes since the last slice, if they are many. It keeps them too.
    pub fn slice(&mut self, spool: &Arc<Spool>, heading: Heading) -> Option<Slice> {
        let (bytes, changes) = (self.bytes(), self.changes);
        if bytes - self.sliced.as_ref().map_or(0, |last| last.bytes) < SLICE_BYTES {
            return None;
        }
        let (last, mut part) = (self.sliced.take().unwrap_or_default(), Part::new(spool));
        part.buffer.push(&Record::Commit(heading, &[]));
        if let Some(relation) = last.relation.as_ref().or(self.first_relation.as_ref()) {
            part.buffer.push(&Record::Relation(relation));
        }
        let chunks = self.buffer.share_with(&mut part.buffer, last.chunks);
        let relation = self.last_relation.clone();
        self.sliced = Some(Box::new(Sliced { chunks, bytes, changes, relation }));
        Some(Slice { changes: last.changes..changes, entries: part.entries(Lsn::ZERO, None) })
    }

    fn push(&mut self, subtransaction: u32, record: &Record<&[u8]>) {
        self.changes += u64::from(matches!(record, Record::Row(..) | Record::Truncate));
        if std::mem::replace(&mut self.subtransaction, subtransaction) != subtransaction {
            self.buffer.push(&Record::Subtransaction(subtransaction));
        }
        self.buffer.push(record);
    }
}

impl Part {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self { buffer: Buffer::new(spool), last_relation: None, keys: Keys::default() }
    }

    pub fn seal(&mut self) {
        self.buffer.seal();
    }

    /// Adds the share of a transaction.
    pub fn append(&mut self, commit: Heading, aborted: &Aborted, share: OpenPart) {
        self.buffer.push(&Record::Commit(commit, &aborted.encode()));
        if let Some(relation) = share.first_relation {
            if !same(self.last_relation.as_ref(), &relation) {
                self.buffer.push(&Record::Relation(&relation));
            }
            self.last_relation = share.last_relation;
        }
        self.buffer.append(share.buffer);
    }

    /// Reads the transactions that commit at or above `from`, but for those that were `loaded`.
    pub fn entries(&mut self, from: Lsn, loaded: Option<Arc<Visibility>>) -> Entries {
        Entries {
            chunks: self.buffer.chunks().into_iter(),
            chunk: Bytes::new(),
            from,
            loaded,
            is_wanted: false,
            commit: Heading::default(),
            aborted: Aborted::default(),
            skipping: false,
            written: 0,
        }
    }
}

impl Entries {
    /// The transaction that the last entry belongs to.
    pub fn transaction(&self) -> &Heading {
        &self.commit
    }

    /// Passes over the first `changes`, which have been written already.
    pub fn after(self, changes: u64) -> Self {
        Self { written: changes, ..self }
    }

    /// How many are still to be passed over.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub async fn next(&mut self) -> io::Result<Option<Entry>> {
        loop {
            if self.chunk.is_empty() {
                let Some(chunk) = self.chunks.next() else { return Ok(None) };
                self.chunk = chunk.read().await?;
            }
            let record = Record::decode(&mut self.chunk)?;
            if self.chunk.is_empty() {
                // Or it would keep a large row in memory.
                self.chunk = Bytes::new();
            }
            match record {
                Record::Commit(commit, aborted) => {
                    (self.commit, self.aborted) = (commit, Aborted::decode(&aborted));
                    let was_loaded =
                        |loaded: &Arc<Visibility>| loaded.sees(commit.xid, commit.position);
                    self.is_wanted = commit.position >= self.from
                        && !self.loaded.as_ref().is_some_and(was_loaded);
                    self.skipping = !self.is_wanted;
                }
                Record::Subtransaction(distance) => {
                    self.skipping = !self.is_wanted || self.aborted.contains(distance);
                }
                Record::Relation(body) => return Ok(Some(Entry::Relation(body))),
                _ if self.skipping => {}
                Record::Row(..) | Record::Truncate if self.commit.only_notices => {}
                Record::Row(..) | Record::Truncate if self.written > 0 => self.written -= 1,
                Record::Row(op, body) => return Ok(Some(Entry::Row(op, body))),
                Record::Truncate => return Ok(Some(Entry::Truncate)),
                Record::Notice(place, body) => {
                    return Ok(Some(Entry::Notice(QueuedNotice {
                        commit: self.commit.position,
                        is_echo: self.commit.is_echo,
                        place,
                        body,
                    })));
                }
            }
        }
    }
}

/// Whether both are the same allocation, which is all that is worth checking for each row.
fn same(known: Option<&Bytes>, relation: &Bytes) -> bool {
    known.is_some_and(|known| known.as_ptr() == relation.as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn rows(part: &mut Part, from: u64) -> Vec<Bytes> {
        let (mut entries, mut rows) = (part.entries(Lsn(from), None), Vec::new());
        while let Some(entry) = entries.next().await.unwrap() {
            rows.extend(if let Entry::Row(_, body) = entry { Some(body) } else { None });
        }
        rows
    }

    #[tokio::test]
    async fn aborted_subtransactions_and_loaded_commits_are_passed_over() {
        let spool = Spool::new(std::env::temp_dir(), 1 << 20);
        let (relation, mut part) = (Bytes::from("r"), Part::new(&spool));
        let mut aborted = Aborted::default();
        aborted.add(3..=3);
        aborted.add(2..=4);
        for commit in [10, 20] {
            let mut share = OpenPart::new(&spool);
            for sub in [0, 1, 2, 3, 4, 5, 0] {
                share.push_row(sub, &relation, RowOp::Insert, format!("{commit}.{sub}").as_bytes());
            }
            part.append(Heading { position: Lsn(commit), ..Heading::default() }, &aborted, share);
        }
        assert_eq!(rows(&mut part, 20).await, ["20.0", "20.1", "20.5", "20.0"]);
        assert_eq!(rows(&mut part, 10).await.len(), 8);
    }

    #[tokio::test]
    async fn what_exceeds_the_budget_goes_to_disk_and_is_freed_with_its_part() {
        let spool = Spool::new(std::env::temp_dir(), 256 << 10);
        let (relation, mut part, mut share) =
            (Bytes::from("r"), Part::new(&spool), OpenPart::new(&spool));
        let bodies: Vec<_> = (0..2000).map(|n| Bytes::from(format!("{n:1000}"))).collect();
        bodies.iter().for_each(|body| share.push_row(0, &relation, RowOp::Insert, body));
        part.append(Heading::default(), &Aborted::default(), share);
        assert_eq!(spool.disk_bytes(), 0);
        spool.spill().await.unwrap();
        assert!(spool.resident.get() <= 256 << 10 && spool.disk_bytes() > 1 << 20);
        assert_eq!(rows(&mut part, 0).await, bodies);
        drop(part);
        assert_eq!((spool.resident.get(), spool.loose.get(), spool.disk_bytes()), (0, 0, 0));
    }
}
