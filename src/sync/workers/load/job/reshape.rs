//! Makes a family's target tables fit the snapshot's shapes, and each other.

use std::sync::Arc;

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::Job;
use super::rebuild::FAMILY_ATTEMPTS;
use crate::freshness::TableId;
use crate::pg::TableName;
use crate::sync::lifecycle::recovery;
use crate::sync::model::{Definition, Failure, Result, SyncError, Table, TableEpoch};
use crate::sync::target::{Moment, citus, references, structure};
use crate::sync::workers::load::survey::Step;

impl Job<'_> {
    pub(super) async fn provide_types(&self, steps: &[Step<'_>]) -> Result<(), Failure> {
        let moment = Moment::Load { until: self.snapshot.until, source: self.source };
        for step @ Step { table, definition, .. } in steps {
            let provided = async {
                self.provide_references(step).await?;
                structure::provide_types(self.ddl, &table.definition, definition, moment).await
            };
            provided.await.map_err(Failure::of(table.id))?;
        }
        Ok(())
    }

    /// Whether a table takes another name, or stands for another table of the source. Its old rows
    /// must then not be seen in its new shape.
    pub(super) async fn changes_identity(&self, steps: &[Step<'_>]) -> Result<bool> {
        let renamed = "SELECT FROM unnest($1::oid[], $2::text[], $3::text[]) t (oid, schema, name)
            JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
            WHERE (nspname, relname) <> (schema, name) LIMIT 1";
        let oids = Vec::from_iter(steps.iter().map(|step| step.table.target_oid));
        let targets = steps.iter().map(|step| &step.definition.target);
        let (schemas, names): (Vec<&str>, Vec<&str>) =
            targets.map(|it| (&*it.schema, &*it.name)).unzip();
        Ok(steps.iter().any(|step| step.table.definition.shape.oid != step.definition.shape.oid)
            || !self.ddl.session.query_often(renamed, &[&oids, &schemas, &names]).await?.is_empty())
    }

    /// Makes the changes of structure that touch no row.
    pub(super) async fn reshape(&self, steps: &mut [Step<'_>]) -> Result<(), Failure> {
        for step in steps.iter_mut() {
            self.locate(step).await.map_err(step.blame())?;
        }
        let is_altered = |step: &Step<'_>| step.definition.shape.departs_from(step.table.shape());
        if self.family.first().load.attempts > 0 && steps.iter().any(is_altered) {
            self.ddl.clear_way().await?;
        }
        // Children that have left must not get their former parent's changes.
        for step in &*steps {
            let sorted = match self.rebuilds {
                true => {
                    structure::sort_children(self.ddl, step.reshaped.oid, &[], |oid| {
                        self.is_ours(oid)
                    })
                    .await
                }
                false => self.sort_children(step, steps).await,
            };
            sorted.map_err(step.blame())?;
            self.leave_parents(step).await.map_err(step.blame())?;
        }
        let mut concerns_family = false;
        for step in steps.iter_mut() {
            let (old, new) = (&*step.table.definition, &*step.definition);
            let reshape = async {
                self.shared.tables.read(|it| {
                    it.check_name(&new.target, !new.target_is_chosen, &[step.table.id])
                })?;
                let (oid, rebuilds) = (step.reshaped.oid, self.rebuilds);
                let mut reshaped =
                    structure::reshape(self.ddl, oid, (old, new), rebuilds, |_| None).await?;
                if new.distribution.is_some()
                    && citus::distribution_of(self.ddl, reshaped.oid).await?.is_none()
                {
                    let parent = self
                        .shared
                        .tables
                        .registry(|it| Some(it.distributed_parent(&new.shape)?.target_oid));
                    reshaped.rewriting.extend(citus::distributing(new, parent));
                }
                if !step.table.copy_data && !reshaped.rewriting.is_empty() {
                    let hint = "Alter the target table, or RELOAD TABLE to replace its rows.";
                    let message = "its columns differ from the source's";
                    return Err(SyncError::refused(SqlState::DATATYPE_MISMATCH, message, hint));
                }
                if !reshaped.converting_history.is_empty() {
                    self.shared.feed.outdate_snapshots([step.table.id], self.snapshot.until);
                    self.shared.tell_other_nodes().await?;
                    self.ddl.run_all(&reshaped.converting_history).await?;
                }
                Ok(reshaped)
            };
            step.reshaped = reshape.await.map_err(step.blame())?;
            // Alone, it would keep the column and store a shape that no longer knows of it.
            step.reshaped.needs_parent |= step.reshaped.is_ahead_of_parent;
            concerns_family |= step.reshaped.touches_family || step.reshaped.needs_parent;
        }
        let (mut active, left) = (self.active_relatives(), self.left(steps));
        active.retain(|(id, _)| !left.contains(id));
        if active.is_empty() && steps.iter().any(|step| self.awaits_parent(step)) {
            return Err(SyncError::later("its parent has to be loaded first").into());
        }
        if concerns_family && !active.is_empty() {
            self.ddl.session.batch_execute("ROLLBACK").await?;
            let cause = "its columns have changed along with those of a table that is loading";
            recovery::reload_or_fail(self.shared, &active, cause).await?;
            return Err(
                SyncError::later("a change to its columns has its whole family loaded").into()
            );
        }
        Ok(())
    }

    /// Finds the target table, and takes note if a user has had Citus keep it in another way.
    async fn locate(&self, step: &mut Step<'_>) -> Result<()> {
        let (table, remade) = (step.table, citus::remade(self.ddl, step.table).await?);
        step.reshaped.oid = remade.unwrap_or(table.target_oid);
        let actual = citus::distribution_of(self.ddl, step.reshaped.oid).await?;
        if actual.is_some() || remade.is_some() {
            let actual = actual.map(|it| it.follow(table.shape(), &step.definition.shape));
            Arc::make_mut(&mut step.definition).distribution = actual;
        }
        Ok(citus::fitness::check(&step.definition)?)
    }

    /// Detaches a table from former parents that are dropped, in Error or Disabled, and so will not
    /// do it themselves. A rebuild waits for none.
    async fn leave_parents(&self, step: &Step<'_>) -> Result<()> {
        let (oid, stays) = (step.table.target_oid, &step.definition.shape.parents);
        let parents = "SELECT inhparent FROM pg_inherits WHERE inhrelid = $1";
        for row in self.ddl.session.query_often(parents, &[&oid]).await? {
            let parent = self.table_at(row.get(0));
            let is_left = |table: &Table| {
                (self.rebuilds || !table.is_enabled()) && !stays.contains(&table.shape().oid)
            };
            if parent.and_then(|id| self.shared.tables.get(id)).as_ref().is_some_and(is_left) {
                structure::sort_children(self.ddl, row.get(0), &[], |child| child == oid).await?;
            }
        }
        Ok(())
    }

    async fn provide_references(&self, step: &Step<'_>) -> Result<()> {
        let (definition, is_patient) =
            (&*step.definition, step.table.load.attempts < FAMILY_ATTEMPTS);
        if step.table.copy_data && definition.shape.partition_by.is_none() {
            let provided = references::provide(self.ddl, self.source, definition, is_patient);
            provided.await.map_err(|error| definition.censor(error))?;
        }
        Ok(())
    }

    /// The children that the source has detached, with their descendants.
    fn left(&self, steps: &[Step<'_>]) -> Vec<TableId> {
        let stays = |oid: &u32| steps.iter().any(|step| step.definition.shape.has_child(*oid));
        let before = steps.iter().flat_map(|step| &step.table.definition.shape.children);
        let left = before.map(|child| child.oid).filter(|oid| !stays(oid));
        self.shared
            .tables
            .registry(|it| it.with_descendants(left.filter_map(|oid| Some(it.by_source(oid)?.id))))
    }

    /// Whether its columns depend on a former or present parent that another job loads, or that
    /// has only just detached it.
    fn awaits_parent(&self, step: &Step<'_>) -> bool {
        let is_early = step.table.load.attempts < FAMILY_ATTEMPTS;
        let is_loading_parent = |it: &Table| {
            it.is_loading()
                && it.shape().has_child(step.table.source_oid)
                && !self.family.claim.has(it.id)
        };
        step.reshaped.needs_parent
            && (is_early && step.definition.shape.parents.is_empty()
                || self.shared.tables.registry(|it| it.all().any(is_loading_parent)))
    }

    /// The tables of the family that are not in this load.
    pub(super) fn relatives(&self) -> Vec<Table> {
        self.shared.tables.registry(|registry| {
            let family = registry.each(registry.family(self.family.first().id));
            family.filter(|table| !self.family.claim.has(table.id)).cloned().collect()
        })
    }

    pub(super) fn active_relatives(&self) -> Vec<TableEpoch> {
        self.relatives().iter().filter(|table| table.is_loaded()).map(Table::epoch).collect()
    }

    /// As [`structure::sort_children`]. Children among `steps` may have changed in this transaction.
    pub(super) async fn sort_children(
        &self,
        step: &Step<'_>,
        steps: &[Step<'_>],
    ) -> Result<Vec<String>> {
        let (Definition { shape, skipped_children, .. }, mut wanted) =
            (&*step.definition, Vec::new());
        let loading = HashMap::from_iter(
            steps.iter().filter(|_| !shape.children.is_empty()).map(|it| (it.table.source_oid, it)),
        );
        for child in shape.children.iter().filter(|child| !skipped_children.contains(&child.oid)) {
            let known = self.shared.tables.by_source(child.oid);
            let (oid, part) = match (loading.get(&child.oid), &known) {
                (Some(step), _) => (step.reshaped.oid, &step.definition),
                (_, Some(table)) => (table.target_oid, &table.definition),
                _ => return Err(SyncError::later("it has a new partition")),
            };
            if !part.is_filtered_like(&step.definition) {
                let message = format!("its part {} has another filter than it", part.shape.name);
                let hint =
                    "Remove the table with its parts, WITH (drop_target = true), and add it again.";
                return Err(SyncError::refused(SqlState::INVALID_TABLE_DEFINITION, message, hint));
            }
            if step.definition.distribution.is_none() && part.distribution.is_some() {
                return Err(citus::fitness::not_below_local_table(&part.shape.name).into());
            }
            // Citus would distribute it as it is attached, behind its lane's back.
            if step.definition.distribution.is_some() && part.distribution.is_none() {
                let cause = "it has become a part of a distributed table";
                let loaded = known.iter().filter(|it| it.is_loaded()).map(Table::epoch);
                recovery::reload_or_fail(self.shared, &Vec::from_iter(loaded), cause).await?;
                return Err(SyncError::later("its new partition is being distributed"));
            }
            wanted.push((oid, part.target.clone(), child.bound.clone()));
        }
        structure::sort_children(self.ddl, step.reshaped.oid, &wanted, |oid| self.is_ours(oid))
            .await
    }

    fn is_ours(&self, target_oid: u32) -> bool {
        self.table_at(target_oid).is_some()
    }

    fn table_at(&self, target_oid: u32) -> Option<TableId> {
        self.shared.feed.gate().names.table_at(target_oid, &TableName::new("", ""))
    }
}
