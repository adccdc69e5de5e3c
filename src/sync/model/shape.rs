//! A table's structure, as `shape.sql` reads it from either server.

use serde::{Deserialize, Serialize};

use super::{Index, Locale};
use crate::pg::{TableName, quote_list};

/// Begins the name of a type or collation that we have set aside on the target for another.
pub const REPLACED: &str = "freshgate_replaced_";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub oid: u32,
    pub name: TableName,
    /// The OID of its schema.
    pub namespace: u32,
    pub kind: Kind,
    pub logged: bool,
    /// `relreplident`: default, nothing, full or index.
    pub identity: char,
    /// `relfilenode`, which changes with every rewrite.
    pub file: u32,
    pub partition_by: Option<String>,
    pub parents: Vec<u32>,
    /// In the order of their OIDs.
    pub children: Vec<Child>,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// Each with its schema.
    pub extensions: Vec<TableName>,
    pub collations: Vec<Collation>,
    /// Each after those that it is built from.
    pub types: Vec<UserType>,
    /// Its database's. An earlier release and its event triggers do not tell it.
    #[serde(default)]
    pub locale: Option<Locale>,
    /// Whether it belongs to an extension, which creates and fills it.
    #[serde(default)]
    pub in_extension: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[serde(rename = "r")]
    Table,
    /// Has no rows of its own, and is never published.
    #[serde(rename = "p")]
    Partitioned,
    #[serde(other)]
    Other,
}

/// A partition, or with no bound, a table that inherits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Child {
    pub oid: u32,
    pub bound: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub number: i16,
    /// The transaction that last altered it.
    pub version: u32,
    pub name: String,
    /// As SQL, with its modifier.
    pub type_name: String,
    pub type_oid: u32,
    pub typmod: i32,
    /// As SQL, unless it is the type's own.
    pub collation: Option<String>,
    pub not_null: bool,
    pub inherited: bool,
    /// Whether it stays when its parents drop theirs.
    pub local: bool,
    /// The target computes such a column itself.
    pub generated: Option<String>,
    /// The OID of that expression, which outlasts a change in its spelling.
    pub formula: Option<u32>,
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collation {
    /// An earlier release and its event triggers do not tell it.
    #[serde(default)]
    pub oid: Option<u32>,
    pub name: TableName,
    pub options: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserType {
    pub oid: u32,
    pub name: TableName,
    /// `typtype`: enum, domain, composite or range.
    pub kind: char,
    /// A domain's base type, or a range's options.
    pub body: String,
    pub members: Vec<TypeMember>,
}

/// An enum's label, a composite's attribute or a domain's check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeMember {
    pub id: i64,
    pub name: String,
    pub body: String,
}

impl UserType {
    pub fn is_not_null(&self) -> bool {
        self.body.ends_with(" NOT NULL")
    }
}

impl Column {
    /// Whether both have the same place, name and kind of values.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.number, &self.name, self.generated.is_some())
            == (other.number, &other.name, other.generated.is_some())
            && self.has_type_of(other)
    }

    /// For a column of the target: whether its collation was set aside for another of that name.
    pub fn has_replaced_collation(&self) -> bool {
        self.collation.as_ref().is_some_and(|name| name.contains(REPLACED))
    }

    /// For columns of the same server. A type that was renamed is the same type.
    pub fn has_type_of(&self, other: &Self) -> bool {
        (self.type_oid, self.typmod, &self.collation)
            == (other.type_oid, other.typmod, &other.collation)
    }
}

impl Shape {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether it is an ordinary table without parents or children.
    pub fn stands_alone(&self) -> bool {
        self.kind == Kind::Table && self.parents.is_empty() && self.children.is_empty()
    }

    pub fn has_child(&self, oid: u32) -> bool {
        self.children.binary_search_by_key(&oid, |child| child.oid).is_ok()
    }

    /// What has become of a column of an `earlier` shape. A table made anew has only names to go by.
    pub fn successor(&self, earlier: &Self, column: &Column) -> Option<&Column> {
        if self.oid == earlier.oid {
            self.columns.iter().find(|later| later.number == column.number)
        } else {
            self.column(&column.name)
        }
    }

    /// What the column `name` of an `earlier` shape is called now. One that is gone keeps its name.
    pub fn name_after(&self, earlier: &Self, name: &str) -> String {
        let column = earlier.column(name).and_then(|old| self.successor(earlier, old));
        column.map_or(name, |column| &column.name).to_owned()
    }

    /// Whether a table that matched `earlier` may differ from this shape in more than its indexes.
    /// Expressions are not compared, so either may have been read without them.
    pub fn departs_from(&self, earlier: &Self) -> bool {
        let pairs = || self.columns.iter().zip(&earlier.columns);
        let children =
            |shape: &Self| shape.children.iter().map(|child| child.oid).collect::<Vec<_>>();
        // TRUNCATE and VACUUM FULL change only the file; SET STATISTICS and GRANT only the column.
        let rewritten = self.file != earlier.file && pairs().any(|(a, b)| a.version != b.version);
        let is_replaced = |now: &Collation| {
            earlier.collations.iter().any(|was| was.name == now.name && was.options != now.options)
        };
        rewritten
            || self.collations.iter().any(is_replaced)
            || (&self.name, &self.types, self.columns.len())
                != (&earlier.name, &earlier.types, earlier.columns.len())
            || pairs()
                .any(|(a, b)| !a.is_like(b) || (a.not_null, a.formula) != (b.not_null, b.formula))
            || children(self) != children(earlier)
    }

    /// The columns whose values are copied and streamed.
    pub fn carried(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().filter(|column| column.generated.is_none())
    }

    /// The types that `columns` are built from. They are found by name, so there may be some more.
    pub fn types_of<'a>(
        &'a self,
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> Vec<&'a UserType> {
        let mut sql = Vec::from_iter(columns.into_iter().map(|column| &column.type_name));
        let mut used = Vec::new();
        for user_type in self.types.iter().rev() {
            let name = user_type.name.name.replace('"', "\"\"");
            // A multirange has a name of its own, which its range's options tell.
            let is_named = |sql: &&String| {
                sql.contains(&name)
                    || user_type.kind == 'r' && user_type.body.contains(sql.trim_end_matches("[]"))
            };
            if sql.iter().any(is_named) {
                let parts = user_type.members.iter().map(|it| &it.body).chain([&user_type.body]);
                sql.extend(parts.filter(|part| !part.is_empty()));
                used.insert(0, user_type);
            }
        }
        used
    }

    /// The carried columns' names as SQL.
    pub fn carried_list(&self) -> String {
        quote_list(self.carried().map(|column| &column.name))
    }
}
