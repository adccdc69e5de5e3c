//! The PostgreSQL-wire proxy: one task for each client, with a target connection of its own or a pool's.
//!
//! | Part | Job |
//! |---|---|
//! | `listener`, `login`, `tls` | From a new socket to a logged-in backend |
//! | `session` | Every decision about the protocol, without sockets |
//! | `relay`, `socket`, `pipe` | Moving the bytes |
//! | `waits` | Waiting, for the reads of a message that the session holds |
//! | `pool` | Sharing connections between clients, with `--pool transaction` |
//! | `cancel`, `inquiry` | Cancel requests, and why a backend was interrupted |

mod cancel;
mod doorbell;
mod inquiry;
mod listener;
mod login;
mod pipe;
mod pool;
mod relay;
mod session;
mod settings;
mod socket;
mod spin;
mod terms;
mod tls;
mod waits;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::login::Passwords;
pub use self::pool::{PoolStatus, Pools};
pub use self::settings::{PoolMode, RegisterSettings, Settings};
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

/// What all connections share.
pub struct Proxy {
    terms: Live<Terms>,
    memory: MemoryBudget,
    target: Endpoint,
    gate: Arc<Gate>,
    catalog: Arc<Catalog>,
    console: Arc<dyn Console>,
    pools: Option<Arc<Pools>>,
    verifiers: login::Verifiers,
    cancels: cancel::Registry,
    clients: Places,
    console_sessions: Places,
    spinner: spin::Spinner,
    /// Whether only this machine can connect. The listener settles it.
    is_local: bool,
}

impl Proxy {
    pub fn new(
        terms: Live<Terms>,
        memory: MemoryBudget,
        target: Endpoint,
        gate: Arc<Gate>,
        catalog: Arc<Catalog>,
        console: Arc<dyn Console>,
        pools: Option<Arc<Pools>>,
    ) -> Self {
        Self {
            verifiers: login::Verifiers::new(target.clone()),
            cancels: cancel::Registry::default(),
            clients: Places::default(),
            console_sessions: Places::default(),
            spinner: spin::Spinner::new(Duration::from_micros(
                terms.get().settings.spin_microseconds.into(),
            )),
            is_local: false,
            terms,
            memory,
            target,
            gate,
            catalog,
            console,
            pools,
        }
    }
}
