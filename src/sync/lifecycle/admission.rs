//! Takes source tables in: checks them, makes their targets and records them. Loading comes after.
//!
//! Whoever calls this has the lock on commands.

use super::plan::Tree;
use super::{Occasion, Request, Roots, record, survey};
use crate::freshness::TableId;
use crate::pg::{Diagnostic, Session, TableName};
use crate::sync::model::{Registry, Result, Shape, SyncError, Table, TableOptions};
use crate::sync::shared::Shared;
use crate::sync::source::candidates;
use crate::sync::tables::Postponed;
use crate::sync::target::structure;

/// This many tables that are named outright go in together, so that an error leaves none of them
/// behind. Thousands in one transaction would fill the target's lock table.
const MAX_TREES_AT_ONCE: usize = 200;

pub struct Admission<'a> {
    request: Request<'a>,
    pub warnings: Vec<String>,
    /// The tables that were passed over, each with whether the reason may soon be gone.
    skipped: Vec<(u32, (TableName, Diagnostic), bool)>,
}

impl<'a> Admission<'a> {
    pub fn new(request: Request<'a>) -> Self {
        Self { request, warnings: Vec::new(), skipped: Vec::new() }
    }

    pub async fn add(&mut self, roots: Roots) -> Result<Vec<TableId>> {
        let trees = self.plan(roots).await?;
        self.record(trees).await
    }

    /// The tables that could be added.
    pub(super) async fn plan(&mut self, roots: Roots) -> Result<Vec<Tree>> {
        self.plan_with(self.request.options, roots).await
    }

    /// The same with other options than the request's. It changes nothing, and needs no lock.
    pub async fn plan_with(&mut self, options: &TableOptions, roots: Roots) -> Result<Vec<Tree>> {
        let request = Request { options, ..self.request };
        request.plan(roots, &mut |table, refusal| self.skip(table, refusal)).await
    }

    pub async fn record(&mut self, mut trees: Vec<Tree>) -> Result<Vec<TableId>> {
        let (is_hurried, creates_set) =
            (trees.len() > MAX_TREES_AT_ONCE, self.request.new_set.is_some());
        trees.sort_by_key(|tree| !tree.named_outright);
        let named = trees.partition_point(|tree| tree.named_outright);
        let (mut ids, mut left) = (Vec::new(), &trees[..]);
        for lot in trees[..named].chunks(MAX_TREES_AT_ONCE).chain(trees[named..].chunks(1)) {
            match record::run(self.request, lot, is_hurried).await {
                Ok(added) => {
                    ids.extend(added);
                    self.request.new_set = None;
                }
                Err((_, error)) if error.needs_restart() => return Err(error),
                Err((tree, refusal)) if !tree.named_outright => {
                    self.skip(tree.root.clone(), refusal)
                }
                Err((tree, refusal)) => {
                    let mut why = candidates::unfit(&tree.root.1, refusal.into());
                    if structure::is_about_rows(&why) {
                        why = survey::name_all_in_the_way(self.request.shared, left, why).await;
                    }
                    // A set that was to be created is taken back whole.
                    if !ids.is_empty() && !creates_set {
                        let done = format!("{} tables were added before it, and stay.", ids.len());
                        why = why.with_more_detail(done);
                    }
                    return Err(why.into());
                }
            }
            left = &left[lot.len()..];
        }
        Ok(ids)
    }

    /// Puts the tables that were passed over among the instance's problems, but for those that
    /// may soon be fit, which it returns.
    pub fn list_skipped(self) -> Postponed {
        let (tables, mut postponed) = (&self.request.shared.tables, Postponed::new());
        for (oid, entry, is_passing) in self.skipped {
            if is_passing {
                postponed.insert(oid, Some(entry));
            } else if tables.arrivals(|it| it.skipped.insert(oid, entry.clone())).as_ref()
                != Some(&entry)
            {
                tracing::warn!(warning = ?SyncError::from(entry.1).to_string(), "skipped");
            }
        }
        postponed
    }

    fn skip(&mut self, (oid, name): (u32, TableName), refusal: SyncError) {
        let is_passing = refusal.is_passing();
        let why = candidates::unfit(&name, refusal.into());
        self.warnings.push(SyncError::from(why.clone()).to_string());
        self.skipped.push((oid, (name, why), is_passing));
    }
}

/// Adds the partitions and inheritance children that a synchronized table has gained, and skips
/// those that are unfit. True if any was added. This takes the lock on commands itself.
pub async fn adopt_children(
    shared: &Shared,
    source: &Session,
    parent: TableId,
    shape: &Shape,
) -> Result<bool> {
    let new_children = |registry: &Registry| {
        let new = shape.children.iter().filter(|child| registry.by_source(child.oid).is_none());
        Roots::from_iter(new.map(|child| (child.oid, false)))
    };
    if shared.tables.registry(new_children).is_empty() {
        return Ok(false);
    }
    let _one_at_a_time = shared.commands.lock().await;
    let Some(Table { set, definition, .. }) = &shared.tables.get(parent) else { return Ok(false) };
    let options = &TableOptions {
        key: definition.declared_key_in(shape),
        full_refresh: definition.full_refresh,
        ..TableOptions::default()
    };
    let mut admission =
        Admission::new(Request::new(shared, source, set, options, Occasion::Unattended));
    let added = admission.add(shared.tables.registry(new_children)).await?;
    match admission.list_skipped().into_values().flatten().next() {
        Some((_, why)) => Err(SyncError::Later(why.message)),
        None => Ok(!added.is_empty()),
    }
}
