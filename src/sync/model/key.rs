//! Which columns find a row, and the replica identity that makes the source send them.

use serde::{Deserialize, Serialize};

use super::{Index, Kind, Shape};
use crate::pg::{Diagnostic, as_typed, quote_ident};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Key {
    /// Empty for a partitioned table.
    pub columns: Vec<String>,
    /// Whether the source keeps the key unique and not null after every single change. If it does
    /// not, as with a deferrable or a declared key, rows are told apart by all their values.
    pub strict: bool,
}

/// A replica identity that a table has yet to be given.
#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Default,
    Index(String),
    Full,
}

impl Identity {
    /// What a table has yet to be given, so that the source sends its old rows whole.
    pub fn full(shape: &Shape) -> Result<Option<Self>, Diagnostic> {
        if shape.columns.iter().any(|column| column.is_virtual) {
            let why = "it needs REPLICA IDENTITY FULL, which PostgreSQL cannot publish with a virtual column";
            return Err(Diagnostic::unready(
                why,
                "Make the column STORED, or use an immediate key, no history, no where and origin = 'any'.",
            ));
        }
        Ok((shape.identity != 'f').then_some(Self::Full))
    }

    /// As in `relreplident`.
    pub fn letter(&self) -> char {
        match self {
            Self::Default => 'd',
            Self::Index(_) => 'i',
            Self::Full => 'f',
        }
    }

    pub fn statement(&self, shape: &Shape) -> String {
        let identity = match self {
            Self::Default => "DEFAULT".to_owned(),
            Self::Index(name) => format!("USING INDEX {}", quote_ident(name)),
            Self::Full => "FULL".to_owned(),
        };
        format!("ALTER TABLE {} REPLICA IDENTITY {identity}", shape.name.sql())
    }
}

impl Key {
    /// For a table that has lost its key: those of its columns that are left, to look rows up by.
    pub fn remnant(&self, earlier: &Shape, later: &Shape) -> Self {
        let left =
            self.columns.iter().filter_map(|name| later.successor(earlier, earlier.column(name)?));
        Self { columns: left.map(|column| column.name.clone()).collect(), strict: false }
    }

    /// Picks the key. An identity that works is never narrowed: other subscribers may rely on it.
    pub fn choose(
        shape: &Shape,
        declared: Option<&[String]>,
    ) -> Result<(Self, Option<Identity>), Diagnostic> {
        if shape.kind == Kind::Partitioned {
            return Ok((Self::default(), None));
        }
        let is_carried = |name: &String| shape.carried().any(|column| column.name == *name);
        if let Some(name) = declared.into_iter().flatten().find(|name| !is_carried(name)) {
            let why = format!("it has no ordinary column {} for its key", as_typed(name));
            return Err(Diagnostic::unready(why, "Name columns that exist and are not generated."));
        }
        let usable = |index: &&Index| {
            let columns = index.columns.as_deref().unwrap_or_default();
            let not_null = |name: &String| shape.column(name).is_some_and(|column| column.not_null);
            let as_declared = declared.is_none_or(|declared| {
                declared.len() == columns.len()
                    && declared.iter().all(|name| columns.contains(name))
            });
            index.unique
                && as_declared
                && !columns.is_empty()
                && columns.iter().all(|name| not_null(name) && is_carried(name))
        };
        let in_use = |index: &Index| match shape.identity {
            'd' => index.primary && index.immediate,
            'i' => index.identity,
            _ => false,
        };
        let candidates = shape.indexes.iter().filter(usable);
        let best =
            candidates.min_by_key(|index| (!in_use(index), !index.immediate, !index.primary));
        let key = match (best, declared) {
            (Some(index), _) => {
                Self { columns: index.columns.clone().unwrap_or_default(), strict: index.immediate }
            }
            (None, Some(declared)) => Self { columns: declared.to_vec(), strict: false },
            (None, None) => return Err(keyless(shape)),
        };
        let has_none = shape.identity != 'f' && !shape.indexes.iter().any(in_use);
        let identity = match best.filter(|index| index.immediate) {
            Some(index) if in_use(index) => None,
            Some(index) if has_none && index.primary => Some(Identity::Default),
            // Only as a last resort: the index's columns could no longer lose NOT NULL, and UPDATEs
            // would fail while it is dropped concurrently.
            Some(index) if has_none && shape.columns.iter().any(|column| column.is_virtual) => {
                Some(Identity::Index(index.name.clone()))
            }
            _ => Identity::full(shape)?,
        };
        Ok((key, identity))
    }
}

/// Why no index of the table will do as its key.
fn keyless(shape: &Shape) -> Diagnostic {
    let generated_in = |index: &Index| {
        let columns = index.columns.iter().flatten().filter_map(|name| shape.column(name));
        let generated = columns.clone().find(|column| column.generated.is_some())?;
        let is_key = index.unique && columns.clone().all(|column| column.not_null);
        let kind = if index.primary { "primary key" } else { "unique index" };
        is_key.then(|| (kind, as_typed(&generated.name)))
    };
    let (why, first_remedy) = match shape.indexes.iter().find_map(generated_in) {
        Some((kind, column)) => (
            format!("its {kind} has the generated column {column}, whose values are not copied"),
            "Add a unique index on NOT NULL columns that are not generated",
        ),
        None => (
            "it has no primary key, and no unique index on NOT NULL columns".into(),
            "Add one on the source",
        ),
    };
    let hint = format!(
        "{first_remedy}, or name the columns that are unique: ADD TABLE … WITH (key = 'a, b'). Or copy it whole in each cycle: WITH (refresh = 'full')."
    );
    Diagnostic::unready(why, hint)
}
