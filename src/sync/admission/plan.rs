//! Decides, from the source alone, how each table would be synchronized.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::{Admission, Roots, TableOptions, Tree};
use crate::pg::{Diagnostic, Session, as_typed};
use crate::sync::error::SyncError;
use crate::sync::schema::{Definition, Kind, target_name};
use crate::sync::source::DATABASE;
use crate::sync::source::candidates::{self, Candidate, Needs, unfit};

/// Reading a table's expressions waits this long for its lock. That blocks nobody.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '10s'";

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
        self.source.batch_execute(LOCK_TIMEOUT).await?;
        let (publication, oids) = (self.shared.source_name(), roots.keys().copied().collect());
        let found = read_with_descendants(self.source, &publication, oids, true).await?;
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
            match self.define_all(&members, &database).await {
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
                Err(SyncError::Refused(why)) => match SyncError::from(unfit(&root.name, *why)) {
                    refusal if roots[&root.oid] => return Err(refusal),
                    refusal => self.outcome.warnings.push(refusal.to_string()),
                },
                Err(error) => return Err(error),
            }
        }
        Ok(planned)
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
        }))
    }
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
