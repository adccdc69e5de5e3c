//! Feeds the gate from what a replica says of itself.
//!
//! The replica is asked how far it has come: in quick succession while a read waits, and once a second
//! otherwise. That one position stands for all of its tables.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::standby::Standby;
use super::subscription::{self, Past, Subscriptions};
use crate::freshness::{
    Feed, FeedError, FeedResult, Precondition, Prober, Setbacks, Trust, connect,
};
use crate::pg::{Endpoint, Lsn, Preference, Session};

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

impl Kind {
    /// Which server to work with, if the replica's address leads to several.
    pub fn preference(self) -> Preference {
        let score = match self {
            Self::Subscription => "SELECT count(pid) FROM pg_stat_subscription",
            Self::Standby => "SELECT (pg_last_wal_replay_lsn() - '0/0')::int8",
        };
        Preference {
            side: "target",
            wants_standby: self == Self::Standby,
            score,
            shuns_copies: false,
        }
    }
}

enum Replica {
    Subscription(Subscriptions),
    Standby(Standby),
}

/// Open connections to a source and its replica.
pub struct Watch {
    feed: Feed,
    source: Session,
    target: Session,
    prober: Prober,
    replica: Replica,
    past: Arc<Mutex<Past>>,
}

impl Watch {
    /// Fails unless the servers are what `kind` says. The gate knows the tables afterwards.
    pub async fn open(
        kind: Kind,
        feed: &Feed,
        source: &Endpoint,
        target: &Endpoint,
    ) -> FeedResult<Self> {
        Self::reopen(kind, feed, (source, target), Arc::default()).await
    }

    async fn reopen(
        kind: Kind,
        feed: &Feed,
        (source, target): (&Endpoint, &Endpoint),
        past: Arc<Mutex<Past>>,
    ) -> FeedResult<Self> {
        // The target first, so that the gate knows its server even while the source is away.
        let on_target = connect(target, "follow").await?;
        feed.set_server(on_target.server);
        let on_source = connect(source, "follow").await?;
        let facts =
            on_source.query_one(&format!("SELECT {SERVER}, pg_is_in_recovery()"), &[]).await?;
        if facts.get(1) {
            return Err(FeedError::refused(
                "the source is a standby",
                "Point --source at the primary.",
            ));
        }
        let precondition = Precondition::new(SERVER, facts.get::<_, &str>(0));
        let prober = Prober::connect(feed.fences(), source, precondition).await?;
        let mut replica = match kind {
            Kind::Subscription => {
                Replica::Subscription(Subscriptions::open(&on_source, &on_target, &past).await?)
            }
            Kind::Standby => Replica::Standby(Standby::open(feed, &on_source, &on_target).await?),
        };
        replica.poll(feed, &on_source, &on_target).await?;
        // A subscription can gain a table at any moment, and a standby has them all.
        feed.set_trust(if kind == Kind::Standby { Trust::Always } else { Trust::Never });
        Ok(Self { feed: feed.clone(), source: on_source, target: on_target, prober, replica, past })
    }

    /// Fails if the target has nothing to follow, which later only makes reads fail.
    pub fn require_replica(&self) -> FeedResult<()> {
        match &self.replica {
            Replica::Subscription(subscriptions) => subscriptions.require_one(),
            Replica::Standby(standby) => standby.require_recovery(),
        }
    }

    /// Feeds the gate until dropped, connecting again when need be.
    pub async fn run(self, kind: Kind, source: Endpoint, target: Endpoint) -> Infallible {
        let (feed, mut setbacks) = (self.feed.clone(), Setbacks::default());
        let (past, mut watch) = (Arc::clone(&self.past), self);
        loop {
            let Err(mut error) = watch.poll().await;
            let reopening = async {
                loop {
                    feed.withdraw(format!("Freshgate is reconnecting: {error}"));
                    setbacks.pause_after("following the replica", Err(error)).await;
                    match Self::reopen(kind, &feed, (&source, &target), Arc::clone(&past)).await {
                        Ok(watch) => return watch,
                        Err(next) => error = next,
                    }
                }
            };
            let revalidating = async {
                let mut setbacks = Setbacks::default();
                loop {
                    let ended = subscription::revalidate(&feed, &target).await;
                    setbacks.pause_after("listing the subscribed tables", ended).await;
                }
            };
            watch = tokio::select! {
                biased;
                watch = reopening => watch,
                watch = revalidating, if kind == Kind::Subscription => watch,
            };
        }
    }

    async fn poll(self) -> FeedResult<Infallible> {
        let Self { feed, source, target, prober, mut replica, .. } = self;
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
                let round = feed.revalidations().begin();
                let position = replica.poll(&feed, &source, &target).await?;
                samples.retain(|(flushed, _)| *flushed > position);
                feed.set_captured(
                    position,
                    samples.front().map_or(Duration::ZERO, |(_, at)| at.elapsed()),
                );
                feed.revalidations().end(round);

                let known = |fence| wanted_since.filter(|(known, _)| *known == fence);
                wanted_since =
                    feed.wanted_capture().map(|at| known(at).unwrap_or((at, Instant::now())));
                let pause = match wanted_since.map(|(_, since)| since.elapsed()) {
                    Some(waited) if waited < EAGER => continue,
                    Some(waited) => (waited / 8).min(MAX_WAITING_POLL),
                    None => IDLE_POLL,
                };
                tokio::select! {
                    () = tokio::time::sleep(pause) => {}
                    () = feed.capture_wanted(), if wanted_since.is_none() => {}
                    () = feed.revalidations().asked() => {}
                }
            }
        };
        tokio::select! {
            ended = polling => ended,
            error = prober.run() => Err(error.into()),
            () = target.closed() => Err(FeedError::Lost("target")),
        }
    }
}

impl Replica {
    /// Tells the gate the tables' states, and returns the position below which the replica has all commits.
    async fn poll(&mut self, feed: &Feed, source: &Session, target: &Session) -> FeedResult<Lsn> {
        match self {
            Self::Subscription(subscriptions) => subscriptions.poll(feed, source, target).await,
            Self::Standby(standby) => standby.poll(feed, target).await,
        }
    }
}
