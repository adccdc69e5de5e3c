//! Adds a table to the target as a start would, in a transaction that is rolled back.

use std::sync::Arc;

use crate::pg::{Diagnostic, Session};
use crate::sync::findings::Omissions;
use crate::sync::model::{Definition, Result, Shape, SyncError, remedy_for_rejected};
use crate::sync::shapes;
use crate::sync::target::{self, Ddl, Moment, citus, reactions, structure};

/// OIDs from here up are users' objects.
const FIRST_USER_OID: u32 = 16384;

const NAME_IN_USE: &str = "SELECT FROM pg_namespace n WHERE nspname = $1 AND (
    EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = $2)
    OR EXISTS (SELECT FROM pg_type WHERE typnamespace = n.oid AND typname = $2))";

/// Returns why the target refuses the table, if it does. What it would leave off goes in `omissions`.
pub async fn run(
    session: &Session,
    definition: &Arc<Definition>,
    omissions: &mut Omissions,
) -> Result<Option<Diagnostic>> {
    let name = &definition.target;
    let name_in_use = session.prepare_once(NAME_IN_USE).await?;
    if is_plain(&definition.shape)
        && session.query_opt(&name_in_use, &[&name.schema, &name.name]).await?.is_none()
    {
        return Ok(None);
    }
    match target::trial::rolled_back(session, async |ddl| add(ddl, definition, omissions).await)
        .await
    {
        Ok(()) => Ok(None),
        Err(error) if error.needs_restart() || error.is_passing() => Err(error),
        Err(SyncError::Refused(why)) => Ok(Some(*why)),
        Err(error) => {
            Ok(Some(Diagnostic::from(error).with_hint(remedy_for_rejected(&definition.shape.name))))
        }
    }
}

async fn add(ddl: Ddl<'_>, definition: &Arc<Definition>, omissions: &mut Omissions) -> Result<()> {
    structure::provide_types(ddl, definition, definition, Moment::Adding).await?;
    let (oid, _) = structure::provide(ddl, definition, |_| false).await?;
    let mut kept = Definition::clone(definition);
    citus::provide(ddl, oid, &mut kept, None).await?;
    let definition = &Arc::new(kept);
    let role: String = ddl.session.query_one("SELECT current_user::text", &[]).await?.get(0);
    if let Some((_, why)) = reactions::first(ddl.session, &role, &[(oid, definition)]).await? {
        return Err(why.into());
    }
    if let Some(actual) = shapes::read(ddl.session, oid).await? {
        let mut missing = target::trial::missing_indexes(ddl, definition, &actual).await?;
        missing.retain(|omission| omission.obstacle.is_some());
        omissions.indexes.push((Arc::clone(definition), missing));
    }
    omissions.add_checks_of(ddl, &definition.shape).await
}

/// Whether it uses only what every server has. Most tables do, and a trial of each of thousands
/// would take minutes and leave as many dead rows in the target's catalog.
fn is_plain(shape: &Shape) -> bool {
    let has_plain_columns = shape.columns.iter().all(|column| {
        column.type_oid < FIRST_USER_OID && column.collation.is_none() && column.generated.is_none()
    });
    let has_plain_indexes = shape.indexes.iter().all(|index| {
        index.columns.is_some()
            && index.method.starts_with("USING btree")
            && ![".", " COLLATE ", " WITH "].iter().any(|sign| index.method.contains(sign))
    });
    has_plain_columns && has_plain_indexes && shape.partition_by.is_none()
}
