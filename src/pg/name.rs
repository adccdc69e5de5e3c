//! Table names, and quoting that keeps users' text from becoming SQL.

use std::fmt;

use serde::{Deserialize, Serialize};

/// PostgreSQL cuts identifiers to this length.
pub const MAX_NAME_BYTES: usize = 63;

/// Members of this role of the target may use the console.
pub const ADMIN_ROLE: &str = "freshgate_admin";

/// A table's schema and name, as the catalog spells them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    /// The name for use in a statement.
    pub fn sql(&self) -> String {
        format!("{}.{}", quote_ident(&self.schema), quote_ident(&self.name))
    }
}

/// Shows the name as a user would type it: quoted only where case or characters demand.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", as_typed(&self.schema), as_typed(&self.name))
    }
}

/// An identifier as a user would type it, for messages.
pub fn as_typed(name: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if name.chars().all(plain) && name.starts_with(|c: char| !c.is_ascii_digit()) {
        name.to_owned()
    } else {
        quote_ident(name)
    }
}

pub fn quote_ident(name: &str) -> String {
    postgres_protocol::escape::escape_identifier(name)
}

/// Identifiers as SQL, with commas between them.
pub fn quote_list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    Vec::from_iter(names.into_iter().map(|name| quote_ident(name.as_ref()))).join(", ")
}

/// Quotes `text` so that it reads the same whatever `standard_conforming_strings` is.
pub fn quote_literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_quoted_for_sql_always_and_for_people_when_needed() {
        assert_eq!(TableName::new("public", "orders").to_string(), "public.orders");
        assert_eq!(TableName::new("public", "orders").sql(), r#""public"."orders""#);
        assert_eq!(TableName::new("Sales", "a\"b").to_string(), r#""Sales"."a""b""#);
        assert_eq!(TableName::new("s", "1st").to_string(), r#"s."1st""#);
    }
}
