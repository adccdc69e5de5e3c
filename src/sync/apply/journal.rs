//! Turns a run of changes into the rows of a history table. No I/O.

use foldhash::HashMap;

use super::merge::{Cells, Layout, ROW_OVERHEAD_BYTES, pick};
use crate::pg::Lsn;
use crate::sync::capture::pgoutput::{Cell, Tuples};
use crate::sync::ccd::History;
use crate::sync::error::SyncError;
use crate::sync::spool::RowOp;

/// Where in the stream a change stands.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub commit: Lsn,
    /// Microseconds since 2000.
    pub time: i64,
    /// Of the last row written for this commit.
    pub seq: u64,
}

#[derive(Default)]
pub struct Journal {
    /// `_op`, `_commit_lsn`, `_seq`, the carried columns after the change, and with both images,
    /// before it; then the commit's time. A condensed history leaves gaps.
    pub rows: Vec<Option<(Cells, i64)>>,
    /// Condensed only: the keys whose rows are replaced, with the places of their new rows.
    pub keys: HashMap<Cells, usize>,
    /// Condensed only: whether all earlier rows go.
    pub emptied: bool,
    pub bytes: usize,
}

impl Journal {
    pub fn add(
        &mut self,
        history: &History,
        layout: &Layout,
        stamp: &mut Stamp,
        op: RowOp,
        Tuples { old, new }: &Tuples<'_>,
    ) -> Result<(), SyncError> {
        if op != RowOp::Insert && (!layout.has_whole_rows || old.is_empty()) {
            return Err(SyncError::NeedsLoad(
                "its history needs REPLICA IDENTITY FULL, which it no longer has".into(),
            ));
        }
        let key_changed = op == RowOp::Update && layout.key.iter().any(|at| old[*at] != new[*at]);
        // Where no before image of a later row tells that the old key is gone, a delete has to.
        if op == RowOp::Delete || key_changed && (history.condensed || !history.both_images) {
            let only_key = |at: usize| if layout.key.contains(&at) { old[at] } else { Cell::Null };
            let after: Vec<Cell<'_>> = (0..old.len()).map(only_key).collect();
            self.push(history, layout, stamp, b'D', (&after, old));
        }
        if op != RowOp::Delete {
            let op = if key_changed && !history.both_images { RowOp::Insert } else { op };
            self.push(history, layout, stamp, op as u8, (new, old));
        }
        Ok(())
    }

    /// `width` is the number of carried columns.
    pub fn truncate(&mut self, history: &History, width: usize, stamp: &mut Stamp) {
        if history.condensed {
            *self = Self { emptied: true, ..Self::default() };
        }
        let mut cells = stamp.next(b'T');
        (0..width * (1 + usize::from(history.both_images)))
            .for_each(|_| Cell::Null.encode(&mut cells));
        self.bytes += ROW_OVERHEAD_BYTES;
        self.rows.push(Some((cells, stamp.time)));
    }

    fn push(
        &mut self,
        history: &History,
        layout: &Layout,
        stamp: &mut Stamp,
        op: u8,
        (after, before): (&[Cell<'_>], &[Cell<'_>]),
    ) {
        let mut cells = stamp.next(op);
        for image in [after, before].into_iter().take(1 + usize::from(history.both_images)) {
            layout
                .carried
                .iter()
                .for_each(|at| image.get(*at).unwrap_or(&Cell::Null).encode(&mut cells));
        }
        if history.condensed
            && let Some(earlier) = self.keys.insert(pick(after, &layout.key), self.rows.len())
        {
            self.rows[earlier] = None;
        }
        self.bytes += cells.len() + ROW_OVERHEAD_BYTES;
        self.rows.push(Some((cells, stamp.time)));
    }
}

impl Stamp {
    /// The first cells of the next row.
    fn next(&mut self, op: u8) -> Cells {
        self.seq += 1;
        let mut cells = Cells::new();
        for text in [&[op], self.commit.to_string().as_bytes(), self.seq.to_string().as_bytes()] {
            Cell::Text(text).encode(&mut cells);
        }
        cells
    }
}
