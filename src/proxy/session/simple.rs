//! Query and FunctionCall: the messages that end with a ReadyForQuery of their own.

use std::sync::Arc;

use tokio_postgres::error::SqlState;

use super::admission::Candidate;
use super::owed::{Owed, Reply};
use super::statement::{Assignment, Command, Name, Reads, Source, Statement};
use super::{Outcome, Session, stand_in};
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Fields, HEADER_BYTES, Header};
use crate::sql::{self, Kind, RegisterValue};

/// Each statement of a Query takes memory until it is answered.
const MAX_STATEMENTS: usize = 1_000_000;

impl Session {
    pub(super) fn query(&mut self, header: Header) -> Option<()> {
        let may_wait = self.may_wait()?;
        let is_doubtful = self.doubts_text(header)?;
        let source = self.query_source(header, is_doubtful);
        let mut statements = source.statements();
        let (first, second) = (statements.next(), statements.next());

        // The usual case, without an allocation.
        if let (Some(only), None) = (&first, &second)
            && !(may_wait && only.traits.takes_snapshot)
            && !concerns_register(only)
        {
            let claim = Outcome::default().claim(0, true).filter(|_| only.traits.takes_snapshot);
            let reply = Reply::Statement { command: Command::of(only, source), quiet: false };
            drop(statements);
            self.expect(Owed { claim, ..reply.into() });
            self.up.pass(header.frame_bytes());
            return self.end_query();
        }

        let all = first.into_iter().chain(second).chain(statements);
        let found: Vec<_> = all.take(MAX_STATEMENTS + 1).collect();
        if found.len() > MAX_STATEMENTS {
            let message = format!("a query may hold at most {MAX_STATEMENTS} statements");
            let error = Diagnostic::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message);
            return self.refuse(header, Outcome::refusing(0, error.with_hint("Split it.")), None);
        }
        let outcome = self.admit_query(header, &found, may_wait, is_doubtful)?;
        self.send_query(header, &found, outcome, is_doubtful)
    }

    fn query_source(&self, header: Header, is_doubtful: bool) -> Source<'_> {
        let text = Fields(self.body(header)).text().unwrap_or_default();
        Source { text, syntax: self.syntax, is_doubtful }
    }

    fn admit_query(
        &mut self,
        header: Header,
        found: &[sql::Statement],
        may_wait: bool,
        is_doubtful: bool,
    ) -> Option<Outcome> {
        let invalid = found.iter().enumerate().find_map(|(index, statement)| {
            Some((index, Box::new(stand_in::invalid_value(statement).or(unbound(statement))?)))
        });
        let reached = &found[..invalid.as_ref().map_or(found.len(), |(index, _)| *index)];
        let mut outcome = Outcome::default();
        if (may_wait || reached.iter().any(concerns_register))
            && reached.iter().any(|statement| statement.traits.takes_snapshot)
        {
            let source = self.query_source(header, is_doubtful);
            let unplanned = if self.admission.outcome.is_some() { &[] } else { reached };
            let statements = unplanned.iter().map(|found| Arc::new(Statement::of(found, source)));
            outcome = self.admit(&Candidate::whole(&statements.collect::<Vec<_>>()))?;
        }
        outcome.refusal = outcome.refusal.or(invalid);
        Some(outcome)
    }

    fn send_query(
        &mut self,
        header: Header,
        found: &[sql::Statement],
        mut outcome: Outcome,
        is_doubtful: bool,
    ) -> Option<()> {
        let source = self.query_source(header, is_doubtful);
        let (mut replies, mut edits) = (Vec::with_capacity(found.len()), Vec::new());
        let mut rows_follow = false;
        for (index, statement) in found.iter().enumerate().rev() {
            let claim = outcome.claim(index, true).filter(|_| statement.traits.takes_snapshot);
            let refusal = outcome.take_refusal(index);
            let range = statement.range.clone();
            edits.extend(match (stand_in::of(&statement.kind), &refusal) {
                (text, None) => text.map(|text| (range, text)),
                (Some(_), Some(_)) => Some((range, stand_in::REFUSAL)),
                // It stays behind the stand-in: if its syntax is wrong, nothing at all must run.
                (None, Some(_)) => Some((range.start..range.start, stand_in::REFUSAL)),
            });
            let quiet = rows_follow && matches!(statement.kind, Kind::SetRegister { .. });
            rows_follow = quiet || self.returns_rows(statement);
            let reply = Reply::Statement { command: Command::of(statement, source), quiet };
            replies.push(Owed { reply, claim, set: None, refusal });
        }
        if edits.is_empty() {
            self.up.pass(header.frame_bytes());
        } else {
            let text = source.rewrite(edits.into_iter().rev());
            self.up.discard(header.frame_bytes());
            frame::put(self.up.inject(), b'Q', &[&text, b"\0"]);
        }
        replies.into_iter().rev().for_each(|owed| self.expect(owed));
        self.end_query()
    }

    fn returns_rows(&self, statement: &sql::Statement) -> bool {
        let traits = statement.traits;
        match &statement.kind {
            Kind::Execute { name: Some(name) }
                if !traits.returns_rows && !traits.changes_catalog =>
            {
                let body = self.prepared.get(&Name::new(name));
                body.is_some_and(|body| body.command.traits.returns_rows)
            }
            _ => traits.returns_rows,
        }
    }

    pub(super) fn function_call(&mut self, header: Header) -> Option<()> {
        self.up.has(header.frame_bytes().min(HEADER_BYTES + 4)).then_some(())?;
        let mut outcome = Outcome::default();
        if self.may_wait()? {
            let oid = Fields(self.body(header)).u32().unwrap_or_default();
            let call = Statement::new(Command::plain(Kind::Data, true), Reads::Function(oid));
            outcome = self.admit(&Candidate { runs: false, ..Candidate::whole(&[call.into()]) })?;
        }
        if outcome.refusal.is_some() {
            return self.refuse(header, outcome, None);
        }
        self.up.pass(header.frame_bytes());
        let reply = Reply::Statement { command: Command::plain(Kind::Data, true), quiet: false };
        self.expect(Owed { claim: outcome.claim(0, true), ..reply.into() });
        self.end_query()
    }

    fn end_query(&mut self) -> Option<()> {
        self.admission.passed = None;
        self.end_batch(Reply::End);
        Some(())
    }
}

impl<'a> Candidate<'a> {
    fn whole(statements: &'a [Arc<Statement>]) -> Self {
        Self { statements, leading_set: None, runs: true, is_last: true, is_bound_unchecked: false }
    }
}

fn concerns_register(statement: &sql::Statement) -> bool {
    // A reset may bring back an initial value above 0.
    statement.hint.is_some()
        || stand_in::of(&statement.kind).is_some()
        || matches!(statement.kind, Kind::ResetAll | Kind::DiscardAll)
}

/// A Query has no parameters.
fn unbound(statement: &sql::Statement) -> Option<Diagnostic> {
    let RegisterValue::Parameter(number) = Assignment::of(&statement.kind)?.value else {
        return None;
    };
    Some(Diagnostic::new(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter ${number}")))
}
