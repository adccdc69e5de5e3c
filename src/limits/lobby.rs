//! A port's connections that have not shown who they are.
//!
//! Their number is limited. Leaving further ones in the kernel's queue would let silent sockets keep
//! probes and logins out until they time out. So a newcomer displaces the connection whose grace ran
//! out first, and waits only while all have some left.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::{CancellationToken, WaitForCancellationFuture};

/// The grace of a connection that has asked for nothing.
const SILENT_GRACE: Duration = Duration::from_millis(100);
/// The grace of one that is being answered.
const BUSY_GRACE: Duration = Duration::from_secs(2);
/// The pause after a failure to accept.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How many connections give up their file descriptors when the process has none left.
const DISPLACED_FOR_DESCRIPTORS: usize = 128;

const DISPLACED: &str = "freshgate_connections_displaced_total";

pub struct Lobby {
    listener: TcpListener,
    seats: Arc<Seats>,
    next_number: u64,
}

struct Seats {
    taken: Mutex<HashMap<u64, Occupant>>,
    freed: Notify,
    displaced: metrics::Counter,
}

struct Occupant {
    /// `None` if it may not be displaced at all.
    grace_ends: Option<Instant>,
    /// Whether it has asked for something, and may hold more than its socket.
    is_busy: bool,
    displace: CancellationToken,
}

/// A connection's place in the lobby. Dropping it makes room.
pub struct Seat {
    seats: Arc<Seats>,
    number: u64,
    displaced: CancellationToken,
}

impl Lobby {
    /// `port` is the label of its metric.
    pub fn new(listener: TcpListener, port: &'static str) -> Self {
        metrics::describe_counter!(
            DISPLACED,
            "Idle or silent connections that were closed to make room for new ones."
        );
        let displaced = metrics::counter!(DISPLACED, "port" => port);
        displaced.increment(0);
        let seats = Seats { taken: Mutex::default(), freed: Notify::new(), displaced };
        Self { listener, seats: seats.into(), next_number: 0 }
    }

    /// The next connection. With it, the lobby has at most `capacity`.
    pub async fn accept(&mut self, capacity: usize) -> (TcpStream, SocketAddr, Seat) {
        let (socket, address) = loop {
            match self.listener.accept().await {
                Ok(accepted) => break accepted,
                Err(error) => self.recover_from(&error).await,
            }
        };
        while let Err(next_look) = self.shrink_to(capacity - 1) {
            timeout_at(next_look, self.seats.freed.notified()).await.ok();
        }
        let (number, displaced) = (self.next_number, CancellationToken::new());
        self.next_number += 1;
        let grace_ends = Some(Instant::now() + SILENT_GRACE);
        let occupant = Occupant { grace_ends, is_busy: false, displace: displaced.clone() };
        self.seats.taken.lock().insert(number, occupant);
        (socket, address, Seat { seats: Arc::clone(&self.seats), number, displaced })
    }

    async fn recover_from(&self, error: &io::Error) {
        tracing::warn!(%error, "cannot accept a connection");
        if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) {
            let count = self.seats.taken.lock().len();
            self.shrink_to(count.saturating_sub(DISPLACED_FOR_DESCRIPTORS)).ok();
        }
        sleep(ACCEPT_RETRY).await;
    }

    /// Displaces connections until `count` are left. If it cannot yet, says when to try again.
    fn shrink_to(&self, count: usize) -> Result<(), Instant> {
        let (mut taken, now) = (self.seats.taken.lock(), Instant::now());
        while taken.len() > count {
            let ends = taken.iter().filter_map(|(number, it)| Some((it.grace_ends?, *number)));
            // Any connection may fall silent meanwhile.
            let latest = now + SILENT_GRACE;
            let (end, number) = ends.min().ok_or(latest)?;
            if end > now {
                return Err(end.min(latest));
            }
            taken.remove(&number).inspect(|occupant| occupant.displace.cancel());
            self.seats.displaced.increment(1);
        }
        Ok(())
    }
}

impl Seat {
    /// Returns when the connection has to be closed, for a newer one.
    pub fn displaced(&self) -> WaitForCancellationFuture<'_> {
        self.displaced.cancelled()
    }

    /// Displaces the other busy connections whose grace has run out, for the sake of what they hold.
    /// False if there are none.
    pub fn displace_stalled(&self) -> bool {
        let (mut taken, now) = (self.seats.taken.lock(), Instant::now());
        let stalled = taken.extract_if(|number, it| {
            *number != self.number && it.is_busy && it.grace_ends.is_some_and(|end| end <= now)
        });
        let count = stalled.inspect(|(_, occupant)| occupant.displace.cancel()).count();
        self.seats.displaced.increment(count as u64);
        count > 0
    }

    /// The client has been answered, and it is its turn again.
    pub fn set_silent(&self) {
        self.set_grace(Some(SILENT_GRACE), false);
    }

    /// The client has asked for something.
    pub fn set_busy(&self) {
        self.set_grace(Some(BUSY_GRACE), true);
    }

    /// The client has logged in, and keeps its seat until it is answered.
    pub fn reserve(&self) {
        self.set_grace(None, true);
    }

    fn set_grace(&self, grace: Option<Duration>, is_busy: bool) {
        if let Some(occupant) = self.seats.taken.lock().get_mut(&self.number) {
            occupant.grace_ends = grace.map(|grace| Instant::now() + grace);
            occupant.is_busy = is_busy;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.taken.lock().remove(&self.number);
        self.seats.freed.notify_one();
    }
}
