//! Adds the source's new tables that match `--tables`, and those that it has made again.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::{Admission, Roots, TableOptions, adopt_children, succession};
use crate::control::DEFAULT_SET;
use crate::freshness::TableState;
use crate::pg::{Diagnostic, Session, TableName};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::schema::{Definition, Shape};
use crate::sync::shared::{Shared, backoff};
use crate::sync::source::{DROPPED, candidates};
use crate::sync::state::State;

/// How often the tables are tried that no read waits for any more.
const OVERDUE_RETRY: Duration = Duration::from_secs(5);

/// What tells a table from one that was looked at and passed over: its name and its unique indexes.
const LOOKS: &str = "SELECT oid, concat(oid::regclass, relpersistence,
        (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid))
    FROM pg_class c WHERE oid = ANY ($1)";

/// The tables to try again, with the reason if it is their own.
pub(super) type Postponed = BTreeMap<u32, Option<(TableName, Diagnostic)>>;

/// Looks at the tables that match and are not synchronized, which stands in for the event triggers.
/// Those that are new or altered since the last look are announced. At the `first` look, which
/// comes before `--tables` is added, only those are that adding it passes over.
pub async fn look(shared: &Shared, source: &Session, first: bool) -> Result<(), SyncError> {
    let mut tables = BTreeMap::from_iter(candidates::list(source).await?);
    let (mut names, mut lacked, mut vanished) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    {
        let registry = &shared.state().registry;
        for table in registry.tables.values() {
            let Definition { shape, skipped_children, .. } = &*table.record.definition;
            names.insert(shape.name.clone());
            lacked.extend(skipped_children);
            let is_unwatched = table.record.state == TableState::Error && !table.is_dropped();
            vanished
                .extend((is_unwatched && !tables.contains_key(&shape.oid)).then_some(shape.oid));
        }
        tables.retain(|oid, name| {
            lacked.contains(oid) || shared.pair.wants(name) && registry.by_source(*oid).is_none()
        });
    }
    let now = source.query(LOOKS, &[&Vec::from_iter(tables.keys())]).await?;
    let now: BTreeMap<u32, String> = now.iter().map(|row| (row.get(0), row.get(1))).collect();
    let State { arrivals, captured, .. } = &mut *shared.state();
    tables.retain(|oid, name| match first {
        true => names.contains(name) || lacked.contains(oid),
        false => arrivals.outsiders.get(oid) != now.get(oid),
    });
    let gone = arrivals.skipped.keys().chain(&lacked).filter(|oid| !now.contains_key(oid));
    let changed = tables.into_iter().map(|(oid, name)| (oid, vec![name]));
    let announced = gone.chain(&vanished).map(|oid| (*oid, Vec::new())).chain(changed).collect();
    arrivals.outsiders = now;
    arrivals.announce(announced, *captured);
    Ok(())
}

/// Deals with the announced tables, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let announced = Arc::clone(&shared.state().arrivals.announced);
    let (mut attempts, mut retried) = (0, Instant::now());
    loop {
        let all = retried.elapsed() >= OVERDUE_RETRY;
        if all {
            retried = Instant::now();
        }
        let taken = shared.state().arrivals.take(all);
        if !taken.is_empty() {
            let oids = Vec::from_iter(taken.keys().copied());
            let postponed = match admit(&shared, &oids).await {
                Ok(postponed) => postponed,
                Err(error) if error.remedy() == Remedy::Restart => return Err(error),
                Err(error) => {
                    tracing::warn!(cause = ?error.to_string(), "new tables are not added yet");
                    let why = Diagnostic::from(error);
                    let named =
                        |name: &TableName| (name.clone(), candidates::unfit(name, why.clone()));
                    taken.iter().map(|(oid, arrival)| (*oid, arrival.name().map(named))).collect()
                }
            };
            shared.state().arrivals.settle(&taken, postponed);
        }
        let is_awaited = !shared.state().arrivals.take(false).is_empty();
        let pause = if is_awaited { backoff(attempts) } else { OVERDUE_RETRY };
        let is_announced = tokio::time::timeout(pause, announced.notified()).await.is_ok();
        attempts = if is_announced || !is_awaited { 0 } else { attempts + 1 };
    }
}

async fn admit(shared: &Shared, oids: &[u32]) -> Result<Postponed, SyncError> {
    // Other nodes must know the names before the tables exist on the target.
    shared.tell_other_nodes().await?;
    let source = shared.connect_source("command").await?;
    let mut postponed = complete_parents(shared, &source, oids).await?;
    let _one_at_a_time = shared.commands.lock().await;
    let shapes = with_new_ancestors(shared, &source, oids).await?;
    let (mut roots, mut dropped) = (Roots::new(), Vec::new());
    {
        let State { registry, arrivals, backlog, .. } = &mut *shared.state();
        for oid in BTreeSet::from_iter(oids.iter().chain(shapes.keys()).copied()) {
            match (registry.by_source(oid), shapes.get(&oid)) {
                (Some((id, table)), None) => {
                    let is_news = table.record.state == TableState::Error
                        && !table.is_dropped()
                        && registry.is_of_source(&table.record.definition);
                    dropped.extend(is_news.then_some((id, table.record.cursor.epoch)));
                }
                // Reads of its new name wait until it has that name on the target.
                (Some((id, table)), Some(shape)) => {
                    let is_moving =
                        table.record.state == TableState::Loading || backlog.has_ddl(id);
                    if is_moving && shape.name != table.record.definition.shape.name {
                        postponed.insert(oid, None);
                    }
                }
                // A new partition comes in with its parent, into the parent's set.
                (None, Some(shape)) if registry.has_parent(shape) => {}
                (None, Some(shape)) if shape.in_extension => drop(arrivals.skipped.remove(&oid)),
                (None, Some(shape))
                    if shared.pair.wants(&shape.name) && !arrivals.removed.contains(&oid) =>
                {
                    roots.insert(oid, false);
                }
                (None, _) => drop(arrivals.skipped.remove(&oid)),
            }
        }
    }
    shared.fail(&dropped, DROPPED).await?;
    postponed.extend(succession::add_remade(shared, &source, &mut roots, &shapes).await?);
    let options = TableOptions::default();
    let mut admission = Admission::new(shared, &source, DEFAULT_SET, &options).unattended();
    let added = admission.add(roots).await?;
    if !added.is_empty() {
        tracing::info!(tables = ?shared.names(added), "added, since they match --tables");
    }
    postponed.extend(admission.list_skipped());
    // A parent that has to be tried again is found through its child.
    let parents = |oid: &u32| shapes.get(oid).into_iter().flat_map(|shape| &shape.parents);
    for oid in oids {
        if parents(oid).any(|parent| postponed.contains_key(parent)) {
            postponed.entry(*oid).or_default();
        }
    }
    Ok(postponed)
}

/// The shapes of the tables and of their ancestors that are not synchronized. A parent that was
/// skipped may be fit once its children are.
async fn with_new_ancestors(
    shared: &Shared,
    source: &Session,
    oids: &[u32],
) -> Result<HashMap<u32, Shape>, SyncError> {
    let (mut shapes, mut oids) = (HashMap::default(), oids.to_vec());
    while !oids.is_empty() {
        let more = Shape::read_all(source, &oids, false).await?;
        oids = more.values().flat_map(|shape| shape.parents.iter().copied()).collect();
        shapes.extend(more);
        let registry = &shared.state().registry;
        oids.retain(|oid| !shapes.contains_key(oid) && registry.by_source(*oid).is_none());
    }
    Ok(shapes)
}

/// Tries again those of the tables that a parent has had to do without.
async fn complete_parents(
    shared: &Shared,
    source: &Session,
    oids: &[u32],
) -> Result<Postponed, SyncError> {
    let mut postponed = Postponed::new();
    let mut parents = BTreeMap::new();
    {
        let registry = &shared.state().registry;
        for (id, table) in registry.tables.iter().filter(|(_, table)| table.is_enabled()) {
            let shape = &table.record.definition;
            let is_loading = table.record.state == TableState::Loading;
            let lacked = shape.skipped_children.iter().filter(|child| oids.contains(child));
            for child in lacked {
                match is_loading {
                    true => drop(postponed.insert(*child, None)),
                    false => drop(parents.insert(*id, table.record.clone())),
                }
            }
        }
    }
    for (id, record) in parents {
        let oid = record.definition.shape.oid;
        let Some(shape) = Shape::read_all(source, &[oid], false).await?.remove(&oid) else {
            continue;
        };
        adopt_children(shared, source, id, &shape).await?;
        let is_lacked = |oid: &u32| {
            shape.children.iter().any(|child| child.oid == *oid)
                && shared.state().registry.by_source(*oid).is_none()
        };
        if !record.definition.skipped_children.iter().all(is_lacked) {
            shared.regroup(&[(id, record.cursor.epoch)]).await?;
        }
    }
    Ok(postponed)
}
