//! Finds schema changes by comparing catalogs, for the time that no event trigger has covered.

use super::publication;
use crate::freshness::TableState;
use crate::pg::Session;
use crate::sync::error::SyncError;
use crate::sync::schema::{Key, Kind, Shape};
use crate::sync::shared::Shared;

/// Changes with any DDL that a shape or the publication shows. Far cheaper than reading them.
pub const CATALOG_VERSION: &str = "SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM (
    SELECT xmin FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
    UNION ALL SELECT a.xmin FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
        WHERE attrelid >= 16384 AND attnum > 0 AND relkind IN ('r', 'p', 'c') AND relpersistence <> 't'
    UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'e', 'r')
    UNION ALL SELECT xmin FROM pg_constraint WHERE contypid >= 16384 OR contype = 'f'
    UNION ALL SELECT xmin FROM pg_enum UNION ALL SELECT xmin FROM pg_inherits
    UNION ALL SELECT xmin FROM pg_namespace UNION ALL SELECT xmin FROM pg_publication_rel) versions";

/// Reloads the Active tables that differ from their definitions, and fails those that are gone.
pub async fn compare(shared: &Shared, session: &Session) -> Result<(), SyncError> {
    let active: Vec<_> = {
        let tables = &shared.state().registry.tables;
        let active = tables
            .iter()
            .filter(|(_, table)| table.record.state == TableState::Active && table.is_streamed());
        active.map(|(id, table)| ((*id, table.record.cursor.epoch), table.definition())).collect()
    };
    let oids: Vec<u32> = active.iter().map(|(_, definition)| definition.shape.oid).collect();
    let members = publication::members(session, &shared.source_name(), None).await?;
    let shapes = Shape::read_all(session, &oids, false).await?;
    let (mut dropped, mut unpublished, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    for (claim, definition) in active {
        let Some(shape) = shapes.get(&definition.shape.oid) else {
            dropped.push(claim);
            continue;
        };
        let key = Key::choose(shape, definition.declared_key.as_deref());
        if shape.kind == Kind::Table
            && members.get(&shape.oid).map(|member| member.oid) != definition.membership
        {
            unpublished.push(claim);
        } else if shape.departs_from(&definition.shape)
            || key.ok() != Some((definition.key.clone(), None))
        {
            changed.push(claim);
        }
    }
    shared.fail(&dropped, super::DROPPED).await?;
    shared.fail(&unpublished, super::UNPUBLISHED).await?;
    shared
        .reload_or_fail(&changed, "it was altered on the source while no event trigger told us how")
        .await
}
