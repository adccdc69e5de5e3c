//! COPY spells enums and composites by the present catalog, whatever its snapshot, and ALTER TYPE
//! waits for no reader. So a load counts only if its types have stayed as they are in the snapshot.

use crate::pg::Session;
use crate::sync::model::{Result, SyncError};

/// By `xmin`, which also shows a label that was renamed and got its name back.
const VERSIONS: &str = "SELECT ARRAY(
    SELECT concat(oid, ' ', xmin) FROM pg_enum WHERE enumtypid = ANY ($1)
    UNION ALL SELECT concat(t.oid, ' ', string_agg(a.xmin::text, ' ' ORDER BY attnum))
    FROM pg_type t JOIN pg_attribute a ON attrelid = typrelid AND attnum > 0
    WHERE t.oid = ANY ($1) GROUP BY t.oid)";

/// The types of a family, as its snapshot has them.
pub struct Spelling {
    types: Vec<u32>,
    versions: Vec<String>,
}

impl Spelling {
    /// `source` sees the snapshot.
    pub async fn read(source: &Session, types: Vec<u32>) -> Result<Self> {
        let versions = match types.is_empty() {
            true => Vec::new(),
            false => source.query_one(VERSIONS, &[&types]).await?.get(0),
        };
        Ok(Self { types, versions })
    }

    /// A label that has been added since is in no row of the snapshot.
    pub async fn check(&self, present: &Session) -> Result<()> {
        if self.versions.is_empty() {
            return Ok(());
        }
        let now: Vec<String> = present.query_one(VERSIONS, &[&self.types]).await?.get(0);
        let now = foldhash::HashSet::from_iter(now);
        if self.versions.iter().all(|version| now.contains(version)) {
            return Ok(());
        }
        Err(SyncError::later("one of its types was altered on the source during its load"))
    }
}
