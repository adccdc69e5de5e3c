//! Reads what a family's tables are like in the snapshot, and locks them on the source.

use std::sync::{Arc, LazyLock};

use super::family::Family;
use super::sessions::Readers;
use crate::pg::Session;
use crate::sync::model::{Definition, Failure, Kind, Result, Shape, SyncError, Table};
use crate::sync::shapes::{self, DATABASE};
use crate::sync::shared::Shared;
use crate::sync::source::candidates::{self, Needs};
use crate::sync::source::condition;
use crate::sync::source::snapshot::Snapshot;
use crate::sync::tables::Member;
use crate::sync::target::structure::Reshaped;

/// The pages of the table `$1`, and its database and encoding.
static FACTS: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT coalesce(pg_relation_size($1::oid), 0) / current_setting('block_size')::int8, {DATABASE},
            current_setting('server_encoding')"
    )
});

/// A member, with what the snapshot says of it.
pub struct Step<'a> {
    pub table: &'a Table,
    pub definition: Arc<Definition>,
    pub pages: u64,
    pub reshaped: Reshaped,
}

impl Step<'_> {
    pub fn blame<E: Into<SyncError>>(&self) -> impl Fn(E) -> Failure + use<E> {
        Failure::of(self.table.id)
    }

    /// If so, even its quick changes may have to wait for an empty table.
    pub fn may_be_gathered(&self) -> bool {
        let Definition { distribution, shape, .. } = &*self.definition;
        distribution.is_some() && shape.departs_from(self.table.shape())
    }

    pub fn copies(&self) -> bool {
        self.table.copy_data
            && self.definition.has_mirror()
            && self.definition.shape.kind == Kind::Table
    }
}

/// `source` sees the snapshot.
pub async fn survey<'a>(
    family: &'a Family,
    snapshot: &Snapshot,
    Readers { source, present }: &Readers,
) -> Result<Vec<Step<'a>>, Failure> {
    let (shared, mut steps) = (&*family.shared, Vec::new());
    for member in &family.claim.members {
        let step = survey_one(shared, member, snapshot, source, present).await;
        steps.push(step.map_err(Failure::of(member.table.id))?);
    }
    Ok(steps)
}

/// COPY goes by the present catalog, so the table must still be as it was in the snapshot.
async fn survey_one<'a>(
    shared: &Shared,
    member: &'a Member,
    snapshot: &Snapshot,
    source: &Session,
    present: &Session,
) -> Result<Step<'a>> {
    const CHANGED: &str = "it was altered on the source as its load began";
    let changed = || SyncError::later(CHANGED);
    let (name, oid, old) =
        (shared.source_name(), member.table.source_oid, &*member.table.definition);
    let known = shapes::read_unlocked(present, oid).await?.ok_or_else(changed)?;
    if known.kind == Kind::Table {
        let lock = format!("LOCK TABLE ONLY {} IN ACCESS SHARE MODE", known.name.sql());
        source
            .batch_execute(&lock)
            .await
            .map_err(|error| SyncError::unless_renamed(error, CHANGED))?;
    }
    // This also compares the files: a table that was rewritten looks empty to an older snapshot.
    // The old catalog goes first without its expressions, which may name what is gone.
    let then = shapes::read_unlocked(source, oid).await?.ok_or_else(changed)?;
    if shapes::read_unlocked(present, oid).await?.as_ref() != Some(&then) {
        return Err(changed());
    }
    let candidate =
        candidates::read(source, &name, &[oid], true).await?.remove(&oid).ok_or_else(changed)?;
    let declared_key = old.declared_key_in(&candidate.shape);
    let plan = candidate.plan(&name, Needs::of(old, declared_key.as_deref(), &member.set))?;
    // An open transaction may be altering a type whose writers the load has not waited for.
    let has_new_types = then.types.iter().any(|used| !member.source_types.contains(&used.oid));
    if has_new_types || !plan.statements.is_empty() {
        return Err(changed());
    }
    let facts = source.query_one(&source.prepare_once(&FACTS).await?, &[&oid]).await?;
    let is_skipped = |child: &u32| {
        shared.tables.read(|it| {
            it.registry.by_source(*child).is_none() && it.arrivals.skipped.contains_key(child)
        })
    };
    let children = candidate.shape.children.iter().map(|child| child.oid);
    // In another database, equal OIDs and column numbers are a coincidence.
    let oid = if old.database == facts.get::<_, &str>(1) { old.shape.oid } else { 0 };
    let earlier = Shape { oid, ..old.shape.clone() };
    let filter = condition::follow(present, &old.filter, (&earlier, &candidate.shape)).await?;
    filter.check(&candidate.shape, &plan.key)?;
    shared.tables.registry(|registry| registry.check_rename(old, &candidate.shape.name))?;
    let own = old.distribution.as_ref().map(|it| it.follow(&earlier, &candidate.shape));
    let parent = shared.tables.registry(|it| it.distributed_parent(&candidate.shape).cloned());
    let definition = Definition {
        distribution: own.or_else(|| parent?.definition.distribution.clone()),
        filter,
        has_unchecked_types: false,
        skipped_children: children.filter(is_skipped).collect(),
        loaded: snapshot.visibility.clone().map(Arc::new),
        // A position of another source, or of WAL that this one has lost, means nothing.
        respelled_at: old.respelled_in(&candidate.shape, snapshot.until).min(snapshot.until),
        target: old.target_to_load(&candidate.shape, shared.pair.location())?,
        membership: candidate.member.map(|member| member.oid),
        shape: candidate.shape,
        database: facts.get(1),
        key: plan.key,
        declared_key,
        keeps_rows: !member.table.copy_data && old.has_mirror(),
        widening_factor: old.widening_factor.or(shared.settings.widening_for(facts.get(2))),
        ..old.clone()
    };
    let pages = facts.get::<_, i64>(0).unsigned_abs();
    Ok(Step {
        table: &member.table,
        definition: Arc::new(definition),
        pages,
        reshaped: Reshaped::default(),
    })
}
