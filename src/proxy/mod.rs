//! The PostgreSQL-wire proxy: one task and one target connection for each client.
//!
//! | Part | Job |
//! |---|---|
//! | `listener`, `login`, `tls` | From a new socket to a logged-in backend |
//! | `session` | Every decision about the protocol, without sockets |
//! | `relay`, `socket`, `pipe` | Moving the bytes |
//! | `waits` | Waiting, for the reads of a message that the session holds |
//! | `cancel` | Cancel requests |

mod cancel;
mod doorbell;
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
use crate::pg::{Duplex, Endpoint};

/// The database name that leads to the console.
pub const CONSOLE_DATABASE: &str = "freshgate";

/// Serves the clients of [`CONSOLE_DATABASE`].
#[async_trait]
pub trait Console: Send + Sync {
    /// `client` has proved to be the target's `role`, and has just been sent AuthenticationOk.
    async fn serve(&self, client: Box<dyn Duplex>, role: String);
}

/// What all connections share.
pub struct Proxy {
    settings: Settings,
    register: RegisterSettings,
    tls: Option<Tls>,
    target: Endpoint,
    gate: Arc<Gate>,
    catalog: Arc<Catalog>,
    console: Arc<dyn Console>,
    verifiers: login::Verifiers,
    cancels: cancel::Registry,
    free_connections: Semaphore,
    spinner: spin::Spinner,
    /// Whether to check a password even if the target asks for none. The listener settles it.
    needs_password: bool,
}

impl Proxy {
    pub fn new(
        settings: Settings,
        register: RegisterSettings,
        tls: Option<Tls>,
        target: Endpoint,
        gate: Arc<Gate>,
        catalog: Arc<Catalog>,
        console: Arc<dyn Console>,
    ) -> Self {
        Self {
            verifiers: login::Verifiers::new(target.clone()),
            cancels: cancel::Registry::default(),
            free_connections: Semaphore::new(settings.max_connections.get() as usize),
            spinner: spin::Spinner::new(Duration::from_micros(settings.spin_microseconds.into())),
            needs_password: true,
            settings,
            register,
            tls,
            target,
            gate,
            catalog,
            console,
        }
    }
}
