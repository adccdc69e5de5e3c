//! One server that reads may run on: whether it answers, and waiting until it has a read's fence.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::freshness::{Gate, INVALID_TABLE_STATE, NOT_RUNNING, Reader, Scope, Wait, not_running};
use crate::live::Live;
use crate::pg::{Diagnostic, Endpoint, ServerRun};
use crate::proxy::session::Why;
use crate::proxy::{Pools, Terms};

const HEARTBEAT: Duration = Duration::from_millis(200);
/// A replica that is silent for this long gets no new reads. After the longer time, those that are
/// running there give it up.
const SILENCE: Duration = Duration::from_secs(1);
const LONG_SILENCE: Duration = Duration::from_secs(5);
/// A lag below this says nothing, since positions are learnt a little late.
pub const SLIGHT_LAG: Duration = Duration::from_millis(50);
/// With a period of 0, the source gets this long to give a fence, and the replica then this long to tell
/// how far it has come.
const FENCE_PATIENCE: Duration = Duration::from_secs(1);
const TELLING: Duration = Duration::from_millis(3);
/// How long SHOW SERVERS repeats what kept a read from running.
const COMPLAINT: Duration = Duration::from_secs(60);

pub struct Replica {
    pub(super) server: Endpoint,
    pub(super) gate: Arc<Gate>,
    pub pools: Arc<Pools>,
    is_down: AtomicBool,
    /// Notified again and again while it is silent for long.
    pub(super) lost: Notify,
    /// The reads that wait for it or run on it.
    load: AtomicUsize,
    pub(super) reads: AtomicU64,
    complaint: Mutex<Option<(String, Instant)>>,
}

/// What a read waits for.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub scope: &'a Scope,
    /// When its period ends. If that has passed, a replica has to be current already.
    pub deadline: Instant,
    pub staleness: Duration,
    pub reader: &'a Arc<Reader>,
    /// Whether it has somewhere else to run, and so does not wait for what is known to take longer.
    pub is_optional: bool,
}

/// A replica that has a read's fence. It counts as loaded with that read for as long as this lasts.
pub struct Choice<'a> {
    pub replica: &'a Replica,
    /// The run of it that has the fence.
    pub server: ServerRun,
}

/// Why a replica cannot serve a read, and the error for a read that has nowhere else to run.
pub struct Shortfall(pub Why, pub Box<Diagnostic>);

impl Replica {
    pub fn new(server: Endpoint, gate: Arc<Gate>, terms: Live<Terms>) -> Self {
        let pools = Arc::new(Pools::new(terms, server.clone()));
        let (is_down, lost, load, reads, complaint) = Default::default();
        Self { server, gate, pools, is_down, lost, load, reads, complaint }
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    pub(super) fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    /// Takes note of what an operator may have to mend.
    pub(super) fn complain(&self, cause: String) {
        let earlier = self.complaint.lock().replace((cause.clone(), Instant::now()));
        if earlier.is_none_or(|(_, at)| at.elapsed() > COMPLAINT) {
            tracing::warn!(
                server = self.server.server_name(),
                ?cause,
                "a read cannot run on a replica"
            );
        }
    }

    pub(super) fn complaint(&self) -> Option<String> {
        self.complaint.lock().clone().filter(|(_, at)| at.elapsed() < COMPLAINT).map(|it| it.0)
    }

    pub(super) fn take_on(&self, server: ServerRun) -> Choice<'_> {
        self.load.fetch_add(1, Relaxed);
        Choice { replica: self, server }
    }

    pub(super) async fn until_fresh(&self, need: Need<'_>) -> Result<Choice<'_>, Shortfall> {
        let period = need.deadline.saturating_duration_since(Instant::now());
        let server = self.gate.server().filter(|_| !(need.is_optional && self.is_down()));
        let choice = self.take_on(server.ok_or_else(|| self.unreachable())?);
        let lag = if need.is_optional { self.gate.lag(need.scope) } else { Duration::ZERO };
        let is_hopeless = lag > SLIGHT_LAG && lag > period + self.gate.leeway(need.staleness);
        let patience = if period.is_zero() { FENCE_PATIENCE } else { period };
        let mut wait = Wait::new(&self.gate, patience, Arc::clone(need.reader))
            .on(choice.server)
            .tolerating(need.staleness);
        if need.is_optional {
            wait.make_optional();
        }
        if is_hopeless {
            return Err(wait.give_up(need.scope).into());
        }
        if wait.needs_revalidation() {
            Box::pin(wait.until_revalidated()).await?;
        }
        if period.is_zero() {
            wait.until_fenced().await;
            wait.end_in(TELLING);
        }
        wait.until_fresh(need.scope).await?;
        Ok(choice)
    }

    pub(super) fn unreachable(&self) -> Shortfall {
        let error = not_running()
            .with_detail(format!("The replica {} cannot be reached.", self.server.server_name()))
            .with_hint("Freshgate's log has the cause, and so has SHOW SERVERS in its console.");
        Shortfall(Why::ReplicaDown, Box::new(error))
    }

    /// Keeps the pools in trim, and listens to the server's heartbeat. Never returns.
    pub(super) async fn tend(&self) {
        let heard = Mutex::new(Instant::now());
        let listening = async {
            loop {
                let session = self.server.connect("heartbeat").await;
                // A server that turns us away is there, and may well take the clients' roles.
                if session.as_ref().is_err_and(|error| !error.is_absence()) {
                    *heard.lock() = Instant::now();
                    self.is_down.store(false, Relaxed);
                    sleep(HEARTBEAT).await;
                    continue;
                } else if let Ok(session) = session {
                    while session.check_connection().await.is_ok() {
                        *heard.lock() = Instant::now();
                        self.is_down.store(false, Relaxed);
                        timeout(HEARTBEAT, session.closed()).await.ok();
                    }
                }
                self.is_down.store(true, Relaxed);
                sleep(HEARTBEAT).await;
            }
        };
        let timing = async {
            loop {
                sleep(HEARTBEAT).await;
                let silence = heard.lock().elapsed();
                self.is_down.fetch_or(silence > SILENCE, Relaxed);
                if silence > LONG_SILENCE {
                    self.lost.notify_waiters();
                }
            }
        };
        tokio::join!(self.pools.tend(), listening, timing);
    }
}

impl PartialEq for Replica {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Drop for Choice<'_> {
    fn drop(&mut self) {
        self.replica.load.fetch_sub(1, Relaxed);
    }
}

impl From<Diagnostic> for Shortfall {
    fn from(error: Diagnostic) -> Self {
        let why = match error.code.code() {
            NOT_RUNNING => Why::NotRunning,
            INVALID_TABLE_STATE => Why::InvalidState,
            _ => Why::Lag,
        };
        Self(why, Box::new(error))
    }
}
