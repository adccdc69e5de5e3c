//! Collects pgoutput's messages into committed transactions, split by table.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::control::MARK_PREFIX;
use crate::pg::{Lsn, TableName};
use crate::sync::model::{CUE_PREFIX, DdlChange, Notice};
use crate::sync::pgoutput::{Cell, Change, Commit, Message, RowOp, Tuples, Xid, malformed};
use crate::sync::spool::{Aborted, Heading, OpenPart, Slice, Spool};

const MAX_MARK_BYTES: usize = 128;
/// A transaction is previewed once it has this much.
const PREVIEW_BYTES: usize = 4 << 20;

/// Where a transaction was first committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provenance {
    #[default]
    Local,
    /// Left out by sets with `origin = 'none'`.
    Replicated,
    /// It came from our own target, so it is always left out.
    Echo,
}

/// A committed transaction. Tables go by their OID on the source.
pub struct Transaction {
    pub xid: Xid,
    /// Where it made its first change.
    pub began: Lsn,
    pub commit: Commit,
    pub aborted: Aborted,
    pub provenance: Provenance,
    /// What may be the mark of a Freshgate's writer.
    pub mark: Option<String>,
    pub shares: HashMap<u32, OpenPart>,
    /// The tables that its DDL has touched, each with every name that it had, or with none if it
    /// was dropped. That includes DDL which was rolled back to a savepoint.
    pub touched: BTreeSet<(u32, Option<TableName>)>,
    pub alters_types: bool,
    /// Whether it has any DDL but on temporary objects.
    pub has_ddl: bool,
    /// Without event triggers: the tables that it has described anew, with their Relation messages.
    pub described: Vec<(u32, Bytes)>,
    /// Without event triggers: what may be the cue for a comparison's notices.
    pub cue: Option<u64>,
    /// Takes back its previews when it is dropped.
    pub previews: Option<DropGuard>,
}

/// What has come of a large transaction since its last preview. It has not committed yet.
pub struct Preview {
    /// The same for all of its previews. It is cancelled when they turn out to be of no use, and by
    /// whoever wants no more of them.
    pub stop: CancellationToken,
    pub slices: Vec<(u32, Slice)>,
}

#[derive(Default)]
struct Open {
    xid: Xid,
    began: Option<Lsn>,
    touched: BTreeSet<(u32, Option<TableName>)>,
    alters_types: bool,
    has_ddl: bool,
    shares: HashMap<u32, OpenPart>,
    discarded: HashSet<u32>,
    /// A streamed transaction sees its own uncommitted DDL, so it has its own descriptions.
    relations: HashMap<u32, Bytes>,
    aborted: Aborted,
    provenance: Provenance,
    mark: Option<String>,
    cue: Option<u64>,
    newest_subtransaction: u32,
    /// The bytes of its rows since its last preview, or its start.
    unseen_bytes: usize,
    previews: Option<DropGuard>,
}

pub struct Assembler {
    spool: Arc<Spool>,
    /// The OID of the table that our event triggers write, and how many notices it has brought.
    notices: (Option<u32>, u64),
    relations: HashMap<u32, Bytes>,
    /// The transaction between Begin and Commit, or that of the current stream block.
    current: Option<(Option<Xid>, Open)>,
    streamed: HashMap<Xid, Open>,
}

impl Transaction {
    /// Whether it has nothing but rows, which every set takes.
    pub fn is_plain(&self) -> bool {
        !self.has_ddl
            && self.provenance == Provenance::Local
            && !self.shares.values().any(|share| share.has_notices)
    }
}

impl Open {
    /// Notes what a notice says beyond its table. False if it is for no table's queue.
    fn note(&mut self, about: u32, change: DdlChange) -> bool {
        use DdlChange::{Altered, Arrival, Dropped, Objects, Surroundings, Unknown};
        self.has_ddl = true;
        self.alters_types |= matches!(change, Surroundings { .. } | Unknown);
        let is_queued = !matches!(change, Arrival { .. } | Objects);
        self.touched.extend(match change {
            Arrival { oid, name } => Some((oid, Some(name))),
            Altered { shape, .. } | Surroundings { shape, .. } => Some((about, Some(shape.name))),
            Dropped { .. } | Unknown => Some((about, None)),
            _ => None,
        });
        is_queued
    }

    fn preview(&mut self, spool: &Arc<Spool>, captured: Lsn) -> Option<Preview> {
        if self.unseen_bytes < PREVIEW_BYTES {
            return None;
        }
        self.unseen_bytes = 0;
        let is_plain = !self.has_ddl
            && self.aborted.is_empty()
            && self.discarded.is_empty()
            && self.provenance == Provenance::Local;
        let stop =
            self.previews.get_or_insert_with(|| CancellationToken::new().drop_guard()).token();
        if !is_plain || stop.is_cancelled() {
            stop.cancel();
            return None;
        }
        let heading = Heading { position: captured, began: self.began?, ..Heading::default() };
        let slices =
            self.shares.iter_mut().filter_map(|(oid, it)| Some((*oid, it.slice(spool, heading)?)));
        Some(Preview { stop: stop.clone(), slices: slices.collect() })
    }

    fn take_back_previews(&self) {
        self.previews.iter().for_each(|previews| previews.token().cancel());
    }
}

impl Assembler {
    pub fn new(spool: Arc<Spool>, notices: Option<u32>) -> Self {
        let (relations, current, streamed) = Default::default();
        Self { spool, notices: (notices, 0), relations, current, streamed }
    }

    /// Takes the message for the WAL record at `position`, and returns the transaction that it commits.
    pub fn take(&mut self, position: Lsn, data: &[u8]) -> io::Result<Option<Transaction>> {
        let in_stream_block = matches!(self.current, Some((Some(_), _)));
        match Message::decode(data, in_stream_block)? {
            Message::Change(xid, change) => self.change(position, xid, change)?,
            Message::Begin(xid) => self.current = Some((None, Open { xid, ..Open::default() })),
            Message::Commit(commit) => {
                let (_, open) = self.current.take().ok_or_else(malformed)?;
                return Ok(Some(self.commit(commit, open)));
            }
            Message::StreamStart(xid) => {
                self.current = Some((Some(xid), self.streamed.remove(&xid).unwrap_or_default()));
            }
            Message::StreamStop => {
                let Some((Some(xid), open)) = self.current.take() else { return Err(malformed()) };
                self.streamed.insert(xid, open);
            }
            Message::StreamCommit(xid, commit) => {
                let open = self.streamed.remove(&xid).unwrap_or_default();
                return Ok(Some(self.commit(commit, Open { xid, ..open })));
            }
            Message::StreamAbort { xid, subtransaction } => self.abort(xid, subtransaction),
            Message::Origin => {
                self.current.as_mut().ok_or_else(malformed)?.1.provenance = Provenance::Replicated
            }
            Message::Logical { prefix, content }
                if prefix == MARK_PREFIX.as_bytes() && content.len() <= MAX_MARK_BYTES =>
            {
                self.current.as_mut().ok_or_else(malformed)?.1.mark =
                    String::from_utf8(content.to_vec()).ok();
            }
            Message::Logical { prefix, content }
                if prefix == CUE_PREFIX.as_bytes() && self.notices.0.is_none() =>
            {
                self.current.as_mut().ok_or_else(malformed)?.1.cue =
                    std::str::from_utf8(content).ok().and_then(|cue| cue.parse().ok());
            }
            Message::Logical { .. } | Message::Other => {}
        }
        Ok(None)
    }

    /// Has a transaction begin with a notice about the table `oid`, after those that it was given before.
    pub fn prepend_notice(&mut self, transaction: &mut Transaction, oid: u32, notice: &[u8]) {
        self.notices.1 += 1;
        let share = transaction.shares.entry(oid).or_insert_with(|| OpenPart::new(&self.spool));
        share.prepend_notice(&self.spool, self.notices.1, notice);
    }

    /// Of the open transactions that have grown by much. They commit at or above `captured`.
    pub fn previews(&mut self, captured: Lsn) -> Vec<Preview> {
        let spool = Arc::clone(&self.spool);
        self.open().filter_map(|open| open.preview(&spool, captured)).collect()
    }

    /// The uncommitted bytes of each table, once for each transaction.
    pub fn sizes(&mut self) -> impl Iterator<Item = (u32, u64)> {
        self.open().flat_map(|open| open.shares.iter().map(|(oid, share)| (*oid, share.bytes())))
    }

    /// Forgets what open transactions wrote, and will write, to a table that needs a new load.
    /// If that load's snapshot lacks one of them, its commit brings about another load.
    pub fn discard(&mut self, relation: u32) {
        for open in self.open() {
            if open.shares.remove(&relation).is_some() {
                open.discarded.insert(relation);
                open.take_back_previews();
            }
        }
    }

    pub fn seal_all(&mut self) {
        self.open().flat_map(|open| open.shares.values_mut()).for_each(OpenPart::seal);
    }

    fn open(&mut self) -> impl Iterator<Item = &mut Open> {
        self.streamed.values_mut().chain(self.current.as_mut().map(|(_, open)| open))
    }

    fn change(&mut self, position: Lsn, xid: Option<Xid>, change: Change<'_>) -> io::Result<()> {
        let (top, open) = self.current.as_mut().ok_or_else(malformed)?;
        let distance = xid.zip(*top).map_or(0, |(xid, top)| xid.wrapping_sub(top));
        open.newest_subtransaction = open.newest_subtransaction.max(distance);
        if !matches!(change, Change::Relation(..)) {
            open.began.get_or_insert(position);
        }
        let new_share = || OpenPart::new(&self.spool);
        match change {
            Change::Relation(oid, body) => {
                open.relations.insert(oid, Bytes::copy_from_slice(body));
            }
            Change::Row(oid, RowOp::Insert, body) if Some(oid) == self.notices.0 => {
                let [Cell::Text(about), Cell::Text(notice), ..] = Tuples::decode(body)?.new[..]
                else {
                    return Err(malformed());
                };
                let about = std::str::from_utf8(about)
                    .ok()
                    .and_then(|oid| oid.parse().ok())
                    .ok_or_else(malformed)?;
                if open.note(about, Notice::decode(notice).change) {
                    self.notices.1 += 1;
                    let share = open.shares.entry(about).or_insert_with(new_share);
                    share.push_notice(distance, self.notices.1, notice);
                }
            }
            Change::Row(oid, ..) if open.discarded.contains(&oid) => {}
            Change::Row(oid, op, body) => {
                let relation = open.relations.get(&oid).or_else(|| self.relations.get(&oid));
                let share = open.shares.entry(oid).or_insert_with(new_share);
                share.push_row(distance, relation.ok_or_else(malformed)?, op, body);
                open.unseen_bytes += body.len();
            }
            Change::Truncate(oids) => {
                for oid in oids {
                    open.shares.entry(oid).or_insert_with(new_share).push_truncate(distance);
                }
            }
        }
        Ok(())
    }

    fn commit(&mut self, commit: Commit, mut open: Open) -> Transaction {
        for oid in &open.discarded {
            let mut share = OpenPart::new(&self.spool);
            self.notices.1 += 1;
            share.push_notice(0, self.notices.1, Notice::UNKNOWN);
            open.shares.insert(*oid, share);
        }
        let described = open.relations.iter().filter(|_| self.notices.0.is_none());
        let described = described.map(|(oid, relation)| (*oid, relation.clone())).collect();
        self.relations.extend(open.relations);
        Transaction {
            described,
            cue: open.cue,
            previews: open.previews,
            xid: open.xid,
            began: open.began.unwrap_or(commit.start),
            commit,
            touched: open.touched,
            alters_types: open.alters_types,
            has_ddl: open.has_ddl,
            aborted: open.aborted,
            provenance: open.provenance,
            mark: open.mark,
            shares: open.shares,
        }
    }

    fn abort(&mut self, xid: Xid, subtransaction: Xid) {
        if xid == subtransaction {
            self.streamed.remove(&xid);
        } else if let Some(open) = self.streamed.get_mut(&xid) {
            // A higher id that was handed out while this subtransaction ran is one of its children.
            let distance = subtransaction.wrapping_sub(xid);
            open.newest_subtransaction = open.newest_subtransaction.max(distance);
            open.aborted.add(distance..=open.newest_subtransaction);
            open.take_back_previews();
            // The source describes each table again before this transaction's next change to it.
            open.relations.clear();
        }
    }
}
