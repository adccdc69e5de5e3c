//! What a session adds when its reads may leave its own backend, its *home*, for a replica.
//!
//! The invariant: a read leaves only while home owes nothing, and leaves nothing behind but, perhaps,
//! the unnamed statement. Its messages stay undecided meanwhile. So if it fails before the client has
//! seen any of it, they go home as if it had never left.
//!
//! | Part | Job |
//! |---|---|
//! | `consider`, `run`, `departure` | Finding such a read among the client's messages |
//! | `settle` | Going on once it has run, or is to stay, or is refused |
//! | `trail` | What has run at home |
//! | `why` | The reasons, and their counts |

mod consider;
mod departure;
mod run;
mod settle;
mod trail;
mod why;

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

pub(super) use self::consider::consider;
use self::departure::why_no_read;
pub use self::departure::{Departure, Homecoming, Script};
use self::trail::Trail;
pub use self::why::{Tally, Why};
use super::backend::Backend;
use super::client::Client;
use super::definition::Definition;
use super::named::Name;
use super::owed::{self, Owed, Reply};
use super::question::Topic;
use super::statement::Statement;
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Frame, HEADER_BYTES};
use crate::proxy::pipe::Pipe;
use crate::proxy::wire::Bind;
use crate::sql::Kind;

/// Further ones stay at home.
const MAX_UNDESCRIBED: usize = 256;
/// The reported settings under which a statement's constants are read.
const READING: [&[u8]; 5] = [
    b"DateStyle",
    b"TimeZone",
    b"IntervalStyle",
    b"client_encoding",
    b"standard_conforming_strings",
];

#[derive(Default)]
pub struct Routed {
    /// Set if home is the source.
    tally: Option<Arc<Tally>>,
    last: Why,
    departure: Option<Box<Departure>>,
    /// The messages before this position go home.
    settled: u64,
    /// The error that the next message gets in place of running.
    refusal: Option<Box<Diagnostic>>,
    /// Whether home has another unnamed statement than the client.
    pub(super) is_unnamed_away: bool,
    /// The position of the last message that it was given that for.
    equipped: Option<u64>,
    /// Queries that SQL has prepared. A replica would infer other types for them after a schema change, so
    /// home is asked for its own as soon as it owes nothing.
    undescribed: Vec<Name>,
    describing: Option<Arc<Definition>>,
    pub trail: Trail,
    /// Home's answer to the question about it.
    pub environment: Option<Result<Vec<u8>, Diagnostic>>,
    /// Held while a read that has failed back runs.
    pub failback: Option<OwnedSemaphorePermit>,
}

impl Routed {
    /// The last route of a session that has no choice.
    pub(super) const NOT_ROUTED: (&str, &str) = ("target", "not_routed");

    pub fn new(tally: Option<Arc<Tally>>) -> Self {
        Self { tally, ..Self::default() }
    }

    pub fn is_on_source(&self) -> bool {
        self.tally.is_some()
    }

    pub(super) fn last_route(&self) -> (&'static str, &'static str) {
        (if self.is_on_source() { self.last.route() } else { "target" }, self.last.name())
    }

    /// Takes note of a statement that goes home. If it is a read, `why` is the reason.
    fn note(&mut self, statement: &Arc<Statement>, why: Why, is_harmless: bool) {
        self.trail.add(statement, is_harmless);
        if !statement.command.shows_route() {
            self.count(why_no_read(statement).unwrap_or(why));
        }
    }

    fn count(&mut self, why: Why) {
        self.last = why;
        self.tally.iter().for_each(|tally| tally.count(why));
    }

    /// Takes note of a reply with `tag`, after which nothing is owed.
    pub(super) fn catch_up(
        &mut self,
        tag: u8,
        client: &Client,
        backend: &mut Backend,
        up: &mut Pipe,
    ) {
        if tag == b'Z' {
            self.failback = None;
        }
        if tag != b'Z' || backend.is_answering() {
            return;
        } else if !backend.is_in_transaction(client.state()) {
            self.trail.end_transaction();
        }
        let definitions = std::iter::from_fn(|| self.undescribed.pop());
        let mut definitions = definitions
            .filter_map(|name| Some((name, client.prepared(&name)?.definition.clone()?)));
        self.describing = definitions
            .find(|(_, it)| !it.is_described() && !client.state().transaction.failed)
            .map(|(name, definition)| {
                frame::put(up.inject(), b'D', &[b"S", name.as_bytes(), b"\0"]);
                backend.ask(Topic::Signature, up);
                definition
            });
    }

    /// Takes note of a reply to a question of ours.
    pub(super) fn hear(&mut self, reply: &Frame) {
        if matches!(reply.tag, b't' | b'T') {
            self.describing.iter().for_each(|definition| definition.learn(reply.tag, &reply.body));
        }
    }

    pub(super) fn succeed(&mut self, owed: &Owed) {
        // Parsing a statement locks its tables.
        self.trail.transaction.has_read_here |= owed.first_snapshot.is_some();
        // The first statement to run after a read has failed back is that read.
        self.failback
            .take_if(|_| owed.command().is_some_and(|command| command.traits.takes_snapshot));
        match (&owed.reply, owed.command().map(|command| (&command.kind, &command.body))) {
            (Reply::Unnamed, _) => self.is_unnamed_away = false,
            (Reply::Parse(name, _), _) => self.is_unnamed_away &= !name.is_empty(),
            (_, Some((Kind::Prepare { name, .. }, Some(body))))
                if body.command.traits.is_query && self.undescribed.len() < MAX_UNDESCRIBED =>
            {
                self.undescribed.push(Name::new(name));
            }
            _ => {}
        }
    }

    /// Takes note of a ParameterStatus.
    pub(super) fn report(&mut self, name: &[u8], client: &Client) {
        if READING.contains(&name) {
            let prepared = client.prepared_names().filter_map(|name| client.prepared(name));
            prepared.flat_map(|statement| &statement.definition).for_each(|it| it.date());
            self.trail.outdate();
        }
    }

    /// Gives `None` until home has the client's unnamed statement, if the next message needs that. A pool
    /// sees to it by itself.
    pub(super) fn equip(
        &mut self,
        client: &Client,
        backend: &mut Backend,
        up: &mut Pipe,
    ) -> Option<()> {
        let (head, body) = up.undecided().split_at_checked(HEADER_BYTES)?;
        let needs = match head[0] {
            b'B' => Bind::names(body).is_some_and(|(_, name)| name.is_empty()),
            tag => tag == b'D' && body.starts_with(b"S\0"),
        };
        let (unnamed, position) = (Name::EMPTY, Some(up.position()));
        if !needs || !self.is_unnamed_away || self.equipped == position {
            return Some(());
        } else if let owed::Definition::Pending(_) = backend.owed().definition(&unnamed) {
            return Some(());
        }
        backend.catch_up(up)?;
        match client.prepared(&unnamed).and_then(|it| it.definition.as_ref()) {
            Some(definition) => definition.put(b"", up.inject()),
            None => frame::put(up.inject(), b'C', &[b"S\0"]),
        }
        backend.expect(Reply::Unnamed.into());
        self.equipped = position;
        Some(())
    }
}
