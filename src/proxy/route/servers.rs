//! All the servers that reads may run on: choosing among them, and reporting on them.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::replica::{Choice, Need, Replica, SLIGHT_LAG, Shortfall};
use crate::freshness::Scope;
use crate::pg::Endpoint;
use crate::proxy::session::{Tally, Why};

/// The replica with the least load gets this long to reach a fence, before the others are tried too.
const HEAD_START: Duration = Duration::from_millis(10);

const UP: &str = "freshgate_replica_up";
const LAG: &str = "freshgate_replica_lag_seconds";
const READS: &str = "freshgate_replica_reads_total";
const FAILBACKS: &str = "freshgate_failbacks";
const FAILBACKS_LIMIT: &str = "freshgate_failbacks_limit";

pub struct Servers {
    source: Endpoint,
    /// The target, then those of `--replica`.
    pub replicas: Vec<Replica>,
    /// Whether those are standbys of the target, so that their fences are the target's.
    follow_target: bool,
    pub(super) route: Option<Route>,
    turn: AtomicUsize,
}

/// What there is only with a routed port.
pub struct Route {
    pub tally: Arc<Tally>,
    pub failbacks: Arc<Semaphore>,
    max_failbacks: usize,
}

/// A row of SHOW SERVERS.
pub struct ServerStatus {
    pub name: String,
    pub role: &'static str,
    pub state: Option<&'static str>,
    pub lag: Option<Duration>,
    /// Those that it has been chosen for, and their percentage of all.
    pub reads: u64,
    pub share: Option<u64>,
    pub error: Option<String>,
}

impl Servers {
    /// `max_failbacks` is given if there is a routed port.
    pub fn new(
        source: Endpoint,
        replicas: Vec<Replica>,
        follow_target: bool,
        max_failbacks: Option<NonZeroU32>,
    ) -> Self {
        let route = max_failbacks.map(|most| most.get() as usize).map(|max_failbacks| Route {
            tally: Tally::new().into(),
            failbacks: Semaphore::new(max_failbacks).into(),
            max_failbacks,
        });
        Self { source, replicas, follow_target, route, turn: 0.into() }
    }

    /// Whether any read is routed at all.
    pub fn is_used(&self) -> bool {
        self.route.is_some() || self.replicas.len() > 1
    }

    /// Never returns.
    pub async fn tend(self: Arc<Self>) {
        join_all(self.replicas.iter().map(Replica::tend)).await;
    }

    pub(super) fn target(&self) -> &Replica {
        &self.replicas[0]
    }

    /// Waits for a replica that is not among those that have `failed` the read. There must be one.
    pub(super) async fn choose(
        &self,
        need: Need<'_>,
        failed: &[&Replica],
    ) -> Result<Choice<'_>, Shortfall> {
        if self.replicas.len() == 1 {
            return self.target().until_fresh(need).await;
        }
        if !self.follow_target {
            return Box::pin(race(&self.ranked(need.scope, failed), need)).await;
        }
        let target = self.target().until_fresh(need).await?.server;
        let best = self.ranked(&Scope::All, failed)[0];
        if best != self.target() {
            // The target may have reached the read's fence only just now.
            let (deadline, staleness) = (Instant::now() + HEAD_START, Duration::ZERO);
            let need = Need { scope: &Scope::All, deadline, staleness, is_optional: true, ..need };
            // After a failover, the target may lack what the last one had.
            let is_same =
                || self.target().gate.server().is_some_and(|now| target.carries_over_to(now));
            if let Some(choice) = Box::pin(best.until_fresh(need)).await.ok().filter(|_| is_same())
            {
                return Ok(choice);
            }
        }
        Ok(self.target().take_on(target))
    }

    /// From the best to the worst. Those that are down count only if all are.
    fn ranked(&self, scope: &Scope, failed: &[&Replica]) -> Vec<&Replica> {
        let mut ranked = Vec::from_iter(&self.replicas);
        ranked.retain(|replica| !failed.contains(replica));
        if ranked.iter().any(|replica| !replica.is_down()) {
            ranked.retain(|replica| !replica.is_down());
        }
        let turn = self.turn.fetch_add(1, Relaxed) % ranked.len().max(1);
        ranked.rotate_left(turn);
        let lags = |replica: &Replica| {
            !(self.follow_target && replica == self.target())
                && replica.gate.lag(scope) > SLIGHT_LAG
        };
        ranked.sort_by_cached_key(|replica| (lags(replica), replica.load()));
        ranked.extend(ranked.is_empty().then(|| self.target()));
        ranked
    }

    pub fn status(&self) -> Vec<ServerStatus> {
        let reads = self.route.as_ref().map_or(0, |route| route.tally.reads_on_source());
        let (state, lag, share, error) = Default::default();
        let source = ServerStatus {
            name: self.source.server_name(),
            role: "source",
            state,
            lag,
            reads,
            share,
            error,
        };
        let mut all = vec![source, status(self.target(), "target", Duration::ZERO)];
        let inherited = all[1].lag.filter(|_| self.follow_target).unwrap_or_default();
        all.extend(self.replicas[1..].iter().map(|replica| status(replica, "replica", inherited)));
        let total = all.iter().map(|server| server.reads).sum::<u64>();
        all.iter_mut()
            .for_each(|server| server.share = (100 * server.reads + total / 2).checked_div(total));
        all
    }

    /// The reads of the routed port, if there is one, by the reason for where they ran. The most come first.
    pub fn reasons(&self) -> Option<Vec<(Why, u64)>> {
        let reads = self.route.as_ref()?.tally.reads();
        let mut reads = Vec::from_iter(reads.filter(|(_, reads)| *reads > 0));
        reads.sort_by_key(|(_, reads)| std::cmp::Reverse(*reads));
        Some(reads)
    }

    /// Sets the gauges. Call it for each scrape.
    pub fn export_metrics(&self) {
        if !self.is_used() {
            return;
        }
        metrics::describe_gauge!(UP, "1 while a server that reads are routed to answers.");
        metrics::describe_gauge!(LAG, "The age of the oldest commit that it may lack.");
        metrics::describe_counter!(READS, "Reads that were routed to it.");
        for ServerStatus { name, state, lag, reads, .. } in self.status().into_iter().skip(1) {
            let labels = [("server", name)];
            metrics::gauge!(UP, &labels).set(u8::from(state != Some("Down")));
            metrics::gauge!(LAG, &labels).set(lag.unwrap_or_default());
            metrics::counter!(READS, &labels).absolute(reads);
        }
        if let Some(Route { failbacks, max_failbacks, .. }) = &self.route {
            metrics::describe_gauge!(
                FAILBACKS,
                "Reads that have failed back, and run on the source now."
            );
            metrics::describe_gauge!(FAILBACKS_LIMIT, "The setting route.max_failbacks.");
            metrics::gauge!(FAILBACKS).set((max_failbacks - failbacks.available_permits()) as f64);
            metrics::gauge!(FAILBACKS_LIMIT).set(*max_failbacks as f64);
        }
    }
}

/// The first of `ranked` to have the fence, after the best has had its head start.
async fn race<'a>(ranked: &[&'a Replica], need: Need<'_>) -> Result<Choice<'a>, Shortfall> {
    let mut best = ranked[0].until_fresh(need).boxed();
    let mut racers = match timeout(HEAD_START, &mut best).await {
        Ok(outcome) if outcome.is_ok() || ranked.len() == 1 => return outcome,
        Ok(_) => Vec::new(),
        Err(_) => vec![best],
    };
    racers.extend(ranked[1..].iter().map(|replica| replica.until_fresh(need).boxed()));
    select_ok(racers).await.map(|(choice, _)| choice)
}

/// It lags by `inherited` even when it has all that it is sent.
fn status(replica: &Replica, role: &'static str, inherited: Duration) -> ServerStatus {
    let overview = replica.gate.overview();
    let lag = overview.tables.iter().map(|(_, progress)| progress.lag).max().unwrap_or_default()
        + inherited;
    let stopped = overview.tables.iter().map(|(entry, _)| entry).find(|it| it.is_stuck());
    let is_stopped = !overview.running || stopped.is_some() && overview.tables.len() == 1;
    let state = match () {
        () if replica.is_down() => "Down",
        () if is_stopped => "Stopped",
        () if overview.interruption.is_some() => "Interrupted",
        () => "Up",
    };
    let cause = stopped.filter(|_| is_stopped).and_then(|entry| entry.cause.clone());
    ServerStatus {
        name: replica.server.server_name(),
        role,
        state: Some(state),
        lag: Some(lag).filter(|_| !replica.is_down()),
        reads: replica.reads.load(Relaxed),
        share: None,
        error: overview.interruption.clone().or(cause).or_else(|| replica.complaint()),
    }
}
