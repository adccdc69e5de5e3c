//! What belongs to one server connection: which server it is on, its cancel key, its portals, and
//! how far it has got with the messages that it was sent.
//!
//! The invariant: `owed` has one entry for each reply that the backend will send, in order. So after
//! an error it drops just what PostgreSQL skips: the rest of a Query, or all up to the next Sync.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use postgres_protocol::message::frontend;

use super::definition::Definition;
use super::named::{Name, Named};
use super::owed::{Owed, Queue, Reply};
use super::question::{Question, Topic};
use super::state::State;
use super::statement::Portal;
use crate::pg::ServerRun;
use crate::pg::frame::Frame;
use crate::proxy::pipe::Pipe;

#[derive(Default)]
pub struct Backend {
    /// No request is decided on before this is known.
    server: ServerRun,
    /// The body of its BackendKeyData: the PID, then the secret.
    key: Bytes,
    /// As far as replies have confirmed them.
    portals: Named<Arc<Portal>>,
    owed: Queue,
    /// Whether the next request is left undecided until nothing is owed.
    is_catching_up: bool,
    question: Option<Question>,
    pipeline: Pipeline,
    /// How many `COPY FROM STDIN` have been sent whose data the client has yet to end.
    open_copies: usize,
    /// Whether it is reading the first one's data.
    copy_has_begun: bool,
    /// Whether a statement may have changed the syntax, which it reports only when ready.
    syntax_is_doubtful: bool,
}

/// The extended-protocol messages since the last Sync or Query.
#[derive(Default)]
struct Pipeline {
    is_open: bool,
    /// One has failed, and the backend ignores everything up to a Sync.
    is_skipping: bool,
    /// The backend's `statement_timeout` is ticking, as it does from a Parse to the Execute.
    is_timed: bool,
}

impl Backend {
    pub fn new(server: ServerRun, key: Bytes) -> Self {
        Self { server, key, ..Self::default() }
    }

    /// Goes on with another connection. Only a transaction's start can have been left behind.
    pub fn move_to(&mut self, server: ServerRun, key: Bytes) {
        (self.server, self.key) = (server, key);
    }

    /// Its key goes back to the pool with the connection.
    pub fn leave(&mut self) -> Bytes {
        std::mem::take(&mut self.key)
    }

    pub fn server(&self) -> ServerRun {
        self.server
    }

    pub fn key(&self) -> &Bytes {
        &self.key
    }

    pub fn owed(&self) -> &Queue {
        &self.owed
    }

    pub fn is_in_pipeline(&self) -> bool {
        self.pipeline.is_open
    }

    /// An open pipeline is an implicit transaction.
    pub fn is_in_transaction(&self, state: &State) -> bool {
        state.transaction.in_block || self.pipeline.is_open
    }

    pub fn is_skipping(&self) -> bool {
        self.pipeline.is_skipping
    }

    pub fn is_timed(&self) -> bool {
        self.pipeline.is_timed
    }

    pub fn syntax_is_doubtful(&self) -> bool {
        self.syntax_is_doubtful
    }

    pub fn is_answering(&self) -> bool {
        self.question.is_some()
    }

    /// Whether the next request needs a reply that has yet to come.
    pub fn is_awaited(&self) -> bool {
        self.is_catching_up || self.is_answering()
    }

    /// `None` from the sending of a `COPY FROM STDIN` until it has begun or failed.
    pub fn reads_copy_data(&self) -> Option<bool> {
        (self.open_copies == 0 || self.copy_has_begun).then_some(self.open_copies > 0)
    }

    pub fn portal(&self, name: &Name) -> Option<&Arc<Portal>> {
        self.portals.get(name)
    }

    /// Takes note of a message that has been sent, or of one statement of a Query.
    pub fn expect(&mut self, owed: Owed) {
        if let Some(command) = owed.command() {
            self.open_copies += usize::from(command.traits.copies_in && owed.refusal.is_none());
            self.syntax_is_doubtful |= command.traits.changes_syntax;
        }
        self.pipeline.is_open = true;
        if owed.is_ready() {
            self.pipeline = Pipeline::default();
        }
        self.owed.push(owed);
    }

    /// Gives `None` as long as replies are owed.
    pub fn catch_up(&mut self, up: &mut Pipe) -> Option<()> {
        self.is_catching_up = !self.owed.is_empty();
        if self.is_catching_up && self.pipeline.is_open {
            frontend::flush(up.inject());
        }
        (!self.is_catching_up).then_some(())
    }

    pub fn ask(&mut self, topic: Topic, up: &mut Pipe) {
        self.question = Some(Question::put(topic, self.pipeline.is_open, up.inject()));
    }

    pub fn ask_environment(&mut self, sql: &str, up: &mut Pipe) {
        self.question = Some(Question::environment(sql, up.inject()));
    }

    pub fn prepare(&mut self, name: &Name, definition: Option<&Definition>, up: &mut Pipe) {
        let question = Question::prepare(name, definition, self.pipeline.is_open, up.inject());
        self.question = Some(question);
    }

    /// Takes one reply to our question. After the last, gives the question back, and the status of a
    /// ReadyForQuery if that tells of the client's transaction.
    pub fn hear(&mut self, reply: Frame, up: &mut Pipe) -> Option<(Question, Option<u8>)> {
        let question = self.question.take_if(|question| question.hear(&reply, up.inject()))?;
        self.pipeline.is_timed = false;
        let tells = reply.tag == b'Z'
            && (std::mem::take(&mut self.pipeline.is_open) || question.answer.is_err());
        Some((question, tells.then(|| reply.body.first().copied().unwrap_or_default())))
    }

    pub fn begin_copy(&mut self) {
        self.copy_has_begun = true;
    }

    pub fn end_copy(&mut self) {
        (self.open_copies, self.copy_has_begun) = (self.open_copies.saturating_sub(1), false);
    }

    /// The reply that a message with `tag` completes, if it is the one that is owed.
    pub fn succeed(&mut self, tag: u8) -> Option<Owed> {
        let owed = self.pop_if(|owed| owed.is_completed_by(tag))?;
        self.pipeline.is_timed = self.pipeline.is_open && tag != b'C';
        match &owed.reply {
            Reply::Bind(name, portal) => {
                self.portals.insert(*name, Arc::clone(portal), portal.statement.bytes());
            }
            Reply::Execute { portal: Some(portal), .. } => portal.has_run.store(true, Relaxed),
            Reply::ClosePortal(name) => self.portals.remove(name),
            Reply::Portal => self.portals.remove(&Name::EMPTY),
            _ => {}
        }
        // COPY from a file or a program never reads the client's data.
        if owed.command().is_some_and(|command| command.traits.copies_in) {
            self.open_copies = self.open_copies.min(self.owed.copies_in());
        }
        Some(owed)
    }

    pub fn fail(&mut self) {
        match self.owed.front().map(|owed| &owed.reply) {
            Some(Reply::End { .. } | Reply::Sync) => {}
            Some(Reply::Statement { .. }) => while self.pop_if(|o| !o.is_ready()).is_some() {},
            None => self.pipeline.is_skipping = self.pipeline.is_open,
            Some(_) => {
                while self.pop_if(|owed| !matches!(owed.reply, Reply::Sync)).is_some() {}
                if self.owed.is_empty() {
                    (self.pipeline.is_open, self.pipeline.is_skipping) = (true, true);
                }
            }
        }
        if self.open_copies > 0 {
            self.open_copies = self.open_copies.min(self.owed.copies_in());
            self.copy_has_begun = false;
        }
    }

    pub fn ready(&mut self, status: u8) {
        while self.pop_if(|owed| matches!(owed.reply, Reply::Statement { .. })).is_some() {}
        self.pop_if(Owed::is_ready);
        if status == b'I' {
            self.portals.retain(|_, _| false);
        }
        self.syntax_is_doubtful &= !self.owed.is_empty();
    }

    fn pop_if(&mut self, test: impl FnOnce(&Owed) -> bool) -> Option<Owed> {
        let owed = self.owed.pop_if(test)?;
        self.is_catching_up &= !self.owed.is_empty();
        Some(owed)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.portals.bytes() + self.owed.bytes()
    }
}
