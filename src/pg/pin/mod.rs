//! Keeping all our connections to an endpoint on one server, and alive.
//!
//! An endpoint can lead to several servers: through its list of hosts, through a balancer or DNS, or
//! before and after a failover. A batch that is written to one and a watermark that is set for
//! another make a wrong answer, so each connection of a pinned [`Endpoint`] asks where it has landed,
//! and is made again if that is elsewhere. The pin moves only once its server is gone or out of
//! reach, or a fitter one turns up. That ends an *era*: all sessions with the old server are closed,
//! so their owners start over as after its crash.

mod choice;
mod deadline;
mod lookout;
mod posts;
mod reserve;
mod search;
mod server;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::deadline::PeerDeadline;
pub use self::lookout::STANDBYS;
use self::{choice::Choice, deadline::Stalls, lookout::Lookout, posts::Post, reserve::Reserve};
use super::{ConnectError, Endpoint, Peer, ServerRun, Session};

/// Clients that land elsewhere have us look for our server at most this often.
const RECHECK: Duration = Duration::from_secs(1);

/// Which server to take, of several.
#[derive(Clone, Copy)]
pub struct Preference {
    /// What the server is called in messages and metrics.
    pub side: &'static str,
    pub wants_standby: bool,
    /// A query of one int8 that decides between servers of one kind. The highest wins.
    pub score: &'static str,
    /// Whether a second primary behind one address is a copy that has gone its own way, and must
    /// never stand in.
    pub shuns_copies: bool,
}

pub struct Pin {
    /// Without the pin. It dials the host of the chosen server.
    endpoint: Endpoint,
    preference: Preference,
    choice: Mutex<Choice>,
    /// Searches that take turns at a balancer could each see only one of its servers.
    first_search: tokio::sync::Mutex<()>,
    rechecked: Mutex<Option<Instant>>,
    /// One for each host.
    posts: Vec<Post>,
    lookout: Lookout,
    stalls: Stalls,
    reserve: Reserve,
}

impl Endpoint {
    /// The same endpoint, whose sessions and those of its clones are all with one server.
    pub fn pinned(&self, preference: Preference) -> Self {
        let pin = Arc::new(Pin {
            endpoint: self.unpinned(),
            preference,
            choice: Mutex::default(),
            first_search: Default::default(),
            rechecked: Mutex::default(),
            posts: std::iter::repeat_with(Post::default).take(self.host_count()).collect(),
            lookout: Lookout::new(self.host_count()),
            stalls: Stalls::new(preference.side),
            reserve: Reserve::default(),
        });
        let mut pinned = self.clone();
        pinned.pin = Some(pin);
        pinned
    }

    /// What the server is called in messages.
    pub fn side(&self) -> &'static str {
        self.pin.as_ref().map_or("target", |pin| pin.preference.side)
    }

    /// The same endpoint, for whatever server the chosen host's address leads to.
    pub fn unpinned(&self) -> Self {
        let mut unpinned = self.clone();
        unpinned.pin = None;
        unpinned
    }

    /// Opens a session whose `application_name` is `freshgate <purpose>`.
    pub async fn connect(&self, purpose: &str) -> Result<Session, ConnectError> {
        self.connect_leaving(0, purpose).await
    }

    /// Like [`Self::connect`], for work of which there can be any amount. On a full server, it leaves
    /// some of our spare connections to the rest.
    pub async fn connect_sparingly(&self, purpose: &str) -> Result<Session, ConnectError> {
        self.connect_leaving(reserve::MIN_SPARES, purpose).await
    }

    /// Logs in with more start-up `parameters`, on the server of the last session. The pin does not
    /// move for this connection. Also returns the PID of its backend.
    pub async fn open_pinned(
        &self,
        parameters: &[(&str, &str)],
    ) -> Result<(Peer, i32), ConnectError> {
        let open = || {
            self.in_time(async {
                let mut server = self.log_in(parameters).await?.server;
                let (run, pid) = ServerRun::ask(&mut server).await?;
                Ok::<_, ConnectError>((run, (server, pid)))
            })
        };
        let Some(pin) = &self.pin else { return Ok(open().await?.1) };
        let opening = async {
            for _ in 0..choice::MAX_ATTEMPTS {
                let (run, opened) = open().await?;
                let choice = pin.choice.lock();
                if choice.is(run) {
                    return Ok(Some(opened));
                } else if choice.may_have_restarted() {
                    break;
                }
            }
            Ok::<_, ConnectError>(None)
        };
        let opened = pin.era().run_until_cancelled_owned(opening).await.transpose()?.flatten();
        let moved = || io::Error::other("the address leads to another server than a moment ago");
        Ok(opened.ok_or_else(moved)?)
    }

    /// Is cancelled when the pin next moves.
    pub fn era(&self) -> CancellationToken {
        self.pin.as_ref().map(|pin| pin.era()).unwrap_or_default()
    }

    /// Whether the chosen server is of the wanted kind, and is another than `run`.
    pub fn prefers_another_to(&self, run: ServerRun) -> bool {
        let chosen = self.pin.as_ref().and_then(|pin| pin.choice.lock().chosen);
        run != ServerRun::UNKNOWN && chosen.is_some_and(|it| it.is_fit && it.run != run)
    }

    /// How many connections it takes to reach every server behind the address.
    pub fn spread(&self) -> usize {
        let is_balanced = self.pin.as_ref().is_some_and(|pin| pin.choice.lock().is_balanced);
        if is_balanced { choice::FIND_ALL } else { 1 }
    }

    /// Whether somebody else's connection to `run` has missed our server. At an address with only one,
    /// that can be told only while we are connected, since it may have been restarted.
    /// If so, we find out soon whether the address still leads to ours.
    pub fn has_missed(&self, run: ServerRun) -> bool {
        let Some(pin) = self.pin.as_ref().filter(|_| run != ServerRun::UNKNOWN) else {
            return false;
        };
        let mut choice = pin.choice.lock();
        if choice.is(run) || choice.may_have_restarted() {
            return false;
        }
        choice.is_balanced |= self.host_count() == 1;
        let mut rechecked = pin.rechecked.lock();
        if rechecked.is_none_or(|at| at.elapsed() > RECHECK) {
            *rechecked = Some(Instant::now());
            let pin = Arc::clone(pin);
            tokio::spawn(async move { pin.find(&pin.endpoint, "check").await.map(drop) });
        }
        true
    }

    /// Looks out for a failover, and keeps the spare connections, until dropped.
    pub async fn tend(&self) {
        if let Some(pin) = &self.pin {
            pin.stalls.declare();
            tokio::join!(pin.lookout.patrol(pin), pin.keep_reserve());
        }
    }

    async fn connect_leaving(&self, spares: usize, purpose: &str) -> Result<Session, ConnectError> {
        let Some(pin) = &self.pin else { return self.connect_anywhere(purpose).await };
        match pin.find(self, purpose).await {
            // A spare has our settings from its login.
            Err(full) if full.is_full() && !self.keeps_defaults => {
                pin.take_spare(spares, purpose).await.ok_or(full)
            }
            outcome => outcome,
        }
    }
}

impl Pin {
    /// Is cancelled when the pin moves.
    fn era(&self) -> CancellationToken {
        self.choice.lock().era.clone()
    }
}
