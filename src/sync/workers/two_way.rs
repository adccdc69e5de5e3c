//! Finds the Freshgate that runs the other way: it feeds our source and reads our target.
//!
//! Whichever of the two was set up first has to look for conflicts too, and neither may copy a table
//! back over its original.

use std::collections::BTreeSet;

use tokio_postgres::error::SqlState;

use crate::freshness::TableId;
use crate::pg::Session;
use crate::sync::lifecycle::publishing;
use crate::sync::model::{FILTERED_BOTH_WAYS, Result, SyncError, Table};
use crate::sync::shared::Shared;
use crate::sync::{source, target};

/// Notes the tables that go both ways, so that lanes check them for conflicts.
pub async fn look(shared: &Shared, source: &Session, target: &Session) -> Result<()> {
    let read_back = match source::inspection::feeder(source).await?.publication {
        Some(publication) => target::inspection::read_back(target, &publication).await?,
        None => Vec::new(),
    };
    let read_back = BTreeSet::from_iter(read_back);
    // The other one refuses such a table, unless it may not read our records.
    let is_unsafe = |it: &Table| {
        it.is_enabled() && it.definition.is_filtered() && read_back.contains(&it.target_oid)
    };
    let filtered: Vec<_> = shared.tables.select(|it| is_unsafe(it).then(|| it.epoch()));
    if !filtered.is_empty() {
        shared.tables.fail(&filtered, FILTERED_BOTH_WAYS).await?;
    }
    shared.tables.batches().set_two_way(read_back);
    Ok(())
}

/// Refuses to begin with `--schema full` on the way back. It would give the originals the access rules of
/// their copies, which may be closed, or have none.
pub async fn forbid_objects_on_the_way_back(
    shared: &Shared,
    source: &Session,
    target: &Session,
) -> Result<()> {
    let Some(publication) = source::inspection::feeder(source).await?.publication else {
        return Ok(());
    };
    let is_opposite = !target::inspection::published(target, &publication).await?.is_empty();
    let is_first = shared
        .tables
        .registry(|it| !it.tables.is_empty() && it.all().all(|it| !it.definition.keeps_rows));
    if is_opposite && !is_first {
        return Err(SyncError::refused(
            SqlState::FEATURE_NOT_SUPPORTED,
            "--schema full would overwrite the originals: the source is a copy of the target, which another Freshgate keeps in step",
            "In two-way replication, give --schema full only to the first Freshgate.",
        ));
    }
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
        for id in shared.tables.read(|view| view.two_way - &self.done) {
            match publishing::widen_identities(shared, |table| table.id == id).await {
                Ok(()) => drop(self.done.insert(id)),
                Err(error) if self.warned.insert(id) => {
                    tracing::warn!(tables = ?shared.tables.names([id]), cause = ?error.to_string(), "conflicting updates go unnoticed until it has REPLICA IDENTITY FULL");
                }
                Err(_) => {}
            }
        }
    }
}
