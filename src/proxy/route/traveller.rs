//! One client's reads: each is judged, waits for a replica and runs there, or else is settled otherwise.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::Either;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::eligibility::{self, Judge};
use super::journey::Journey;
use super::passport::Passport;
use super::replica::{Choice, Need, Replica, Shortfall};
use super::router::{Basis, Router};
use super::stop::{Stop, during};
use crate::catalog::{Objection, Proof, Verdict};
use crate::freshness::Scope;
use crate::pg::Diagnostic;
use crate::proxy::relay::{End, Relay};
use crate::proxy::session::{Departure, Homecoming, Script, Session, Why};
use crate::proxy::waits;
use crate::proxy::wire::Bind;
use crate::sql::{Acceleration, Shape};

/// After this many waits that each ended with other tables to wait for, the read stays.
const MAX_ROUNDS: usize = 4;
/// A read that stands in line to fail back tries the replicas again after this, then after twice as long.
const RETRY: Duration = Duration::from_secs(1);

/// Relays until the connection ends, and sees to every message that is held.
pub async fn serve<'a>(
    relay: &mut Relay<'a>,
    router: &'a Router,
    passport: Passport<'a>,
) -> Result<Infallible, End> {
    let home = &relay.proxy.home;
    let mut moved = pin!(passport.era.clone().cancelled_owned());
    let mut traveller = Traveller { relay, router, passport, judge: Judge::default() };
    loop {
        let held = |session: &mut Session| {
            // A read that only waits for its client is no load on the source.
            if session.routed().failback.is_some() && session.down.is_full() {
                session.routed().failback = None;
            }
            let departure = session.take_departure().map(Either::Left);
            departure.or_else(|| session.hold.take_reads().map(Either::Right))
        };
        let held = tokio::select! {
            biased;
            () = &mut moved, if router.is_on_source() => None,
            held = traveller.relay.until(held) => Some(held?),
        };
        let relay = &mut *traveller.relay;
        match held {
            Some(Either::Left(departure)) => traveller.settle(&departure).await?,
            Some(Either::Right(reads)) => {
                let outcome = Box::pin(waits::wait_and_connect(relay, reads)).await?;
                relay.session.hold.release(outcome);
            }
            None => {
                moved.set(home.era().cancelled_owned());
                if relay.is_connected() && home.prefers_another_to(relay.session.backend().server())
                {
                    return Err(End::Fatal(superseded().into()));
                }
            }
        }
    }
}

struct Traveller<'t, 'a> {
    relay: &'t mut Relay<'a>,
    router: &'a Router,
    passport: Passport<'a>,
    judge: Judge,
}

impl<'a> Traveller<'_, 'a> {
    async fn settle(&mut self, departure: &Departure) -> Result<(), End> {
        self.judge.is_harmless = false;
        let outcome = match &departure.script {
            Ok(script) => self.send_off(departure, script).await,
            Err(why) => Err(Stop::Stays(*why)),
        };
        let outcome = match outcome {
            Err(Stop::Stays(why)) => Err(Box::pin(self.insist(departure, why)).await),
            outcome => outcome,
        };
        let (has_ended, session) = (self.relay.client_has_ended(), &mut self.relay.session);
        match outcome {
            Ok(homecoming) => session.come_home(departure, homecoming),
            Err(Stop::Stays(why)) => session.stay(departure, why, self.judge.is_harmless),
            Err(Stop::Erred) => session.stay(departure, Why::ReplicaError, self.judge.is_harmless),
            Err(Stop::Behind(Shortfall(why, error)) | Stop::Failed(Shortfall(why, error))) => {
                session.refuse(departure, Some(why), *error);
            }
            Err(Stop::Refused(error)) => session.refuse(departure, None, *error),
            // What it has sent after the read still runs, as on a direct connection.
            Err(Stop::Ended(End::Closed)) if has_ended => {
                session.stay(departure, Why::Session, false)
            }
            Err(Stop::Ended(end) | Stop::Cut(end)) => return Err(end),
        }
        Ok(())
    }

    /// Under ALL, a read of a user's table does not stay.
    async fn insist(&mut self, departure: &Departure, why: Why) -> Stop {
        let is_strict = departure.acceleration == Acceleration::All && self.router.is_on_source();
        // Home fails a statement whose columns have changed in the way that drivers know.
        let is_outdated = why == Why::Prepared && departure.script.is_ok();
        if !is_strict
            || is_outdated
            || why == Why::Write
            || self.relay.session.state().transaction.failed
        {
            return Stop::Stays(why);
        }
        let proofs = eligibility::prove(&self.relay.proxy.catalog, departure, None).await;
        let is_read = |proof: &Arc<Proof>| {
            proof.reads_users_table() && proof.objection != Some(Objection::Write)
        };
        if !proofs.iter().any(is_read) && why != Why::LocalTable {
            return Stop::Stays(why);
        }
        let error = Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, format!("the query cannot run on a replica: {}", why.name()))
            .with_detail(format!("ACCELERATION is ALL, and {}.", why.cause()))
            .with_hint("Change the query, or SET CURRENT QUERY ACCELERATION ELIGIBLE to let it run on the source.");
        Stop::Behind(Shortfall(why, Box::new(error)))
    }

    /// Runs the read on a replica, or has it fail back if it may.
    async fn send_off(
        &mut self,
        departure: &Departure,
        script: &Script,
    ) -> Result<Homecoming, Stop> {
        let Some(failbacks) = &self.router.failbacks else {
            // Home is a replica too, and waits for the read itself.
            return self.attempt(departure, script, departure.period.duration()).await.map_err(
                |stop| match stop {
                    Stop::Failed(Shortfall(why, _)) => Stop::Stays(why),
                    stop => stop,
                },
            );
        };
        let (mut period, mut patience, mut in_line) =
            (departure.period.duration(), RETRY, Duration::ZERO);
        loop {
            let why = match self.attempt(departure, script, period).await {
                Err(Stop::Failed(Shortfall(Why::Login, _))) => return Err(Why::Login.into()),
                Err(Stop::Erred) => Why::ReplicaError,
                Err(Stop::Behind(Shortfall(why, _)) | Stop::Failed(Shortfall(why, _)))
                    if self.fails_back(departure) =>
                {
                    why
                }
                outcome => return outcome,
            };
            // Those that run may be waiting for its locks.
            let session = &mut self.relay.session;
            if session.is_in_transaction() && session.routed().trail.transaction.has_read_here {
                return Err(why.into());
            }
            let allowed = self.judge.environment().statement_timeout.unwrap_or(Duration::MAX);
            let stay = if why == Why::ReplicaError { Duration::MAX } else { patience }
                .min(allowed.saturating_sub(in_line));
            let standing = async { Ok(timeout(stay, Arc::clone(failbacks).acquire_owned()).await) };
            if let Ok(permit) = during(self.relay, standing).await? {
                self.relay.session.routed().failback = permit.ok();
                return Err(why.into());
            }
            (period, patience, in_line) = (Duration::ZERO, 2 * patience, in_line + stay);
            if in_line >= allowed {
                return Err(Stop::Refused(out_of_time().into()));
            }
        }
    }

    fn fails_back(&self, departure: &Departure) -> bool {
        self.router.is_on_source() && departure.acceleration == Acceleration::Failback
    }

    /// Tries each replica once at most.
    async fn attempt(
        &mut self,
        departure: &Departure,
        script: &Script,
        period: Duration,
    ) -> Result<Homecoming, Stop> {
        let (deadline, replicas, mut failed) =
            (Instant::now() + period, &self.router.servers.replicas, Vec::new());
        loop {
            let choice = self.choose(departure, script, deadline, &failed).await?;
            let journey = Journey {
                fails_back: self.fails_back(departure) || !self.router.is_on_source(),
                relay: self.relay,
                router: self.router,
                choice: &choice,
                environment: self.judge.environment(),
                script,
                deadline,
                shape: shapes(departure).last().ok_or(Why::Unproven)?,
            };
            match journey.run(&mut self.passport).await {
                Err(Stop::Failed(_)) if failed.len() + 1 < replicas.len() => {
                    failed.push(choice.replica)
                }
                outcome => return outcome,
            }
        }
    }

    /// A wait gives the catalog time to change. So the read is judged again, until it has waited for all
    /// that it then reads.
    async fn choose(
        &mut self,
        departure: &Departure,
        script: &Script,
        deadline: Instant,
        failed: &[&Replica],
    ) -> Result<Choice<'a>, Stop> {
        let (servers, catalog) = (&*self.router.servers, &*self.relay.proxy.catalog);
        let (gate, reader, mut waited) =
            (&servers.target().gate, Arc::clone(&self.relay.reader), None);
        for _ in 0..=MAX_ROUNDS {
            let generation = gate.generation();
            let proofs = self.judge.judge(self.relay, departure, script).await?;
            let scope = self.scope(departure, script, &proofs).await?;
            let outcome = match waited.take().filter(|(earlier, _)| *earlier == scope) {
                Some((_, outcome)) => outcome,
                None => {
                    let need = Need {
                        scope: &scope,
                        deadline,
                        staleness: departure.max_staleness.duration(),
                        reader: &reader,
                        is_optional: self.fails_back(departure),
                    };
                    let outcome =
                        during(self.relay, async { Ok(servers.choose(need, failed).await) })
                            .await?;
                    if gate.generation() != generation
                        || !proofs.iter().all(|it| catalog.still_holds(it))
                    {
                        waited = Some((scope, outcome));
                        continue;
                    }
                    outcome
                }
            };
            let choice = outcome.map_err(Stop::Behind)?;
            if let Some(twins) = self.router.twins() {
                let environment = self.judge.environment();
                for shape in shapes(departure) {
                    twins.compare(shape, environment.path.as_ref()).await?;
                }
                twins.compare_rights(&environment.user).await?;
            }
            return Ok(choice);
        }
        Err(Why::Unproven.into())
    }

    async fn scope(
        &mut self,
        departure: &Departure,
        script: &Script,
        proofs: &[Arc<Proof>],
    ) -> Result<Scope, Stop> {
        match &self.router.basis {
            Basis::Standbys => Ok(Scope::All),
            Basis::Engine(twins) => {
                let target = self.router.servers.target();
                target.gate.server().ok_or_else(|| Stop::Behind(target.unreachable()))?;
                if let Script::Run { values, .. } = script
                    && shapes(departure).any(|shape| twins.embeds_oids(shape))
                    && Bind::has_binary_column(values)
                {
                    return Err(Why::BinaryOids.into());
                }
                Ok(twins.scope(proofs)?)
            }
            Basis::Target => {
                let (catalog, path) =
                    (&self.relay.proxy.catalog, self.judge.environment().path.as_ref());
                let mut all = None;
                for shape in shapes(departure) {
                    let resolution = match catalog.cached(shape, path) {
                        Some(resolution) => resolution,
                        None => Box::pin(catalog.resolve(shape, path)).await,
                    };
                    all = all.into_iter().chain([resolution]).reduce(|one, other| one.and(other));
                }
                match all.map(|resolution| resolution.verdict) {
                    Some(Verdict::Tables(scope)) => Ok(scope),
                    _ => Err(Why::NotSynchronized.into()),
                }
            }
        }
    }
}

fn shapes(departure: &Departure) -> impl Iterator<Item = &Shape> {
    departure.reads.iter().filter_map(|read| read.shape())
}

fn out_of_time() -> Diagnostic {
    Diagnostic::new(SqlState::QUERY_CANCELED, "canceling statement due to statement timeout")
        .with_detail(
            "No replica could serve it, and route.max_failbacks reads were running on the source.",
        )
}

/// What such a session reads would be stale, and what it writes would be lost.
fn superseded() -> Diagnostic {
    let message = "terminating connection because another server has become the source";
    Diagnostic::new(SqlState::ADMIN_SHUTDOWN, message).with_hint("Connect again.")
}
