//! The records on a buffer: a tag, a length and a body. They never outlive the process.

use std::io;
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, Bytes};

use crate::pg::Lsn;
use crate::sync::pgoutput::RowOp;

/// The subtransactions that were rolled back, by their distance from the top transaction's id.
#[derive(Clone, Debug, Default)]
pub struct Aborted(Vec<RangeInclusive<u32>>);

impl Aborted {
    /// Ranges come in the order of their ends, and a later one may swallow earlier ones.
    pub fn add(&mut self, range: RangeInclusive<u32>) {
        let mut start = *range.start();
        while let Some(overlapping) = self.0.pop_if(|last| *last.end() >= start) {
            start = start.min(*overlapping.start());
        }
        self.0.push(start..=*range.end());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, subtransaction: u32) -> bool {
        let at = self.0.partition_point(|range| *range.end() < subtransaction);
        self.0.get(at).is_some_and(|range| range.contains(&subtransaction))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let bounds = self.0.iter().flat_map(|range| [*range.start(), *range.end()]);
        bounds.flat_map(u32::to_be_bytes).collect()
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Self {
        let range = || Some(bytes.try_get_u32().ok()?..=bytes.try_get_u32().ok()?);
        Self(std::iter::from_fn(range).collect())
    }
}

/// What a buffer says of a transaction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heading {
    /// Where its commit starts.
    pub position: Lsn,
    /// Where it made its first change.
    pub began: Lsn,
    pub xid: u32,
    /// Microseconds since 2000.
    pub time: i64,
    /// Whether its rows are left out, and only its notices count.
    pub only_notices: bool,
    /// Whether it came from our target, which therefore has its schema changes already.
    pub is_echo: bool,
}

pub enum Record<B> {
    /// What follows belongs to this transaction. The body is its [`Aborted`].
    Commit(Heading, B),
    /// What follows belongs to this subtransaction.
    Subtransaction(u32),
    /// The body of the Relation message that describes the rows that follow.
    Relation(B),
    Row(RowOp, B),
    Truncate,
    /// A notice of DDL, and its place among those of all tables.
    Notice(u64, B),
}

impl Record<&[u8]> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |tag: u8, head: &[u8], body: &[u8]| {
            out.reserve(5 + head.len() + body.len());
            out.put_u8(tag);
            out.put_u32((head.len() + body.len()) as u32);
            out.put_slice(head);
            out.put_slice(body);
        };
        match *self {
            Self::Commit(
                Heading { position, began, xid, time, only_notices, is_echo },
                aborted,
            ) => {
                let mut head = [0; 30];
                let mut rest = &mut head[..];
                rest.put_u64(position.0);
                rest.put_u64(began.0);
                rest.put_u32(xid);
                rest.put_i64(time);
                rest.put_slice(&[only_notices.into(), is_echo.into()]);
                put(b'C', &head, aborted);
            }
            Self::Subtransaction(distance) => put(b'S', &distance.to_be_bytes(), &[]),
            Self::Relation(body) => put(b'R', &[], body),
            Self::Row(op, body) => put(op as u8, &[], body),
            Self::Truncate => put(b'T', &[], &[]),
            Self::Notice(place, body) => put(b'N', &place.to_be_bytes(), body),
        }
    }
}

impl Record<Bytes> {
    /// Takes the first record off `chunk`.
    pub fn decode(chunk: &mut Bytes) -> io::Result<Self> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the spool is damaged");
        let tag = chunk.try_get_u8()?;
        let length = chunk.try_get_u32()? as usize;
        let mut body =
            (length <= chunk.len()).then(|| chunk.split_to(length)).ok_or_else(damaged)?;
        Ok(match tag {
            b'C' => {
                let (position, began) = (Lsn(body.try_get_u64()?), Lsn(body.try_get_u64()?));
                let (xid, time) = (body.try_get_u32()?, body.try_get_i64()?);
                let (only_notices, is_echo) = (body.try_get_u8()? != 0, body.try_get_u8()? != 0);
                Self::Commit(Heading { position, began, xid, time, only_notices, is_echo }, body)
            }
            b'S' => Self::Subtransaction(body.try_get_u32()?),
            b'R' => Self::Relation(body),
            b'I' => Self::Row(RowOp::Insert, body),
            b'U' => Self::Row(RowOp::Update, body),
            b'D' => Self::Row(RowOp::Delete, body),
            b'T' => Self::Truncate,
            b'N' => Self::Notice(body.try_get_u64()?, body),
            _ => return Err(damaged()),
        })
    }
}
