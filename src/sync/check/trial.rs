//! Adds a table to the target as a start would, in a transaction that is rolled back.

use std::sync::Arc;

use crate::pg::{Diagnostic, Session};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::findings::Gaps;
use crate::sync::problems::remedy_for_rejected;
use crate::sync::schema::{Ddl, Definition, Moment, Shape, target, trial};

/// OIDs from here up are users' objects.
const FIRST_USER_OID: u32 = 16384;

const NAME_IN_USE: &str = "SELECT FROM pg_namespace n WHERE nspname = $1 AND (
    EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = $2)
    OR EXISTS (SELECT FROM pg_type WHERE typnamespace = n.oid AND typname = $2))";

/// Returns why the target refuses the table, if it does. What it would leave off goes in `gaps`.
pub async fn run(
    session: &Session,
    definition: &Arc<Definition>,
    gaps: &mut Gaps,
) -> Result<Option<Diagnostic>, SyncError> {
    let name = &definition.target;
    let name_in_use = session.prepare_once(NAME_IN_USE).await?;
    if is_plain(&definition.shape)
        && session.query_opt(&name_in_use, &[&name.schema, &name.name]).await?.is_none()
    {
        return Ok(None);
    }
    match trial::rolled_back(session, async |ddl| add(ddl, definition, gaps).await).await {
        Ok(()) => Ok(None),
        Err(error) if matches!(error.remedy(), Remedy::Restart | Remedy::Retry) => Err(error),
        Err(SyncError::Refused(why)) => Ok(Some(*why)),
        Err(error) => {
            Ok(Some(Diagnostic::from(error).with_hint(remedy_for_rejected(&definition.shape.name))))
        }
    }
}

async fn add(ddl: Ddl<'_>, definition: &Arc<Definition>, gaps: &mut Gaps) -> Result<(), SyncError> {
    target::provide_types(ddl, definition, definition, Moment::Adding).await?;
    let (oid, _) = target::claim(ddl, definition, false).await?;
    if let Some(actual) = Shape::read(ddl.session, oid).await? {
        let mut missing = trial::missing_indexes(ddl, definition, &actual).await?;
        missing.retain(|gap| gap.obstacle.is_some());
        gaps.indexes.push((Arc::clone(definition), missing));
    }
    gaps.add_checks_of(ddl, &definition.shape).await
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
