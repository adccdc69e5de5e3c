//! Puts together what serves PostgreSQL clients: the proxy's own port, and the routed one.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::node::Others;
use crate::admin::Admin;
use crate::catalog::{Catalog, Twins};
use crate::config::{Topology, Tuning};
use crate::pg::Endpoint;
use crate::proxy::{Basis, Common, Home, PoolMode, Pools, Proxy, Replica, Router, Servers};
use crate::replica::Kind;
use crate::sync::Pair;

pub struct Ports<'a> {
    common: Common,
    pair: &'a Pair,
    tuning: &'a Tuning,
    is_over_standbys: bool,
    servers: Arc<Servers>,
    /// The target's.
    catalog: Arc<Catalog>,
    pools: Vec<Arc<Pools>>,
    stop: CancellationToken,
}

impl<'a> Ports<'a> {
    /// Its tasks run until `stop`.
    pub fn new(
        common: Common,
        pair: &'a Pair,
        (topology, others): (&Topology, &Others),
        tuning: &'a Tuning,
        stop: CancellationToken,
    ) -> Self {
        let is_over_standbys = topology.follow == Some(Kind::Standby);
        let others = others.replicas.iter().map(|(feed, replica)| (replica, feed.gate()));
        let all = [(&pair.target, &common.gate)].into_iter().chain(others);
        let replicas = all.map(|(server, gate)| {
            Replica::new(server.clone(), Arc::clone(gate), common.terms.clone())
        });
        let max_failbacks = topology.route.map(|_| tuning.route.max_failbacks);
        let servers = Arc::new(Servers::new(
            pair.source.clone(),
            replicas.collect(),
            !is_over_standbys,
            max_failbacks,
        ));
        let mut pools = Vec::new();
        if servers.is_used() {
            tokio::spawn(stop.clone().run_until_cancelled_owned(Arc::clone(&servers).tend()));
            pools.extend(servers.replicas.iter().map(|replica| Arc::clone(&replica.pools)));
        }
        let catalog = Catalog::start(
            tuning.catalog.clone(),
            pair.target.clone(),
            Arc::clone(&common.gate),
            stop.clone(),
        );
        Self { common, pair, tuning, is_over_standbys, servers, catalog, pools, stop }
    }

    pub fn routed(&mut self) -> Proxy {
        let (server, gate) = (self.pair.source.clone(), Arc::clone(&self.common.gate));
        let catalog =
            Catalog::start(self.tuning.catalog.clone(), server.clone(), gate, self.stop.clone());
        let twins = || {
            Twins::new(Arc::clone(&catalog), Arc::clone(&self.catalog), self.pair.exclude.clone())
        };
        let basis =
            if self.is_over_standbys { Basis::Standbys } else { Basis::Engine(twins().into()) };
        let router = Some(Router::on_source(basis, Arc::clone(&self.servers)));
        let home = Home { pools: self.pools_on(&server), server, catalog, router, console: None };
        Proxy::new(self.common.clone(), home)
    }

    /// Also lets `admin` report on both ports.
    pub fn own(mut self, admin: &mut Admin) -> Proxy {
        let server = self.pair.target.clone();
        let pools = self.pools_on(&server);
        (admin.pools, admin.servers) = (self.pools, Some(Arc::clone(&self.servers)));
        let basis = if self.is_over_standbys { Basis::Standbys } else { Basis::Target };
        let router =
            (self.servers.replicas.len() > 1).then(|| Router::on_target(basis, self.servers));
        let home = Home {
            server,
            catalog: self.catalog,
            pools,
            router,
            console: Some(Arc::new(admin.clone())),
        };
        Proxy::new(self.common, home)
    }

    fn pools_on(&mut self, server: &Endpoint) -> Option<Arc<Pools>> {
        let is_pooled = self.tuning.pool == PoolMode::Transaction;
        let pools =
            is_pooled.then(|| Arc::new(Pools::new(self.common.terms.clone(), server.clone())));
        self.pools.extend(pools.clone());
        pools
    }
}
