//! The source's indexes and domain checks that the target lacks.
//!
//! Spelling out every index is slow with many tables. So a table is examined once, and again only
//! when its definition or its rows in the target's `pg_index` have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use crate::pg::{Diagnostic, Session, TableName, as_typed};
use crate::sync::model::{CREATE_WHAT_IT_LACKS, Definition, Problem, ProblemKind, Result, Shape};
use crate::sync::shapes;
use crate::sync::target::Ddl;
use crate::sync::target::trial::{self, DomainCheck, Omission};

/// Tables whose shapes are read in one statement.
const TABLES_AT_ONCE: usize = 100;

/// The first changes with any index. The second changes with what an index or a check may need.
const VERSIONS: &str = "SELECT
    (SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM pg_index),
    (SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM (
        SELECT xmin FROM pg_proc WHERE oid >= 16384 UNION ALL SELECT xmin FROM pg_operator WHERE oid >= 16384
        UNION ALL SELECT xmin FROM pg_opclass UNION ALL SELECT xmin FROM pg_ts_config
        UNION ALL SELECT xmin FROM pg_collation WHERE oid >= 16384 UNION ALL SELECT xmin FROM pg_namespace) objects)";

const TABLE_VERSIONS: &str = "SELECT indrelid, sum(xmin::text::int8 + indexrelid::int8)::int8
    FROM pg_index WHERE indrelid >= 16384 GROUP BY 1";

/// Reading the shape of one of these would have to wait.
const LOCKED: &str = "SELECT relation FROM pg_locks
    WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// The places in the lists of those checks whose domain exists without them.
const ABSENT_CHECKS: &str = "
    SELECT place FROM unnest($1::name[], $2::name[], $3::name[]) WITH ORDINALITY wanted (nspname, typname, name, place)
    JOIN pg_namespace n USING (nspname) JOIN pg_type t USING (typname)
    WHERE typnamespace = n.oid AND NOT EXISTS (SELECT FROM pg_constraint WHERE contypid = t.oid AND conname = name)";

/// What is missing, and why.
#[derive(Default)]
pub struct Omissions {
    pub indexes: Vec<(Arc<Definition>, Vec<Omission>)>,
    pub checks: BTreeMap<DomainCheck, Omission>,
}

/// What is known of the target, from one look to the next.
#[derive(Default)]
pub struct LeftOff {
    index_version: String,
    object_version: String,
    /// This and the next are by the table's OID on the target.
    table_versions: HashMap<u32, i64>,
    examined: HashMap<u32, Examined>,
    checks: BTreeMap<DomainCheck, Omission>,
}

struct Examined {
    definition: Arc<Definition>,
    /// `None` if it has to be examined again.
    version: Option<i64>,
    omissions: Vec<Omission>,
}

impl LeftOff {
    /// Looks at `tables`, which are by their OIDs on the target, except for those that a load is
    /// `busy` with. Past the `deadline`, it leaves the rest to the next call, and returns false.
    pub async fn look(
        &mut self,
        target: &Session,
        tables: &HashMap<u32, Arc<Definition>>,
        busy: &BTreeSet<u32>,
        deadline: Option<Instant>,
    ) -> Result<bool> {
        self.examined.retain(|oid, _| tables.contains_key(oid));
        self.read_versions(target).await?;
        let mut due = Vec::from_iter(tables.iter().filter(|(oid, definition)| {
            let is_known = |known: &Examined| {
                Arc::ptr_eq(&known.definition, definition)
                    && known.version == Some(self.version_of(**oid))
            };
            !busy.contains(oid) && !self.examined.get(oid).is_some_and(is_known)
        }));
        if !due.is_empty() {
            let locked = target.query(LOCKED, &[]).await?;
            let locked: BTreeSet<u32> = locked.iter().map(|row| row.get(0)).collect();
            due.retain(|(oid, _)| !locked.contains(oid));
        }
        // Those with omissions first: somebody may be waiting to see a remedy work.
        due.sort_by_key(|(oid, _)| self.examined.get(oid).is_none_or(|it| it.omissions.is_empty()));
        let mut is_done = true;
        for some in due.chunks(TABLES_AT_ONCE) {
            is_done = is_done && self.examine(target, some, deadline).await?;
        }
        let checks = tables.values().flat_map(|table| {
            checks_of(&table.shape).filter(|(check, _)| table.needs_type(&check.domain))
        });
        let mut known = self.checks.clone();
        let mut omissions = BTreeMap::new();
        for (check, table) in absent_checks(target, checks.collect()).await? {
            let omission = match known.remove(&check) {
                Some(omission) => omission,
                None => {
                    trial::rolled_back(target, async |ddl| check.try_out(ddl, table).await).await?
                }
            };
            omissions.insert(check, omission);
        }
        self.checks = omissions;
        Ok(is_done)
    }

    pub fn omissions(&self) -> Omissions {
        let lacking = self.examined.values().filter(|table| !table.omissions.is_empty());
        let indexes = lacking.map(|table| (Arc::clone(&table.definition), table.omissions.clone()));
        Omissions { indexes: indexes.collect(), checks: self.checks.clone() }
    }

    async fn read_versions(&mut self, target: &Session) -> Result<()> {
        let versions = target.query_one(VERSIONS, &[]).await?;
        if versions.get::<_, &str>(0) != self.index_version {
            let rows = target.query(TABLE_VERSIONS, &[]).await?;
            self.table_versions = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
            self.index_version = versions.get(0);
        }
        if versions.get::<_, &str>(1) != self.object_version {
            let lacking = self.examined.values_mut().filter(|table| !table.omissions.is_empty());
            lacking.for_each(|table| table.version = None);
            self.checks.clear();
            self.object_version = versions.get(1);
        }
        Ok(())
    }

    fn version_of(&self, oid: u32) -> i64 {
        self.table_versions.get(&oid).copied().unwrap_or_default()
    }

    async fn examine(
        &mut self,
        target: &Session,
        tables: &[(&u32, &Arc<Definition>)],
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let oids = Vec::from_iter(tables.iter().map(|(oid, _)| **oid));
        let shapes = shapes::read_all(target, &oids, true).await?;
        for &(oid, definition) in tables {
            let omissions = match shapes.get(oid) {
                Some(actual) if trial::lacks_indexes(definition, actual) => {
                    trial::rolled_back(target, async |ddl| {
                        trial::missing_indexes(ddl, definition, actual).await
                    })
                    .await?
                }
                _ => Vec::new(),
            };
            let was_tried = !omissions.is_empty();
            let (definition, version) = (Arc::clone(definition), Some(self.version_of(*oid)));
            self.examined.insert(*oid, Examined { definition, version, omissions });
            // Reading the shapes is most of the work, so those that need no trial are finished.
            if deadline.is_some_and(|deadline| Instant::now() > deadline) && was_tried {
                return Ok(false);
            }
        }
        Ok(deadline.is_none_or(|deadline| Instant::now() < deadline))
    }
}

impl Omissions {
    /// Tries out those checks of a table's domains that the target lacks.
    pub async fn add_checks_of(&mut self, ddl: Ddl<'_>, shape: &Shape) -> Result<()> {
        let new = checks_of(shape).filter(|(check, _)| !self.checks.contains_key(check));
        for (check, table) in absent_checks(ddl.session, new.collect()).await? {
            let omission = check.try_out(ddl, table).await?;
            self.checks.insert(check, omission);
        }
        Ok(())
    }

    pub fn problems(mut self) -> Vec<Problem> {
        self.indexes.sort_by(|(a, _), (b, _)| a.shape.name.cmp(&b.shape.name));
        // An index that is created on a partitioned table is created on its partitions too.
        let partitioned = self.indexes.iter().filter(|(it, _)| it.shape.partition_by.is_some());
        let of_parents: BTreeSet<(u32, &str)> = partitioned
            .flat_map(|(table, omissions)| {
                omissions.iter().map(|omission| (table.shape.oid, omission.body.as_str()))
            })
            .collect();
        let mut problems = Vec::new();
        for (table, omissions) in &self.indexes {
            let Shape { name, parents, .. } = &table.shape;
            let is_own = |omission: &&Omission| {
                !parents.iter().any(|oid| of_parents.contains(&(*oid, &omission.body)))
            };
            problems.extend(omissions.iter().filter(is_own).map(|omission| {
                let what = match omission.name.as_str() {
                    "" => "the index on its key".to_owned(),
                    name => format!("its index {}", as_typed(name)),
                };
                problem(ProblemKind::MissingIndex, Some(name), &what, omission)
            }));
        }
        problems.extend(self.checks.iter().map(|(check, omission)| {
            let what =
                format!("the check {} of the domain {}", as_typed(&omission.name), check.domain);
            problem(ProblemKind::MissingCheck, None, &what, omission)
        }));
        problems
    }
}

fn problem(
    kind: ProblemKind,
    table: Option<&TableName>,
    what: &str,
    omission: &Omission,
) -> Problem {
    let statement = &omission.statement;
    let (cause, remedy) = match &omission.obstacle {
        Some(Diagnostic { message, hint, .. }) => (
            format!("{what} is left off the target: {message}"),
            hint.clone()
                .unwrap_or_else(|| format!("{CREATE_WHAT_IT_LACKS}, then run: {statement}")),
        ),
        None => {
            (format!("{what} is not on the target"), format!("On the target, run: {statement}"))
        }
    };
    Problem::new(kind, table.cloned(), cause, remedy)
}

/// Each with the table that uses its domain.
fn checks_of(table: &Shape) -> impl Iterator<Item = (DomainCheck, &Shape)> {
    DomainCheck::all_of(table).map(move |check| (check, table))
}

async fn absent_checks<'a>(
    target: &Session,
    checks: BTreeMap<DomainCheck, &'a Shape>,
) -> Result<Vec<(DomainCheck, &'a Shape)>> {
    if checks.is_empty() {
        return Ok(Vec::new());
    }
    let (schemas, (domains, names)): (Vec<_>, (Vec<_>, Vec<_>)) =
        checks.keys().map(|it| (&it.domain.schema, (&it.domain.name, &it.name))).unzip();
    let rows = target.query(ABSENT_CHECKS, &[&schemas, &domains, &names]).await?;
    let absent: BTreeSet<i64> = rows.iter().map(|row| row.get(0)).collect();
    let places = (1..).zip(checks);
    Ok(places.filter_map(|(place, check)| absent.contains(&place).then_some(check)).collect())
}
