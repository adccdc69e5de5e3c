//! The set-based statements that write one table. Each takes an array for each column.
//!
//! Rows are found one at a time through the key's index. A join by `=` would be planned for the table's
//! size when the statement was prepared, and turn quadratic as an empty table fills. So rows are found
//! by a subquery for their `ctid`, or by `= ANY`, which leaves the planner no other way.
//!
//! A distributed table has no `ctid` to go by. Its statements are planned each time, and so can join.

use tokio_postgres::Statement;

use super::columns::{TargetColumn, TargetTable, all};
use crate::pg::{Session, as_typed, quote_ident, quote_literal};
use crate::sync::model::{Definition, Result, SyncError};
use crate::sync::target::citus;

pub struct Statements {
    pub method: Method,
    /// Takes the carried columns.
    pub insert: Statement,
    /// Takes the same as COPY data, unless they have to be converted.
    pub copy: Option<Statement>,
    /// Takes the key's columns. By whole rows, it takes the carried columns and a count, and returns
    /// how many rows went and the key of one that was not found.
    pub delete: Statement,
    /// Takes the key's columns, the carried columns, and a mask of those that are unchanged.
    pub update: Statement,
    pub delete_all: Statement,
}

/// How rows are found and changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    ByKey,
    /// An update deletes all its rows before it inserts any, so that unique values can move, and rows
    /// to another shard.
    CarefullyByKey,
    /// There are no updates, only whole rows that go and come.
    ByWholeRows,
}

struct Builder<'a> {
    table: &'a TargetTable<'a>,
    carried: Vec<&'a TargetColumn>,
    key: Vec<&'a TargetColumn>,
    /// The user's own columns.
    others: Vec<&'a TargetColumn>,
    /// The distribution column, which no UPDATE may set.
    fixed: Option<&'a String>,
}

impl Statements {
    /// `encoding` is the source's, unless that is UTF-8.
    pub async fn prepare(
        session: &Session,
        definition: &Definition,
        encoding: Option<&str>,
        method: Method,
    ) -> Result<Self> {
        let mut table = TargetTable::read(session, &definition.target, encoding).await?;
        table.is_distributed = definition.distribution.is_some();
        let table = &table;
        if table.is_distributed {
            // The source may have made it fit again since, and a load tells.
            citus::fitness::check(definition).map_err(|why| SyncError::needs_load(why.message))?;
            if method == Method::ByWholeRows {
                return Err(citus::fitness::not_both_ways().into());
            }
        }
        let builder = Builder {
            table,
            fixed: definition.distribution_column(),
            carried: table.find(definition.carried().map(|column| &column.name))?,
            key: table.find(&definition.key.columns)?,
            others: table
                .columns
                .iter()
                .filter(|column| {
                    definition.shape.column(&column.name).is_none()
                        || !definition.filter.keeps(&column.name)
                })
                .collect(),
        };
        // No UPDATE may set a GENERATED ALWAYS identity.
        let has_identity = builder.carried.iter().any(|column| column.is_identity);
        let can_update = !has_identity && builder.carried.iter().any(|it| builder.may_set(it));
        let (delete, update) = match method {
            Method::ByKey if can_update => (builder.delete(), builder.update()),
            Method::ByKey | Method::CarefullyByKey => (builder.delete(), builder.replace()),
            Method::ByWholeRows => (builder.delete_whole_rows(), String::new()),
        };
        let (insert, delete_all) = (builder.insert(), format!("DELETE FROM ONLY {}", table.name));
        let copy = builder.copy();
        let (insert, copy, delete, update, delete_all) = tokio::try_join!(
            biased;
            session.prepare(&insert),
            session.prepare(&copy),
            session.prepare(&delete),
            session.prepare(&update),
            session.prepare(&delete_all),
        )?;
        let copy = encoding.is_none().then_some(copy);
        Ok(Self { method, insert, copy, delete, update, delete_all })
    }
}

impl Builder<'_> {
    fn insert(&self) -> String {
        let (into, values) =
            (self.insert_into(&[]), self.table.values(&self.carried, 0).join(", "));
        format!("{into} SELECT {values} FROM {}", self.table.rows(&self.carried, false))
    }

    fn copy(&self) -> String {
        let names = list(self.carried.iter().map(|column| quote_ident(&column.name)));
        format!("COPY {} ({names}) FROM STDIN", self.table.name)
    }

    fn delete(&self) -> String {
        let (table, rows) = (&self.table.name, self.table.rows(&self.key, false));
        if self.table.is_distributed {
            return format!(
                "DELETE FROM ONLY {table} t USING {rows} WHERE {}",
                self.joins_by_key()
            );
        }
        format!(
            "DELETE FROM ONLY {table} WHERE ctid = ANY (ARRAY(SELECT {} FROM {rows}))",
            self.locate()
        )
    }

    fn delete_whole_rows(&self) -> String {
        let place = |column: &TargetColumn| {
            self.carried.iter().position(|other| other.name == column.name).unwrap_or_default()
        };
        let has_key = self.key.iter().map(|column| {
            let (at, name) = (place(column), quote_ident(&column.name));
            format!("({} OR r.{name} IS NULL AND u.c{at} IS NULL)", self.table.equals(column, at))
        });
        // As text, a `char(n)` loses its padding, which is longer in a widened column.
        let unpadded =
            |column: &TargetColumn| if column.type_name == "bpchar" { "::text" } else { "" };
        let stored = self
            .carried
            .iter()
            .map(|column| format!("r.{}{}", quote_ident(&column.name), unpadded(column)));
        let values = self
            .carried
            .iter()
            .map(|column| self.table.value(column, place(column)) + unpadded(column));
        format!(
            "WITH wanted AS MATERIALIZED (
                SELECT u.*, ARRAY(SELECT r.ctid FROM ONLY {table} r
                    WHERE {has_key} AND ROW({stored})::text = ROW({values})::text COLLATE \"C\"
                    LIMIT u.extra::int8) AS places
                FROM {rows}),
            gone AS (DELETE FROM ONLY {table} WHERE ctid = ANY (ARRAY(SELECT unnest(places) FROM wanted)) RETURNING 1)
            SELECT (SELECT count(*) FROM gone),
                (SELECT {key_names} || ROW({key})::text FROM wanted u WHERE cardinality(places) < extra::int8 LIMIT 1)",
            table = self.table.name,
            rows = self.table.unnest(self.carried.len(), true),
            has_key = all(has_key),
            stored = list(stored),
            values = list(values),
            key_names = quote_literal(&format!("({})=", list(self.key.iter().map(|column| as_typed(&column.name))))),
            key = list(self.key.iter().map(|column| self.table.value(column, place(column)))),
        )
    }

    fn update(&self) -> String {
        let assignments =
            self.carried.iter().zip(self.updated_values()).filter(|it| self.may_set(it.0));
        let assignments = list(
            assignments.map(|(column, value)| format!("{} = {value}", quote_ident(&column.name))),
        );
        format!(
            "UPDATE ONLY {} t SET {assignments} FROM {}",
            self.table.name,
            self.rows_to_update()
        )
    }

    fn replace(&self) -> String {
        let others = self.others.iter().map(|column| format!("t.{}", quote_ident(&column.name)));
        // The count makes the DELETE run to its end before the first row is inserted.
        format!(
            "WITH gone AS (DELETE FROM ONLY {} t USING {} RETURNING {})
            {} SELECT * FROM gone WHERE (SELECT count(*) FROM gone) > 0",
            self.table.name,
            self.rows_to_update(),
            list(self.updated_values().into_iter().chain(others)),
            self.insert_into(&self.others),
        )
    }

    fn insert_into(&self, more: &[&TargetColumn]) -> String {
        let names = list(self.carried.iter().chain(more).map(|column| quote_ident(&column.name)));
        format!("INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE", self.table.name)
    }

    fn rows_to_update(&self) -> String {
        // `= ANY` takes a fifth less time. But there are no arrays of arrays, and the planner may use
        // only an index's first column for it.
        let is_found = match self.key[..] {
            _ if self.table.is_distributed => self.joins_by_key(),
            [column] if !column.is_array => {
                column.equals("t", &format!("ANY (ARRAY[{}])", self.table.value(column, 0)))
            }
            _ => format!("t.ctid = {}", self.locate()),
        };
        format!(
            "{} WHERE {is_found}",
            self.table.rows(&[&self.key[..], &self.carried].concat(), true)
        )
    }

    fn may_set(&self, column: &TargetColumn) -> bool {
        self.fixed != Some(&column.name)
    }

    /// Whether the row `t` has the key in the first arrays.
    fn joins_by_key(&self) -> String {
        all(self.key.iter().zip(0..).map(|(it, at)| it.equals("t", &self.table.value(it, at))))
    }

    fn updated_values(&self) -> Vec<String> {
        let values =
            self.carried.iter().zip(self.table.values(&self.carried, self.key.len())).zip(1..);
        let value = |((column, value), place): ((&&TargetColumn, String), usize)| {
            let name = quote_ident(&column.name);
            format!("CASE WHEN substr(u.extra, {place}, 1) = 'u' THEN t.{name} ELSE {value} END")
        };
        values.map(value).collect()
    }

    /// The `ctid` of the row whose key is in the first arrays.
    fn locate(&self) -> String {
        format!(
            "(SELECT r.ctid FROM ONLY {} r WHERE {})",
            self.table.name,
            self.table.has_key(&self.key)
        )
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
