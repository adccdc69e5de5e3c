//! One client's conversation with a backend, as a state machine over bytes.
//!
//! The invariant: the [`Client`]'s state is what the backend's replies have confirmed, and no more.
//! A [`Request`] can only read that state. It is passed on as it comes, and the [`Backend`] queues the
//! reply that it is owed, with what becomes true if it succeeds. Only [`Replies`] applies that, so
//! failures and skipped messages need no undoing. While the register is 0 that is all, and no round
//! trip is added.
//!
//! A message that may have to wait is left undecided until nothing is owed: the state is then exact,
//! and earlier statements' results have reached the client. Its waits are [`plan`]ned and handed out;
//! once they are over, the message is looked at afresh, and is passed on or refused.
//!
//! The simpler design, to assume that each request succeeds, answers stale after a SET that the
//! backend skipped or a Parse that failed because its name was taken.

mod backend;
mod client;
mod definition;
mod extended;
mod familiar;
mod hold;
mod interruption;
mod lodging;
mod memory;
mod named;
mod owed;
mod plan;
mod pooled;
mod prepare;
mod question;
mod replies;
mod request;
mod routed;
mod simple;
mod stand_in;
mod state;
mod statement;
#[cfg(test)]
mod tests;

use tokio_postgres::error::SqlState;

pub use self::backend::Backend;
pub use self::client::Client;
pub use self::hold::{Hold, Outcome, cancelled};
use self::interruption::Interruption;
pub use self::interruption::Signal;
pub use self::lodging::is_refusal;
use self::memory::{Holdings, Memory};
use self::owed::Reply;
pub use self::plan::{PathAccess, Read};
pub use self::pooled::{Activity, Parameters, Pooled, Present, share_if_equal};
pub use self::question::Topic;
use self::replies::Replies;
use self::request::Request;
pub use self::routed::{Departure, Homecoming, Routed, Script, Tally, Why};
use self::state::State;
pub use self::statement::{Reads, Statement};
use super::pipe::Pipe;
use super::prefetch::prefetch;
use crate::limits::Account;
use crate::pg::Diagnostic;
use crate::pg::frame::Header;
use question::NewLock;

pub struct Session {
    /// From the client to the backend.
    pub up: Pipe,
    /// From the backend to the client.
    pub down: Pipe,
    pub hold: Hold,
    /// With `--pool transaction`.
    pub pooled: Option<Pooled>,
    /// On the routed port, and with `--replica`.
    pub routed: Option<Box<Routed>>,
    client: Client,
    backend: Backend,
    memory: Memory,
    interruption: Interruption,
}

impl Session {
    pub fn new(client: Client, backend: Backend, account: Account) -> Self {
        let (up, down, hold, pooled, routed, interruption) = Default::default();
        Self {
            up,
            down,
            hold,
            pooled,
            routed,
            client,
            backend,
            memory: Memory::new(account),
            interruption,
        }
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// Fetches what it has on the heap and is about to need.
    pub fn prefetch(&self) {
        prefetch(self.up.undecided());
        self.backend.owed().prefetch();
        self.pooled.iter().for_each(|pooled| prefetch(pooled.activity.statements.as_slice()));
    }

    pub fn state(&self) -> &State {
        self.client.state()
    }

    /// Decides on all of the backend's messages that have come.
    #[inline]
    pub fn advance_replies(&mut self) -> Result<(), Box<Diagnostic>> {
        if !self.down.has_input() {
            return Ok(());
        }
        let Self { up, down, hold, client, backend, interruption, pooled, routed, .. } = self;
        let (pooled, routed) = (pooled.as_mut(), routed.as_deref_mut());
        Replies { up, down, hold, client, backend, interruption, pooled, routed }
            .advance()
            .map_err(violation)
    }

    /// The signal whose error is held back until [`Self::explain_signal`].
    pub fn unexplained_signal(&self) -> Option<Signal> {
        let Interruption::Unexplained(signal) = self.interruption else { return None };
        Some(signal)
    }

    pub fn explain_signal(&mut self, is_conflict: bool) {
        self.interruption = Interruption::Explained { is_conflict };
    }

    /// Decides on as many of the client's messages as it can.
    pub fn advance_requests(&mut self) -> Result<(), Box<Diagnostic>> {
        while let Some(header) = self.up.header().map_err(violation)? {
            let position = self.up.position();
            if !self.is_paused() {
                self.decide(header)?;
            }
            if self.up.position() == position {
                break;
            }
        }
        Ok(())
    }

    fn decide(&mut self, header: Header) -> Result<(), Box<Diagnostic>> {
        let Self { up, down, hold, client, backend, memory, pooled, routed, .. } = self;
        let (size, mut pooled) = (header.frame_bytes(), pooled.as_mut());
        let step = match header.tag {
            tag if pooled.as_ref().is_some_and(|pooled| tag == b'X' || pooled.has_left) => {
                pooled.into_iter().for_each(|pooled| pooled.has_left = true);
                up.discard(size);
                return Ok(());
            }
            b'd' | b'H' | b'X' | b'c' | b'f' => {
                if matches!(header.tag, b'c' | b'f') {
                    backend.end_copy();
                }
                up.consume(size, pooled.is_none_or(|pooled| pooled.is_attached()));
                return Ok(());
            }
            b'Q' => simple::query,
            b'F' => simple::function_call,
            b'P' => extended::parse,
            b'B' => extended::bind,
            b'D' => extended::describe,
            b'E' => extended::execute,
            b'C' => extended::close,
            b'S' => |request: &mut Request| request.forward(None, Reply::Sync.into()),
            tag => return Err(violation(format!("invalid frontend message type {tag}"))),
        };
        match (header.tag, backend.reads_copy_data()) {
            // Whether a Sync counts depends on whether the backend is reading COPY data when it
            // comes. So it waits here until that is known, and is ignored here if so.
            (_, None) => {}
            (b'S', Some(true)) => up.discard(size),
            (tag, Some(true)) => {
                let message = format!("unexpected message type 0x{tag:02X} during COPY from stdin");
                return Err(violation(message));
            }
            // What is owed takes memory, so a client that has too much of that waits for it.
            _ if backend.owed().is_full()
                || memory.is_overdrawn() && !backend.owed().is_empty() =>
            {
                backend.catch_up(up);
            }
            (tag, _) if tag != b'S' && backend.is_skipping() => up.discard(size),
            _ if !backend.is_in_pipeline()
                && pooled.as_mut().is_some_and(|pooled| pooled.is_overdue())
                && backend.catch_up(up).is_none() => {}
            (tag, _) => {
                let failure = pooled.as_mut().and_then(|pooled| pooled.failure.take());
                let routed = routed.as_deref_mut();
                let request = &mut Request {
                    header,
                    up,
                    down,
                    hold,
                    client,
                    backend,
                    memory,
                    pooled,
                    routed,
                };
                match failure.filter(|_| tag != b'S') {
                    Some(error) => request.give_up(*error),
                    None if request.routed.is_some() => {
                        routed::consider(request).and_then(|()| step(request))
                    }
                    None => step(request),
                };
            }
        }
        Ok(())
    }

    /// Call it only while nothing is owed. For the search path, a read's [`PathAccess`] must allow it.
    pub fn ask(&mut self, topic: Topic) {
        self.backend.ask(topic, &mut self.up);
    }

    /// Has the backend take in the catalog as it is now. False if its next statement will do that anyway.
    pub fn ask_to_refresh_catalog(&mut self) -> bool {
        let state = self.client.state();
        if !self.backend.is_in_transaction(state) || state.transaction.failed {
            return false;
        }
        // Until the first snapshot, the client may still choose how its transaction is isolated.
        self.ask(Topic::Catalog(match &state.transaction.first_snapshot {
            _ if !state.transaction.in_block => NewLock::Passing,
            Some(first) if first.is_certain => NewLock::Passing,
            Some(_) => NewLock::Second,
            None => NewLock::First,
        }));
        true
    }

    /// Whether DDL has committed since the last call. Ask before writing the replies.
    pub fn take_catalog_change(&mut self) -> bool {
        self.client.take_catalog_change()
    }

    /// Cancels a statement that is held. True if one is running, which only the backend can cancel.
    pub fn cancel(&mut self) -> bool {
        if !self.backend.owed().is_empty() {
            return self.pooled.as_ref().is_none_or(|pooled| pooled.is_attached());
        }
        match self.pooled.as_mut().filter(|_| !self.hold.is_holding()) {
            Some(pooled) if pooled.is_paused() || pooled.is_preparing() => {
                if !self.up.undecided().is_empty() {
                    pooled.fail(cancelled());
                }
                pooled.is_preparing()
            }
            _ => {
                self.hold.cancel(self.backend.is_answering());
                false
            }
        }
    }

    /// Whether a request has come that is not decided on yet for want of a reply or a wait.
    pub fn is_paused(&self) -> bool {
        self.backend.is_awaited()
            || self.hold.is_holding()
            || self.pooled.as_ref().is_some_and(|pooled| pooled.is_paused())
    }

    /// Whether the client is between statements.
    pub fn is_at_rest(&self) -> bool {
        self.backend.owed().is_empty() && !self.is_paused() && self.up.undecided().is_empty()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.backend.is_in_transaction(self.client.state())
    }

    /// Tells the budget what is held now.
    pub fn report_memory(&mut self) {
        let Self { up, down, client, backend, memory, pooled, .. } = self;
        memory.report(Holdings { up, down, client, backend, pooled: pooled.as_ref() });
    }

    /// Gives back the buffers that it can do without.
    pub fn shrink(&mut self) {
        let is_at_rest = self.is_at_rest();
        self.up.shrink(is_at_rest);
        self.down.shrink(is_at_rest);
    }
}

/// A breach of the protocol, which ends the connection.
fn violation(message: impl ToString) -> Box<Diagnostic> {
    Box::new(Diagnostic::new(SqlState::PROTOCOL_VIOLATION, message.to_string()))
}
