//! The set-based statements that write one table. Each takes an array for each column.
//!
//! Rows are found by a subquery for their `ctid`, one at a time through the key's index. A join
//! would be planned for the table's size when the statement was prepared, and turn quadratic as an
//! empty table fills.

use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;

use crate::pg::{Session, as_typed, quote_ident, quote_literal};
use crate::sync::error::SyncError;
use crate::sync::schema::Definition;

/// Each column with its type, less any modifier or domain: an explicit cast to `varchar(n)` would cut
/// a value silently, where the assignment raises an error. Then the schema of the type's equality.
const TARGET_COLUMNS: &str = "
    SELECT attname::text, format_type(base.oid, -1), attidentity = 'a', coalesce((
        SELECT oprnamespace::regnamespace::text FROM pg_operator
        WHERE oprname = '=' AND oprleft = base.oid AND oprright = base.oid ORDER BY oid LIMIT 1), 'pg_catalog')
    FROM pg_attribute, LATERAL (
        WITH RECURSIVE chain (oid) AS (
            VALUES (atttypid) UNION SELECT typbasetype FROM chain JOIN pg_type USING (oid))
        SELECT oid FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd') base
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum";

pub struct Statements {
    /// Takes the carried columns.
    pub insert: Statement,
    /// Takes the key's columns; or without a strict key, the carried columns and a count.
    pub delete: Statement,
    /// Takes the key's columns, the carried columns, and a mask of those that are unchanged.
    pub update: Statement,
    pub delete_all: Statement,
}

struct TargetColumn {
    name: String,
    type_name: String,
    is_identity: bool,
    equality_schema: String,
}

struct Builder<'a> {
    table: String,
    carried: Vec<&'a TargetColumn>,
    key: Vec<&'a TargetColumn>,
    /// The user's own columns.
    others: Vec<&'a TargetColumn>,
    encoding: Option<&'a str>,
}

impl Statements {
    /// `encoding` is the source's, unless that is UTF-8. With `careful`, an update deletes all its
    /// rows before it inserts any, so that unique values can move between them.
    pub async fn prepare(
        session: &Session,
        definition: &Definition,
        encoding: Option<&str>,
        careful: bool,
    ) -> Result<Self, SyncError> {
        let table = &definition.target;
        let rows = session.query(TARGET_COLUMNS, &[&table.sql()]).await?;
        let column = |row: &tokio_postgres::Row| TargetColumn {
            name: row.get(0),
            type_name: row.get(1),
            is_identity: row.get(2),
            equality_schema: row.get(3),
        };
        let columns: Vec<_> = rows.iter().map(column).collect();
        let find = |name: &String| {
            columns.iter().find(|column| column.name == *name).ok_or_else(|| {
                let message = format!("the target table has no column {}", as_typed(name));
                SyncError::refused(SqlState::UNDEFINED_COLUMN, message, "A reload adds it.")
            })
        };
        let builder = Builder {
            table: table.sql(),
            carried: definition
                .shape
                .carried()
                .map(|column| find(&column.name))
                .collect::<Result<_, _>>()?,
            key: definition.key.columns.iter().map(find).collect::<Result<_, _>>()?,
            others: columns
                .iter()
                .filter(|column| definition.shape.column(&column.name).is_none())
                .collect(),
            encoding,
        };
        // No UPDATE may set a GENERATED ALWAYS identity.
        let careful = careful || builder.carried.iter().any(|column| column.is_identity);
        let insert = builder.insert();
        let delete =
            if definition.key.strict { builder.delete() } else { builder.delete_from_bag() };
        let update = if !definition.key.strict {
            String::new()
        } else if careful {
            builder.replace()
        } else {
            builder.update()
        };
        let delete_all = format!("DELETE FROM ONLY {}", builder.table);
        let (insert, delete, update, delete_all) = tokio::try_join!(
            biased;
            session.prepare(&insert),
            session.prepare(&delete),
            session.prepare(&update),
            session.prepare(&delete_all),
        )?;
        Ok(Self { insert, delete, update, delete_all })
    }
}

impl Builder<'_> {
    fn insert(&self) -> String {
        let (into, values) = (self.insert_into(&[]), self.values(0).join(", "));
        format!("{into} SELECT {values} FROM {}", self.unnest(self.carried.len(), false))
    }

    fn delete(&self) -> String {
        let (table, rows) = (&self.table, self.unnest(self.key.len(), false));
        format!(
            "DELETE FROM ONLY {table} WHERE ctid = ANY (ARRAY(SELECT {} FROM {rows}))",
            self.locate()
        )
    }

    fn delete_from_bag(&self) -> String {
        let has_key = self.key.iter().map(|column| {
            let at =
                self.carried.iter().position(|other| other.name == column.name).unwrap_or_default();
            format!(
                "({} OR r.{} IS NULL AND u.c{at} IS NULL)",
                self.equals(column, at),
                quote_ident(&column.name)
            )
        });
        // As text, a `char(n)` loses its padding, which is longer in a widened column.
        let unpadded =
            |column: &TargetColumn| if column.type_name == "bpchar" { "::text" } else { "" };
        let stored = self
            .carried
            .iter()
            .map(|column| format!("r.{}{}", quote_ident(&column.name), unpadded(column)));
        let values =
            self.carried.iter().zip(self.values(0)).map(|(column, value)| value + unpadded(column));
        format!(
            "DELETE FROM ONLY {table} WHERE ctid = ANY (ARRAY(SELECT m.ctid FROM {rows}, LATERAL (
                SELECT r.ctid FROM ONLY {table} r
                WHERE {has_key} AND ROW({stored})::text = ROW({values})::text COLLATE \"C\"
                LIMIT u.extra::int8) m))",
            table = self.table,
            rows = self.unnest(self.carried.len(), true),
            has_key = all(has_key),
            stored = stored.collect::<Vec<_>>().join(", "),
            values = values.collect::<Vec<_>>().join(", "),
        )
    }

    fn update(&self) -> String {
        let assignments = self.carried.iter().zip(self.updated_values());
        let assignments =
            assignments.map(|(column, value)| format!("{} = {value}", quote_ident(&column.name)));
        let assignments = assignments.collect::<Vec<_>>().join(", ");
        format!("UPDATE ONLY {} t SET {assignments} FROM {}", self.table, self.rows_to_update())
    }

    fn replace(&self) -> String {
        let others = self.others.iter().map(|column| format!("t.{}", quote_ident(&column.name)));
        let values = self.updated_values().into_iter().chain(others).collect::<Vec<_>>().join(", ");
        // The count makes the DELETE run to its end before the first row is inserted.
        format!(
            "WITH gone AS (DELETE FROM ONLY {} t USING {} RETURNING {values})
            {} SELECT * FROM gone WHERE (SELECT count(*) FROM gone) > 0",
            self.table,
            self.rows_to_update(),
            self.insert_into(&self.others),
        )
    }

    fn insert_into(&self, more: &[&TargetColumn]) -> String {
        let names = self.carried.iter().chain(more).map(|column| quote_ident(&column.name));
        format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE",
            self.table,
            names.collect::<Vec<_>>().join(", ")
        )
    }

    fn rows_to_update(&self) -> String {
        format!(
            "{} WHERE t.ctid = {}",
            self.unnest(self.key.len() + self.carried.len(), true),
            self.locate()
        )
    }

    fn updated_values(&self) -> Vec<String> {
        let values = self.carried.iter().zip(self.values(self.key.len())).zip(1..);
        let value = |((column, value), place): ((&&TargetColumn, String), usize)| {
            let name = quote_ident(&column.name);
            format!("CASE WHEN substr(u.extra, {place}, 1) = 'u' THEN t.{name} ELSE {value} END")
        };
        values.map(value).collect()
    }

    /// The `ctid` of the row whose key is in the first arrays.
    fn locate(&self) -> String {
        let tests = self.key.iter().enumerate().map(|(at, column)| self.equals(column, at));
        format!("(SELECT r.ctid FROM ONLY {} r WHERE {})", self.table, all(tests))
    }

    fn equals(&self, column: &TargetColumn, at: usize) -> String {
        let (name, schema) = (quote_ident(&column.name), &column.equality_schema);
        format!("r.{name} OPERATOR({schema}.=) {}", self.value(column, at))
    }

    fn values(&self, first: usize) -> Vec<String> {
        self.carried.iter().zip(first..).map(|(column, at)| self.value(column, at)).collect()
    }

    fn value(&self, column: &TargetColumn, at: usize) -> String {
        match self.encoding {
            None => format!("u.c{at}::{}", column.type_name),
            Some(encoding) => {
                format!("convert_from(u.c{at}, {})::{}", quote_literal(encoding), column.type_name)
            }
        }
    }

    /// The parameters as the rows `u (c0, c1, …)`, with a last text column `extra` if asked for.
    fn unnest(&self, count: usize, with_extra: bool) -> String {
        let element = if self.encoding.is_some() { "bytea" } else { "text" };
        let columns = (0..count).map(|at| (format!("${}::{element}[]", at + 1), format!("c{at}")));
        let extra = with_extra.then(|| (format!("${}::text[]", count + 1), "extra".to_owned()));
        let (arrays, names): (Vec<_>, Vec<_>) = columns.chain(extra).unzip();
        format!("unnest({}) u ({})", arrays.join(", "), names.join(", "))
    }
}

fn all(conditions: impl Iterator<Item = String>) -> String {
    conditions.reduce(|a, b| format!("{a} AND {b}")).unwrap_or_else(|| "true".into())
}
