//! The source has dropped a table and made it again.
//!
//! Either the old target table is loaded from the new table, or it is dropped and its grants go to
//! the new one. A read that has passed the gate may look the name up at any later moment. So a table
//! gets the name only in a transaction after which it has the source's rows.

use foldhash::HashMap;

use super::{Admission, Occasion, Request, Roots, predecessors, recovery};
use crate::pg::Session;
use crate::sync::model::{Life, Result, Shape, Table, TableOptions, name_is_taken};
use crate::sync::shared::Shared;
use crate::sync::source::candidates;
use crate::sync::tables::{Postponed, View};

/// Takes those out of `roots` that have the name of a synchronized table, and deals with them.
pub async fn add_remade(
    shared: &Shared,
    source: &Session,
    roots: &mut Roots,
    shapes: &HashMap<u32, Shape>,
) -> Result<Postponed> {
    let by_name = HashMap::from_iter(roots.keys().map(|oid| (&shapes[oid].name, &shapes[oid])));
    let mut remade: Vec<_> =
        shared.tables.select(|it| Some((it.id, *by_name.get(&it.shape().name)?)));
    // Parents first: they take their partitions along.
    remade.sort_by_key(|(_, shape)| !shape.parents.is_empty());
    let mut postponed = Postponed::new();
    for (id, shape) in remade {
        let Some(old) = shared.tables.get(id) else { continue };
        roots.remove(&shape.oid);
        let is_waiting = shape.parents.iter().any(|parent| postponed.contains_key(parent));
        match old.life {
            _ if is_waiting => drop(postponed.insert(shape.oid, None)),
            // Its own DDL, or its load, finds that it is gone.
            Life::Loaded { .. } | Life::Loading { .. } => drop(postponed.insert(shape.oid, None)),
            Life::Disabled => {}
            // After a gap, the operator chooses when to reload.
            _ if !shared.tables.registry(|registry| registry.is_of_source(&old.definition)) => {}
            Life::Failed(_) | Life::Dropped(_) => {
                postponed.extend(replace(shared, source, &old, shape).await?)
            }
        }
    }
    // Or they would be added by themselves, before their parents.
    roots.retain(|oid, _| {
        let is_waiting = shapes[oid].parents.iter().any(|parent| postponed.contains_key(parent));
        if is_waiting {
            postponed.insert(*oid, None);
        }
        !is_waiting && shared.tables.by_source(*oid).is_none()
    });
    Ok(postponed)
}

/// Synchronizes the table `shape` in place of a dropped one, with that one's options.
async fn replace(
    shared: &Shared,
    source: &Session,
    Table { id, set, definition: old, .. }: &Table,
    shape: &Shape,
) -> Result<Postponed> {
    let options = &TableOptions {
        key: old.declared_key.clone(),
        target: old.target_is_chosen.then(|| old.target.clone()),
        history: old.history.clone(),
        full_refresh: old.full_refresh,
        distribution: old.distribution.clone(),
        ..TableOptions::default()
    };
    let mut admission =
        Admission::new(Request::new(shared, source, set, options, Occasion::Unattended));
    let roots = Roots::from([(shape.oid, false)]);
    let (family, is_dropping) = shared.tables.read(|View { registry, backlog, .. }| {
        let is_dropping = registry.with_descendants([*id]).iter().any(|id| backlog.has_ddl(*id));
        (predecessors::dropped_family(registry, *id), is_dropping)
    });
    if family.is_empty() {
        let why = candidates::unfit(&shape.name, name_is_taken(&old.target).into());
        return Ok(Postponed::from([(shape.oid, Some((shape.name.clone(), why)))]));
    }
    if is_dropping {
        return Ok(Postponed::from([(shape.oid, None)]));
    }
    let are_plain = old.shape.stands_alone() && shape.stands_alone();
    if !are_plain && !predecessors::find(shared, *id).await?.is_empty() {
        let added = admission.add(roots).await?;
        if !added.is_empty() {
            tracing::info!(tables = ?shared.tables.names(added), "added in place of a dropped table");
        }
    } else if !admission.plan(roots).await?.is_empty() {
        shared.tables.arrivals(|arrivals| arrivals.skipped.remove(&shape.oid));
        let family = Vec::from_iter(family.iter().map(Table::epoch));
        recovery::reload_or_fail(shared, &family, "the source has made it again").await?;
        return Ok(Postponed::from([(shape.oid, None)]));
    }
    Ok(admission.list_skipped())
}
