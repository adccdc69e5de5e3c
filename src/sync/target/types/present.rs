//! A type as the target has it.

use tokio_postgres::Error;

use super::record::Record;
use crate::pg::{TableName, quote_literal};
use crate::sync::model::{REPLACED, UserType};
use crate::sync::target::TYPE_MARK;
use crate::sync::target::ddl::{Ddl, renaming};

/// Begins the last line of a comment, which has the [`Record`] as JSON.
const RECORD: &str = "\nFreshgate's record: ";

pub struct Present {
    pub oid: u32,
    pub kind: String,
    /// A domain's base type or a range's subtype, with its collation.
    base: String,
    /// What else a range type brings, as SQL.
    multirange: Option<String>,
    constructors: Vec<String>,
    pub not_null: bool,
    /// An enum's labels or a composite's attributes, in their order.
    pub members: Vec<String>,
    /// The types of a composite's attributes.
    attributes: Vec<String>,
    /// Without the record.
    pub comment: String,
    pub record: Option<Record>,
    pub is_used: bool,
}

impl Present {
    pub async fn read(ddl: Ddl<'_>, name: &TableName) -> Result<Option<Self>, Error> {
        let statement = ddl.session.prepare_once(include_str!("present.sql")).await?;
        Ok(ddl.session.query_opt(&statement, &[&name.sql()]).await?.map(|row| {
            let comment: &str = row.get("comment");
            let (comment, record) = comment.rsplit_once(RECORD).unwrap_or((comment, ""));
            Self {
                oid: row.get("oid"),
                kind: row.get("kind"),
                base: row.get("base"),
                multirange: row.get("multirange"),
                constructors: row.get("constructors"),
                not_null: row.get("not_null"),
                members: row.get("members"),
                attributes: row.get("attributes"),
                comment: comment.to_owned(),
                record: serde_json::from_str(record).ok(),
                is_used: row.get("is_used"),
            }
        }))
    }

    pub fn is_ours(&self) -> bool {
        self.comment == TYPE_MARK
    }

    /// Whether it stores and sorts values as `wanted` does. It may have spare labels.
    pub fn fits(&self, wanted: &UserType) -> bool {
        let (base, names) = (&self.base, || wanted.parts().iter().map(|member| &member.name));
        self.kind.starts_with(wanted.kind)
            && match wanted.kind {
                'e' => self
                    .members
                    .iter()
                    .filter(|label| names().any(|name| name == *label))
                    .eq(names()),
                'c' => {
                    names().eq(&self.members)
                        && wanted.members.iter().map(|a| &a.body).eq(&self.attributes)
                }
                'r' => {
                    let options = format!(", {}, ", wanted.body);
                    base.split(", ").all(|option| options.contains(&format!(", {option}, ")))
                }
                _ => {
                    wanted.body == format!("{base} NOT NULL")
                        || wanted.body == *base && !self.not_null
                }
            }
    }

    /// Whether a type or collation in it was set aside, and so is no longer kept in step with the source.
    pub fn has_replaced_part(&self) -> bool {
        self.attributes.iter().chain([&self.base]).any(|part| part.contains(REPLACED))
    }

    /// Frees the type's name. The columns that have the type keep it until their tables are loaded.
    pub async fn set_aside(&self, ddl: Ddl<'_>, name: &TableName) -> Result<(), Error> {
        let aside = TableName::new(&name.schema, format!("{REPLACED}{}", self.oid));
        let rename = |function| format!("ALTER FUNCTION {function} RENAME TO {}", aside.name);
        let mut statements = Vec::from_iter(self.constructors.iter().map(rename));
        statements.extend(renaming("TYPE", name, &aside));
        statements.extend(self.multirange.iter().map(|multirange| {
            format!("ALTER TYPE {multirange} RENAME TO {}_multirange", aside.name)
        }));
        ddl.run_all(&statements).await
    }
}

/// The statement that stores `record` after the type's own `comment`.
pub fn commenting(name: &TableName, comment: &str, record: &Record) -> String {
    let text = format!("{comment}{RECORD}{}", serde_json::json!(record));
    format!("COMMENT ON TYPE {} IS {}", name.sql(), quote_literal(&text))
}
