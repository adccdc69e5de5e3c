//! The PostgreSQL-wire proxy: one task and one target connection for each client.
//!
//! | Part | Job |
//! |---|---|
//! | `listener`, `login`, `tls` | From a new socket to a logged-in backend |
//! | `session` | Every decision about the protocol, without sockets |
//! | `relay`, `socket`, `pipe` | Moving the bytes |
//! | `waits` | Waiting, for the reads of a message that the session holds |
//! | `cancel`, `inquiry` | Cancel requests, and why a backend was interrupted |

mod cancel;
mod doorbell;
mod inquiry;
mod listener;
mod login;
mod pipe;
mod relay;
mod session;
mod settings;
mod socket;
mod spin;
mod tls;
mod waits;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Semaphore;

pub use self::login::Passwords;
pub use self::settings::{RegisterSettings, Settings};
pub use self::tls::{Tls, TlsError};
use crate::catalog::Catalog;
use crate::freshness::Gate;
use crate::limits::{Account, MemoryBudget};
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

/// What the operator has set for the clients of both ports.
#[derive(Clone)]
pub struct Terms {
    pub settings: Settings,
    pub register: RegisterSettings,
    pub tls: Option<Tls>,
}

/// What all connections share.
pub struct Proxy {
    settings: Settings,
    register: RegisterSettings,
    tls: Option<Tls>,
    memory: MemoryBudget,
    target: Endpoint,
    gate: Arc<Gate>,
    catalog: Arc<Catalog>,
    console: Arc<dyn Console>,
    verifiers: login::Verifiers,
    cancels: cancel::Registry,
    free_connections: Semaphore,
    free_consoles: Semaphore,
    spinner: spin::Spinner,
    /// Whether to check a password even if the target asks for none. The listener settles it.
    needs_password: bool,
}

impl Proxy {
    pub fn new(
        Terms { settings, register, tls }: Terms,
        memory: MemoryBudget,
        target: Endpoint,
        gate: Arc<Gate>,
        catalog: Arc<Catalog>,
        console: Arc<dyn Console>,
    ) -> Self {
        Self {
            verifiers: login::Verifiers::new(target.clone()),
            cancels: cancel::Registry::default(),
            free_connections: Semaphore::new(settings.max_connections.get() as usize),
            free_consoles: Semaphore::new(MAX_CONSOLE_SESSIONS),
            spinner: spin::Spinner::new(Duration::from_micros(settings.spin_microseconds.into())),
            needs_password: true,
            settings,
            register,
            tls,
            memory,
            target,
            gate,
            catalog,
            console,
        }
    }
}
