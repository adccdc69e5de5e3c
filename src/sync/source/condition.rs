//! Has the source parse a row filter's condition, and refuses one that could choose other rows
//! tomorrow or do anything but look at its row.
//!
//! It is tried on an empty temporary table that is rolled back, so the real one is not locked. A
//! policy takes any expression and evaluates none of it, so the operator's text goes only there,
//! in a prepared statement, which cannot be followed by another. All else uses what the source
//! prints of that policy.

use tokio_postgres::error::SqlState;

use crate::pg::{Diagnostic, Session, TableName, as_typed, quote_ident, quote_list};
use crate::sync::model::{ADD_AGAIN, Column, Condition, Filter, Operand, Result, Shape, SyncError};

/// [`Operand::value_type`] for each of the types `$1`, under the columns' own collations `$2`.
const VALUE_TYPES: &str = "SELECT ARRAY(SELECT concat((
        WITH RECURSIVE chain (oid) AS (
            VALUES (t.oid) UNION SELECT typbasetype FROM chain JOIN pg_type USING (oid))
        SELECT format_type(oid, -1) FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd'),
        ' COLLATE ' || coalesce(own, nullif(t.typcollation, 0)::regcollation::text))
    FROM unnest($1::oid[], $2::text[]) WITH ORDINALITY c (oid, own, place) JOIN pg_type t USING (oid)
    ORDER BY place)";

/// The policy on the table `$1`.
const POLICY: &str = include_str!("condition.sql");

const HOW_TO_WRITE: &str = "Write it as in a WHERE clause, with the table's own columns, constants, \
    and immutable functions and operators of PostgreSQL or an extension.";

/// The condition that an operator has written for the table.
pub async fn parse(source: &Session, shape: &Shape, text: &str) -> Result<Condition> {
    let columns = Vec::from_iter(shape.columns.iter().map(|column| (&*column.name, column)));
    Trial { source, shape, text, columns, hint: HOW_TO_WRITE }.run().await
}

/// [`Filter::follow`], with the condition parsed again if the types of its columns have changed.
pub async fn follow(
    source: &Session,
    filter: &Filter,
    (earlier, shape): (&Shape, &Shape),
) -> Result<Filter> {
    let mut followed = filter.follow(earlier, shape)?;
    if let Some(Condition { text, operands, .. }) = &followed.condition
        && filter.is_unsettled_by(earlier, shape)
    {
        let columns =
            operands.iter().filter_map(|it| Some((&*it.alias, shape.column(&it.column)?)));
        let trial = Trial { source, shape, text, columns: columns.collect(), hint: ADD_AGAIN };
        followed.condition = Some(trial.run().await?);
    }
    Ok(followed)
}

struct Trial<'a> {
    /// It is in no transaction.
    source: &'a Session,
    shape: &'a Shape,
    text: &'a str,
    /// Those that the text may use, under the names that it has for them.
    columns: Vec<(&'a str, &'a Column)>,
    hint: &'a str,
}

impl Trial<'_> {
    async fn run(&self) -> Result<Condition> {
        let begin = "BEGIN; SET LOCAL statement_timeout = '30s'";
        self.source.batch_execute(begin).await?;
        let outcome = self.in_transaction().await;
        self.source.batch_execute("ROLLBACK").await?;
        outcome.map_err(|error| match error.code() {
            Some(code) if error.is_rejection() => self.refusal(code.clone(), &error.to_string()),
            _ => error,
        })
    }

    async fn in_transaction(&self) -> Result<Condition> {
        let Self { source, shape, text, .. } = *self;
        let table = TableName::new("pg_temp", &shape.name.name).sql();
        let operands = self.create(&table).await?;
        // Without its extension's schema, the `=` of a citext column would be that of text.
        let schemas = shape.extensions.iter().map(|extension| &*extension.schema);
        let path = quote_list(["pg_catalog", "public"].into_iter().chain(schemas));
        source.batch_execute(&format!("SET LOCAL search_path = {path}, pg_temp")).await?;
        source
            .execute(&format!("CREATE POLICY condition ON {table} USING ({text}\n)"), &[])
            .await?;
        source.batch_execute("SET LOCAL search_path = pg_catalog, pg_temp").await?;

        let policy = source.query_one(POLICY, &[&table]).await?;
        let (sql, used): (String, Vec<String>) = (policy.get("sql"), policy.get("columns"));
        let generated = |(alias, column): &(&str, &Column)| {
            (column.generated.is_some() && used.iter().any(|name| name == alias)).then(|| {
                format!(
                    "it uses the generated column {}, whose values are not sent",
                    as_typed(alias)
                )
            })
        };
        let objection: Option<String> = policy.get("objection");
        if let Some(why) = objection.or_else(|| self.columns.iter().find_map(generated)) {
            return Err(self.refusal(SqlState::FEATURE_NOT_SUPPORTED, &why));
        }
        // PostgreSQL takes only an immutable predicate for an index.
        match source.execute(&format!("CREATE INDEX ON {table} ((0)) WHERE {sql}"), &[]).await {
            Err(error) if error.code() == Some(&SqlState::INVALID_OBJECT_DEFINITION) => {
                let why = "it is not immutable, so a row could enter or leave it without a change";
                return Err(self.refusal(SqlState::INVALID_OBJECT_DEFINITION, why));
            }
            created => created?,
        };
        let operands = operands.into_iter().filter(|it| used.contains(&it.alias)).collect();
        Ok(Condition { text: text.to_owned(), sql, operands })
    }

    /// Creates the temporary table, and returns its columns.
    async fn create(&self, table: &str) -> Result<Vec<Operand>> {
        let (types, collations): (Vec<u32>, Vec<Option<&str>>) =
            self.columns.iter().map(|(_, it)| (it.type_oid, it.collation.as_deref())).unzip();
        let types = self.source.query_one(VALUE_TYPES, &[&types, &collations]).await?;
        let types: Vec<String> = types.get(0);
        if types.len() != self.columns.len() {
            return Err(SyncError::later("one of its types has just been dropped"));
        }
        let operands = self.columns.iter().zip(types).map(|((alias, column), value_type)| {
            Operand { alias: (*alias).to_owned(), column: column.name.clone(), value_type }
        });
        let operands = Vec::from_iter(operands);
        let columns =
            operands.iter().map(|it| format!("{} {}", quote_ident(&it.alias), it.value_type));
        let create = format!("CREATE TABLE {table} ({})", Vec::from_iter(columns).join(", "));
        match self.source.batch_execute(&create).await.map_err(SyncError::from) {
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                Err(SyncError::refused(
                    SqlState::INSUFFICIENT_PRIVILEGE,
                    format!("its condition cannot be tried on a temporary table: {error}"),
                    "On the source, grant our role TEMPORARY on the database, and USAGE on the table's types.",
                ))
            }
            created => created.map(|()| operands),
        }
    }

    fn refusal(&self, code: SqlState, why: &str) -> SyncError {
        Diagnostic::new(code, format!("its condition is not valid: {why}"))
            .with_hint(self.hint)
            .into()
    }
}
