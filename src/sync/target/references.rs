//! Columns of the OID alias types, such as `regclass`. Their values travel as names, so the target
//! needs an object of each name.

use tokio_postgres::error::SqlState;

use super::{Ddl, provide_schema};
use crate::pg::{Session, TableName, as_typed, quote_ident, quote_literal};
use crate::sync::model::{Definition, Result, SyncError, alias_of};

/// How many names of one column are looked up. COPY reports any other that is missing.
const MAX_NAMES: usize = 10_000;

/// The schema and name of the relation `$1`, and whether it is a view or the like.
const RELATION: &str = "SELECT nspname::text, relname::text, relkind IN ('v', 'm', 'f')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1";

/// Makes sure that the target can read the names in the snapshot's rows. We copy no views, so one
/// that is named gets a stand-in. With `is_patient`, a table that is missing may yet be added.
pub async fn provide(
    ddl: Ddl<'_>,
    source: &Session,
    definition: &Definition,
    is_patient: bool,
) -> Result<()> {
    let (shape, kept) = (&definition.shape, definition.filter.predicate());
    for column in definition.carried() {
        let Some((alias, is_array)) = alias_of(shape, column) else { continue };
        let name = quote_ident(&column.name);
        let values = if is_array { format!("unnest({name})") } else { name };
        // An OID of 0 or of a dropped object is not spelled as a name, and needs none.
        let used = format!(
            "SELECT v::text, v::oid FROM (SELECT DISTINCT {values} FROM ONLY {} WHERE {kept}) used (v)
            WHERE v::text !~ '^(-|[0-9]+)$' LIMIT {MAX_NAMES}",
            shape.name.sql()
        );
        let rows = source.query(&used, &[]).await?;
        let (names, oids): (Vec<String>, Vec<u32>) =
            rows.iter().map(|row| (row.get::<_, String>(0), row.get::<_, u32>(1))).unzip();
        let missing = format!(
            "SELECT name, oid FROM unnest($1::text[], $2::oid[]) used (name, oid) WHERE to_{alias}(name) IS NULL"
        );
        for row in ddl.session.query(&missing, &[&names, &oids]).await? {
            let (name, oid): (&str, u32) = (row.get(0), row.get(1));
            let cause = format!(
                "its {alias} column {} names {name}, which the target lacks or has several of",
                as_typed(&column.name)
            );
            let relation = match alias {
                "regclass" => source.query_opt(RELATION, &[&oid]).await?,
                _ => None,
            };
            match relation {
                Some(view) if view.get(2) => {
                    let name = TableName::new(view.get::<_, &str>(0), view.get::<_, &str>(1));
                    create_stand_in(ddl, &name).await?;
                }
                Some(_) if is_patient => return Err(SyncError::Later(cause)),
                _ => {
                    let hint = "Add it if it is a table, or else create it on the target. Then RELOAD TABLE.";
                    return Err(SyncError::refused(SqlState::UNDEFINED_OBJECT, cause, hint));
                }
            }
        }
    }
    Ok(())
}

/// A view that cannot be read. It has no columns, so CREATE OR REPLACE VIEW can make it the real one.
async fn create_stand_in(ddl: Ddl<'_>, name: &TableName) -> Result<()> {
    provide_schema(ddl, &name.schema).await?;
    let why = quote_literal(&format!(
        "Freshgate does not copy {name}, and has made this view only for regclass values that name it"
    ));
    let name = name.sql();
    let create = format!(
        "CREATE VIEW {name} AS SELECT WHERE {why}::text::boolean; COMMENT ON VIEW {name} IS {why}"
    );
    ddl.run(&create).await.map_err(|error| match error.code() {
        Some(&SqlState::DUPLICATE_TABLE | &SqlState::UNIQUE_VIOLATION) => {
            SyncError::Later(format!("another load is creating the view {name}"))
        }
        _ => error.into(),
    })
}
