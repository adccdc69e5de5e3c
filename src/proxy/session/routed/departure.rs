//! A read that may run on a replica, taken out of the client's messages.

use std::sync::Arc;

use super::why::Why;
use crate::proxy::session::definition::Definition;
use crate::proxy::session::named::Name;
use crate::proxy::session::statement::{Assignment, Statement};
use crate::sql::{Acceleration, Kind, Period, Staleness, Syntax};

/// One Query, or one run of a prepared statement. Its messages stay undecided until it is settled.
pub struct Departure {
    /// All that the messages run.
    pub(super) statements: Vec<Arc<Statement>>,
    /// Those that have to be proven: the reads, and what an EXECUTE among them executes.
    pub reads: Vec<Arc<Statement>>,
    /// The SETs of registers that come before the read.
    pub(super) sets: Vec<Assignment>,
    pub period: Period,
    pub max_staleness: Staleness,
    pub acceleration: Acceleration,
    pub syntax: Syntax,
    /// What a replica would be sent, or what keeps the read here whatever it reads.
    pub script: Result<Script, Why>,
    /// How much of the client's stream it is.
    pub(super) bytes: usize,
    /// Whether it ends with a ReadyForQuery.
    pub(super) is_answered_by_ready: bool,
}

pub enum Script {
    Query {
        /// With blanks for the SETs of registers.
        text: Vec<u8>,
        /// What it executes.
        prepared: Option<(Name, Arc<Definition>)>,
    },
    Run {
        definition: Arc<Definition>,
        /// Whether the statement's Parse is among the messages.
        has_parse: bool,
        is_named: bool,
        /// The Bind's body, after the two names.
        values: Vec<u8>,
        describes: bool,
        row_limit: u32,
        closes_portal: bool,
    },
}

impl Script {
    /// The statement, if it was prepared earlier.
    pub fn prepared(&self) -> Option<&Definition> {
        match self {
            Self::Query { prepared, .. } => prepared.as_ref().map(|(_, definition)| &**definition),
            Self::Run { definition, has_parse, .. } => (!has_parse).then_some(definition),
        }
    }

    /// Those of its statement's parameters, as far as they are known.
    pub fn types(&self) -> &[u32] {
        match self {
            Self::Run { definition, .. } | Self::Query { prepared: Some((_, definition)), .. } => {
                definition.types()
            }
            Self::Query { .. } => &[],
        }
    }

    /// All of its SQL.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let (own, prepared) = match self {
            Self::Query { text, .. } => (&text[..], self.prepared()),
            Self::Run { definition, .. } => (&definition.text[..], None),
        };
        [own].into_iter().chain(prepared.map(Definition::query))
    }
}

/// How a read has ended on a replica. The client has all of its replies but ReadyForQuery.
pub struct Homecoming {
    pub has_parsed: bool,
    pub has_failed: bool,
    /// Whether the session's own backend times its idleness, and so has to hear of the read.
    pub is_timed: bool,
}

/// Why a statement stays, as far as its kind tells. `None` for a read.
pub(super) fn why_no_read(statement: &Statement) -> Option<Why> {
    let traits = statement.command.traits;
    match statement.command.kind {
        Kind::Data if traits.changes_rows || traits.copies_in => Some(Why::Write),
        Kind::Data | Kind::Execute { .. } if !traits.changes_catalog => None,
        _ => Some(Why::Command),
    }
}
