//! Whether a statement is a pure read that gives the same answer on a physical copy of the database.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Oid, Storage};
use super::verdict::Stamp;
use crate::pg::TableName;
use crate::sql::Quirks;

/// Why it is not, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objection {
    NoTable,
    SystemColumn,
    Catalog,
    LocalTable,
    /// From here on, it may also change its session or its transaction.
    Function,
    Unproven,
    RowLock,
    Write,
}

/// All that a statement reaches.
#[derive(Debug, Default)]
pub struct Proof {
    pub objection: Option<Objection>,
    /// Those of all the trees and bodies, and of the statement without its literals.
    pub quirks: Quirks,
    /// The statement itself calls `current_setting`, so its literals matter.
    pub names_settings: bool,
    /// Every name that a temporary object could take.
    pub words: BTreeSet<String>,
    /// When the server last read its configuration, unless its roles may not list their settings.
    pub configured_at: Option<i64>,
    /// Those of users.
    pub(super) relations: BTreeMap<TableName, (Oid, Storage)>,
    pub(super) functions: BTreeMap<TableName, BTreeSet<Oid>>,
    /// The roles whose rights count for relations and SECURITY DEFINER functions, by their names.
    pub(super) owners: BTreeSet<(TableName, String)>,
    /// Who may call those built-in functions, and those of extensions, that have grants of their own.
    pub(super) grants: BTreeSet<(TableName, String)>,
    pub(super) operators: BTreeSet<String>,
    pub(super) stamp: Option<Stamp>,
}

impl Proof {
    pub fn unproven() -> Self {
        Self { objection: Some(Objection::Unproven), ..Self::default() }
    }

    pub fn reads_users_table(&self) -> bool {
        !self.relations.is_empty()
    }

    /// Whether running it leaves the session and its transaction as they are.
    pub fn is_harmless(&self) -> bool {
        self.objection < Some(Objection::Function)
    }

    pub(super) fn object(&mut self, objection: Objection) {
        self.objection = self.objection.max(Some(objection));
    }

    /// Roughly the bytes that it takes.
    pub(super) fn size(&self) -> usize {
        let names = self.words.len() + self.operators.len() + self.quirks.settings.len();
        1536 + 96 * names
            + 256
                * (self.relations.len()
                    + self.functions.len()
                    + self.owners.len()
                    + self.grants.len())
    }
}
