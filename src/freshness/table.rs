//! What the gate knows of a synchronized table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Fix;
use crate::pg::{Lsn, TableName};

/// A synchronized table's id. It survives renames and restarts, and is never used again.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct TableId(pub i32);

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
pub enum TableState {
    /// Being copied. Reads wait.
    Loading,
    Active,
    /// Not kept in step, by the operator's choice. Reads ignore it.
    Disabled,
    /// Cannot be kept in step until it is reloaded. Reads fail.
    Error,
}

/// A table as the gate is told of it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct TableEntry {
    /// The name on the source, which console commands take.
    pub source: TableName,
    /// The name on the target, which reads use.
    pub target: TableName,
    /// The table's OID on the target, so that it is still known if a user renames it there.
    pub target_oid: u32,
    /// Its history table on the target, which advances with it.
    pub history: Option<TableName>,
    pub state: TableState,
    /// Whether it is in Error because the source has dropped it. It then fails only the reads that
    /// name it.
    #[serde(default)]
    pub is_dropped: bool,
    /// Set if this is no table, but stands for the children that the target lacks of that table.
    /// It has that table's names, and counts as dropped.
    pub missing_from: Option<TableId>,
    /// Set if this is no table, but an object of the source's schema that the target does not have as
    /// the source does. One that cannot be made counts as dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectClass>,
    /// Whether the target has no version of that object, so that no statement can reach it unseen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_absent: bool,
    /// Whether it is kept as the source has it: whole, continuously, on one server, and with no rows of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_verbatim: bool,
    /// Whether its rows are on other servers, of which a transaction's snapshot says nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_distributed: bool,
    pub pace: Pace,
    /// The table's set, if that set is stopped.
    pub stopped_set: Option<String>,
    /// Why the table is in Error, or what keeps it from advancing.
    pub cause: Option<String>,
    /// What to do if it is stopped or in Error, where that is no console command.
    pub remedy: Option<String>,
    /// What would let it advance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
}

/// The kinds of names by which a read reaches an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum ObjectClass {
    Relation,
    Function,
    Operator,
    /// Stands for all objects that have no entry of their own, and is never behind the capture position.
    All,
}

/// What makes a table advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Pace {
    Continuous,
    /// A waiting read does, through [`super::Feed::demands`].
    OnDemand,
    /// Nothing that a read could cause takes it past this position.
    Until(Lsn),
}

impl TableEntry {
    /// A table that has one name on both servers, and is kept in step continuously.
    pub fn new(name: TableName, target_oid: u32, state: TableState) -> Self {
        Self {
            source: name.clone(),
            target: name,
            target_oid,
            history: None,
            state,
            is_dropped: false,
            missing_from: None,
            object: None,
            is_absent: false,
            is_verbatim: false,
            is_distributed: false,
            pace: Pace::Continuous,
            stopped_set: None,
            cause: None,
            remedy: None,
            fix: None,
        }
    }

    /// Whether it is a synchronized table, and no stand-in for something else.
    pub(super) fn is_table(&self) -> bool {
        self.missing_from.is_none() && self.object.is_none()
    }

    /// Whether it cannot advance without an operator.
    pub fn is_stuck(&self) -> bool {
        self.state == TableState::Error && !self.is_dropped || self.stopped_set.is_some()
    }

    /// How a message begins that is about it.
    pub(super) fn subject(&self) -> String {
        match self.object {
            None => format!("Table {}", self.target),
            Some(ObjectClass::All) => "The source's views and functions".into(),
            Some(class) => format!("{class:?} {}", self.target),
        }
    }

    /// The names by which reads reach it.
    pub(super) fn names(&self) -> impl Iterator<Item = &TableName> {
        let history = self.history.as_ref().filter(|name| **name != self.target);
        [&self.target].into_iter().chain(history).filter(|_| self.is_table())
    }
}

/// A table's oldest commit that is not yet applied. It caps the table's watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    pub position: Lsn,
    /// When the source made that commit.
    pub since: Instant,
}

/// How far a table has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// `Lsn::ZERO` while the table is loading or the watermarks are withdrawn.
    pub watermark: Lsn,
    /// The age of the oldest commit that the table may lack.
    pub lag: Duration,
}

/// The synchronized tables that a statement may read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Tables(Arc<[TableId]>),
    All,
}

/// Changes that are waiting for a lock on the target.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Stall {
    /// The tables that cannot advance past a position until the lock is granted.
    pub tables: BTreeMap<TableId, Lsn>,
    /// The backends in the way, directly or through others.
    pub blockers: Vec<i32>,
}
