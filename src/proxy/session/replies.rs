//! The backend's messages. Each is matched with what is owed, and confirms what depended on it.

use bytes::Bytes;

use super::backend::Backend;
use super::client::Client;
use super::hold::{Hold, Outcome};
use super::interruption::{Interruption, MAX_ERROR_BYTES, Signal};
use super::owed::{Owed, Reply};
use super::pooled::Pooled;
use super::question::Topic;
use super::routed::Routed;
use super::stand_in::{self, Readback};
use crate::catalog::SearchPath;
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Fields, Frame, Header, InvalidLength};
use crate::proxy::pipe::Pipe;
use crate::proxy::wire;
use crate::sql::{Encoding, Isolation};

pub struct Replies<'a> {
    pub up: &'a mut Pipe,
    pub down: &'a mut Pipe,
    pub hold: &'a mut Hold,
    pub client: &'a mut Client,
    pub backend: &'a mut Backend,
    pub interruption: &'a mut Interruption,
    pub pooled: Option<&'a mut Pooled>,
    pub routed: Option<&'a mut Routed>,
}

impl Replies<'_> {
    pub fn advance(&mut self) -> Result<(), InvalidLength> {
        // Only the end of a reply changes whether rows need looking at.
        let mut rows_are_plain = false;
        while let Some(header) = self.down.header()? {
            if rows_are_plain && matches!(header.tag, b'D' | b'd') {
                self.down.pass(header.frame_bytes());
                continue;
            }
            if self.decide(header).is_none() {
                break;
            }
            if let Some(routed) = self.routed.as_mut().filter(|_| self.backend.owed().is_empty()) {
                routed.catch_up(header.tag, self.client, self.backend, self.up);
            }
            rows_are_plain = !self.backend.is_answering()
                && self.backend.owed().front().and_then(readback).is_none();
        }
        Ok(())
    }

    /// Gives `None` until enough of the message is here.
    fn decide(&mut self, header: Header) -> Option<()> {
        let (tag, size) = (header.tag, header.frame_bytes());
        if tag == b'3' && self.pooled.as_mut().is_some_and(|pooled| pooled.hides_close()) {
            self.down.discard(size);
            return Some(());
        }
        if self.backend.is_answering() && !matches!(tag, b'A' | b'S') {
            let body = self.down.body(header)?;
            if tag != b'E' || wire::has_field(body, "VERROR") {
                let reply = Frame { tag, body: Bytes::copy_from_slice(body) };
                self.down.discard(size);
                self.hear(reply);
                return Some(());
            }
        }
        let mut is_replaced =
            tag == b'E' && self.substitute_conflict(header)? || self.substitute(header)?;
        match tag {
            b'1' | b'2' | b'3' | b'n' | b'T' | b'C' | b'I' | b's' | b'V' => {
                match self.backend.succeed(tag) {
                    Some(owed) => {
                        self.pooled.iter_mut().for_each(|pooled| pooled.succeed(&owed));
                        self.routed.iter_mut().for_each(|routed| routed.succeed(&owed));
                        self.client.succeed(owed);
                    }
                    None if tag == b'C' => self.client.complete_unseen(),
                    None => {}
                }
            }
            b'E' => {
                let owed = self.backend.owed().front();
                self.pooled.iter_mut().for_each(|pooled| pooled.note_error());
                self.routed.iter_mut().for_each(|routed| routed.failback = None);
                self.client.fail(owed);
                self.backend.fail();
            }
            b'G' => self.backend.begin_copy(),
            b'Z' => {
                let status = self.down.body(header)?.first().copied().unwrap_or_default();
                let ends_query = self.backend.owed().front().is_some_and(|it| {
                    !matches!(it.reply, Reply::Sync | Reply::End { is_query: false })
                });
                if ends_query {
                    self.client.forget_unnamed();
                    self.routed.iter_mut().for_each(|routed| routed.is_unnamed_away = false);
                }
                self.backend.ready(status);
                self.client.ready(status);
            }
            b'S' => {
                let body = self.down.body(header)?;
                let mut fields = Fields(body);
                let name = fields.text().unwrap_or_default();
                self.client.set_parameter(name, fields.text().unwrap_or_default());
                self.routed.iter_mut().for_each(|routed| routed.report(name, self.client));
                if let Some(other) = self.pooled.as_mut().and_then(|pooled| pooled.report(body)) {
                    self.down.inject().extend_from_slice(&other);
                    is_replaced = true;
                }
            }
            _ => {}
        }
        self.down.consume(size, !is_replaced);
        Some(())
    }

    /// Takes one reply to our own question, and after the last hands the answer to who needs it.
    fn hear(&mut self, reply: Frame) {
        self.routed.iter_mut().for_each(|routed| routed.hear(&reply));
        let Some((question, status)) = self.backend.hear(reply, self.up) else { return };
        status.into_iter().for_each(|status| self.client.ready(status));
        let has_prepared = question.has_prepared();
        match (question.topic, question.answer) {
            (Topic::SearchPath, answer) => {
                self.hold.search_path = Some(answer.map(|value| SearchPath::from_reply(&value)));
            }
            (Topic::Catalog(_), answer) => self.hold.catalog = Some(answer.map(drop)),
            (Topic::Statement, answer) => {
                if let Some(pooled) = &mut self.pooled {
                    pooled.prepared(answer, has_prepared);
                }
            }
            (Topic::Environment, answer) => {
                self.routed.as_mut().map(|routed| routed.environment.insert(answer));
            }
            (Topic::Snapshot | Topic::Signature, _) | (Topic::Nothing, Ok(_)) => {}
            (_, Err(error)) => self.hold.release(Outcome::refusing(error)),
            (Topic::Isolation, Ok(value)) => {
                let level = Isolation::named(&value).unwrap_or(Isolation::PerTransaction);
                let in_transaction = self.backend.is_in_transaction(self.client.state());
                self.client.learn_isolation(level, in_transaction);
                self.hold.isolation = Some(level);
            }
        }
    }

    /// Replaces the error of a reader that the leader has ended. False for any other.
    fn substitute_conflict(&mut self, header: Header) -> Option<bool> {
        if header.body_bytes > MAX_ERROR_BYTES {
            return Some(false);
        }
        let Some(signal) = Signal::behind(self.down.body(header)?) else { return Some(false) };
        let Interruption::Explained { is_conflict } = std::mem::take(self.interruption) else {
            *self.interruption = Interruption::Unexplained(signal);
            return None;
        };
        if is_conflict {
            signal.put_conflict(self.down.inject());
        }
        Some(is_conflict)
    }

    /// Sends the client what it expects in place of a stand-in's reply. False for any other.
    fn substitute(&mut self, header: Header) -> Option<bool> {
        let Some(owed) = self.backend.owed().front() else { return Some(false) };
        let down = &mut *self.down;
        match (header.tag, &owed.reply, readback(owed)) {
            (b'E', ..) if owed.refusal.is_some() => {
                if !stand_in::is_refusal(down.body(header)?) {
                    return Some(false);
                }
                self.client.assign(owed.set);
                let error = legible(owed.refusal.as_deref()?, self.client.syntax().encoding);
                wire::put_error(down.inject(), "ERROR", &error);
            }
            (b'E', Reply::Abort, _) => return Some(stand_in::is_refusal(down.body(header)?)),
            (b'1' | b'3', Reply::Unnamed | Reply::Portal, _) => {}
            (b't' | b'T' | b'n', Reply::Signature(definition), _) => {
                definition.learn(header.tag, down.body(header)?);
            }
            (b'C', Reply::Statement { quiet: true, .. }, _) => {}
            (b'C', ..) if owed.command().is_some_and(|command| command.traits.is_reset) => {
                frame::put(down.inject(), b'C', &[b"RESET\0"]);
            }
            (b'C', _, Some(Readback { is_values: true, .. })) => {
                frame::put(down.inject(), b'C', &[b"SELECT 1\0"])
            }
            (b't', Reply::Describe(Some(statement)), _) => {
                frame::put(down.inject(), b't', &[&wire::type_list(&statement.parameter_types)]);
            }
            (b'T', _, Some(readback)) => {
                let binary = down.body(header)?.last() == Some(&1);
                readback.put_description(down.inject(), binary);
            }
            (b'D', reply, Some(readback)) => {
                let binary = matches!(reply, Reply::Execute { portal: Some(it), .. } if it.binary);
                let (state, routed) = (self.client.state(), self.routed.as_ref());
                let route = routed.map_or(Routed::NOT_ROUTED, |routed| routed.last_route());
                readback.put_row(
                    down.inject(),
                    (
                        state.register.value(),
                        state.max_staleness.value(),
                        state.acceleration.value(),
                    ),
                    route,
                    binary,
                );
            }
            _ => return Some(false),
        }
        Some(true)
    }
}

fn readback(owed: &Owed) -> Option<Readback> {
    match &owed.reply {
        Reply::Describe(statement) => Readback::of(&statement.as_ref()?.command.kind),
        _ => Readback::of(&owed.command()?.kind),
    }
}

/// Our errors are in UTF-8. For a client of another encoding, they keep to ASCII.
fn legible(error: &Diagnostic, encoding: Encoding) -> Diagnostic {
    let mut error = error.clone();
    let texts = [&mut error.message].into_iter().chain(&mut error.detail).chain(&mut error.hint);
    for text in texts.filter(|_| encoding != Encoding::default()) {
        *text = text.replace(|character: char| !character.is_ascii(), "?");
    }
    error
}
