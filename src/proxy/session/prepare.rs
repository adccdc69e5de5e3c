//! The register in the extended protocol, and looking ahead from one message to the next.

use std::sync::Arc;

use bytes::BytesMut;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::definition::Origin;
use super::named::Name;
use super::stand_in;
use super::statement::{Assignment, Command, Reads, SqlText, Statement};
use crate::pg::Diagnostic;
use crate::pg::frame::{Fields, HEADER_BYTES, Header};
use crate::proxy::wire::{Bind, Parse};
use crate::sql::{Kind, Period, RegisterValue};

/// The statement of a Parse, and the message to send instead if it involves the register.
pub type Outgoing = (Arc<Statement>, Option<BytesMut>);

pub fn prepare(parse: Parse, sql: SqlText) -> Result<Outgoing, Diagnostic> {
    let mut found = sql.statements();
    let (leading, main) = match (found.next(), found.next(), found.next()) {
        (Some(only), None, _) => (None, only),
        (Some(set), Some(main), None) if matches!(set.kind, Kind::SetRegister { .. }) => {
            (Some(set), main)
        }
        // It is empty, or the backend will refuse it for having several statements.
        _ => {
            let command = Command::plain(Kind::Utility, !parse.types.is_empty());
            let definition =
                sql.define(sql.statements(), sql.text, || Origin::Parse(parse.types.clone()));
            let statement = Statement { definition, ..Statement::new(command, Reads::Nothing) };
            return Ok((statement.into(), None));
        }
    };
    if let Some(error) = leading.iter().chain([&main]).find_map(stand_in::invalid_value) {
        return Err(error);
    }
    let mut statement = Statement::of(&main, sql);
    statement.leading_set = leading.as_ref().and_then(|set| Assignment::of(&set.kind));
    let stand_in = stand_in::of(&main.kind);
    let mut types = parse.types;
    for set in statement.leading_set.into_iter().chain(Assignment::of(&main.kind)) {
        if let RegisterValue::Parameter(number) = set.value {
            types.resize(types.len().max(number.into()), 0);
            let oid = &mut types[usize::from(number) - 1];
            if *oid == 0 || *oid == Type::UNKNOWN.oid() {
                *oid = Type::FLOAT8.oid();
            }
        }
    }
    // Binding a value takes a snapshot, whatever the statement.
    statement.command.traits.takes_snapshot |= stand_in.is_none() && !types.is_empty();
    if leading.is_none() && stand_in.is_none() {
        statement.definition = sql.define([&main], sql.text, || Origin::Parse(types.clone()));
        return Ok((statement.into(), None));
    }
    let blank = leading.map(|set| (set.range, ""));
    let text =
        sql.rewrite(blank.into_iter().chain(stand_in.map(|text| (main.range.clone(), text))));
    let sent_types = if stand_in.is_some() { Vec::new() } else { types.clone() };
    statement.definition = sql.define([&main], &text, || Origin::Parse(sent_types.clone()));
    let mut message = BytesMut::new();
    Parse { name: parse.name, text: &text, types: sent_types }.put(&mut message);
    statement.parameter_types = types;
    Ok((statement.into(), Some(message)))
}

/// The statement's leading SET, and the statement itself if it is a SET, with their values.
pub fn bound_assignments(
    statement: &Statement,
    bind: &Bind,
) -> Result<(Option<Assignment>, Option<Assignment>), Diagnostic> {
    let (supplied, declared) = (bind.values.len(), statement.parameter_types.len());
    // The backend may have inferred further parameters of a statement that it runs itself.
    if supplied < declared || (supplied > declared && statement.has_stand_in()) {
        let message = format!(
            "bind message supplies {supplied} parameters, but the statement requires {declared}"
        );
        return Err(Diagnostic::new(SqlState::PROTOCOL_VIOLATION, message));
    }
    let with_value = |set: Assignment| {
        let RegisterValue::Parameter(number) = set.value else { return Ok(set) };
        let index = usize::from(number) - 1;
        let oid = statement.parameter_types[index];
        let period = Period::from_bound(bind.values[index], oid, bind.is_binary(index))?;
        Ok::<_, Diagnostic>(Assignment { value: RegisterValue::Period(period), ..set })
    };
    let own = Assignment::of(&statement.command.kind);
    Ok((statement.leading_set.map(with_value).transpose()?, own.map(with_value).transpose()?))
}

/// What has already arrived after a statement's Parse, Describe or Bind.
pub struct Lookahead<'a> {
    /// The body of its Bind, if that comes before any other statement's message.
    pub bind: Option<&'a [u8]>,
    /// Whether a Sync comes before any other statement's message.
    pub is_last: bool,
    /// Whether an Execute for all of its rows does.
    pub runs_to_end: bool,
}

impl<'a> Lookahead<'a> {
    /// `stream` begins with the message in question.
    pub fn scan(mut stream: &'a [u8], name: &Name) -> Self {
        let mut ahead = Self { bind: None, is_last: false, runs_to_end: false };
        let is_ours = |found: Option<&[u8]>| found.is_some_and(|found| Name::new(found) == *name);
        let mut is_first = true;
        while let Ok(Some(header)) = Header::peek(stream)
            && let Some(message) = stream.split_off(..header.frame_bytes())
        {
            let body = &message[HEADER_BYTES..];
            match (header.tag, body) {
                (b'B', _) if ahead.bind.is_none() && is_ours(Bind::names(body).map(|n| n.1)) => {
                    ahead.bind = Some(body);
                }
                (b'D', [b'S', described @ ..]) if is_ours(Fields(described).text()) => {}
                (b'E', _) if ahead.bind.is_some() => {
                    let portal = ahead.bind.and_then(Bind::names).map(|names| names.0);
                    ahead.runs_to_end |= Fields(body).text() == portal && body.ends_with(&[0; 4]);
                }
                (b'D', [b'P', ..]) | (b'H' | b'C', _) => {}
                (b'P', _) if is_first => {}
                (tag, _) => return Self { is_last: tag == b'S', ..ahead },
            }
            is_first = false;
        }
        ahead
    }
}
