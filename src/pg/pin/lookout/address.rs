//! Behind one address, only a new connection can find the successor. That is too slow for each probe,
//! so one is made each second if the server has standbys. A standby stops streaming before it is
//! promoted, so each probe asks whether one has, and from then on each has a new connection made, for
//! a while.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{LANDING_INTERVAL, PATIENCE};
use crate::pg::pin::Pin;
use crate::pg::pin::posts::PURPOSE;

const INTERVAL: Duration = Duration::from_secs(1);
/// A standby may have left before we came, so a server without one gets a new connection too, after
/// this many intervals.
const LONE_ROUNDS: u32 = 10;
/// For this long after a standby has left, each probe has a new connection made.
const SUSPICION: Duration = Duration::from_secs(30);

/// The PIDs of the WAL senders that feed standbys. Logical ones are connected to a database.
pub const STANDBYS: &str =
    "ARRAY(SELECT pid FROM pg_stat_get_wal_senders() JOIN pg_stat_activity USING (pid)
    WHERE datid IS NULL AND application_name NOT IN ('pg_basebackup', 'pg_receivewal'))";
const ARE_ALL_THERE: &str = "SELECT $1::int[] <@ ARRAY(SELECT pid FROM pg_stat_get_wal_senders())";

#[derive(Default)]
pub struct Address {
    standbys: Mutex<Standbys>,
    /// When a probe last had a new connection made.
    landed: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Standbys {
    pids: Vec<i32>,
    /// Whether there has ever been one. The address may move long after it has left.
    were_seen: bool,
    /// Since when there have been fewer than this many.
    shortfall: Option<(Instant, usize)>,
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

impl Address {
    /// Never returns.
    pub async fn patrol(&self, pin: &Arc<Pin>) {
        for round in (1..=LONE_ROUNDS).cycle() {
            sleep(INTERVAL).await;
            self.count_standbys(pin).await;
            if round == LONE_ROUNDS || self.standbys.lock().were_seen {
                land(pin).await;
            }
        }
    }

    pub async fn count_standbys(&self, pin: &Pin) {
        static QUESTION: LazyLock<String> = LazyLock::new(|| format!("SELECT {STANDBYS}"));
        if let Ok(Ok(row)) = timeout(PATIENCE, pin.ask_chosen(&QUESTION, &[])).await {
            self.standbys.lock().update(row.get(0));
        }
    }

    pub fn has_had_standbys(&self) -> bool {
        self.standbys.lock().were_seen
    }

    /// Returns as [`land`] does.
    pub async fn check(&self, pin: &Arc<Pin>) -> bool {
        let (pids, is_short) = match &*self.standbys.lock() {
            Standbys { pids, shortfall: None, .. } if pids.is_empty() => return true,
            Standbys { pids, shortfall, .. } => (pids.clone(), shortfall.is_some()),
        };
        let are_all_there = async {
            let row = timeout(PATIENCE, pin.ask_chosen(ARE_ALL_THERE, &[&pids])).await;
            // A server that does not tell may have been cut off from its standbys too.
            matches!(row, Ok(Ok(row)) if row.get(0))
        };
        if !is_short && are_all_there.await {
            return true;
        }
        let mut landed = self.landed.lock().await;
        if let Some(last) = *landed {
            tokio::time::sleep_until((last + LANDING_INTERVAL).into()).await;
        }
        *landed = Some(Instant::now());
        land(pin).await
    }
}

/// Moves the pin if the address has come to lead to another server. False if it has led to one, and
/// it could not be settled whether that is a successor.
async fn land(pin: &Arc<Pin>) -> bool {
    let landing = timeout(PATIENCE, pin.inquiry(0).land(&pin.endpoint, PURPOSE)).await;
    let Ok(Ok(landing)) = landing else { return true };
    let may_move = {
        let choice = pin.choice.lock();
        !choice.is(landing.server.run) && choice.is_eligible(&landing.server)
    };
    !may_move || pin.find(&pin.endpoint, PURPOSE).await.is_ok()
}
