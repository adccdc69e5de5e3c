//! Takes an eligible read to the replica that was chosen for it, and its replies to the client.
//!
//! The replies are held back until they are whole or fill a buffer. So far, the read can still fail back.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use postgres_protocol::message::frontend;
use tokio_postgres::error::SqlState;

use super::environment::Environment;
use super::passport::Passport;
use super::replica::{Choice, Replica};
use super::router::Router;
use super::stop::{Stop, during};
use super::trip::{Next, Trip};
use crate::freshness::timed_out;
use crate::pg::Diagnostic;
use crate::proxy::pipe::LARGE_BYTES;
use crate::proxy::relay::{End, Pause, Relay};
use crate::proxy::session::{Homecoming, Script, Session, Why};
use crate::proxy::wire;
use crate::sql::Shape;

pub struct Journey<'j, 'a> {
    pub relay: &'j mut Relay<'a>,
    pub router: &'a Router,
    pub choice: &'j Choice<'a>,
    pub environment: &'j mut Environment,
    pub script: &'j Script,
    pub shape: &'j Shape,
    /// Whether an error on the replica has it run at home.
    pub fails_back: bool,
    /// When its period ends.
    pub deadline: Instant,
}

impl<'a> Journey<'_, 'a> {
    pub async fn run(mut self, passport: &mut Passport<'a>) -> Result<Homecoming, Stop> {
        let (choice, router, fails_back, began) =
            (self.choice, self.router, self.fails_back, Instant::now());
        let has_way_out =
            || fails_back && router.failbacks.as_ref().is_none_or(|it| it.available_permits() > 0);
        loop {
            let mut types = self.script.types().to_vec();
            if let Some(twins) = router.twins() {
                twins.types_on_target(&mut types).await?;
            }
            let borrowing = async {
                passport.borrow(choice, self.environment, has_way_out).await.map_err(Stop::Failed)
            };
            let loan = during(self.relay, unless_lost(choice.replica, borrowing)).await?;
            let mut trip = Trip::new(
                &choice.replica.server,
                loan,
                self.script,
                types,
                self.environment.meaning,
            );
            let is_timed = self.environment.has_idle_timeout;
            if is_timed {
                // Any message stops home's timers, until it is next ready.
                frontend::flush(self.relay.session.up.inject());
            }
            let mut is_lost = false;
            if !self.hold_back(&mut trip).await? {
                is_lost = !Box::pin(self.stream(&mut trip)).await.map_err(Stop::Cut)?;
            } else if trip.error.is_some() && Box::pin(self.tries_again(&mut trip, began)).await? {
                continue;
            }
            let out = self.relay.session.down.inject();
            out.extend_from_slice(&trip.replies);
            if is_lost && trip.error.is_none() {
                wire::put_error(out, "ERROR", &lost_halfway());
            }
            self.relay.is_diverted = false;
            choice.replica.reads.fetch_add(1, Relaxed);
            let has_failed = is_lost || trip.error.is_some();
            return Ok(Homecoming { has_parsed: trip.has_parsed, has_failed, is_timed });
        }
    }

    /// Gathers the replies. False if they fill a buffer before they are whole.
    async fn hold_back(&mut self, trip: &mut Trip<'_>) -> Result<bool, Stop> {
        while !self.advance(trip).await? {
            if trip.replies.len() >= LARGE_BYTES {
                return Ok(false);
            }
            during(self.relay, read(self.choice.replica, trip)).await?;
        }
        Ok(true)
    }

    /// Passes the replies on as they come, but for the last. False if the rest will never come.
    async fn stream(&mut self, trip: &mut Trip<'_>) -> Result<bool, End> {
        let is_clear = |it: &mut Session| {
            (it.down.is_between_messages() && it.down.undecided().is_empty()).then_some(())
        };
        let is_taken = |it: &mut Session| {
            (it.down.outgoing().is_empty() || it.hold.is_cancelled()).then_some(())
        };
        loop {
            if !self.relay.is_diverted {
                self.relay.until(is_clear).await?;
            }
            self.relay.session.down.inject().extend_from_slice(&trip.replies);
            trip.replies.clear();
            self.relay.is_diverted = !trip.is_between_messages();
            self.relay.until(is_taken).await?;
            // The replica has to end it, since the client may have half of a row.
            if self.relay.session.hold.take_cancel() {
                trip.cancel();
                continue;
            }
            let is_over =
                match self.relay.during(Pause::Wait, read(self.choice.replica, trip)).await? {
                    None => continue,
                    Some(Ok(())) => self.advance(trip).await,
                    Some(Err(stop)) => Err(stop),
                };
            match is_over {
                Ok(false) => {}
                Ok(true) => return Ok(true),
                Err(_) if trip.is_between_messages() => return Ok(false),
                Err(_) => return Err(End::Closed),
            }
        }
    }

    /// Takes the replies that have been read. True once they are whole.
    async fn advance(&mut self, trip: &mut Trip<'_>) -> Result<bool, Stop> {
        loop {
            let description = match trip
                .advance()
                .map_err(|_| Stop::Failed(self.choice.replica.unreachable()))?
            {
                Next::Nothing => return Ok(true),
                Next::Read => return Ok(false),
                Next::Description(description) => description,
            };
            let translated = match self.router.twins() {
                Some(twins) => Some(twins.description_on_source(self.shape, &description).await?),
                None => None,
            };
            let description = translated.as_deref().unwrap_or(&description);
            // Home then fails it, and drivers prepare it anew.
            if self.script.prepared().is_some_and(|definition| !definition.returns(description)) {
                return Err(Why::Prepared.into());
            }
            trip.describe(description);
        }
    }

    /// After an error on the replica. False if the client is to get that.
    async fn tries_again(&mut self, trip: &mut Trip<'_>, began: Instant) -> Result<bool, Stop> {
        let (pid, was_shelved) = (trip.pid(), trip.was_shelved());
        let Some(Diagnostic { code, message, .. }) = &trip.error else { return Ok(false) };
        let may_wait_on =
            self.environment.lock_timeout.is_none_or(|timeout| began.elapsed() < timeout);
        match *code {
            // Its tables have changed since.
            SqlState::FEATURE_NOT_SUPPORTED if was_shelved => Ok(true),
            SqlState::READ_ONLY_SQL_TRANSACTION => Err(Why::Write.into()),
            SqlState::QUERY_CANCELED if !self.is_conflict(pid).await => Ok(false),
            _ if self.fails_back => {
                tracing::debug!(cause = ?message, "a read has failed on a replica");
                Err(Stop::Erred)
            }
            SqlState::LOCK_NOT_AVAILABLE if may_wait_on && Instant::now() < self.deadline => {
                Ok(true)
            }
            SqlState::LOCK_NOT_AVAILABLE if may_wait_on => {
                let error =
                    timed_out().with_detail("A table that it reads is locked on the replica.");
                Err(Stop::Behind(error.into()))
            }
            _ => Ok(false),
        }
    }

    /// Whether the sync engine has ended the read, for delaying a schema change.
    async fn is_conflict(&mut self, pid: i32) -> bool {
        let (target, home) = (self.router.servers.target(), &*self.relay.proxy.catalog);
        let catalog = self.router.twins().map_or(home, |twins| twins.target());
        self.choice.replica == target
            && target.gate.ends_readers()
            && catalog.conflict_mark(pid).await.is_some()
    }
}

async fn read(replica: &Replica, trip: &mut Trip<'_>) -> Result<(), Stop> {
    unless_lost(replica, async {
        trip.read().await.map_err(|_| Stop::Failed(replica.unreachable()))
    })
    .await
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

fn lost_halfway() -> Diagnostic {
    let message = "canceling statement because its replica was lost after the first rows";
    Diagnostic::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
        .with_hint("Run the transaction again.")
}
