//! Finds the Freshgate that runs the other way: it feeds our source and reads our target.
//!
//! Whichever of the two was set up first has to look for conflicts too, and neither may copy a table
//! back over its original.

use std::collections::BTreeSet;

use super::commands::widen_identities;
use super::error::SyncError;
use super::shared::Shared;
use super::source::name_for;
use crate::freshness::TableId;
use crate::pg::{Session, TableName};

/// Any role may read the comment, unlike the table.
const FEEDER: &str = "SELECT substring(obj_description(c.oid, 'pg_class') FROM 'Instance ([0-9a-f]{12})')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'freshgate' AND relname = 'sync_instance'";

/// By the identity that the other gives them: a table leaves its publication with its first conflict.
const READ_BACK: &str =
    "SELECT ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND relreplident = 'f'
    AND EXISTS (SELECT FROM pg_publication WHERE pubname = $1::text))";

/// The publication that the Freshgate which feeds our source has on its own source, if one does.
async fn feeder(source: &Session) -> Result<Option<String>, SyncError> {
    let row = source.query_opt(FEEDER, &[]).await?;
    Ok(row.and_then(|row| row.get::<_, Option<&str>>(0).map(name_for)))
}

/// Whether our source gets its rows from this table of our target.
pub async fn is_original(
    source: &Session,
    target: &Session,
    table: &TableName,
) -> Result<bool, SyncError> {
    let Some(publication) = feeder(source).await? else { return Ok(false) };
    let listed = "SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
        WHERE pubname = $1::text AND prrelid = to_regclass($2)";
    Ok(target.query_opt(listed, &[&publication, &table.sql()]).await?.is_some())
}

/// Notes the tables that go both ways, so that lanes check them for conflicts.
pub async fn look(shared: &Shared, source: &Session, target: &Session) -> Result<(), SyncError> {
    let read_back: BTreeSet<u32> = match feeder(source).await? {
        Some(publication) => {
            let row = target.query_one(READ_BACK, &[&publication]).await?;
            row.get::<_, Vec<u32>>(0).into_iter().collect()
        }
        None => BTreeSet::new(),
    };
    let state = &mut *shared.state();
    let tables = state.registry.tables.iter();
    state.two_way = tables
        .filter(|(_, table)| read_back.contains(&table.record.target_oid))
        .map(|(id, _)| *id)
        .collect();
    Ok(())
}

/// Has the source send whole rows of the tables that go both ways.
#[derive(Default)]
pub struct Widener {
    done: BTreeSet<TableId>,
    warned: BTreeSet<TableId>,
}

impl Widener {
    /// What fails is tried again by the next call.
    pub async fn run(&mut self, shared: &Shared) {
        let new: Vec<TableId> = shared.state().two_way.difference(&self.done).copied().collect();
        for id in new {
            match widen_identities(shared, |other, _| other == id).await {
                Ok(()) => drop(self.done.insert(id)),
                Err(error) if self.warned.insert(id) => {
                    tracing::warn!(tables = ?shared.names([id]), cause = ?error.to_string(), "conflicting updates go unnoticed until it has REPLICA IDENTITY FULL");
                }
                Err(_) => {}
            }
        }
    }
}
