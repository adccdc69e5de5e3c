//! Giving a relay a connection when its session wants one, and taking it back.
//!
//! The invariant: a connection goes back to the pool only outside a transaction, and with an imprint
//! that is true of it. Whenever that is in doubt, the client keeps it, or it is closed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Sleep, sleep};

use super::connection::{Connection, State, outlast};
use super::imprint::Imprint;
use super::inventory::Findings;
use super::lease::{Lease, Pool, Ticket};
use super::ledger::Grant;
use super::member::{Loan, Member};
use super::pools::Pools;
use super::stocktaking::{recall, search, take_stock};
use super::trouble::{Trouble, lost};
use crate::catalog::Catalog;
use crate::pg::{Diagnostic, Peer};
use crate::proxy::prefetch::prefetch;
use crate::proxy::session::{Activity, Pooled, Session};
use crate::proxy::socket::Socket;
use crate::proxy::spin;
use crate::sql::Doubt;

/// How long a client that has drawn from a sequence keeps its connection, in case it asks for the
/// value next. It is also the time until stock is taken again, if that has failed.
const LINGER: Duration = Duration::from_secs(1);
/// A client that has drawn this often without asking is not going to.
const MAX_DRAWS: u32 = 64;

/// The marks that are no names of settings.
const TEMPORARY_SCHEMA: &str = "a temporary schema";
const UNKNOWN_NAMES: &str = "settings of unknown names";

pub struct Tenant<'a> {
    member: Arc<Member<'a>>,
    /// The member's, which each transaction needs.
    pools: &'a Pools,
    pool: Arc<Pool>,
    catalog: &'a Catalog,
    imprint: Imprint,
    /// The mark that no other client has.
    own_mark: String,
    stage: Stage<'a>,
    claim: Claim,
    /// How many of the lease's transactions have drawn from a sequence.
    draws: u32,
    /// Whether its read has been waiting for a while.
    pub is_waiting: bool,
    /// Whether its connection has gone to a client that stood in line, since this was cleared.
    pub has_handed_over: bool,
    record: spin::Record,
}

enum Stage<'a> {
    Without,
    InLine(Ticket),
    /// Its connection is being opened or set up.
    Borrowing(BoxFuture<'a, Result<Loan, Trouble>>),
    /// The relay has the socket.
    With(Lease, Box<State>),
    Away(BoxFuture<'a, Result<(Loan, Errand), Diagnostic>>),
}

enum Errand {
    Inspected(Activity, Option<Findings>),
    RolledBack,
}

/// Why a client keeps its connection between transactions.
enum Claim {
    None,
    Lingering(Pin<Box<Sleep>>),
    /// Stock could not be taken, and is taken again after this.
    Unsure(Pin<Box<Sleep>>),
    Pinned,
    Lasting,
}

impl<'a> Tenant<'a> {
    pub fn new(member: Member<'a>, catalog: &'a Catalog, imprint: Imprint, id: i32) -> Self {
        Self {
            pools: member.pools,
            pool: Arc::clone(&member.pool),
            member: Arc::new(member),
            catalog,
            imprint,
            own_mark: format!("client {id}"),
            stage: Stage::Without,
            claim: Claim::None,
            draws: 0,
            is_waiting: false,
            has_handed_over: false,
            record: spin::Record::default(),
        }
    }

    /// Takes one step, if one is due. An error ends the session.
    #[inline]
    pub fn step(
        &mut self,
        session: &mut Session,
        backend: &mut Option<Socket>,
        context: &mut Context,
    ) -> Result<bool, Box<Diagnostic>> {
        match self.stage {
            Stage::Without if !pooled(session).is_wanted => Ok(false),
            Stage::With(..) => {
                let is_quiet =
                    backend.as_ref().is_some_and(Socket::is_quiet) && session.can_detach();
                Ok(is_quiet
                    && match session.is_in_transaction() {
                        true => self.shelve(session, backend),
                        false => self.settle(session, backend, context),
                    })
            }
            _ => self.fetch(session, backend, context),
        }
    }

    /// The steps that it takes while the relay has no connection.
    fn fetch(
        &mut self,
        session: &mut Session,
        backend: &mut Option<Socket>,
        context: &mut Context,
    ) -> Result<bool, Box<Diagnostic>> {
        let is_wanted = pooled(session).is_wanted;
        match &mut self.stage {
            Stage::Without if is_wanted => {
                self.stage = Stage::InLine(self.pool.stand_in_line(&self.imprint, None));
                return self.fetch(session, backend, context);
            }
            Stage::Without | Stage::With(..) => return Ok(false),
            Stage::InLine(_) | Stage::Borrowing(_) if !is_wanted => self.stage = Stage::Without,
            Stage::InLine(ticket) => {
                let Poll::Ready(mut turn) = ticket.poll_unpin(context) else { return Ok(false) };
                let resumption = pooled(session).resumption();
                let is_ready = match &mut turn {
                    Ok((_, Grant::Idle(idle))) => self.pools.is_ready(idle, &self.imprint),
                    _ => false,
                };
                match turn {
                    Ok((lease, Grant::Idle(connection))) if is_ready && resumption.is_none() => {
                        self.move_in(Loan { lease, connection }, session, backend);
                    }
                    turn => {
                        let (member, imprint) = (Arc::clone(&self.member), self.imprint.clone());
                        let borrowing =
                            async move { member.borrow(turn, imprint, resumption).await };
                        self.stage = Stage::Borrowing(borrowing.boxed());
                    }
                }
            }
            Stage::Borrowing(borrowing) => {
                let Poll::Ready(loan) = borrowing.poll_unpin(context) else { return Ok(false) };
                self.stage = Stage::Without;
                match loan {
                    Ok(loan) => self.move_in(loan, session, backend),
                    // After a BEGIN that has failed, each statement would commit on its own.
                    Err(Trouble::Passing(error)) if !session.is_about_to_begin() => {
                        pooled(session).fail(error);
                    }
                    Err(Trouble::Passing(error) | Trouble::Fatal(error)) => {
                        return Err(error.into());
                    }
                }
            }
            Stage::Away(errand) => {
                let Poll::Ready(outcome) = errand.poll_unpin(context) else { return Ok(false) };
                self.stage = Stage::Without;
                let message = "terminating connection because its backend is gone";
                match outcome.map_err(|cause| lost(message, &cause))? {
                    (loan, Errand::RolledBack) => self.give_back(loan, session),
                    (loan, Errand::Inspected(activity, Some(findings))) => {
                        self.conclude(loan, &activity, findings, session, backend);
                    }
                    (loan, Errand::Inspected(activity, None)) => {
                        pooled(session).activity = activity;
                        self.set_claim(Claim::Unsure(Box::pin(sleep(LINGER))), &loan.lease);
                        self.attach(loan, session, backend);
                    }
                }
            }
        }
        Ok(true)
    }

    pub fn prefetch(&self) {
        if let Stage::With(_, state) = &self.stage {
            prefetch(&**state);
        }
    }

    /// No other client gets this connection, since a cancel request may still be on its way to it.
    pub fn spoil(&mut self) {
        if let Stage::With(_, state) = &mut self.stage {
            state.imprint.mark(&self.own_mark);
        }
    }

    /// Closes the connection of a client that has gone. Its place stays taken until the backend ends.
    pub fn vacate(self, backend: Socket) {
        if let Stage::With(lease, _) = self.stage {
            tokio::spawn(outlast(backend.stream).map(|()| drop(lease)));
        }
    }

    /// Between two transactions.
    fn settle(
        &mut self,
        session: &mut Session,
        backend: &mut Option<Socket>,
        context: &mut Context,
    ) -> bool {
        let activity = &mut pooled(session).activity;
        let is_due = match &mut self.claim {
            Claim::None => true,
            Claim::Lingering(timer) => !activity.is_empty() || timer.poll_unpin(context).is_ready(),
            Claim::Unsure(timer) => timer.poll_unpin(context).is_ready(),
            Claim::Pinned => !activity.is_empty(),
            Claim::Lasting => {
                *activity = Activity::default();
                false
            }
        };
        if !is_due {
            return false;
        }
        let mut activity = std::mem::take(activity);
        let is_pinned = matches!(self.claim, Claim::Pinned | Claim::Unsure(_));
        // What pinned it before stock-taking failed is no longer known.
        activity.effects.holds |= matches!(self.claim, Claim::Unsure(_));
        let mut loan = self.detach(session, backend);
        if recall(self.catalog, &mut activity)
            && search(&activity, &self.imprint, is_pinned).is_none()
        {
            let findings = Findings::unchanged(is_pinned);
            self.conclude(loan, &activity, findings, session, backend);
            return true;
        }
        let (member, catalog, imprint) =
            (Arc::clone(&self.member), self.catalog, self.imprint.clone());
        self.stage = Stage::Away(Box::pin(async move {
            let client = (&imprint, is_pinned);
            let findings =
                take_stock((&member, catalog), &mut loan.connection, &mut activity, client).await?;
            Ok((loan, Errand::Inspected(activity, findings)))
        }));
        true
    }

    /// Brings both imprints up to date, and keeps the connection or gives it back.
    fn conclude(
        &mut self,
        mut loan: Loan,
        Activity { effects, .. }: &Activity,
        findings: Findings,
        session: &mut Session,
        backend: &mut Option<Socket>,
    ) {
        let state = &mut loan.connection.state;
        let values = findings.values;
        // A used temporary schema only keeps `temp_buffers` from being set.
        let is_worn = findings.has_temporary_schema && self.pool.books().ledger.has_proof;
        let marks = [
            is_worn.then_some(TEMPORARY_SCHEMA),
            effects.hides_names.then_some(UNKNOWN_NAMES),
            (effects.doubt == Doubt::UnseenProgram).then_some(&*self.own_mark),
        ];
        for imprint in [&mut self.imprint, &mut state.imprint] {
            values.iter().for_each(|values| imprint.set_values(values));
            marks.iter().flatten().for_each(|mark| imprint.mark(mark));
        }
        state.imprint.is_reserved |= effects.draws || effects.doubt > Doubt::None;
        if effects.sets || effects.sets_locally || effects.doubt >= Doubt::UnseenSql {
            state.present.make_private();
        }
        self.draws += u32::from(effects.draws);
        let lingers = (effects.draws || effects.recalls) && {
            let mut books = self.pool.books();
            books.recalls |= effects.recalls;
            books.recalls && effects.draws && self.draws <= MAX_DRAWS
        };
        let claim = match findings.pin {
            _ if effects.doubt == Doubt::Lasting => {
                tracing::debug!("the client keeps its connection until it leaves");
                Claim::Lasting
            }
            Some(cause) => {
                if !matches!(self.claim, Claim::Pinned) {
                    tracing::debug!(cause, "the client keeps its connection");
                }
                Claim::Pinned
            }
            None if lingers => Claim::Lingering(Box::pin(sleep(LINGER))),
            None => Claim::None,
        };
        self.set_claim(claim, &loan.lease);
        match self.claim {
            Claim::None => self.give_back(loan, session),
            _ => self.attach(loan, session, backend),
        }
    }

    /// In a transaction. One that has done nothing yet but wait is rolled back, to be begun again.
    fn shelve(&mut self, session: &mut Session, backend: &mut Option<Socket>) -> bool {
        let Activity { effects, prologue, .. } = &pooled(session).activity;
        let is_free = matches!(self.claim, Claim::None) && effects.doubt == Doubt::None;
        if !(self.is_waiting && is_free && prologue.is_repeatable()) {
            return false;
        }
        let effects = effects.clone();
        let mut loan = self.detach(session, backend);
        for imprint in [&mut self.imprint, &mut loan.connection.state.imprint] {
            effects.names.iter().for_each(|name| imprint.mark(name));
            effects.hides_names.then(|| imprint.mark(UNKNOWN_NAMES));
        }
        if effects.sets || effects.sets_locally {
            loan.connection.state.present.make_private();
        }
        self.stage = Stage::Away(Box::pin(async move {
            loan.connection.run(b"ROLLBACK").await?.rows()?;
            Ok((loan, Errand::RolledBack))
        }));
        true
    }

    fn set_claim(&mut self, claim: Claim, lease: &Lease) {
        if !matches!((&self.claim, &claim), (Claim::None, Claim::None)) {
            self.pool.books().ledger.set_pinned(lease.place.number, !matches!(claim, Claim::None));
        }
        self.claim = claim;
    }

    fn move_in(&mut self, mut loan: Loan, session: &mut Session, backend: &mut Option<Socket>) {
        loan.connection.meet(&mut self.imprint, loan.lease.place.number);
        self.draws = 0;
        self.attach(loan, session, backend);
    }

    fn attach(
        &mut self,
        Loan { lease, connection }: Loan,
        session: &mut Session,
        backend: &mut Option<Socket>,
    ) {
        let Connection { peer, mut state } = connection;
        let present = std::mem::take(&mut state.present);
        session.attach(
            (state.server, std::mem::take(&mut state.key)),
            (present, &mut state.parameters),
            &peer.input,
        );
        let socket = backend.insert(Socket::new(peer.stream));
        socket.record = std::mem::take(&mut self.record);
        self.stage = Stage::With(lease, state);
    }

    fn detach(&mut self, session: &mut Session, backend: &mut Option<Socket>) -> Loan {
        let stage = std::mem::replace(&mut self.stage, Stage::Without);
        let (Stage::With(lease, mut state), Some(socket)) = (stage, backend.take()) else {
            unreachable!("only a connection that is attached is detached");
        };
        (state.key, state.present) = session.detach(&mut state.parameters);
        self.record = socket.record;
        Loan { lease, connection: Connection { peer: Peer::new(socket.stream), state } }
    }

    fn give_back(&mut self, Loan { lease, connection }: Loan, session: &mut Session) {
        self.has_handed_over = lease.give_back(connection);
        pooled(session).let_go();
    }
}

fn pooled(session: &mut Session) -> &mut Pooled {
    session.pooled.as_mut().expect("a tenant's session is pooled")
}
