//! A login holds a connection to the target before its client has shown who it is. If the target is
//! full, those that have stalled give theirs up, and so does a pool that has idle ones.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::LoginError;
use super::proof::{NewBackend, Proof, log_in_again};
use super::startup::Startup;
use crate::limits::Seat;
use crate::pg::Peer;
use crate::pg::frame::Frame;
use crate::proxy::Proxy;

/// The time that the backends of displaced logins get to end.
const PATIENCE: Duration = Duration::from_secs(1);
/// Another login may take the room that a pool has made.
const MAX_ATTEMPTS: usize = 4;
const RETRY: Duration = Duration::from_millis(50);

/// Sends the start-up packet, and returns the connection with the target's first reply.
pub async fn start_login(
    proxy: &Proxy,
    startup: &Startup,
    seat: &Seat,
) -> Result<(Peer, Frame), LoginError> {
    let (mut deadline, mut attempts) = (None, 0);
    loop {
        let started = proxy.home.start_login(startup.packet()).await.map_err(LoginError::from);
        let is_full = started.as_ref().is_err_and(LoginError::is_full);
        attempts += 1;
        if is_full && attempts < MAX_ATTEMPTS && has_made_room(proxy, None).await {
            continue;
        }
        if is_full && deadline.is_none() && seat.displace_stalled() {
            deadline = Some(Instant::now() + PATIENCE);
        }
        if !is_full || deadline.is_none_or(|deadline| Instant::now() > deadline) {
            return started;
        }
        sleep(RETRY).await;
    }
}

/// A role's or a database's limit is checked after the password, and its `proof` serves once more.
pub async fn try_again(
    proxy: &Proxy,
    startup: &Startup,
    proof: Option<&Proof>,
    mut outcome: Result<NewBackend, LoginError>,
) -> Result<NewBackend, LoginError> {
    for _ in 1..MAX_ATTEMPTS {
        if !outcome.as_ref().is_err_and(LoginError::is_full)
            || !has_made_room(proxy, Some(&startup.user())).await
        {
            break;
        }
        // Without one, the client's next login gets in.
        let Some(proof) = proof else { break };
        outcome = log_in_again(&proxy.home, startup, proof).await;
    }
    outcome
}

async fn has_made_room(proxy: &Proxy, role: Option<&str>) -> bool {
    let Some(pools) = &proxy.pools else { return false };
    pools.make_room(role).await
}

/// A target that has only reserved connections left says so after the password. That login cannot be
/// repeated, but the client's next one can get in.
pub fn make_way_after(error: &LoginError, seat: &Seat) {
    if error.is_full() {
        seat.displace_stalled();
    }
}
