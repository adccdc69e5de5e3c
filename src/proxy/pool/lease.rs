//! One role's pool, and a place in it that is given back however its holder ends.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::connection::Connection;
use super::imprint::Imprint;
use super::ledger::{Grant, Ledger, Limits, Refusal, Verdict};
use crate::pg::Diagnostic;
use crate::proxy::login::Proof;

pub struct Pool {
    books: Mutex<Books>,
}

pub struct Books {
    pub ledger: Ledger<Connection>,
    /// From the latest login that left one. It is forgotten with the last client.
    proof: Option<Arc<Proof>>,
    /// Why the last attempt to open a connection failed.
    pub obstacle: Option<Diagnostic>,
    /// Whether a client has been seen to call `currval` or `lastval`.
    pub recalls: bool,
    /// The custom settings that any function is seen to make, and when that was found.
    pub known_names: Option<(BTreeSet<String>, Instant)>,
}

impl Books {
    pub fn proof(&self) -> Option<Arc<Proof>> {
        self.proof.clone()
    }

    pub fn set_proof(&mut self, proof: Option<Arc<Proof>>) {
        (self.ledger.has_proof, self.proof) = (proof.is_some(), proof);
    }
}

impl Pool {
    pub fn new(limits: Limits) -> Self {
        let (proof, obstacle, recalls, known_names) = Default::default();
        Self {
            books: Books { ledger: Ledger::new(limits), proof, obstacle, recalls, known_names }
                .into(),
        }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock()
    }

    /// A client that has had a turn in vain keeps its `place`.
    pub fn stand_in_line(self: &Arc<Self>, imprint: &Imprint, place: Option<Place>) -> Ticket {
        let ledger = &mut self.books().ledger;
        let place =
            place.unwrap_or_else(|| Place { number: ledger.draw_number(), since: Instant::now() });
        let verdict = ledger.ask(place.number, imprint, place.since);
        Ticket { pool: Some(Arc::clone(self)), place, verdict }
    }

    /// True if a client stood in line.
    fn give_back(&self, number: u64, connection: Option<Connection>) -> bool {
        let connection = connection.map(|it| (it.state.imprint.clone(), it));
        let mut books = self.books();
        let was_awaited = books.ledger.has_line();
        let surplus = books.ledger.give_back(number, connection);
        drop(books);
        dismiss(surplus);
        was_awaited
    }
}

/// Closes them in the background.
pub fn dismiss(connections: impl IntoIterator<Item = Connection>) {
    connections.into_iter().for_each(|connection| drop(tokio::spawn(connection.close())));
}

#[derive(Clone, Copy)]
pub struct Place {
    pub number: u64,
    since: Instant,
}

/// Completes when it is the client's turn.
pub struct Ticket {
    /// Until then.
    pool: Option<Arc<Pool>>,
    place: Place,
    verdict: oneshot::Receiver<Verdict<Connection>>,
}

pub type Turn = Result<(Lease, Grant<Connection>), Refusal>;

impl Future for Ticket {
    type Output = Turn;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Turn> {
        let verdict = ready!(self.verdict.poll_unpin(context));
        let (pool, place) = (self.pool.take(), self.place);
        let verdict = verdict.expect("only its ticket takes a waiter out without a verdict");
        Poll::Ready(verdict.map(|grant| (Lease { pool, place }, grant)))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (Some(pool), Place { number, .. }) = (&self.pool, self.place) else { return };
        pool.books().ledger.leave(number);
        match self.verdict.try_recv() {
            Ok(Ok(Grant::Idle(connection))) => _ = pool.give_back(number, Some(connection)),
            Ok(Ok(Grant::Open(connection))) => _ = pool.give_back(number, connection),
            _ => {}
        }
    }
}

/// If it is dropped, its connection counts as closed.
pub struct Lease {
    /// Until it has been given back.
    pool: Option<Arc<Pool>>,
    pub place: Place,
}

impl Lease {
    /// The `connection` must be outside a transaction, and its imprint must be true. True if a client
    /// stood in line.
    pub fn give_back(mut self, connection: Connection) -> bool {
        self.pool.take().is_some_and(|pool| pool.give_back(self.place.number, Some(connection)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.take().inspect(|pool| _ = pool.give_back(self.place.number, None));
    }
}
