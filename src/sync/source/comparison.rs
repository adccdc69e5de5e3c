//! Finds schema changes by comparing catalogs, for the time that no event trigger has covered.

use super::publication;
use crate::pg::Session;
use crate::sync::model::{Key, Kind, Result, Table, TableEpoch};
use crate::sync::shapes;

/// Changes with any DDL that a shape or the publication shows. Far cheaper than reading them.
pub const CATALOG_VERSION: &str = "SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM (
    SELECT xmin FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
    UNION ALL SELECT a.xmin FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
        WHERE attrelid >= 16384 AND attnum > 0 AND relkind IN ('r', 'p', 'c') AND relpersistence <> 't'
    UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'e', 'r')
    UNION ALL SELECT xmin FROM pg_constraint WHERE contypid >= 16384 OR contype = 'f'
    UNION ALL SELECT xmin FROM pg_enum UNION ALL SELECT xmin FROM pg_inherits
    UNION ALL SELECT xmin FROM pg_namespace UNION ALL SELECT xmin FROM pg_publication_rel) versions";

/// The tables that differ from their definitions.
#[derive(Default)]
pub struct Departures {
    pub dropped: Vec<TableEpoch>,
    pub unpublished: Vec<TableEpoch>,
    pub altered: Vec<TableEpoch>,
}

pub async fn compare(session: &Session, publication: &str, tables: &[Table]) -> Result<Departures> {
    let oids = Vec::from_iter(tables.iter().map(|table| table.shape().oid));
    let members = publication::members(session, publication, None).await?;
    let (shapes, mut found) =
        (shapes::read_all(session, &oids, false).await?, Departures::default());
    for table @ Table { definition, .. } in tables {
        let Some(shape) = shapes.get(&definition.shape.oid) else {
            found.dropped.push(table.epoch());
            continue;
        };
        let key = Key::choose(shape, definition.declared_key.as_deref());
        if shape.kind == Kind::Table
            && members.get(&shape.oid).map(|member| member.oid) != definition.membership
        {
            found.unpublished.push(table.epoch());
        } else if shape.departs_from(&definition.shape)
            || key.ok() != Some((definition.key.clone(), None))
        {
            found.altered.push(table.epoch());
        }
    }
    Ok(found)
}
