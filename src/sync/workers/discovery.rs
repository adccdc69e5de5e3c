//! Adds the source's new tables that match `--tables`, and those that it has made again.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::control::DEFAULT_SET;
use crate::pg::{Diagnostic, Lsn, Session, TableName};
use crate::sync::lifecycle::{
    Admission, Occasion, Request, Roots, adopt_children, recovery, succession,
};
use crate::sync::model::{DROPPED, Definition, Life, Result, Shape, Table, TableOptions, backoff};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::source::{self, candidates, exclusion};
use crate::sync::tables::{Postponed, View};

/// How often the tables are tried that no read waits for any more.
const OVERDUE_RETRY: Duration = Duration::from_secs(5);

/// As [`crate::sync::tables::Arrivals::announce`] takes them.
pub type Renamed = Vec<(u32, Vec<TableName>)>;

/// Looks at the tables that match and are not synchronized, which stands in for the event triggers.
/// Those that are new or altered since the last look are announced. At the `first` look, which
/// comes before `--tables` is added, only those are that adding it passes over.
/// Returns the synchronized tables that have been renamed to a name that matches, with that name.
pub async fn look(shared: &Shared, source: &Session, first: bool) -> Result<Renamed> {
    let mut tables = BTreeMap::from_iter(candidates::list(source).await?);
    let (mut names, mut lacked, mut vanished) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    let mut renamed = Renamed::new();
    shared.tables.registry(|registry| {
        for table in registry.all() {
            let Definition { shape, skipped_children, .. } = &*table.definition;
            names.insert(shape.name.clone());
            lacked.extend(skipped_children);
            let is_taken_over = |name: &&TableName| {
                table.is_enabled() && **name != shape.name && shared.pair.wants(name)
            };
            let name = tables.get(&shape.oid).filter(is_taken_over);
            renamed.extend(name.map(|name| (shape.oid, vec![name.clone()])));
            let is_unwatched = matches!(table.life, Life::Failed(_));
            vanished
                .extend((is_unwatched && !tables.contains_key(&shape.oid)).then_some(shape.oid));
        }
        tables.retain(|oid, name| {
            lacked.contains(oid) || shared.pair.wants(name) && registry.by_source(*oid).is_none()
        });
    });
    let now = source::inspection::looks(source, tables.keys().copied().collect()).await?;
    shared.tables.arrivals(|arrivals| {
        tables.retain(|oid, name| match first {
            true => names.contains(name) || lacked.contains(oid),
            false => arrivals.outsiders.get(oid) != now.get(oid),
        });
        let gone = arrivals.skipped.keys().chain(&lacked).filter(|oid| !now.contains_key(oid));
        let changed = tables.into_iter().map(|(oid, name)| (oid, vec![name]));
        let announced =
            gone.chain(&vanished).map(|oid| (*oid, Vec::new())).chain(changed).collect();
        arrivals.outsiders = now;
        // It is not known which commits made them.
        arrivals.announce(announced, Lsn::ZERO);
    });
    Ok(renamed)
}

/// Deals with the announced tables, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    let announced = &shared.tables.signals.announced;
    let (mut attempts, mut retried) = (0, Instant::now());
    loop {
        if shared.tables.arrivals(|arrivals| arrivals.has_new_list()) {
            let _one_at_a_time = shared.commands.lock().await;
            announce_new_list(&shared).await?;
        }
        let all = retried.elapsed() >= OVERDUE_RETRY;
        if all {
            retried = Instant::now();
        }
        let taken = shared.tables.arrivals(|arrivals| arrivals.take(all));
        if !taken.is_empty() {
            let oids = Vec::from_iter(taken.keys().copied());
            let postponed = match admit(&shared, &oids).await {
                Ok(postponed) => postponed,
                Err(error) if error.needs_restart() => return Err(error),
                Err(error) => {
                    tracing::warn!(cause = ?error.to_string(), "new tables are not added yet");
                    let why = Diagnostic::from(error);
                    let named =
                        |name: &TableName| (name.clone(), candidates::unfit(name, why.clone()));
                    taken.iter().map(|(oid, arrival)| (*oid, arrival.name().map(named))).collect()
                }
            };
            shared.tables.arrivals(|arrivals| arrivals.settle(&taken, postponed));
        }
        let is_awaited = !shared.tables.arrivals(|arrivals| arrivals.take(false)).is_empty();
        let pause = if is_awaited { backoff(attempts) } else { OVERDUE_RETRY };
        let is_announced = tokio::time::timeout(pause, announced.notified()).await.is_ok();
        attempts = if is_announced || !is_awaited { 0 } else { attempts + 1 };
    }
}

/// Announces the matches of a list that a reload has brought, unless the reload has added them.
/// Call it under the lock of commands.
pub async fn announce_new_list(shared: &Shared) -> Result<()> {
    if shared.tables.arrivals(|arrivals| arrivals.has_new_list()) {
        let (list, source) = (shared.pair.tables.get(), shared.connect_source("command").await?);
        shared.tables.arrivals(|arrivals| arrivals.outsiders.clear());
        look(shared, &source, false).await?;
        shared.tables.arrivals(|arrivals| arrivals.settle_list(list));
    }
    Ok(())
}

async fn admit(shared: &Shared, oids: &[u32]) -> Result<Postponed> {
    // A new table may need a function that is just as new.
    let unseen = shared.tables.read(|view| view.objects.unseen());
    shared
        .tables
        .until(|view| view.objects.has_seen(&unseen) || !view.registry.instance.started)
        .await;
    // Other nodes must know the names before the tables exist on the target.
    shared.tell_other_nodes().await?;
    let source = shared.connect_source("command").await?;
    let mut postponed = complete_parents(shared, &source, oids).await?;
    let _one_at_a_time = shared.commands.lock().await;
    let shapes = with_new_ancestors(shared, &source, oids).await?;
    let excluded =
        exclusion::among(&source, &shared.pair, shapes.keys().copied().collect()).await?;
    let (mut roots, mut dropped, mut irrelevant) = (Roots::new(), Vec::new(), Vec::new());
    shared.tables.read(|View { registry, arrivals, backlog, .. }| {
        for oid in BTreeSet::from_iter(oids.iter().chain(shapes.keys()).copied()) {
            let is_wanted = |shape: &Shape| {
                !shape.in_extension
                    && shared.pair.wants(&shape.name)
                    && !excluded.contains(&oid)
                    && !arrivals.removed.contains(&oid)
            };
            match (registry.by_source(oid), shapes.get(&oid)) {
                (Some(table), None) => {
                    let is_news = matches!(table.life, Life::Failed(_))
                        && registry.is_of_source(&table.definition);
                    dropped.extend(is_news.then(|| table.epoch()));
                }
                // Reads of its new name wait until it has that name on the target.
                (Some(table), Some(shape)) => {
                    let is_moving = table.is_loading() || backlog.has_ddl(table.id);
                    if is_moving && shape.name != table.shape().name {
                        postponed.insert(oid, None);
                    }
                }
                // A new partition comes in with its parent, into the parent's set.
                (None, Some(shape)) if registry.has_parent(shape) => {}
                (None, Some(shape)) if is_wanted(shape) => drop(roots.insert(oid, false)),
                (None, _) => irrelevant.push(oid),
            }
        }
    });
    shared.tables.arrivals(|it| irrelevant.iter().for_each(|oid| drop(it.skipped.remove(oid))));
    shared.tables.fail(&dropped, DROPPED).await?;
    postponed.extend(succession::add_remade(shared, &source, &mut roots, &shapes).await?);
    let (source, set, options) = (&source, DEFAULT_SET, &TableOptions::default());
    let mut admission =
        Admission::new(Request::new(shared, source, set, options, Occasion::Unattended));
    let added = admission.add(roots).await?;
    if !added.is_empty() {
        tracing::info!(tables = ?shared.tables.names(added), "added, since they match --tables");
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
) -> Result<HashMap<u32, Shape>> {
    let (mut shapes, mut oids) = (HashMap::default(), oids.to_vec());
    while !oids.is_empty() {
        let more = shapes::read_all(source, &oids, false).await?;
        oids = more.values().flat_map(|shape| shape.parents.iter().copied()).collect();
        shapes.extend(more);
        oids.retain(|oid| !shapes.contains_key(oid) && shared.tables.by_source(*oid).is_none());
    }
    Ok(shapes)
}

/// Tries again those of the tables that a parent has had to do without.
async fn complete_parents(shared: &Shared, source: &Session, oids: &[u32]) -> Result<Postponed> {
    let mut postponed = Postponed::new();
    let is_asked = |child: &&u32| oids.contains(child);
    let parents: Vec<Table> = shared.tables.select(|it| {
        (it.is_enabled() && it.definition.skipped_children.iter().any(|it| is_asked(&it)))
            .then(|| it.clone())
    });
    for parent in parents {
        let lacked = &parent.definition.skipped_children;
        if parent.is_loading() {
            postponed.extend(lacked.iter().filter(is_asked).map(|child| (*child, None)));
        } else if let Some(shape) = shapes::read_unlocked(source, parent.shape().oid).await? {
            adopt_children(shared, source, parent.id, &shape).await?;
            if !lacked
                .iter()
                .all(|oid| shape.has_child(*oid) && shared.tables.by_source(*oid).is_none())
            {
                recovery::regroup(shared, &[parent.epoch()]).await?;
            }
        }
    }
    Ok(postponed)
}
