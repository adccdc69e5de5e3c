//! Makes a family's target tables fit the snapshot's shapes, and each other.

use super::Job;

use tokio_postgres::error::SqlState;

use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, TableName};
use crate::sync::error::{Failure, SyncError};
use crate::sync::load::survey::Step;
use crate::sync::registry::Table;
use crate::sync::schema::{Definition, Shape, target};
use crate::sync::shared::Claim;

/// How often a load is put off for a relative that is in its way, some 5 seconds in all.
const FAMILY_ATTEMPTS: u32 = 8;

impl Job<'_> {
    /// Makes the changes of structure that take only a moment, in a transaction of their own.
    pub(super) async fn reshape(&self, steps: &mut [Step<'_>]) -> Result<(), Failure> {
        self.ddl.session.batch_execute("BEGIN").await?;
        // Children that have left must not get their former parent's changes.
        for step in steps.iter_mut() {
            step.reshaped.oid = step.member.target_oid;
            self.sort_children(step).await.map_err(Failure::of(step.member.id))?;
            self.leave_parents(step).await.map_err(Failure::of(step.member.id))?;
        }
        let mut concerns_family = false;
        for step in steps.iter_mut() {
            let (old, new) = (&*step.member.definition, &*step.definition);
            let reshape = async {
                self.shared.state().check_name(&new.target, Some(Lsn::MAX), &[step.member.id])?;
                target::provide_types(self.ddl, old, new).await?;
                let reshaped =
                    target::reshape(self.ddl, step.member.target_oid, (old, new), |_| None).await?;
                if !step.member.copy_data && !reshaped.rewriting.is_empty() {
                    let hint = "Alter the target table, or RELOAD TABLE to replace its rows.";
                    return Err(SyncError::refused(
                        SqlState::DATATYPE_MISMATCH,
                        "its columns differ from the source's",
                        hint,
                    ));
                }
                if !reshaped.converting_history.is_empty() {
                    self.shared.gate.outdate_snapshots([step.member.id], self.snapshot.until);
                    self.shared.tell_other_nodes().await?;
                    self.ddl.run_all(&reshaped.converting_history).await?;
                }
                Ok(reshaped)
            };
            let reshaped = reshape.await.map_err(|error| self.family_failure(error));
            step.reshaped = reshaped.map_err(Failure::of(step.member.id))?;
            concerns_family |= step.reshaped.touches_family || step.reshaped.needs_parent;
        }
        let (mut active, left) = (self.active_relatives(), self.left(steps));
        active.retain(|(id, _)| !left.contains(id));
        if active.is_empty() && steps.iter().any(|step| self.awaits_parent(step)) {
            return Err(SyncError::Later("its parent has to be loaded first".into()).into());
        }
        if concerns_family && !active.is_empty() {
            self.ddl.session.batch_execute("ROLLBACK").await?;
            self.shared
                .reload_or_fail(
                    &active,
                    "its columns have changed along with those of a table that is loading",
                )
                .await?;
            return Err(SyncError::Later(
                "a change to its columns has its whole family loaded".into(),
            )
            .into());
        }
        Ok(())
    }

    /// Detaches a table from former parents that are dropped, in Error or Disabled. Those will not
    /// do it themselves.
    async fn leave_parents(&self, step: &Step<'_>) -> Result<(), SyncError> {
        let (oid, stays) = (step.member.target_oid, &step.definition.shape.parents);
        let parents = "SELECT inhparent FROM pg_inherits WHERE inhrelid = $1";
        for row in self.ddl.session.query(parents, &[&oid]).await? {
            let parent = self.shared.gate.table_at(row.get(0), &TableName::new("", ""));
            let is_left = |table: &Table| {
                !table.is_enabled() && !stays.contains(&table.record.definition.shape.oid)
            };
            if parent
                .is_some_and(|id| self.shared.state().registry.tables.get(&id).is_some_and(is_left))
            {
                target::sort_children(self.ddl, row.get(0), &[], |child| child == oid).await?;
            }
        }
        Ok(())
    }

    /// The children that the source has detached, with their descendants.
    fn left(&self, steps: &[Step<'_>]) -> Vec<TableId> {
        let registry = &self.shared.state().registry;
        let stays = |oid: &u32| {
            steps.iter().any(|step| step.definition.shape.children.iter().any(|c| c.oid == *oid))
        };
        let before = steps.iter().flat_map(|step| &step.member.definition.shape.children);
        let left = before.map(|child| child.oid).filter(|oid| !stays(oid));
        registry.with_descendants(left.filter_map(|oid| Some(registry.by_source(oid)?.0)))
    }

    /// Whether its columns depend on a former or present parent that another job loads, or that
    /// has only just detached it.
    fn awaits_parent(&self, step: &Step<'_>) -> bool {
        let tables = &self.shared.state().registry.tables;
        let is_parent =
            |shape: &Shape| shape.children.iter().any(|c| c.oid == step.member.source_oid);
        let is_early =
            tables.get(&step.member.id).is_some_and(|table| table.load.attempts < FAMILY_ATTEMPTS);
        let parent_loads = || {
            tables.iter().any(|(id, table)| {
                table.record.state == TableState::Loading
                    && is_parent(&table.record.definition.shape)
                    && self.family.ids().all(|member| member != *id)
            })
        };
        step.reshaped.needs_parent
            && (is_early && step.definition.shape.parents.is_empty() || parent_loads())
    }

    fn active_relatives(&self) -> Vec<Claim> {
        let registry = &self.shared.state().registry;
        let records = registry
            .family(self.family.members[0].id)
            .into_iter()
            .map(|id| (id, &registry.tables[&id].record));
        records
            .filter(|(id, record)| {
                record.state == TableState::Active && self.family.ids().all(|member| member != *id)
            })
            .map(|(id, record)| (id, record.cursor.epoch))
            .collect()
    }

    /// Relatives outside this load are at other positions, so their rows, columns or indexes may
    /// clash for a while.
    pub(super) fn family_failure(&self, error: SyncError) -> SyncError {
        let (first, registry) = (&self.family.members[0], &self.shared.state().registry);
        let attempts = registry.tables.get(&first.id).map_or(0, |table| table.load.attempts);
        let has_kin = !first.definition.shape.children.is_empty()
            || registry.tables.values().any(|table| {
                table.record.definition.shape.children.iter().any(|c| c.oid == first.source_oid)
            });
        if error.is_rejection()
            && attempts < FAMILY_ATTEMPTS
            && (has_kin || self.family.members.len() > 1)
        {
            SyncError::Later(error.to_string())
        } else {
            error
        }
    }

    pub(super) async fn sort_children(&self, step: &Step<'_>) -> Result<Vec<String>, SyncError> {
        let (mut wanted, ours) = (Vec::new(), &self.shared.gate);
        let Definition { shape, skipped_children, .. } = &*step.definition;
        for child in shape.children.iter().filter(|child| !skipped_children.contains(&child.oid)) {
            let registry = &self.shared.state().registry;
            let (_, table) = registry
                .by_source(child.oid)
                .ok_or_else(|| SyncError::Later("it has a new partition".into()))?;
            wanted.push((
                table.record.target_oid,
                table.record.definition.target.clone(),
                child.bound.clone(),
            ));
        }
        let nameless = TableName::new("", "");
        target::sort_children(self.ddl, step.reshaped.oid, &wanted, |oid| {
            ours.table_at(oid, &nameless).is_some()
        })
        .await
    }
}
