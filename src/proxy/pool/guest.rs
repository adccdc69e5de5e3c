//! A client as a replica's pool knows it. It borrows a connection for one read, and leaves nothing there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::imprint::Imprint;
use super::lease::{Ticket, Turn};
use super::ledger::Grant;
use super::member::{Loan, Member};
use super::pools::Pools;
use super::trouble::Trouble;
use crate::proxy::login::Proof;
use crate::proxy::login::startup::Startup;

/// After the replica has turned a client's proof down, it is not offered again for this long.
const RESPITE: Duration = Duration::from_secs(2);

pub struct Guest<'a> {
    member: Member<'a>,
    proof: Arc<Proof>,
    offered: Option<Instant>,
}

impl<'a> Guest<'a> {
    /// `role` is the OID that the role of `startup` has where the client has logged in.
    pub fn new(pools: &'a Pools, startup: &Startup, role: u32, proof: Arc<Proof>) -> Self {
        let (pool, startup) =
            (pools.join((startup.user(), role)), startup.bare(pools.server.dbname()));
        Self {
            member: Member { pools, pool, startup, name: None, role: None },
            proof,
            offered: None,
        }
    }

    /// `None` if the pool has no connection for the client, and cannot open one.
    pub fn stand_in_line(&mut self, imprint: &Imprint) -> Option<Ticket> {
        let mut books = self.member.pool.books();
        if !books.ledger.has_proof && self.offered.is_none_or(|at| at.elapsed() > RESPITE) {
            books.set_proof(Some(Arc::clone(&self.proof)));
            self.offered = Some(Instant::now());
        }
        let has_prospect = books.ledger.has_proof || books.ledger.has_open_one_for(imprint);
        drop(books);
        has_prospect.then(|| self.member.pool.stand_in_line(imprint, None))
    }

    /// A connection in the state of `imprint`.
    pub async fn borrow(&self, mut turn: Turn, imprint: &mut Imprint) -> Result<Loan, Trouble> {
        let is_ready = match &mut turn {
            Ok((_, Grant::Idle(idle))) => self.member.pools.is_ready(idle, imprint),
            _ => false,
        };
        let mut loan = match turn {
            Ok((lease, Grant::Idle(connection))) if is_ready => Loan { lease, connection },
            turn => Box::pin(self.member.borrow(turn, imprint.clone(), None)).await?,
        };
        loan.connection.meet(imprint, loan.lease.place.number);
        Ok(loan)
    }
}
