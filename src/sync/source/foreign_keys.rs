//! The source's foreign keys, which say whose earlier changes a table's change depends on.

use std::sync::Arc;

use foldhash::HashMap;

use crate::pg::Session;

/// Each key's two sides. A partitioned table's partitions stand for it.
const KEYS: &str = "
    WITH RECURSIVE keys AS (
        SELECT DISTINCT conrelid, confrelid FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
    ), tree (root, oid) AS (
        SELECT side, side FROM keys, unnest(ARRAY[conrelid, confrelid]) side
        UNION SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
        JOIN pg_class c ON c.oid = inhrelid AND relispartition
    ), sides AS (SELECT root, array_agg(oid) AS tables FROM tree GROUP BY root)
    SELECT referencing.tables, referenced.tables FROM keys
    JOIN sides referencing ON referencing.root = conrelid JOIN sides referenced ON referenced.root = confrelid";

/// For each table, the other side of each of its keys.
type Sides = HashMap<u32, Vec<Arc<[u32]>>>;

/// Tables go by their OIDs on the source.
#[derive(Default)]
pub struct ForeignKeys {
    referenced: Sides,
    referencing: Sides,
}

impl ForeignKeys {
    pub async fn read(source: &Session) -> Result<Self, tokio_postgres::Error> {
        let mut keys = Self::default();
        for row in source.query(&source.prepare_once(KEYS).await?, &[]).await? {
            let [referencing, referenced] = [0, 1].map(|at| Arc::from(row.get::<_, Vec<u32>>(at)));
            link(&mut keys.referenced, &referencing, &referenced);
            link(&mut keys.referencing, &referenced, &referencing);
        }
        Ok(keys)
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
