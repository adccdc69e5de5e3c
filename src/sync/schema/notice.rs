//! What the source's event triggers say about a table. `source/triggers.sql` writes these.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Shape;
use crate::pg::TableName;

/// Notices of tables that may be new are addressed to this OID.
pub const ARRIVALS: u32 = 0;

#[derive(Debug, Deserialize)]
pub struct Notice {
    /// When the DDL ran, as a `timestamptz`.
    pub at: String,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Change {
    Altered {
        shape: Box<Shape>,
        membership: Option<u32>,
        /// By column name, what existing rows read in a column that was added with a default.
        fill: BTreeMap<String, String>,
    },
    /// Its rows are being rewritten; `Altered` follows. `by_cast` says that casts alone do it.
    Rewriting {
        by_cast: bool,
    },
    /// Some of its `types` were altered, or its schema was renamed. The rest of `shape` may be old.
    Surroundings {
        shape: Box<Shape>,
        types: Vec<u32>,
        moved: bool,
    },
    /// Whether another table is its partition or heir now.
    Kin {
        child: u32,
        is_child: bool,
        created: bool,
    },
    /// `named` is false if it only went with something else, such as its parent.
    Dropped {
        named: bool,
    },
    Unpublished,
    /// A table that is not published was created or altered.
    Arrival {
        oid: u32,
        name: TableName,
    },
    /// Something has changed that the trigger could not describe.
    #[serde(other)]
    Unknown,
}

impl Notice {
    /// Reads JSON in hexadecimal, which is the same in every encoding.
    pub fn decode(hex: &[u8]) -> Self {
        let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
        let json: Option<Vec<u8>> = hex.chunks(2).map(byte).collect();
        serde_json::from_slice(&json.unwrap_or_default()).unwrap_or_else(|error| {
            tracing::warn!(cause = ?error.to_string(), "a notice of DDL could not be read");
            Self { at: String::new(), change: Change::Unknown }
        })
    }
}

impl Shape {
    /// This shape after a [`Change::Surroundings`].
    pub fn in_surroundings(&self, told: Self, types: &[u32], moved: bool) -> Self {
        let mut shape = self.clone();
        if moved {
            shape.name.schema = told.name.schema;
        }
        for column in &mut shape.columns {
            if let Some(same) = told
                .columns
                .iter()
                .find(|other| other.number == column.number && other.has_type_of(column))
            {
                column.type_name.clone_from(&same.type_name);
            }
        }
        shape.types = told.types;
        shape.keep_types(self, |oid| !types.contains(&oid));
        shape
    }

    /// Puts back `earlier`'s version of the types that are `untouched`. A notice may show a type as
    /// it was before another transaction, which committed first, altered it.
    pub fn keep_types(&mut self, earlier: &Self, untouched: impl Fn(u32) -> bool) {
        for user_type in self.types.iter_mut().filter(|user_type| untouched(user_type.oid)) {
            if let Some(known) = earlier.types.iter().find(|known| known.oid == user_type.oid) {
                user_type.clone_from(known);
            }
        }
    }
}
