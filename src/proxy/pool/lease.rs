//! One role's pool, and a place in it that is given back however its holder ends.

use std::sync::Arc;
use std::time::Instant;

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
    pub ledger: Ledger<Box<Connection>>,
    pub clients: usize,
    /// From the latest login that left one. It is forgotten with the last client.
    proof: Option<Arc<Proof>>,
    /// Why the last attempt to open a connection failed.
    pub obstacle: Option<Diagnostic>,
    /// Whether a client has been seen to call `currval` or `lastval`.
    pub recalls: bool,
}

impl Books {
    pub fn proof(&self) -> Option<Arc<Proof>> {
        self.proof.clone()
    }

    pub fn set_proof(&mut self, proof: Option<Proof>) {
        (self.ledger.has_proof, self.proof) = (proof.is_some(), proof.map(Arc::new));
    }
}

impl Pool {
    pub fn new(limits: Limits) -> Self {
        let (clients, proof, obstacle, recalls) = Default::default();
        Self {
            books: Books { ledger: Ledger::new(limits), clients, proof, obstacle, recalls }.into(),
        }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock()
    }

    /// Waits for the client's turn. It keeps the `number` of an earlier attempt.
    pub async fn stand_in_line(
        self: &Arc<Self>,
        number: &mut Option<u64>,
        imprint: &Imprint,
        since: Instant,
    ) -> Result<(Lease, Grant<Box<Connection>>), Refusal> {
        let (number, asked) = {
            let ledger = &mut self.books().ledger;
            let number = *number.get_or_insert_with(|| ledger.draw_number());
            (number, ledger.ask(number, imprint, since))
        };
        let grant = match asked {
            Ok(verdict) => verdict?,
            Err(delivered) => {
                let mut ticket = Ticket { pool: self, number: Some(number), delivered };
                let verdict = (&mut ticket.delivered).await;
                ticket.number = None;
                verdict.expect("only its ticket takes a waiter out without a verdict")?
            }
        };
        Ok((Lease { pool: Some(Arc::clone(self)), number }, grant))
    }

    fn give_back(&self, number: u64, connection: Option<Box<Connection>>) {
        let connection = connection.map(|it| (it.state.imprint.clone(), it));
        let surplus = self.books().ledger.give_back(number, connection);
        dismiss(surplus);
    }
}

/// Closes them in the background.
pub fn dismiss(connections: impl IntoIterator<Item = Box<Connection>>) {
    connections.into_iter().for_each(|connection| drop(tokio::spawn(connection.close())));
}

struct Ticket<'a> {
    pool: &'a Pool,
    /// Until the verdict has been taken.
    number: Option<u64>,
    delivered: oneshot::Receiver<Verdict<Box<Connection>>>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        self.pool.books().ledger.leave(number);
        match self.delivered.try_recv() {
            Ok(Ok(Grant::Idle(connection))) => self.pool.give_back(number, Some(connection)),
            Ok(Ok(Grant::Open(connection))) => self.pool.give_back(number, connection),
            _ => {}
        }
    }
}

/// If it is dropped, its connection counts as closed.
pub struct Lease {
    /// Until it has been given back.
    pool: Option<Arc<Pool>>,
    pub number: u64,
}

impl Lease {
    /// The `connection` must be outside a transaction, and its imprint must be true.
    pub fn give_back(mut self, connection: Box<Connection>) {
        self.pool.take().inspect(|pool| pool.give_back(self.number, Some(connection)));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.take().inspect(|pool| pool.give_back(self.number, None));
    }
}
