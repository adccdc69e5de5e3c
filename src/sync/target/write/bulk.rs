//! Many new rows as the data of a COPY, which the target stores faster than those of an INSERT.

use std::pin::Pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::{CopyInSink, Statement};

use super::merge::{Cells, cells};
use crate::pg::Session;
use crate::sync::model::{Result, SyncError};
use crate::sync::pgoutput::{Cell, malformed};

/// A COPY waits for the statements before it, and for a round trip. Fewer rows do not repay that.
pub const MIN_ROWS: usize = 500;

/// A COPY whose data are on their way.
pub struct Copying {
    sink: Pin<Box<CopyInSink<Bytes>>>,
    rows: u64,
}

pub struct Bulk {
    statement: Statement,
    text: Bytes,
    rows: u64,
}

impl Bulk {
    pub fn new(statement: &Statement, rows: &[Cells]) -> Result<Self> {
        let mut text = Vec::with_capacity(rows.iter().map(Vec::len).sum());
        rows.iter().try_for_each(|row| encode(row, &mut text))?;
        Ok(Self { statement: statement.clone(), text: text.into(), rows: rows.len() as u64 })
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Call only when all earlier statements have been answered.
    pub async fn start(self, session: &Session) -> Result<Copying> {
        let mut sink = Box::pin(session.copy_in(&self.statement).await?);
        sink.send(self.text).await?;
        Ok(Copying { sink, rows: self.rows })
    }
}

impl Copying {
    pub async fn finish(mut self) -> Result<()> {
        let stored = self.sink.as_mut().finish().await?;
        if stored == self.rows { Ok(()) } else { Err(SyncError::RowMissing("inserted")) }
    }
}

/// Appends a line of COPY's text format.
fn encode(row: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
    for (at, cell) in cells(row).enumerate() {
        out.extend((at > 0).then_some(b'\t'));
        match cell? {
            Cell::Null => out.extend_from_slice(b"\\N"),
            Cell::Text(text) => escape(text, out),
            Cell::Unchanged => return Err(malformed()),
        }
    }
    out.push(b'\n');
    Ok(())
}

fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
    {
        let letter = match text[at] {
            b'\t' => b't',
            b'\n' => b'n',
            b'\r' => b'r',
            backslash => backslash,
        };
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(&[b'\\', letter]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}
