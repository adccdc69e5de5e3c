//! The client's next message, and what can be done with it: hold it, pass it on or refuse it.
//!
//! A step that gives `None` can go no further with the message for now. It is run again from its
//! start, so it must send nothing before the last point at which it may give `None`.

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio_postgres::error::SqlState;

use super::backend::Backend;
use super::client::Client;
use super::hold::{Hold, Outcome};
use super::memory::{Holdings, Memory};
use super::named::Name;
use super::owed::{Owed, Reply};
use super::plan::{Candidate, Circumstances, plan};
use super::pooled::{Demand, Pooled};
use super::question::Topic;
use super::routed::Routed;
use super::stand_in;
use super::statement::{Assignment, SqlText, Statement};
use crate::pg::Diagnostic;
use crate::pg::frame::{HEADER_BYTES, Header};
use crate::proxy::pipe::{LARGE_BYTES, Pipe};
use crate::sql::{self, Syntax};

pub struct Request<'a> {
    pub header: Header,
    pub up: &'a mut Pipe,
    pub down: &'a Pipe,
    pub hold: &'a mut Hold,
    pub client: &'a Client,
    pub backend: &'a mut Backend,
    pub memory: &'a mut Memory,
    pub pooled: Option<&'a mut Pooled>,
    pub routed: Option<&'a mut Routed>,
}

impl Request<'_> {
    /// As much of the body as has come.
    pub fn body(&self) -> &[u8] {
        let bytes = self.up.undecided();
        &bytes[HEADER_BYTES..bytes.len().min(self.header.frame_bytes())]
    }

    /// Gives `Some` once the whole message is here. One that is too large is refused.
    pub fn buffer(&mut self) -> Option<()> {
        let (size, limit) = (self.header.body_bytes, self.memory.max_statement_bytes());
        if size > limit && self.may_refuse() {
            let error = Diagnostic::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "statement is too large")
                .with_detail(format!("It has {size} bytes; proxy.max_statement_bytes is {limit}."))
                .with_hint("Send large values as parameters or with COPY, or raise the setting.");
            return self.fail(error);
        }
        let size = self.header.frame_bytes();
        if size > LARGE_BYTES {
            // With nothing before it, it is written from where it was read, and not copied.
            self.up.outgoing().is_empty().then_some(())?;
            if !self.up.has_room_for(size) {
                self.pay(|memory, held| memory.ask_for_buffer(held, size))?;
                self.up.make_room_for(size);
            }
        }
        self.up.has(size).then_some(())
    }

    /// Refuses the message unless the budget has `bytes` for deciding on it. A little is always
    /// granted, unless the session `keeps` it.
    pub fn afford(&mut self, bytes: usize, keeps: bool) -> Option<()> {
        if keeps || bytes > LARGE_BYTES {
            self.pay(|memory, held| memory.ask(held, bytes))?;
        }
        Some(())
    }

    fn pay(
        &mut self,
        ask: impl FnOnce(&mut Memory, Holdings) -> Result<(), Diagnostic>,
    ) -> Option<()> {
        let (up, down, pooled) = (&*self.up, self.down, self.pooled.as_deref());
        let held = Holdings { up, down, client: self.client, backend: self.backend, pooled };
        match ask(self.memory, held) {
            Err(error) if self.may_refuse() => self.fail(error),
            _ => Some(()),
        }
    }

    /// Limits can change during a wait. A message that has waited must take its outcome all the same,
    /// or the next one would.
    fn may_refuse(&self) -> bool {
        !self.hold.is_released()
    }

    /// Whether the text may be read differently by the backend. `None` until the backend has
    /// reported its syntax, if it is about to.
    pub fn doubts_text(&mut self) -> Option<bool> {
        let is_doubtful = self.backend.syntax_is_doubtful() && Syntax::matters_for(self.body());
        if is_doubtful && !self.backend.is_in_pipeline() {
            self.backend.catch_up(self.up)?;
        }
        Some(is_doubtful)
    }

    /// How to read a `text` of this message.
    pub fn sql<'t>(&self, text: &'t [u8], is_doubtful: bool) -> SqlText<'t> {
        SqlText {
            text,
            syntax: self.client.syntax(),
            is_doubtful,
            keeps_definitions: self.pooled.is_some() || self.routed.is_some(),
        }
    }

    /// Whether the register is 0, as far as replies have confirmed, and the message has not been held.
    pub fn is_unwaiting(&self) -> bool {
        !self.hold.is_released() && !self.client.state().register.may_be_on()
    }

    /// In a pool, a text that cannot wait stands in line before it is read, so that it is read once.
    pub fn connect_unless_it_waits(&mut self) -> Option<()> {
        if self.pooled.as_ref().is_none_or(|pooled| pooled.is_attached())
            || !self.is_unwaiting()
            || sql::mentions(self.body(), b"waitfordata")
            || sql::mentions(self.body(), b"execute")
        {
            return Some(());
        }
        self.pooled.as_mut()?.connect(self.backend, self.up)
    }

    /// In a pool, says what [`Self::equip`] has to see to. Call it before any wait.
    pub fn foresee(&mut self, demand: impl FnOnce(&Self) -> Demand) {
        let position = self.up.position();
        if self.pooled.as_ref().is_some_and(|pooled| !pooled.has_foreseen(position)) {
            let demand = demand(self);
            if let Some(pooled) = &mut self.pooled {
                pooled.foresee(position, demand);
            }
        }
    }

    /// In a pool, gives `None` until a connection is ready for the message, and if it has been refused.
    /// Once it has given `Some`, it does so again.
    pub fn equip(&mut self) -> Option<()> {
        let Some(pooled) = &mut self.pooled else {
            let Some(routed) = &mut self.routed else { return Some(()) };
            return routed.equip(self.client, self.backend, self.up);
        };
        pooled.equip(self.client, self.backend, self.up).unwrap_or_else(|error| self.give_up(error))
    }

    /// Refuses a message that a pool cannot serve, whether or not it has waited.
    pub fn give_up<T>(&mut self, error: Diagnostic) -> Option<T> {
        self.hold.take_outcome();
        self.fail(error)
    }

    fn take_outcome(&mut self) -> Option<Outcome> {
        if self.hold.lets_run() {
            self.equip()?;
        }
        self.hold.take_outcome()
    }

    /// Whether the register may be above 0 for this statement; `None` until that is known.
    pub fn may_wait(&mut self) -> Option<bool> {
        if self.backend.owed().decides_waits() {
            self.backend.catch_up(self.up)?;
        }
        Some(
            self.hold.is_released()
                || self.client.state().register.may_be_on() && !self.is_on_source(),
        )
    }

    /// Gives `None` until it is known what an EXECUTE in this Query would run.
    pub fn learn_executed(&mut self) -> Option<()> {
        if self.backend.owed().has_parses() && sql::mentions(self.body(), b"execute") {
            self.backend.catch_up(self.up)?;
        }
        Some(())
    }

    /// There, all is current.
    fn is_on_source(&self) -> bool {
        self.routed.as_ref().is_some_and(|routed| routed.is_on_source())
    }

    /// Gives `None` until the candidate's waits are over.
    pub fn wait_for(&mut self, candidate: &Candidate) -> Option<Outcome> {
        if self.hold.is_released() {
            return self.take_outcome();
        } else if self.is_on_source() {
            return Some(Outcome::default());
        }
        self.backend.catch_up(self.up)?;
        let transaction = &self.client.state().transaction;
        if self.backend.is_in_pipeline() && !transaction.has_bound && !transaction.in_block {
            // Ending it loses nothing, and frees its locks and its snapshot. A question inside it
            // would count as a first statement, after which VACUUM or a COMMIT in a CALL fails.
            self.backend.ask(Topic::Nothing, self.up);
            return None;
        }
        let circumstances = Circumstances {
            is_outside: !self.backend.is_in_transaction(self.client.state()),
            is_prepared: !matches!(self.header.tag, b'Q' | b'P'),
            isolation: self.hold.isolation,
        };
        match plan(self.client, candidate, circumstances) {
            Ok(reads) if reads.is_empty() || !self.backend.is_timed() => {
                self.hold.begin(reads, self.up.position() + self.up.undecided().len() as u64);
            }
            // The plan needs the level, or a statement of ours must complete to stop the timer.
            _ => {
                if let Some(pooled) = &mut self.pooled {
                    pooled.connect(self.backend, self.up)?;
                }
                self.backend.ask(Topic::Isolation, self.up);
            }
        }
        self.take_outcome()
    }

    /// Sends the message on, or else `rewritten` in its place.
    pub fn forward(&mut self, rewritten: Option<BytesMut>, owed: Owed) -> Option<()> {
        if let Some(message) = rewritten {
            self.up.inject().extend_from_slice(&message);
            self.up.discard(self.header.frame_bytes());
        } else {
            self.up.pass(self.header.frame_bytes());
        }
        if owed.is_ready() {
            self.hold.stop_sharing();
        }
        self.pooled.iter_mut().for_each(|pooled| pooled.sent(&owed));
        self.backend.expect(owed);
        Some(())
    }

    /// Has the backend fail in the message's place.
    pub fn refuse<T>(&mut self, mut outcome: Outcome, set: Option<Assignment>) -> Option<T> {
        let is_unnamed = self.header.tag == b'P' && self.body().first() == Some(&0);
        let mut message = BytesMut::new();
        stand_in::put_refusal(is_unnamed, &mut message);
        let reply = match is_unnamed {
            true => Reply::Parse(Name::EMPTY, Statement::unknown().into()),
            false => Reply::Refusal,
        };
        let (first_snapshot, refusal) = (outcome.first_snapshot(0, false), outcome.take_refusal(0));
        self.hold.forget_wait(None);
        self.forward(Some(message), Owed { reply, first_snapshot, set, refusal });
        if matches!(self.header.tag, b'Q' | b'F') {
            frontend::sync(self.up.inject());
            self.backend.expect(Reply::Sync.into());
        }
        None
    }

    /// Refuses a message that has not waited.
    pub fn fail<T>(&mut self, error: Diagnostic) -> Option<T> {
        self.hold.isolation = None;
        self.refuse(Outcome::refusing(error), None)
    }
}
