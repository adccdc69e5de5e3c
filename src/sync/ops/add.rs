//! ADD TABLE: from patterns to the tables that are to be admitted.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::{sets, tables};
use crate::control::{DEFAULT_SET, SetRecord};
use crate::pg::{Diagnostic, NameIndex, Session, TableName, TablePattern, as_typed};
use crate::sync::lifecycle::survey::{self, Newcomer};
use crate::sync::lifecycle::{Admission, Occasion, Request, Roots, Tree};
use crate::sync::model::{Addition, Done, Result, SyncError, Table, TableOptions};
use crate::sync::shared::Shared;
use crate::sync::source::candidates;

/// What to do about a table that is in a set already.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    Skip,
    Warn,
    Refuse,
}

/// A set that is to be created exists afterwards only if this succeeds.
pub async fn tables(shared: &Shared, addition: &Addition) -> Result<Done> {
    let (ids, warnings) = {
        let _one_at_a_time = shared.commands.lock().await;
        let (set, new_set) = destination(shared, addition)?;
        let (source, options) =
            (&shared.connect_source("command").await?, &TableOptions::default());
        let request = Request::new(shared, source, set, options, Occasion::Command);
        let overwritable = &addition.overwritable;
        let request = Request { new_set: new_set.as_ref(), overwritable, ..request };
        let (mut admission, trees) = plan(request, addition).await?;
        let kept = survey::run(shared, trees.iter().filter(|it| !it.options.copy_data)).await?;
        admission.warnings.extend(survey::lacking_rows(source, &kept).await?);
        let exists = || sets::find(shared, set).is_ok();
        let ids = match admission.record(trees).await {
            // A long list goes in by parts.
            Err(error) if new_set.is_some() && exists() => {
                sets::dissolve(shared, set).await?;
                let left = "The set is gone again. The target keeps the tables before this one, whose loads had begun.";
                return Err(Diagnostic::from(error).with_more_detail(left.into()).into());
            }
            recorded => recorded?,
        };
        // It had no tables to come with.
        if let Some(record) = new_set.clone().filter(|_| !exists()) {
            shared.tables.create_set(set, record).await?;
        }
        (ids, admission.warnings)
    };
    tables::until_streamed(shared, &ids).await;
    Ok(Done { count: ids.len(), warnings })
}

/// The tables that [`tables`] would add, and its warnings. It may still refuse one: for a key that
/// is not unique, or for what only the target can tell.
pub async fn preview(shared: &Shared, addition: &Addition) -> Result<(Vec<Newcomer>, Vec<String>)> {
    let (set, _) = destination(shared, addition)?;
    let (source, options) = (&shared.connect_source("command").await?, &TableOptions::default());
    let request = Request::new(shared, source, set, options, Occasion::Preview);
    let (mut admission, trees) = plan(request, addition).await?;
    for definition in trees.iter().flat_map(|tree| &tree.definitions) {
        let history = definition.history.iter().map(|history| &history.name);
        let mut names = history.chain([&definition.target]);
        shared.tables.read(|view| names.try_for_each(|it| view.check_name(it, false, &[])))?;
    }
    let newcomers = survey::run(shared, trees.iter()).await?;
    admission.warnings.extend(survey::lacking_rows(source, &newcomers).await?);
    Ok((newcomers, admission.warnings))
}

/// The set's name, and its record if it has yet to be created.
fn destination<'a>(
    shared: &Shared,
    addition: &'a Addition,
) -> Result<(&'a str, Option<SetRecord>)> {
    let set = addition.set.as_deref().unwrap_or(DEFAULT_SET);
    match &addition.new_set {
        Some(options) => Ok((set, sets::draft(shared, set, options, addition.if_not_exists)?)),
        None => sets::find(shared, set).map(|_| (set, None)),
    }
}

async fn plan<'a>(
    request @ Request { shared, source, .. }: Request<'a>,
    addition: &Addition,
) -> Result<(Admission<'a>, Vec<Tree>)> {
    let (mut admission, mut trees) = (Admission::new(request), Vec::new());
    let known = if addition.if_not_exists { Known::Warn } else { Known::Refuse };
    for (patterns, options) in &addition.groups {
        let roots = matching(shared, source, patterns, known, &mut admission.warnings).await?;
        if options.is_filtered() {
            check_none_is_whole(shared, patterns)?;
        }
        if (options.target.is_some() || options.history.is_some()) && roots.len() > 1 {
            let message = format!(
                "target and history each name one table, and {} are being added",
                roots.len()
            );
            let hint = "Add them one at a time.";
            return Err(SyncError::refused(SqlState::INVALID_PARAMETER_VALUE, message, hint));
        }
        trees.extend(admission.plan_with(options, roots).await?);
    }
    check_none_comes_twice(&trees)?;
    Ok((admission, trees))
}

fn check_none_comes_twice(trees: &[Tree]) -> Result<()> {
    let mut seen = BTreeSet::new();
    let mut shapes = trees.iter().flat_map(|tree| &tree.definitions).map(|it| &it.shape);
    let Some(shape) = shapes.find(|shape| !seen.insert(shape.oid)) else { return Ok(()) };
    let message = format!("table {} would be added twice, with two lists of options", shape.name);
    let hint = "A partition or inheritance child takes the options of its parent. Give it none of its own, or leave the parent out.";
    Err(SyncError::refused(SqlState::DUPLICATE_OBJECT, message, hint))
}

/// IF NOT EXISTS must not let an operator believe that a filter holds for a table that has none.
fn check_none_is_whole(shared: &Shared, patterns: &[TablePattern]) -> Result<()> {
    let whole: Vec<TableName> = shared.tables.select(|table| {
        let name = &table.shape().name;
        let is_meant = patterns.iter().any(|pattern| pattern.matches(name));
        (is_meant && !table.definition.is_filtered()).then(|| name.clone())
    });
    let Some(name) = whole.first() else { return Ok(()) };
    let message = format!("table {name} is already synchronized, without a filter");
    let hint = "Run REMOVE TABLE … WITH (drop_target = true) first, and have --exclude keep it from --tables.";
    Err(SyncError::refused(SqlState::DUPLICATE_OBJECT, message, hint))
}

/// The new tables that the patterns match.
pub(super) async fn matching(
    shared: &Shared,
    source: &Session,
    patterns: &[TablePattern],
    known: Known,
    warnings: &mut Vec<String>,
) -> Result<Roots> {
    let all = candidates::list_for(source, patterns).await?;
    let all = NameIndex::new(all.iter().map(|(oid, name)| (name, *oid)));
    let tables: Vec<Table> = shared.tables.select(|table| Some(table.clone()));
    let by_name = HashMap::from_iter(tables.iter().map(|table| (&table.shape().name, &table.set)));
    let mut roots = Roots::new();
    for pattern in patterns {
        let (named, before) = (pattern.exact(), roots.len());
        let (mut found, mut taken) = (false, None);
        for &(name, oid) in all.matching(pattern) {
            found = true;
            let by_oid = || shared.tables.by_source(oid).map(|table| table.set);
            match by_name.get(name).copied().cloned().or_else(by_oid) {
                Some(set) => {
                    taken = Some(format!("table {name} is already in the set {}", as_typed(&set)))
                }
                None => *roots.entry(oid).or_default() |= named.is_some(),
            }
        }
        // A table that was renamed or dropped since it was added must not keep us from starting.
        let was_added = |name: &TableName| {
            by_name.contains_key(name)
                || tables.iter().any(|table| table.definition.added_as == *name)
        };
        match (taken, known) {
            (Some(message), Known::Refuse) => {
                let hint = "A table is in one set only. Add IF NOT EXISTS to pass over it, or REMOVE TABLE first.";
                return Err(SyncError::refused(SqlState::DUPLICATE_OBJECT, message, hint));
            }
            (Some(message), Known::Warn) if roots.len() == before => warnings.push(message),
            _ if found || known == Known::Skip && named.as_ref().is_some_and(was_added) => {}
            _ if named.is_some() => {
                let hint = "Names are folded to lower case unless they are in double quotes. SHOW SOURCE TABLES lists what there is.";
                let message = format!("the source has no table {pattern}");
                return Err(SyncError::refused(SqlState::UNDEFINED_TABLE, message, hint));
            }
            _ => warnings.push(format!("no table of the source matches {pattern}")),
        }
    }
    Ok(roots)
}
