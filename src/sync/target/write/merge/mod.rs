//! Folds a run of changes to one table into their net effect. No I/O.
//!
//! With a strict key, each row is traced from the key that it had on the target through all its
//! updates. Otherwise the table is a bag: the source sends whole old rows, and what counts is how
//! many of each row come or go. Either way, deletes, then updates, then inserts lead to a state that
//! the source's table was in, so its unique indexes accept it.

use std::io;

use foldhash::HashMap;

use crate::sync::model::{Definition, Result, SyncError};
use crate::sync::pgoutput::{Cell, RowOp, Tuples, malformed, relation_columns};

/// Counted for each row on top of its values.
pub const ROW_OVERHEAD_BYTES: usize = 128;

/// Cells in pgoutput's encoding, one after another.
pub type Cells = Vec<u8>;

/// Where the stream's rows have the columns that we need.
pub struct Layout {
    width: usize,
    /// How many columns were added after these rows were written. They are NULL.
    padding: usize,
    /// Those that the target gets.
    pub carried: Vec<usize>,
    pub key: Vec<usize>,
    /// Those of the row filter's condition.
    pub operands: Vec<usize>,
    /// Whether updates and deletes tell the old key, and whether the whole old row.
    has_key: bool,
    pub has_whole_rows: bool,
}

impl Layout {
    /// Fails if the stream describes another table than the definition does. It may lack the last
    /// `appended` columns.
    pub fn new(relation: &[u8], definition: &Definition, appended: usize) -> Result<Self> {
        let Definition { shape, key, filter, .. } = definition;
        let (is_full, streamed) = relation_columns(relation)?;
        // PostgreSQL 18 sends stored generated columns too.
        let is_sent = |name: &str| streamed.iter().any(|sent| sent.name == name.as_bytes());
        let with_generated = streamed.len() > shape.carried().count()
            || shape.columns.iter().any(|it| it.generated.is_some() && is_sent(&it.name));
        let expected = shape
            .columns
            .iter()
            .filter(|c| c.generated.is_none() || with_generated && !c.is_virtual);
        let expected: Vec<_> = expected.collect();
        // Names arrive in the source's encoding. Any other agrees with UTF-8 only in ASCII.
        let is_utf8 = shape.locale.as_ref().is_some_and(|locale| locale.encoding == "UTF8");
        let is_named = |sent: &[u8], name: &str| match is_utf8 || sent.is_ascii() || name.is_ascii()
        {
            true => sent == name.as_bytes(),
            false => {
                sent.iter().copied().filter(u8::is_ascii).eq(name.bytes().filter(u8::is_ascii))
            }
        };
        let padding =
            expected.len().checked_sub(streamed.len()).filter(|lacking| *lacking <= appended);
        let alike = padding.is_some()
            && expected.iter().zip(&streamed).all(|(column, sent)| {
                is_named(sent.name, &column.name)
                    && (sent.type_oid, sent.typmod) == (column.type_oid, column.typmod)
            });
        if !alike {
            return Err(SyncError::needs_load("its columns have changed on the source"));
        }
        let place = |name: &String| expected.iter().position(|column| column.name == *name);
        let carried: Vec<usize> =
            definition.carried().filter_map(|column| place(&column.name)).collect();
        let operands = filter.condition.iter().flat_map(|condition| &condition.operands);
        let operands = operands.filter_map(|operand| place(&operand.column)).collect();
        let key_places: Vec<usize> = key.columns.iter().filter_map(place).collect();
        let in_identity = |places: &[usize]| {
            places.iter().all(|at| streamed.get(*at).is_none_or(|sent| sent.in_identity))
        };
        let (has_key, has_whole_rows) =
            (in_identity(&key_places), in_identity(&carried) && is_full);
        Ok(Self {
            width: streamed.len(),
            padding: padding.unwrap_or_default(),
            carried,
            key: key_places,
            operands,
            has_key,
            has_whole_rows,
        })
    }

    /// Decodes a change. Values that it left unchanged are taken from its old row, if that has them.
    /// An update may be read as the insert of its new row, or as the delete of its old one.
    pub fn read<'a>(&self, op: RowOp, body: &'a [u8]) -> io::Result<Tuples<'a>> {
        let Tuples { mut old, mut new } = Tuples::decode(body)?;
        let needed = if op == RowOp::Delete { &old } else { &new };
        if needed.len() != self.width || !old.is_empty() && old.len() != self.width {
            return Err(malformed());
        }
        for (cell, before) in new.iter_mut().zip(&old) {
            if *cell == Cell::Unchanged && matches!(before, Cell::Text(_)) {
                *cell = *before;
            }
        }
        for row in [&mut old, &mut new].into_iter().filter(|row| !row.is_empty()) {
            row.resize(self.width + self.padding, Cell::Null);
        }
        match op {
            RowOp::Insert => old.clear(),
            RowOp::Delete => new.clear(),
            RowOp::Update => {}
        }
        Ok(Tuples { old, new })
    }
}

/// The net effect of some changes.
#[derive(Default)]
pub struct Net {
    /// With a strict key: keys. Otherwise: whole rows, each with how many of it go.
    pub deletes: Vec<(Cells, u64)>,
    /// The key that the row has on the target, and its new values, some of which may be unchanged.
    pub updates: Vec<(Cells, Cells)>,
    pub inserts: Vec<Cells>,
}

struct Row {
    /// The key under which the target has the row, unless it is new.
    target_key: Option<Cells>,
    cells: Cells,
}

#[derive(Default)]
pub struct Merge {
    /// In the order of their first change, which keeps the target's heap and indexes compact.
    rows: Vec<Option<Row>>,
    by_key: HashMap<Cells, usize>,
    deleted: Vec<(Cells, u64)>,
    bag: HashMap<Cells, i64>,
    bytes: usize,
}

impl Merge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `bytes` is the size of the change. A key that is not `strict` needs whole old rows.
    pub fn add(
        &mut self,
        layout: &Layout,
        strict: bool,
        op: RowOp,
        Tuples { old, new }: Tuples<'_>,
        bytes: usize,
    ) -> Result<()> {
        let finds_row =
            if strict { layout.has_key } else { layout.has_whole_rows && !old.is_empty() };
        if op != RowOp::Insert && !finds_row {
            return Err(SyncError::needs_load("its key has changed on the source"));
        }
        self.bytes += bytes + ROW_OVERHEAD_BYTES;
        if strict {
            return self.add_by_key(layout, op, &old, new);
        }
        for (cells, count) in [(&old, -1), (&new, 1)] {
            if !cells.is_empty() {
                *self.bag.entry(pick(cells, &layout.carried)).or_default() += count;
            }
        }
        Ok(())
    }

    /// For an update that is not yet added: fills in the unchanged values that earlier changes had,
    /// and returns the key under which the target has the rest.
    pub fn fill_in<'a>(
        &'a self,
        layout: &Layout,
        old: &[Cell<'a>],
        new: &mut [Cell<'a>],
    ) -> io::Result<Cells> {
        let key = pick(if old.is_empty() { new } else { old }, &layout.key);
        let Some(row) = self.by_key.get(&key).and_then(|at| self.rows[*at].as_ref()) else {
            return Ok(key);
        };
        fill_from(&row.cells, layout, new)?;
        Ok(row.target_key.clone().unwrap_or(key))
    }

    pub fn finish(self) -> Net {
        let mut net = Net { deletes: self.deleted, ..Net::default() };
        for Row { target_key, cells } in self.rows.into_iter().flatten() {
            match target_key {
                Some(key) => net.updates.push((key, cells)),
                None => net.inserts.push(cells),
            }
        }
        for (cells, count) in self.bag {
            match usize::try_from(count) {
                Ok(count) => net.inserts.extend(std::iter::repeat_n(cells, count)),
                Err(_) => net.deletes.push((cells, count.unsigned_abs())),
            }
        }
        net
    }

    fn add_by_key(
        &mut self,
        layout: &Layout,
        op: RowOp,
        old: &[Cell<'_>],
        new: Vec<Cell<'_>>,
    ) -> Result<()> {
        let (mut target_key, mut earlier, mut place) = (None, None, None);
        if op != RowOp::Insert {
            let key = pick(if old.is_empty() { &new } else { old }, &layout.key);
            place = self.by_key.remove(&key);
            (target_key, earlier) = match place.and_then(|at| self.rows[at].take()) {
                Some(row) => (row.target_key, Some(row.cells)),
                None => (Some(key), None),
            };
        }
        if op == RowOp::Delete {
            self.deleted.extend(target_key.map(|key| (key, 1)));
            return Ok(());
        }
        let mut new = new;
        if let Some(earlier) = earlier.as_deref().filter(|_| new.contains(&Cell::Unchanged)) {
            fill_from(earlier, layout, &mut new)?;
        }
        let place = place.unwrap_or_else(|| {
            self.rows.push(None);
            self.rows.len() - 1
        });
        self.rows[place] = Some(Row { target_key, cells: pick(&new, &layout.carried) });
        match self.by_key.insert(pick(&new, &layout.key), place) {
            Some(_) => Err(SyncError::needs_load("its key is no longer unique on the source")),
            None => Ok(()),
        }
    }
}

fn fill_from<'a>(earlier: &'a [u8], layout: &Layout, new: &mut [Cell<'a>]) -> io::Result<()> {
    for (at, before) in layout.carried.iter().zip(cells(earlier)) {
        if new[*at] == Cell::Unchanged {
            new[*at] = before?;
        }
    }
    Ok(())
}

/// Reads [`Cells`] back.
pub fn cells(mut encoded: &[u8]) -> impl Iterator<Item = io::Result<Cell<'_>>> {
    std::iter::from_fn(move || (!encoded.is_empty()).then(|| Cell::decode(&mut encoded)))
}

pub fn pick(row: &[Cell<'_>], places: &[usize]) -> Cells {
    let size = |at: &usize| if let Cell::Text(text) = row[*at] { 5 + text.len() } else { 1 };
    let mut picked = Vec::with_capacity(places.iter().map(size).sum());
    places.iter().for_each(|at| row[*at].encode(&mut picked));
    picked
}

#[cfg(test)]
mod tests;
