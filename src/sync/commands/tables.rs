//! ENABLE, DISABLE, RELOAD and REMOVE TABLE. A table's partitions and heirs go with it.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use crate::freshness::{TableId, TableState};
use crate::pg::{Diagnostic, NameIndex, TablePattern};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::report::Outcome;
use crate::sync::schema::{COMMAND_ATTEMPTS, target};
use crate::sync::shared::{Claim, Reset, Shared};
use crate::sync::source::publication;

/// Thousands of drops in one transaction would fill the target's lock table.
const MAX_DROPS_AT_ONCE: usize = 100;

/// The pairs of target tables of which one cannot be dropped before the other, both ways round.
const TIES: &str = "WITH tie (a, b) AS (
        SELECT inhrelid, inhparent FROM pg_inherits
        UNION SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f')
    TABLE tie UNION SELECT b, a FROM tie";

/// Loads Disabled tables, since the changes that they missed are gone.
pub async fn enable(shared: &Shared, patterns: &[TablePattern]) -> Result<Outcome, SyncError> {
    let (ids, outcome) = {
        let _one_at_a_time = shared.commands.lock().await;
        let ids = select(shared, patterns, |state| state == TableState::Disabled)?;
        shared.reset(&ids, Reset::Load { must_copy: false }).await?;
        let broken = shared.names(select(shared, patterns, |state| state == TableState::Error)?);
        let warning = |name| format!("table {name} stays in Error until it is reloaded");
        let warnings = broken.iter().map(warning).collect();
        (ids.clone(), Outcome { warnings, ..outcome(shared, &ids) })
    };
    until_following(shared, &ids).await;
    Ok(outcome)
}

pub async fn disable(shared: &Shared, patterns: &[TablePattern]) -> Result<Outcome, SyncError> {
    let _one_at_a_time = shared.commands.lock().await;
    let ids = select(shared, patterns, |state| state != TableState::Disabled)?;
    shared.reset(&ids, Reset::Disable).await?;
    unpublish(shared).await;
    Ok(outcome(shared, &ids))
}

/// A pattern passes over Disabled tables; one that is named outright is enabled.
pub async fn reload(shared: &Shared, patterns: &[TablePattern]) -> Result<Outcome, SyncError> {
    let _one_at_a_time = shared.commands.lock().await;
    let named: Vec<_> =
        patterns.iter().filter(|pattern| pattern.exact().is_some()).cloned().collect();
    let mut ids = select(shared, patterns, |state| state != TableState::Disabled)?;
    ids.extend(select(shared, &named, |state| state == TableState::Disabled)?);
    shared.reset(&ids, Reset::Load { must_copy: true }).await?;
    Ok(outcome(shared, &ids))
}

pub async fn remove(
    shared: &Shared,
    patterns: &[TablePattern],
    drop_target: bool,
) -> Result<Outcome, SyncError> {
    let _one_at_a_time = shared.commands.lock().await;
    let ids = select(shared, patterns, |_| true)?;
    {
        let (registry, ids) = (&shared.state().registry, BTreeSet::from_iter(ids.iter().copied()));
        // A read of the parent would take the partition's stale rows for fresh.
        let mut staying = registry.with_ancestors(ids.iter().copied());
        staying.retain(|id| !ids.contains(id) && !registry.tables[id].is_dropped());
        if let Some(first) = staying.first() {
            let name = |id: &TableId| registry.tables[id].record.definition.shape.name.to_string();
            // Those that share a child can go only together.
            let mut roots = registry.family(*first);
            roots.retain(|id| registry.with_ancestors([*id]).len() == 1);
            let (parent, roots) = (name(first), Vec::from_iter(roots.iter().map(name)).join(", "));
            return Err(SyncError::refused(
                SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                format!("a part of {parent} cannot be removed while {parent} is synchronized"),
                format!("Remove all of it at once: REMOVE TABLE {roots}"),
            ));
        }
    }
    forget(shared, &ids, drop_target).await
}

/// The caller holds the lock on commands.
pub async fn forget(
    shared: &Shared,
    ids: &[TableId],
    drop_target: bool,
) -> Result<Outcome, SyncError> {
    let outcome = outcome(shared, ids);
    let is_too_many = drop_target && ids.len() > MAX_DROPS_AT_ONCE;
    let lots = if is_too_many { lots(shared, ids).await? } else { vec![ids.to_vec()] };
    let mut removed = 0;
    for lot in lots {
        let oid = |id| Some(shared.state().registry.tables.get(id)?.record.definition.shape.oid);
        let oids: Vec<u32> = lot.iter().filter_map(oid).collect();
        if let Err(refusal) = delete(shared, &lot, drop_target).await? {
            if removed == 0 {
                return Err(refusal);
            }
            let done = format!("{removed} tables were removed and dropped before it.");
            return Err(Diagnostic::from(refusal).with_more_detail(done).into());
        }
        shared.state().arrivals.removed.extend(oids);
        removed += lot.len();
    }
    unpublish(shared).await;
    Ok(outcome)
}

/// Divides tables among transactions. Those that inheritance or a foreign key ties stay together.
async fn lots(shared: &Shared, ids: &[TableId]) -> Result<Vec<Vec<TableId>>, SyncError> {
    let on_target = shared.connect_target("command").await?.query(TIES, &[]).await?;
    let registry = &shared.state().registry;
    let records = || ids.iter().filter_map(|id| Some((*id, &registry.tables.get(id)?.record)));
    let by_oid: HashMap<u32, TableId> = records().map(|(id, it)| (it.target_oid, id)).collect();
    let mut ties = HashMap::<TableId, Vec<TableId>>::default();
    for tie in on_target {
        if let Some((a, b)) = by_oid.get(&tie.get(0)).zip(by_oid.get(&tie.get(1))) {
            ties.entry(*a).or_default().push(*b);
        }
    }
    // A partition is attached on the target only once it has been loaded.
    for (id, record) in records() {
        let parents = record.definition.shape.parents.iter();
        for (parent, _) in parents.filter_map(|oid| registry.by_source(*oid)) {
            ties.entry(id).or_default().push(parent);
            ties.entry(parent).or_default().push(id);
        }
    }
    let (mut left, mut lots) = (BTreeSet::from_iter(ids.iter().copied()), Vec::new());
    while !left.is_empty() {
        let (mut lot, mut tied) = (Vec::new(), Vec::new());
        while let Some(id) =
            tied.pop().or_else(|| left.first().copied().filter(|_| lot.len() < MAX_DROPS_AT_ONCE))
        {
            lot.extend(left.take(&id));
            tied.extend(ties.remove(&id).unwrap_or_default());
        }
        lots.push(lot);
    }
    Ok(lots)
}

/// Drops partitions or heirs that the source has dropped. Returns how long to pause if that has to
/// be tried again.
pub async fn forget_dropped(shared: &Shared, claims: &[Claim]) -> Result<Duration, SyncError> {
    let ids = shared.state().registry.with_descendants(claims.iter().map(|(id, _)| *id));
    let tables = shared.names(ids.iter().copied());
    match delete(shared, &ids, true).await? {
        Ok(()) => tracing::info!(?tables, "dropped, as on the source"),
        Err(error) if error.remedy() == Remedy::Retry => return Ok(Duration::from_secs(2)),
        Err(error) => {
            shared.fail(claims, &format!("it was dropped on the source, but {error}")).await?
        }
    }
    Ok(Duration::ZERO)
}

/// The inner error is a refusal to drop, after which nothing has changed.
pub async fn delete(
    shared: &Shared,
    ids: &[TableId],
    drop_target: bool,
) -> Result<Result<(), SyncError>, SyncError> {
    let targets: Vec<u32> = ids
        .iter()
        .filter_map(|id| Some(shared.state().registry.tables.get(id)?.record.target_oid))
        .collect();
    let history = |id: &TableId| {
        Some(shared.state().registry.tables.get(id)?.record.definition.history.as_ref()?.name.sql())
    };
    let histories: Vec<String> = ids.iter().filter_map(history).collect();
    let forgotten = shared.with_store(async |store| {
        let session = store.session();
        session.batch_execute("BEGIN").await?;
        let names =
            "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class WHERE oid = ANY ($1 || ARRAY(SELECT to_regclass(unnest($2::text[]))::oid))";
        let names: Option<String> = session.query_one(names, &[&targets, &histories]).await?.get(0);
        if let Some(names) = names.filter(|_| drop_target) {
            // A load holds a lock on its table for as long as it runs.
            for id in ids {
                shared
                    .state()
                    .registry
                    .tables
                    .get(id)
                    .and_then(|table| table.load.claim.as_ref())
                    .inspect(|claim| claim.cancel());
            }
            if let Err(error) =
                shared.ddl(session, COMMAND_ATTEMPTS).run(&format!("DROP TABLE {names}")).await
            {
                session.batch_execute("ROLLBACK").await?;
                return Ok(Err(target::name_dependents(error)));
            }
        }
        shared.state().reset(ids, TableState::Disabled, None, false);
        store.delete_tables(ids).await?;
        session.batch_execute("COMMIT").await?;
        shared.state().replaced(ids, &[]);
        Ok(Ok(()))
    });
    forgotten.await
}

/// Waits until those of the tables that keep the target's rows, or begin a history without a copy,
/// follow the source: a commit made before then would be neither copied nor streamed.
pub async fn until_following(shared: &Shared, ids: &[TableId]) {
    let is_starting = |table: &crate::sync::registry::Table| {
        let history = table.record.definition.history.as_ref();
        let begins_empty = history.is_some_and(|history| !history.complete && !history.is_begun);
        table.record.state == TableState::Loading && (!table.record.copy_data || begins_empty)
    };
    for id in ids {
        shared.until(|state| !state.registry.tables.get(id).is_some_and(is_starting)).await;
    }
}

/// The tables that the patterns match, with their descendants, in the states that are `wanted`.
pub fn select(
    shared: &Shared,
    patterns: &[TablePattern],
    wanted: impl Fn(TableState) -> bool,
) -> Result<Vec<TableId>, SyncError> {
    let registry = &shared.state().registry;
    let tables = registry.tables.iter();
    let tables =
        NameIndex::new(tables.map(|(id, table)| (&table.record.definition.shape.name, *id)));
    let mut matched = Vec::new();
    for pattern in patterns {
        let before = matched.len();
        matched.extend(tables.matching(pattern).map(|(_, id)| *id));
        if matched.len() == before {
            let message = format!("no synchronized table matches {pattern}");
            return Err(SyncError::refused(
                SqlState::UNDEFINED_TABLE,
                message,
                "SHOW TABLES lists them, by their names on the source.",
            ));
        }
    }
    let mut ids = registry.with_descendants(matched);
    ids.retain(|id| wanted(registry.tables[id].record.state));
    Ok(ids)
}

fn outcome(shared: &Shared, ids: &[TableId]) -> Outcome {
    let tables = &shared.state().registry.tables;
    let names =
        ids.iter().filter_map(|id| Some(tables.get(id)?.record.definition.shape.name.clone()));
    Outcome { tables: names.collect(), warnings: Vec::new() }
}

/// If the source is away, upkeep does it later.
async fn unpublish(shared: &Shared) {
    if shared.state().interruption.is_none()
        && let Ok(session) = shared.connect_source("command").await
    {
        let _ = publication::prune(shared, &session).await;
    }
}
