//! What the source's event triggers say about a table. `source/triggers.sql` writes these.
//! Without the triggers, the engine makes up notices from what it observes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Observation, Shape, TypeMember, UserType};
use crate::pg::TableName;

/// The prefix of the logical message at which notices that were made up are queued.
pub const CUE_PREFIX: &str = "freshgate_cue";

#[derive(Debug, Deserialize)]
pub struct Notice {
    /// When the DDL ran, as a `timestamptz`. Empty if that is not known.
    pub at: String,
    #[serde(flatten)]
    pub change: DdlChange,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum DdlChange {
    Altered {
        shape: Box<Shape>,
        membership: Option<u32>,
        /// By column name, what existing rows read in a column that was added with a default.
        fill: BTreeMap<String, String>,
        /// Whether an index was created. Others that were built at the same time may not show.
        indexed: bool,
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
    /// Whether another table is its partition or inheritance child now.
    #[serde(rename = "kin")]
    Parenthood {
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
    /// Any DDL at all, which may have changed what `--schema full` follows. It is about no table.
    Objects,
    Observed {
        observation: Box<Observation>,
    },
    /// Something has changed that the trigger could not describe.
    #[serde(other)]
    Unknown,
}

impl Notice {
    /// `{"at":"","kind":""}`, which has its table loaded again.
    pub const UNKNOWN: &[u8] = b"7b226174223a22222c226b696e64223a22227d";

    /// What [`Self::decode`] reads as [`DdlChange::Observed`].
    pub fn observed(observation: &Observation) -> Vec<u8> {
        let json = serde_json::json!({ "at": "", "kind": "observed", "observation": observation });
        let digits =
            |byte: u8| [byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[usize::from(it)]);
        json.to_string().bytes().flat_map(digits).collect()
    }

    /// Reads JSON in hexadecimal, which is the same in every encoding.
    pub fn decode(hex: &[u8]) -> Self {
        let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
        let json: Option<Vec<u8>> = hex.chunks(2).map(byte).collect();
        serde_json::from_slice(&json.unwrap_or_default()).unwrap_or_else(|error| {
            tracing::warn!(cause = ?error.to_string(), "a notice of DDL could not be read");
            Self { at: String::new(), change: DdlChange::Unknown }
        })
    }
}

impl Shape {
    /// This shape after a [`DdlChange::Surroundings`].
    pub fn in_surroundings(&self, notice: Self, types: &[u32], moved: bool) -> Self {
        let mut shape = self.clone();
        if moved {
            shape.name.schema.clone_from(&notice.name.schema);
        }
        shape.spell_types_as(&notice);
        shape.types = notice.types;
        shape.keep_types(self, |oid| !types.contains(&oid));
        shape
    }

    /// This shape after a [`DdlChange::Altered`]. The table's lock does not keep others from altering
    /// its schema and types, or from indexing it too, so `notice` may be out of date in those.
    pub fn altered(&self, mut notice: Self, indexed: bool) -> Self {
        if notice.namespace == self.namespace {
            notice.name.schema.clone_from(&self.name.schema);
        }
        notice.locale = notice.locale.or_else(|| self.locale.clone());
        notice.keep_types(self, |_| true);
        notice.spell_types_as(self);
        if indexed {
            notice.indexes.extend_from_slice(&self.indexes);
            notice.indexes.sort_by_key(|index| index.oid);
            notice.indexes.dedup_by_key(|index| index.oid);
        }
        notice
    }

    /// Whether a stored value reads differently than under `earlier`: a label has another name, or a
    /// composite has other attributes.
    pub fn respells(&self, earlier: &Self) -> bool {
        let ids = |of: &UserType| Vec::from_iter(of.members.iter().map(|member| member.id));
        self.types.iter().any(|now| {
            let Some(was) = earlier.types.iter().find(|was| was.oid == now.oid) else {
                return false;
            };
            let stays = |label: &TypeMember| now.members.contains(label);
            now.kind == 'e' && !was.members.iter().all(stays)
                || now.kind == 'c' && ids(now) != ids(was)
        })
    }

    /// Whether its expressions may be spelled otherwise than under `earlier`, for a renamed type or label.
    pub fn rewords(&self, earlier: &Self) -> bool {
        let is_renamed = |now: &UserType| {
            earlier.types.iter().any(|was| was.oid == now.oid && was.name != now.name)
        };
        let has_expressions = self.columns.iter().any(|column| column.generated.is_some())
            || self.indexes.iter().any(|index| index.columns.is_none());
        has_expressions && (self.respells(earlier) || self.types.iter().any(is_renamed))
    }

    /// Takes the spelling of its expressions from the target table, as that was `before` and is
    /// `after` its types were altered.
    pub fn reword_as(&mut self, before: &Self, after: &Self) {
        for column in self.columns.iter_mut().filter(|column| column.generated.is_some()) {
            let found = after.column(&column.name).and_then(|found| found.generated.clone());
            column.generated = found.or(column.generated.take());
        }
        for index in self.indexes.iter_mut().filter(|index| index.columns.is_none()) {
            let built = before.indexes.iter().find(|found| index.has_become(found));
            if let Some(now) =
                built.and_then(|built| after.indexes.iter().find(|it| it.oid == built.oid))
            {
                index.method.clone_from(&now.method);
                index.constraint = index.constraint.take().and(now.constraint.clone());
            }
        }
    }

    fn spell_types_as(&mut self, other: &Self) {
        for column in &mut self.columns {
            if let Some(same) = other.columns.iter().find(|same| same.has_type_of(column)) {
                column.type_name.clone_from(&same.type_name);
            }
        }
    }

    /// Puts back `earlier`'s version of the types that are `untouched`. A notice may show a type as
    /// it was before another transaction, which committed first, altered it.
    fn keep_types(&mut self, earlier: &Self, untouched: impl Fn(u32) -> bool) {
        for user_type in self.types.iter_mut().filter(|user_type| untouched(user_type.oid)) {
            if let Some(known) = earlier.types.iter().find(|known| known.oid == user_type.oid) {
                user_type.clone_from(known);
            }
        }
    }
}
