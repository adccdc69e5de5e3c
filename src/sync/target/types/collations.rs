//! Gives the target a collation that sorts as the source's of that name does.

use tokio_postgres::error::SqlState;

use super::Moment;
use crate::pg::TableName;
use crate::sync::model::{Collation, REPLACED, Result, SyncError};
use crate::sync::target::ddl::{Ddl, is_true, provide_schema, renaming, trial_name};

const EXISTS: &str = "to_regcollation($1) IS NOT NULL";
const IS_OURS: &str = "EXISTS (SELECT FROM pg_collation
    WHERE oid = to_regcollation($1) AND pg_get_userbyid(collowner) = current_user)";

/// Versions of PostgreSQL spell one locale differently, so `$1` is compared with a collation `$2`
/// that this server has made from the source's options.
const COMPARISON: &str = "SELECT found.oid, to_jsonb(found) - incidental = to_jsonb(wanted) - incidental
    FROM pg_collation found, pg_collation wanted,
        CAST('{oid, collname, collnamespace, collowner, collencoding, collversion}' AS text[]) incidental
    WHERE found.oid = to_regcollation($1) AND wanted.oid = to_regcollation($2)";

pub async fn provide(
    ddl: Ddl<'_>,
    old: &[Collation],
    Collation { oid, name, options }: &Collation,
    moment: Moment<'_>,
) -> Result<()> {
    let before = old.iter().find(|before| oid.is_some() && before.oid == *oid);
    if let Some(before) = before.filter(|before| before.name != *name) {
        rename(ddl, &before.name, name).await?;
    }
    if is_true(ddl, EXISTS, &name.sql()).await? {
        let trial = trial_name();
        let create = format!("CREATE COLLATION {trial} ({options})");
        let rows = ddl.try_out(&create, COMPARISON, &[&name.sql(), &trial]).await?;
        let Some(found) = rows.first().filter(|row| !row.get::<_, bool>(1)) else { return Ok(()) };
        let cause = format!("the target's collation {name} differs from the source's");
        if matches!(moment, Moment::Change { .. }) {
            return Err(SyncError::NeedsLoad(cause));
        }
        if !is_true(ddl, IS_OURS, &name.sql()).await? {
            let hint = "Rename or drop it on the target; Freshgate then creates its own.";
            return Err(SyncError::refused(SqlState::COLLATION_MISMATCH, cause, hint));
        }
        // The columns that have it keep it, and their order, until their tables are loaded.
        let oid: u32 = found.get(0);
        ddl.run(&format!("ALTER COLLATION {} RENAME TO {REPLACED}{oid}", name.sql())).await?;
    }
    provide_schema(ddl, &name.schema).await?;
    Ok(ddl.run(&format!("CREATE COLLATION {} ({options})", name.sql())).await?)
}

/// A column that a generated column or a partition key uses cannot be given another collation. Other
/// tables are not told of the new name, so the old one stays, for a copy.
async fn rename(ddl: Ddl<'_>, from: &TableName, to: &TableName) -> Result<()> {
    if is_true(ddl, IS_OURS, &from.sql()).await? && !is_true(ddl, EXISTS, &to.sql()).await? {
        provide_schema(ddl, &to.schema).await?;
        ddl.run_all(&renaming("COLLATION", from, to)).await?;
        ddl.run(&format!("CREATE COLLATION {} FROM {}", from.sql(), to.sql())).await?;
    }
    Ok(())
}
