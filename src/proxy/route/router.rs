//! What one port routes its reads by.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::servers::Servers;
use crate::catalog::Twins;
use crate::proxy::session::Tally;

/// How the replicas stand to the port's home.
pub enum Basis {
    /// Home and the replicas are all the source, or standbys of it.
    Standbys,
    /// Home is the source, and the sync engine keeps the target.
    Engine(Box<Twins>),
    /// Home is the target, which has only some of the source's tables. The others are its standbys.
    Target,
}

pub struct Router {
    pub(super) basis: Basis,
    pub(super) servers: Arc<Servers>,
    /// Set if home is the source.
    pub(super) failbacks: Option<Arc<Semaphore>>,
}

impl Router {
    pub fn on_source(basis: Basis, servers: Arc<Servers>) -> Self {
        Self {
            basis,
            failbacks: servers.route.as_ref().map(|it| Arc::clone(&it.failbacks)),
            servers,
        }
    }

    pub fn on_target(basis: Basis, servers: Arc<Servers>) -> Self {
        Self { basis, servers, failbacks: None }
    }

    pub fn is_on_source(&self) -> bool {
        self.failbacks.is_some()
    }

    pub(in crate::proxy) fn tally(&self) -> Option<Arc<Tally>> {
        self.servers.route.as_ref().filter(|_| self.is_on_source()).map(|it| Arc::clone(&it.tally))
    }

    pub(super) fn twins(&self) -> Option<&Twins> {
        if let Basis::Engine(twins) = &self.basis { Some(twins) } else { None }
    }
}
