//! Carries out the waits that a session has planned, while its relay keeps running.
//!
//! The invariant: a message is released only when each of its reads has waited for the tables that
//! its names lead to at that moment, or has been refused. A wait gives the catalog time to change,
//! under its own read and under the earlier reads of the message. So all are resolved again, each with
//! its old fence and deadline, until a round has found nothing new to wait for.
//!
//! The statements of a message came together, so they share a fence, and one period for their analysis.
//! Once that is spent, the rest wait for all tables.
//!
//! A wait for all tables leaves out those that the source has dropped. If there are any, the statement
//! is traced afterwards, and waits by name for those that it is seen to read.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_postgres::error::SqlState;

use super::relay::{End, Pause, Relay};
use super::session::{self, Outcome, PathAccess, Read, Reads, Statement, Topic};
use super::wire;
use crate::catalog::{Catalog, Reason, Resolution, SearchPath, Trace, Verdict};
use crate::freshness::{INVALID_TABLE_STATE, Scope, Snapshot, TableId, Wait};
use crate::pg::{Diagnostic, ServerRun};

/// After this many rounds that each found other tables, the catalog is no longer relied on.
const MAX_ROUNDS: usize = 4;

/// Relays until the connection ends, and waits whenever a message is held.
pub async fn serve(relay: &mut Relay<'_>) -> Result<Infallible, End> {
    loop {
        let reads = relay.until(|session| session.hold.take_reads()).await?;
        let outcome = wait_and_connect(relay, reads).await?;
        relay.session.hold.release(outcome);
    }
}

/// Waits for a message's reads. In a pool, the connection is taken last, and if that is on another
/// server than the one that was waited for, the reads wait again.
pub async fn wait_and_connect(relay: &mut Relay<'_>, mut reads: Vec<Read>) -> Result<Outcome, End> {
    let since = Instant::now();
    for _ in 0..MAX_ROUNDS {
        let began = Instant::now();
        // The server of a pooled client's last connection may have gone since.
        if relay.session.pooled.is_some()
            && relay.proxy.gate.is_elsewhere(relay.session.backend().server())
            && let Err(error) = relay.connect().await?
        {
            return Ok(Outcome::refusing(error));
        }
        let server = relay.session.backend().server();
        let outcome = wait(relay, &reads, server).await?;
        if outcome.refuses_all() || server.carries_over_to(relay.session.backend().server()) {
            return Ok(Outcome { waited: since.elapsed(), ..outcome });
        }
        reads.iter_mut().for_each(|read| read.period = read.period.saturating_sub(began.elapsed()));
    }
    Ok(Outcome::refusing(restless_target()))
}

/// Waits for the reads in order, up to the first that is refused.
async fn wait(relay: &mut Relay<'_>, reads: &[Read], server: ServerRun) -> Result<Outcome, End> {
    let (mut reached, mut progresses, mut refusal) = (reads, Vec::new(), None);
    let mut analysis = Duration::ZERO;
    for round in 1.. {
        // A function that we cannot see into may change the search path of the statements after it.
        let (mut trusts_path, mut is_stable) = (true, true);
        for (place, read) in reached.iter().enumerate() {
            if place == progresses.len() {
                let wait =
                    Wait::new(&relay.proxy.gate, read.period, Arc::clone(&relay.reader)).on(server);
                let wait = wait
                    .tolerating(read.staleness)
                    .sharing_fence_of(progresses.last().map(|it: &Progress| &it.wait));
                if wait.is_elsewhere() {
                    // This has us look whether the address still leads to our server at all.
                    relay.proxy.home.has_missed(server);
                }
                progresses.push(Progress::new(wait));
            }
            let gives_up = match round > MAX_ROUNDS {
                true => Some(Reason::CatalogUnavailable),
                false => is_late(read, analysis).then_some(Reason::TooComplex),
            };
            let (progress, analysis) = (&mut progresses[place], &mut analysis);
            match (Round { relay, read, progress, analysis }).run(trusts_path, gives_up).await {
                Ok(is_new) => is_stable &= !is_new,
                Err(Stop::Ended(end)) => return Err(end),
                Err(Stop::Refused(index, error)) => {
                    reached = &reached[..reached.partition_point(|read| read.index < index)];
                    (refusal, is_stable) = (Some((index, error)), false);
                    break;
                }
            }
            trusts_path &= !progresses[place].waits_for_all();
        }
        // The line for a connection gives the catalog time to change, as a wait does.
        if !reached.is_empty() && relay.session.pooled.is_some() {
            is_stable &= round > MAX_ROUNDS || relay.is_connected();
            let mut in_line = Duration::ZERO;
            if let Err(error) = timed(&mut in_line, relay.connect()).await? {
                (reached, refusal) = (&[], Some((0, Box::new(error))));
            }
            progresses.iter_mut().for_each(|progress| progress.wait.discount(in_line));
        }
        let mut resolutions = progresses[..reached.len()].iter().flat_map(|p| &p.resolution);
        if is_stable || resolutions.all(|resolution| relay.proxy.catalog.is_current(resolution)) {
            break;
        }
    }
    if !reached.is_empty()
        && let Err(error) = refresh_catalog(relay).await?
    {
        // That has aborted the transaction, so no statement of the message runs.
        refusal = Some((0, Box::new(error)));
    }
    let snapshots = reads.iter().zip(progresses).filter_map(|(read, progress)| {
        progress.resolution.inspect(Resolution::count);
        Some((read.index, Arc::new(progress.snapshot?)))
    });
    Ok(Outcome { snapshots: snapshots.collect(), refusal, waited: Duration::ZERO })
}

/// A transaction may have begun before the functions or grants that its read has waited for were in
/// place, and its backend would go on with the ones that it remembers.
async fn refresh_catalog(relay: &mut Relay<'_>) -> Result<Result<(), Diagnostic>, End> {
    let (gate, generation) = (&relay.proxy.gate, relay.proxy.gate.generation());
    let is_known = std::mem::replace(&mut relay.catalog_generation, generation) == generation;
    if is_known || gate.names.all_objects().is_none() || !relay.session.ask_to_refresh_catalog() {
        return Ok(Ok(()));
    }
    relay.until(|session| session.hold.catalog.take()).await
}

enum Stop {
    /// The statement at this place in the message fails.
    Refused(usize, Box<Diagnostic>),
    Ended(End),
}

/// What a read keeps from round to round: one fence and one deadline.
struct Progress {
    wait: Wait,
    has_begun: bool,
    resolution: Option<Resolution>,
    snapshot: Option<Snapshot>,
    /// Whether our question about the search path has made the backend take that snapshot.
    snapshot_is_taken: bool,
}

impl Progress {
    fn new(wait: Wait) -> Self {
        Self { wait, has_begun: false, resolution: None, snapshot: None, snapshot_is_taken: false }
    }

    fn waits_for_all(&self) -> bool {
        matches!(self.resolution, Some(Resolution { verdict: Verdict::All(_), .. }))
    }
}

/// One round of one read.
struct Round<'a, 'r> {
    relay: &'a mut Relay<'r>,
    read: &'a Read,
    progress: &'a mut Progress,
    /// The time that finding the tables of the whole message has taken.
    analysis: &'a mut Duration,
}

impl Round<'_, '_> {
    /// False if the read comes to what it has waited for already.
    async fn run(&mut self, trusts_path: bool, gives_up: Option<Reason>) -> Result<bool, Stop> {
        if !std::mem::replace(&mut self.progress.has_begun, true)
            && self.progress.wait.needs_revalidation()
        {
            during(
                self.relay,
                self.read,
                Pause::Wait,
                Box::pin(self.progress.wait.until_revalidated()),
            )
            .await?;
        }
        if matches!(self.read.statement.reads, Reads::Nothing) {
            let is_new = self.progress.snapshot.is_none();
            return self.wait_for_snapshot().await.map(|()| is_new);
        }
        if self.progress.waits_for_all() {
            return Ok(false);
        }
        // The tables that a name leads to can change during the wait that one of them refuses.
        for _ in 1..MAX_ROUNDS {
            match self.resolve_and_wait(trusts_path, gives_up).await {
                Err(Stop::Refused(_, error))
                    if error.code.code() == INVALID_TABLE_STATE && self.forget_if_outdated() => {}
                outcome => return outcome,
            }
        }
        self.resolve_and_wait(trusts_path, gives_up).await
    }

    fn forget_if_outdated(&mut self) -> bool {
        let catalog = &self.relay.proxy.catalog;
        self.progress.resolution.take_if(|resolution| !catalog.is_current(resolution)).is_some()
    }

    async fn resolve_and_wait(
        &mut self,
        trusts_path: bool,
        gives_up: Option<Reason>,
    ) -> Result<bool, Stop> {
        let mut resolution = match gives_up {
            Some(reason) => Resolution::all(reason),
            None => self.resolve_on_path(trusts_path).await?,
        };
        // The name may be a new table's, and then no other table should delay or fail the read.
        let may_wait = self.read.waits_for_own_tables && !self.progress.snapshot_is_taken;
        if may_wait && resolution.verdict == Verdict::All(Reason::UnresolvedName) {
            during(self.relay, self.read, Pause::Wait, self.progress.wait.until_arrived().map(Ok))
                .await?;
            resolution = self.resolve_on_path(trusts_path).await?;
        }
        let verdict = resolution.verdict.clone();
        if self.progress.resolution.replace(resolution).is_some_and(|old| old.verdict == verdict) {
            return Ok(false);
        }
        if !self.progress.snapshot_is_taken {
            // It lacks the new tables, and may block the change that they are waiting for.
            self.progress.snapshot = None;
        }
        if let Some(scope) = verdict.scope() {
            self.meet(&scope).await?;
        }
        let dropped = self.progress.wait.take_dropped();
        if !dropped.is_empty() {
            // Boxed, so that a client does not carry the state of a lookup while it is idle.
            Box::pin(self.meet_dropped(dropped, trusts_path)).await?;
        }
        self.wait_for_snapshot().await?;
        if verdict == Verdict::NoTable && self.read.may_sleep {
            let notice = sleep_notice(self.read.period);
            wire::put_notice(self.relay.session.down.inject(), &notice);
            during(self.relay, self.read, Pause::Wait, self.progress.wait.sleep().map(Ok)).await?;
        }
        Ok(true)
    }

    /// The path is asked for in every round: it leaves out the schemas that do not exist yet.
    async fn resolve_on_path(&mut self, trusts_path: bool) -> Result<Resolution, Stop> {
        let anywhere = self.resolve(None).await?;
        if !anywhere.depends_on_path || !self.may_ask_path(trusts_path) {
            return Ok(anywhere);
        }
        let path = self.ask_path().await?;
        // The path is as old as the first resolution, so the second is valid no longer than that.
        Ok(self.resolve(path.as_ref()).await?.no_newer_than(&anywhere))
    }

    /// Makes sure that the statement will see all commits in the tables of `scope`.
    async fn meet(&mut self, scope: &Scope) -> Result<(), Stop> {
        let Progress { wait, snapshot, snapshot_is_taken, .. } = self.progress;
        let refuse = |error| Stop::Refused(self.read.index, Box::new(error));
        if let Some(older) = &self.read.within {
            let waited_for = older.waited_for.as_ref().ok_or_else(snapshot_too_early);
            waited_for.and_then(|older| wait.check(older, scope)).map_err(refuse)?;
        }
        if self.read.waits_for_snapshot {
            wait.require_one_server(scope).map_err(refuse)?;
        }
        match snapshot {
            Some(taken) if *snapshot_is_taken => wait.check(taken, scope).map_err(refuse),
            _ if !self.read.waits_for_own_tables => Ok(()),
            _ => during(self.relay, self.read, Pause::Wait, wait.until_fresh(scope)).await,
        }
    }

    /// Waits for those of the `dropped` tables that the statement is seen to read. If it cannot be
    /// traced, that is all of them that the target has.
    async fn meet_dropped(
        &mut self,
        mut dropped: Vec<TableId>,
        trusts_path: bool,
    ) -> Result<(), Stop> {
        if let Some(anywhere) = self.trace(None).await? {
            dropped.retain(|id| anywhere.tables.contains(id));
            if !dropped.is_empty() && anywhere.depends_on_path && self.may_ask_path(trusts_path) {
                let path = self.ask_path().await?;
                if let Some(on_path) = self.trace(path.as_ref()).await? {
                    dropped.retain(|id| on_path.tables.contains(id));
                }
            }
        } else {
            dropped.retain(|id| !self.relay.proxy.gate.is_absent(*id));
        }
        dropped.sort_unstable();
        dropped.dedup();
        if dropped.is_empty() { Ok(()) } else { self.meet(&Scope::Tables(dropped.into())).await }
    }

    async fn trace(&mut self, path: Option<&SearchPath>) -> Result<Option<Trace>, Stop> {
        let (catalog, read) = (&*self.relay.proxy.catalog, self.read);
        let starts = [&read.statement].into_iter().chain(&read.body).map(|it| it.trace_start());
        let Some(starts) = starts.collect::<Option<Vec<_>>>() else { return Ok(None) };
        if is_late(read, *self.analysis) || read.opaque == Some(Reason::UnknownStatement) {
            return Ok(None);
        }
        timed(
            self.analysis,
            during(self.relay, read, Pause::Lookup, catalog.trace(&starts, path).map(Ok)),
        )
        .await
    }

    async fn wait_for_snapshot(&mut self) -> Result<(), Stop> {
        let Progress { wait, snapshot, .. } = self.progress;
        if self.read.waits_for_snapshot && snapshot.is_none() {
            *snapshot =
                Some(during(self.relay, self.read, Pause::Wait, wait.until_snapshot()).await?);
        }
        Ok(())
    }

    fn may_ask_path(&self, trusts_path: bool) -> bool {
        trusts_path && self.read.path != PathAccess::Never
    }

    async fn ask_path(&mut self) -> Result<Option<SearchPath>, Stop> {
        if self.read.path == PathAccess::AfterSnapshotWait {
            self.wait_for_snapshot().await?;
            self.progress.snapshot_is_taken = true;
        }
        let mut in_line = Duration::ZERO;
        let connected = timed(&mut in_line, self.relay.connect()).await.map_err(Stop::Ended)?;
        self.progress.wait.discount(in_line);
        connected.map_err(|error| Stop::Refused(0, Box::new(error)))?;
        if self.progress.snapshot_is_taken {
            self.relay.session.pooled.iter_mut().for_each(|it| it.activity.prologue.end());
        }
        self.relay.session.ask(Topic::SearchPath);
        let answer = timed(self.analysis, self.relay.until(|it| it.hold.search_path.take())).await;
        // The question's failure has aborted the transaction, so no statement of the message runs.
        let path = answer.map_err(Stop::Ended)?.map_err(|e| Stop::Refused(0, Box::new(e)))?;
        let path = path.map(|path| if self.read.is_prepared { path.for_prepared() } else { path });
        Ok(path.map(|path| if self.read.may_pause { path.for_cursor() } else { path }))
    }

    async fn resolve(&mut self, path: Option<&SearchPath>) -> Result<Resolution, Stop> {
        let (catalog, read) = (&*self.relay.proxy.catalog, self.read);
        let other_catalog = self.progress.wait.is_elsewhere().then_some(Reason::CatalogUnavailable);
        if let Some(reason) = read.opaque.or(other_catalog) {
            return Ok(Resolution::all(reason));
        }
        if let (Reads::Shape(shape), None) = (&read.statement.reads, &read.body)
            && let Some(resolution) = catalog.cached(shape, path)
        {
            return Ok(resolution);
        }
        // Boxed, so that a client does not carry the state of a lookup while it is idle.
        let looking_up = Box::pin(async {
            let own = resolve(catalog, &read.statement, path).await;
            let Some(body) = &read.body else { return Ok(own) };
            Ok(own.and(resolve(catalog, body, path).await))
        });
        timed(self.analysis, during(self.relay, read, Pause::Lookup, looking_up)).await
    }
}

async fn resolve(
    catalog: &Catalog,
    statement: &Statement,
    path: Option<&SearchPath>,
) -> Resolution {
    match &statement.reads {
        Reads::Shape(shape) => catalog.resolve(shape, path).await,
        Reads::Function(oid) => catalog.resolve_function(*oid).await,
        Reads::Doubtful => Resolution::all(Reason::Encoding),
        Reads::Nothing | Reads::Unknown => Resolution::all(Reason::UnknownStatement),
    }
}

/// Whether the time for `analysis` is spent. A lone statement has only the catalog's own limits.
fn is_late(read: &Read, analysis: Duration) -> bool {
    read.index > 0 && analysis > read.period
}

/// Adds the time that `step` takes to `total`.
async fn timed<T>(total: &mut Duration, step: impl Future<Output = T>) -> T {
    let began = Instant::now();
    step.inspect(|_| *total += began.elapsed()).await
}

/// Runs a step of `read`, unless it is cancelled or the connection ends.
async fn during<T>(
    relay: &mut Relay<'_>,
    read: &Read,
    pause: Pause,
    step: impl Future<Output = Result<T, Diagnostic>>,
) -> Result<T, Stop> {
    let result = relay.during(pause, step).await.map_err(Stop::Ended)?;
    let result = result.unwrap_or_else(|| Err(session::cancelled()));
    result.map_err(|error| Stop::Refused(read.index, Box::new(error)))
}

fn restless_target() -> Diagnostic {
    Diagnostic::new(
        SqlState::CONNECTION_FAILURE,
        "the target's address keeps leading to other servers",
    )
    .with_hint("Try again, or give --target an address of one server.")
}

fn snapshot_too_early() -> Diagnostic {
    Diagnostic::new(
        SqlState::ACTIVE_SQL_TRANSACTION,
        "the snapshot was taken before WAITFORDATA was set",
    )
    .with_detail("This read would use that snapshot, which no wait can make fresher.")
    .with_hint("Set the register before the transaction's first query.")
}

fn sleep_notice(period: Duration) -> Diagnostic {
    let seconds = period.as_secs_f64();
    let message = format!("WAITFORDATA delays this statement by {seconds} s: it reads no table");
    Diagnostic::new(SqlState::SUCCESSFUL_COMPLETION, message)
        .with_hint("Put /* waitfordata=0 */ before it, or set tableless_delay = false.")
}
