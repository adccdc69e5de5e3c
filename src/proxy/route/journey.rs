//! Takes an eligible read to the replica that was chosen for it, and its replies to the client.
//!
//! The replies are held back until they are whole or fill a buffer. So far, the read can still fail back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use postgres_protocol::message::frontend;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::environment::Environment;
use super::replica::{Choice, Replica, Shortfall};
use super::router::Router;
use super::stop::{Stop, during};
use super::trip::{Next, Trip};
use crate::pg::Diagnostic;
use crate::proxy::login::startup::Startup;
use crate::proxy::login::{Proof, grant};
use crate::proxy::pipe::{LARGE_BYTES, Pipe};
use crate::proxy::pool::{Guest, Loan, Trouble};
use crate::proxy::relay::{End, Relay};
use crate::proxy::session::{Homecoming, Script, Why, cancelled};
use crate::proxy::wire;
use crate::sql::Shape;

/// A read that can fail back stands in line for a connection this long, if the source has room for it.
const LINE_PATIENCE: Duration = Duration::from_millis(250);

/// What it takes to log a client in to a replica.
pub struct Passport {
    pub startup: Startup,
    pub proof: Option<Arc<Proof>>,
}

pub struct Journey<'j, 'a> {
    pub relay: &'j mut Relay<'a>,
    pub router: &'a Router,
    pub choice: &'j Choice<'a>,
    pub environment: &'j mut Environment,
    pub script: &'j Script,
    pub shape: &'j Shape,
    /// Whether an error on the replica has it run at home.
    pub fails_back: bool,
}

impl<'a> Journey<'_, 'a> {
    /// `guest` is the client's place in the replica's pool.
    pub async fn run(
        mut self,
        passport: &Passport,
        guest: &mut Option<Guest<'a>>,
    ) -> Result<Homecoming, Stop> {
        let replica = self.choice.replica;
        let Some(proof) = &passport.proof else {
            let (home, role) = (&self.relay.proxy.home, &self.relay.reader.role);
            replica.complain(format!(
                "Freshgate has no key for role {role}; on the {}, run {}",
                home.side(),
                grant(home)
            ));
            return Err(Why::Login.into());
        };
        let login = self.environment.login;
        let guest = guest.get_or_insert_with(|| {
            Guest::new(&replica.pools, &passport.startup, login, Arc::clone(proof))
        });
        loop {
            let mut types = match self.script {
                Script::Run { definition, .. }
                | Script::Query { prepared: Some((_, definition)), .. } => {
                    definition.types().to_vec()
                }
                Script::Query { .. } => Vec::new(),
            };
            if let Some(twins) = self.router.twins() {
                twins.types_on_target(&mut types).await?;
            }
            let loan = self.borrow(guest).await?;
            let trip =
                Trip::new(&replica.server, loan, self.script, types, self.environment.meaning);
            if let Some(homecoming) = self.travel(trip).await? {
                replica.reads.fetch_add(1, Relaxed);
                return Ok(homecoming);
            }
        }
    }

    async fn borrow(&mut self, guest: &mut Guest<'a>) -> Result<Loan, Stop> {
        let (replica, imprint) = (self.choice.replica, &mut self.environment.imprint);
        let mut ticket = guest.stand_in_line(imprint).ok_or_else(|| no_login(replica))?;
        let failbacks = self.router.failbacks.as_ref();
        let has_way_out =
            || self.fails_back && failbacks.is_none_or(|it| it.available_permits() > 0);
        let borrowing = async {
            let turn = loop {
                match timeout(LINE_PATIENCE, &mut ticket).await {
                    Ok(turn) => break turn,
                    Err(_) if has_way_out() => {
                        return Err(Stop::Failed(Shortfall(
                            Why::ReplicaBusy,
                            replica.unreachable().1,
                        )));
                    }
                    Err(_) => {}
                }
            };
            guest.borrow(turn, imprint).await.map_err(|trouble| stop_for(trouble, replica))
        };
        let loan = during(self.relay, unless_lost(replica, borrowing)).await?;
        if loan.connection.state.server != self.choice.server {
            tokio::spawn(loan.connection.close());
            return Err(Stop::Failed(replica.unreachable()));
        }
        Ok(loan)
    }

    /// `None` if it has to be sent once more.
    async fn travel(&mut self, mut trip: Trip<'_>) -> Result<Option<Homecoming>, Stop> {
        let (replica, began, is_timed) =
            (self.choice.replica, Instant::now(), self.environment.has_idle_timeout);
        if is_timed {
            // Any message stops home's timers, until it is next ready.
            frontend::flush(self.relay.session.up.inject());
        }
        let mut is_shown = false;
        let outcome = loop {
            let step = match trip.advance() {
                Ok(Next::Nothing) => break Ok(()),
                Ok(Next::Description(description)) => self.describe(&mut trip, &description).await,
                Ok(Next::Read) => {
                    if trip.replies.len() >= LARGE_BYTES || is_shown && !trip.replies.is_empty() {
                        is_shown = true;
                        self.show(&mut trip).await?;
                    }
                    self.read(&mut trip).await
                }
                Err(_) => Err(Stop::Failed(replica.unreachable())),
            };
            if step.is_err() {
                break step;
            }
        };
        let broken_off = match outcome {
            Ok(()) => None,
            Err(Stop::Ended(end)) => {
                return Err(if is_shown { Stop::Cut(end) } else { end.into() });
            }
            Err(stop) if !is_shown => return Err(stop),
            Err(_) if !trip.is_between_messages() => return Err(Stop::Cut(End::Closed)),
            Err(Stop::Refused(error)) => Some(*error),
            Err(_) => Some(lost_halfway()),
        };
        if let Some(error) = trip.error.clone().filter(|_| !is_shown) {
            if trip.was_shelved() && error.code == SqlState::FEATURE_NOT_SUPPORTED {
                // Its tables have changed since.
                return Ok(None);
            }
            Box::pin(self.fail_back(error, trip.pid(), began)).await?;
        }
        let out = self.relay.session.down.inject();
        out.extend_from_slice(&trip.replies);
        broken_off
            .iter()
            .filter(|_| trip.error.is_none())
            .for_each(|error| wire::put_error(out, "ERROR", error));
        self.relay.is_diverted = false;
        let has_failed = trip.error.is_some() || broken_off.is_some();
        Ok(Some(Homecoming { has_parsed: trip.has_parsed, has_failed, is_timed }))
    }

    async fn read(&mut self, trip: &mut Trip<'_>) -> Result<(), Stop> {
        let (replica, hold) = (self.choice.replica, &mut self.relay.session.hold);
        if hold.is_cancelled() && !self.relay.is_diverted {
            return Err(Stop::Refused(cancelled().into()));
        }
        let reading = async { trip.read().await.map_err(|_| Stop::Failed(replica.unreachable())) };
        match self.relay.is_diverted {
            // The row is on its way, and nothing else can come before its end.
            true => unless_lost(replica, reading).await,
            false => during(self.relay, unless_lost(replica, reading)).await,
        }
    }

    /// Gives the client the replies so far, and returns when it has taken them.
    async fn show(&mut self, trip: &mut Trip<'_>) -> Result<(), Stop> {
        let relay = &mut *self.relay;
        if !relay.is_diverted {
            let is_clear = |down: &Pipe| down.is_between_messages() && down.undecided().is_empty();
            relay
                .until(|session| is_clear(&session.down).then_some(()))
                .await
                .map_err(Stop::Cut)?;
        }
        relay.session.down.inject().extend_from_slice(&trip.replies);
        trip.replies.clear();
        relay.is_diverted = !trip.is_between_messages();
        relay
            .until(|session| session.down.outgoing().is_empty().then_some(()))
            .await
            .map_err(Stop::Cut)
    }

    async fn describe(&mut self, trip: &mut Trip<'_>, description: &[u8]) -> Result<(), Stop> {
        let translated = match self.router.twins() {
            Some(twins) => Some(twins.description_on_source(self.shape, description).await?),
            None => None,
        };
        let description = translated.as_deref().unwrap_or(description);
        if let Some(definition) = self.script.prepared() {
            // Home then fails it, and drivers prepare it anew.
            definition.returns(description).then_some(()).ok_or(Why::Prepared)?;
            definition.learn(b'T', description);
        }
        trip.describe(description);
        Ok(())
    }

    /// `Ok` if the client is to get the replica's `error`.
    async fn fail_back(&mut self, error: Diagnostic, pid: i32, began: Instant) -> Result<(), Stop> {
        let is_cancel = error.code == SqlState::QUERY_CANCELED
            && self.environment.statement_timeout.is_none_or(|timeout| began.elapsed() < timeout)
            && !self.is_conflict(pid).await;
        if error.code == SqlState::READ_ONLY_SQL_TRANSACTION {
            return Err(Why::Write.into());
        }
        if is_cancel || !self.fails_back {
            return Ok(());
        }
        tracing::debug!(cause = ?error.message, "a read has failed on a replica");
        Err(Stop::Erred)
    }

    /// Whether the sync engine has ended the read, for delaying a schema change.
    async fn is_conflict(&mut self, pid: i32) -> bool {
        let (target, home) = (self.router.servers.target(), &*self.relay.proxy.catalog);
        let catalog = self.router.twins().map_or(home, |twins| twins.target());
        std::ptr::eq(self.choice.replica, target)
            && target.gate.ends_readers()
            && catalog.conflict_mark(pid).await.is_some()
    }
}

async fn unless_lost<T>(
    replica: &Replica,
    step: impl Future<Output = Result<T, Stop>>,
) -> Result<T, Stop> {
    tokio::select! {
        biased;
        outcome = step => outcome,
        () = replica.lost.notified() => Err(Stop::Failed(replica.unreachable())),
    }
}

fn stop_for(trouble: Trouble, replica: &Replica) -> Stop {
    match trouble {
        Trouble::Passing(error) if error.code == SqlState::TOO_MANY_CONNECTIONS => {
            Stop::Failed(Shortfall(Why::ReplicaBusy, Box::new(error)))
        }
        Trouble::Passing(_) => Stop::Failed(replica.unreachable()),
        Trouble::Fatal(error) => {
            replica.complain(error.detail.clone().unwrap_or(error.message));
            no_login(replica)
        }
    }
}

fn no_login(replica: &Replica) -> Stop {
    Stop::Failed(Shortfall(Why::Login, replica.unreachable().1))
}

fn lost_halfway() -> Diagnostic {
    let message = "canceling statement because its replica was lost after the first rows";
    Diagnostic::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
        .with_hint("Run the transaction again.")
}
