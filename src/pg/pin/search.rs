//! Making a session with the chosen server, or else with the best one that can be found.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout, timeout_at};

use super::Pin;
use super::choice::Choice;
use super::server::{Inquiry, Landing, Server};
use crate::pg::{ConnectError, Endpoint, Session};

/// Once a fit server has answered, the other hosts get this long.
const STRAGGLERS: Duration = Duration::from_millis(500);
/// How long a search waits for the first one, which may be stuck on a server that does not answer.
const TURN_PATIENCE: Duration = Duration::from_secs(1);

impl Pin {
    /// `endpoint` is the pin's, but may differ in its settings.
    pub(super) async fn find(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        purpose: &str,
    ) -> Result<Session, ConnectError> {
        let is_first = || self.choice.lock().chosen.is_none();
        let mut turn = None;
        if is_first() {
            turn = timeout(TURN_PATIENCE, self.first_search.lock()).await.ok();
        }
        let _turn = turn.filter(|_| is_first());
        loop {
            let era = self.era();
            tokio::select! {
                biased;
                // Another connection has moved the pin meanwhile, and its choice stands.
                () = era.cancelled() => {}
                found = self.find_in_era(endpoint, purpose) => return found,
            }
        }
    }

    pub(super) fn inquiry(&self, host: usize) -> Inquiry {
        let is_one_of_several = self.endpoint.host_count() > 1;
        Inquiry { host, is_one_of_several, wants_standby: self.preference.wants_standby }
    }

    /// Makes or keeps `server` the chosen one.
    pub(super) fn choose(&self, choice: &mut Choice, server: Server) {
        self.endpoint.dial_host(server.host);
        if choice.choose(server) && self.endpoint.host_count() > 1 {
            let (side, host) = (self.preference.side, self.endpoint.on_host(server.host));
            tracing::info!(%host, "the {side} is this server from now on");
        }
    }

    async fn find_in_era(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        purpose: &str,
    ) -> Result<Session, ConnectError> {
        let (host, mut others, mut failure) = (endpoint.host(), Vec::<Landing>::new(), None);
        for attempts in 1.. {
            let landing = self.inquiry(host).land(endpoint, purpose).await;
            let mut choice = self.choice.lock();
            let landing = match landing {
                Ok(landing) if choice.is(landing.server.run) => {
                    return Ok(self.accept(&mut choice, landing, &others));
                }
                Ok(landing) => landing,
                // The survey of a first start need not find every server in working order.
                Err(_) if !others.is_empty() && choice.chosen.is_none() => break,
                // As in libpq, a refused login does not lead on to the next host.
                Err(error) if !error.is_absence() || !others.is_empty() => return Err(error),
                Err(error) if choice.is_connected() => return Err(error),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            };
            let is_enough = choice.has_seen_enough(attempts, landing.server);
            if others.iter().all(|other| other.server.run != landing.server.run) {
                others.push(landing);
            }
            if is_enough {
                break;
            }
        }
        self.survey(endpoint, purpose, host, &mut others).await;
        match failure.filter(|_| others.is_empty()) {
            Some(failure) => Err(failure),
            None => self.move_to_best(others).await,
        }
    }

    /// Adds the servers of all hosts but one, asking them at the same time.
    async fn survey(&self, endpoint: &Endpoint, purpose: &str, but: usize, all: &mut Vec<Landing>) {
        let hosts = (0..endpoint.host_count()).filter(|host| *host != but);
        let mut landings =
            FuturesUnordered::from_iter(hosts.map(|it| self.inquiry(it).land(endpoint, purpose)));
        let is_good = |it: &Landing| it.server.is_fit && self.choice.lock().is_eligible(&it.server);
        while !all.iter().any(is_good) {
            let Some(landing) = landings.next().await else { return };
            all.extend(landing);
        }
        let deadline = Instant::now() + STRAGGLERS;
        while let Ok(Some(landing)) = timeout_at(deadline, landings.next()).await {
            all.extend(landing);
        }
    }

    async fn move_to_best(
        self: &Arc<Self>,
        mut found: Vec<Landing>,
    ) -> Result<Session, ConnectError> {
        let mut ranks = Vec::new();
        for Landing { server, session, .. } in &found {
            let score = match found.len() {
                1 => None,
                _ => self.score(session).await,
            };
            let is_latest = !found.iter().any(|other| other.server.succeeds(server));
            ranks.push((server.is_fit, is_latest, score, Reverse(server.host)));
        }
        let mut choice = self.choice.lock();
        // The first choice begins no era, so it may have been made meanwhile.
        let chosen = found.iter().position(|it| choice.is(it.server.run) && choice.is_connected());
        let eligible = (0..found.len()).filter(|at| choice.is_eligible(&found[*at].server));
        let Some(best) = chosen.or(eligible.max_by_key(|at| ranks[*at])) else {
            return Err(io::Error::other(
                "the address leads to other servers than the one that Freshgate works with; if that one is gone for good, restart Freshgate",
            )
            .into());
        };
        let landing = found.swap_remove(best);
        Ok(self.accept(&mut choice, landing, &found))
    }

    async fn score(&self, session: &Session) -> Option<i64> {
        let asking = async {
            let row = session.query_typed_one(self.preference.score, &[]).await;
            row.and_then(|row| row.try_get(0)).map_err(io::Error::other)
        };
        self.endpoint.in_time(asking).await.ok()
    }

    /// The `others` were reached along with it.
    fn accept(
        self: &Arc<Self>,
        choice: &mut Choice,
        Landing { server, mut session, pid }: Landing,
        others: &[Landing],
    ) -> Session {
        self.choose(choice, server);
        // While a server restarts, one address leads to two runs of it in turn.
        let is_rival = |it: &&Landing| {
            it.server.host == server.host && it.server.run != server.run && !it.session.is_closed()
        };
        for other in others.iter().filter(is_rival) {
            choice.note_rival(other.server, self.preference.shuns_copies);
        }
        choice.count_session(session.closing());
        self.set_deadline(&mut session, pid, choice.era.clone());
        session
    }
}
