//! Makes a family's target tables fit the snapshot's shapes, and each other.

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::Job;
use super::rebuild::FAMILY_ATTEMPTS;
use crate::freshness::{TableId, TableState};
use crate::pg::TableName;
use crate::sync::error::{Failure, SyncError};
use crate::sync::load::survey::Step;
use crate::sync::registry::Table;
use crate::sync::schema::{Definition, Moment, Shape, references, target};
use crate::sync::shared::Claim;

impl Job<'_> {
    pub(super) async fn provide_types(&self, steps: &[Step<'_>]) -> Result<(), Failure> {
        let moment = Moment::Load { until: self.snapshot.until, source: self.source };
        for step @ Step { member, definition, .. } in steps {
            let provided = async {
                self.provide_references(step).await?;
                target::provide_types(self.ddl, &member.definition, definition, moment).await
            };
            provided.await.map_err(Failure::of(member.id))?;
        }
        Ok(())
    }

    /// Whether a table takes another name, or stands for another table of the source. Its old rows
    /// must then not be seen in its new shape.
    pub(super) async fn changes_identity(&self, steps: &[Step<'_>]) -> Result<bool, SyncError> {
        let renamed = "SELECT FROM unnest($1::oid[], $2::text[], $3::text[]) t (oid, schema, name)
            JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
            WHERE (nspname, relname) <> (schema, name) LIMIT 1";
        let oids = Vec::from_iter(steps.iter().map(|step| step.member.target_oid));
        let targets = steps.iter().map(|step| &step.definition.target);
        let (schemas, names): (Vec<&str>, Vec<&str>) =
            targets.map(|it| (&*it.schema, &*it.name)).unzip();
        Ok(steps.iter().any(|step| step.member.definition.shape.oid != step.definition.shape.oid)
            || self.ddl.session.execute(renamed, &[&oids, &schemas, &names]).await? > 0)
    }

    /// Makes the changes of structure that touch no row.
    pub(super) async fn reshape(&self, steps: &mut [Step<'_>]) -> Result<(), Failure> {
        steps.iter_mut().for_each(|step| step.reshaped.oid = step.member.target_oid);
        // Children that have left must not get their former parent's changes.
        for step in &*steps {
            let sorted = match self.rebuilds {
                true => {
                    target::sort_children(self.ddl, step.reshaped.oid, &[], |oid| self.is_ours(oid))
                        .await
                }
                false => self.sort_children(step, steps).await,
            };
            sorted.map_err(Failure::of(step.member.id))?;
            self.leave_parents(step).await.map_err(Failure::of(step.member.id))?;
        }
        let mut concerns_family = false;
        for step in steps.iter_mut() {
            let (old, new) = (&*step.member.definition, &*step.definition);
            let reshape = async {
                self.shared.state().check_name(
                    &new.target,
                    !new.target_is_chosen,
                    &[step.member.id],
                )?;
                let reshaped = target::reshape(
                    self.ddl,
                    step.member.target_oid,
                    (old, new),
                    self.rebuilds,
                    |_| None,
                )
                .await?;
                if !step.member.copy_data && !reshaped.rewriting.is_empty() {
                    let hint = "Alter the target table, or RELOAD TABLE to replace its rows.";
                    return Err(SyncError::refused(
                        SqlState::DATATYPE_MISMATCH,
                        "its columns differ from the source's",
                        hint,
                    ));
                }
                if !reshaped.converting_history.is_empty() {
                    self.shared.feed.outdate_snapshots([step.member.id], self.snapshot.until);
                    self.shared.tell_other_nodes().await?;
                    self.ddl.run_all(&reshaped.converting_history).await?;
                }
                Ok(reshaped)
            };
            step.reshaped = reshape.await.map_err(Failure::of(step.member.id))?;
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

    /// Detaches a table from former parents that are dropped, in Error or Disabled, and so will not
    /// do it themselves. A rebuild waits for none.
    async fn leave_parents(&self, step: &Step<'_>) -> Result<(), SyncError> {
        let (oid, stays) = (step.member.target_oid, &step.definition.shape.parents);
        let parents = "SELECT inhparent FROM pg_inherits WHERE inhrelid = $1";
        for row in self.ddl.session.query(parents, &[&oid]).await? {
            let parent = self.table_at(row.get(0));
            let is_left = |table: &Table| {
                (self.rebuilds || !table.is_enabled())
                    && !stays.contains(&table.record.definition.shape.oid)
            };
            if parent
                .is_some_and(|id| self.shared.state().registry.tables.get(&id).is_some_and(is_left))
            {
                target::sort_children(self.ddl, row.get(0), &[], |child| child == oid).await?;
            }
        }
        Ok(())
    }

    async fn provide_references(&self, step: &Step<'_>) -> Result<(), SyncError> {
        let attempts =
            self.shared.state().registry.tables.get(&step.member.id).map(|t| t.load.attempts);
        let (shape, is_patient) = (&step.definition.shape, attempts < Some(FAMILY_ATTEMPTS));
        if step.member.copy_data && shape.partition_by.is_none() {
            references::provide(self.ddl, self.source, shape, is_patient).await?;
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

    pub(super) fn active_relatives(&self) -> Vec<Claim> {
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

    /// As [`target::sort_children`]. Children among `steps` may have changed in this transaction.
    pub(super) async fn sort_children(
        &self,
        step: &Step<'_>,
        steps: &[Step<'_>],
    ) -> Result<Vec<String>, SyncError> {
        let (Definition { shape, skipped_children, .. }, mut wanted) =
            (&*step.definition, Vec::new());
        let loading = HashMap::from_iter(
            steps
                .iter()
                .filter(|_| !shape.children.is_empty())
                .map(|it| (it.member.source_oid, it)),
        );
        for child in shape.children.iter().filter(|child| !skipped_children.contains(&child.oid)) {
            let registry = &self.shared.state().registry;
            let (oid, name) = match (loading.get(&child.oid), registry.by_source(child.oid)) {
                (Some(step), _) => (step.reshaped.oid, &step.definition.target),
                (_, Some((_, table))) => (table.record.target_oid, &table.record.definition.target),
                _ => return Err(SyncError::Later("it has a new partition".into())),
            };
            wanted.push((oid, name.clone(), child.bound.clone()));
        }
        target::sort_children(self.ddl, step.reshaped.oid, &wanted, |oid| self.is_ours(oid)).await
    }

    fn is_ours(&self, target_oid: u32) -> bool {
        self.table_at(target_oid).is_some()
    }

    fn table_at(&self, target_oid: u32) -> Option<TableId> {
        self.shared.feed.gate().names.table_at(target_oid, &TableName::new("", ""))
    }
}
