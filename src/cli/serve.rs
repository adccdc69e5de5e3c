//! `freshgate serve`: starts the parts in order, and stops them in reverse.

use std::net::SocketAddr;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};
use tokio_postgres::error::SqlState;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::ports::Ports;
use super::reload::{Controls, Reloader};
use super::signals::{StopSignals, catch_hangups};
use super::{Failure, logging, node};
use crate::admin::{Dashboard, Http};
use crate::config::{Config, Flags, Topology, Tuning};
use crate::freshness::{Feed, Setbacks};
use crate::limits::MemoryBudget;
use crate::live::Live;
use crate::proxy::{Common, Terms, Tls};
use crate::sync::Pair;

/// Room for a pool that opens all its connections at once. The kernel may cap it.
const BACKLOG: u32 = 4096;

pub async fn run(flags: Flags) -> Result<(), Failure> {
    // Before the files are read, so that no change to them is missed.
    let hangups = catch_hangups()?;
    let config = Config::load(flags.clone())?;
    logging::start(config.log_level);
    let mut signals = StopSignals::catch()?;
    allow_many_sockets();
    let tls = config.load_tls()?;
    let listeners = Listeners {
        proxy: listen("--listen", config.listen)?,
        route: config.topology.route.map(|address| listen("--route", address)).transpose()?,
        http: listen("--http", config.http)?,
    };
    let Config { pair, topology, tuning, .. } = config.clone();
    let (mut instance, controls) = tokio::select! {
        started = Instance::start(pair, topology, tuning, tls, listeners) => started?,
        () = signals.next() => return Ok(()),
    };
    tokio::select! {
        failure = instance.failed() => return Err(failure),
        never = Reloader::new(flags, config, controls).run(hangups) => match never {},
        () = signals.next() => {}
    }
    tracing::info!("stopping; a second signal ends the clients' transactions at once");
    tokio::select! {
        () = instance.stop() => tracing::info!("stopped"),
        () = signals.next() => {}
    }
    Ok(())
}

/// Each client takes two descriptors, and the usual soft limit is 1,024.
fn allow_many_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}

/// Bound before anything is changed on a server, so that a taken port costs nothing.
pub struct Listeners {
    pub proxy: TcpListener,
    pub route: Option<TcpListener>,
    pub http: TcpListener,
}

pub fn listen(flag: &'static str, address: SocketAddr) -> Result<TcpListener, Failure> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let listener = socket.and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    });
    listener.map_err(|cause| Failure::Listen { flag, address, cause })
}

/// The proxy, the engine and the HTTP port, running.
pub struct Instance {
    stop_proxy: DropGuard,
    proxies: JoinSet<()>,
    stop_engine: DropGuard,
    engine: JoinHandle<()>,
    _http: AbortOnDropHandle<()>,
}

impl Instance {
    pub async fn start(
        mut pair: Pair,
        topology: Topology,
        tuning: Tuning,
        tls: Option<Tls>,
        listeners: Listeners,
    ) -> Result<(Self, Controls), Failure> {
        let (listen, http_address) = (listeners.proxy.local_addr()?, listeners.http.local_addr()?);
        let (draining, stopping) = (CancellationToken::new(), CancellationToken::new());
        let (stop_proxy, stop_engine) =
            (draining.clone().drop_guard(), stopping.clone().drop_guard());
        tracing::info!(source = %pair.source, target = %pair.target, "starting Freshgate {}", env!("CARGO_PKG_VERSION"));

        pair = node::pinned(&pair, &topology);
        let memory = MemoryBudget::new(tuning.proxy.memory_limits());
        let (register, route) = (tuning.register, tuning.route);
        let terms = Live::new(Terms { settings: tuning.proxy.clone(), register, route, tls });
        let dashboard = Live::new(tuning.dashboard.clone());
        let site = Dashboard::new(dashboard.clone(), terms.clone(), &pair, http_address);
        let http = Http::install(site, memory.clone(), draining.clone());
        let http_task = AbortOnDropHandle::new(tokio::spawn(http.clone().run(listeners.http)));
        let feed = Feed::new(Arc::default());
        let servers = (&topology, &node::tend_servers(&pair, &topology, &feed, &stopping));
        let (gate, clients) = (Arc::clone(feed.gate()), Arc::default());
        let common = Common { terms: terms.clone(), memory: memory.clone(), gate, clients };
        let mut ports = Ports::new(common, &pair, servers, &tuning, stopping.clone());
        let mut proxies = JoinSet::new();
        // It needs only the source, so an application does not wait for the target.
        if let Some(listener) = listeners.route {
            tracing::info!(route = %listener.local_addr()?, "the routed port is open");
            proxies.spawn(ports.routed().run(listener, draining.clone()));
        }
        let mut setbacks = Setbacks::default();
        let (mut admin, engine_task) = loop {
            match node::start(tuning.sync.clone(), pair.clone(), servers, &feed, stopping.clone())
                .await
            {
                Err(error) if error.code == SqlState::CONNECTION_FAILURE && !proxies.is_empty() => {
                    http.set_routing();
                    setbacks.pause_after("starting", Err(error.message)).await;
                }
                started => break started?,
            }
        };
        let requests = admin.take_reload_requests();
        proxies.spawn(ports.own(&mut admin).run(listeners.proxy, draining));

        http.set_started(admin.clone());
        tracing::info!(%listen, http = %http_address, "ready");
        let instance =
            Self { stop_proxy, proxies, stop_engine, engine: engine_task, _http: http_task };
        Ok((instance, Controls { admin, requests, terms, dashboard, memory }))
    }

    /// Returns if a part ends unasked. The other is of no use alone, so the process should end too.
    pub async fn failed(&mut self) -> Failure {
        tokio::select! {
            _ = &mut self.engine => Failure::Ended("sync engine"),
            _ = self.proxies.join_next() => Failure::Ended("proxy"),
        }
    }

    /// The engine stops last, because the reads that are still waiting depend on it.
    pub async fn stop(mut self) {
        // A task that panicked has said so already.
        drop(self.stop_proxy);
        while self.proxies.join_next().await.is_some() {}
        drop(self.stop_engine);
        let _ = self.engine.await;
    }
}
