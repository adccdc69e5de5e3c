//! The client's messages. A step that gives `None` can go no further with the message for now.

use postgres_protocol::message::frontend;
use tokio_postgres::error::SqlState;

use super::owed::{Owed, Reply};
use super::statement::{Assignment, Name};
use super::{Batch, Outcome, Session, Violation, stand_in};
use crate::pg::Diagnostic;
use crate::pg::frame::{Fields, HEADER_BYTES, Header};
use crate::proxy::wire;
use crate::sql::Syntax;

impl Session {
    /// Decides on as many of the client's messages as it can.
    pub fn advance_requests(&mut self) -> Result<(), Violation> {
        self.is_draining &= !self.owed.is_empty();
        while let Some(header) = self.up.header()? {
            let position = self.up.position();
            if !self.is_paused() {
                self.request(header)?;
            }
            if self.up.position() == position {
                break;
            }
        }
        Ok(())
    }

    fn request(&mut self, header: Header) -> Result<(), Violation> {
        let size = header.frame_bytes();
        match header.tag {
            b'd' | b'H' | b'X' => self.up.pass(size),
            b'c' | b'f' => {
                (self.copy.open, self.copy.has_begun) = (self.copy.open.saturating_sub(1), false);
                self.up.pass(size);
            }
            b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' | b'S' => match header.tag {
                // Whether a Sync counts depends on whether the backend is reading COPY data when it
                // comes. So it waits here until that is known, and is ignored here if so.
                _ if self.copy.open > 0 && !self.copy.has_begun => {}
                b'S' if self.copy.open > 0 => self.up.discard(size),
                tag if self.copy.open > 0 => return Err(Violation::DuringCopy(tag)),
                _ if self.owed.is_full() => _ = self.drain(),
                b'S' => {
                    self.up.pass(size);
                    self.end_batch(Reply::Sync);
                }
                _ if self.batch.is_skipping => self.up.discard(size),
                _ => _ = self.statement_request(header),
            },
            tag => return Err(Violation::Tag(tag)),
        }
        Ok(())
    }

    fn statement_request(&mut self, header: Header) -> Option<()> {
        match header.tag {
            b'B' => return self.bind(header),
            b'F' => return self.function_call(header),
            _ => self.buffer(header)?,
        }
        match header.tag {
            b'Q' => self.query(header),
            b'P' => self.parse(header),
            b'D' => self.describe(header),
            b'E' => self.execute(header),
            _ => self.close(header),
        }
    }

    fn close(&mut self, header: Header) -> Option<()> {
        let mut fields = Fields(self.body(header));
        let (kind, name) = (fields.bytes(1), fields.text().map(Name::new));
        let is_statement = kind == Some(b"S");
        if let Some(portal) = name.filter(|_| !is_statement) {
            self.portals.remove(&portal);
        }
        self.forward(header, Reply::Close(name.filter(|_| is_statement)).into())
    }

    /// As much of the next message's body as has come.
    pub(super) fn body(&self, header: Header) -> &[u8] {
        let bytes = self.up.undecided();
        &bytes[HEADER_BYTES..bytes.len().min(header.frame_bytes())]
    }

    /// Gives `Some` once the whole message is here. One that is too large is refused.
    pub(super) fn buffer(&mut self, header: Header) -> Option<()> {
        let limit = self.max_statement_bytes;
        if header.body_bytes <= limit {
            return self.up.has(header.frame_bytes()).then_some(());
        }
        let size = header.body_bytes;
        let error = Diagnostic::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "statement is too large")
            .with_detail(format!("It has {size} bytes; proxy.max_statement_bytes is {limit}."))
            .with_hint("Send large values as parameters or with COPY, or raise the setting.");
        self.refuse(header, Outcome::refusing(0, error), None);
        None
    }

    /// Whether the next message's text may be read differently by the backend. `None` until the
    /// backend has reported its syntax, if it is about to.
    pub(super) fn doubts_text(&mut self, header: Header) -> Option<bool> {
        let is_doubtful = self.syntax_is_doubtful && Syntax::matters_for(self.body(header));
        if is_doubtful && !self.batch.is_open {
            self.drain()?;
        }
        Some(is_doubtful)
    }

    /// Passes on a message of the extended protocol.
    pub(super) fn forward(&mut self, header: Header, owed: Owed) -> Option<()> {
        self.up.pass(header.frame_bytes());
        self.batch.is_open = true;
        self.expect(owed);
        Some(())
    }

    /// Like [`Self::forward`], with other bytes in the message's place.
    pub(super) fn replace(&mut self, header: Header, message: &[u8], owed: Owed) -> Option<()> {
        self.up.inject().extend_from_slice(message);
        self.up.discard(header.frame_bytes());
        self.batch.is_open = true;
        self.expect(owed);
        Some(())
    }

    pub(super) fn expect(&mut self, owed: Owed) {
        if let Some(command) = owed.command() {
            self.copy.open += usize::from(command.traits.copies_in && owed.refusal.is_none());
            self.syntax_is_doubtful |= command.traits.changes_syntax;
        }
        self.owed.push(owed);
    }

    /// Has the backend fail in the message's place.
    pub(super) fn refuse(
        &mut self,
        header: Header,
        mut outcome: Outcome,
        set: Option<Assignment>,
    ) -> Option<()> {
        // A Parse that fails takes the unnamed statement with it.
        let drops_unnamed = header.tag == b'P' && self.body(header).first() == Some(&0);
        let name: &[u8] = if drops_unnamed { b"" } else { b"freshgate refuses" };
        let mut message = bytes::BytesMut::new();
        wire::Parse { name, text: stand_in::REFUSAL.as_bytes(), types: vec![] }.put(&mut message);
        let claim = outcome.claim(0, false);
        let owed = Owed { reply: Reply::Bind, claim, set, refusal: outcome.take_refusal(0) };
        self.admission.passed = None;
        self.replace(header, &message, owed);
        if matches!(header.tag, b'Q' | b'F') {
            frontend::sync(self.up.inject());
            self.end_batch(Reply::Sync);
        }
        Some(())
    }

    pub(super) fn end_batch(&mut self, reply: Reply) {
        self.batch = Batch { number: self.batch.number + 1, ..Batch::default() };
        self.admission.passed.iter_mut().for_each(|passed| passed.covers = 0);
        self.owed.push(reply);
    }
}
