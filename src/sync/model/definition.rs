//! How one table is synchronized.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Column, Condition, Distribution, Filter, History, Key, Shape, SyncError, Visibility,
    target_name, widening,
};
use crate::pg::{Diagnostic, Lsn, TableName};

/// A synchronized table. This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The source table, as of the position that the target table has.
    pub shape: Shape,
    /// The cluster and database in which the shape's OIDs mean something.
    pub database: String,
    pub key: Key,
    /// The columns that the operator gave as the key.
    pub declared_key: Option<Vec<String>>,
    /// The source's name when the table was added, which `--tables` may still use.
    pub added_as: TableName,
    pub target: TableName,
    /// Whether the operator chose the target's name. If not, it changes with the source's.
    pub target_is_chosen: bool,
    /// Whether the target has rows that were never copied, which only an operator may have replaced.
    pub keeps_rows: bool,
    pub history: Option<History>,
    /// Whether it is copied whole in each cycle, and not published.
    pub full_refresh: bool,
    /// Set if character columns are wider on the target.
    pub widening_factor: Option<f64>,
    /// The OID of the table's entry in the publication. Another one means that changes were missed.
    pub membership: Option<u32>,
    /// The transactions that its last load brought, beyond those below the load's position.
    #[serde(default)]
    pub loaded: Option<Arc<Visibility>>,
    /// Where one of its types last came to spell values differently. What a transaction that was
    /// open there wrote is streamed in the old spelling.
    #[serde(default)]
    pub respelled_at: Lsn,
    /// Whether it has come to use a type that has not been compared with the source's yet.
    #[serde(default)]
    pub has_unchecked_types: bool,
    /// Its partitions or inheritance children that could not be added.
    #[serde(default)]
    pub skipped_children: Vec<u32>,
    /// What the target gets of [`Self::shape`].
    #[serde(default, skip_serializing_if = "Filter::is_empty")]
    pub filter: Filter,
    /// How a Citus target keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distribution: Option<Distribution>,
}

impl Definition {
    /// A table that is added without options.
    pub fn new(shape: Shape, database: String, key: Key, target: TableName) -> Self {
        Self {
            added_as: shape.name.clone(),
            shape,
            database,
            key,
            declared_key: None,
            target,
            target_is_chosen: false,
            keeps_rows: false,
            history: None,
            full_refresh: false,
            widening_factor: None,
            membership: None,
            loaded: None,
            respelled_at: Lsn::ZERO,
            has_unchecked_types: false,
            skipped_children: Vec::new(),
            filter: Filter::default(),
            distribution: None,
        }
    }

    /// If not, `target` is the history table.
    pub fn has_mirror(&self) -> bool {
        self.history.as_ref().is_none_or(|history| history.mirror)
    }

    /// Whether it has a column list or a condition.
    pub fn is_filtered(&self) -> bool {
        !self.filter.is_empty()
    }

    /// The source's columns that the target has.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.shape.columns.iter().filter(|column| self.filter.keeps(&column.name))
    }

    /// Those of them whose values are copied and streamed.
    pub fn carried(&self) -> impl Iterator<Item = &Column> {
        self.columns().filter(|column| column.generated.is_none())
    }

    /// Whether the target needs one of the shape's types for this table.
    pub fn needs_type(&self, name: &TableName) -> bool {
        !self.is_filtered() || self.shape.types_of(self.columns()).iter().any(|it| it.name == *name)
    }

    /// Whether both tables leave the same out of the columns and rows that they may share.
    pub fn is_filtered_like(&self, other: &Self) -> bool {
        let shared = self.shape.columns.iter().filter(|it| other.shape.column(&it.name).is_some());
        self.filter.agrees_with(&other.filter, shared)
    }

    /// An error of work that has read the source's rows, with nothing of those that are left out.
    pub fn censor(&self, error: SyncError) -> SyncError {
        if self.filter.condition.is_some() { Condition::without_values(error) } else { error }
    }

    /// The source's shape with the columns, widths and indexes that the target gets.
    pub fn target_shape(&self) -> Shape {
        let mut shape = self.shape.clone();
        self.filter.project(&mut shape);
        self.widening_factor.inspect(|factor| widening::widen(&mut shape, *factor));
        self.distribution.iter().for_each(|it| it.relax(&mut shape.indexes));
        shape
    }

    /// The target's name once the source table has a later shape.
    pub fn target_for(&self, later: &Shape, location: &str) -> Result<TableName, Diagnostic> {
        let follows = !self.target_is_chosen && later.name != self.shape.name;
        if follows { target_name(&later.name, location) } else { Ok(self.target.clone()) }
    }

    /// The same for a load. It skips the renames, so it also ends a spare name that it had meanwhile.
    pub fn target_to_load(&self, now: &Shape, location: &str) -> Result<TableName, Diagnostic> {
        match !self.target_is_chosen && self.target.name != self.shape.name.name {
            true => target_name(&now.name, location),
            false => self.target_for(now, location),
        }
    }

    /// [`Self::respelled_at`] once the source table has a later shape, as of `position`.
    pub fn respelled_in(&self, later: &Shape, position: Lsn) -> Lsn {
        if later.respells(&self.shape) { position } else { self.respelled_at }
    }

    pub fn distribution_column(&self) -> Option<&String> {
        self.distribution.as_ref()?.column()
    }

    /// The declared key under the names that its columns have in a later shape.
    pub fn declared_key_in(&self, later: &Shape) -> Option<Vec<String>> {
        let renamed = |name: &String| later.name_after(&self.shape, name);
        Some(self.declared_key.as_ref()?.iter().map(renamed).collect())
    }
}
