//! The tables of one load.

use std::sync::Arc;

use crate::pg::Lsn;
use crate::sync::lifecycle::recovery;
use crate::sync::model::{Failure, Result, SyncError, Table};
use crate::sync::shared::Shared;
use crate::sync::tables::Claim;

/// The claimed tables of one tree of partitions or inheritance children, parents first. They load in
/// one transaction. Dropping this lets another load claim them.
pub struct Family {
    pub shared: Arc<Shared>,
    pub claim: Claim,
    /// Once loaded, its tables have every commit below this position.
    pub position: Lsn,
}

impl Family {
    pub fn new(shared: &Arc<Shared>, claim: Claim) -> Self {
        Self { shared: Arc::clone(shared), claim, position: Lsn::ZERO }
    }

    pub fn first(&self) -> &Table {
        &self.claim.members[0].table
    }

    pub fn names(&self) -> Vec<String> {
        self.shared.tables.names(self.claim.ids())
    }

    /// Acts on a failure. Tables that are not put in Error are loaded again after a pause.
    pub async fn give_up(self, Failure { table, error }: Failure) -> Result<()> {
        let tables = self.claim.members.iter().map(|member| &member.table);
        let blamed = Vec::from_iter(
            tables.filter(|it| table.is_none_or(|id| id == it.id)).map(Table::epoch),
        );
        let error = error.in_load(self.claim.stop.is_cancelled());
        let note = error.is_passing().then(|| format!("the load is being retried: {error}"));
        if note.is_some() {
            tracing::info!(tables = ?self.names(), cause = ?error.to_string(), "the load is put off");
            metrics::counter!("freshgate_load_retries_total").increment(1);
        } else if error.is_lasting() {
            metrics::counter!("freshgate_load_failures_total").increment(1);
        }
        recovery::recover(&self.shared, error, &blamed, 0).await?;
        note.inspect(|note| self.shared.tables.loads().put_off(&self.claim, note));
        Ok(())
    }

    /// Puts loads off after a failure that is none of theirs.
    pub async fn give_up_all(families: Vec<Self>, error: &SyncError) -> Result<()> {
        for family in families {
            family.give_up(SyncError::later(error).into()).await?;
        }
        Ok(())
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.shared.tables.loads().release(&self.claim);
    }
}
