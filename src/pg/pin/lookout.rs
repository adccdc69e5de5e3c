//! Noticing that another server has been promoted while ours keeps running.
//!
//! An old primary does not know of its successor, and its fences lack what that one commits. With a
//! list of hosts, the others are asked: all the time, and with each probe. Behind one address, only a
//! new connection can find the successor. That is too slow for each probe, so one is made each second
//! if the server has standbys. A standby stops streaming before it is promoted, so each probe asks
//! whether one has, and from then on each has a new connection made, for a while.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::Pin;
use crate::pg::session::connect_error;
use crate::pg::{ConnectError, Endpoint, ServerRun, Session};

const PURPOSE: &str = "lookout";
const HOST_INTERVAL: Duration = Duration::from_millis(200);
const ADDRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A standby may have left before we came, so a server without one gets a new connection too, after
/// this many intervals.
const LONE_ROUNDS: u32 = 10;
/// A host that refuses our login is left alone for this long.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
/// A server that takes longer is out of reach.
const PATIENCE: Duration = Duration::from_secs(2);
/// For this long after a standby has left, each probe has a new connection made.
const SUSPICION: Duration = Duration::from_secs(30);
/// Connections for probes begin at least this far apart, to spare the server.
const LANDING_INTERVAL: Duration = Duration::from_millis(25);

/// The PIDs of the WAL senders that feed standbys. Logical ones are connected to a database.
pub const STANDBYS: &str =
    "ARRAY(SELECT pid FROM pg_stat_get_wal_senders() JOIN pg_stat_activity USING (pid)
    WHERE datid IS NULL AND application_name NOT IN ('pg_basebackup', 'pg_receivewal'))";
const ARE_ALL_THERE: &str = "SELECT $1::int[] <@ ARRAY(SELECT pid FROM pg_stat_get_wal_senders())";

pub struct Lookout {
    /// One for each host.
    posts: Vec<Post>,
    standbys: Mutex<Standbys>,
    /// When a probe last had a new connection made.
    landed: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Post {
    session: Mutex<Option<Arc<Session>>>,
    connecting: tokio::sync::Mutex<()>,
    reach: Mutex<Reach>,
}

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

/// Those of a server behind one address.
#[derive(Default)]
struct Standbys {
    pids: Vec<i32>,
    /// Whether there has ever been one. The address may move long after it has left.
    were_seen: bool,
    /// Since when there have been fewer than this many.
    shortfall: Option<(Instant, usize)>,
}

impl Lookout {
    pub fn new(hosts: usize) -> Self {
        let posts = std::iter::repeat_with(Post::default).take(hosts).collect();
        Self { posts, standbys: Mutex::default(), landed: Default::default() }
    }
}

impl Standbys {
    fn update(&mut self, pids: Vec<i32>) {
        let lasts = |(since, _): &(Instant, usize)| since.elapsed() < SUSPICION;
        let (since, full) =
            self.shortfall.filter(lasts).unwrap_or((Instant::now(), self.pids.len()));
        self.shortfall = (pids.len() < full).then_some((since, full));
        self.were_seen |= !pids.is_empty();
        self.pids = pids;
    }
}

impl Endpoint {
    /// Whether no server that can be reached has taken the place of `run`. It costs nothing with one
    /// host that has no standby.
    pub async fn is_still(&self, run: ServerRun) -> bool {
        let Some(pin) = &self.pin else { return true };
        if self.host_count() == 1 {
            if pin.lookout.standbys.lock().were_seen {
                Box::pin(pin.check_standbys()).await;
            }
        } else {
            let is_asked = |host: &usize| match *pin.lookout.posts[*host].reach.lock() {
                Reach::Answered => *host != self.host(),
                Reach::Absent(at) => *host != self.host() && at.elapsed() > LANDING_INTERVAL,
                Reach::Silent => false,
            };
            join_all((0..self.host_count()).filter(is_asked).map(|host| pin.look_at(host))).await;
        }
        pin.choice.lock().is(run)
    }

    /// Takes a first look at the chosen server's standbys. Call it before [`Self::is_still`].
    pub async fn look_around(&self) {
        if let Some(pin) = self.pin.as_ref().filter(|_| self.host_count() == 1) {
            pin.count_standbys().await;
        }
    }
}

impl Pin {
    /// Never returns.
    pub(super) async fn patrol(self: &Arc<Self>) {
        if self.endpoint.host_count() > 1 {
            join_all((0..self.endpoint.host_count()).map(|host| self.patrol_host(host))).await;
        }
        for round in (1..=LONE_ROUNDS).cycle() {
            sleep(ADDRESS_INTERVAL).await;
            self.count_standbys().await;
            if round == LONE_ROUNDS || self.lookout.standbys.lock().were_seen {
                self.land().await;
            }
        }
    }

    async fn patrol_host(&self, host: usize) {
        loop {
            sleep(HOST_INTERVAL).await;
            if !self.look_at(host).await {
                sleep(REFUSAL_PAUSE).await;
            }
        }
    }

    /// Asks the chosen server for one row, over a connection that has no deadline of its own.
    pub(super) async fn ask_chosen(
        &self,
        question: &'static str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Row, ConnectError> {
        self.ask(self.endpoint.host(), question, values).await
    }

    /// A kept connection that fails or is silent is replaced, and the question asked once more.
    async fn ask(
        &self,
        host: usize,
        question: &'static str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Row, ConnectError> {
        let post = &self.lookout.posts[host];
        let kept = || {
            let is_right = |it: &Arc<Session>| self.is_post_of(host, it.server);
            post.session.lock().clone().filter(is_right)
        };
        if let Some(session) = kept() {
            if let Ok(Ok(answer)) = timeout(PATIENCE / 2, query(&session, question, values)).await {
                return Ok(answer);
            }
            post.session.lock().take_if(|kept| Arc::ptr_eq(kept, &session));
        }
        let one_at_a_time = post.connecting.lock().await;
        let session = match kept() {
            Some(session) => session,
            None => {
                post.session.lock().take();
                let session = self.man_post(host).await?;
                Arc::clone(post.session.lock().insert(Arc::new(session)))
            }
        };
        drop(one_at_a_time);
        query(&session, question, values).await.map_err(connect_error)
    }

    /// A balancer may lead a post to another server than the chosen one.
    fn is_post_of(&self, host: usize, run: ServerRun) -> bool {
        self.endpoint.host_count() > 1 && host != self.endpoint.host() || self.choice.lock().is(run)
    }

    async fn man_post(&self, host: usize) -> Result<Session, ConnectError> {
        let any_server = self.endpoint.any_server();
        for _ in 0..super::choice::FIND_ALL {
            let landing = self.inquiry(host).land(&any_server, PURPOSE).await?;
            if self.is_post_of(host, landing.server.run) {
                return Ok(landing.session);
            } else if !self.choice.lock().is_balanced {
                break;
            }
        }
        Err(io::Error::other("the address leads to another server").into())
    }

    /// Moves the pin if the server of this host is fitter than the chosen one. False if it refuses us.
    async fn look_at(&self, host: usize) -> bool {
        let (inquiry, began) = (self.inquiry(host), Instant::now());
        let row = timeout(PATIENCE, self.ask(host, inquiry.question(), &[])).await;
        let is_refused = matches!(&row, Ok(Err(error)) if !error.is_absence());
        let server = row.ok().and_then(|row| inquiry.read(&row.ok()?).ok());
        *self.lookout.posts[host].reach.lock() = match server {
            Some(_) => Reach::Answered,
            None if !is_refused && began.elapsed() < HOST_INTERVAL => Reach::Absent(began),
            None => Reach::Silent,
        };
        let (Some(server), choice) = (server, &mut *self.choice.lock()) else { return !is_refused };
        // The chosen server itself may have been promoted.
        if choice.is(server.run) && choice.is_connected() || choice.is_outdone_by(&server) {
            self.choose(choice, server);
        }
        true
    }

    async fn count_standbys(&self) {
        static QUESTION: LazyLock<String> = LazyLock::new(|| format!("SELECT {STANDBYS}"));
        if let Ok(Ok(row)) = timeout(PATIENCE, self.ask_chosen(&QUESTION, &[])).await {
            self.lookout.standbys.lock().update(row.get(0));
        }
    }

    async fn check_standbys(self: &Arc<Self>) {
        let (pids, is_short) = match &*self.lookout.standbys.lock() {
            Standbys { pids, shortfall: None, .. } if pids.is_empty() => return,
            Standbys { pids, shortfall, .. } => (pids.clone(), shortfall.is_some()),
        };
        let are_all_there = async {
            let row = timeout(PATIENCE, self.ask_chosen(ARE_ALL_THERE, &[&pids])).await;
            // A server that does not tell may have been cut off from its standbys too.
            matches!(row, Ok(Ok(row)) if row.get(0))
        };
        if is_short || !are_all_there.await {
            let mut landed = self.lookout.landed.lock().await;
            if let Some(last) = *landed {
                tokio::time::sleep_until((last + LANDING_INTERVAL).into()).await;
            }
            *landed = Some(Instant::now());
            self.land().await;
        }
    }

    /// Moves the pin if the address has come to lead to another server.
    async fn land(self: &Arc<Self>) {
        let landing = timeout(PATIENCE, self.inquiry(0).land(&self.endpoint, PURPOSE)).await;
        let Ok(Ok(landing)) = landing else { return };
        let may_move = {
            let choice = self.choice.lock();
            !choice.is(landing.server.run) && choice.is_eligible(&landing.server)
        };
        if may_move {
            self.find(&self.endpoint, PURPOSE).await.ok();
        }
    }
}

async fn query(
    session: &Session,
    question: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Row, tokio_postgres::Error> {
    session.query_one(&session.prepare_once(question).await?, values).await
}
