//! Finds schema changes by comparing catalogs, for the time that no event trigger has covered.

use foldhash::HashMap;

use super::{observation, publication};
use crate::freshness::Sighting;
use crate::pg::Session;
use crate::sync::model::{Key, Kind, Observation, Result, Shape, Table, TableEpoch};
use crate::sync::pgoutput::malformed;
use crate::sync::shapes;

/// The rows of the catalog that shapes, foreign keys and the publication are read from, as `entries
/// (relation, xmin)`. Those that may concern any table have the relation 0.
const ENTRIES: &str = "(
    SELECT oid, xmin FROM pg_class WHERE oid >= 16384
    UNION ALL SELECT attrelid, xmin FROM pg_attribute WHERE attnum > 0 AND attrelid >= 16384
    UNION ALL SELECT indrelid, xmin FROM pg_index WHERE indrelid >= 16384
    UNION ALL SELECT conrelid, xmin FROM pg_constraint WHERE contypid >= 16384 OR contype = 'f'
    UNION ALL SELECT inhparent, xmin FROM pg_inherits
    UNION ALL SELECT prrelid, xmin FROM pg_publication_rel
    UNION ALL SELECT 0, xmin FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'e', 'r')
    UNION ALL SELECT 0, xmin FROM pg_enum
    UNION ALL SELECT 0, xmin FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
    ) entries (relation, xmin)
    WHERE relation NOT IN (SELECT oid FROM pg_class WHERE relpersistence = 't')";

/// Changes when an entry comes, goes or is written again. In a plain sum, two changes could cancel.
pub const DIGEST: &str = "concat(count(*), ' ', sum(hashint8extended(xmin::text::int8, 0)))";

/// A SQL expression that changes with any DDL that a shape or the publication shows. It is far
/// cheaper than reading them, and takes no lock.
pub fn catalog_version() -> String {
    format!("(SELECT {DIGEST} FROM {ENTRIES})")
}

/// Evaluates such an expression.
pub async fn sight(session: &Session, version: &str) -> Result<Sighting> {
    let sql = format!("SELECT ({version}), pg_current_snapshot()::text");
    let row = session.query_one(&sql, &[]).await?;
    Ok(Sighting::new(row.get(0), row.get(1)).ok_or_else(malformed)?)
}

/// The catalog's version, relation by relation.
#[derive(Default)]
pub struct Stamps(HashMap<u32, String>);

impl Stamps {
    pub async fn read(session: &Session) -> Result<Self> {
        let sql = format!("SELECT relation, {DIGEST} FROM {ENTRIES} GROUP BY relation");
        let rows = session.query(&sql, &[]).await?;
        Ok(Self(rows.iter().map(|row| (row.get(0), row.get(1))).collect()))
    }

    /// Whether a table's shape may have changed since `earlier`. The attributes of a composite type
    /// are those of another relation, which a shape does not name.
    pub fn differ(&self, earlier: &Self, shape: &Shape) -> bool {
        [0, shape.oid].iter().any(|oid| self.0.get(oid) != earlier.0.get(oid))
            || shape.types.iter().any(|used| used.kind == 'c')
    }
}

/// The tables that differ from their definitions.
#[derive(Default)]
pub struct Departures {
    pub dropped: Vec<TableEpoch>,
    pub unpublished: Vec<TableEpoch>,
    /// These need a load.
    pub altered: Vec<TableEpoch>,
    /// These do not.
    pub observed: Vec<(TableEpoch, Observation)>,
    /// The tables whose new indexes could not be read, since they are locked.
    pub unfinished: Vec<TableEpoch>,
}

/// Tables that are not `followed` in place count as altered by a new column, and not by an index.
/// For the others, the session needs a short `lock_timeout`.
pub async fn compare(
    session: &Session,
    publication: &str,
    tables: &[Table],
    is_followed: impl Fn(&Table) -> bool,
) -> Result<Departures> {
    let oids = Vec::from_iter(tables.iter().map(|table| table.shape().oid));
    let members = publication::members(session, publication, None).await?;
    let (mut observations, mut found) =
        (observation::read(session, &oids).await?, Departures::default());
    let mut reindexed = Vec::new();
    for table @ Table { definition, .. } in tables {
        let (old, epoch) = (&definition.shape, table.epoch());
        let Some(now) = observations.remove(&old.oid) else {
            found.dropped.push(epoch);
            continue;
        };
        let is_published = old.kind != Kind::Table
            || members.get(&old.oid).map(|member| member.oid) == definition.membership;
        let key = Key::choose(&now.shape, definition.declared_key.as_deref());
        let has_identity = matches!(key, Ok((_, None)));
        let new = now.applied_to(definition);
        match new.filter(|new| has_identity && new.columns.len() == now.shape.columns.len()) {
            _ if !is_published => found.unpublished.push(epoch),
            Some(new) if is_followed(table) => {
                if now.has_other_indexes(old) {
                    reindexed.push((table, now));
                } else if new != *old {
                    found.observed.push((epoch, now));
                }
            }
            Some(new) if new.columns.len() == old.columns.len() => {}
            _ => found.altered.push(epoch),
        }
    }
    let mut whole = read_whole(session, &reindexed).await?;
    for (table, mut now) in reindexed {
        let shape = whole.remove(&now.shape.oid).filter(|shape| !now.has_other_indexes(shape));
        now.indexes = shape.map(|shape| shape.indexes);
        found.unfinished.extend(now.indexes.is_none().then_some(table.epoch()));
        if now.applied_to(&table.definition).as_ref() != Some(table.shape()) {
            found.observed.push((table.epoch(), now));
        }
    }
    Ok(found)
}

/// None of them, if one is locked.
async fn read_whole(
    session: &Session,
    tables: &[(&Table, Observation)],
) -> Result<HashMap<u32, Shape>> {
    if tables.is_empty() {
        return Ok(HashMap::default());
    }
    let oids = Vec::from_iter(tables.iter().map(|(_, now)| now.shape.oid));
    match shapes::read_all(session, &oids, true).await {
        Err(error) if error.is_passing() => Ok(HashMap::default()),
        outcome => outcome,
    }
}
