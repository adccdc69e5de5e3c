//! Tables that the source has dropped, and whose target tables can go to make way for others.
//!
//! One never goes if the user has put more there, such as a view or an index.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::freshness::TableId;
use crate::sync::model::{Definition, Registry, Result, Table};
use crate::sync::shared::Shared;
use crate::sync::target::dropping;

/// The table `id` if it is dropped, with its dropped children. Empty if one of them has to stay.
pub async fn find(shared: &Shared, id: TableId) -> Result<Vec<Table>> {
    let (family, can_go) = shared.tables.read(|view| {
        let family = dropped_family(view.registry, id);
        let can_go = family.iter().all(|Table { id, definition, .. }| {
            definition.history.is_none() && !definition.keeps_rows && !view.two_way.contains(id)
        });
        (family, can_go)
    });
    let can_go = can_go
        && shared.settings.auto_reload
        && !family.is_empty()
        && dropping::are_all_ours(
            &shared.connect_target("command").await?,
            &family,
            shared.pair.follows_objects(),
        )
        .await?;
    Ok(if can_go { family } else { Vec::new() })
}

/// Those that have the names of the `new` tables, on both servers.
pub async fn of(shared: &Shared, new: &[&Arc<Definition>]) -> Result<Vec<Table>> {
    let mut all = BTreeMap::new();
    for new in new {
        let is_namesake = |old: &&Table| old.shape().name == new.shape.name;
        let namesake = shared.tables.read(|it| Some(it.named(&new.target).filter(is_namesake)?.id));
        if let Some(id) = namesake.filter(|id| !all.contains_key(id)) {
            all.extend(find(shared, id).await?.into_iter().map(|table| (table.id, table)));
        }
    }
    Ok(all.into_values().collect())
}

/// The table `id` and its descendants, as far as they are dropped. Empty if it is not.
pub fn dropped_family(registry: &Registry, id: TableId) -> Vec<Table> {
    let root = registry.tables.get(&id).filter(|table| table.is_dropped()).map(|table| table.id);
    registry.each(registry.with_descendants(root)).filter(|it| it.is_dropped()).cloned().collect()
}
