//! Table patterns and column lists, under SQL's rules for case and quoting.

use std::fmt;
use std::iter::Peekable;
use std::str::{Chars, FromStr};

use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::{Diagnostic, MAX_NAME_BYTES, TableName, as_typed};

/// `schema.table`, where an unquoted `*` stands for any characters. A lone name is in `public`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TablePattern {
    schema: Glob,
    name: Glob,
}

impl TablePattern {
    /// Parses patterns that are separated by commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Diagnostic> {
        let invalid = |why: &str| {
            Diagnostic::new(SqlState::INVALID_NAME, format!("invalid table name {text:?}: {why}"))
                .with_hint(r#"Write names like public.orders, sales.* or "Sales"."Order Lines", with commas between them."#)
        };
        let items = parse_items(text).map_err(invalid)?;
        let pattern = |parts: Vec<Glob>| match parts.as_slice() {
            [name] => Ok(Self { schema: Glob(vec!["public".into()]), name: name.clone() }),
            [schema, name] => Ok(Self { schema: schema.clone(), name: name.clone() }),
            _ => Err(invalid("it has more parts than a schema and a table")),
        };
        items.into_iter().map(pattern).collect()
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.schema.matches(&table.schema) && self.name.matches(&table.name)
    }

    /// The one table that the pattern names outright, if it has no `*`.
    pub fn exact(&self) -> Option<TableName> {
        Some(TableName::new(self.schema.exact()?, self.name.exact()?))
    }
}

impl FromStr for TablePattern {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let [pattern] = Self::parse_list(text)?.try_into().map_err(|_| {
            Diagnostic::new(
                SqlState::INVALID_NAME,
                format!("expected one table name, not {text:?}"),
            )
        })?;
        Ok(pattern)
    }
}

impl TryFrom<String> for TablePattern {
    type Error = Diagnostic;

    fn try_from(text: String) -> Result<Self, Diagnostic> {
        text.parse()
    }
}

impl From<TablePattern> for String {
    fn from(pattern: TablePattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// Tables in the order of their names, so that a list of 10,000 names is not 10,000 scans.
pub struct NameIndex<'a, T>(Vec<(&'a TableName, T)>);

impl<'a, T> NameIndex<'a, T> {
    pub fn new(tables: impl Iterator<Item = (&'a TableName, T)>) -> Self {
        let mut tables: Vec<_> = tables.collect();
        tables.sort_by_key(|(name, _)| *name);
        Self(tables)
    }

    pub fn matching(&self, pattern: &TablePattern) -> impl Iterator<Item = &(&'a TableName, T)> {
        let range = pattern.exact().map_or(0..self.0.len(), |exact| {
            let start = self.0.partition_point(|(name, _)| **name < exact);
            start..self.0.partition_point(|(name, _)| **name <= exact)
        });
        self.0[range].iter().filter(|(name, _)| pattern.matches(name))
    }
}

/// Parses `a, "B"` into column names.
pub fn parse_column_list(text: &str) -> Result<Vec<String>, Diagnostic> {
    let invalid = |why: &str| {
        Diagnostic::new(SqlState::INVALID_NAME, format!("invalid column list {text:?}: {why}"))
            .with_hint(r#"Write column names with commas between them, like region, "OrderNo"."#)
    };
    let column = |parts: Vec<Glob>| match parts.as_slice() {
        [Glob(pieces)] if pieces.len() == 1 => Ok(pieces[0].clone()),
        _ => Err(invalid("a column name has no . or *")),
    };
    parse_items(text).map_err(invalid)?.into_iter().map(column).collect()
}

/// The literal pieces of a name, with a `*` between each two.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Glob(Vec<String>);

impl Glob {
    fn exact(&self) -> Option<&str> {
        (self.0.len() == 1).then(|| self.0[0].as_str())
    }

    fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = self.0.as_slice() else {
            return self.exact() == Some(text);
        };
        let rest = text.strip_prefix(first.as_str()).and_then(|rest| {
            middle.iter().try_fold(rest, |rest, piece| Some(rest.split_once(piece.as_str())?.1))
        });
        rest.is_some_and(|rest| rest.ends_with(last.as_str()))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |piece: &String| match piece.as_str() {
            "" => String::new(),
            piece => as_typed(piece),
        };
        f.write_str(&self.0.iter().map(typed).collect::<Vec<_>>().join("*"))
    }
}

/// Splits at commas, then at dots. Empty items, as after a trailing comma, are dropped.
fn parse_items(text: &str) -> Result<Vec<Vec<Glob>>, &'static str> {
    let mut chars = text.chars().peekable();
    let mut items = Vec::new();
    loop {
        while chars.next_if(|c| c.is_whitespace() || *c == ',').is_some() {}
        if chars.peek().is_none() {
            return if items.is_empty() { Err("it is empty") } else { Ok(items) };
        }
        let mut parts = vec![parse_glob(&mut chars)?];
        while chars.next_if_eq(&'.').is_some() {
            parts.push(parse_glob(&mut chars)?);
        }
        if chars.peek().is_some_and(|c| *c != ',') {
            return Err("a name with spaces or punctuation needs double quotes");
        }
        items.push(parts);
    }
}

fn parse_glob(chars: &mut Peekable<Chars<'_>>) -> Result<Glob, &'static str> {
    let skip_space = |chars: &mut Peekable<Chars<'_>>| {
        while chars.next_if(|c| c.is_whitespace()).is_some() {}
    };
    let unquoted = |c: &char| {
        c.is_ascii_alphanumeric() || "_$*\"".contains(*c) || !(c.is_ascii() || c.is_whitespace())
    };
    let (mut pieces, mut piece) = (Vec::new(), String::new());
    skip_space(chars);
    while let Some(c) = chars.next_if(unquoted) {
        match c {
            '*' => pieces.push(std::mem::take(&mut piece)),
            '"' => loop {
                match chars.next().ok_or("a double quote is not closed")? {
                    '"' if chars.next_if_eq(&'"').is_none() => break,
                    c => piece.push(c),
                }
            },
            c => piece.push(c.to_ascii_lowercase()),
        }
    }
    skip_space(chars);
    if pieces.is_empty() && piece.is_empty() {
        return Err("a part of a name is missing");
    }
    while piece.len() > MAX_NAME_BYTES {
        piece.pop();
    }
    pieces.push(piece);
    Ok(Glob(pieces))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, schema: &str, name: &str) -> bool {
        let pattern: TablePattern = pattern.parse().unwrap();
        assert_eq!(pattern.to_string().parse::<TablePattern>().unwrap(), pattern);
        pattern.matches(&TableName::new(schema, name))
    }

    #[test]
    fn case_and_quoting_are_as_in_sql() {
        assert!(matches("Sales.Orders", "sales", "orders"));
        assert!(!matches("Sales.Orders", "Sales", "Orders"));
        assert!(matches(r#" "Sales" . "a"",.b" "#, "Sales", "a\",.b"));
        assert!(matches("ÄB", "public", "Äb"));
    }

    #[test]
    fn only_an_unquoted_star_is_a_wildcard() {
        assert!(matches("*.*", "s", "t"));
        assert!(matches("s.a*b*b", "s", "abb"));
        assert!(!matches("s.ab*b", "s", "ab"));
        assert!(!matches(r#"s."*""#, "s", "t"));
    }

    #[test]
    fn malformed_lists_say_why() {
        assert_eq!(TablePattern::parse_list("a.b, c.*,").unwrap().len(), 2);
        for (text, why) in
            [("a.b.c", "more parts"), ("a b", "quotes"), ("a.", "missing"), ("\"a", "closed")]
        {
            assert!(TablePattern::parse_list(text).unwrap_err().message.contains(why), "{text}");
        }
        assert_eq!(parse_column_list(r#"A, "B""#).unwrap(), ["a", "B"]);
        assert!(parse_column_list("a.*").is_err());
    }
}
