//! Gives a target table the snapshot's rows: several readers on the source, one COPY into the target's
//! transaction.
//!
//! Most rows of a reload are there already. To delete and insert them all would double the table, and
//! its indexes would take each row by itself. So both tables are compared first, and only the rows that
//! differ are written.

mod compare;
mod digests;
mod format;

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Bytes, BytesMut};
use futures_util::future::try_join_all;
use futures_util::{SinkExt, TryStreamExt};
use tokio::sync::mpsc;

use super::sessions;
use crate::pg::Session;
use crate::sync::model::{Definition, Result, Shape, SyncError};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::source::snapshot::Snapshot;
use digests::{Differences, Place};
use format::Format;

const CHUNK_BYTES: usize = 128 * 1024;
/// A table is split between readers only if each gets this many pages.
pub const MIN_PAGES_PER_READER: u64 = 1024;
/// A statement names at most this many rows.
const MAX_PLACES: usize = 20_000;

pub struct TableCopy<'a> {
    pub shared: &'a Shared,
    pub snapshot: &'a Snapshot,
    /// Sees the snapshot, and has the table locked.
    pub source: &'a Session,
    pub target: &'a Session,
    pub definition: &'a Definition,
    /// The definition's, as the target gets it.
    pub shape: Shape,
    pub pages: u64,
    pub old_rows: OldRows,
    /// Counts the source's rows.
    pub rows: &'a AtomicU64,
}

/// What becomes of the rows that the target has.
#[derive(Clone, Copy, PartialEq)]
pub enum OldRows {
    /// This transaction has truncated the table. The new rows are then frozen, so that an older
    /// snapshot sees them and not an empty table.
    Truncated,
    Compared,
    Deleted,
}

impl TableCopy<'_> {
    pub async fn run(&self) -> Result<()> {
        let actual = shapes::read_named(self.target, &self.definition.target).await?;
        let (format, table) =
            (Format::between(&self.shape, actual.as_ref()), self.definition.target.sql());
        if self.old_rows != OldRows::Truncated && self.has_old_rows().await? {
            // Other columns get their values anew with each row.
            let columns = actual.map(|actual| actual.columns.len()).filter(|count| *count > 0);
            if self.old_rows == OldRows::Compared && columns == Some(self.shape.carried().count()) {
                // The next attempt deletes all, and may thus get past a value that cannot be read.
                let put_off = |error: SyncError| match error.is_lasting() {
                    true => SyncError::later("its rows could not be compared"),
                    false => error,
                };
                if let Some(differences) = self.compare(format).await.map_err(put_off)? {
                    return self.mend(format, differences).await;
                }
            }
            self.target.batch_execute(&format!("DELETE FROM ONLY {table}")).await?;
        }
        self.rows.store(0, Relaxed);
        let readers = (self.pages / MIN_PAGES_PER_READER)
            .clamp(1, self.shared.settings.readers_per_load.get() as u64);
        self.write(format, async |chunks| {
            let slices = (0..readers).map(|n| self.read_slice(format, (n, readers), &chunks));
            try_join_all(slices).await.map(drop)
        })
        .await
    }

    async fn has_old_rows(&self) -> Result<bool> {
        let table = self.definition.target.sql();
        let any = format!(
            "LOCK TABLE ONLY {table} IN ROW EXCLUSIVE MODE; SELECT FROM ONLY {table} LIMIT 1"
        );
        let replies = self.target.simple_query(&any).await?;
        Ok(replies.iter().any(|reply| matches!(reply, tokio_postgres::SimpleQueryMessage::Row(_))))
    }

    async fn mend(
        &self,
        format: Format,
        Differences { on_source, on_target }: Differences,
    ) -> Result<()> {
        for places in on_target.chunks(MAX_PLACES) {
            let delete = format!(
                "DELETE FROM ONLY {} WHERE {}",
                self.definition.target.sql(),
                is_among(places)
            );
            if self.target.execute(&delete, &[]).await? != places.len() as u64 {
                return Err(SyncError::later("it was written on the target meanwhile"));
            }
        }
        self.write(format, async |chunks| {
            for places in on_source.chunks(MAX_PLACES) {
                let what = self.select(&self.shape.carried_list(), &is_among(places));
                read(self.source, format, &what, &chunks, &AtomicU64::default()).await?;
            }
            Ok(())
        })
        .await
    }

    /// Stores the chunks of whole rows that `reading` sends.
    async fn write<F: Future<Output = Result<()>>>(
        &self,
        format: Format,
        reading: impl FnOnce(mpsc::Sender<Bytes>) -> F,
    ) -> Result<()> {
        let (table, columns) = (self.definition.target.sql(), column_list(&self.shape));
        let freeze = self.old_rows == OldRows::Truncated;
        let into = format!("COPY {table} {columns} FROM STDIN (FORMAT {format}, FREEZE {freeze})");
        let mut sink = pin!(self.target.copy_in::<_, Bytes>(&into).await?);
        let (sender, mut chunks) = mpsc::channel::<Bytes>(4);
        let writing = async {
            sink.feed(Bytes::from_static(format.header())).await?;
            while let Some(mut chunk) = chunks.recv().await {
                // The driver copies what it is given, so it gets a large row bit by bit.
                while !chunk.is_empty() {
                    sink.send(chunk.split_to(chunk.len().min(2 * CHUNK_BYTES))).await?;
                }
                fail::fail_point!("load-during-copy");
            }
            Ok::<_, SyncError>(())
        };
        tokio::try_join!(reading(sender), writing)?;
        sink.finish().await?;
        Ok(())
    }

    /// Sends slice `n` of `of`.
    async fn read_slice(
        &self,
        format: Format,
        (n, of): (u64, u64),
        chunks: &mpsc::Sender<Bytes>,
    ) -> Result<()> {
        let (columns, from) =
            (self.shape.carried_list(), format!("ctid >= '({},0)'", self.pages * n / of));
        let what = match of - n {
            _ if of == 1 && self.definition.filter.is_empty() => {
                format!("{} {}", self.shape.name.sql(), column_list(&self.shape))
            }
            1 => self.select(&columns, &from),
            _ => self.select(
                &columns,
                &format!("{from} AND ctid < '({},0)'", self.pages * (n + 1) / of),
            ),
        };
        let own =
            if n == 0 { None } else { Some(sessions::open_reader(self.shared, "copy").await?) };
        if let Some(own) = &own {
            self.snapshot.show_to(own).await?;
        }
        read(own.as_ref().unwrap_or(self.source), format, &what, chunks, self.rows).await
    }

    /// A query, in parentheses, of the source's rows that pass the filter and `condition`.
    fn select(&self, columns: &str, condition: &str) -> String {
        let (table, filter) = (self.shape.name.sql(), self.definition.filter.predicate());
        format!("(SELECT {columns} FROM ONLY {table} WHERE {filter} AND {condition})")
    }
}

/// Sends the rows of `what` in chunks of whole rows, and adds them to `count`.
async fn read(
    source: &Session,
    format: Format,
    what: &str,
    chunks: &mpsc::Sender<Bytes>,
    count: &AtomicU64,
) -> Result<()> {
    let (mut rows, mut chunk, mut taken) =
        (pin!(format.read(source, what).await?), BytesMut::new(), 0);
    loop {
        let row = rows.try_next().await?;
        taken += u64::from(row.is_some());
        match &row {
            Some(row) if chunk.len() + row.len() < CHUNK_BYTES => chunk.extend_from_slice(row),
            // If the writer has gone, its own error ends the copy.
            _ => {
                count.fetch_add(std::mem::take(&mut taken), Relaxed);
                let _ = chunks.send(chunk.split().freeze()).await;
                let Some(row) = row else { return Ok(()) };
                match row.len() < CHUNK_BYTES {
                    true => chunk.extend_from_slice(&row),
                    false => _ = chunks.send(row).await,
                }
            }
        }
    }
}

/// `places` are in order. Their range keeps any plan from reading the whole table for each statement.
fn is_among(places: &[Place]) -> String {
    let (first, last) = (places[0], places[places.len() - 1]);
    let places = Vec::from_iter(places.iter().map(|place| format!("\"{place}\""))).join(",");
    format!("ctid BETWEEN '{first}' AND '{last}' AND ctid = ANY ('{{{places}}}')")
}

/// COPY takes no empty list.
fn column_list(shape: &Shape) -> String {
    let columns = shape.carried_list();
    if columns.is_empty() { columns } else { format!("({columns})") }
}
