//! Takes source tables in: checks them, makes their targets and records them. Loading comes after.
//!
//! Whoever calls this holds the lock on commands.

pub mod arrivals;
pub mod discovery;
mod plan;
pub mod recheck;
mod record;
mod succession;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::discovery::Postponed;
pub use self::plan::{awaited_key, read_with_descendants};
pub use self::succession::make_way;
use super::ccd::History;
use super::error::{Remedy, SyncError};
use super::report::Outcome;
use super::schema::{Definition, Shape};
use super::shared::Shared;
use super::source::candidates::unfit;
use crate::freshness::TableId;
use crate::pg::{Diagnostic, Session, TableName};

/// This many tables that are named outright go in together, so that an error leaves none of them
/// behind. Thousands in one transaction would fill the target's lock table.
const MAX_TREES_AT_ONCE: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct TableOptions {
    pub key: Option<Vec<String>>,
    pub enable: bool,
    pub copy_data: bool,
    pub overwrite: bool,
    pub target: Option<TableName>,
    pub history: Option<History>,
    pub full_refresh: bool,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            key: None,
            enable: true,
            copy_data: true,
            overwrite: false,
            target: None,
            history: None,
            full_refresh: false,
        }
    }
}

/// Source tables by OID, and whether each was named outright. If one that was cannot be added, that
/// is an error; any other is passed over with a warning.
pub type Roots = BTreeMap<u32, bool>;

/// A table and those of its descendants that are new, parents first. It is added whole or not at all.
struct Tree {
    root: (u32, TableName),
    named_outright: bool,
    definitions: Vec<Arc<Definition>>,
}

pub struct Admission<'a> {
    shared: &'a Shared,
    source: &'a Session,
    set: &'a str,
    options: &'a TableOptions,
    /// Whether no operator asked, so that a name which may soon be free is worth waiting for.
    is_unattended: bool,
    /// Whether indexes are left to the loads. They are most of the time that adding a table takes,
    /// and other commands wait meanwhile.
    is_hurried: bool,
    pub outcome: Outcome,
    skipped: Vec<Skipped>,
}

struct Skipped {
    table: (u32, TableName),
    why: Diagnostic,
    /// Whether the reason may soon be gone.
    is_passing: bool,
}

impl<'a> Admission<'a> {
    pub fn new(
        shared: &'a Shared,
        source: &'a Session,
        set: &'a str,
        options: &'a TableOptions,
    ) -> Self {
        Self {
            shared,
            source,
            set,
            options,
            is_unattended: false,
            is_hurried: false,
            outcome: Outcome::default(),
            skipped: Vec::new(),
        }
    }

    fn unattended(self) -> Self {
        Self { is_unattended: true, ..self }
    }

    pub async fn add(&mut self, roots: Roots) -> Result<Vec<TableId>, SyncError> {
        let trees = self.plan(roots).await?;
        self.is_hurried = trees.len() > MAX_TREES_AT_ONCE && self.options.copy_data;
        let (named, others): (Vec<_>, Vec<_>) =
            trees.into_iter().partition(|tree| tree.named_outright);
        let mut ids = Vec::new();
        for together in named.chunks(MAX_TREES_AT_ONCE) {
            match self.record(together).await? {
                Ok(added) => ids.extend(added),
                Err((table, refusal)) => {
                    let why = unfit(&table, refusal.into());
                    let done = format!("{} tables were added before it, and stay.", ids.len());
                    return Err(
                        if ids.is_empty() { why } else { why.with_more_detail(done) }.into()
                    );
                }
            }
        }
        for tree in others {
            match self.record(std::slice::from_ref(&tree)).await? {
                Ok(added) => ids.extend(added),
                Err((_, refusal)) => self.skip(tree.root, refusal),
            }
        }
        Ok(ids)
    }

    /// Puts the tables that were passed over among the instance's problems, but for those that
    /// may soon be fit, which it returns.
    pub fn list_skipped(self) -> Postponed {
        let (listed, mut postponed) = (&mut self.shared.state().arrivals.skipped, Postponed::new());
        for Skipped { table: (oid, name), why, is_passing } in self.skipped {
            let entry = (name, why);
            if is_passing {
                postponed.insert(oid, Some(entry));
            } else if listed.insert(oid, entry.clone()).as_ref() != Some(&entry) {
                tracing::warn!(warning = ?SyncError::from(entry.1).to_string(), "skipped");
            }
        }
        postponed
    }

    fn skip(&mut self, table: (u32, TableName), refusal: SyncError) {
        let is_passing = refusal.remedy() == Remedy::Retry;
        let why = unfit(&table.1, refusal.into());
        self.outcome.warnings.push(SyncError::from(why.clone()).to_string());
        self.skipped.push(Skipped { table, why, is_passing });
    }
}

/// Adds the partitions and inheritance children that a synchronized table has gained, and skips
/// those that are unfit. True if any was added. This takes the lock on commands itself.
pub async fn adopt_children(
    shared: &Shared,
    source: &Session,
    parent: TableId,
    shape: &Shape,
) -> Result<bool, SyncError> {
    let is_new = |oid: &u32| shared.state().registry.by_source(*oid).is_none();
    if !shape.children.iter().any(|child| is_new(&child.oid)) {
        return Ok(false);
    }
    let _one_at_a_time = shared.commands.lock().await;
    let record = shared.state().registry.tables.get(&parent).map(|table| table.record.clone());
    let Some(record) = record else { return Ok(false) };
    let options = TableOptions {
        key: record.definition.declared_key_in(shape),
        full_refresh: record.definition.full_refresh,
        ..TableOptions::default()
    };
    let children = shape.children.iter().map(|child| child.oid);
    let roots = children.filter(is_new).map(|oid| (oid, false)).collect();
    let mut admission = Admission::new(shared, source, &record.set, &options).unattended();
    let added = admission.add(roots).await?;
    match admission.list_skipped().into_values().flatten().next() {
        Some((_, why)) => Err(SyncError::Later(why.message)),
        None => Ok(!added.is_empty()),
    }
}
