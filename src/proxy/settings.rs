//! What the operator can set about the proxy.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::limits::MemoryLimits;
use crate::sql::{Acceleration, Period, Staleness};

const MIN_DEFAULT_MEGABYTES: usize = 512;
/// A statement that may wait counts three times, and a large client gets three quarters of the budget.
const BUDGET_PER_STATEMENT_BYTE: usize = 4;

/// For how long a client has a connection to the target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PoolMode {
    #[default]
    Session,
    Transaction,
}

/// The `[proxy]` section.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Clients served at once. Console sessions and cancel requests do not count.
    pub max_connections: NonZeroU32,
    /// Time from connecting to being logged in.
    pub login_timeout_seconds: NonZeroU32,
    /// Size of a start-up packet.
    pub max_startup_bytes: NonZeroU32,
    /// Size of a message with SQL text. Parameters, results and COPY data have no limit.
    pub max_statement_bytes: NonZeroU32,
    /// Memory for all clients together, with those of the console and the API. By default, enough
    /// for the largest statement.
    pub max_memory_megabytes: Option<NonZeroU32>,
    /// Time that open transactions get to finish at shutdown.
    pub drain_seconds: u32,
    /// Refuse clients that do not use TLS.
    pub require_tls: bool,
    /// On a non-loopback address, let a client in without a password if the target does.
    pub allow_passwordless: bool,
    /// With TLS on both legs and no right to read verifiers, ask the client for its password.
    pub ask_password_over_tls: bool,
    /// How long to watch for a lone client's next message, or its reply, before sleeping.
    pub spin_microseconds: u16,
    /// With `--pool transaction`: connections to the target for each role.
    pub pool_size: NonZeroU32,
    /// Clients that may stand in line for one of a role's connections.
    pub pool_queue_limit: NonZeroU32,
    /// Time in that line.
    pub pool_queue_timeout_seconds: NonZeroU32,
    /// Time after which a connection that nobody uses is closed.
    pub pool_idle_seconds: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        let limit = |value| NonZeroU32::new(value).expect("no default limit is zero");
        Self {
            max_connections: limit(1000),
            login_timeout_seconds: limit(60),
            max_startup_bytes: limit(10_000),
            max_statement_bytes: limit(128 << 20),
            max_memory_megabytes: None,
            drain_seconds: 8,
            require_tls: false,
            allow_passwordless: false,
            ask_password_over_tls: false,
            spin_microseconds: 250,
            pool_size: limit(20),
            pool_queue_limit: limit(10_000),
            pool_queue_timeout_seconds: limit(30),
            pool_idle_seconds: limit(60),
        }
    }
}

impl Settings {
    /// Warns if the budget is too small for a statement limit that the operator has chosen.
    pub fn memory_limits(&self) -> MemoryLimits {
        let statement = self.max_statement_bytes.get() as usize;
        let needed = statement.saturating_mul(BUDGET_PER_STATEMENT_BYTE).div_ceil(1 << 20);
        let default = needed.max(MIN_DEFAULT_MEGABYTES);
        let megabytes = self.max_memory_megabytes.map_or(default, |set| set.get() as usize);
        if megabytes < needed && self.max_statement_bytes != Self::default().max_statement_bytes {
            tracing::warn!(
                "proxy.max_memory_megabytes refuses statements that proxy.max_statement_bytes allows; raise it to {needed}, or leave it out"
            );
        }
        MemoryLimits { total: megabytes.saturating_mul(1 << 20), statement }
    }
}

/// The `[route]` section, but for the port's address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RouteSettings {
    /// The value of WAITFORDATA that a connection to the routed port begins with.
    pub waitfordata: Period,
    /// Reads that may run on the source at once, for want of a replica.
    pub max_failbacks: NonZeroU32,
}

impl Default for RouteSettings {
    fn default() -> Self {
        let waitfordata = "0.25".parse().expect("it is a period");
        Self { waitfordata, max_failbacks: const { NonZeroU32::new(32).unwrap() } }
    }
}

/// How the register behaves on every connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegisterSettings {
    /// The value that a connection begins with, unless a connection option gives one.
    pub waitfordata: Period,
    /// The same, for the commits that a waiting read may miss.
    pub max_staleness: Staleness,
    /// The same, for where the reads of the routed port run.
    pub acceleration: Acceleration,
    /// Whether a read of no table sleeps for the whole period.
    pub tableless_delay: bool,
}

impl Default for RegisterSettings {
    fn default() -> Self {
        Self {
            waitfordata: Period::default(),
            max_staleness: Staleness::default(),
            acceleration: Acceleration::default(),
            tableless_delay: true,
        }
    }
}
