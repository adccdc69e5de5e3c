//! Gets the source ready for a load, before its snapshot is taken.

use tokio_postgres::error::SqlState;

use super::{Family, Member};
use crate::freshness::TableState;
use crate::pg::{Lsn, Session};
use crate::sync::admission::adopt_children;
use crate::sync::error::{Failure, SyncError};
use crate::sync::schema::Definition;
use crate::sync::shared::Shared;
use crate::sync::source::{DATABASE, DROPPED, candidates, publication};
use crate::sync::state::State;

/// A table is itself through renames. Only if it is gone does its name stand for it.
const FIND: &str = "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND (c.oid = $1 AND $2 = {database} OR (nspname, relname) = ($3, $4))
    ORDER BY c.oid = $1 AND $2 = {database} DESC LIMIT 1";

/// Routes the changes of the family's tables to their queues, and publishes the tables.
pub async fn publish(family: &mut Family, session: &Session) -> Result<(), Failure> {
    let shared = &*family.shared;
    let (name, timeout) = (shared.source_name(), shared.settings.lock_timeout_milliseconds.get());
    let mut shapes = Vec::new();
    for member in &mut family.members {
        let publish = async {
            let last = shared.state().registry.tables.get(&member.id).map(|it| it.source_oid);
            let found = find(session, &member.definition, last).await?;
            let Some(oid) = found.filter(|oid| !is_left_to_discovery(shared, member, *oid)) else {
                let is_part = shared.state().registry.has_enabled_parent(&member.definition.shape);
                return Err(if is_part { SyncError::PartDropped } else { gone() });
            };
            let candidate = candidates::read(session, &name, &[oid], false).await?.remove(&oid);
            let candidate =
                candidate.ok_or_else(|| SyncError::Later("it is being dropped".into()))?;
            let plan = candidate.plan(
                &name,
                member.needs(member.definition.declared_key_in(&candidate.shape).as_deref()),
            )?;
            {
                let registry = &mut shared.state().registry;
                if registry
                    .by_source(oid)
                    .is_some_and(|(other, table)| other != member.id && table.is_enabled())
                {
                    let message = format!(
                        "the source's {} is synchronized under another entry",
                        candidate.shape.name
                    );
                    return Err(SyncError::refused(
                        SqlState::DUPLICATE_OBJECT,
                        message,
                        "Remove one of the two.",
                    ));
                }
                registry.route(oid, member.id);
                registry
                    .tables
                    .entry(member.id)
                    .and_modify(|table| table.load.estimated_rows = candidate.estimated_rows);
            }
            let published = publication::publish(session, &plan.statements, timeout).await;
            published.map_err(|error| match error.code() {
                Some(
                    &SqlState::UNDEFINED_TABLE
                    | &SqlState::INVALID_SCHEMA_NAME
                    | &SqlState::DUPLICATE_OBJECT,
                ) => SyncError::Later("it was renamed or dropped as it was being published".into()),
                _ => error.into(),
            })?;
            Ok(candidate.shape)
        };
        let shape = publish.await.map_err(Failure::of(member.id))?;
        member.source_oid = shape.oid;
        member.source_types = shape.types.iter().map(|used| used.oid).collect();
        shapes.push((member.id, shape));
    }
    // Only now, since a partition that was dropped and made anew has just found its old entry.
    for (id, shape) in &shapes {
        if adopt_children(shared, session, *id, shape).await.map_err(Failure::of(*id))? {
            return Err(SyncError::Later("its new partitions are being added".into()).into());
        }
    }
    Ok(())
}

/// Announces `found` if it is a new table that has taken the name of one which was following the
/// source, or a synchronized one that has. That one then counts as dropped, as if its notice had been applied.
fn is_left_to_discovery(shared: &Shared, member: &Member, found: u32) -> bool {
    let (State { registry, arrivals, .. }, shape) =
        (&mut *shared.state(), &member.definition.shape);
    let table = registry.tables.get(&member.id);
    let is_taken = registry.by_source(found).is_some_and(|(id, _)| id != member.id);
    let is_successor = table
        .is_some_and(|it| found != it.source_oid && (is_taken || !it.load.repairs))
        && member.state == TableState::Loading
        && registry.is_of_source(&member.definition)
        && shared.pair.wants(&shape.name);
    if is_successor {
        arrivals.announce(vec![(found, vec![shape.name.clone()])], Lsn::ZERO);
    }
    is_successor
}

/// `last` is the source table that an earlier attempt has found.
async fn find(
    session: &Session,
    definition: &Definition,
    last: Option<u32>,
) -> Result<Option<u32>, SyncError> {
    let Definition { shape, database, .. } = definition;
    let sql = FIND.replace("{database}", DATABASE);
    let row = session
        .query_opt(
            &sql,
            &[&last.unwrap_or(shape.oid), database, &shape.name.schema, &shape.name.name],
        )
        .await?;
    Ok(row.map(|row| row.get(0)))
}

fn gone() -> SyncError {
    SyncError::refused(SqlState::UNDEFINED_TABLE, DROPPED, "REMOVE TABLE forgets it.")
}
