//! The source's foreign keys, which say whose earlier changes a table's change depends on.

use std::sync::Arc;

use foldhash::HashMap;

/// For each table, the other side of each of its keys.
type Sides = HashMap<u32, Vec<Arc<[u32]>>>;

/// Tables go by their OIDs on the source.
#[derive(Default)]
pub struct ForeignKeys {
    referenced: Sides,
    referencing: Sides,
}

impl ForeignKeys {
    pub fn add(&mut self, referencing: Arc<[u32]>, referenced: Arc<[u32]>) {
        link(&mut self.referenced, &referencing, &referenced);
        link(&mut self.referencing, &referenced, &referencing);
    }

    /// The tables that rows of `table` refer to.
    pub fn referenced_by(&self, table: u32) -> impl Iterator<Item = u32> {
        other_sides(&self.referenced, table)
    }

    /// The tables whose rows refer to `table`.
    pub fn referencing(&self, table: u32) -> impl Iterator<Item = u32> {
        other_sides(&self.referencing, table)
    }
}

fn link(sides: &mut Sides, from: &Arc<[u32]>, to: &Arc<[u32]>) {
    from.iter().for_each(|table| sides.entry(*table).or_default().push(Arc::clone(to)));
}

fn other_sides(sides: &Sides, table: u32) -> impl Iterator<Item = u32> {
    sides.get(&table).into_iter().flatten().flat_map(|side| side.iter().copied())
}
