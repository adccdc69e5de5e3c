//! A full refresh: a load of tables that stay Active meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::snapshot::Snapshot;
use super::{Family, give_up_all, job, publish_all};
use crate::freshness::{TableId, TableState};
use crate::pg::Lsn;
use crate::sync::error::SyncError;
use crate::sync::shared::Shared;

/// What holds a table up while the snapshot is being taken.
const WAITING: &str = "waiting for the transactions that are open on the source to end";

pub struct Refresh {
    families: Vec<Family>,
    snapshot: Arc<Snapshot>,
}

impl Refresh {
    /// Takes the snapshot. `None` if that has to be tried again. It is a slot's, since an ordinary one
    /// takes a commit of ours, after which the next waiting read would need another refresh.
    pub async fn begin(shared: &Arc<Shared>, ids: &[TableId]) -> Result<Option<Self>, SyncError> {
        let Some((mut families, _)) = publish_all(shared, claim(shared, ids)).await? else {
            return Ok(None);
        };
        shared.state().set_note(families.iter().flat_map(Family::ids), Some(WAITING));
        let snapshot = match Snapshot::take_exact(shared).await {
            Ok(snapshot) => Arc::new(snapshot),
            Err(error) => return give_up_all(families, &error).await.map(|()| None),
        };
        shared.state().set_note(families.iter().flat_map(Family::ids), None);
        families.iter_mut().for_each(|family| family.position = snapshot.until);
        Ok(Some(Self { families, snapshot }))
    }

    /// Where the cycle ends.
    pub fn position(&self) -> Lsn {
        self.snapshot.until
    }

    pub async fn run(self) -> Result<(), SyncError> {
        for family in self.families {
            job::run(family, Arc::clone(&self.snapshot), None).await?;
        }
        Ok(())
    }
}

/// Claims the tables with their relatives.
fn claim(shared: &Arc<Shared>, ids: &[TableId]) -> Vec<Family> {
    let (mut families, mut seen) = (Vec::new(), BTreeSet::new());
    for id in ids {
        let registry = &mut shared.state().registry;
        let mut members = registry.family(*id);
        members.retain(|id| {
            let table = &registry.tables[id];
            let is_free = table.record.state == TableState::Active && table.load.claim.is_none();
            is_free && table.record.definition.full_refresh && seen.insert(*id)
        });
        if !members.is_empty() {
            families.push(Family::claim(shared, registry, members));
        }
    }
    families
}
