//! Query and FunctionCall: the messages that end with a ReadyForQuery of their own.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BytesMut;
use tokio_postgres::error::SqlState;

use super::client::Client;
use super::familiar;
use super::hold::Outcome;
use super::named::Name;
use super::owed::{Owed, Reply};
use super::plan::Candidate;
use super::pooled::Demand;
use super::request::Request;
use super::stand_in;
use super::state::FirstSnapshot;
use super::statement::{Assignment, Command, Reads, SqlText, Statement, is_about_register};
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Fields, HEADER_BYTES};
use crate::sql::{self, Kind, RegisterValue, Registers};

/// Each statement of a Query takes memory until it is answered.
const MAX_STATEMENTS: usize = 1_000_000;
/// More statements than this are counted before they are listed.
const FEW_STATEMENTS: usize = 64;
/// What a statement takes in the list and as a reply, each in a vector that may be half empty.
const LISTED_BYTES: usize = 2 * size_of::<sql::Statement>() + 3 * size_of::<Owed>();
/// About what the plan and the progress of its wait add.
const WAIT_BYTES: usize = 768;

pub fn query(request: &mut Request) -> Option<()> {
    request.buffer()?;
    let may_wait = request.may_wait()?;
    request.learn_executed()?;
    let is_doubtful = request.doubts_text()?;
    request.connect_unless_it_waits()?;
    // A pool needs the shape of every statement, so it may as well begin with that.
    if request.pooled.is_some()
        && !may_wait
        && let Some(statement) = familiar::select(text_of(request, is_doubtful))
    {
        request.foresee(|_| Demand::of_select(&statement));
        return send_alone(request, statement.command.clone());
    }
    let foresee = |request: &mut Request, found: &[sql::Statement]| {
        request.foresee(|it| Demand::of_query(text_of(it, is_doubtful), found, it.client));
    };
    let sql = text_of(request, is_doubtful);
    let mut statements = sql.statements();
    let (first, second) = (statements.next(), statements.next());

    // The usual case, without an allocation.
    if let (Some(only), None) = (&first, &second)
        && !(may_wait && only.traits.takes_snapshot)
        && !concerns_register(only, request.client)
        && !matches!(only.kind, Kind::Prepare { .. })
    {
        let command = Command::of(only, sql);
        drop(statements);
        foresee(request, std::slice::from_ref(only));
        return send_alone(request, command);
    }

    let few = statements.by_ref().take(FEW_STATEMENTS);
    let mut found: Vec<_> = first.into_iter().chain(second).chain(few).collect();
    let cost = match statements.next() {
        None => Cost::of(found.iter(), request.client),
        Some(_) => Cost::of(sql.statements().take(MAX_STATEMENTS + 1), request.client),
    };
    drop(statements);
    let is_listed = cost.statements == found.len();
    cost.pay(request, may_wait)?;
    if !is_listed {
        found = text_of(request, is_doubtful).statements().collect();
    }
    foresee(request, &found);
    let sql = text_of(request, is_doubtful);
    let invalid = first_invalid(&found, request.client);
    let reached = &found[..invalid.as_ref().map_or(found.len(), |(index, _)| *index)];
    let mut outcome = Outcome::default();
    if (may_wait || reached.iter().any(|it| concerns_register(it, request.client)))
        && reached.iter().any(|statement| statement.traits.takes_snapshot)
    {
        let unplanned = if request.hold.is_released() { &[] } else { reached };
        let statements = &Vec::from_iter(unplanned.iter().map(|it| Statement::of(it, sql).into()));
        let candidate = Candidate { statements, runs: true, is_last: true, ..Candidate::default() };
        outcome = request.wait_for(&candidate)?;
    }
    outcome.refusal = outcome.refusal.or(invalid);
    if !outcome.refuses_all() {
        request.equip()?;
    }
    let sql = text_of(request, is_doubtful);
    let (rewritten, replies) = with_stand_ins(sql, &found, outcome, request.client);
    send(request, rewritten, replies.into_iter().rev())
}

pub fn function_call(request: &mut Request) -> Option<()> {
    request.up.has(request.header.frame_bytes().min(HEADER_BYTES + 4)).then_some(())?;
    let (command, mut outcome) = (Command::plain(Kind::Data, true), Outcome::default());
    let oid = Fields(request.body()).u32().unwrap_or_default();
    let statement = || Arc::new(Statement::new(command.clone(), Reads::Function(oid)));
    request.foresee(|request| {
        let mut demand = Demand::of_execution(None, true, request.client);
        demand.bind(&statement(), |_| None);
        demand
    });
    if request.may_wait()? {
        let statements = &[statement()];
        let candidate = Candidate { statements, is_last: true, ..Candidate::default() };
        outcome = request.wait_for(&candidate)?;
    }
    if outcome.refusal.is_some() {
        return request.refuse(outcome, None);
    }
    request.equip()?;
    let reply = Reply::Statement { command, quiet: false };
    send(request, None, [Owed { first_snapshot: outcome.first_snapshot(0, true), ..reply.into() }])
}

/// What deciding on a Query takes, added up before any of it is taken.
#[derive(Default)]
struct Cost {
    statements: usize,
    prepared_bytes: usize,
    /// Only if the statements are planned, after which they may be rewritten.
    planned_bytes: usize,
    concerns_register: bool,
}

impl Cost {
    fn of(statements: impl Iterator<Item = impl Borrow<sql::Statement>>, client: &Client) -> Self {
        let mut cost = Self::default();
        for statement in statements {
            let statement = statement.borrow();
            let bytes = Statement::bytes_for(statement.range.len());
            cost.statements += 1;
            cost.planned_bytes += bytes + WAIT_BYTES;
            cost.concerns_register |= concerns_register(statement, client);
            if matches!(statement.kind, Kind::Prepare { .. }) {
                cost.prepared_bytes += bytes;
            }
        }
        cost
    }

    /// Gives `None` if the Query is refused.
    fn pay(self, request: &mut Request, may_wait: bool) -> Option<()> {
        if self.statements > MAX_STATEMENTS {
            let message = format!("a query may hold at most {MAX_STATEMENTS} statements");
            let error = Diagnostic::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message);
            return request.fail(error.with_hint("Split it."));
        }
        let mut bytes = self.statements * LISTED_BYTES + self.prepared_bytes;
        if may_wait || self.concerns_register {
            bytes += self.planned_bytes + 2 * request.header.body_bytes;
        }
        request.afford(bytes, self.prepared_bytes > 0)
    }
}

pub fn text_of<'a>(request: &'a Request, is_doubtful: bool) -> SqlText<'a> {
    request.sql(Fields(request.body()).text().unwrap_or_default(), is_doubtful)
}

/// The Query to send instead, if it needs stand-ins, and its statements' replies from last to first.
fn with_stand_ins(
    sql: SqlText,
    found: &[sql::Statement],
    mut outcome: Outcome,
    client: &Client,
) -> (Option<BytesMut>, Vec<Owed>) {
    let (mut replies, mut edits) = (Vec::with_capacity(found.len()), Vec::new());
    let (mut rows_come_next, mut rewritten) = (false, None);
    for (index, statement) in found.iter().enumerate().rev() {
        let first_snapshot =
            outcome.first_snapshot(index, true).filter(|_| statement.traits.takes_snapshot);
        let refusal = outcome.take_refusal(index);
        let range = statement.range.clone();
        edits.extend(match (stand_in::of(&statement.kind), &refusal) {
            (text, None) => text.map(|text| (range, text)),
            (Some(_), Some(_)) => Some((range, stand_in::REFUSAL)),
            // It stays behind the stand-in: if its syntax is wrong, nothing at all must run.
            (None, Some(_)) => Some((range.start..range.start, stand_in::REFUSAL)),
        });
        let quiet = rows_come_next && matches!(statement.kind, Kind::SetRegister { .. });
        rows_come_next = quiet || returns_rows(statement, client);
        let reply = Reply::Statement { command: Command::of(statement, sql), quiet };
        replies.push(Owed { reply, first_snapshot, set: None, refusal });
    }
    if !edits.is_empty() {
        let text = sql.rewrite(edits.into_iter().rev());
        frame::put(rewritten.insert(BytesMut::new()), b'Q', &[&text, b"\0"]);
    }
    (rewritten, replies)
}

/// Passes on a Query of one statement that does not wait.
fn send_alone(request: &mut Request, command: Command) -> Option<()> {
    request.equip()?;
    let first_snapshot = command.traits.takes_snapshot.then_some(FirstSnapshot::UNCHECKED);
    let reply = Reply::Statement { command, quiet: false };
    send(request, None, [Owed { first_snapshot, ..reply.into() }])
}

fn send(
    request: &mut Request,
    rewritten: Option<BytesMut>,
    replies: impl IntoIterator<Item = Owed>,
) -> Option<()> {
    replies.into_iter().for_each(|owed| request.backend.expect(owed));
    request.hold.forget_wait(None);
    let is_query = request.header.tag == b'Q';
    request.forward(rewritten, Reply::End { is_query }.into())
}

/// The first statement that must not run, whatever a wait would find.
fn first_invalid(found: &[sql::Statement], client: &Client) -> Option<(usize, Box<Diagnostic>)> {
    let mut prepared_here = BTreeSet::new();
    found.iter().enumerate().find_map(|(index, statement)| {
        let unfit = match &statement.kind {
            Kind::Prepare { name, .. } => {
                prepared_here.insert(name);
                None
            }
            Kind::Execute { name: Some(name) } if prepared_here.contains(name) => None,
            _ => executed_by(statement, client).and_then(|body| body.refusal_of_execute()),
        };
        let error = stand_in::invalid_value(statement).or(unbound(statement)).or(unfit)?;
        Some((index, Box::new(error)))
    })
}

/// What `statement` runs, if it is an EXECUTE of something that an earlier message has prepared.
fn executed_by<'a>(statement: &sql::Statement, client: &'a Client) -> Option<&'a Arc<Statement>> {
    let Kind::Execute { name: Some(name) } = &statement.kind else { return None };
    client.prepared(&Name::new(name))
}

fn returns_rows(statement: &sql::Statement, client: &Client) -> bool {
    let body = executed_by(statement, client).filter(|_| !statement.traits.changes_catalog);
    statement.traits.returns_rows || body.is_some_and(|body| body.command.traits.returns_rows)
}

fn concerns_register(statement: &sql::Statement, client: &Client) -> bool {
    let brings_period = |body: &Arc<Statement>| body.hints.waitfordata.is_some();
    statement.hints != Ok(Registers::default())
        || is_about_register(&statement.kind)
        || executed_by(statement, client)
            .is_some_and(|body| brings_period(body) || body.refusal_of_execute().is_some())
}

/// A Query has no parameters.
pub fn unbound(statement: &sql::Statement) -> Option<Diagnostic> {
    let RegisterValue::Parameter(number) = Assignment::of(&statement.kind)?.value else {
        return None;
    };
    Some(Diagnostic::new(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter ${number}")))
}
