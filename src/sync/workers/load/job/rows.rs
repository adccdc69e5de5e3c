//! Replaces a family's rows, and indexes them.

use std::sync::atomic::Ordering::Relaxed;

use super::Job;
use crate::sync::model::{Failure, Result, SyncError};
use crate::sync::shapes;
use crate::sync::target::{citus, history, name_dependents, structure};
use crate::sync::workers::load::copy::{MIN_PAGES_PER_READER, OldRows, TableCopy};
use crate::sync::workers::load::survey::Step;

impl Job<'_> {
    /// Makes the changes that need the tables empty, if there are any. Returns whether it has emptied
    /// them, and the statements that attach each table's children.
    pub(super) async fn rewrite(
        &self,
        steps: &mut [Step<'_>],
    ) -> Result<(bool, Vec<Vec<String>>), Failure> {
        // A change of type needs its table empty, and locks readers out until the load is done.
        let rewrites =
            self.rebuilds || steps.iter().any(|step| !step.reshaped.rewriting.is_empty());
        if rewrites {
            self.shared.feed.outdate_snapshots(self.family.claim.ids(), self.snapshot.until);
            self.shared.tell_other_nodes().await?;
            self.ddl.clear_way().await?;
            for step in steps.iter().filter(|step| step.copies()) {
                let truncate = format!("TRUNCATE ONLY {}", step.definition.target.sql());
                self.ddl.run(&truncate).await.map_err(step.blame())?;
            }
            for step in &*steps {
                let rewritten = self.ddl.run_all(&step.reshaped.rewriting).await;
                rewritten.map_err(name_dependents).map_err(step.blame())?;
            }
        }
        if steps.iter().any(|step| step.reshaped.is_gathered) {
            for step in steps.iter_mut() {
                let renewed = shapes::read_named(self.ddl.session, &step.definition.target).await?;
                step.reshaped.oid = renewed.map_or(step.reshaped.oid, |table| table.oid);
            }
        }
        let mut attachments = Vec::new();
        for step in &*steps {
            attachments.push(self.sort_children(step, steps).await.map_err(step.blame())?);
        }
        Ok((rewrites, attachments))
    }

    pub(super) async fn fill(&self, steps: &[Step<'_>], truncated: bool) -> Result<(), Failure> {
        for step in steps {
            self.require_history_behind(step).await.map_err(step.blame())?;
        }
        for step in steps.iter().filter(|step| step.copies()) {
            let copied = self.copy(step, truncated).await;
            copied.map_err(|error| step.definition.censor(error)).map_err(step.blame())?;
        }
        for Step { definition, table, .. } in steps {
            let Some(history) = &definition.history else { continue };
            let (target, at) = (self.ddl.session, self.family.position);
            let recorded = history::rows::record_load(self.source, target, definition, history, at);
            recorded
                .await
                .map_err(|error| definition.censor(error))
                .map_err(Failure::of(table.id))?;
        }
        Ok(self.source.batch_execute("ROLLBACK").await?)
    }

    /// After a failover that lost commits, the source gets past the history table by itself.
    async fn require_history_behind(&self, step: &Step<'_>) -> Result<()> {
        let Some(history) = &step.definition.history else { return Ok(()) };
        match history::rows::obstacle(self.ddl.session, history, self.family.position).await? {
            Some(why) if self.shared.settings.reload_after_gap => {
                Err(SyncError::later(SyncError::from(why)))
            }
            why => why.map_or(Ok(()), |why| Err(why.into())),
        }
    }

    async fn copy(&self, step: &Step<'_>, truncated: bool) -> Result<()> {
        let old_rows = match step.table.load.attempts {
            _ if truncated => OldRows::Truncated,
            // A `ctid` is not unique among shards.
            0 if step.definition.distribution.is_none() => OldRows::Compared,
            _ => OldRows::Deleted,
        };
        let (definition, rows) = (&*step.definition, &*step.table.load.rows);
        rows.store(0, Relaxed);
        if definition.distribution.is_some() {
            citus::join(self.ddl.session, &definition.target).await?;
        }
        let (shared, snapshot, source, target) =
            (self.shared, self.snapshot, self.source, self.ddl.session);
        let (shape, pages) = (definition.target_shape(), step.pages);
        TableCopy { shared, snapshot, source, target, definition, shape, pages, old_rows, rows }
            .run()
            .await?;
        metrics::counter!("freshgate_loaded_rows_total").increment(rows.load(Relaxed));
        Ok(())
    }

    /// Indexes and attaches the tables. Children go first, so that a parent's index finds theirs.
    pub(super) async fn finish(
        &self,
        steps: &[Step<'_>],
        attachments: &[Vec<String>],
    ) -> Result<(), Failure> {
        for step in steps.iter().rev() {
            self.index(step).await.map_err(step.blame())?;
        }
        for (step, statements) in steps.iter().zip(attachments).rev() {
            if !statements.is_empty() {
                self.relax(step).await.map_err(step.blame())?;
                self.ddl.run_all(statements).await.map_err(step.blame())?;
            }
        }
        Ok(())
    }

    async fn index(&self, step: &Step<'_>) -> Result<()> {
        let (definition, shape) = (&*step.definition, &step.definition.shape);
        // To be attached, a child needs its parent's constraints, so these cannot wait.
        let is_related = !shape.parents.is_empty() || !shape.children.is_empty();
        if is_related {
            self.ddl.run_all(&step.reshaped.closing).await?;
        }
        structure::provide_indexes(self.ddl, step.reshaped.oid, definition, !is_related).await?;
        if step.pages >= MIN_PAGES_PER_READER {
            self.ddl.run(&format!("ANALYZE (SKIP_LOCKED) {}", definition.target.sql())).await?;
        }
        Ok(())
    }
}
