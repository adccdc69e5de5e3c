//! Decides, from the source alone, how each table would be synchronized.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::filtering::Filtering;
use crate::control::SetRecord;
use crate::pg::{Diagnostic, Session, TableName, as_typed};
use crate::sync::model::{
    Definition, Filter, Kind, Registry, Result, Shape, SyncError, TableOptions, target_name,
};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::source::candidates::{self, Candidate, Needs};
use crate::sync::source::exclusion;

/// Reading a table's expressions waits this long for its lock, which blocks nobody: in a command,
/// and where reads or other tables wait for the outcome.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '10s'";
const SHORT_LOCK_TIMEOUT: &str = "SET lock_timeout = '500ms'";

/// Source tables by OID, and whether each was named outright. If one that was cannot be added, that
/// is an error; any other is passed over with a warning.
pub type Roots = BTreeMap<u32, bool>;

/// A table and those of its descendants that are new, parents first. It is added whole or not at all.
pub struct Tree {
    pub root: (u32, TableName),
    pub named_outright: bool,
    pub options: Arc<TableOptions>,
    pub definitions: Vec<Arc<Definition>>,
}

/// How tables are to be added.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub shared: &'a Shared,
    pub source: &'a Session,
    pub set: &'a str,
    /// That set's record, if it is to be created along with its first tables.
    pub new_set: Option<&'a SetRecord>,
    pub options: &'a TableOptions,
    /// The target's tables that may be overwritten, whatever the options say.
    pub overwritable: &'a BTreeSet<TableName>,
    pub occasion: Occasion,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The tables that `--tables` matches when the engine starts, or a reload changes it.
    Start,
    /// ADD TABLE, which neither `--exclude` nor the filter of a namesake binds.
    Command,
    /// A look at what that command would do. Pages repeat it freely, so it scans no table.
    Preview,
    /// No operator has asked, so a name that may soon be free is worth waiting for.
    Unattended,
}

/// Hears of each table that is passed over, and why.
type Skip<'a> = &'a mut (dyn FnMut((u32, TableName), SyncError) + Send);

/// The source's identity, and its encoding.
type Database = (String, String);

impl<'a> Request<'a> {
    /// For a set that exists.
    pub fn new(
        shared: &'a Shared,
        source: &'a Session,
        set: &'a str,
        options: &'a TableOptions,
        occasion: Occasion,
    ) -> Self {
        let overwritable = const { &BTreeSet::new() };
        Self { shared, source, set, new_set: None, options, overwritable, occasion }
    }

    pub(super) fn set_record(&self) -> SetRecord {
        self.new_set.cloned().unwrap_or_else(|| self.shared.tables.set(self.set))
    }

    pub(super) fn is_unattended(&self) -> bool {
        self.occasion == Occasion::Unattended
    }

    fn is_by_operator(&self) -> bool {
        matches!(self.occasion, Occasion::Command | Occasion::Preview)
    }

    pub(super) async fn plan(&self, roots: Roots, skip: Skip<'_>) -> Result<Vec<Tree>> {
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.read(&roots, skip).await?;
        let database = shapes::database(self.source).await?;
        let filtering =
            Filtering::new(self.shared, self.source, self.options, self.is_by_operator());
        // Parents have the larger trees, so they come first and take their descendants along.
        let mut trees: Vec<_> =
            roots.keys().map(|root| candidates::tree_of(*root, &found)).collect();
        trees.sort_by_key(|tree| std::cmp::Reverse(tree.len()));
        let (mut planned, mut taken) = (Vec::new(), BTreeSet::new());
        let options = Arc::new(self.options.clone());
        for mut members in trees {
            let Some(root) =
                members.first().map(|root| &root.shape).filter(|root| !taken.contains(&root.oid))
            else {
                continue;
            };
            members.retain(|member| !taken.contains(&member.shape.oid));
            let planned_tree = match awaited_key(root, self.options) {
                Some(why) if !roots[&root.oid] => Err(why.into()),
                _ => self.define_all(&members, &filtering, &database).await,
            };
            match planned_tree {
                Ok(definitions) => {
                    taken.extend(members.iter().map(|member| member.shape.oid));
                    let named_outright =
                        members.iter().any(|member| roots.get(&member.shape.oid) == Some(&true));
                    let (root, options) = ((root.oid, root.name.clone()), Arc::clone(&options));
                    planned.push(Tree { root, named_outright, options, definitions });
                }
                Err(error) if error.needs_restart() => return Err(error),
                Err(error) if roots[&root.oid] => {
                    return Err(candidates::unfit(&root.name, error.into()).into());
                }
                Err(error) => skip((root.oid, root.name.clone()), error),
            }
        }
        Ok(planned)
    }

    /// The tables with their descendants. Those that a pattern matches are skipped while locked.
    async fn read(&self, roots: &Roots, skip: Skip<'_>) -> Result<HashMap<u32, Candidate>> {
        let (source, publication) = (self.source, self.shared.source_name());
        let read =
            |oids, whole| candidates::read_with_descendants(source, &publication, oids, whole);
        let mut found = HashMap::default();
        let (named, mut left): (Vec<u32>, Vec<u32>) = roots.keys().partition(|oid| roots[oid]);
        source.batch_execute(LOCK_TIMEOUT).await?;
        found.extend(read(named, true).await?);
        source.batch_execute(SHORT_LOCK_TIMEOUT).await?;
        let mut parts = vec![&mut left[..]];
        while let Some(oids) = parts.pop() {
            match read(oids.to_vec(), true).await {
                Ok(more) => found.extend(more),
                Err(error) if error.needs_restart() => return Err(error),
                Err(_) if oids.len() > 1 => {
                    parts.extend(<[_; 2]>::from(oids.split_at_mut(oids.len() / 2)))
                }
                Err(error) => {
                    if let Some(table) = read(oids.to_vec(), false).await?.remove(&oids[0]) {
                        skip((oids[0], table.shape.name), error);
                    }
                }
            }
        }
        source.batch_execute(LOCK_TIMEOUT).await?;
        Ok(found)
    }

    async fn define_all(
        &self,
        members: &[&Candidate],
        filtering: &Filtering<'_>,
        database: &Database,
    ) -> Result<Vec<Arc<Definition>>> {
        let mut definitions = Vec::new();
        let heeds_exclude = members.first().is_some_and(|root| self.is_for_patterns(&root.shape));
        for (place, candidate) in members.iter().enumerate() {
            let shape = &candidate.shape;
            let is_new = self.shared.tables.by_source(shape.oid).is_none();
            let filter = match heeds_exclude && is_new && self.shared.pair.excludes(&shape.name) {
                true => Err(exclusion::refusal()),
                false => match filtering.choose(shape, &definitions).await {
                    Err(SyncError::Refused(why)) => Err(*why),
                    chosen => Ok(chosen?),
                },
            };
            let defined = filter.and_then(|it| self.define(candidate, it, place == 0, database));
            let defined = defined.map_err(|why| match place {
                0 => why,
                _ => Diagnostic {
                    message: format!("of its part {}: {}", candidate.shape.name, why.message),
                    ..why
                },
            });
            let Some(definition) = defined? else { continue };
            if self.occasion != Occasion::Preview
                && definition.declared_key.is_some()
                && !definition.key.strict
                && definition.shape.kind == Kind::Table
            {
                candidates::check_unique(self.source, &definition).await?;
            }
            definitions.push(Arc::new(definition));
        }
        Ok(definitions)
    }

    /// Whether a table comes in because `--tables` wants it, or wants an ancestor of it.
    fn is_for_patterns(&self, shape: &Shape) -> bool {
        let Shared { pair, tables, .. } = self.shared;
        let has_wanted_ancestor = |registry: &Registry| {
            let parents = shape.parents.iter().filter_map(|oid| Some(registry.by_source(*oid)?.id));
            registry.each(registry.with_ancestors(parents)).any(|it| pair.wants(&it.shape().name))
        };
        !self.is_by_operator() && (pair.wants(&shape.name) || tables.registry(has_wanted_ancestor))
    }

    /// `None` for a table that the set has already.
    fn define(
        &self,
        candidate: &Candidate,
        filter: Filter,
        is_root: bool,
        database: &Database,
    ) -> Result<Option<Definition>, Diagnostic> {
        let shape = &candidate.shape;
        if let Some(known) = self.shared.tables.by_source(shape.oid) {
            let set = &*known.set;
            let why = Diagnostic::new(
                SqlState::DUPLICATE_OBJECT,
                format!("it is in the set {}", as_typed(set)),
            );
            return if !is_root && !known.definition.has_mirror() {
                let why = "it is kept only as a history, so its parent would lack its rows";
                Err(Diagnostic::new(SqlState::WRONG_OBJECT_TYPE, why)
                    .with_hint("Remove it, and add it again with a mirror."))
            } else if !is_root
                && !filter.agrees_with(&known.definition.filter, shape.columns.iter())
            {
                let why = "it is synchronized already, and not with its parent's filter";
                Err(Diagnostic::new(SqlState::INVALID_TABLE_DEFINITION, why)
                    .with_hint("Remove it first: a table and its parts have one filter."))
            } else if set == self.set {
                Ok(None)
            } else {
                Err(why.with_hint("A table and its partitions belong in one set."))
            };
        }
        let TableOptions { key, history, full_refresh, .. } = self.options;
        let set = self.set_record();
        let needs = Needs::new(key.as_deref(), history.as_ref(), *full_refresh, &filter, &set);
        let plan = candidate.plan(&self.shared.source_name(), needs)?;
        filter.check(shape, &plan.key)?;
        let alone =
            history.as_ref().filter(|history| !history.mirror).map(|history| history.name.clone());
        let chosen = alone.clone().or_else(|| self.options.target.clone()).filter(|_| is_root);
        let target_is_chosen = chosen.is_some();
        let target =
            chosen.map_or_else(|| target_name(&shape.name, self.shared.pair.location()), Ok)?;
        Ok(Some(Definition {
            declared_key: key.clone(),
            target_is_chosen,
            widening_factor: self.shared.settings.widening_for(&database.1),
            keeps_rows: !self.options.copy_data && alone.is_none(),
            history: history.clone(),
            full_refresh: *full_refresh,
            filter,
            distribution: self.options.distribution.clone(),
            ..Definition::new(shape.clone(), database.0.clone(), plan.key, target)
        }))
    }
}

/// Why a pattern passes over a table, if nothing tells yet that its partitions will have a key.
pub fn awaited_key(shape: &Shape, options: &TableOptions) -> Option<Diagnostic> {
    let needs_key = options.key.is_none() && !options.full_refresh;
    let is_empty = shape.kind == Kind::Partitioned && shape.children.is_empty();
    let has_key = shape.indexes.iter().any(|index| index.unique);
    (needs_key && is_empty && shape.parents.is_empty() && !has_key).then(|| {
        Diagnostic::unready(
            "it has no primary key, and no partition that has one", "Add one on the source, or name the columns that are unique: ADD TABLE … WITH (key = 'a, b').")
    })
}
