//! One client's conversation with its backend, as a state machine over bytes.
//!
//! Requests are passed on as they come, and for each the reply that it is [`owed`] is queued. The
//! session's [`state`] changes only when that reply confirms it, so failures and skipped messages
//! need no undoing. While the register is 0 that is all, and no round trip is added.
//!
//! A message that may have to wait is left undecided until nothing is owed: the state is then exact,
//! and earlier statements' results have reached the client. Its waits are [`plan`]ned and handed out;
//! once they are over, the message is looked at afresh, and is passed on or refused.
//!
//! The simpler design, to assume that each request succeeds, answers stale after a SET that the
//! backend skipped or a Parse that failed because its name was taken.

mod admission;
mod extended;
mod owed;
mod plan;
mod prepare;
mod question;
mod replies;
mod requests;
mod simple;
mod stand_in;
mod state;
mod statement;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio_postgres::error::SqlState;

use self::admission::Admission;
pub use self::admission::Outcome;
use self::extended::Portal;
pub use self::plan::{PathAccess, Read};
use self::question::Question;
pub use self::state::Claim;
use self::state::{Register, State};
use self::statement::{Name, Prepared};
pub use self::statement::{Reads, Statement};
use super::pipe::Pipe;
use super::{RegisterSettings, Settings};
use crate::pg::frame::InvalidLength;
use crate::pg::{Diagnostic, ServerRun};
use crate::sql::{Period, Syntax};

pub struct Session {
    /// From the client to the backend.
    pub up: Pipe,
    /// From the backend to the client.
    pub down: Pipe,
    /// The server that the backend is on. No request is decided on before that is known.
    pub server: ServerRun,
    max_statement_bytes: usize,
    tableless_delay: bool,

    state: State,
    syntax: Syntax,
    /// Whether a statement may have changed the syntax, which the backend reports only when ready.
    syntax_is_doubtful: bool,
    prepared: Prepared,
    portals: foldhash::HashMap<Name, Portal>,

    owed: owed::Queue,
    batch: Batch,
    /// How many ReadyForQuery have come.
    readies: u64,
    copy: CopyIn,
    /// Whether the next request is left undecided until nothing is owed.
    is_draining: bool,
    question: Option<Question>,
    path_answer: Option<question::PathAnswer>,
    admission: Admission,
}

/// The extended-protocol messages since the last Sync or Query.
#[derive(Default)]
struct Batch {
    is_open: bool,
    /// One has failed, and the backend ignores everything up to a Sync.
    is_skipping: bool,
    /// The backend's `statement_timeout` is ticking, as it does from a Parse to the Execute.
    is_timed: bool,
    /// How many ReadyForQuery come before this batch's.
    number: u64,
}

#[derive(Default)]
struct CopyIn {
    /// How many `COPY FROM STDIN` have been sent whose data the client has yet to end.
    open: usize,
    /// Whether the backend is reading the first one's data.
    has_begun: bool,
}

/// Where a cancel request must go.
#[derive(Debug, PartialEq)]
pub enum Cancel {
    Backend,
    /// It found a statement held here, or none at all.
    Done,
}

/// A breach of the protocol, which ends the connection.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error(transparent)]
    Length(#[from] InvalidLength),
    #[error("invalid frontend message type {0}")]
    Tag(u8),
    #[error("unexpected message type 0x{0:02X} during COPY from stdin")]
    DuringCopy(u8),
}

impl From<Violation> for Diagnostic {
    fn from(violation: Violation) -> Self {
        Self::new(SqlState::PROTOCOL_VIOLATION, violation.to_string())
    }
}

impl Session {
    /// `option` is the register's value from the start-up packet, or the role's default.
    pub fn new(register: RegisterSettings, option: Option<Period>, settings: &Settings) -> Self {
        let initial = Register::new(option.unwrap_or(register.waitfordata));
        Self {
            up: Pipe::default(),
            down: Pipe::default(),
            server: ServerRun::UNKNOWN,
            max_statement_bytes: settings.max_statement_bytes.get() as usize,
            tableless_delay: register.tableless_delay,
            state: State { register: initial, ..State::default() },
            syntax: Syntax::default(),
            syntax_is_doubtful: false,
            prepared: Prepared::default(),
            portals: foldhash::HashMap::default(),
            owed: owed::Queue::default(),
            batch: Batch::default(),
            readies: 0,
            copy: CopyIn::default(),
            is_draining: false,
            question: None,
            path_answer: None,
            admission: Admission::default(),
        }
    }

    /// Whether DDL has committed since the last call. Ask before writing the replies.
    pub fn take_catalog_change(&mut self) -> bool {
        std::mem::take(&mut self.state.catalog_changed)
    }

    pub fn cancel(&mut self) -> Cancel {
        if !self.owed.is_empty() {
            return Cancel::Backend;
        }
        self.admission.is_cancelled = self.question.is_some() || self.admission.is_holding;
        Cancel::Done
    }

    /// Whether a request has come that is not decided on yet for want of a reply or a wait.
    pub fn is_paused(&self) -> bool {
        self.is_draining || self.question.is_some() || self.admission.is_holding
    }

    /// Whether the client is between statements.
    pub fn is_at_rest(&self) -> bool {
        self.owed.is_empty() && !self.is_paused() && self.up.undecided().is_empty()
    }

    /// Whether one side's short message is out, and it is the other's turn.
    pub fn is_conversing(&self) -> bool {
        self.up.is_slack() && self.down.is_slack()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.state.transaction.in_block || self.batch.is_open
    }

    /// Gives back the memory that a burst took.
    pub fn shrink(&mut self) {
        self.up.shrink();
        self.down.shrink();
        self.owed.shrink();
    }

    /// Tells the client why its read of no table is going to take `period`.
    pub fn announce_sleep(&mut self, period: Duration) {
        let seconds = period.as_secs_f64();
        let message =
            format!("WAITFORDATA delays this statement by {seconds} s: it reads no table");
        let notice = Diagnostic::new(SqlState::SUCCESSFUL_COMPLETION, message)
            .with_hint("Put /* waitfordata=0 */ before it, or set tableless_delay = false.");
        super::wire::put_notice(self.down.inject(), &notice);
    }

    /// Sends the backend a Flush. Any message stops its `idle_in_transaction_session_timeout` and
    /// `idle_session_timeout`, until it is next ready.
    pub fn flush_backend(&mut self) {
        postgres_protocol::message::frontend::flush(self.up.inject());
    }
}

/// The error of a statement that was cancelled while it was held.
pub fn cancelled() -> Diagnostic {
    Diagnostic::new(SqlState::QUERY_CANCELED, "canceling statement due to user request")
}
