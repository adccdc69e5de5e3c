//! Reads catalog rows about many tables while others alter and drop them.
//!
//! Functions such as `format_type` and `has_table_privilege` look at the present catalog, not at
//! the query's snapshot. For an object that has just gone they give NULL, or fail the whole query.

use foldhash::HashMap;
use tokio_postgres::{Error, Row, Statement};

use crate::pg::{Session, describe_error};
use crate::sync::model::{Result, SyncError};

/// How often a single table may lose the race before the read is put off.
const MAX_ATTEMPTS: u32 = 5;

/// `statement` takes an array of OIDs, and gives a row that begins with each one that exists.
pub async fn read<T>(
    session: &Session,
    statement: &Statement,
    oids: &[u32],
    decode: impl Fn(&Row) -> Result<T, Error>,
) -> Result<HashMap<u32, T>> {
    let (mut found, mut left) = (HashMap::default(), vec![(oids.to_vec(), 1)]);
    while let Some((oids, attempts)) = left.pop() {
        let mut lost = Vec::new();
        match session.query(statement, &[&oids]).await {
            Ok(rows) => {
                for row in rows {
                    match decode(&row) {
                        Ok(value) => drop(found.insert(row.get(0), value)),
                        Err(error) => lost.push((row.get(0), error)),
                    }
                }
            }
            Err(error) if !SyncError::is_catalog_race(&error) => return Err(error.into()),
            Err(error) => match oids[..] {
                [oid] => lost.push((oid, error)),
                // In halves, or a long read beside steady DDL would never get through.
                _ => left.extend(
                    oids.chunks(oids.len().div_ceil(2).max(1)).map(|half| (half.to_vec(), 1)),
                ),
            },
        }
        for (oid, error) in lost {
            if attempts == MAX_ATTEMPTS {
                let cause = describe_error(&error);
                return Err(SyncError::Later(format!(
                    "the catalog changed as it was read: {cause}"
                )));
            }
            left.push((vec![oid], attempts + 1));
        }
    }
    Ok(found)
}
