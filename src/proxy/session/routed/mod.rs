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
use super::named::Name;
use super::owed::{Owed, Reply};
use super::statement::Statement;
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Fields, HEADER_BYTES};
use crate::proxy::pipe::Pipe;
use crate::proxy::wire::Bind;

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
    is_unnamed_away: bool,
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
    pub(super) fn catch_up(&mut self, tag: u8, is_in_transaction: bool) {
        if matches!(tag, b'Z' | b'C' | b'E' | b's') {
            self.failback = None;
        }
        if tag == b'Z' && !is_in_transaction {
            self.trail.end_transaction();
        }
    }

    pub(super) fn succeed(&mut self, owed: &Owed) {
        // Parsing a statement locks its tables.
        self.trail.transaction.has_read_here |= owed.first_snapshot.is_some();
    }

    /// Takes note of a ParameterStatus.
    pub(super) fn report(&mut self, name: &[u8], client: &Client) {
        if READING.contains(&name) {
            let prepared = client.prepared_names().filter_map(|name| client.prepared(name));
            prepared.flat_map(|statement| &statement.definition).for_each(|it| it.date());
            self.trail.outdate();
        }
    }

    /// Gives home the client's unnamed statement, if the next message needs it. A pool does that itself.
    pub(super) fn equip(&mut self, client: &Client, backend: &mut Backend, up: &mut Pipe) {
        let Some((head, body)) = up.undecided().split_at_checked(HEADER_BYTES) else { return };
        let (replaces, needs) = match head[0] {
            b'Q' => (true, false),
            b'P' => (Fields(body).text() == Some(b""), false),
            b'B' => (false, Bind::names(body).is_some_and(|(_, name)| name.is_empty())),
            tag => (false, tag == b'D' && body.starts_with(b"S\0")),
        };
        if needs && self.is_unnamed_away {
            match client.prepared(&Name::new(b"")).and_then(|it| it.definition.as_ref()) {
                Some(definition) => definition.put(b"", up.inject()),
                None => frame::put(up.inject(), b'C', &[b"S\0"]),
            }
            backend.expect(Reply::Unnamed.into());
        }
        self.is_unnamed_away &= !(replaces || needs);
    }
}
