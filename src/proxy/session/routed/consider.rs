//! Looks at each statement before it is sent home, and detains the reads that may leave.

use std::sync::Arc;

use super::Routed;
use super::departure::{Departure, Script, why_no_read};
use super::run::{MAX_READ_BYTES, NoRun, Run};
use super::why::Why;
use crate::proxy::session::extended::{MAX_NAMES_BYTES, statement_named};
use crate::proxy::session::named::Name;
use crate::proxy::session::question::Topic;
use crate::proxy::session::request::Request;
use crate::proxy::session::simple::{text_of, unbound};
use crate::proxy::session::statement::{Assignment, Command, Reads, Statement};
use crate::proxy::session::{prepare, stand_in};
use crate::proxy::wire::{Bind, Parse};
use crate::sql::{Acceleration, Isolation, Kind, Registers, Transaction};

/// Of a Query with more statements, the rest are neither counted nor looked into.
const MAX_STATEMENTS: usize = 64;

/// Gives `Some` if the message goes home now.
pub fn consider(request: &mut Request) -> Option<()> {
    if let Some(error) = routed(request).refusal.take() {
        return request.fail(*error);
    } else if request.up.position() < routed(request).settled {
        return Some(());
    }
    let departure = match request.header.tag {
        b'Q' => of_query(request)?,
        b'P' => of_parse(request)?,
        b'B' => of_bind(request)?,
        b'F' => {
            let call = Statement::new(Command::plain(Kind::Data, true), Reads::Unknown);
            Some(departure(request, vec![call.into()], Vec::new(), Err(Why::Function)))
        }
        _ => None,
    };
    let Some(mut departure) = departure else { return Some(()) };
    take_snapshot_for(request, &departure)?;
    let is_strict = departure.acceleration == Acceleration::All && routed(request).is_on_source();
    if !departure.reads.is_empty() && (departure.script.is_ok() || is_strict) {
        rest(request)?;
        departure.script =
            departure.script.and_then(|script| obstacle(request).map_or(Ok(script), Err));
    }
    match departure.script {
        Err(why) if !is_strict || departure.reads.is_empty() => {
            let position = request.up.position();
            routed(request).keep(&departure, position, why, false);
            Some(())
        }
        _ => {
            routed(request).departure = Some(Box::new(departure));
            request.hold.detain();
            None
        }
    }
}

impl Routed {
    /// Lets the messages of `departure`, which begin at `position`, go home.
    pub(super) fn keep(
        &mut self,
        departure: &Departure,
        position: u64,
        why: Why,
        is_harmless: bool,
    ) {
        self.settled = position + departure.bytes as u64;
        departure.statements.iter().for_each(|statement| self.note(statement, why, is_harmless));
    }
}

fn routed<'a>(request: &'a mut Request) -> &'a mut Routed {
    request.routed.as_mut().expect("only a routed session considers")
}

fn of_query(request: &mut Request) -> Option<Option<Departure>> {
    request.buffer()?;
    request.may_wait()?;
    request.learn_executed()?;
    let is_doubtful = request.doubts_text()?;
    let sql = text_of(request, is_doubtful);
    let found = Vec::from_iter(sql.statements().take(MAX_STATEMENTS));
    let statements = Vec::from_iter(found.iter().map(|it| Arc::new(Statement::of(it, sql))));
    let sets = Vec::from_iter(found.iter().map_while(|it| Assignment::of(&it.kind)));
    let is_invalid = found.iter().any(|it| stand_in::invalid_value(it).or(unbound(it)).is_some());
    let (mut body, is_cut) = (None, found.len() == MAX_STATEMENTS);
    let script = match &statements[sets.len()..] {
        [_] if sql.text.len() > MAX_READ_BYTES => Err(Why::TooLarge),
        [read] if !is_invalid && !is_cut => {
            let blanks = found[..sets.len()].iter().map(|set| (set.range.clone(), ""));
            let script = |prepared| Script::Query { text: sql.rewrite(blanks), prepared };
            match &read.command.kind {
                Kind::Execute { name: Some(name) } if !read.command.traits.returns_rows => {
                    let name = Name::new(name);
                    body = request.client.prepared(&name).cloned();
                    let definition = body.as_ref().and_then(|body| body.definition.clone());
                    let fit = body.as_deref().filter(|body| body.refusal_of_execute().is_none());
                    form_of(fit).map(|()| script(definition.map(|it| (name, it))))
                }
                _ => form_of(Some(read)).map(|()| script(None)),
            }
        }
        _ => Err(Why::Batch),
    };
    let mut departure = departure(request, statements, sets, script);
    if body.as_deref().is_some_and(|body| why_no_read(body).is_some()) {
        departure.reads.clear();
    } else if !departure.reads.is_empty() {
        departure.reads.extend(body);
    }
    if is_cut {
        routed(request).trail.lose();
    }
    Some(Some(departure))
}

/// A Parse begins a departure only if that has the whole run. Otherwise the Bind is considered.
fn of_parse(request: &mut Request) -> Option<Option<Departure>> {
    request.buffer()?;
    let is_doubtful = request.doubts_text()?;
    let parse = Parse::read(request.body()).filter(|parse| parse.name.is_empty());
    let Some(parse) = parse.filter(|parse| parse.text.len() < MAX_READ_BYTES) else {
        return Some(None);
    };
    let sql = request.sql(parse.text, is_doubtful);
    let statement = prepare::prepare(parse, sql).ok().filter(|(it, _)| it.command.traits.is_query);
    let Some((statement, _)) = statement else { return Some(None) };
    request.may_wait()?;
    Some(
        Some(of_run(request, statement)?).filter(|it| it.is_answered_by_ready || it.script.is_ok()),
    )
}

fn of_bind(request: &mut Request) -> Option<Option<Departure>> {
    let (size, arrived) = (request.header.body_bytes, request.body().len());
    let name = match Bind::names(request.body()) {
        Some((_, name)) => Name::new(name),
        None => return (arrived > MAX_NAMES_BYTES || arrived == size).then_some(None),
    };
    let statement = statement_named(request, &name)?;
    request.may_wait()?;
    Some(Some(match form_of(Some(&statement)) {
        Ok(()) => of_run(request, statement)?,
        Err(why) => departure(request, vec![statement], Vec::new(), Err(why)),
    }))
}

fn of_run(request: &mut Request, statement: Arc<Statement>) -> Option<Departure> {
    let run = match Run::scan(request.up.undecided()) {
        Ok(run) => run,
        Err(NoRun::Incomplete(bytes)) => {
            request.up.has(bytes);
            return None;
        }
        Err(no_run) => {
            let why = if matches!(no_run, NoRun::TooLarge) { Why::TooLarge } else { Why::Cursor };
            return Some(departure(request, vec![statement], Vec::new(), Err(why)));
        }
    };
    let (portal, name) = Bind::names(run.bind)?;
    let bound = |_| prepare::bound_assignments(&statement, &Bind::read(run.bind)?).ok()?.0;
    let set = statement.leading_set.map(bound);
    let in_block = request.client.state().transaction.in_block;
    let script = match &statement.definition {
        _ if !in_block && !run.has_sync => Err(Why::Batch),
        // The portal would outlast the run.
        _ if in_block && !run.closes_portal && (run.row_limit > 0 || !portal.is_empty()) => {
            Err(Why::Cursor)
        }
        Some(definition) if !definition.is_sql() && set.is_none_or(|set| set.is_some()) => {
            Ok(Script::Run {
                definition: Arc::clone(definition),
                has_parse: request.header.tag == b'P',
                is_named: !name.is_empty(),
                values: run.bind[portal.len() + name.len() + 2..].to_vec(),
                describes: run.describes,
                row_limit: run.row_limit,
                closes_portal: run.closes_portal,
            })
        }
        _ => Err(Why::Prepared),
    };
    let (bytes, is_answered_by_ready) = (run.bytes, run.has_sync);
    let departure = departure(request, vec![statement], Vec::from_iter(set.flatten()), script);
    Some(Departure { bytes, is_answered_by_ready, ..departure })
}

/// Whether the statement is a plain query.
fn form_of(statement: Option<&Statement>) -> Result<(), Why> {
    match statement {
        Some(statement) if statement.command.traits.is_query => Ok(()),
        None | Some(Statement { reads: Reads::Unknown, .. }) => Err(Why::Unproven),
        Some(statement) => Err(why_no_read(statement).unwrap_or(Why::Cursor)),
    }
}

/// That of the next message alone, with all that can be told without home's replies.
fn departure(
    request: &mut Request,
    statements: Vec<Arc<Statement>>,
    sets: Vec<Assignment>,
    script: Result<Script, Why>,
) -> Departure {
    let mut state = request.client.state().clone();
    sets.iter().for_each(|set| state.assign(*set));
    let reads = Vec::from_iter(statements.iter().filter(|it| why_no_read(it).is_none()).cloned());
    let hints = reads.iter().map(|it| it.hints_with(request.client.executed_by(&it.command)));
    let Registers { waitfordata, acceleration, .. } = hints.clone().next().unwrap_or_default();
    let period = waitfordata.unwrap_or(state.register.value());
    let bounds = hints.map(|it| it.max_staleness.unwrap_or(state.max_staleness.value()));
    let max_staleness = bounds.min().unwrap_or_default();
    let acceleration = acceleration.unwrap_or(state.acceleration.value());
    let routed = routed(request);
    let is_off =
        if routed.is_on_source() { acceleration == Acceleration::None } else { period.is_zero() };
    let script = match script {
        _ if is_off => Err(Why::Off),
        Ok(_) if state.transaction.in_block && routed.trail.transaction.has_written => {
            Err(Why::AfterWrite)
        }
        Ok(script)
            if script
                .prepared()
                .is_some_and(|it| it.is_dated() || it.is_sql() && !it.is_described()) =>
        {
            Err(Why::Prepared)
        }
        script => script,
    };
    let (syntax, bytes) = (request.client.syntax(), request.header.frame_bytes());
    let is_answered_by_ready = request.header.tag == b'Q';
    Departure {
        statements,
        reads,
        sets,
        period,
        max_staleness,
        acceleration,
        syntax,
        script,
        bytes,
        is_answered_by_ready,
    }
}

/// Gives `None` until home owes nothing, and has no pipeline open that a Sync could end without harm.
fn rest(request: &mut Request) -> Option<()> {
    request.backend.catch_up(request.up)?;
    let transaction = &request.client.state().transaction;
    if request.backend.is_in_pipeline() && (transaction.in_block || !transaction.has_bound) {
        request.backend.ask(Topic::Nothing, request.up);
        return None;
    }
    Some(())
}

/// What keeps every read at home just now.
fn obstacle(request: &Request) -> Option<Why> {
    let transaction = &request.client.state().transaction;
    match () {
        () if request.backend.is_in_pipeline() => Some(Why::Batch),
        () if transaction.failed => Some(Why::AfterWrite),
        () => (transaction.isolation == Some(Isolation::PerTransaction)).then_some(Why::Isolation),
    }
}

/// After its first read, a transaction can no longer choose its modes. Home has to know that too.
fn take_snapshot_for(request: &mut Request, departure: &Departure) -> Option<()> {
    use Transaction::{Begin, ImportSnapshot, SetIsolation};
    let chooses = |it: &Arc<Statement>| match it.command.kind {
        Kind::Transaction(Begin { .. } | SetIsolation(_) | ImportSnapshot) => true,
        // SET TRANSACTION READ WRITE is one of these.
        Kind::Utility => !it.command.traits.takes_snapshot && !it.command.traits.is_show,
        _ => false,
    };
    if !routed(request).trail.transaction.has_read_elsewhere
        || !departure.statements.first().is_some_and(chooses)
    {
        return Some(());
    }
    request.backend.catch_up(request.up)?;
    if let Some(pooled) = &mut request.pooled {
        pooled.connect(request.backend, request.up)?;
    }
    routed(request).trail.transaction.has_read_elsewhere = false;
    let transaction = &request.client.state().transaction;
    if !transaction.in_block || transaction.failed {
        return Some(());
    }
    request.backend.ask(Topic::Snapshot, request.up);
    None
}
