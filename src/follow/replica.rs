//! WAITFORDATA over a replica that PostgreSQL itself keeps. Nothing is installed on either server.
//!
//! The replica is asked how far it has come: in quick succession while a read waits, and once a second
//! otherwise. That one position stands for all of its tables.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::standby::Standby;
use super::subscription::{self, Subscriptions};
use super::{FollowError, Setbacks, connect, refused};
use crate::freshness::probe::{Premise, Prober};
use crate::freshness::{Gate, Trust};
use crate::pg::{Endpoint, Lsn, Session};

const IDLE_POLL: Duration = Duration::from_secs(1);
/// For this long, a waiting read has the replica asked without a pause. Timers are too coarse for it.
const EAGER: Duration = Duration::from_millis(2);
const MAX_WAITING_POLL: Duration = Duration::from_millis(20);
/// The source's position is remembered once a second, this many times, to tell the lag.
const MAX_SAMPLES: usize = 3600;

/// Tells one run of one primary from any other.
const SERVER: &str =
    "concat(extract(epoch FROM pg_postmaster_start_time()), ' ', pg_is_in_recovery())";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Subscription,
    Standby,
}

enum Replica {
    Subscription(Subscriptions),
    Standby(Standby),
}

/// Open connections to a source and its replica.
pub struct Watch {
    gate: Arc<Gate>,
    source: Session,
    target: Session,
    prober: Prober,
    replica: Replica,
}

impl Watch {
    /// Fails unless the servers are what `kind` says. The gate knows the tables afterwards.
    pub async fn open(
        kind: Kind,
        gate: &Arc<Gate>,
        source: &Endpoint,
        target: &Endpoint,
    ) -> Result<Self, FollowError> {
        // The target first, so that the gate knows its server even while the source is away.
        let on_target = connect(target, "follow").await?;
        gate.set_server(on_target.server);
        let on_source = connect(source, "follow").await?;
        let facts =
            on_source.query_one(&format!("SELECT {SERVER}, pg_is_in_recovery()"), &[]).await?;
        if facts.get(1) {
            return Err(refused("the source is a standby", "Point --source at the primary."));
        }
        let premise = Premise { expression: SERVER.into(), value: facts.get(0) };
        let prober = Prober::connect(Arc::clone(gate), source, premise).await?;
        let mut replica = match kind {
            Kind::Subscription => {
                Replica::Subscription(Subscriptions::open(&on_source, &on_target).await?)
            }
            Kind::Standby => Replica::Standby(Standby::open(gate, &on_source, &on_target).await?),
        };
        replica.poll(gate, &on_source, &on_target).await?;
        // A subscription can gain a table at any moment, and a standby has them all.
        gate.set_trust(if kind == Kind::Standby { Trust::Always } else { Trust::Never });
        Ok(Self { gate: Arc::clone(gate), source: on_source, target: on_target, prober, replica })
    }

    /// Fails if the target has nothing to follow, which later only makes reads fail.
    pub fn require_replica(&self) -> Result<(), FollowError> {
        match &self.replica {
            Replica::Subscription(subscriptions) => subscriptions.require_one(),
            Replica::Standby(standby) => standby.require_recovery(),
        }
    }

    /// Feeds the gate until dropped, connecting again when need be.
    pub async fn run(self, kind: Kind, source: Endpoint, target: Endpoint) -> Infallible {
        let (gate, mut setbacks) = (Arc::clone(&self.gate), Setbacks::default());
        let mut watch = self;
        loop {
            let Err(mut error) = watch.feed().await;
            let reopening = async {
                loop {
                    gate.withdraw(format!("Freshgate is reconnecting: {error}"));
                    setbacks.pause_after("following the replica", Err(error)).await;
                    match Self::open(kind, &gate, &source, &target).await {
                        Ok(watch) => return watch,
                        Err(next) => error = next,
                    }
                }
            };
            let briefing = async {
                let mut setbacks = Setbacks::default();
                loop {
                    let ended = subscription::brief(&gate, &target).await;
                    setbacks.pause_after("listing the subscribed tables", ended).await;
                }
            };
            watch = tokio::select! {
                biased;
                watch = reopening => watch,
                watch = briefing, if kind == Kind::Subscription => watch,
            };
        }
    }

    async fn feed(self) -> Result<Infallible, FollowError> {
        let Self { gate, source, target, prober, mut replica } = self;
        let polling = async {
            let (mut samples, mut wanted_since) =
                (VecDeque::<(Lsn, Instant)>::new(), None::<(Lsn, Instant)>);
            let mut sampled = Instant::now() - IDLE_POLL;
            loop {
                if sampled.elapsed() >= IDLE_POLL {
                    sampled = Instant::now();
                    let flushed =
                        source.query_one("SELECT pg_current_wal_flush_lsn()", &[]).await?.get(0);
                    samples.extend((samples.len() < MAX_SAMPLES).then_some((flushed, sampled)));
                }
                let round = gate.briefings().begin();
                let position = replica.poll(&gate, &source, &target).await?;
                samples.retain(|(flushed, _)| *flushed > position);
                gate.set_captured(
                    position,
                    samples.front().map_or(Duration::ZERO, |(_, at)| at.elapsed()),
                );
                gate.briefings().end(round);

                wanted_since = gate.wanted_capture().map(|fence| {
                    wanted_since
                        .filter(|(known, _)| *known == fence)
                        .unwrap_or((fence, Instant::now()))
                });
                let pause = match wanted_since.map(|(_, since)| since.elapsed()) {
                    Some(waited) if waited < EAGER => continue,
                    Some(waited) => (waited / 8).min(MAX_WAITING_POLL),
                    None => IDLE_POLL,
                };
                tokio::select! {
                    () = tokio::time::sleep(pause) => {}
                    () = gate.capture_wanted(), if wanted_since.is_none() => {}
                    () = gate.briefings().asked() => {}
                }
            }
        };
        tokio::select! {
            ended = polling => ended,
            error = prober.run() => Err(error.into()),
            () = target.closed() => Err(FollowError::Lost("target")),
        }
    }
}

impl Replica {
    /// Publishes the tables' states, and returns the position below which the replica has all commits.
    async fn poll(
        &mut self,
        gate: &Gate,
        source: &Session,
        target: &Session,
    ) -> Result<Lsn, FollowError> {
        match self {
            Self::Subscription(subscriptions) => subscriptions.poll(gate, source, target).await,
            Self::Standby(standby) => standby.poll(gate, target).await,
        }
    }
}
