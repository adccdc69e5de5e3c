//! Feeds each replica's gate from what that says of itself.
//!
//! The replica is asked how far it has come: in quick succession while a read waits, often while it lags,
//! and once a second otherwise. That one position stands for all of its tables.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::standby::Standby;
use super::subscription::{self, Past, Subscriptions};
use crate::freshness::{
    Feed, FeedError, FeedResult, Precondition, Prober, Setbacks, Trust, connect, require_current,
};
use crate::pg::{Endpoint, Lsn, Preference, Session};

const IDLE_POLL: Duration = Duration::from_secs(1);
const LAGGING_POLL: Duration = Duration::from_millis(100);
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

/// Replicas of one kind, and the server that they follow. They share its probes.
pub struct Watch {
    kind: Kind,
    source: Endpoint,
    followers: Vec<Follower>,
}

struct Follower {
    feed: Feed,
    target: Endpoint,
    past: Arc<Mutex<Past>>,
}

impl Watch {
    /// The feeds of `replicas`, of which there is at least one, have their fences in common.
    pub fn new(
        kind: Kind,
        source: Endpoint,
        replicas: impl IntoIterator<Item = (Feed, Endpoint)>,
    ) -> Self {
        let follower = |(feed, target)| Follower { feed, target, past: Arc::default() };
        Self { kind, source, followers: replicas.into_iter().map(follower).collect() }
    }

    /// Fails unless the first replica is what `kind` says, and has something to follow. Later, that only
    /// makes reads fail. Its gate knows the tables afterwards.
    pub async fn check(&self) -> FeedResult<()> {
        let first = &self.followers[0];
        let target = first.connect().await?;
        let (source, _) = self.open_source().await?;
        match first.open(self.kind, &source, &target).await? {
            Replica::Subscription(subscriptions) => subscriptions.require_one(),
            Replica::Standby(standby) => {
                standby.require_recovery(first.target.side(), self.source.side())
            }
        }
    }

    /// Feeds the gates until dropped, connecting again when need be.
    pub async fn run(self) -> Infallible {
        let (kind, mut setbacks) = (self.kind, Setbacks::default());
        let mut opened = self.open_source().await;
        loop {
            let error = match opened {
                Ok((source, prober)) => tokio::select! {
                    error = prober.run() => error.into(),
                    () = source.closed() => FeedError::Lost(self.source.side()),
                    never = join_all(self.followers.iter().map(|it| it.follow(kind, &source))) => match never[0] {},
                },
                Err(error) => error,
            };
            let reopening = async {
                let mut error = error;
                loop {
                    self.followers.iter().for_each(|follower| follower.withdraw(&error));
                    setbacks.pause_after("following the replica", Err(error)).await;
                    match self.open_source().await {
                        Err(next) => error = next,
                        opened => return opened,
                    }
                }
            };
            opened = tokio::select! {
                biased;
                opened = reopening => opened,
                never = join_all(self.followers.iter().map(|it| it.stand_by(kind))) => match never[0] {},
            };
        }
    }

    async fn open_source(&self) -> FeedResult<(Session, Prober)> {
        let source = connect(&self.source, "follow").await?;
        let facts = source.query_one(&format!("SELECT {SERVER}, pg_is_in_recovery()"), &[]).await?;
        if facts.get(1) {
            let side = self.source.side();
            let flag = if side == "source" { side } else { "primary" };
            return Err(FeedError::refused(
                format!("the {side} is a standby"),
                format!("Point --{flag} at the primary."),
            ));
        }
        let precondition = Precondition::new(SERVER, facts.get::<_, &str>(0));
        let prober =
            Prober::connect(self.followers[0].feed.fences(), &self.source, precondition).await?;
        Ok((source, prober))
    }
}

impl Follower {
    async fn connect(&self) -> FeedResult<Session> {
        connect(&self.target, "follow").await.inspect(|target| self.feed.set_server(target.server))
    }

    async fn open(&self, kind: Kind, source: &Session, target: &Session) -> FeedResult<Replica> {
        let mut replica = match kind {
            Kind::Subscription => {
                Replica::Subscription(Subscriptions::open(source, target, &self.past).await?)
            }
            Kind::Standby => Replica::Standby(Standby::open(&self.feed, source, target).await?),
        };
        replica.poll(&self.feed, source, target).await?;
        // A subscription can gain a table at any moment, and a standby has them all.
        self.feed.set_trust(if kind == Kind::Standby { Trust::Always } else { Trust::Never });
        Ok(replica)
    }

    fn withdraw(&self, cause: &FeedError) {
        self.feed.withdraw(format!("Freshgate is reconnecting: {cause}"));
    }

    /// While the source is away, the gate still has to know its server, and its tables.
    async fn stand_by(&self, kind: Kind) -> Infallible {
        let mut setbacks = Setbacks::default();
        loop {
            let standing_by = async {
                let target = self.connect().await?;
                tokio::select! {
                    () = target.closed() => Err(FeedError::Lost(self.target.side())),
                    ended = subscription::revalidate(&self.feed, &target), if kind == Kind::Subscription => ended,
                }
            };
            setbacks.pause_after("watching the replica", standing_by.await).await;
        }
    }

    async fn follow(&self, kind: Kind, source: &Session) -> Infallible {
        let mut setbacks = Setbacks::default();
        loop {
            let following = async {
                let target = self.connect().await?;
                let replica = self.open(kind, source, &target).await?;
                tokio::select! {
                    ended = self.poll(replica, source, &target) => ended,
                    () = target.closed() => Err(FeedError::Lost(self.target.side())),
                }
            };
            let Err(error) = following.await;
            self.withdraw(&error);
            tokio::select! {
                () = setbacks.pause_after("following the replica", Err(error)) => {}
                never = self.stand_by(kind), if kind == Kind::Subscription => match never {},
            }
        }
    }

    async fn poll(
        &self,
        mut replica: Replica,
        source: &Session,
        target: &Session,
    ) -> FeedResult<Infallible> {
        let (feed, mut sampled) = (&self.feed, Instant::now() - IDLE_POLL);
        // Positions that the replica has yet to reach, each with a moment at which the source was there.
        let (mut samples, mut wanted_since) =
            (VecDeque::<(Lsn, Instant)>::new(), None::<(Lsn, Instant)>);
        loop {
            if sampled.elapsed() >= IDLE_POLL {
                sampled = Instant::now();
                require_current(target, self.target.side()).await?;
                let flushed =
                    source.query_one("SELECT pg_current_wal_flush_lsn()", &[]).await?.get(0);
                samples.extend((samples.len() < MAX_SAMPLES).then_some((flushed, sampled)));
            }
            let round = feed.revalidations().begin();
            let position = replica.poll(feed, source, target).await?;
            samples.retain(|(flushed, _)| *flushed > position);
            feed.set_captured(
                position,
                samples.front().map_or(Duration::ZERO, |(_, at)| at.elapsed()),
            );
            feed.revalidations().end(round);

            let known = |fence| wanted_since.filter(|(known, _)| *known == fence);
            wanted_since =
                feed.wanted_capture().map(|at| known(at).unwrap_or((at, Instant::now())));
            samples.extend(wanted_since.filter(|_| samples.is_empty()));
            let pause = match wanted_since.map(|(_, since)| since.elapsed()) {
                Some(waited) if waited < EAGER => continue,
                Some(waited) => (waited / 8).min(MAX_WAITING_POLL),
                None if samples.is_empty() => IDLE_POLL,
                None => LAGGING_POLL,
            };
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = feed.capture_wanted(), if wanted_since.is_none() => {}
                () = feed.revalidations().asked() => {}
            }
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
