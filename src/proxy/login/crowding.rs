//! A login holds a connection to the target before its client has shown who it is. If the target is
//! full, those that have stalled give theirs up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::LoginError;
use super::startup::Startup;
use crate::limits::Seat;
use crate::pg::frame::Frame;
use crate::pg::{Endpoint, Peer};

/// The time that the backends of displaced logins get to end.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(50);

/// Sends the start-up packet, and returns the connection with the target's first reply.
pub async fn start_login(
    target: &Endpoint,
    startup: &Startup,
    seat: &Seat,
) -> Result<(Peer, Frame), LoginError> {
    let mut deadline = None;
    loop {
        let started = target.start_login(startup.packet()).await.map_err(LoginError::from);
        let is_full = started.as_ref().is_err_and(LoginError::is_full);
        if is_full && deadline.is_none() && seat.displace_stalled() {
            deadline = Some(Instant::now() + PATIENCE);
        }
        if !is_full || deadline.is_none_or(|deadline| Instant::now() > deadline) {
            return started;
        }
        sleep(RETRY).await;
    }
}

/// A target that has only reserved connections left says so after the password. That login cannot be
/// repeated, but the client's next one can get in.
pub fn make_way_after(error: &LoginError, seat: &Seat) {
    if error.is_full() {
        seat.displace_stalled();
    }
}
