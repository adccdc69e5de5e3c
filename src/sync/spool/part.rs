//! One table's changes, written and read back.
//!
//! Nothing is ever cut out of a tape. What a rolled-back subtransaction wrote, and what a table
//! already has from its load, is passed over when the tape is read.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::record::{Aborted, Heading, Record, RowOp};
use super::tape::Tape;
use super::{Chunk, Spool, Visibility};
use crate::pg::Lsn;

/// One table's share of a transaction that has not committed yet.
pub struct OpenPart {
    tape: Tape,
    /// Kept off the tape, because the part that this one joins usually has it already.
    first_relation: Option<Bytes>,
    last_relation: Option<Bytes>,
    subtransaction: u32,
    pub has_notices: bool,
    /// Whether it may refer to rows of other tables, and whether it takes a key away.
    pub adds_rows: bool,
    pub removes_keys: bool,
}

/// One table's share of a run of committed transactions.
pub struct Part {
    tape: Tape,
    last_relation: Option<Bytes>,
}

/// What a reader of a part gets.
pub enum Entry {
    Relation(Bytes),
    Row(RowOp, Bytes),
    Truncate,
    Notice(Told),
}

/// A notice of DDL, as yet undecoded.
pub struct Told {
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
}

impl OpenPart {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self {
            tape: Tape::new(spool),
            first_relation: None,
            last_relation: None,
            subtransaction: 0,
            has_notices: false,
            adds_rows: false,
            removes_keys: false,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.tape.bytes()
    }

    pub fn seal(&mut self) {
        self.tape.seal();
    }

    pub fn push_row(&mut self, subtransaction: u32, relation: &Bytes, op: RowOp, body: &[u8]) {
        if !same(self.last_relation.as_ref(), relation) {
            match self.last_relation.replace(relation.clone()) {
                None => self.first_relation = Some(relation.clone()),
                Some(_) => self.tape.push(&Record::Relation(relation)),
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

    fn push(&mut self, subtransaction: u32, record: &Record<&[u8]>) {
        if std::mem::replace(&mut self.subtransaction, subtransaction) != subtransaction {
            self.tape.push(&Record::Subtransaction(subtransaction));
        }
        self.tape.push(record);
    }
}

impl Part {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self { tape: Tape::new(spool), last_relation: None }
    }

    pub fn seal(&mut self) {
        self.tape.seal();
    }

    /// Adds the share of a transaction.
    pub fn append(&mut self, commit: Heading, aborted: &Aborted, share: OpenPart) {
        self.tape.push(&Record::Commit(commit, &aborted.encode()));
        if let Some(relation) = share.first_relation {
            if !same(self.last_relation.as_ref(), &relation) {
                self.tape.push(&Record::Relation(&relation));
            }
            self.last_relation = share.last_relation;
        }
        self.tape.append(share.tape);
    }

    /// Reads the transactions that commit at or above `from`, but for those that were `loaded`.
    pub fn entries(&mut self, from: Lsn, loaded: Option<Arc<Visibility>>) -> Entries {
        Entries {
            chunks: self.tape.chunks().into_iter(),
            chunk: Bytes::new(),
            from,
            loaded,
            is_wanted: false,
            commit: Heading::default(),
            aborted: Aborted::default(),
            skipping: false,
        }
    }
}

impl Entries {
    /// The transaction that the last entry belongs to.
    pub fn transaction(&self) -> &Heading {
        &self.commit
    }

    pub fn next(&mut self) -> io::Result<Option<Entry>> {
        loop {
            if self.chunk.is_empty() {
                let Some(chunk) = self.chunks.next() else { return Ok(None) };
                self.chunk = chunk.read()?;
            }
            match Record::decode(&mut self.chunk)? {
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
                Record::Row(op, body) => return Ok(Some(Entry::Row(op, body))),
                Record::Truncate => return Ok(Some(Entry::Truncate)),
                Record::Notice(place, body) => {
                    return Ok(Some(Entry::Notice(Told {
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

    fn rows(part: &mut Part, from: u64) -> Vec<Bytes> {
        let mut entries = part.entries(Lsn(from), None);
        let all = std::iter::from_fn(|| entries.next().unwrap());
        all.filter_map(|entry| if let Entry::Row(_, body) = entry { Some(body) } else { None })
            .collect()
    }

    #[test]
    fn aborted_subtransactions_and_loaded_commits_are_passed_over() {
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
        assert_eq!(rows(&mut part, 20), ["20.0", "20.1", "20.5", "20.0"]);
        assert_eq!(rows(&mut part, 10).len(), 8);
    }

    #[test]
    fn what_exceeds_the_budget_goes_to_disk_and_is_freed_with_its_part() {
        let spool = Spool::new(std::env::temp_dir(), 256 << 10);
        let (relation, mut part, mut share) =
            (Bytes::from("r"), Part::new(&spool), OpenPart::new(&spool));
        let bodies: Vec<_> = (0..2000).map(|n| Bytes::from(format!("{n:1000}"))).collect();
        bodies.iter().for_each(|body| share.push_row(0, &relation, RowOp::Insert, body));
        part.append(Heading::default(), &Aborted::default(), share);
        assert!(spool.resident.get() <= 256 << 10 && spool.disk_bytes() > 1 << 20);
        assert_eq!(rows(&mut part, 0), bodies);
        drop(part);
        assert_eq!((spool.resident.get(), spool.loose.get(), spool.disk_bytes()), (0, 0, 0));
    }
}
