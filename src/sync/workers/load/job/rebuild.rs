//! The way out when a family's tables cannot be altered while they are attached to each other.
//!
//! A load skips the source's single steps, and a parent's change reaches its children in ways that
//! may not lead to their present shapes. A rebuild takes the family apart, gives each table its shape
//! alone, and attaches them again. All that is in the load's transaction, so it locks readers out.

use super::Job;
use crate::pg::{Diagnostic, quote_ident};
use crate::sync::lifecycle::recovery;
use crate::sync::model::{Failure, Kind, Result, SyncError};
use crate::sync::shapes;
use crate::sync::workers::load::survey::Step;

/// How often a load is put off for a relative that is in its way, some 5 seconds in all.
pub const FAMILY_ATTEMPTS: u32 = 8;

impl Job<'_> {
    /// Decides what follows when the target has rejected a change to the family's structure.
    /// Relatives outside this load are at other positions, so they may be in the way only for a while.
    pub(super) async fn escalate(&self, Failure { table, error }: Failure) -> Failure {
        let (members, attempts) = (&self.family.claim.members, self.family.first().load.attempts);
        let relatives = self.relatives();
        let is_rejection = error.is_rejection() || matches!(error, SyncError::NeedsLoad(_));
        let later = Failure { table, error: SyncError::later(&error) };
        if !is_rejection || relatives.is_empty() && members.len() == 1 && !self.is_attached().await
        {
            Failure { table, error }
        } else if !relatives.is_empty() && attempts < FAMILY_ATTEMPTS {
            later
        } else if self.rebuilds || members.iter().any(|member| !member.table.copy_data) {
            Failure { table, error: Diagnostic { hint: None, ..error.into() }.into() }
        } else {
            let (active, cause) = (self.active_relatives(), "its family has to be rebuilt");
            if let Err(error) = recovery::reload_or_fail(self.shared, &active, cause).await {
                return error.into();
            }
            self.shared.tables.loads().rebuild(&self.family.claim);
            later
        }
    }

    async fn is_attached(&self) -> bool {
        let attached = "SELECT FROM pg_inherits WHERE $1 IN (inhrelid, inhparent) LIMIT 1";
        let (session, oid) = (self.ddl.session, self.family.first().target_oid);
        session.batch_execute("ROLLBACK").await.is_ok()
            && session.execute(attached, &[&oid]).await.is_ok_and(|found| found > 0)
    }

    /// Lets a parent take NULLs where one of its inheritance children does, or that could not inherit.
    pub(super) async fn relax(&self, step: &Step<'_>) -> Result<()> {
        let (shape, mut statements) = (&step.definition.shape, Vec::new());
        if shape.kind != Kind::Table || shape.children.is_empty() {
            return Ok(());
        }
        let Some(actual) = shapes::read(self.ddl.session, step.reshaped.oid).await? else {
            return Ok(());
        };
        let children =
            shape.children.iter().filter_map(|child| self.shared.tables.by_source(child.oid));
        let children = Vec::from_iter(children.map(|child| child.target_oid));
        let children = shapes::read_all(self.ddl.session, &children, false).await?;
        for column in actual.columns.iter().filter(|column| column.not_null) {
            if children
                .values()
                .filter_map(|child| child.column(&column.name))
                .any(|it| !it.not_null)
            {
                let (table, column) = (actual.name.sql(), quote_ident(&column.name));
                statements
                    .push(format!("ALTER TABLE ONLY {table} ALTER COLUMN {column} DROP NOT NULL"));
            }
        }
        Ok(self.ddl.run_all(&statements).await?)
    }
}
