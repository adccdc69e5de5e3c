//! Finds the tables whose new grants have to wait: the source may have deleted rows before it let a
//! role in.
//!
//! A listing can have a grant before the stream tells of it, and no trigger tells of some. So a
//! table's rights are dated by a position from just after the first listing that had them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::timeout;

use super::tables::Tables;
use crate::freshness::TableId;
use crate::pg::{Lsn, Session};
use crate::sync::inventory::{Catalog, Object, Rights};
use crate::sync::model::{ObjectKind, Result};
use crate::sync::shared::Shared;
use crate::sync::source::snapshot::flushed_position;
use crate::sync::tables::View;

/// A pass waits this long for the stream to reach a new grant. Else it is left to a later pass.
const PATIENCE: Duration = Duration::from_millis(20);

/// The tables that lack commits from before their rights. `listed` has just been read from `source`,
/// and `dated` is kept from pass to pass.
pub async fn find_lagging(
    shared: &Shared,
    (source, listed): (&Session, &Catalog),
    tables: &Tables,
    dated: &mut BTreeMap<u32, (Rights, Lsn)>,
) -> Result<BTreeSet<TableId>> {
    let followed =
        Vec::from_iter(listed.of_kind(ObjectKind::Table).filter(|it| tables.include(it)));
    let date = |table: &Object| {
        let (known, position) = dated.get(&table.oid())?;
        (known.owner == table.rights.owner && known.grants == table.rights.grants)
            .then_some(*position)
    };
    if followed.iter().any(|table| date(table).is_none()) {
        let now = flushed_position(source).await?;
        if followed.iter().any(|it| date(it).is_none() && dated.contains_key(&it.oid())) {
            let _ = timeout(PATIENCE, shared.tables.until(|view| view.captured >= now)).await;
        }
        let entry = |it: &&Object| (it.oid(), (it.rights.clone(), date(it).unwrap_or(now)));
        *dated = followed.iter().map(entry).collect();
    }
    let positions = followed.iter().filter_map(|table| {
        // A load brings the grants along, or the readers of a table that is replaced would lose theirs.
        let mirror = tables.mirror_of(table).filter(|it| !(it.is_at_hand && it.is_loading()))?;
        Some((mirror.id, dated.get(&table.oid())?.1))
    });
    Ok(shared.tables.read(|view| short_of(view, positions)))
}

/// The tables that have yet to reach their positions, themselves or in a partition.
fn short_of(view: View<'_>, positions: impl Iterator<Item = (TableId, Lsn)>) -> BTreeSet<TableId> {
    let mut reached = BTreeMap::new();
    for table in view.registry.all() {
        let oldest = match view.backlog.pending(table.id) {
            _ if table.is_loading() => Lsn::ZERO,
            Some(oldest) => oldest.position,
            None => continue,
        };
        for id in view.registry.with_ancestors([table.id]) {
            reached.entry(id).and_modify(|it| *it = oldest.min(*it)).or_insert(oldest);
        }
    }
    let short =
        positions.filter(|(id, position)| reached.get(id).unwrap_or(&view.captured) < position);
    short.map(|(id, _)| id).collect()
}
