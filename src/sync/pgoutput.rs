//! Decodes pgoutput's messages (protocol version 2), whatever transport brought them.

use std::io;

use bytes::Buf;

use crate::pg::Lsn;

pub type Xid = u32;

/// A change to one row. The values are pgoutput's tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum RowOp {
    Insert = b'I',
    Update = b'U',
    Delete = b'D',
}

/// A transaction's commit record.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub start: Lsn,
    pub end: Lsn,
    /// Microseconds since 2000 on the source's clock.
    pub time: i64,
}

pub enum Message<'a> {
    Begin(Xid),
    Commit(Commit),
    StreamStart(Xid),
    StreamStop,
    StreamCommit(Xid, Commit),
    StreamAbort {
        xid: Xid,
        subtransaction: Xid,
    },
    /// Inside a stream block, a change names the (sub)transaction that made it.
    Change(Option<Xid>, Change<'a>),
    /// The transaction was replicated into the source.
    Origin,
    /// A logical message that is part of its transaction.
    Logical {
        prefix: &'a [u8],
        content: &'a [u8],
    },
    /// Types, and other logical messages.
    Other,
}

pub enum Change<'a> {
    Relation(u32, &'a [u8]),
    Row(u32, RowOp, &'a [u8]),
    Truncate(Vec<u32>),
}

impl<'a> Message<'a> {
    pub fn decode(mut data: &'a [u8], in_stream_block: bool) -> io::Result<Self> {
        let commit = |mut data: &[u8]| {
            let _flags = data.try_get_u8()?;
            let (start, end) = (Lsn(data.try_get_u64()?), Lsn(data.try_get_u64()?));
            io::Result::Ok(Commit { start, end, time: data.try_get_i64()? })
        };
        Ok(match data.try_get_u8()? {
            b'B' => {
                let (_commit, _time) = (data.try_get_u64()?, data.try_get_i64()?);
                Self::Begin(data.try_get_u32()?)
            }
            b'C' => Self::Commit(commit(data)?),
            b'S' => Self::StreamStart(data.try_get_u32()?),
            b'E' => Self::StreamStop,
            b'c' => Self::StreamCommit(data.try_get_u32()?, commit(data)?),
            b'A' => {
                Self::StreamAbort { xid: data.try_get_u32()?, subtransaction: data.try_get_u32()? }
            }
            b'O' => Self::Origin,
            b'Y' => Self::Other,
            b'M' => {
                let _xid = in_stream_block.then(|| data.try_get_u32()).transpose()?;
                let (flags, _position) = (data.try_get_u8()?, data.try_get_u64()?);
                let (prefix, _length) = (c_string(&mut data)?, data.try_get_u32()?);
                if flags & 1 == 0 { Self::Other } else { Self::Logical { prefix, content: data } }
            }
            tag => {
                let xid = in_stream_block.then(|| data.try_get_u32()).transpose()?;
                let relation = data.try_get_u32()?;
                let change = match tag {
                    b'R' => Change::Relation(relation, data),
                    b'I' => Change::Row(relation, RowOp::Insert, data),
                    b'U' => Change::Row(relation, RowOp::Update, data),
                    b'D' => Change::Row(relation, RowOp::Delete, data),
                    b'T' => {
                        // Here the first number is the count of relations.
                        let _options = data.try_get_u8()?;
                        Change::Truncate(std::iter::from_fn(|| data.try_get_u32().ok()).collect())
                    }
                    _ => return Err(malformed()),
                };
                Self::Change(xid, change)
            }
        })
    }
}

/// A column of a Relation message.
pub struct StreamColumn<'a> {
    pub name: &'a [u8],
    pub type_oid: u32,
    pub typmod: i32,
    /// Whether updates and deletes carry its old value.
    pub in_identity: bool,
}

/// Whether a [`Change::Relation`] tells of REPLICA IDENTITY FULL, and its columns.
pub fn relation_columns(mut body: &[u8]) -> io::Result<(bool, Vec<StreamColumn<'_>>)> {
    let (_schema, _name) = (c_string(&mut body)?, c_string(&mut body)?);
    let is_full = body.try_get_u8()? == b'f';
    let count = body.try_get_u16()?;
    let column = |_| {
        let in_identity = body.try_get_u8()? & 1 != 0;
        let name = c_string(&mut body)?;
        Ok(StreamColumn {
            name,
            in_identity,
            type_oid: body.try_get_u32()?,
            typmod: body.try_get_i32()?,
        })
    };
    Ok((is_full, (0..count).map(column).collect::<io::Result<_>>()?))
}

/// One value of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that the update did not touch, and so did not send.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Cell<'a> {
    /// Takes the first cell off `data`.
    pub fn decode(data: &mut &'a [u8]) -> io::Result<Self> {
        match data.try_get_u8()? {
            b'n' => Ok(Self::Null),
            b'u' => Ok(Self::Unchanged),
            b't' => {
                let length = data.try_get_u32()? as usize;
                data.split_off(..length).map(Self::Text).ok_or_else(malformed)
            }
            _ => Err(malformed()),
        }
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(b'n'),
            Self::Unchanged => out.push(b'u'),
            Self::Text(text) => {
                out.push(b't');
                out.extend_from_slice(&(text.len() as u32).to_be_bytes());
                out.extend_from_slice(text);
            }
        }
    }
}

/// The rows in the body of a [`Change::Row`]. One that the message lacks is empty.
pub struct Tuples<'a> {
    pub old: Vec<Cell<'a>>,
    pub new: Vec<Cell<'a>>,
}

impl<'a> Tuples<'a> {
    pub fn decode(mut body: &'a [u8]) -> io::Result<Self> {
        let mut tuples = Self { old: Vec::new(), new: Vec::new() };
        while let Ok(kind) = body.try_get_u8() {
            let cells = if kind == b'N' { &mut tuples.new } else { &mut tuples.old };
            let count = body.try_get_u16()?;
            cells.reserve_exact(count.into());
            for _ in 0..count {
                cells.push(Cell::decode(&mut body)?);
            }
        }
        Ok(tuples)
    }
}

fn c_string<'a>(data: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let end = memchr::memchr(0, data).ok_or_else(malformed)?;
    let text = &data[..end];
    data.advance(end + 1);
    Ok(text)
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the source sent a malformed change")
}
