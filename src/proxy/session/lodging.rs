//! What a pool needs of a session. None of it does anything in one that is not pooled.

use bytes::Bytes;

use super::hold::cancelled;
use super::named::Name;
use super::pooled::{Parameters, Present};
use super::{Session, stand_in};
use crate::pg::frame::{Fields, HEADER_BYTES};
use crate::pg::{Diagnostic, ServerRun};
use crate::sql::{self, Kind, Transaction};

impl Session {
    /// Goes on with a connection that has `present` and `parameters`, and has sent `unread` already.
    pub fn attach(
        &mut self,
        (server, key): (ServerRun, Bytes),
        (present, parameters): (Present, &mut Parameters),
        unread: &[u8],
    ) {
        let Some(pooled) = &mut self.pooled else { return };
        self.backend.move_to(server, key);
        pooled.attach(present, parameters, &mut self.down);
        self.down.feed(unread);
    }

    /// Returns what belongs to the connection. The session is paused until the next [`Self::attach`],
    /// or until its pool lets go of the connection.
    pub fn detach(&mut self, parameters: &mut Parameters) -> (Bytes, Present) {
        let present = self.pooled.as_mut().map(|pooled| pooled.detach(parameters));
        (self.backend.leave(), present.unwrap_or_default())
    }

    /// Whether the message that is held has got the connection that it wants, once that is known.
    pub fn take_connection(&mut self) -> Option<Result<(), Diagnostic>> {
        let pooled = self.pooled.as_mut()?;
        if self.hold.is_cancelled() && !pooled.is_attached() {
            pooled.fail(cancelled());
        }
        pooled.failure.take().map(|error| Err(*error)).or(pooled.is_attached().then_some(Ok(())))
    }

    /// Whether nothing is under way on the connection, other than a transaction.
    pub fn can_detach(&mut self) -> bool {
        self.pooled.as_ref().is_some_and(|pooled| pooled.can_detach())
            && self.backend.owed().is_empty()
            && !self.backend.is_answering()
            && !self.backend.is_skipping()
            && self.up.is_between_messages()
            && self.up.outgoing().is_empty()
            && self.down.is_between_messages()
            && self.down.undecided().is_empty()
    }

    /// Whether the client has logged out, after messages that have yet to be sent.
    pub fn has_left_work(&self) -> bool {
        self.is_paused() && self.up.undecided().ends_with(b"X\0\0\0\x04")
    }

    /// Whether the client has logged out, after messages that may yet commit.
    pub fn has_left_commit(&self) -> bool {
        self.pooled.as_ref().is_some_and(|pooled| pooled.has_left)
            && (!self.is_in_transaction() || self.backend.owed().commits())
    }

    /// Whether the next message may begin a transaction block.
    pub fn is_about_to_begin(&self) -> bool {
        let (message, syntax) = (self.up.undecided(), self.client.syntax());
        let begins = |kind: &Kind| matches!(kind, Kind::Transaction(Transaction::Begin { .. }));
        let has_begin = |text| sql::statements(text, syntax).any(|found| begins(&found.kind));
        let mut fields = Fields(message.get(HEADER_BYTES..).unwrap_or_default());
        match (message.first(), fields.text(), fields.text()) {
            (Some(b'Q'), Some(text), _) | (Some(b'P'), _, Some(text)) => has_begin(text),
            (Some(b'B'), _, Some(name)) => {
                self.client.prepared(&Name::new(name)).is_some_and(|it| begins(&it.command.kind))
            }
            _ => false,
        }
    }

    /// Answers what has been sent while there is no connection. True if there was anything.
    pub fn stand_in(&mut self) -> bool {
        let Self { up, down, client, pooled, .. } = self;
        !up.outgoing().is_empty()
            && pooled.as_mut().is_some_and(|pooled| pooled.stand_in(up, down, client))
    }
}

/// Whether `error` is that of the statement which a backend runs in place of a refused one.
pub fn is_refusal(error: &Diagnostic) -> bool {
    stand_in::is_refusal(error.message.as_bytes())
}
