//! Has tables start over: loaded again, disabled, or in Error.

use super::Shared;
use crate::freshness::{TableId, TableState};
use crate::sync::error::{SyncError, VALUES_FOLLOW};
use crate::sync::registry::Registry;
use crate::sync::schema::Kind;
use crate::sync::state::State;

/// Why a table starts over.
pub enum Reset {
    /// With `must_copy`, even a table that was added to keep the target's rows is copied.
    Load {
        must_copy: bool,
    },
    Disable,
    Error(String),
}

/// A table, and the epoch in which some work on it began.
pub type Claim = (TableId, i64);

impl Shared {
    pub async fn reset(&self, ids: &[TableId], reset: Reset) -> Result<(), SyncError> {
        self.reset_chosen(|_| ids.to_vec(), reset).await
    }

    /// Puts tables in Error, unless they have started over since the work that failed began.
    pub async fn fail(&self, claims: &[Claim], cause: &str) -> Result<(), SyncError> {
        self.reset_chosen(|registry| current(registry, claims), Reset::Error(cause.to_owned()))
            .await
    }

    /// Has tables loaded again that the stream cannot bring up to date, if that is allowed.
    pub async fn reload_or_fail(&self, claims: &[Claim], cause: &str) -> Result<(), SyncError> {
        let keeps_rows = |(id, _): &Claim| {
            let State { registry, two_way, .. } = &*self.state();
            two_way.contains(id)
                || registry.tables.get(id).is_some_and(|table| table.record.definition.keeps_rows)
        };
        if !self.settings.auto_reload {
            return self
                .fail(claims, &format!("it needs a reload, and auto_reload is off: {cause}"))
                .await;
        }
        let (kept, others): (Vec<Claim>, Vec<Claim>) = claims.iter().copied().partition(keeps_rows);
        self.fail(
            &kept,
            &format!("it needs a reload, which would replace rows that were never copied: {cause}"),
        )
        .await?;
        if !others.is_empty() {
            tracing::info!(tables = ?self.names(others.iter().map(|(id, _)| *id)), ?cause, "reloading");
        }
        self.reset_chosen(|registry| current(registry, &others), Reset::Load { must_copy: true })
            .await
    }

    /// Has parents loaded again whose children have changed. A partitioned one has no rows to copy.
    pub async fn regroup(&self, claims: &[Claim]) -> Result<(), SyncError> {
        let has_rows = |(id, _): &Claim| {
            self.state()
                .registry
                .tables
                .get(id)
                .is_some_and(|table| table.record.definition.shape.kind == Kind::Table)
        };
        let (with_rows, without): (Vec<Claim>, Vec<Claim>) =
            claims.iter().copied().partition(has_rows);
        self.reload_or_fail(&with_rows, &SyncError::Regrouped.to_string()).await?;
        self.reset_chosen(|registry| current(registry, &without), Reset::Load { must_copy: true })
            .await
    }

    async fn reset_chosen(
        &self,
        choose: impl FnOnce(&Registry) -> Vec<TableId>,
        reset: Reset,
    ) -> Result<(), SyncError> {
        let (state, error, must_copy) = match &reset {
            Reset::Load { must_copy } => (TableState::Loading, None, *must_copy),
            Reset::Disable => (TableState::Disabled, None, false),
            Reset::Error(cause) => (TableState::Error, Some(cause.as_str()), false),
        };
        self.with_store(async |store| {
            let ids = choose(&self.state().registry);
            if ids.is_empty() {
                return Ok(());
            }
            if let Some(cause) = error.and_then(|cause| cause.split(VALUES_FOLLOW).next()) {
                tracing::error!(tables = ?self.names(ids.iter().copied()), ?cause, "in Error until RELOAD TABLE");
            }
            // Memory first: that stops a lane whose transaction would block the write.
            self.state().reset(&ids, state, error, must_copy);
            Ok(store.reset_tables(&ids, state, error, must_copy).await?)
        })
        .await
    }
}

fn current(registry: &Registry, claims: &[Claim]) -> Vec<TableId> {
    let is_current = |(id, epoch): &&Claim| {
        registry.tables.get(id).is_some_and(|table| table.record.cursor.epoch == *epoch)
    };
    claims.iter().filter(is_current).map(|(id, _)| *id).collect()
}
