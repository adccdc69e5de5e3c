//! A target table's columns, and the SQL that turns array parameters into their values.

use tokio_postgres::error::SqlState;

use crate::pg::{Session, TableName, as_typed, quote_ident, quote_literal};
use crate::sync::model::{Result, SyncError};

/// Each column with its type, less any modifier or domain: an explicit cast to `varchar(n)` would cut
/// a value silently, where the assignment raises an error. Then the rest of [`TargetColumn`].
/// The equality is that of the type's own index, if it has one, or else any that is called `=`.
const TARGET_COLUMNS: &str = "
    SELECT attname::text, format_type(base.oid, -1), attidentity = 'a', coalesce((
        SELECT concat(oprnamespace::regnamespace, '.', oprname) FROM pg_operator o, LATERAL (SELECT EXISTS (
            SELECT FROM pg_amop JOIN pg_opclass ON opcfamily = amopfamily JOIN pg_am am ON am.oid = opcmethod
            WHERE amopopr = o.oid AND opcdefault AND amname = 'btree' AND amopstrategy = 3)) i (is_indexed)
        WHERE (is_indexed OR oprname = '=') AND oprleft = base.oid AND oprright = base.oid
        ORDER BY NOT is_indexed, o.oid LIMIT 1), 'pg_catalog.='),
        base.oid <> atttypid,
        base.typcategory <> 'S' AND EXISTS (SELECT FROM pg_cast
            WHERE castsource = 'text'::regtype AND casttarget = base.oid AND castmethod = 'f'),
        base.typcategory = 'A'
    FROM pg_attribute, LATERAL (
        WITH RECURSIVE chain (oid) AS (
            VALUES (atttypid) UNION SELECT typbasetype FROM chain JOIN pg_type USING (oid))
        SELECT oid, typcategory FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd') base
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum";

pub struct TargetColumn {
    pub name: String,
    pub type_name: String,
    pub is_identity: bool,
    /// An operator, with its schema.
    equality: String,
    is_domain: bool,
    /// Whether a function casts `text` to it. That need not read all that the type prints: the one
    /// for `regclass` takes neither `-` nor a number.
    has_own_cast: bool,
    pub is_array: bool,
}

pub struct TargetTable<'a> {
    /// As SQL.
    pub name: String,
    pub columns: Vec<TargetColumn>,
    /// The source's, unless that is UTF-8.
    encoding: Option<&'a str>,
    pub is_distributed: bool,
}

impl TargetColumn {
    /// Whether `row` has `value` in it.
    pub fn equals(&self, row: &str, value: &str) -> String {
        // The operators of enums do not take a domain. The cast only relabels, so the index serves.
        let cast = if self.is_domain { format!("::{}", self.type_name) } else { String::new() };
        format!("{row}.{}{cast} OPERATOR({}) {value}", quote_ident(&self.name), self.equality)
    }
}

impl<'a> TargetTable<'a> {
    pub async fn read(
        session: &Session,
        table: &TableName,
        encoding: Option<&'a str>,
    ) -> Result<Self> {
        let rows = session.query(TARGET_COLUMNS, &[&table.sql()]).await?;
        let column = |row: &tokio_postgres::Row| TargetColumn {
            name: row.get(0),
            type_name: row.get(1),
            is_identity: row.get(2),
            equality: row.get(3),
            is_domain: row.get(4),
            has_own_cast: row.get(5),
            is_array: row.get(6),
        };
        Ok(Self {
            name: table.sql(),
            columns: rows.iter().map(column).collect(),
            encoding,
            is_distributed: false,
        })
    }

    pub fn find(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<&TargetColumn>> {
        let find = |name: &str| {
            self.columns.iter().find(|column| column.name == name).ok_or_else(|| {
                let message =
                    format!("the target table {} has no column {}", self.name, as_typed(name));
                SyncError::refused(SqlState::UNDEFINED_COLUMN, message, "A reload adds it.")
            })
        };
        names.into_iter().map(|name| find(name.as_ref())).collect()
    }

    /// The parameters as the rows `u (c0, c1, …)`, with a last text column `extra` if asked for.
    pub fn unnest(&self, count: usize, with_extra: bool) -> String {
        let element = if self.encoding.is_some() { "bytea" } else { "text" };
        let columns = (0..count).map(|at| (format!("${}::{element}[]", at + 1), format!("c{at}")));
        let extra = with_extra.then(|| (format!("${}::text[]", count + 1), "extra".to_owned()));
        // In FROM, `unnest` would first copy each array into a table.
        let list = columns.chain(extra).map(|(array, name)| format!("unnest({array}) AS {name}"));
        format!("(SELECT {}) u", list.collect::<Vec<_>>().join(", "))
    }

    /// As [`Self::unnest`], for the values of `columns`. Citus casts only in a query of its own, which
    /// it runs first, so for a distributed table the rows `u` have their types already.
    pub fn rows(&self, columns: &[&TargetColumn], with_extra: bool) -> String {
        let rows = self.unnest(columns.len(), with_extra);
        if !self.is_distributed {
            return rows;
        }
        let typed =
            columns.iter().zip(0..).map(|(it, at)| format!("{} AS c{at}", self.cast(it, at)));
        let list = Vec::from_iter(typed.chain(with_extra.then(|| "extra".to_owned()))).join(", ");
        format!("(SELECT {list} FROM {rows} OFFSET 0) u")
    }

    /// The values of `columns` in the arrays from `first` on.
    pub fn values(&self, columns: &[&TargetColumn], first: usize) -> Vec<String> {
        columns.iter().zip(first..).map(|(column, at)| self.value(column, at)).collect()
    }

    pub fn value(&self, column: &TargetColumn, at: usize) -> String {
        if self.is_distributed { format!("u.c{at}") } else { self.cast(column, at) }
    }

    fn cast(&self, column: &TargetColumn, at: usize) -> String {
        let text = match self.encoding {
            None => format!("u.c{at}"),
            Some(encoding) => format!("convert_from(u.c{at}, {})", quote_literal(encoding)),
        };
        // From another string type, the cast goes through the type's input function.
        let detour = if column.has_own_cast { "::bpchar" } else { "" };
        format!("{text}{detour}::{}", column.type_name)
    }

    /// Whether `column` of the row `r` has the value in array `at`.
    pub fn equals(&self, column: &TargetColumn, at: usize) -> String {
        column.equals("r", &self.value(column, at))
    }

    /// Whether the row `r` has the key in the first arrays.
    pub fn has_key(&self, key: &[&TargetColumn]) -> String {
        all(key.iter().enumerate().map(|(at, column)| self.equals(column, at)))
    }
}

pub fn all(conditions: impl Iterator<Item = String>) -> String {
    conditions.reduce(|a, b| format!("{a} AND {b}")).unwrap_or_else(|| "true".into())
}
