//! The PostgreSQL-wire proxy: one task for each client, with a server connection of its own or a pool's.
//!
//! | Part | Job |
//! |---|---|
//! | `listener`, `login`, `tls` | From a new socket to a logged-in backend |
//! | `session` | Every decision about the protocol, without sockets |
//! | `relay`, `socket`, `pipe` | Moving the bytes |
//! | `doorbell`, `giving_way`, `prefetch`, `spares`, `spin` | Doing that in less time |
//! | `waits` | Waiting, for the reads of a message that the session holds |
//! | `pool` | Sharing connections between clients, with `--pool transaction` |
//! | `route` | Running reads on replicas, with `--route` or `--replica` |
//! | `cancel`, `inquiry` | Cancel requests, and why a backend was interrupted |

mod cancel;
mod doorbell;
mod giving_way;
mod inquiry;
mod listener;
mod login;
mod pipe;
mod pool;
mod prefetch;
mod relay;
mod route;
mod session;
mod settings;
mod socket;
mod spares;
mod spin;
mod terms;
mod tls;
mod waits;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::giving_way::before_sleep;
pub use self::login::Passwords;
pub use self::pool::{PoolStatus, Pools};
pub use self::route::{Basis, Replica, Router, ServerStatus, Servers};
pub use self::session::Why;
pub use self::settings::{PoolMode, RegisterSettings, RouteSettings, Settings};
pub use self::terms::Terms;
pub use self::tls::{Tls, TlsError};
use crate::catalog::Catalog;
use crate::freshness::Gate;
use crate::limits::{Account, MemoryBudget, Places};
use crate::live::Live;
use crate::pg::{Duplex, Endpoint};

/// The database name that leads to the console.
pub const CONSOLE_DATABASE: &str = "freshgate";

/// Console sessions have places of their own, so that an operator gets in whatever clients do.
const MAX_CONSOLE_SESSIONS: usize = 256;

/// Serves the clients of [`CONSOLE_DATABASE`].
#[async_trait]
pub trait Console: Send + Sync {
    /// `client` has proved to be the target's `role`, and has just been sent AuthenticationOk.
    async fn serve(&self, client: Box<dyn Duplex>, role: String, memory: Account);
}

/// What the ports have in common.
#[derive(Clone)]
pub struct Common {
    pub terms: Live<Terms>,
    pub memory: MemoryBudget,
    /// The target's.
    pub gate: Arc<Gate>,
    pub clients: Arc<Places>,
}

/// The server that a port's clients log in to: the target or, on the routed port, the source.
pub struct Home {
    pub server: Endpoint,
    pub catalog: Arc<Catalog>,
    pub pools: Option<Arc<Pools>>,
    pub router: Option<Router>,
    pub console: Option<Arc<dyn Console>>,
}

/// What all connections of one port share.
pub struct Proxy {
    terms: Live<Terms>,
    memory: MemoryBudget,
    home: Endpoint,
    gate: Arc<Gate>,
    catalog: Arc<Catalog>,
    console: Option<Arc<dyn Console>>,
    pools: Option<Arc<Pools>>,
    router: Option<Router>,
    verifiers: login::Verifiers,
    cancels: cancel::Registry,
    clients: Arc<Places>,
    console_sessions: Places,
    spinner: spin::Spinner,
    /// Whether only this machine can connect. The listener settles it.
    is_local: bool,
}

impl Proxy {
    pub fn new(Common { terms, memory, gate, clients }: Common, home: Home) -> Self {
        let Home { server, catalog, pools, router, console } = home;
        Self {
            verifiers: login::Verifiers::new(server.clone()),
            cancels: cancel::Registry::default(),
            console_sessions: Places::default(),
            spinner: spin::Spinner::new(Duration::from_micros(
                terms.get().settings.spin_microseconds.into(),
            )),
            is_local: false,
            home: server,
            terms,
            memory,
            gate,
            clients,
            catalog,
            console,
            pools,
            router,
        }
    }

    fn is_routed(&self) -> bool {
        self.router.as_ref().is_some_and(Router::is_on_source)
    }

    /// Whether a client's login has to be repeated without it.
    fn needs_proof(&self) -> bool {
        self.pools.is_some() || self.router.is_some()
    }
}
