//! Decides where this node's watermarks come from, and changes that when leadership does.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::admin::{Admin, Role};
use crate::config::Topology;
use crate::control::lease;
use crate::freshness::{Feed, Holdup, Setbacks};
use crate::nodes::{FED_PRIMARY, FED_TARGET, Servers, follower, leader};
use crate::pg::{Diagnostic, Endpoint, Preference};
use crate::replica::{Kind, Watch};
use crate::sync::{Engine, Lease, Pair, Settings, Watcher};

/// After failing to lead, a node leaves the lease to others for this long.
const STEP_BACK: Duration = Duration::from_secs(1);
/// How many connections to the target a node holds on to, in use or spare.
const LEADER_CONNECTIONS: usize = 13;
const OTHER_CONNECTIONS: usize = 5;
const STALL_INTERVAL: Duration = Duration::from_millis(500);

/// If the source leads to several servers: the primary that feeds others. A copy made by
/// `pg_basebackup` has no slots.
const SOURCE: Preference = Preference {
    side: "source",
    wants_standby: false,
    score: "SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_stat_replication)",
    shuns_copies: true,
};

/// The servers besides the source and the target.
pub struct Others {
    primary: Option<Endpoint>,
    pub replicas: Vec<(Feed, Endpoint)>,
}

struct Node {
    settings: Settings,
    pair: Pair,
    /// `--primary`.
    primary: Option<Endpoint>,
    feed: Feed,
    admin: Admin,
    role: watch::Sender<Role>,
    stop: CancellationToken,
}

/// The tasks of a leader. The engine's ends when the node stops or can lead no longer.
struct Leadership {
    engine: JoinHandle<()>,
    _others: [AbortOnDropHandle<Infallible>; 2],
}

/// The same servers, of which each side keeps to one.
pub fn pinned(pair: &Pair, topology: &Topology) -> Pair {
    let mut target = topology.follow.map_or(FED_TARGET, Kind::preference);
    target.wants_standby |= pair.target.prefers_standby();
    Pair { source: pair.source.pinned(SOURCE), target: pair.target.pinned(target), ..pair.clone() }
}

pub fn pinned_replica(replica: &Endpoint) -> Endpoint {
    replica.pinned(Preference { side: "replica", ..Kind::Standby.preference() })
}

/// Looks after the connections to all servers, until `stop`. `pair` is [`pinned`].
pub fn tend_servers(
    pair: &Pair,
    topology: &Topology,
    feed: &Feed,
    stop: &CancellationToken,
) -> Others {
    let primary = topology.primary.as_ref().map(|primary| primary.pinned(FED_PRIMARY));
    let endpoints = [&pair.source, &pair.target].into_iter().chain(&primary).cloned().collect();
    tokio::spawn(stop.clone().run_until_cancelled_owned(tend(endpoints, feed.clone())));
    let follows_source = topology.follow == Some(Kind::Standby);
    let fences = if follows_source { feed.fences() } else { Arc::default() };
    let replicas = Vec::from_iter(topology.replicas.iter().map(|replica| {
        let replica = pinned_replica(replica);
        let feed = Feed::new(Arc::clone(&fences));
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(tend(vec![replica.clone()], feed.clone())),
        );
        (feed, replica)
    }));
    if !follows_source && !replicas.is_empty() {
        let target = primary.as_ref().unwrap_or(&pair.target).clone();
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(
                Watch::new(Kind::Standby, target, replicas.clone()).run(),
            ),
        );
    }
    Others { primary, replicas }
}

/// Returns once reads can be served. The task runs until `stop`. `pair` is [`pinned`].
pub async fn start(
    settings: Settings,
    pair: Pair,
    (topology, others): (&Topology, &Others),
    feed: &Feed,
    stop: CancellationToken,
) -> Result<(Admin, JoinHandle<()>), Diagnostic> {
    let (Pair { source, target, .. }, feed) = (pair.clone(), feed.clone());
    let primary = others.primary.clone();
    if let Some(kind) = topology.follow {
        let siblings = others.replicas.iter().filter(|_| kind == Kind::Standby).cloned();
        let watch =
            Watch::new(kind, source, [(feed.clone(), target.clone())].into_iter().chain(siblings));
        match watch.check().await {
            Err(error) if topology.route.is_some() => {
                tracing::warn!(cause = ?Diagnostic::from(error).to_string(), "the target serves no read yet");
            }
            checked => checked?,
        }
        let role = Role::Replica(Watcher::of_replica(pair, Arc::clone(feed.gate())));
        let admin = Admin::new(watch::channel(role).1, Arc::clone(feed.gate()), target.clone());
        target.keep_connections(OTHER_CONNECTIONS);
        let task = async move {
            stop.run_until_cancelled(watch.run()).await;
        };
        return Ok((admin, tokio::spawn(task)));
    }
    feed.hand_over("this node is starting");
    let servers = Servers::find(&source, &target, primary.as_ref()).await?;
    let (role, roles) = watch::channel(Role::Follower(Box::new(servers.primary.clone())));
    let admin = Admin::new(roles, Arc::clone(feed.gate()), target.clone());
    let node = Node { settings, pair, primary, feed, admin: admin.clone(), role, stop };
    let lease = if servers.standby.is_none() { Lease::take(&target).await? } else { None };
    let leadership = match lease {
        Some(lease) => Some(node.lead(lease, false).await?),
        None => None,
    };
    Ok((admin, tokio::spawn(node.run(servers, leadership))))
}

/// Looks out for failovers, and tells the gate of connections that have gone silent.
async fn tend(endpoints: Vec<Endpoint>, feed: Feed) {
    let reporting = async {
        loop {
            feed.set_holdup(Holdup::Stall, endpoints.iter().find_map(Endpoint::stall));
            tokio::time::sleep(STALL_INTERVAL).await;
        }
    };
    tokio::join!(join_all(endpoints.iter().map(Endpoint::tend)), reporting);
}

impl Node {
    async fn run(self, mut servers: Servers, mut leadership: Option<Leadership>) {
        let mut pause = Duration::ZERO;
        loop {
            if let Some(leadership) = leadership.take()
                && let Err(panic) = leadership.engine.await
            {
                return tracing::error!(%panic, "the sync engine failed");
            }
            self.role.send_replace(Role::Follower(Box::new(servers.primary.clone())));
            self.feed.hand_over("this node is looking for the leader");
            self.pair.target.keep_connections(OTHER_CONNECTIONS);
            let lease = tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                never = async {
                    tracing::info!(standby = servers.standby.is_some(), "following the leader");
                    follower::run(&self.feed, &servers).await
                } => match never {},
                lease = self.succeed(pause), if servers.standby.is_none() => lease,
                now = servers.after_failover(&self.pair.target, self.primary.as_ref()) => {
                    servers = now;
                    continue;
                }
            };
            self.feed.hand_over("this node is taking over as the leader");
            match self.stop.run_until_cancelled(self.lead(lease, true)).await {
                None => return,
                Some(Ok(led)) => (leadership, pause) = (Some(led), Duration::ZERO),
                Some(Err(error)) => {
                    tracing::error!(cause = ?error.to_string(), "this node cannot lead");
                    pause = STEP_BACK;
                }
            }
        }
    }

    /// Waits until the leader has gone or hangs, and takes its lease.
    async fn succeed(&self, pause: Duration) -> Lease {
        tokio::time::sleep(pause).await;
        let (target, mut setbacks) = (&self.pair.target, Setbacks::default());
        loop {
            let vacant = lease::until_vacant(target).await.map_err(|error| error.to_string());
            let taken = match vacant {
                Ok(()) => Lease::take(target).await.map_err(|error| error.message),
                Err(cause) => Err(cause),
            };
            match taken {
                Ok(Some(lease)) => return lease,
                Ok(None) => {}
                Err(cause) => setbacks.pause_after("watching the leader", Err(cause)).await,
            }
        }
    }

    async fn lead(&self, lease: Lease, is_takeover: bool) -> Result<Leadership, Diagnostic> {
        self.feed.set_server(lease.server());
        // The lease has to be renewed while the engine adds tables, which can take long.
        let (feed, target, term) = (self.feed.clone(), self.pair.target.clone(), lease.term());
        let requests = self.admin.clone().serve_other_nodes(lease.term());
        let leading =
            AbortOnDropHandle::new(tokio::spawn(
                async move { leader::run(&feed, &target, term).await },
            ));
        let (settings, pair, feed) = (self.settings.clone(), self.pair.clone(), self.feed.clone());
        let (engine, task) =
            Engine::start(lease, settings, pair, feed, is_takeover, self.stop.clone()).await?;
        self.role.send_replace(Role::Leader(engine));
        self.pair.target.keep_connections(LEADER_CONNECTIONS);
        tracing::info!("leading");
        Ok(Leadership {
            engine: task,
            _others: [leading, AbortOnDropHandle::new(tokio::spawn(requests))],
        })
    }
}
