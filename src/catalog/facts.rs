//! What we ask of a catalog, and what it answers.

use std::collections::HashSet;
use std::sync::Arc;

use super::search_path::BodyPath;
use crate::pg::TableName;
use crate::sql::{Access, Language, Name, Quirks};

pub type Oid = u32;

/// Objects from this OID on were made after initdb.
pub const FIRST_USER_OID: Oid = 16384;

/// A question that takes a few index look-ups, however large the catalog is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// The relations of this name: in its schema, or without one, in all up to a limit.
    RelationsNamed(Name),
    Relation(Oid),
    /// A relation's children, rules and policies.
    ReadEdges(Oid),
    /// A relation's triggers, foreign keys, defaults and checks.
    WriteEdges(Oid),
    /// The functions of this name, in all schemas.
    FunctionsNamed(String),
    Function(Oid),
    /// A function's body, unless it is compiled.
    Body(Oid),
    Hazards,
    /// Whatever can yield or take a value of this type.
    Carriers(Oid),
    // Only routing asks the rest.
    Columns(Oid),
    Type(Oid),
    TypeNamed(TableName),
    /// Those of the role that has this name.
    Rights(String),
    Server,
}

/// The answer to a [`Key`]. It fills the one field that the key asks for.
#[derive(Debug, Default)]
pub struct Fact {
    pub relations: Vec<Relation>,
    pub edges: Vec<Edge>,
    pub functions: Vec<Function>,
    pub body: Option<Box<Body>>,
    pub hazards: Vec<Hazard>,
    pub carriers: HashSet<Carrier>,
    /// Those of the trees behind [`Self::edges`], by the uses that bring them in.
    pub quirks: Vec<(Access, Quirks)>,
    pub columns: Vec<Column>,
    pub kind: Option<Box<Type>>,
    pub rights: Option<Box<Rights>>,
    pub server: Option<Box<Server>>,
}

impl Fact {
    /// Roughly the bytes that it takes.
    pub fn weight(&self) -> usize {
        let named = self.relations.len() + self.functions.len();
        let roles = self.rights.as_ref().map_or(0, |rights| rights.roles.len());
        let others = self.hazards.len()
            + self.carriers.len()
            + self.quirks.len()
            + self.columns.len()
            + roles;
        let edges = size_of::<Edge>() * self.edges.capacity();
        let body = self.body.as_ref().map_or(0, |body| {
            size_of::<Body>()
                + body.text.as_deref().map_or(0, str::len)
                + size_of_val(&*body.objects)
        });
        size_of::<Self>() + 256 * named + 128 * others + edges + body
    }
}

#[derive(Debug)]
pub struct Relation {
    pub oid: Oid,
    pub name: TableName,
    pub is_partitioned: bool,
    pub has_read_edges: bool,
    /// It is a foreign table, and its server may be the target itself.
    pub may_lead_back: bool,
    pub storage: Storage,
    pub owner: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Table,
    /// Plain or materialized.
    View,
    /// No replica has its rows as they are: it is unlogged, temporary, foreign or a sequence.
    Local,
}

#[derive(Debug)]
pub struct Column {
    pub number: i16,
    pub name: String,
    /// With its modifier and collation.
    pub type_name: String,
    pub holds_oids: bool,
}

#[derive(Debug)]
pub struct Type {
    pub oid: Oid,
    pub name: TableName,
    /// Its binary form may have other types' OIDs in it.
    pub embeds_oids: bool,
}

#[derive(Debug)]
pub struct Rights {
    pub is_superuser: bool,
    pub passes_policies: bool,
    /// Those whose rights it has, unless it is a superuser.
    pub roles: Vec<String>,
}

#[derive(Debug)]
pub struct Server {
    /// The major version, the encoding and the default collation.
    pub make: String,
    /// When it last read its configuration.
    pub configured_at: i64,
    /// Whether every role may read `pg_settings`.
    pub lists_settings: bool,
}

/// Says that some uses of a relation bring in another object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub when: Access,
    pub role: Role,
    pub to: Object,
}

/// How a relation at the far end of an edge is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// A partition or an inheritance child: as its parent is.
    Child,
    /// Under a view: read, and written as the view is.
    Base,
    Read,
    /// In a rule's action or a deferred trigger, or at the end of a cascade: in any way.
    Changed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    Relation(Oid),
    Function(Oid),
    /// A type that a value is converted to.
    Type(Oid),
}

#[derive(Debug)]
pub struct Function {
    pub oid: Oid,
    pub name: TableName,
    /// An aggregate always is, whatever its parts are.
    pub is_immutable: bool,
    pub extension: Option<String>,
    /// It can be called with one argument.
    pub takes_one: bool,
    /// That argument can be a table's row.
    pub takes_row: bool,
    /// What its default arguments and, for an aggregate, its steps call, and its extension's tables.
    pub parts: Vec<Object>,
    pub is_procedure: bool,
    /// It is written in C.
    pub is_compiled: bool,
    pub is_volatile: bool,
    /// Its owner, if it runs as that.
    pub definer: Option<String>,
    /// Who may call it, if it is built in or an extension's, and that has been changed.
    pub grants: Option<String>,
    /// Those of its default arguments and of its types.
    pub quirks: Quirks,
}

#[derive(Debug)]
pub struct Body {
    /// `None` if it is too long, or not UTF-8.
    pub text: Option<Arc<str>>,
    /// `None` if the text cannot be read with certainty.
    pub language: Option<Language>,
    /// What is in it, if PostgreSQL has stored it as a tree.
    pub objects: Vec<Object>,
    /// That tree changes rows.
    pub tree_writes: bool,
    pub tree_quirks: Quirks,
    pub path: BodyPath,
    /// What the function's own SET clauses set.
    pub setting_names: Vec<String>,
    /// The tree as SQL, if it calls `set_config`.
    pub tree_text: Vec<u8>,
}

/// A function that a statement can call without naming it, unless it is IMMUTABLE and written in C.
#[derive(Debug)]
pub struct Hazard {
    pub function: Oid,
    pub cause: Cause,
    pub is_immutable: bool,
    /// It cannot be called unless a value of this user-defined type is involved.
    pub needs_type: Option<Oid>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Cause {
    Operator(String),
    /// A cast that PostgreSQL applies unasked, or a member of an operator class.
    Implicit,
    /// An explicit cast, or a domain's check.
    Conversion,
}

/// A way for a value of some type to get into a statement.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Carrier {
    Object(Object),
    /// The name of a type or a function.
    Word(String),
    /// `is_common` says that a built-in operator has the same name.
    Operator {
        name: String,
        is_common: bool,
    },
}
