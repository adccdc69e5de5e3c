//! Spare connections, so that clients which fill a server cannot lock us out of it.
//!
//! PostgreSQL reserves connections for superusers only. So we hold on to a number of them: whatever
//! our sessions do not use is kept idle, and is handed to the one that the server turns away. What a
//! session gives up is taken back before the proxy lets another client in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::Type;

use super::Pin;
use crate::pg::{Endpoint, ServerRun, Session};

/// However many sessions are open. The console and the proxy's look-ups get these.
pub const MIN_SPARES: usize = 2;
const INTERVAL: Duration = Duration::from_secs(1);
/// Bounds all that a login waits for here.
const PATIENCE: Duration = Duration::from_secs(2);

/// How many more connections an ordinary role could make. A spare never takes one of the superusers'.
const VACANCIES: &str = "SELECT least(
        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
            - coalesce(current_setting('reserved_connections', true)::int, 0) - count(*),
        (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
            - count(*) FILTER (WHERE datname = current_database()))
    FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL
        AND coalesce(backend_type, 'client backend') = 'client backend'";

#[derive(Default)]
pub struct Reserve {
    /// How many connections to have in all. With 0, no spare is kept.
    total: AtomicUsize,
    spares: Mutex<Vec<Session>>,
    /// Held while spares are added, and for as long as a [`Room`] lasts.
    refilling: Arc<tokio::sync::Mutex<()>>,
    is_short: AtomicBool,
}

/// While it lasts, a connection that we have given up is neither taken back nor left to a client.
pub struct Room(#[expect(dead_code)] tokio::sync::OwnedMutexGuard<()>);

impl Endpoint {
    /// Has this many connections kept, in use or not, by [`Self::tend`].
    pub fn keep_connections(&self, total: usize) {
        self.pin.iter().for_each(|pin| pin.reserve.total.store(total, Relaxed));
    }

    /// Whether the server is too full for our spares, so that idle sessions should be closed.
    pub fn is_short_of_connections(&self) -> bool {
        self.pin.as_ref().is_some_and(|pin| pin.reserve.is_short.load(Relaxed))
    }

    /// Call before a client's login, so that it does not take a connection that we lack.
    pub async fn secure_reserve(&self) {
        if let Some(pin) = self.pin.as_ref().filter(|pin| pin.missing_spares() > 0) {
            timeout(PATIENCE, pin.refill()).await.ok();
        }
    }

    /// Makes way for an administrator's login, if the server is full.
    pub async fn make_room(&self) -> Option<Room> {
        timeout(PATIENCE, self.pin.as_ref()?.make_room()).await.ok()?
    }
}

impl Pin {
    /// Never returns.
    pub(super) async fn keep_reserve(self: &Arc<Self>) {
        loop {
            self.refill().await;
            sleep(INTERVAL).await;
        }
    }

    /// `None` unless more than `leave` are there.
    pub(super) async fn take_spare(&self, leave: usize, purpose: &str) -> Option<Session> {
        let mut spare = self.pop_spare(leave)?;
        self.reserve.is_short.store(true, Relaxed);
        let rename = "SELECT set_config('application_name', 'freshgate ' || $1, false)";
        spare.query_typed(rename, &[(&purpose, Type::TEXT)]).await.ok()?;
        spare.server = ServerRun::now(&spare).await.ok()?;
        Some(spare)
    }

    fn pop_spare(&self, leave: usize) -> Option<Session> {
        let spares = &mut *self.reserve.spares.lock();
        spares.retain(|spare| !spare.is_closed());
        if spares.len() > leave { spares.pop() } else { None }
    }

    /// Closes those that there are too many of.
    fn missing_spares(&self) -> usize {
        let (total, open) = (self.reserve.total.load(Relaxed), self.choice.lock().sessions());
        let spares = &mut *self.reserve.spares.lock();
        spares.retain(|spare| !spare.is_closed());
        let in_use = open.saturating_sub(spares.len());
        let wanted = total.saturating_sub(in_use).max(MIN_SPARES.min(total));
        // Sessions come and go, and spares need not follow each.
        spares.truncate(wanted + MIN_SPARES);
        wanted.saturating_sub(spares.len())
    }

    async fn refill(self: &Arc<Self>) {
        let _one_at_a_time = self.reserve.refilling.lock().await;
        let mut is_full = false;
        while !is_full && self.missing_spares() > 0 {
            match self.find(&self.endpoint, "spare").await {
                Ok(spare) if !is_over_the_limit(&spare).await => {
                    self.reserve.spares.lock().push(spare)
                }
                Err(error) if !error.is_full() => break,
                _ => is_full = true,
            }
        }
        self.reserve.is_short.store(is_full, Relaxed);
    }

    async fn make_room(&self) -> Option<Room> {
        if self.vacancies().await? > 0 {
            return None;
        }
        let room = Room(Arc::clone(&self.reserve.refilling).lock_owned().await);
        drop(self.pop_spare(0)?);
        while self.vacancies().await? <= 0 {
            sleep(Duration::from_millis(2)).await;
        }
        Some(room)
    }

    async fn vacancies(&self) -> Option<i64> {
        self.ask_chosen(VACANCIES, &[]).await.ok()?.try_get(0).ok()
    }
}

async fn is_over_the_limit(spare: &Session) -> bool {
    spare.query_typed_one(VACANCIES, &[]).await.is_ok_and(|row| row.get::<_, i64>(0) < 0)
}
