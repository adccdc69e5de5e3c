//! A full refresh: a load of tables that stay Active meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::snapshot::Snapshot;
use super::{Family, job, snapshot_for};
use crate::freshness::{TableId, TableState};
use crate::pg::Lsn;
use crate::sync::error::SyncError;
use crate::sync::shared::Shared;

pub struct Refresh {
    families: Vec<Family>,
    snapshot: Arc<Snapshot>,
}

impl Refresh {
    /// Takes one snapshot for the tables and their kin. `None` if that has to be tried again.
    pub async fn begin(shared: &Arc<Shared>, ids: &[TableId]) -> Result<Option<Self>, SyncError> {
        let (mut families, mut seen) = (Vec::new(), BTreeSet::new());
        for id in ids {
            let registry = &mut shared.state().registry;
            let mut members = registry.family(*id);
            members.retain(|id| {
                let table = &registry.tables[id];
                let is_free =
                    table.record.state == TableState::Active && table.load.claim.is_none();
                is_free && table.record.definition.full_refresh && seen.insert(*id)
            });
            if !members.is_empty() {
                families.push(Family::claim(shared, registry, members));
            }
        }
        Ok(snapshot_for(shared, families)
            .await?
            .map(|(families, snapshot)| Self { families, snapshot }))
    }

    pub fn position(&self) -> Lsn {
        self.snapshot.position
    }

    pub async fn run(self) -> Result<(), SyncError> {
        for family in self.families {
            job::run(family, Arc::clone(&self.snapshot), None).await?;
        }
        Ok(())
    }
}
