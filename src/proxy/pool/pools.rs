//! One server's pools, of all roles: finding one, keeping them in trim, and reporting on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::imprint::{Handover, Imprint};
use super::lease::{Pool, dismiss};
use super::ledger::{Counts, Limits};
use crate::live::Live;
use crate::pg::Endpoint;
use crate::proxy::Terms;

const SWEEP: Duration = Duration::from_millis(100);
/// Each login takes a connection to the target of its own, so a crowd of them takes turns.
const MAX_LOGINS_AT_ONCE: usize = 16;
/// A login that takes longer than this keeps no other waiting.
const LOGIN_TURN: Duration = Duration::from_secs(1);

const CONNECTIONS: &str = "freshgate_pool_connections";
const WAITING: &str = "freshgate_pool_waiting_clients";
const LONGEST_WAIT: &str = "freshgate_pool_longest_wait_seconds";
pub const OPENED: &str = "freshgate_pool_connections_opened_total";
pub const REFUSALS: &str = "freshgate_pool_refusals_total";

pub struct Pools {
    pub(super) terms: Live<Terms>,
    pub(super) server: Endpoint,
    /// By the role's name and OID, so that one which is dropped and made again is another.
    by_role: Mutex<BTreeMap<(String, u32), Arc<Pool>>>,
    logins: Semaphore,
}

/// A row of SHOW POOLS.
pub struct PoolStatus {
    pub role: String,
    pub server: String,
    pub size: usize,
    pub clients: usize,
    pub counts: Counts,
    /// Whether it can open a connection without a client's login.
    pub can_open: bool,
}

impl Pools {
    pub fn new(terms: Live<Terms>, server: Endpoint) -> Self {
        Self {
            terms,
            server,
            by_role: Mutex::default(),
            logins: Semaphore::new(MAX_LOGINS_AT_ONCE),
        }
    }

    pub fn status(&self) -> Vec<PoolStatus> {
        let status = |((role, _), pool): (&(String, u32), &Arc<Pool>)| {
            let books = pool.books();
            PoolStatus {
                role: role.clone(),
                server: self.server.server_name(),
                size: books.ledger.limits.size,
                clients: books.ledger.clients,
                counts: books.ledger.counts(),
                can_open: books.ledger.has_proof,
            }
        };
        self.by_role.lock().iter().map(status).collect()
    }

    /// Sets the gauges, to the sums of the pools of all servers. Call it for each scrape.
    pub fn export_metrics(servers: &[Arc<Self>]) {
        metrics::describe_gauge!(CONNECTIONS, "The pools' connections, by state.");
        metrics::describe_gauge!(WAITING, "Clients in line for a connection.");
        metrics::describe_gauge!(LONGEST_WAIT, "How long the first of them has stood there.");
        metrics::describe_counter!(OPENED, "Connections that a pool has opened by itself.");
        metrics::describe_counter!(REFUSALS, "Statements that got no connection, by reason.");
        let all = Vec::from_iter(servers.iter().flat_map(|it| it.status()).map(|pool| pool.counts));
        let sum = |count: fn(&Counts) -> usize| all.iter().map(count).sum::<usize>() as f64;
        metrics::gauge!(CONNECTIONS, "state" => "in_use").set(sum(|it| it.in_use));
        metrics::gauge!(CONNECTIONS, "state" => "idle").set(sum(|it| it.idle));
        metrics::gauge!(CONNECTIONS, "state" => "pinned").set(sum(|it| it.pinned));
        metrics::gauge!(WAITING).set(sum(|it| it.waiting));
        metrics::gauge!(LONGEST_WAIT)
            .set(all.iter().map(|it| it.longest_wait).max().unwrap_or_default());
        metrics::counter!(OPENED).increment(0);
        for reason in ["queue_full", "timeout", "no_connection"] {
            metrics::counter!(REFUSALS, "reason" => reason).increment(0);
        }
    }

    /// Never returns.
    pub(in crate::proxy) async fn tend(&self) {
        loop {
            sleep(SWEEP).await;
            let (limits, now) = (self.limits(), Instant::now());
            self.by_role.lock().retain(|_, pool| {
                let books = &mut *pool.books();
                let has_proof = books.ledger.has_proof;
                books.ledger.limits = limits;
                dismiss(books.ledger.sweep(now, |it| self.is_sound(it, has_proof)));
                books.ledger.clients + books.ledger.total() > 0
            });
        }
    }

    /// Runs a client's `login` when it is its turn.
    pub(in crate::proxy) async fn in_turn<T>(&self, login: impl Future<Output = T>) -> T {
        let (mut login, turn) = (std::pin::pin!(login), self.logins.acquire().await);
        if let Ok(outcome) = timeout(LOGIN_TURN, &mut login).await {
            return outcome;
        }
        drop(turn);
        login.await
    }

    /// The role's pool, with one more client counted.
    pub(super) fn join(&self, role: (String, u32)) -> Arc<Pool> {
        let mut by_role = self.by_role.lock();
        let pool = by_role.entry(role).or_insert_with(|| Arc::new(Pool::new(self.limits())));
        pool.books().ledger.clients += 1;
        Arc::clone(pool)
    }

    /// Whether a client with `imprint` can go on with `connection` as it is.
    pub(super) fn is_ready(&self, connection: &mut Connection, imprint: &Imprint) -> bool {
        connection.state.imprint.handover_to(imprint).is_some_and(|it| it <= Handover::Plain)
            && self.is_sound(connection, true)
    }

    /// One on another server than ours is of use only if no other can be had.
    pub(super) fn is_sound(&self, connection: &mut Connection, is_replaceable: bool) -> bool {
        connection.is_alive()
            && !(is_replaceable && self.server.has_missed(connection.state.server))
    }

    /// Closes an idle connection, since the target is full: one of `role`, whose own limit it may be,
    /// or else of the pool that has the most. False if there is none to spare.
    pub(in crate::proxy) async fn make_room(&self, role: Option<&str>) -> bool {
        let rank = |((name, _), pool): (&(String, u32), &Arc<Pool>)| {
            ((Some(&**name) == role, pool.books().ledger.counts().idle), Arc::clone(pool))
        };
        let mut pools = Vec::from_iter(self.by_role.lock().iter().map(rank));
        pools.sort_by_key(|(rank, _)| *rank);
        let spare = pools.iter().rev().find_map(|(_, pool)| pool.books().ledger.shed());
        OptionFuture::from(spare.map(Connection::close)).await.is_some()
    }

    fn limits(&self) -> Limits {
        let settings = &self.terms.get().settings;
        Limits {
            size: settings.pool_size.get() as usize,
            line: settings.pool_queue_limit.get() as usize,
            patience: Duration::from_secs(settings.pool_queue_timeout_seconds.get().into()),
            idleness: Duration::from_secs(settings.pool_idle_seconds.get().into()),
        }
    }
}
