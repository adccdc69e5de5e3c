//! With a list of hosts, the others are asked whether one has been promoted: all the time, and with
//! each probe.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{LANDING_INTERVAL, PATIENCE};
use crate::pg::pin::Pin;

const INTERVAL: Duration = Duration::from_millis(200);
/// A host that refuses our login is left alone for this long.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);

pub struct Hosts(Vec<Mutex<Reach>>);

/// How the last look at a host went.
#[derive(Clone, Copy, Default)]
enum Reach {
    #[default]
    Answered,
    /// It took no connections at this time, as while it restarts. It may be promoted right after that.
    Absent(Instant),
    /// Probes do without it until it has answered the patrol.
    Silent,
}

impl Hosts {
    pub fn new(count: usize) -> Self {
        Self(std::iter::repeat_with(Mutex::default).take(count).collect())
    }

    /// Never returns.
    pub async fn patrol(&self, pin: &Pin) {
        join_all((0..self.0.len()).map(|host| self.patrol_one(pin, host))).await;
    }

    pub async fn check(&self, pin: &Pin) {
        let is_asked = |host: &usize| match *self.0[*host].lock() {
            Reach::Answered => true,
            Reach::Absent(at) => at.elapsed() > LANDING_INTERVAL,
            Reach::Silent => false,
        };
        let others = (0..self.0.len()).filter(|host| *host != pin.endpoint.host());
        join_all(others.filter(is_asked).map(|host| self.look_at(pin, host))).await;
    }

    async fn patrol_one(&self, pin: &Pin, host: usize) {
        loop {
            sleep(INTERVAL).await;
            if !self.look_at(pin, host).await {
                sleep(REFUSAL_PAUSE).await;
            }
        }
    }

    /// Moves the pin if the server of this host is fitter than the chosen one. False if it refuses us.
    async fn look_at(&self, pin: &Pin, host: usize) -> bool {
        let (inquiry, began) = (pin.inquiry(host), Instant::now());
        let row = timeout(PATIENCE, pin.ask(host, inquiry.question(), &[])).await;
        let is_refused = matches!(&row, Ok(Err(error)) if error.is_denial());
        let server = row.ok().and_then(|row| inquiry.read(&row.ok()?).ok());
        *self.0[host].lock() = match server {
            Some(_) => Reach::Answered,
            None if !is_refused && began.elapsed() < INTERVAL => Reach::Absent(began),
            None => Reach::Silent,
        };
        let (Some(server), choice) = (server, &mut *pin.choice.lock()) else { return !is_refused };
        // The chosen server itself may have been promoted.
        if choice.is(server.run) && choice.is_connected() || choice.is_outdone_by(&server) {
            pin.choose(choice, server);
        }
        true
    }
}
