//! How a Citus target keeps a table.

use serde::{Deserialize, Serialize};

use super::{Index, Shape};
use crate::pg::as_typed;

/// A table without one is an ordinary table, on Citus that of the coordinator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distribution {
    /// In shards, by the hash of this column.
    By(String),
    /// Whole on each node.
    Reference,
    /// In one shard. Only a user makes such a table.
    Single,
}

impl Distribution {
    pub fn column(&self) -> Option<&String> {
        if let Self::By(column) = self { Some(column) } else { None }
    }

    /// The same under the name that its column has in a `later` shape.
    pub fn follow(&self, earlier: &Shape, later: &Shape) -> Self {
        self.column().map_or_else(|| self.clone(), |it| Self::By(later.name_after(earlier, it)))
    }

    /// Makes a plain index of each that would have to compare rows of several shards. The source has
    /// checked the rows.
    pub fn relax(&self, indexes: &mut [Index]) {
        let Some(column) = self.column() else { return };
        let is_within_shards =
            |it: &Index| it.unique && it.columns.as_ref().is_some_and(|all| all.contains(column));
        for index in indexes.iter_mut().filter(|index| !is_within_shards(index)) {
            index.relax();
        }
    }
}

impl std::fmt::Display for Distribution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::By(column) => write!(f, "distributed by {}", as_typed(column)),
            Self::Reference => f.write_str("a reference table"),
            Self::Single => f.write_str("kept in a single shard"),
        }
    }
}
