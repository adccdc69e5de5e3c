//! An index, and whether two are the same.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub oid: u32,
    pub name: String,
    pub primary: bool,
    pub unique: bool,
    pub immediate: bool,
    pub identity: bool,
    /// `None` if it has an expression or a predicate.
    pub columns: Option<Vec<String>>,
    /// Its definition from `USING` on.
    pub method: String,
    /// The definition of the constraint that it backs.
    pub constraint: Option<String>,
    /// That constraint's OID, which outlasts a REINDEX. An earlier release and its event triggers do not tell it.
    #[serde(default)]
    pub constraint_oid: Option<u32>,
}

/// What stays of an expression when a server reads it back. That nests AND otherwise, and moves casts
/// into arrays, as for `varchar IN (…)`.
pub fn outline(sql: &str) -> String {
    sql.replace("::text[]", "").replace("::text", "").replace(['(', ')'], "")
}

impl Index {
    /// Makes it an index that rejects no row.
    pub fn relax(&mut self) {
        (self.unique, self.primary, self.immediate, self.constraint) = (false, false, true, None);
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.unique, self.immediate, &self.method)
            == (other.unique, other.immediate, &other.method)
    }

    /// Whether `found`, on the target, is what creating this index gives.
    pub fn is_built_as(&self, found: &Self) -> bool {
        self.is_like(found)
            || (self.unique, self.immediate) == (found.unique, found.immediate)
                && [self, found].iter().all(|index| index.columns.is_none())
                && outline(&self.method) == outline(&found.method)
    }

    /// As [`Self::is_built_as`], also if its expressions are spelled otherwise since a type was altered.
    pub fn has_become(&self, found: &Self) -> bool {
        self.is_built_as(found)
            || (&self.name, self.unique, &self.columns, &found.columns)
                == (&found.name, found.unique, &None, &None)
    }

    pub fn finds(&self, key: &[String]) -> bool {
        let leading = self.columns.as_ref().and_then(|columns| columns.get(..key.len()));
        leading.is_some_and(|leading| leading.iter().all(|name| key.contains(name)))
    }
}
