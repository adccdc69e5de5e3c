//! Parse, Bind, Describe, Execute and Close. A statement is held before the first of them, because
//! any may take the snapshot; those that had arrived by then share that wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use tokio_postgres::error::SqlState;

use super::familiar;
use super::named::Name;
use super::owed::{Definition, Owed, Reply};
use super::plan::Candidate;
use super::pooled::{Demand, Need};
use super::prepare::{self, Lookahead};
use super::request::Request;
use super::state::FirstSnapshot;
use super::statement::{Assignment, Command, Portal, Reads, Statement};
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Fields};
use crate::proxy::wire::{Bind, Parse};
use crate::sql::{self, Kind, Period};

/// A Bind is passed on as it comes, once its two names are here.
pub const MAX_NAMES_BYTES: usize = 16 * 1024;

pub fn parse(request: &mut Request) -> Option<()> {
    request.buffer()?;
    let is_doubtful = request.doubts_text()?;
    request.connect_unless_it_waits()?;
    let Some(parse) = Parse::read(request.body()) else { return request.fail(malformed()) };
    let name = Name::new(parse.name);
    let sql = request.sql(parse.text, is_doubtful);
    // An unnamed statement that is bound at once is hardly ever bound again.
    let is_kept = !name.is_empty()
        || sql.keeps_definitions && Lookahead::scan(request.up.undecided(), &name).bind.is_none();
    // A definition that is kept, or routed, takes in what is true for its client alone, so is not shared.
    let is_shared = !is_kept && request.routed.is_none() && request.is_unwaiting();
    let prepared = match is_shared {
        true => familiar::parsed(request.body(), parse, sql),
        false => prepare::prepare(parse, sql),
    };
    let (statement, rewritten) = match prepared {
        Ok(both) => both,
        Err(error) => return request.fail(error),
    };
    // It is copied once more on its way out.
    let copies = rewritten.as_ref().map_or(0, |message| 2 * message.len());
    request.afford(statement.bytes() + copies, !name.is_empty())?;
    request.foresee(|it| Demand::of_statement(name, Need::Name, &statement, it.client));
    let first_snapshot = wait(request, &name, &statement, None)?;
    request.equip()?;
    request.hold.forget_execute_of(&name);
    let definition = statement.definition.as_ref().filter(|_| is_kept).cloned();
    request.forward(rewritten, Owed { first_snapshot, ..Reply::Parse(name, statement).into() })?;
    if let Some(definition) = definition {
        frame::put(request.up.inject(), b'D', &[b"S", name.as_bytes(), b"\0"]);
        request.backend.expect(Reply::Signature(definition).into());
    }
    Some(())
}

pub fn bind(request: &mut Request) -> Option<()> {
    let (size, arrived) = (request.header.body_bytes, request.body().len());
    let (portal, name) = match Bind::names(request.body()) {
        Some((portal, name)) => (Name::new(portal), Name::new(name)),
        None if arrived > MAX_NAMES_BYTES || arrived == size => return request.fail(malformed()),
        None => return None,
    };
    let statement = statement_named(request, &name)?;
    if !portal.is_empty() || statement.command.body.is_some() {
        request.afford(statement.bytes(), true)?;
    }
    if statement.command.calls_set_config() && size <= request.memory.max_statement_bytes() {
        request.buffer()?;
        let values = Bind::read(request.body()).map(|bind| bind.values).unwrap_or_default();
        if let Some(error) = values.into_iter().flatten().find_map(sql::set_config_refusal) {
            return request.fail(error);
        }
    }
    let (mut set, mut assignment, mut binary, mut rewritten) = (None, None, false, None);
    if statement.has_stand_in() || statement.leading_set.is_some() {
        request.buffer()?;
        let Some(bind) = Bind::read(request.body()) else { return request.fail(malformed()) };
        (set, assignment) = match prepare::bound_assignments(&statement, &bind) {
            Ok(both) => both,
            Err(error) => return request.fail(error),
        };
        binary = bind.wants_binary_result();
        // Binding any value would take a snapshot.
        if statement.has_stand_in() {
            bind.put_without_values(rewritten.insert(BytesMut::new()));
        }
    }
    request.foresee(|request| {
        let mut demand = Demand::of_statement(name, Need::Statement, &statement, request.client);
        if !portal.is_empty() {
            demand.end_prologue();
        }
        let index = |number| usize::from(number).checked_sub(1);
        demand
            .bind(&statement, |number| *Bind::read(request.body())?.values.get(index(number)?)?);
        demand
    });
    let hint = hint_of(request, &statement)?;
    let first_snapshot = wait(request, &name, &statement, set)?;
    request.equip()?;
    let period = hint.unwrap_or(request.client.state().register.value());
    let is_unchecked = period.is_zero()
        && !set.is_some_and(Assignment::is_of_period)
        && !matches!(statement.reads, Reads::Nothing);
    let unchecked_at = is_unchecked.then(|| request.up.position());
    if set.is_some() {
        // Its next Bind may bring another value.
        request.hold.stop_sharing();
    }
    let bound = Portal { statement, assignment, binary, unchecked_at, has_run: false.into() };
    request.forward(
        rewritten,
        Owed { first_snapshot, set, ..Reply::Bind(portal, bound.into()).into() },
    )
}

pub fn describe(request: &mut Request) -> Option<()> {
    request.buffer()?;
    let Some((is_statement, name)) = subject(request) else { return request.fail(malformed()) };
    let stood_in_for = |it: &Arc<Statement>| it.has_stand_in().then(|| Arc::clone(it));
    if !is_statement {
        let statement = portal_named(request, &name)?.and_then(|it| stood_in_for(&it.statement));
        request.foresee(|_| Demand::default());
        request.equip()?;
        return request.forward(None, Reply::Describe(statement).into());
    }
    let statement = statement_named(request, &name)?;
    request.foresee(|it| Demand::of_statement(name, Need::Statement, &statement, it.client));
    // Describing takes a snapshot only if the statement has to be parsed again.
    let first_snapshot = wait(request, &name, &statement, None)?.map(FirstSnapshot::uncertain);
    request.equip()?;
    let reply = Reply::Describe(stood_in_for(&statement));
    request.forward(None, Owed { first_snapshot, ..reply.into() })
}

pub fn execute(request: &mut Request) -> Option<()> {
    request.buffer()?;
    let name = Name::new(Fields(request.body()).text().unwrap_or_default());
    let portal = portal_named(request, &name)?;
    let statement = portal.as_ref().map(|portal| &*portal.statement);
    let is_first = portal.as_ref().is_some_and(|portal| !portal.has_run.load(Relaxed));
    request.foresee(|request| Demand::of_execution(statement, is_first, request.client));
    request.equip()?;
    let Some(portal) = portal else {
        // A cursor, which has waited when it was declared.
        let command = Command::plain(Kind::Utility, false);
        return request.forward(None, Reply::Execute { command, portal: None }.into());
    };
    if is_first {
        let body = executed_by(request, &portal.statement)?;
        if let Some(error) = body.as_ref().and_then(|body| body.refusal_of_execute()) {
            return request.fail(error);
        }
        wait_again(request, &portal, portal.statement.hints_with(body.as_ref()).waitfordata)?;
    }
    let mut command = portal.statement.command.clone();
    if let Some(Assignment { local, value }) = portal.assignment {
        command.kind = Kind::SetRegister { local, value: Ok(value) };
    }
    request.hold.forget_wait(Some(&portal.statement));
    let is_certain = portal.statement.surely_takes_snapshot();
    let first_snapshot =
        command.traits.takes_snapshot.then_some(FirstSnapshot { waited_for: None, is_certain });
    let reply = Reply::Execute { command, portal: Some(portal) };
    request.forward(None, Owed { first_snapshot, ..reply.into() })
}

/// Holds or refuses the first Execute of a portal, unless the wait of its Bind still serves.
fn wait_again(request: &mut Request, portal: &Portal, hint: Option<Period>) -> Option<()> {
    let Portal { statement, unchecked_at, .. } = portal;
    // The Bind has taken the snapshot, so a wait that came after it does nothing for the portal.
    let covers = |position| request.hold.covers(statement, position, true);
    let is_unchecked =
        unchecked_at.is_some_and(|at| !(covers(at) && covers(request.up.position())));
    // EXECUTE, COPY and their like look up their names only now. Another statement may have changed them.
    let is_overtaken = !statement.takes_snapshot_early()
        && !matches!(statement.reads, Reads::Nothing)
        && !request.hold.was_last_for(statement);
    if !(is_unchecked || is_overtaken) || !request.may_wait()? && hint.is_none() {
        return Some(());
    }
    let outcome = request.wait_for(&Candidate {
        statements: std::slice::from_ref(statement),
        is_bound_unchecked: is_unchecked,
        ..Candidate::default()
    })?;
    if outcome.refusal.is_some() { request.refuse(outcome, None) } else { Some(()) }
}

pub fn close(request: &mut Request) -> Option<()> {
    request.buffer()?;
    let Some((is_statement, name)) = subject(request) else { return request.fail(malformed()) };
    let reply = if is_statement { Reply::CloseStatement(name) } else { Reply::ClosePortal(name) };
    request.forward(None, reply.into())
}

/// Whether a Describe or a Close is of a statement rather than of a portal, and its name.
fn subject(request: &Request) -> Option<(bool, Name)> {
    let mut fields = Fields(request.body());
    Some((fields.bytes(1)? == b"S", Name::new(fields.text()?)))
}

fn malformed() -> Diagnostic {
    Diagnostic::new(SqlState::PROTOCOL_VIOLATION, "invalid message format")
}

pub fn statement_named(request: &mut Request, name: &Name) -> Option<Arc<Statement>> {
    match request.backend.owed().definition(name) {
        Definition::Pending(statement) => return Some(Arc::clone(statement)),
        Definition::Undecided => request.backend.catch_up(request.up)?,
        Definition::Unchanged => _ = request.may_wait()?,
    }
    Some(request.client.prepared(name).cloned().unwrap_or_else(|| Arc::new(Statement::unknown())))
}

fn portal_named(request: &mut Request, name: &Name) -> Option<Option<Arc<Portal>>> {
    match request.backend.owed().portal(name) {
        Definition::Pending(portal) => return Some(Some(Arc::clone(portal))),
        Definition::Undecided => request.backend.catch_up(request.up)?,
        Definition::Unchanged => {}
    }
    Some(request.backend.portal(name).cloned())
}

/// What `statement` would run now, if it is an EXECUTE.
fn executed_by(request: &mut Request, statement: &Statement) -> Option<Option<Arc<Statement>>> {
    let Some(name) = statement.command.executes() else { return Some(None) };
    statement_named(request, &name).map(Some)
}

/// The period that a comment gives the statement, or what it executes.
fn hint_of(request: &mut Request, statement: &Statement) -> Option<Option<Period>> {
    Some(statement.hints_with(executed_by(request, statement)?.as_ref()).waitfordata)
}

/// Gives `None` until the statement's wait is over, and if it has been refused. After that, it gives
/// the snapshot that the message may take. `bound_set` is its leading SET, if this is the Bind.
fn wait(
    request: &mut Request,
    name: &Name,
    statement: &Arc<Statement>,
    bound_set: Option<Assignment>,
) -> Option<Option<FirstSnapshot>> {
    if !statement.command.traits.takes_snapshot {
        return Some(None);
    }
    let (is_bind, is_certain) = (request.header.tag == b'B', statement.takes_snapshot_early());
    let brings_period = hint_of(request, statement)?.is_some() || statement.leading_set.is_some();
    if request.hold.covers(statement, request.up.position(), is_bind)
        || !(request.may_wait()? || brings_period)
    {
        return Some(Some(FirstSnapshot { waited_for: None, is_certain }));
    }
    let ahead = Lookahead::scan(request.up.undecided(), name);
    let runs = is_bind || ahead.bind.is_some();
    let set_ahead = || prepare::bound_assignments(statement, &Bind::read(ahead.bind?)?).ok()?.0;
    let set = bound_set.or_else(|| statement.leading_set.and_then(|_| set_ahead()));
    let outcome = request.wait_for(&Candidate {
        statements: std::slice::from_ref(statement),
        leading_set: set.or(statement.leading_set),
        runs,
        is_last: ahead.is_last,
        may_pause: runs && !ahead.runs_to_end,
        is_bound_unchecked: false,
    })?;
    if outcome.refusal.is_some() {
        return request.refuse(outcome, set);
    }
    request.hold.share_wait((Arc::clone(statement), request.up.position()), runs, outcome.waited);
    Some(outcome.first_snapshot(0, is_certain))
}
