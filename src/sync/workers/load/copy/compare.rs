//! Reads a table on both servers at once, to learn which rows a load has to write.

use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::sync::mpsc;

use super::digests::{Differences, Digests, Side};
use super::format::Format;
use super::{CHUNK_BYTES, TableCopy};
use crate::sync::model::{Result, SyncError};
use crate::sync::pgoutput::malformed;

/// Their places are kept in memory, 8 bytes each.
const MAX_DIFFERENCES: usize = 8_000_000;

impl TableCopy<'_> {
    /// `None` if there are too many.
    pub(super) async fn compare(&self, format: Format) -> Result<Option<Differences>> {
        let (sender, mut chunks) = mpsc::channel::<(Side, Vec<Bytes>)>(2);
        let mut digests = Digests::new(self.shared.pair.state_dir.clone());
        let digesting = tokio::task::spawn_blocking(move || {
            while let Some((side, rows)) = chunks.blocking_recv() {
                for row in rows {
                    let (place, values) = format.split(&row).ok_or_else(malformed)?;
                    digests.add(side, place, values)?;
                }
            }
            digests.differences(MAX_DIFFERENCES)
        });
        let other = sender.clone();
        tokio::try_join!(
            self.scan(Side::Source, format, sender),
            self.scan(Side::Target, format, other)
        )?;
        let failed = |error| SyncError::later(format!("its rows could not be compared: {error}"));
        digesting.await.map_err(io::Error::other)?.map_err(failed)
    }

    async fn scan(
        &self,
        side: Side,
        format: Format,
        chunks: mpsc::Sender<(Side, Vec<Bytes>)>,
    ) -> Result<()> {
        let columns = format!("ctid, {}", self.shape.carried_list());
        let (session, what) = match side {
            Side::Source => (self.source, self.select(&columns, "true")),
            Side::Target => (
                self.target,
                format!("(SELECT {columns} FROM ONLY {})", self.definition.target.sql()),
            ),
        };
        let (mut rows, mut chunk, mut bytes) =
            (pin!(format.read(session, &what).await?), Vec::new(), 0);
        let mut more = true;
        while more {
            let row = rows.try_next().await?;
            (more, bytes) = (row.is_some(), bytes + row.as_ref().map_or(0, Bytes::len));
            chunk.extend(row);
            if !more || bytes >= CHUNK_BYTES {
                if matches!(side, Side::Source) {
                    self.rows.fetch_add(chunk.len() as u64, Relaxed);
                    fail::fail_point!("load-during-copy");
                }
                // If the digests have failed, their own error ends the load.
                let _ = chunks.send((side, std::mem::take(&mut chunk))).await;
                bytes = 0;
            }
        }
        Ok(())
    }
}
