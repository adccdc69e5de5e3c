//! Noticing that another server has been promoted while ours keeps running. An old primary does not
//! know of its successor, and its fences lack what that one commits.

mod address;
mod hosts;

use std::sync::Arc;
use std::time::Duration;

use self::address::Address;
pub use self::address::STANDBYS;
use self::hosts::Hosts;
use super::Pin;
use crate::pg::{Endpoint, ServerRun};

/// A server that takes longer is out of reach.
const PATIENCE: Duration = Duration::from_secs(2);
/// Connections for probes begin at least this far apart, to spare the server.
const LANDING_INTERVAL: Duration = Duration::from_millis(25);

pub enum Lookout {
    Address(Address),
    Hosts(Hosts),
}

impl Lookout {
    pub fn new(hosts: usize) -> Self {
        if hosts == 1 { Self::Address(Address::default()) } else { Self::Hosts(Hosts::new(hosts)) }
    }

    /// Never returns.
    pub async fn patrol(&self, pin: &Arc<Pin>) {
        match self {
            Self::Address(address) => address.patrol(pin).await,
            Self::Hosts(hosts) => hosts.patrol(pin).await,
        }
    }
}

impl Endpoint {
    /// Whether no server that can be reached has taken the place of `run`. It costs nothing with one
    /// host that has no standby.
    pub async fn is_still(&self, run: ServerRun) -> bool {
        let Some(pin) = &self.pin else { return true };
        // Boxed, since each probe would otherwise carry the state of a login.
        let is_settled = match &pin.lookout {
            Lookout::Address(it) => !it.has_had_standbys() || Box::pin(it.check(pin)).await,
            Lookout::Hosts(hosts) => {
                hosts.check(pin).await;
                true
            }
        };
        is_settled && pin.choice.lock().is(run)
    }

    /// Takes a first look at the chosen server's standbys. Call it before [`Self::is_still`].
    pub async fn look_around(&self) {
        if let Some(pin) = &self.pin
            && let Lookout::Address(address) = &pin.lookout
        {
            address.count_standbys(pin).await;
        }
    }
}
