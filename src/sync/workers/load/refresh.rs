//! A full refresh: a load of tables that stay Active meanwhile.

use std::sync::Arc;

use super::family::Family;
use super::sessions::Sessions;
use super::{job, prepare};
use crate::freshness::TableId;
use crate::pg::Lsn;
use crate::sync::model::Result;
use crate::sync::shared::Shared;
use crate::sync::source::snapshot::Snapshot;

/// What a table waits for while the snapshot is being taken.
const WAITING: &str = "waiting for the transactions that are open on the source to end";

pub struct Refresh {
    families: Vec<Family>,
    snapshot: Arc<Snapshot>,
}

impl Refresh {
    /// Takes the snapshot. `None` if that has to be tried again. It is a slot's, since an ordinary one
    /// takes a commit of ours, after which the next waiting read would need another refresh.
    pub async fn begin(shared: &Arc<Shared>, ids: &[TableId]) -> Result<Option<Self>> {
        let claims = shared.tables.loads().claim_refresh(ids);
        let Some((mut families, _)) =
            prepare::publish_all(shared, &Sessions::default(), claims).await?
        else {
            return Ok(None);
        };
        shared.tables.set_note(families.iter().flat_map(|it| it.claim.ids()), Some(WAITING));
        let taken = async {
            let holder = shared.connect_source("snapshot").await?;
            Snapshot::take_exact(holder, &shared.pair.source, &shared.source_name()).await
        };
        let snapshot = match taken.await {
            Ok(snapshot) => snapshot,
            Err(error) => return Family::give_up_all(families, &error).await.map(|()| None),
        };
        shared.tables.set_note(families.iter().flat_map(|it| it.claim.ids()), None);
        families.iter_mut().for_each(|family| family.position = snapshot.until);
        Ok(Some(Self { families, snapshot: Arc::new(snapshot) }))
    }

    /// Where the cycle ends.
    pub fn position(&self) -> Lsn {
        self.snapshot.until
    }

    pub async fn run(self) -> Result<()> {
        let sessions = Arc::default();
        for family in self.families {
            job::run(family, Arc::clone(&self.snapshot), Arc::clone(&sessions), None).await?;
        }
        Ok(())
    }
}
