//! Parse, Bind, Describe and Execute. A statement is held before the first of them, because any may
//! take the snapshot; those that had arrived by then share that wait.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio_postgres::error::SqlState;

use super::admission::{Candidate, Passed};
use super::owed::{Definition, Owed, Reply};
use super::prepare::{self, Lookahead};
use super::statement::{Assignment, Command, Name, Reads, Source, Statement};
use super::{Outcome, Session, stand_in};
use crate::pg::Diagnostic;
use crate::pg::frame::{Fields, Header};
use crate::proxy::wire::{Bind, Parse};
use crate::sql::{self, Kind};

/// A Bind is passed on as it comes, once its two names are here.
const MAX_NAMES_BYTES: usize = 16 * 1024;

#[derive(Clone)]
pub struct Portal {
    statement: Arc<Statement>,
    /// The value bound for a statement that sets the register.
    assignment: Option<Assignment>,
    binary: bool,
    /// It was bound with the register at 0, and has not run yet.
    is_unchecked: bool,
    /// The number of its batch: it lasts no longer than the transaction then open.
    pub batch: u64,
}

impl Session {
    pub(super) fn parse(&mut self, header: Header) -> Option<()> {
        let is_doubtful = self.doubts_text(header)?;
        let Some(parse) = Parse::read(self.body(header)) else { return self.malformed(header) };
        let (name, source) =
            (Name::new(parse.name), Source { text: parse.text, syntax: self.syntax, is_doubtful });
        let (statement, rewritten) = match prepare::prepare(parse, source) {
            Ok((statement, rewritten)) => (Arc::new(statement), rewritten),
            Err(error) => return self.refuse(header, Outcome::refusing(0, error), None),
        };
        let outcome = self.admit_extended(header, &name, &statement, None)?;
        let owed =
            Owed { claim: claim(&outcome, &statement), ..Reply::Parse(name, statement).into() };
        match rewritten {
            Some(message) => self.replace(header, &message, owed),
            None => self.forward(header, owed),
        }
    }

    pub(super) fn bind(&mut self, header: Header) -> Option<()> {
        let Some((portal, name)) = Bind::names(self.body(header)) else {
            if self.body(header).len() > MAX_NAMES_BYTES
                || self.body(header).len() == header.body_bytes
            {
                return self.malformed(header);
            }
            return None;
        };
        let (portal, name) = (Name::new(portal), Name::new(name));
        let statement = self.statement_named(&name)?;
        if statement.command.calls_set_config() && header.body_bytes <= self.max_statement_bytes {
            self.buffer(header)?;
            let values = Bind::read(self.body(header)).map(|bind| bind.values).unwrap_or_default();
            if values.into_iter().flatten().any(sql::is_register_setting) {
                return self.refuse(header, Outcome::refusing(0, sql::set_config_refusal()), None);
            }
        }
        let (mut set, mut assignment, mut binary, mut rewritten) = (None, None, false, None);
        let has_stand_in = stand_in::of(&statement.command.kind).is_some();
        if has_stand_in || statement.leading_set.is_some() {
            self.buffer(header)?;
            let Some(bind) = Bind::read(self.body(header)) else { return self.malformed(header) };
            (set, assignment) = match prepare::bound_assignments(&statement, &bind) {
                Ok(both) => both,
                Err(error) => return self.refuse(header, Outcome::refusing(0, error), None),
            };
            binary = bind.wants_binary_result();
            // Binding any value would take a snapshot.
            if has_stand_in {
                bind.put_without_values(rewritten.insert(BytesMut::new()));
            }
        }
        let outcome = self.admit_extended(header, &name, &statement, set)?;
        let owed = Owed { claim: claim(&outcome, &statement), set, ..Reply::Bind.into() };
        let period = statement.hint.unwrap_or(self.state.register.value());
        let is_unchecked =
            period.is_zero() && set.is_none() && !matches!(statement.reads, Reads::Nothing);
        let batch = self.batch.number;
        self.portals.insert(portal, Portal { statement, assignment, binary, is_unchecked, batch });
        if set.is_some() {
            // Its next Bind may bring another value.
            self.admission.passed = None;
        }
        match rewritten {
            Some(message) => self.replace(header, &message, owed),
            None => self.forward(header, owed),
        }
    }

    pub(super) fn describe(&mut self, header: Header) -> Option<()> {
        let mut fields = Fields(self.body(header));
        let (Some(kind), Some(name)) = (fields.bytes(1), fields.text().map(Name::new)) else {
            return self.malformed(header);
        };
        let stood_in_for = |statement: &Arc<Statement>| {
            stand_in::of(&statement.command.kind).map(|_| Arc::clone(statement))
        };
        if kind != b"S" {
            let statement = self.portals.get(&name).and_then(|p| stood_in_for(&p.statement));
            return self.forward(header, Reply::Describe(statement).into());
        }
        let statement = self.statement_named(&name)?;
        let outcome = self.admit_extended(header, &name, &statement, None)?;
        // Describing takes a snapshot only if the statement has to be parsed again.
        let claim = outcome.claim(0, false).filter(|_| statement.command.traits.takes_snapshot);
        self.forward(header, Owed { claim, ..Reply::Describe(stood_in_for(&statement)).into() })
    }

    pub(super) fn execute(&mut self, header: Header) -> Option<()> {
        let name = Name::new(Fields(self.body(header)).text().unwrap_or_default());
        let Some(portal) = self.portals.get(&name).cloned() else {
            // A cursor, which has waited when it was declared.
            let command = Command::plain(Kind::Utility, false);
            return self.forward(header, Reply::Execute { command, binary: false }.into());
        };
        if portal.is_unchecked {
            if !self.is_covered(&portal.statement, true) && self.may_wait()? {
                let outcome = self.admit(&Candidate {
                    statements: std::slice::from_ref(&portal.statement),
                    leading_set: None,
                    runs: false,
                    is_last: false,
                    is_bound_unchecked: true,
                })?;
                if outcome.refusal.is_some() {
                    return self.refuse(header, outcome, None);
                }
            }
            self.portals.get_mut(&name)?.is_unchecked = false;
        }
        let mut command = portal.statement.command.clone();
        if let Some(Assignment { local, value }) = portal.assignment {
            command.kind = Kind::SetRegister { local, value: Ok(value) };
        }
        self.admission.passed.take_if(|passed| !Arc::ptr_eq(&passed.statement, &portal.statement));
        let claim = Outcome::default().claim(0, true).filter(|_| command.traits.takes_snapshot);
        let reply = Reply::Execute { command, binary: portal.binary };
        self.forward(header, Owed { claim, ..reply.into() })
    }

    fn malformed(&mut self, header: Header) -> Option<()> {
        let error = Diagnostic::new(SqlState::PROTOCOL_VIOLATION, "invalid message format");
        self.refuse(header, Outcome::refusing(0, error), None)
    }

    fn statement_named(&mut self, name: &Name) -> Option<Arc<Statement>> {
        match self.owed.definition(name) {
            Definition::Pending(statement) => return Some(Arc::clone(statement)),
            Definition::Undecided => self.drain()?,
            Definition::Unchanged => _ = self.may_wait()?,
        }
        Some(self.prepared.get(name).cloned().unwrap_or_else(|| Arc::new(Statement::unknown())))
    }

    fn is_covered(&self, statement: &Arc<Statement>, to_run: bool) -> bool {
        self.admission.passed.as_ref().is_some_and(|passed| {
            Arc::ptr_eq(&passed.statement, statement)
                && self.up.position() < passed.covers
                && (passed.has_run || !to_run)
        })
    }

    /// Gives `None` until the statement's wait is over, and if it has been refused. `bound_set` is
    /// its leading SET, if this message is the Bind.
    fn admit_extended(
        &mut self,
        header: Header,
        name: &Name,
        statement: &Arc<Statement>,
        bound_set: Option<Assignment>,
    ) -> Option<Outcome> {
        let brings_period = statement.hint.is_some() || statement.leading_set.is_some();
        if !statement.command.traits.takes_snapshot
            || self.is_covered(statement, header.tag == b'B')
            || !(self.may_wait()? || brings_period)
        {
            return Some(Outcome::default());
        }
        let ahead = Lookahead::scan(self.up.undecided(), name);
        let runs = header.tag == b'B' || ahead.bind.is_some();
        let set_ahead = || prepare::bound_assignments(statement, &Bind::read(ahead.bind?)?).ok()?.0;
        let set = bound_set.or_else(|| statement.leading_set.and_then(|_| set_ahead()));
        let outcome = self.admit(&Candidate {
            statements: std::slice::from_ref(statement),
            leading_set: set.or(statement.leading_set),
            runs,
            is_last: ahead.is_last,
            is_bound_unchecked: false,
        })?;
        if outcome.refusal.is_some() {
            self.refuse(header, outcome, set);
            return None;
        }
        let same = self.admission.passed.take().filter(|p| Arc::ptr_eq(&p.statement, statement));
        let spent = outcome.waited + same.map_or(Duration::ZERO, |passed| passed.spent);
        self.admission.passed = Some(Passed {
            statement: Arc::clone(statement),
            covers: self.admission.arrived,
            has_run: runs,
            spent: if runs { Duration::ZERO } else { spent },
        });
        Some(outcome)
    }
}

fn claim(outcome: &Outcome, statement: &Statement) -> Option<super::Claim> {
    let claim = outcome.claim(0, statement.takes_snapshot_early());
    claim.filter(|_| statement.command.traits.takes_snapshot)
}
