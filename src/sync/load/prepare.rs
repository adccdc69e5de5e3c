//! Gets the source ready for a load, before its snapshot is taken.

use tokio_postgres::error::SqlState;

use super::Family;
use crate::pg::Session;
use crate::sync::commands::adopt_children;
use crate::sync::error::{Failure, SyncError};
use crate::sync::schema::Definition;
use crate::sync::source::{DATABASE, candidates, publication};

/// A table is itself through renames. Only if it is gone does its name stand for it.
const FIND: &str = "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND (c.oid = $1 AND $2 = {database} OR (nspname, relname) = ($3, $4))
    ORDER BY c.oid = $1 AND $2 = {database} DESC LIMIT 1";

/// Routes the changes of the family's tables to their queues, and publishes the tables.
pub async fn publish(family: &mut Family, session: &Session) -> Result<(), Failure> {
    let shared = &*family.shared;
    let (name, timeout) = (shared.source_name(), shared.settings.lock_timeout_milliseconds.get());
    for member in &mut family.members {
        let publish = async {
            let oid = find(session, &member.definition).await?;
            let candidate = candidates::read(session, &name, &[oid], false).await?.remove(&oid);
            let candidate =
                candidate.ok_or_else(|| SyncError::Later("it is being dropped".into()))?;
            let plan = candidate
                .plan(&name, member.definition.declared_key_in(&candidate.shape).as_deref())?;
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
            publication::publish(session, &plan.statements, timeout).await?;
            if adopt_children(shared, session, member.id, &candidate.shape).await? {
                return Err(SyncError::Later("its new partitions are being added".into()));
            }
            Ok(oid)
        };
        member.source_oid = publish.await.map_err(Failure::of(member.id))?;
    }
    Ok(())
}

async fn find(session: &Session, definition: &Definition) -> Result<u32, SyncError> {
    let Definition { shape, database, .. } = definition;
    let sql = FIND.replace("{database}", DATABASE);
    let row = session
        .query_opt(&sql, &[&shape.oid, database, &shape.name.schema, &shape.name.name])
        .await?;
    let gone = || {
        SyncError::refused(
            SqlState::UNDEFINED_TABLE,
            "the source has no such table any more",
            "REMOVE TABLE forgets it.",
        )
    };
    Ok(row.ok_or_else(gone)?.get(0))
}
