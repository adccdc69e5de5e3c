//! Keeping all our connections to an address on one server.
//!
//! An address can lead to several: through a balancer, through DNS, or before and after a failover.
//! A batch that is written to one and a watermark that is set for another make a wrong answer, so
//! each connection of a pinned [`Endpoint`] asks where it has landed, and is made again if that is
//! elsewhere. The pin moves only once its server is gone or out of reach, or a fitter one turns up.
//! That closes all sessions with the old server, so their owners start over as after its crash.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::{ConnectError, Endpoint, Peer, ServerRun, Session, describe_error};

/// A server counts as out of reach after this many connections in a row have landed elsewhere.
const MAX_ATTEMPTS: usize = 32;
/// This many connections are taken to find every server behind an address.
const FIND_ALL: usize = 8;
/// This many copies of our primary are remembered.
const MAX_COPIES: usize = 64;
/// Clients that land elsewhere have us look for our server at most this often.
const RECHECK: Duration = Duration::from_secs(1);

/// Which server to take, of several.
#[derive(Clone, Copy)]
pub struct Preference {
    pub wants_standby: bool,
    /// A query of one int8 that decides between servers of one kind. The highest wins.
    pub score: &'static str,
    /// Whether a second primary is a copy that has gone its own way, and must never stand in.
    pub shuns_copies: bool,
}

pub struct Pin {
    preference: Preference,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    chosen: Option<Server>,
    /// The drivers of the sessions with it.
    sessions: Vec<AbortHandle>,
    /// Whether the address has been seen to lead to more than one server at a time.
    is_balanced: bool,
    /// The primaries that the address has led to while it also led to our primary.
    copies: Vec<ServerRun>,
    rechecked: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
struct Server {
    run: ServerRun,
    /// Whether it is of the kind that is wanted: a primary, or a standby.
    is_fit: bool,
}

/// Where the attempts of one connection have landed, with one session for each server.
#[derive(Default)]
struct Attempts {
    count: usize,
    servers: Vec<(Server, Session)>,
}

impl Endpoint {
    /// The same endpoint, whose sessions and those of its clones are all with one server.
    pub fn pinned(&self, preference: Preference) -> Self {
        let mut pinned = self.clone();
        pinned.pin = Some(Arc::new(Pin { preference, state: Mutex::default() }));
        pinned
    }

    /// The same endpoint, for whatever server its address leads to.
    pub fn unpinned(&self) -> Self {
        let mut unpinned = self.clone();
        unpinned.pin = None;
        unpinned
    }

    /// Opens a session whose `application_name` is `freshgate <purpose>`.
    pub async fn connect(&self, purpose: &str) -> Result<Session, ConnectError> {
        let Some(pin) = &self.pin else { return self.connect_anywhere(purpose).await };
        let mut tried = Attempts::default();
        loop {
            let (server, session) = match self.land(purpose, pin.preference).await {
                Ok(landed) => landed,
                // The survey of a first start need not find every server in working order.
                Err(_) if !tried.servers.is_empty() && pin.state.lock().chosen.is_none() => break,
                Err(error) => return Err(error),
            };
            let mut state = pin.state.lock();
            if state.has_chosen(server.run) {
                return Ok(state.accept(server, session, &tried, pin.preference));
            }
            tried.add(server, session);
            if state.has_seen_enough(&tried, server) {
                break;
            }
        }
        pin.move_to_best(tried).await
    }

    /// Logs in with more start-up `parameters`, on the server of the last session. The pin neither
    /// moves for this connection nor closes it.
    pub async fn open_pinned(&self, parameters: &[(&str, &str)]) -> Result<Peer, ConnectError> {
        for _ in 0..MAX_ATTEMPTS {
            let mut server = self.in_time(self.log_in(parameters)).await?.server;
            let Some(pin) = &self.pin else { return Ok(server) };
            let run = self.in_time(ServerRun::ask(&mut server)).await?;
            let state = pin.state.lock();
            if state.has_chosen(run) {
                return Ok(server);
            } else if state.may_have_restarted() {
                break;
            }
        }
        Err(io::Error::other("the address leads to another server than a moment ago").into())
    }

    /// How many connections it takes to reach every server behind the address.
    pub fn spread(&self) -> usize {
        if self.pin.as_ref().is_some_and(|pin| pin.state.lock().is_balanced) { FIND_ALL } else { 1 }
    }

    /// Whether somebody else's connection to `run` has missed our server. At an address with only one,
    /// that can be told only while we are connected, since it may have been restarted.
    /// If so, we find out soon whether the address still leads to ours.
    pub fn has_missed(&self, run: ServerRun) -> bool {
        let Some(pin) = self.pin.as_ref().filter(|_| run != ServerRun::UNKNOWN) else {
            return false;
        };
        let mut state = pin.state.lock();
        if state.has_chosen(run) || state.may_have_restarted() {
            return false;
        }
        state.is_balanced = true;
        if state.rechecked.is_none_or(|at| at.elapsed() > RECHECK) {
            state.rechecked = Some(Instant::now());
            let endpoint = self.clone();
            tokio::spawn(async move { endpoint.connect("check").await.map(drop) });
        }
        true
    }

    async fn land(
        &self,
        purpose: &str,
        preference: Preference,
    ) -> Result<(Server, Session), ConnectError> {
        let mut session = self.connect_anywhere(purpose).await?;
        let question = format!("{}, pg_catalog.pg_is_in_recovery()", ServerRun::QUERY);
        let asking = async {
            let row = session.query_typed_one(&question, &[]).await?;
            let run = ServerRun::from_reply(row.try_get::<_, &str>(0)?.as_bytes());
            Ok(Server { run, is_fit: row.try_get::<_, bool>(1)? == preference.wants_standby })
        };
        let failed = |error| ConnectError::Io(io::Error::other(describe_error(&error)));
        let server = self.in_time(async { asking.await.map_err(failed) }).await?;
        session.server = server.run;
        Ok((server, session))
    }
}

impl Pin {
    async fn move_to_best(&self, mut tried: Attempts) -> Result<Session, ConnectError> {
        let before = self.state.lock().chosen.map(|chosen| chosen.run);
        let mut ranks = Vec::new();
        for (server, session) in &tried.servers {
            let score = match tried.servers.len() {
                1 => None,
                _ => session.query_typed_one(self.preference.score, &[]).await.ok(),
            };
            ranks.push((server.is_fit, score.and_then(|row| row.try_get::<_, i64>(0).ok())));
        }
        let mut state = self.state.lock();
        // Another connection may have moved the pin meanwhile, and then its choice stands.
        let is_settled = state.chosen.map(|chosen| chosen.run) != before;
        let has_fit_one = state.chosen.is_some_and(|chosen| chosen.is_fit) && state.is_connected();
        let is_eligible = |server: &Server| match is_settled {
            true => state.has_chosen(server.run),
            false => !state.copies.contains(&server.run) && (server.is_fit || !has_fit_one),
        };
        let eligible = (0..ranks.len()).filter(|at| is_eligible(&tried.servers[*at].0));
        let Some(best) = eligible.max_by_key(|at| ranks[*at]) else {
            return Err(io::Error::other(
                "the address leads to other servers than the one that Freshgate works with; if that one is gone for good, restart Freshgate",
            )
            .into());
        };
        let (server, session) = tried.servers.swap_remove(best);
        if !state.has_chosen(server.run) {
            state.sessions.drain(..).for_each(|driver| driver.abort());
        }
        Ok(state.accept(server, session, &tried, self.preference))
    }
}

impl State {
    fn has_chosen(&self, run: ServerRun) -> bool {
        self.chosen.is_some_and(|chosen| chosen.run == run)
    }

    /// Whether a session with the chosen server is open, so that it is presumably still running.
    fn is_connected(&self) -> bool {
        self.sessions.iter().any(|driver| !driver.is_finished())
    }

    /// Whether another run at this address may just be the chosen server's next.
    fn may_have_restarted(&self) -> bool {
        !self.is_connected() && !self.is_balanced
    }

    /// Whether to stop looking for the chosen server, now that an attempt has landed on `latest`.
    fn has_seen_enough(&self, tried: &Attempts, latest: Server) -> bool {
        let needed = match self.chosen {
            None => FIND_ALL,
            Some(chosen) if latest.is_fit && !chosen.is_fit && self.is_balanced => 1,
            Some(_) if self.is_connected() => MAX_ATTEMPTS,
            Some(_) if self.is_balanced => FIND_ALL,
            // The one server at this address has been restarted.
            Some(_) => 1,
        };
        tried.count >= needed && !self.copies.contains(&latest.run)
            || tried.count >= needed.max(FIND_ALL)
    }

    /// Makes or keeps `server` the chosen one. The `others` were reached along with it.
    fn accept(
        &mut self,
        server: Server,
        session: Session,
        others: &Attempts,
        preference: Preference,
    ) -> Session {
        // While a server restarts, one address leads to two runs of it in turn.
        for (other, _) in others.servers.iter().filter(|(_, open)| !open.is_closed()) {
            if !std::mem::replace(&mut self.is_balanced, true) {
                tracing::warn!(
                    "an address leads to several servers; Freshgate works with one of them"
                );
            }
            let is_copy = preference.shuns_copies && server.is_fit && other.is_fit;
            if is_copy && !self.copies.contains(&other.run) && self.copies.len() < MAX_COPIES {
                self.copies.push(other.run);
            }
        }
        self.chosen = Some(server);
        self.sessions.retain(|driver| !driver.is_finished());
        self.sessions.push(session.driver());
        session
    }
}

impl Attempts {
    fn add(&mut self, server: Server, session: Session) {
        self.count += 1;
        if self.servers.iter().all(|(known, _)| known.run != server.run) {
            self.servers.push((server, session));
        }
    }
}
