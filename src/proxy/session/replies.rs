//! The backend's messages. Each is matched with what is owed, and confirms what hung on it.

use bytes::Bytes;

use super::owed::{Owed, Reply};
use super::stand_in::{self, Readback};
use super::statement::{Command, Name};
use super::{Claim, Session, Violation};
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Fields, HEADER_BYTES, Header};
use crate::proxy::wire;
use crate::sql::{Encoding, Kind};

impl Session {
    /// Decides on all of the backend's messages that have come.
    pub fn advance_replies(&mut self) -> Result<(), Violation> {
        // Only the end of a reply changes whether rows need looking at.
        let mut rows_are_plain = false;
        while let Some(header) = self.down.header()? {
            if rows_are_plain && matches!(header.tag, b'D' | b'd') {
                self.down.pass(header.frame_bytes());
                continue;
            }
            if self.reply(header).is_none() {
                break;
            }
            rows_are_plain = self.question.is_none() && self.readback().is_none();
        }
        Ok(())
    }

    /// The body of the next message, once all of it is here.
    fn whole(&mut self, header: Header) -> Option<&[u8]> {
        let size = header.frame_bytes();
        self.down.has(size).then(|| &self.down.undecided()[HEADER_BYTES..size])
    }

    fn reply(&mut self, header: Header) -> Option<()> {
        let size = header.frame_bytes();
        if self.question.is_some() && !matches!(header.tag, b'A' | b'S') {
            let body = self.whole(header)?;
            if header.tag != b'E' || wire::has_field(body, "VERROR") {
                let body = Bytes::copy_from_slice(body);
                self.down.discard(size);
                let question = self.question.take()?;
                self.hear(question, header.tag, body);
                return Some(());
            }
        }
        if self.substitute(header)? {
            self.down.discard(size);
        } else {
            self.observe(header)?;
            self.down.pass(size);
        }
        match header.tag {
            b'1' | b'2' | b'3' | b'n' | b'T' | b'C' | b'I' | b's' | b'V' => {
                self.succeed(header.tag)
            }
            b'E' => self.fail(),
            b'G' => self.copy.has_begun = true,
            _ => {}
        }
        Some(())
    }

    fn observe(&mut self, header: Header) -> Option<()> {
        match header.tag {
            b'Z' => {
                let status = self.whole(header)?.first().copied().unwrap_or_default();
                self.ready(status);
            }
            b'S' => {
                let mut syntax = self.syntax;
                let mut fields = Fields(self.whole(header)?);
                syntax
                    .observe(fields.text().unwrap_or_default(), fields.text().unwrap_or_default());
                self.syntax = syntax;
            }
            _ => {}
        }
        Some(())
    }

    fn readback(&self) -> Option<Readback> {
        match &self.owed.front()?.reply {
            Reply::Describe(statement) => Readback::of(&statement.as_ref()?.command.kind),
            Reply::Execute { command, .. } | Reply::Statement { command, .. } => {
                Readback::of(&command.kind)
            }
            _ => None,
        }
    }

    /// Sends the client what it expects in place of a stand-in's reply. False for any other.
    fn substitute(&mut self, header: Header) -> Option<bool> {
        let Some(owed) = self.owed.front() else { return Some(false) };
        match (header.tag, &owed.reply, self.readback()) {
            (b'E', ..) if owed.refusal.is_some() => {
                let (error, set) = (self.legible(owed.refusal.as_deref()?), owed.set);
                if !stand_in::is_refusal(self.whole(header)?) {
                    return Some(false);
                }
                set.into_iter().for_each(|set| self.state.assign(set));
                wire::put_error(self.down.inject(), &error);
            }
            (b'C', Reply::Statement { quiet: true, .. }, _) => {}
            (b'C', ..) if owed.command().is_some_and(|command| command.traits.is_reset) => {
                frame::put(self.down.inject(), b'C', &[b"RESET\0"]);
            }
            (b'C', _, Some(Readback::Values)) => {
                frame::put(self.down.inject(), b'C', &[b"SELECT 1\0"])
            }
            (b't', Reply::Describe(Some(statement)), _) => {
                let types = wire::type_list(&statement.parameter_types);
                frame::put(self.down.inject(), b't', &[&types]);
            }
            (b'T', _, Some(readback)) => {
                let binary = self.whole(header)?.last() == Some(&1);
                readback.put_description(self.down.inject(), binary);
            }
            (b'D', reply, Some(readback)) => {
                let binary = matches!(reply, Reply::Execute { binary: true, .. });
                readback.put_row(self.down.inject(), self.state.register.value(), binary);
            }
            _ => return Some(false),
        }
        Some(true)
    }

    /// Our errors are in UTF-8. For a client of another encoding, they keep to ASCII.
    fn legible(&self, error: &Diagnostic) -> Diagnostic {
        let mut error = error.clone();
        if self.syntax.encoding != Encoding::default() {
            for text in
                [&mut error.message].into_iter().chain(&mut error.detail).chain(&mut error.hint)
            {
                *text = text.replace(|character: char| !character.is_ascii(), "?");
            }
        }
        error
    }

    fn succeed(&mut self, tag: u8) {
        let Some(owed) = self.owed.pop_if(|owed| match owed.reply {
            Reply::Parse(..) => tag == b'1',
            Reply::Bind => tag == b'2',
            Reply::Close(_) => tag == b'3',
            Reply::Describe(_) => matches!(tag, b'T' | b'n'),
            Reply::Execute { .. } => matches!(tag, b'C' | b'I' | b's'),
            Reply::Statement { .. } => matches!(tag, b'C' | b'V'),
            Reply::End | Reply::Sync => false,
        }) else {
            if tag == b'C' {
                // The backend found a statement that we did not.
                self.state.claim(Claim { snapshot: None, is_certain: false });
                self.state.doubt();
            }
            return;
        };
        let Owed { reply, claim, set, .. } = owed;
        claim.into_iter().for_each(|claim| self.state.claim(claim));
        set.into_iter().for_each(|set| self.state.assign(set));
        self.batch.is_timed = self.batch.is_open && tag != b'C';
        match reply {
            Reply::Parse(name, statement) => _ = self.prepared.insert(name, statement),
            Reply::Bind => self.state.transaction.has_bound = true,
            Reply::Close(Some(name)) => _ = self.prepared.remove(&name),
            Reply::Execute { command, .. } => {
                if self.state.may_have_committed(&command) {
                    self.state.doubt();
                }
                self.complete(command);
            }
            Reply::Statement { command, .. } => self.complete(command),
            _ => {}
        }
    }

    fn complete(&mut self, command: Command) {
        self.state.complete(&command);
        if command.redefines {
            self.forget_queries();
        }
        match (command.kind, command.body) {
            (Kind::Prepare { name, .. }, Some(body)) => {
                self.prepared.insert(Name::new(&name), body);
            }
            // A COMMIT that was prepared by Parse can be run by EXECUTE.
            (Kind::Execute { name: Some(name) }, _) => {
                let body = self.prepared.get(&Name::new(&name)).map(|body| &body.command);
                if let Some(end) = body.filter(|body| body.ends_transaction()) {
                    self.state.complete(end);
                }
            }
            (Kind::Deallocate { name: Some(name) }, _) => {
                self.prepared.remove(&Name::new(&name));
            }
            (Kind::Deallocate { name: None } | Kind::DiscardAll, _) => {
                self.prepared.retain(|name, _| *name == Name::new(b""));
            }
            _ => {}
        }
        // COPY from a file or a program never reads the client's data.
        if command.traits.copies_in {
            self.copy.open = self.copy.open.min(self.owed.copies_in());
        }
    }

    /// Their names then count as unknown, and wait for all tables.
    fn forget_queries(&mut self) {
        self.prepared.retain(|_, statement| {
            statement.command.kind != Kind::Data || statement.leading_set.is_some()
        });
    }

    fn fail(&mut self) {
        if self.owed.front().and_then(Owed::command).is_some_and(|command| command.redefines) {
            self.forget_queries();
        }
        self.state.just_set = false;
        if let Some(owed) = self.owed.front().filter(|_| !self.state.transaction.failed) {
            let claim = owed.claim.clone().map(|claim| Claim { is_certain: false, ..claim });
            claim.into_iter().for_each(|claim| self.state.claim(claim));
            // A procedure may have committed DDL before it failed.
            let is_ddl = owed.command().is_some_and(|command| command.traits.changes_catalog);
            self.state.transaction.changed_catalog |= is_ddl;
        }
        match self.owed.front().map(|owed| &owed.reply) {
            Some(Reply::End | Reply::Sync) => {}
            Some(Reply::Statement { .. }) => while self.owed.pop_if(|o| !o.is_ready()).is_some() {},
            None => self.batch.is_skipping = self.batch.is_open,
            Some(_) => {
                while let Some(skipped) = self.owed.pop_if(|o| !matches!(o.reply, Reply::Sync)) {
                    self.readies += u64::from(skipped.is_ready());
                }
                if self.owed.is_empty() {
                    (self.batch.is_open, self.batch.is_skipping) = (true, true);
                }
            }
        }
        if self.copy.open > 0 {
            (self.copy.open, self.copy.has_begun) =
                (self.copy.open.min(self.owed.copies_in()), false);
        }
    }

    fn ready(&mut self, status: u8) {
        while self.owed.pop_if(|owed| matches!(owed.reply, Reply::Statement { .. })).is_some() {}
        self.readies += u64::from(self.owed.pop_if(Owed::is_ready).is_some());
        self.state.ready(status);
        if status == b'I' && !self.portals.is_empty() {
            self.portals.retain(|_, portal| portal.batch >= self.readies);
        }
        self.syntax_is_doubtful &= !self.owed.is_empty();
    }
}
