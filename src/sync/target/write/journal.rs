//! Turns a run of changes into the rows of a history table. No I/O.

use foldhash::HashMap;

use super::merge::{Cells, Layout, Merge, ROW_OVERHEAD_BYTES, pick};
use crate::pg::Lsn;
use crate::sync::model::{Definition, History, Result, SyncError};
use crate::sync::pgoutput::{Cell, RowOp, Tuples};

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
    /// before it; then the commit's time. In place of a before image, a table with a mirror has the
    /// key under which that has the unchanged values. In a condensed history, a replaced row is `None`.
    pub rows: Vec<Option<(Cells, i64)>>,
    /// Condensed only: the keys whose rows are replaced, with the places of their new rows.
    pub keys: HashMap<Cells, usize>,
    /// Condensed only: whether all earlier rows go.
    pub emptied: bool,
    pub bytes: usize,
}

impl Journal {
    /// `merge` has the mirror's changes up to this one.
    pub fn add(
        &mut self,
        history: &History,
        (layout, merge): (&Layout, &Merge),
        stamp: &mut Stamp,
        op: RowOp,
        Tuples { old, new }: &Tuples<'_>,
    ) -> Result<()> {
        if history.needs_whole_rows()
            && op != RowOp::Insert
            && (!layout.has_whole_rows || old.is_empty())
        {
            return Err(SyncError::needs_load(
                "its history needs REPLICA IDENTITY FULL, which it no longer has",
            ));
        }
        let key_changed = op == RowOp::Update
            && !old.is_empty()
            && layout.key.iter().any(|at| old[*at] != new[*at]);
        let rest = |after: &[Cell<'_>]| match (history.both_images, history.mirror) {
            (true, _) if old.is_empty() => nulls(layout.carried.len()),
            (true, _) => pick(old, &layout.carried),
            (false, true) => pick(after, &layout.key),
            (false, false) => Cells::new(),
        };
        // Where no before image of a later row tells that the old key is gone, a delete has to.
        if op == RowOp::Delete || key_changed && (history.condensed || !history.both_images) {
            let only_key = |at: usize| if layout.key.contains(&at) { old[at] } else { Cell::Null };
            let after: Vec<Cell<'_>> = (0..old.len()).map(only_key).collect();
            self.push(history, layout, stamp, b'D', (&after, rest(&after)));
        }
        if op == RowOp::Delete {
            return Ok(());
        }
        let op = if key_changed && !history.both_images { RowOp::Insert } else { op };
        if history.needs_whole_rows() || !new.contains(&Cell::Unchanged) {
            self.push(history, layout, stamp, op as u8, (new, rest(new)));
        } else {
            let mut after = new.clone();
            let mirror_key = merge.fill_in(layout, old, &mut after)?;
            self.push(history, layout, stamp, op as u8, (&after, mirror_key));
        }
        Ok(())
    }

    pub fn truncate(&mut self, definition: &Definition, history: &History, stamp: &mut Stamp) {
        if history.condensed {
            *self = Self { emptied: true, ..Self::default() };
        }
        let width = definition.carried().count();
        let rest = match (history.both_images, history.mirror) {
            (true, _) => width,
            (false, true) => definition.key.columns.len(),
            (false, false) => 0,
        };
        self.bytes += ROW_OVERHEAD_BYTES;
        self.rows.push(Some(([stamp.next(b'T'), nulls(width + rest)].concat(), stamp.time)));
    }

    fn push(
        &mut self,
        history: &History,
        layout: &Layout,
        stamp: &mut Stamp,
        op: u8,
        (after, rest): (&[Cell<'_>], Cells),
    ) {
        let mut cells = stamp.next(op);
        layout.carried.iter().for_each(|at| after[*at].encode(&mut cells));
        cells.extend(rest);
        if history.condensed
            && let Some(earlier) = self.keys.insert(pick(after, &layout.key), self.rows.len())
        {
            self.rows[earlier] = None;
        }
        self.bytes += cells.len() + ROW_OVERHEAD_BYTES;
        self.rows.push(Some((cells, stamp.time)));
    }
}

fn nulls(count: usize) -> Cells {
    let mut cells = Cells::new();
    (0..count).for_each(|_| Cell::Null.encode(&mut cells));
    cells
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
