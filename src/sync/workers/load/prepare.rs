//! Gets the source ready for a load, before its snapshot is taken.

use std::sync::Arc;

use tokio_postgres::error::SqlState;

use super::family::Family;
use super::sessions::Sessions;
use crate::pg::{Lsn, Session};
use crate::sync::lifecycle::adopt_children;
use crate::sync::model::{DROPPED, Failure, Life, Result, Shape, SyncError, Table};
use crate::sync::shared::Shared;
use crate::sync::source::candidates::{self, Candidate, Needs};
use crate::sync::source::{self, statements};
use crate::sync::tables::{Claim, Member};

/// Publishes the claimed tables. Returns the families where that worked, and the connection to the source.
pub async fn publish_all(
    shared: &Arc<Shared>,
    sessions: &Sessions,
    claims: Vec<Claim>,
) -> Result<Option<(Vec<Family>, Session)>> {
    if claims.is_empty() {
        return Ok(None);
    }
    let claimed = Vec::from_iter(claims.into_iter().map(|claim| Family::new(shared, claim)));
    let session = match sessions.publisher(shared).await {
        Ok(session) => session,
        Err(error) => return Family::give_up_all(claimed, &error).await.map(|()| None),
    };
    let mut families = Vec::new();
    for mut family in claimed {
        match publish_family(shared, &mut family.claim.members, &session).await {
            Ok(()) => families.push(family),
            Err(failure) => family.give_up(failure).await?,
        }
    }
    Ok((!families.is_empty()).then_some((families, session)))
}

async fn publish_family(
    shared: &Shared,
    members: &mut [Member],
    source: &Session,
) -> Result<(), Failure> {
    let mut shapes = Vec::new();
    for member in members {
        let id = member.table.id;
        shapes.push((id, publish(shared, member, source).await.map_err(Failure::of(id))?));
    }
    // Only now, since a partition that was dropped and made anew has just found its old entry.
    for (id, shape) in &shapes {
        if adopt_children(shared, source, *id, shape).await.map_err(Failure::of(*id))? {
            return Err(SyncError::later("its new partitions are being added").into());
        }
    }
    Ok(())
}

/// Routes the table's changes to its queue, and publishes it.
async fn publish(shared: &Shared, member: &mut Member, source: &Session) -> Result<Shape> {
    let (name, table) = (shared.source_name(), &member.table);
    let found = source::inspection::find(source, table).await?;
    let Some(oid) = found.filter(|oid| !is_left_to_discovery(shared, table, *oid)) else {
        return Err(match shared.tables.registry(|it| it.has_enabled_parent(table.shape())) {
            true => SyncError::PartDropped,
            false => {
                SyncError::refused(SqlState::UNDEFINED_TABLE, DROPPED, "REMOVE TABLE forgets it.")
            }
        });
    };
    let candidate = candidates::read(source, &name, &[oid], false).await?.remove(&oid);
    let candidate = candidate.ok_or_else(|| SyncError::later("it is being dropped"))?;
    let key = table.definition.declared_key_in(&candidate.shape);
    let plan = candidate.plan(&name, Needs::of(&table.definition, key.as_deref(), &member.set))?;
    let Candidate { shape, estimated_rows, .. } = candidate;
    let estimated_rows = estimated_rows.filter(|_| table.definition.filter.condition.is_none());
    if !shared.tables.loads().route(member, oid, estimated_rows) {
        let message = format!("the source's {} is synchronized under another entry", shape.name);
        let hint = "Remove one of the two.";
        return Err(SyncError::refused(SqlState::DUPLICATE_OBJECT, message, hint));
    }
    let timeout = shared.settings.lock_timeout_milliseconds.get();
    statements::run(source, &plan.statements, timeout).await.map_err(|error| {
        SyncError::unless_renamed(error, "it was renamed or dropped as it was being published")
    })?;
    member.source_types = shape.types.iter().map(|used| used.oid).collect();
    Ok(shape)
}

/// Announces `found` if it is a new table that has taken the name of one which was in step with the
/// source, or a synchronized one that has. That one then counts as dropped, as if its notice had been applied.
fn is_left_to_discovery(shared: &Shared, table: &Table, found: u32) -> bool {
    let (Life::Loading { is_repair }, name) = (&table.life, &table.shape().name) else {
        return false;
    };
    let is_successor = found != table.source_oid
        && shared.pair.wants(name)
        && shared.tables.registry(|registry| {
            let is_taken = registry.by_source(found).is_some_and(|other| other.id != table.id);
            (is_taken || !is_repair) && registry.is_of_source(&table.definition)
        });
    if is_successor {
        shared.tables.arrivals(|it| it.announce(vec![(found, vec![name.clone()])], Lsn::ZERO));
    }
    is_successor
}
