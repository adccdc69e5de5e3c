//! One object, as `listing.sql` or `accounts.sql` reads it from either server.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::sync::model::{ObjectKey, ObjectKind};

/// The OID of an object's catalog, and its own.
pub type Address = (u32, u32);

/// No role can have this name.
pub const PUBLIC: &str = "public";

#[derive(Clone, Debug, Deserialize)]
pub struct Object {
    pub key: ObjectKey,
    pub address: Address,
    /// Changes with its definition, and with the names of what that uses. Only for one server's objects.
    pub stamp: String,
    /// Each with the column, if one is used, and in words.
    #[serde(default)]
    pub(super) uses: Vec<(u32, u32, String, Option<String>)>,
    /// What has to exist before it. Of a table, that is only its columns.
    #[serde(skip)]
    pub needs: BTreeSet<ObjectKey>,
    /// Something else that it needs, such as a sequence.
    #[serde(skip)]
    pub lacks: Option<String>,
    /// The users' and extensions' functions and operators that it calls: whether each is an operator,
    /// its schema as SQL, and its name.
    #[serde(default)]
    pub bindings: BTreeSet<(bool, String, String)>,
    #[serde(default)]
    pub rights: Rights,
    /// Whether our role has its owner's privileges, or for a role, that role's.
    #[serde(default)]
    pub may_alter: bool,
    #[serde(flatten)]
    pub facts: Facts,
}

/// What can change without the object being made again.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
pub struct Rights {
    pub owner: Option<String>,
    pub grants: BTreeSet<Grant>,
    /// By column, and under the empty name for the object itself.
    pub comments: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub role: String,
    pub privilege: String,
    pub column: Option<String>,
    pub is_grantable: bool,
}

/// What only some kinds have.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// A relation's columns, a type's labels or attributes, or an extension's schema.
    pub members: Vec<String>,
    /// Whether its comment says that we made it for a table.
    pub is_marked: bool,
    /// A domain's constraints: NOT NULL, and the OIDs of its checks.
    pub is_not_null: bool,
    pub checks: Vec<i64>,
    pub code: Option<Code>,
    /// The names of the built-in functions and relations in a view's or a function's tree.
    pub builtins: Vec<String>,
    /// The OIDs of the tables that it is a partition of, or inherits from.
    pub parents: Vec<u32>,
    pub policies: BTreeSet<String>,
    pub policy_roles: Vec<String>,
    pub has_row_security: bool,
    pub forces_row_security: bool,
    /// On the source, this changes with each refresh of a materialized view, and with its indexes.
    pub contents: String,
    pub is_populated: bool,
    /// On the target, the source's `contents` when its rows were copied.
    pub copied_contents: Option<String>,
    pub power: Power,
    pub bypasses_row_security: bool,
    /// Its verifier, or `NULL`, as SQL. `None` if we may not read it.
    pub password: Option<String>,
    /// A membership without options of its own, or a setting that every user may change.
    pub is_plain: bool,
}

/// What a routine, an operator or a cast runs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Code {
    /// That of a routine's row in the catalog.
    pub xmin: Option<String>,
    pub is_immutable: bool,
    pub is_volatile: bool,
    pub language: String,
    /// Its text, unless it is stored as a tree.
    pub body: Option<String>,
    /// Whether its names mean the same under every caller's `search_path`.
    pub has_own_path: bool,
    /// Whether writing a table's rows may call it. For a cast, whether our own statements might.
    pub serves_tables: bool,
    /// This and the next are of its trees alone: a body that is stored as one, and default arguments.
    pub reads_tables: bool,
    pub calls: Vec<String>,
}

/// What a role can do beyond reading.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    #[default]
    Ordinary,
    /// It can manage roles, or replicate.
    Manager,
    Superuser,
}

impl Object {
    /// One that a server does not have, but should be taken to.
    pub fn implied(key: ObjectKey, stamp: &str, facts: Facts) -> Self {
        let (address, uses, needs, lacks, bindings, rights, may_alter) = Default::default();
        let stamp = stamp.to_owned();
        Self { key, address, stamp, uses, needs, lacks, bindings, rights, may_alter, facts }
    }

    pub fn kind(&self) -> ObjectKind {
        self.key.kind
    }

    pub fn oid(&self) -> u32 {
        self.address.1
    }

    /// Its stamp, in a form that is short and tells nothing of a password.
    pub fn digest(&self) -> String {
        let Facts { password, bypasses_row_security, .. } = &self.facts;
        let text = format!("{} {password:?} {bypasses_row_security}", self.stamp);
        BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
    }

    pub fn is_immutable(&self) -> bool {
        self.facts.code.as_ref().is_some_and(|code| code.is_immutable)
    }
}
