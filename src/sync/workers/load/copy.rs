//! Moves a table's rows: several readers on the source, one COPY into the target's transaction.

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Bytes, BytesMut};
use futures_util::future::try_join_all;
use futures_util::{SinkExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_postgres::types::{Kind, Type};

use super::sessions;
use crate::pg::Session;
use crate::sync::model::{Column, Definition, Result, Shape, SyncError};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::source::snapshot::Snapshot;

const CHUNK_BYTES: usize = 128 * 1024;
/// A table is split between readers only if each gets this many pages.
pub const MIN_PAGES_PER_READER: u64 = 1024;
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xff\xff";

pub struct TableCopy<'a> {
    pub shared: &'a Shared,
    pub snapshot: &'a Snapshot,
    /// Sees the snapshot, and has the table locked.
    pub source: &'a Session,
    pub target: &'a Session,
    pub definition: &'a Definition,
    pub pages: u64,
    /// Whether this transaction has truncated the target table. The rows are then frozen, so that
    /// an older snapshot sees them and not an empty table.
    pub truncated: bool,
    pub rows: &'a AtomicU64,
}

impl TableCopy<'_> {
    pub async fn run(&self) -> Result<()> {
        let (shape, target) = (&self.definition.target_shape(), &self.definition.target);
        let actual = shapes::read_named(self.target, target).await?;
        let on_target = |column: &Column| Some(actual.as_ref()?.column(&column.name)?.type_oid);
        let same_type = |column: &Column| on_target(column) == Some(column.type_oid);
        let binary =
            shape.carried().all(|column| is_portable(column.type_oid) && same_type(column));
        let format = if binary { "binary" } else { "text" };
        let (table, columns, freeze) = (target.sql(), column_list(shape), self.truncated);
        let into = format!("COPY {table} {columns} FROM STDIN (FORMAT {format}, FREEZE {freeze})");
        let mut sink = pin!(self.target.copy_in::<_, Bytes>(&into).await?);

        let (sender, mut chunks) = mpsc::channel(4);
        let readers = (self.pages / MIN_PAGES_PER_READER)
            .clamp(1, self.shared.settings.readers_per_load.get() as u64);
        let reading =
            try_join_all((0..readers).map(|n| self.read(n, readers, binary, sender.clone())));
        drop(sender);
        let writing = async {
            if binary {
                sink.send(Bytes::from_static(BINARY_HEADER)).await?;
            }
            while let Some(chunk) = chunks.recv().await {
                sink.send(chunk).await?;
                fail::fail_point!("load-during-copy");
            }
            Ok::<_, SyncError>(())
        };
        tokio::try_join!(reading, writing)?;
        sink.finish().await?;
        Ok(())
    }

    /// Sends slice `n` of `of` in chunks of whole rows.
    async fn read(&self, n: u64, of: u64, binary: bool, chunks: mpsc::Sender<Bytes>) -> Result<()> {
        let (shape, filter) = (&self.definition.target_shape(), &self.definition.filter);
        let (table, columns) = (shape.name.sql(), shape.carried_list());
        let from = format!("{} AND ctid >= '({},0)'", filter.predicate(), self.pages * n / of);
        let what = match of - n {
            _ if of == 1 && filter.is_empty() => format!("{table} {}", column_list(shape)),
            1 => format!("(SELECT {columns} FROM ONLY {table} WHERE {from})"),
            _ => format!(
                "(SELECT {columns} FROM ONLY {table} WHERE {from} AND ctid < '({},0)')",
                self.pages * (n + 1) / of
            ),
        };
        let own =
            if n == 0 { None } else { Some(sessions::open_reader(self.shared, "copy").await?) };
        if let Some(own) = &own {
            self.snapshot.show_to(own).await?;
        }
        let format = if binary { "binary" } else { "text" };
        let copy = format!("COPY {what} TO STDOUT (FORMAT {format})");
        let mut messages = pin!(own.as_ref().unwrap_or(self.source).copy_out(&copy).await?);

        // Each message is one row. In binary, the first also has the header and the last the trailer.
        let (mut chunk, mut rows, mut skip) =
            (BytesMut::new(), 0, if binary { BINARY_HEADER.len() } else { 0 });
        let mut more = true;
        while more {
            match messages.try_next().await? {
                Some(message) => {
                    let row = message.get(std::mem::take(&mut skip)..).unwrap_or_default();
                    if !(binary && row == BINARY_TRAILER) {
                        chunk.extend_from_slice(row);
                        rows += 1;
                    }
                }
                None => more = false,
            }
            if !more || chunk.len() >= CHUNK_BYTES {
                self.rows.fetch_add(std::mem::take(&mut rows), Relaxed);
                // If the writer has gone, its own error ends the copy.
                let _ = chunks.send(std::mem::take(&mut chunk).freeze()).await;
            }
        }
        Ok(())
    }
}

/// COPY takes no empty list.
fn column_list(shape: &Shape) -> String {
    let columns = shape.carried_list();
    if columns.is_empty() { columns } else { format!("({columns})") }
}

/// Whether a type's binary form means the same on any server.
fn is_portable(oid: u32) -> bool {
    const PLAIN: &[Type] = &[
        Type::BOOL,
        Type::BYTEA,
        Type::INT2,
        Type::INT4,
        Type::INT8,
        Type::FLOAT4,
        Type::FLOAT8,
        Type::NUMERIC,
        Type::TEXT,
        Type::VARCHAR,
        Type::BPCHAR,
        Type::JSON,
        Type::JSONB,
        Type::UUID,
        Type::DATE,
        Type::TIME,
        Type::TIMESTAMP,
        Type::TIMESTAMPTZ,
    ];
    Type::from_oid(oid).is_some_and(|ty| match ty.kind() {
        Kind::Array(element) => PLAIN.contains(element),
        _ => PLAIN.contains(&ty),
    })
}
