//! What a session adds with `--pool transaction`, when its connection comes and goes.
//!
//! The invariant: a message that runs anything is sent only once it is *equipped*: there is a
//! connection, it has the prepared statements that the message names and none of another client's,
//! and what the message may leave there is noted in the [`Activity`].

mod activity;
mod demand;
mod parameters;
mod present;
mod understudy;

use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use tokio_postgres::error::SqlState;

pub use self::activity::Activity;
pub use self::demand::{Demand, Need};
pub use self::parameters::{Parameters, share_if_equal};
pub use self::present::Present;
use self::understudy::Understudy;
use super::backend::Backend;
use super::client::Client;
use super::definition::Definition;
use super::named::Name;
use super::owed::{self, Owed, Reply};
use crate::pg::Diagnostic;
use crate::pg::frame;
use crate::proxy::pipe::Pipe;
use crate::proxy::wire::STALE_PLAN;
use crate::sql::Kind;

/// A client that never lets its replies catch up is made to, after this many Syncs and Queries. It is
/// a prime, so that one of these pauses falls between two transactions.
const MAX_OVERLAPPING: u32 = 61;

#[derive(Clone, Copy, Default, PartialEq)]
enum Link {
    #[default]
    Detached,
    /// Its connection runs a query of the pool's.
    Away,
    Attached,
}

#[derive(Default)]
pub struct Pooled {
    link: Link,
    /// Whether the next message is waiting for a connection, or is about to use the one it has got.
    pub is_wanted: bool,
    /// The error that the next message gets in place of running.
    pub failure: Option<Box<Diagnostic>>,
    pub activity: Activity,
    /// Whether the client has sent Terminate.
    pub has_left: bool,
    /// The position of the last message that was foreseen, and its demand until it is equipped.
    foreseen: Option<u64>,
    demand: Option<Demand>,
    present: Present,
    /// Whether the statements of earlier clients have been closed, which is done once for each lease.
    is_tidy: bool,
    /// How many CloseComplete are to come for the statements of earlier clients.
    hidden_closes: usize,
    preparing: Option<Preparation>,
    told: Parameters,
    /// The report of `application_name` after a RESET, and the one that the client expects then.
    renaming: Option<[Box<[u8]>; 2]>,
    overlapping: u32,
    understudy: Understudy,
}

impl Pooled {
    pub fn new(renaming: Option<[Box<[u8]>; 2]>) -> Self {
        Self { renaming, ..Self::default() }
    }

    pub fn is_attached(&self) -> bool {
        self.link == Link::Attached
    }

    pub(super) fn is_paused(&self) -> bool {
        self.link == Link::Away || self.is_wanted && self.link == Link::Detached
    }

    pub(super) fn is_preparing(&self) -> bool {
        self.preparing.is_some()
    }

    /// Whether nothing of ours keeps the connection.
    pub(super) fn can_detach(&self) -> bool {
        self.is_attached() && !self.is_wanted && self.hidden_closes == 0
    }

    pub fn fail(&mut self, error: Diagnostic) {
        (self.failure, self.is_wanted) = (Some(Box::new(error)), false);
    }

    /// The SQL that takes up the transaction that was under way when the last connection went.
    pub fn resumption(&self) -> Option<Vec<u8>> {
        self.activity.prologue.sql(self.understudy.has_aborted)
    }

    pub(super) fn attach(
        &mut self,
        present: Present,
        parameters: &mut Parameters,
        down: &mut Pipe,
    ) {
        parameters.tell(&mut self.told, down);
        if std::mem::take(&mut self.understudy).has_aborted {
            self.activity.prologue.end();
        }
        (self.link, self.present, self.overlapping) = (Link::Attached, present, 0);
    }

    pub(super) fn detach(&mut self, parameters: &mut Parameters) -> Present {
        self.link = Link::Away;
        parameters.become_like(&self.told);
        std::mem::take(&mut self.present)
    }

    pub fn let_go(&mut self) {
        (self.link, self.is_tidy) = (Link::Detached, false);
    }

    pub(super) fn stand_in(&mut self, up: &mut Pipe, down: &mut Pipe, client: &Client) -> bool {
        self.understudy.answer(up, down, client.state().transaction.in_block)
    }

    /// Whether the replies should catch up now, so that another client can have a turn.
    pub(super) fn is_overdue(&mut self) -> bool {
        let is_overdue = self.overlapping >= MAX_OVERLAPPING;
        self.overlapping %= MAX_OVERLAPPING;
        is_overdue
    }

    pub(super) fn has_foreseen(&self, position: u64) -> bool {
        self.foreseen == Some(position)
    }

    pub(super) fn foresee(&mut self, position: u64, demand: Demand) {
        (self.foreseen, self.demand) = (Some(position), Some(demand));
    }

    /// Gives `None` until there is a connection.
    pub(super) fn connect(&mut self, backend: &mut Backend, up: &mut Pipe) -> Option<()> {
        if !self.is_attached() {
            backend.catch_up(up)?;
        }
        self.is_wanted = true;
        self.is_attached().then_some(())
    }

    /// Gives `Ok(None)` until the message that was foreseen may be sent.
    pub(super) fn equip(
        &mut self,
        client: &Client,
        backend: &mut Backend,
        up: &mut Pipe,
    ) -> Result<Option<()>, Diagnostic> {
        if self.connect(backend, up).and_then(|()| self.tidy(client, backend, up)).is_none() {
            return Ok(None);
        }
        let Some(demand) = &mut self.demand else { return Ok(Some(())) };
        if demand.executes() {
            // What SQL runs may be a statement whose Parse is still under way.
            let Some(()) = backend.catch_up(up) else { return Ok(None) };
            demand.follow_executions(client);
        }
        let change = self.next_change(client, backend);
        if change.is_some() && backend.catch_up(up).is_none() {
            return Ok(None);
        }
        match change {
            Some((_, Change::Define(own))) if !own.reads_alike_in(client.syntax()) => {
                let why = "client_encoding or standard_conforming_strings has changed since.";
                return Err(stale_plan().with_detail(why));
            }
            Some((name, Change::Define(own))) => self.prepare(name, Some(own), backend, up),
            Some((name, Change::Reserve)) => self.prepare(name, None, backend, up),
            Some((_, Change::Forget)) => {
                frame::put(up.inject(), b'C', &[b"S\0"]);
                self.hidden_closes += 1;
            }
            None => {}
        }
        if let Some(demand) = self.demand.as_mut().filter(|_| self.preparing.is_none()) {
            demand.hand_in(&mut self.activity, client);
            self.demand = None;
        }
        Ok(self.preparing.is_none().then_some(()))
    }

    fn tidy(&mut self, client: &Client, backend: &mut Backend, up: &mut Pipe) -> Option<()> {
        if !self.is_tidy && self.present.count() > 0 {
            backend.catch_up(up)?;
            self.hidden_closes = self.present.tidy(client, up.inject());
        }
        self.is_tidy = true;
        Some(())
    }

    /// What the connection must be told first. A reply that is owed may yet make it needless.
    fn next_change(&self, client: &Client, backend: &Backend) -> Option<(Name, Change)> {
        let lacking = |need: &(Name, Need)| Some((need.0, self.lacks(*need, client, backend)?));
        // What an EXECUTE returns depends on the statement that it runs, so that has to be there.
        let is_execute = |(name, _): &(Name, Change)| {
            client.prepared(name).is_some_and(|it| matches!(it.command.kind, Kind::Execute { .. }))
        };
        self.demand.as_ref()?.needs().filter_map(lacking).min_by_key(is_execute)
    }

    fn lacks(
        &self,
        (name, need): (Name, Need),
        client: &Client,
        backend: &Backend,
    ) -> Option<Change> {
        if let owed::Definition::Pending(_) = backend.owed().definition(&name) {
            return None;
        }
        let own = client.prepared(&name);
        match own.and_then(|own| own.definition.as_ref()) {
            Some(_) if need == Need::Name => {
                (!self.present.has_name(&name)).then_some(Change::Reserve)
            }
            Some(own) => (!self.present.has(&name, own)).then(|| Change::Define(Arc::clone(own))),
            None => name.is_empty().then_some(Change::Forget),
        }
    }

    fn prepare(
        &mut self,
        name: Name,
        definition: Option<Arc<Definition>>,
        backend: &mut Backend,
        up: &mut Pipe,
    ) {
        backend.prepare(&name, definition.as_deref(), up);
        self.preparing = Some(Preparation { name, definition, since: Instant::now() });
    }

    /// Takes the backend's description of the statement that it has prepared again.
    pub(super) fn prepared(&mut self, answer: Result<Vec<u8>, Diagnostic>, is_there: bool) {
        let Some(Preparation { name, definition, since }) = self.preparing.take() else { return };
        let outcome = answer.and_then(|description| {
            let is_same = definition.as_ref().is_none_or(|it| it.returns(&description));
            is_same.then_some(()).ok_or_else(stale_plan)
        });
        match is_there {
            // One that is unfit takes up its name, and is closed before that is used again.
            true => {
                let fit = definition.as_ref().filter(|_| outcome.is_ok());
                self.present.insert(name, fit.zip(Some(since)));
            }
            false => self.present.remove(&name),
        }
        if let Err(error) = outcome {
            self.activity.prologue.end();
            self.failure.get_or_insert(Box::new(error));
        }
    }

    /// Takes note of a message that has been sent.
    pub(super) fn sent(&mut self, owed: &Owed) {
        self.is_wanted = false;
        self.overlapping += u32::from(owed.is_ready());
    }

    /// Whether a CloseComplete is one that the client has not asked for.
    pub(super) fn hides_close(&mut self) -> bool {
        self.hidden_closes.checked_sub(1).map(|rest| self.hidden_closes = rest).is_some()
    }

    pub(super) fn succeed(&mut self, owed: &Owed) {
        self.present.succeed(owed);
        self.activity.closes_portal |= matches!(owed.reply, Reply::ClosePortal(_));
    }

    pub(super) fn note_error(&mut self) {
        if self.is_attached() {
            self.activity.prologue.end();
        }
    }

    /// Takes note of a ParameterStatus. Returns what the client gets instead, if anything differs.
    pub(super) fn report(&mut self, body: &[u8]) -> Option<BytesMut> {
        let old = self.told.set(body);
        let names = self.renaming.as_ref()?;
        let is_own = |body: &[u8]| names.iter().any(|name| **name == *body);
        let mut instead = is_own(body).then(BytesMut::new)?;
        if !old.is_some_and(|old| is_own(&old)) {
            frame::put(&mut instead, b'S', &[&names[1]]);
        }
        Some(instead)
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        self.activity.bytes()
    }
}

fn stale_plan() -> Diagnostic {
    Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, STALE_PLAN)
}

/// A statement that is being prepared again. Without a definition, only its name is being taken.
struct Preparation {
    name: Name,
    definition: Option<Arc<Definition>>,
    since: Instant,
}

/// What a connection lacks for one name.
enum Change {
    Define(Arc<Definition>),
    Reserve,
    /// The client has no unnamed statement, and the connection may have another's.
    Forget,
}
