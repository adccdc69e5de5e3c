//! Decides, from the source alone, how each table would be synchronized.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::{Admission, Roots, TableOptions, Tree};
use crate::pg::{Diagnostic, Lsn, Session, as_typed};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::schema::{Definition, Kind, Shape, target_name};
use crate::sync::source::DATABASE;
use crate::sync::source::candidates::{self, Candidate, Needs, unfit};

/// Reading a table's expressions waits this long for its lock, which blocks nobody: in a command,
/// and where reads or other tables wait for the outcome.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '10s'";
const SHORT_LOCK_TIMEOUT: &str = "SET lock_timeout = '500ms'";

/// What holds for all tables of the source.
struct Database {
    identity: String,
    widening_factor: Option<f64>,
}

impl Admission<'_> {
    pub(super) async fn plan(&mut self, roots: Roots) -> Result<Vec<Tree>, SyncError> {
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.read(&roots).await?;
        let facts = format!("SELECT {DATABASE}, current_setting('server_encoding')");
        let facts = self.source.query_one(&facts, &[]).await?;
        let database = Database {
            identity: facts.get(0),
            widening_factor: self.shared.settings.widening_for(facts.get(1)),
        };
        // Parents have the larger trees, so they come first and take their descendants along.
        let mut trees: Vec<_> =
            roots.keys().map(|root| candidates::tree_of(*root, &found)).collect();
        trees.sort_by_key(|tree| std::cmp::Reverse(tree.len()));
        let (mut planned, mut taken) = (Vec::new(), BTreeSet::new());
        for mut members in trees {
            let Some(root) =
                members.first().map(|root| &root.shape).filter(|root| !taken.contains(&root.oid))
            else {
                continue;
            };
            members.retain(|member| !taken.contains(&member.shape.oid));
            let planned_tree = match awaited_key(root, self.options) {
                Some(why) if !roots[&root.oid] => Err(why.into()),
                _ => self.define_all(&members, &database).await,
            };
            match planned_tree {
                Ok(definitions) => {
                    taken.extend(members.iter().map(|member| member.shape.oid));
                    let named_outright =
                        members.iter().any(|member| roots.get(&member.shape.oid) == Some(&true));
                    planned.push(Tree {
                        root: (root.oid, root.name.clone()),
                        named_outright,
                        definitions,
                    });
                }
                Err(error) if error.remedy() == Remedy::Restart => return Err(error),
                Err(error) if roots[&root.oid] => {
                    return Err(unfit(&root.name, error.into()).into());
                }
                Err(error) => self.skip((root.oid, root.name.clone()), error),
            }
        }
        Ok(planned)
    }

    /// The tables with their descendants. Those that a pattern matches are skipped while locked.
    async fn read(&mut self, roots: &Roots) -> Result<HashMap<u32, Candidate>, SyncError> {
        let (source, publication) = (self.source, self.shared.source_name());
        let read = |oids, whole| read_with_descendants(source, &publication, oids, whole);
        let mut found = HashMap::default();
        let (named, mut left): (Vec<u32>, Vec<u32>) = roots.keys().partition(|oid| roots[oid]);
        source.batch_execute(LOCK_TIMEOUT).await?;
        found.extend(read(named, true).await?);
        source.batch_execute(SHORT_LOCK_TIMEOUT).await?;
        let mut parts = vec![&mut left[..]];
        while let Some(oids) = parts.pop() {
            match read(oids.to_vec(), true).await {
                Ok(more) => found.extend(more),
                Err(error) if error.remedy() == Remedy::Restart => return Err(error),
                Err(_) if oids.len() > 1 => {
                    parts.extend(<[_; 2]>::from(oids.split_at_mut(oids.len() / 2)))
                }
                Err(error) => {
                    if let Some(table) = read(oids.to_vec(), false).await?.remove(&oids[0]) {
                        self.skip((oids[0], table.shape.name), error);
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
        database: &Database,
    ) -> Result<Vec<Arc<Definition>>, SyncError> {
        let mut definitions = Vec::new();
        for (place, candidate) in members.iter().enumerate() {
            let defined = self.define(candidate, place == 0, database).map_err(|why| match place {
                0 => why,
                _ => Diagnostic {
                    message: format!("of its part {}: {}", candidate.shape.name, why.message),
                    ..why
                },
            });
            let Some(definition) = defined? else { continue };
            if definition.declared_key.is_some()
                && !definition.key.strict
                && definition.shape.kind == Kind::Table
            {
                candidates::check_unique(self.source, &definition).await?;
            }
            definitions.push(Arc::new(definition));
        }
        Ok(definitions)
    }

    /// `None` for a table that the set has already.
    fn define(
        &self,
        candidate: &Candidate,
        is_root: bool,
        database: &Database,
    ) -> Result<Option<Definition>, Diagnostic> {
        let shape = &candidate.shape;
        if let Some((_, known)) = self.shared.state().registry.by_source(shape.oid) {
            let set = &*known.record.set;
            let why = Diagnostic::new(
                SqlState::DUPLICATE_OBJECT,
                format!("it is in the set {}", as_typed(set)),
            );
            return if !is_root && !known.record.definition.has_mirror() {
                let why = "it is kept only as a history, so its parent would lack its rows";
                Err(Diagnostic::new(SqlState::WRONG_OBJECT_TYPE, why)
                    .with_hint("Remove it, and add it again with a mirror."))
            } else if set == self.set {
                Ok(None)
            } else {
                Err(why.with_hint("A table and its partitions belong in one set."))
            };
        }
        let TableOptions { key, history, full_refresh, .. } = self.options;
        let needs =
            Needs::new(key.as_deref(), history.as_ref(), *full_refresh, &self.shared.set(self.set));
        let plan = candidate.plan(&self.shared.source_name(), needs)?;
        let alone =
            history.as_ref().filter(|history| !history.mirror).map(|history| history.name.clone());
        let chosen = alone.clone().or_else(|| self.options.target.clone()).filter(|_| is_root);
        Ok(Some(Definition {
            shape: shape.clone(),
            database: database.identity.clone(),
            key: plan.key,
            declared_key: self.options.key.clone(),
            added_as: shape.name.clone(),
            target_is_chosen: chosen.is_some(),
            target: chosen
                .map_or_else(|| target_name(&shape.name, self.shared.pair.location()), Ok)?,
            widening_factor: database.widening_factor,
            keeps_rows: !self.options.copy_data && alone.is_none(),
            history: history.clone(),
            full_refresh: *full_refresh,
            membership: None,
            loaded: None,
            respelled_at: Lsn::ZERO,
            has_unchecked_types: false,
            skipped_children: Vec::new(),
        }))
    }
}

/// Why a pattern passes over a table, if nothing tells yet that its partitions will have a key.
pub fn awaited_key(shape: &Shape, options: &TableOptions) -> Option<Diagnostic> {
    let needs_key = options.key.is_none() && !options.full_refresh;
    let is_empty = shape.kind == Kind::Partitioned && shape.children.is_empty();
    let has_key = shape.indexes.iter().any(|index| index.unique);
    (needs_key && is_empty && shape.parents.is_empty() && !has_key).then(|| {
        Diagnostic::new(
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            "it has no primary key, and no partition that has one",
        )
        .with_hint("Add one on the source, or name the columns that are unique: ADD TABLE … WITH (key = 'a, b').")
    })
}

/// As [`candidates::read`], with the tables' partitions and heirs.
pub async fn read_with_descendants(
    source: &Session,
    publication: &str,
    mut oids: Vec<u32>,
    whole: bool,
) -> Result<HashMap<u32, Candidate>, SyncError> {
    let mut found = HashMap::default();
    while !oids.is_empty() {
        let more = candidates::read(source, publication, &oids, whole).await?;
        let children = more.values().flat_map(|parent| &parent.shape.children);
        oids = children.map(|child| child.oid).collect();
        found.extend(more);
        oids.retain(|oid| !found.contains_key(oid));
    }
    Ok(found)
}
