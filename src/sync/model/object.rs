//! What `--schema full` follows besides rows: the names of those objects, and how each stands.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::freshness::{Fix, ObjectClass, TableState};
use crate::pg::{Lsn, TableName, as_typed, quote_ident};

/// SHOW OBJECTS has these names, and so do the stored records. Most are also SQL's own words.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ObjectKind {
    Role,
    Membership,
    /// Who may connect to it.
    Database,
    Setting,
    Schema,
    Extension,
    Collation,
    Type,
    #[serde(rename = "text search dictionary")]
    #[strum(serialize = "text search dictionary")]
    Dictionary,
    #[serde(rename = "text search configuration")]
    #[strum(serialize = "text search configuration")]
    Configuration,
    Function,
    Procedure,
    Aggregate,
    Operator,
    Cast,
    /// Its owner, grants, row security and comments.
    Table,
    /// Only for listings: it is made and dropped as a part of its table.
    Policy,
    View,
    #[serde(rename = "materialized view")]
    #[strum(serialize = "materialized view")]
    MaterializedView,
}

impl ObjectKind {
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Function | Self::Procedure | Self::Aggregate)
    }

    pub fn is_relation(self) -> bool {
        matches!(self, Self::Table | Self::View | Self::MaterializedView)
    }

    /// How a read names one. It reaches the others only through these.
    pub fn class(self) -> Option<ObjectClass> {
        match self {
            _ if self.is_relation() => Some(ObjectClass::Relation),
            _ if self.is_routine() => Some(ObjectClass::Function),
            Self::Operator => Some(ObjectClass::Operator),
            _ => None,
        }
    }
}

/// Names an object on both servers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    pub kind: ObjectKind,
    /// Its schema is empty if it lies in none.
    pub name: TableName,
    /// What tells it from its namesakes: the types of its arguments as SQL, a membership's member, a
    /// setting's role or a policy's name.
    pub detail: String,
}

impl ObjectKey {
    /// The key of an object that lies in no schema, and has no namesakes.
    pub fn global(kind: ObjectKind, name: &str) -> Self {
        Self { kind, name: TableName::new("", name), detail: String::new() }
    }

    /// Its kind and name, as ALTER, DROP and COMMENT take them.
    pub fn sql(&self) -> String {
        let (Self { kind, name, detail }, word) = (self, self.kind.to_string().to_uppercase());
        let name = match kind {
            ObjectKind::Cast => String::new(),
            ObjectKind::Operator => format!("{}.{}", quote_ident(&name.schema), name.name),
            _ if name.schema.is_empty() => quote_ident(&name.name),
            _ => name.sql(),
        };
        format!("{word} {name}{detail}")
    }

    /// For a message: "the view public.v".
    pub fn described(&self) -> String {
        format!("the {} {self}", self.kind)
    }
}

/// Its name, as a user would type it.
impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, detail } = self;
        match kind {
            ObjectKind::Database => write!(f, "CONNECT"),
            ObjectKind::Cast => write!(f, "{detail}"),
            ObjectKind::Operator => write!(f, "{}.{}{detail}", as_typed(&name.schema), name.name),
            ObjectKind::Membership => write!(f, "{} in {}", as_typed(detail), as_typed(&name.name)),
            ObjectKind::Policy => write!(f, "{} on {name}", as_typed(detail)),
            ObjectKind::Setting if detail.is_empty() => write!(f, "{}", name.name),
            ObjectKind::Setting => write!(f, "{} for {}", name.name, as_typed(detail)),
            _ if name.schema.is_empty() => write!(f, "{}", as_typed(&name.name)),
            _ => write!(f, "{name}{detail}"),
        }
    }
}

/// Whether the target has an object as the source does.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Active,
    /// Not yet, for this cause. Reads of it wait.
    Waiting(String),
    /// A materialized view that lacks the source's last refresh. It has those below this position.
    Filling(Lsn),
    /// Reads of it fail.
    Failed {
        cause: String,
        remedy: String,
        fix: Option<Fix>,
    },
}

impl Standing {
    pub fn failed(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Failed { cause: cause.into(), remedy: remedy.into(), fix: None }
    }

    /// A failure that one command mends.
    pub fn mendable(cause: String, fix: Fix) -> Self {
        let remedy = format!("On the console, run: {} {}", fix.action(), fix.subject());
        Self::Failed { cause, remedy, fix: Some(fix) }
    }

    /// The state that users see.
    pub fn state(&self) -> TableState {
        match self {
            Self::Active => TableState::Active,
            Self::Waiting(_) | Self::Filling(_) => TableState::Loading,
            Self::Failed { .. } => TableState::Error,
        }
    }

    pub fn error(&self) -> Option<&str> {
        if let Self::Failed { cause, .. } = self { Some(cause) } else { None }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }
}

/// A row of SHOW OBJECTS.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectStatus {
    pub key: ObjectKey,
    /// The name by which reads reach it on the target.
    pub target: TableName,
    /// Whether the target has no version of it, and gets none before the next pass.
    pub is_absent: bool,
    pub standing: Standing,
}
