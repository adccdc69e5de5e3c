//! Giving up connections that have gone silent, and only those.
//!
//! No time limit can tell them from a long statement or a wait for a lock, and TCP's keepalives end
//! at the first relay. But the server can. If we wait for a backend, while the backend waits for its
//! client or is gone, then nothing passes between the two. So after a silence the server is asked,
//! over another connection. A server that cannot be asked either is given up too.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use metrics::{counter, gauge};
use parking_lot::Mutex;
use socket2::Socket;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Pin;
use crate::pg::pulse::Pulse;
use crate::pg::{Endpoint, Peer, Session};

/// A connection is pinged after a silence of this length. After another the server is asked, and
/// after a third it is asked again.
const SILENCE: Duration = Duration::from_secs(3);
/// How long the server may take over that question, a new connection included.
const PATIENCE: Duration = Duration::from_secs(6);

const STALLED: &str = "freshgate_stalled_connections";
const ABANDONED: &str = "freshgate_abandoned_connections_total";

/// A WAL sender that is streaming answers its client whatever else it waits for. And Citus
/// shows a wait for its workers as one for the client, in any statement but COPY.
const IS_WORKING: &str =
    "SELECT count(*) > 0 FROM pg_stat_activity WHERE pid = $1 AND NOT coalesce(
    wait_event_type = 'Client' AND (wait_event LIKE 'Client%' OR query LIKE 'START_REPLICATION%')
    AND NOT (state = 'active' AND wait_event = 'ClientRead' AND query NOT LIKE 'COPY%'
        AND EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')), false)";
/// It would keep its locks for as long as the relay keeps its socket.
const END: &str = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE pid = $1 AND usename = current_user AND application_name LIKE 'freshgate%'";

/// Counts the connections that seem to be dead, and are not given up yet.
pub struct Stalls {
    side: &'static str,
    /// How many, and since when the first of them has been silent.
    silent: Mutex<(usize, Instant)>,
}

struct Stall<'a>(&'a Stalls);

/// The deadline of a connection without a driver, whose owner always has a request outstanding while
/// it listens. When it has passed, the socket is shut down.
pub struct PeerDeadline {
    pub pulse: Arc<Pulse>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl Stalls {
    pub fn new(side: &'static str) -> Self {
        Self { side, silent: Mutex::new((0, Instant::now())) }
    }

    /// Shows the metrics at zero.
    pub fn declare(&self) {
        metrics::describe_gauge!(STALLED, "Our own connections that have gone silent.");
        metrics::describe_counter!(ABANDONED, "Our own connections that were given up as silent.");
        gauge!(STALLED, "server" => self.side).increment(0);
        counter!(ABANDONED, "server" => self.side).increment(0);
    }

    fn begin(&self, since: Instant) -> Stall<'_> {
        let (count, first) = &mut *self.silent.lock();
        (*count, *first) = (*count + 1, if *count == 0 { since } else { since.min(*first) });
        gauge!(STALLED, "server" => self.side).increment(1);
        Stall(self)
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.0.silent.lock().0 -= 1;
        gauge!(STALLED, "server" => self.0.side).decrement(1);
    }
}

impl Endpoint {
    /// Says so if one of our connections has gone silent, and since when.
    pub fn stall(&self) -> Option<(String, Instant)> {
        let Stalls { side, silent } = &self.pin.as_ref()?.stalls;
        let (count, since) = *silent.lock();
        (count > 0).then(|| (format!("a connection to the {side} has gone silent"), since))
    }

    /// For a connection from [`Self::open_pinned`], whose backend is `pid`.
    pub fn deadline_for(&self, server: &Peer, pid: i32) -> io::Result<PeerDeadline> {
        let pulse = Arc::<Pulse>::default();
        let Some(pin) = self.pin.clone() else { return Ok(PeerDeadline { pulse, _task: None }) };
        let socket = Socket::from(server.stream.as_fd().try_clone_to_owned()?);
        let (watched, era) = (Arc::clone(&pulse), pin.era());
        let task = tokio::spawn(async move {
            let is_silent = era.run_until_cancelled(peer_falls_silent(&pin, &watched, pid)).await;
            socket.shutdown(Shutdown::Both).ok();
            is_silent.inspect(|()| pin.abandon(pid));
        });
        Ok(PeerDeadline { pulse, _task: Some(AbortOnDropHandle::new(task)) })
    }
}

impl Pin {
    /// Has the session closed when it falls silent, or its era ends.
    pub(super) fn set_deadline(
        self: &Arc<Self>,
        session: &mut Session,
        pid: i32,
        era: CancellationToken,
    ) {
        // The pin owns some sessions.
        let pin = Arc::downgrade(self);
        session.close_after(|client, pulse| async move {
            era.run_until_cancelled(session_falls_silent(pin, &client, &pulse, pid)).await;
        });
    }

    /// Whether the server has nothing under way for a connection, for as long as we are waiting.
    async fn is_dead(&self, pid: i32, since: Instant, is_waiting: impl Fn() -> bool) -> bool {
        let (mut stall, mut was_idle) = (None, false);
        while is_waiting() {
            let mut asking = std::pin::pin!(timeout(PATIENCE, self.is_working(pid)));
            let answer = match timeout(SILENCE, &mut asking).await {
                Ok(answer) => answer,
                Err(_) => {
                    stall.get_or_insert_with(|| self.stalls.begin(since));
                    asking.await
                }
            };
            let is_working = answer.unwrap_or(Some(false));
            let is_idle = is_working == Some(false) && is_waiting();
            if std::mem::replace(&mut was_idle, is_idle) && is_idle {
                return true;
            }
            stall = (is_working != Some(true) && is_waiting())
                .then(|| stall.unwrap_or_else(|| self.stalls.begin(since)));
            sleep(SILENCE).await;
        }
        false
    }

    /// `None` if the server refuses the question. It is alive then, so its backend may well be working.
    async fn is_working(&self, pid: i32) -> Option<bool> {
        match self.ask_chosen(IS_WORKING, &[&pid]).await {
            Ok(row) => Some(row.get(0)),
            Err(error) => error.is_absence().then_some(false),
        }
    }

    fn abandon(self: &Arc<Self>, pid: i32) {
        let (pin, side) = (Arc::clone(self), self.stalls.side);
        tracing::warn!(pid, "a connection to the {side} has gone silent; closing it");
        counter!(ABANDONED, "server" => side).increment(1);
        tokio::spawn(self.era().run_until_cancelled_owned(async move {
            timeout(PATIENCE, pin.ask_chosen(END, &[&pid])).await.ok();
        }));
    }
}

async fn session_falls_silent(pin: Weak<Pin>, client: &Client, pulse: &Pulse, pid: i32) {
    loop {
        let (before, since) = (pulse.traffic(), Instant::now());
        sleep(SILENCE).await;
        if pulse.traffic() != before || timeout(SILENCE, client.check_connection()).await.is_ok() {
            continue;
        }
        let (Some(pin), pinged) = (pin.upgrade(), pulse.traffic()) else { continue };
        if pin
            .is_dead(pid, since, || pulse.traffic() == pinged && pulse.is_owed_an_answer(before))
            .await
        {
            return pin.abandon(pid);
        }
    }
}

async fn peer_falls_silent(pin: &Pin, pulse: &Pulse, pid: i32) {
    loop {
        let (before, since) = (pulse.traffic(), Instant::now());
        sleep(SILENCE).await;
        if pin.is_dead(pid, since, || pulse.traffic() == before && pulse.is_listening()).await {
            return;
        }
    }
}
