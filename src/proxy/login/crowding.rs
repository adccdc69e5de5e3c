//! A login holds a connection to the target before its client has shown who it is. If the target is
//! full, those that have stalled give theirs up.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;

use super::startup::Startup;
use crate::limits::Seat;
use crate::pg::frame::Frame;
use crate::pg::{Endpoint, LoginFailure, Peer};

/// The time that the backends of displaced logins get to end.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(50);

/// Sends the start-up packet, and returns the connection with the target's first reply.
pub async fn start_login(
    target: &Endpoint,
    startup: &Startup,
    seat: &Seat,
) -> Result<(Peer, Frame), LoginFailure> {
    let mut deadline = None;
    loop {
        let started = target.start_login(startup.packet()).await;
        let is_full = started.as_ref().is_err_and(says_full);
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
pub fn make_way_after(failure: &LoginFailure, seat: &Seat) {
    if says_full(failure) {
        seat.displace_stalled();
    }
}

fn says_full(failure: &LoginFailure) -> bool {
    matches!(failure, LoginFailure::Refused(error)
        if error.diagnostic().code == SqlState::TOO_MANY_CONNECTIONS)
}
