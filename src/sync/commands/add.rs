//! ADD TABLE: checks the tables, makes their targets and records them. Loading comes after.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use super::sets;
use super::tables::{DDL_ATTEMPTS, until_following};
use crate::control::{Cursor, DEFAULT_SET, Store, TableRecord};
use crate::freshness::{TableId, TableState};
use crate::pg::{Diagnostic, Session, TableName, TablePattern, as_typed};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::registry::Table;
use crate::sync::report::Outcome;
use crate::sync::schema::{Definition, Kind, Shape, target};
use crate::sync::shared::Shared;
use crate::sync::source::candidates::{self, Candidate, unfit};
use crate::sync::source::{DATABASE, requirements};

/// A table below this size gets its indexes at once. A larger one loads faster without them.
const SMALL_TABLE_BYTES: i64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableOptions {
    pub key: Option<Vec<String>>,
    pub enable: bool,
    pub copy_data: bool,
    pub overwrite: bool,
    pub target: Option<TableName>,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self { key: None, enable: true, copy_data: true, overwrite: false, target: None }
    }
}

/// A table and those of its descendants that are new, parents first. It is added whole or not at all.
struct Tree {
    root: TableName,
    named_outright: bool,
    definitions: Vec<Arc<Definition>>,
}

struct Addition<'a> {
    shared: &'a Shared,
    source: &'a Session,
    set: &'a str,
    options: &'a TableOptions,
    outcome: Outcome,
}

/// Adds what `--tables` lists and no set has.
pub async fn add_configured(shared: &Shared) -> Result<(), SyncError> {
    let _one_at_a_time = shared.commands.lock().await;
    let source = shared.connect_source("command").await?;
    requirements::require(&source, shared).await?;
    let options = TableOptions::default();
    let mut addition = Addition::new(shared, &source, DEFAULT_SET, &options);
    let roots = addition.matching(&shared.pair.tables, Known::Skip).await?;
    addition.add(roots).await?;
    addition.outcome.warnings.iter().for_each(|warning| tracing::warn!(?warning, "skipped"));
    Ok(())
}

pub async fn add_tables(
    shared: &Shared,
    patterns: &[TablePattern],
    set: Option<&str>,
    options: &TableOptions,
    if_not_exists: bool,
) -> Result<Outcome, SyncError> {
    let (ids, outcome) = {
        let _one_at_a_time = shared.commands.lock().await;
        let set = set.unwrap_or(DEFAULT_SET);
        sets::find(shared, set)?;
        let source = shared.connect_source("command").await?;
        let mut addition = Addition::new(shared, &source, set, options);
        let roots = addition
            .matching(patterns, if if_not_exists { Known::Warn } else { Known::Refuse })
            .await?;
        if options.target.is_some() && roots.len() > 1 {
            let message = format!("target names one table, and {} are being added", roots.len());
            return Err(SyncError::refused(
                SqlState::INVALID_PARAMETER_VALUE,
                message,
                "Add them one at a time.",
            ));
        }
        (addition.add(roots).await?, addition.outcome)
    };
    until_following(shared, &ids).await;
    Ok(outcome)
}

/// Adds the partitions and heirs that a synchronized table has gained. True if there were any.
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
    let options =
        TableOptions { key: record.definition.declared_key_in(shape), ..TableOptions::default() };
    let roots = shape
        .children
        .iter()
        .map(|child| child.oid)
        .filter(is_new)
        .map(|oid| (oid, true))
        .collect();
    Addition::new(shared, source, &record.set, &options).add(roots).await.map(|_| true)
}

/// What to do about a table that is in a set already.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Skip,
    Warn,
    Refuse,
}

impl<'a> Addition<'a> {
    fn new(
        shared: &'a Shared,
        source: &'a Session,
        set: &'a str,
        options: &'a TableOptions,
    ) -> Self {
        Self { shared, source, set, options, outcome: Outcome::default() }
    }

    /// The new tables that the patterns match, and whether each was named outright.
    async fn matching(
        &mut self,
        patterns: &[TablePattern],
        known: Known,
    ) -> Result<BTreeMap<u32, bool>, SyncError> {
        let all = candidates::list(self.source).await?;
        let sets: HashMap<TableName, Arc<str>> = {
            let tables = self.shared.state();
            let records = tables.registry.tables.values().map(|table| &table.record);
            records
                .map(|record| (record.definition.shape.name.clone(), Arc::clone(&record.set)))
                .collect()
        };
        let mut roots = BTreeMap::new();
        for pattern in patterns {
            let (named, before) = (pattern.exact(), roots.len());
            let (mut found, mut taken) = (false, None);
            for (oid, name) in all.iter().filter(|(_, name)| pattern.matches(name)) {
                found = true;
                let by_oid = || {
                    self.shared
                        .state()
                        .registry
                        .by_source(*oid)
                        .map(|(_, table)| Arc::clone(&table.record.set))
                };
                match sets.get(name).cloned().or_else(by_oid) {
                    Some(set) => {
                        taken =
                            Some(format!("table {name} is already in the set {}", as_typed(&set)))
                    }
                    None => *roots.entry(*oid).or_default() |= named.is_some(),
                }
            }
            let was_added = named.as_ref().is_some_and(|name| sets.contains_key(name));
            match (taken, known) {
                (Some(message), Known::Refuse) => {
                    let hint = "A table is in one set only. Add IF NOT EXISTS to pass over it, or REMOVE TABLE first.";
                    return Err(SyncError::refused(SqlState::DUPLICATE_OBJECT, message, hint));
                }
                (Some(message), Known::Warn) if roots.len() == before => {
                    self.outcome.warnings.push(message)
                }
                _ if found || was_added && known == Known::Skip => {}
                _ if named.is_some() => {
                    let hint = "Names are folded to lower case unless they are in double quotes. SHOW SOURCE TABLES lists what there is.";
                    return Err(SyncError::refused(
                        SqlState::UNDEFINED_TABLE,
                        format!("the source has no table {pattern}"),
                        hint,
                    ));
                }
                _ => {
                    self.outcome.warnings.push(format!("no table of the source matches {pattern}"))
                }
            }
        }
        Ok(roots)
    }

    async fn add(&mut self, roots: BTreeMap<u32, bool>) -> Result<Vec<TableId>, SyncError> {
        let trees = self.plan(roots).await?;
        let (named, others): (Vec<_>, Vec<_>) =
            trees.into_iter().partition(|tree| tree.named_outright);
        // The tables that are named outright go in together, so that an error leaves none behind.
        let mut ids = self.record(&named).await??;
        for tree in others {
            match self.record(std::slice::from_ref(&tree)).await? {
                Ok(added) => ids.extend(added),
                Err(refusal) => self.skip(refusal),
            }
        }
        Ok(ids)
    }

    async fn plan(&mut self, roots: BTreeMap<u32, bool>) -> Result<Vec<Tree>, SyncError> {
        let timeout = self.shared.settings.lock_timeout_milliseconds.get().saturating_mul(10);
        self.source
            .batch_execute(&format!("SET lock_timeout = {}", timeout.min(i32::MAX as u32)))
            .await?;
        let (mut found, mut next) =
            (HashMap::<u32, Candidate>::default(), Vec::from_iter(roots.keys().copied()));
        while !next.is_empty() {
            let more =
                candidates::read(self.source, &self.shared.source_name(), &next, true).await?;
            next = more
                .values()
                .flat_map(|found| &found.shape.children)
                .map(|child| child.oid)
                .collect();
            found.extend(more);
            next.retain(|oid| !found.contains_key(oid));
        }
        let database: String =
            self.source.query_one(&format!("SELECT {DATABASE}"), &[]).await?.get(0);
        // Parents have the larger trees, so they come first and take their descendants along.
        let mut trees: Vec<_> = roots
            .keys()
            .map(|root| candidates::tree_of(*root, &found))
            .filter(|tree| !tree.is_empty())
            .collect();
        trees.sort_by_key(|tree| std::cmp::Reverse(tree.len()));
        let (mut planned, mut taken) = (Vec::new(), BTreeSet::new());
        for members in trees {
            let (root, oid) = (members[0].shape.name.clone(), members[0].shape.oid);
            if taken.contains(&oid) {
                continue;
            }
            let members: Vec<_> =
                members.into_iter().filter(|member| !taken.contains(&member.shape.oid)).collect();
            match self.define(&members, &database).await {
                Ok(definitions) => {
                    taken.extend(members.iter().map(|member| member.shape.oid));
                    let named_outright =
                        members.iter().any(|member| roots.get(&member.shape.oid) == Some(&true));
                    planned.push(Tree { root, named_outright, definitions });
                }
                Err(SyncError::Refused(why)) if !roots[&oid] => self.skip(unfit(&root, *why)),
                Err(SyncError::Refused(why)) => return Err(unfit(&root, *why).into()),
                Err(error) => return Err(error),
            }
        }
        Ok(planned)
    }

    async fn define(
        &self,
        members: &[&Candidate],
        database: &str,
    ) -> Result<Vec<Arc<Definition>>, SyncError> {
        let mut definitions = Vec::new();
        for (place, candidate) in members.iter().enumerate() {
            let shape = &candidate.shape;
            let about = |why: Diagnostic| match place {
                0 => why,
                _ => Diagnostic {
                    message: format!("of its part {}: {}", shape.name, why.message),
                    ..why
                },
            };
            let set = self
                .shared
                .state()
                .registry
                .by_source(shape.oid)
                .map(|(_, table)| Arc::clone(&table.record.set));
            match set {
                Some(set) if *set == *self.set => continue,
                Some(set) => {
                    let why = Diagnostic::new(
                        SqlState::DUPLICATE_OBJECT,
                        format!("it is in the set {}", as_typed(&set)),
                    );
                    return Err(about(
                        why.with_hint("A table and its partitions belong in one set."),
                    )
                    .into());
                }
                None => {}
            }
            let plan = candidate
                .plan(&self.shared.source_name(), self.options.key.as_deref())
                .map_err(about)?;
            let chosen = self.options.target.clone().filter(|_| place == 0);
            let definition = Definition {
                shape: shape.clone(),
                database: database.to_owned(),
                key: plan.key,
                declared_key: self.options.key.clone(),
                target_is_chosen: chosen.is_some(),
                target: chosen.unwrap_or_else(|| shape.name.clone()),
                membership: None,
            };
            if definition.declared_key.is_some()
                && !definition.key.strict
                && shape.kind == Kind::Table
            {
                candidates::check_unique(self.source, &definition).await?;
            }
            definitions.push(Arc::new(definition));
        }
        Ok(definitions)
    }

    /// Makes the trees' targets and records in one transaction. The inner error is a refusal.
    async fn record(
        &mut self,
        trees: &[Tree],
    ) -> Result<Result<Vec<TableId>, Diagnostic>, SyncError> {
        if trees.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let shared = self.shared;
        let recorded = shared.with_store(async |store| {
            store.session().batch_execute("BEGIN").await?;
            let mut added = Vec::new();
            for tree in trees {
                for definition in &tree.definitions {
                    match self.record_one(store, definition, &added).await {
                        Ok(table) => added.push(table),
                        Err(error) if error.remedy() == Remedy::Restart => return Err(error),
                        Err(error) => {
                            store.session().batch_execute("ROLLBACK").await?;
                            return Ok(Err(unfit(&tree.root, error.into())));
                        }
                    }
                }
            }
            store.session().batch_execute("COMMIT").await?;
            let ids: Vec<TableId> = added.iter().map(|(id, _)| *id).collect();
            let state = &mut *shared.state();
            for (id, record) in added {
                state.registry.route(record.definition.shape.oid, id);
                state.registry.insert(id, Table::new(record));
            }
            state.publish(ids.iter().copied());
            Ok(Ok(ids))
        });
        let recorded = recorded.await?;
        if recorded.is_ok() {
            self.outcome.tables.extend(
                trees.iter().flat_map(|tree| &tree.definitions).map(|d| d.shape.name.clone()),
            );
        }
        Ok(recorded)
    }

    async fn record_one(
        &self,
        store: &Store,
        definition: &Arc<Definition>,
        earlier: &[(TableId, TableRecord<Arc<Definition>>)],
    ) -> Result<(TableId, TableRecord<Arc<Definition>>), SyncError> {
        let (options, ddl, name) =
            (self.options, self.shared.ddl(store.session(), DDL_ATTEMPTS), &definition.target);
        let is_control = name.schema == "freshgate" && name.name.starts_with("sync_");
        let is_taken =
            self.shared.gate.tables_named(&name.name).iter().any(|(other, _)| other == name);
        if is_control
            || is_taken
            || earlier.iter().any(|(_, other)| other.definition.target == *name)
        {
            let message = format!("the target table {name} is taken by another synchronized table");
            return Err(SyncError::refused(
                SqlState::DUPLICATE_TABLE,
                message,
                "Choose another: ADD TABLE … WITH (target = 's.t').",
            ));
        }
        target::provide_types(ddl, &definition.shape, &definition.shape).await?;
        let (target_oid, is_new) =
            target::claim(ddl, definition, options.overwrite || !options.copy_data).await?;
        let size = self
            .source
            .query_one("SELECT coalesce(pg_relation_size($1::oid), 0)", &[&definition.shape.oid])
            .await;
        let is_small = size.is_ok_and(|row| row.get::<_, i64>(0) < SMALL_TABLE_BYTES);
        if is_new && (is_small || !definition.key.strict) {
            target::provide_indexes(ddl, target_oid, definition, false).await?;
        }
        let record = TableRecord {
            set: self.set.into(),
            state: if options.enable { TableState::Loading } else { TableState::Disabled },
            error: None,
            copy_data: options.copy_data,
            target_oid,
            definition: Arc::clone(definition),
            cursor: Cursor::default(),
        };
        Ok((store.insert_table(&record).await?, record))
    }

    fn skip(&mut self, why: Diagnostic) {
        self.outcome.warnings.push(SyncError::from(why).to_string());
    }
}
