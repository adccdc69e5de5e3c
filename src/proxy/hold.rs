//! Carries out the waits that a session has planned, while its relay keeps running.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use tokio_postgres::error::SqlState;

use super::relay::{End, Relay};
use super::session::{self, Claim, Outcome, PathAccess, Read, Reads, Session, Statement};
use crate::catalog::{Catalog, Reason, Resolution, SearchPath, Verdict};
use crate::freshness::{Scope, Snapshot, Wait};
use crate::pg::Diagnostic;

/// A catalog that has changed during this many waits of one read is no longer relied on.
const MAX_RESOLUTIONS: usize = 4;

/// Waits for a message's reads in order, up to the first that is refused.
pub async fn wait(relay: &mut Relay<'_>, reads: Vec<Read>) -> Result<Outcome, End> {
    let (since, mut outcome) = (Instant::now(), Outcome::default());
    // A function that we cannot see into may change the search path of the statements after it.
    let mut trusts_path = true;
    for read in &reads {
        let wait = relay.proxy.gate.begin(read.period, Arc::clone(&relay.reader));
        let mut hold = Hold { relay, read, wait, path: None, snapshot: None };
        let result = hold.run(trusts_path).await;
        outcome.snapshots.extend(hold.snapshot.map(|taken| (read.index, Arc::new(taken))));
        match result {
            Ok(verdict) => trusts_path &= !matches!(verdict, Verdict::All(_)),
            Err(Stop::Ended(end)) => return Err(end),
            Err(Stop::Refused(index, error)) => {
                outcome.refusal = Some((index, error));
                break;
            }
        }
    }
    Ok(Outcome { waited: since.elapsed(), ..outcome })
}

enum Stop {
    /// The statement at this place in the message fails.
    Refused(usize, Box<Diagnostic>),
    Ended(End),
}

/// One read: one fence and one deadline.
struct Hold<'a, 'r> {
    relay: &'a mut Relay<'r>,
    read: &'a Read,
    wait: Wait,
    path: Option<SearchPath>,
    snapshot: Option<Snapshot>,
}

impl Hold<'_, '_> {
    async fn run(&mut self, trusts_path: bool) -> Result<Verdict, Stop> {
        if matches!(self.read.statement.reads, Reads::Nothing) {
            return self.wait_for_snapshot().await.map(|()| Verdict::NoWait);
        }
        let mut resolution = self.resolve().await?;
        let access = Some(self.read.path).filter(|_| resolution.depends_on_path && trusts_path);
        let takes_snapshot = access == Some(PathAccess::AfterSnapshotWait);
        if takes_snapshot {
            self.wait_for_snapshot().await?;
        }
        if takes_snapshot || access == Some(PathAccess::AnyTime) {
            self.ask_path().await?;
            resolution = self.resolve().await?;
        }

        for attempt in 1.. {
            if let Some(scope) = resolution.verdict.scope() {
                let met = self.meet(&scope, takes_snapshot).await;
                met.inspect_err(|_| resolution.count())?;
            }
            self.wait_for_snapshot().await?;
            if self.relay.proxy.catalog.is_current(&resolution) {
                break;
            }
            resolution = match attempt {
                MAX_RESOLUTIONS => Resolution::all(Reason::CatalogUnavailable),
                _ => self.resolve().await?,
            };
        }
        resolution.count();

        if resolution.verdict == Verdict::NoTable && self.read.may_sleep {
            self.relay.session.announce_sleep(self.read.period);
            let sleeping = self.wait.sleep();
            during(self.relay, self.read, sleeping.map(Ok)).await?;
        }
        Ok(resolution.verdict)
    }

    /// Makes sure that the statement will see all commits in the tables of `scope`.
    async fn meet(&mut self, scope: &Scope, snapshot_is_taken: bool) -> Result<(), Stop> {
        let refuse = |error| Stop::Refused(self.read.index, Box::new(error));
        match &self.read.within {
            Some(Claim { snapshot: None, .. }) => return Err(refuse(snapshot_too_early())),
            Some(Claim { snapshot: Some(older), .. }) => {
                self.wait.check(older, scope).map_err(refuse)?;
            }
            None => {}
        }
        match &self.snapshot {
            Some(taken) if snapshot_is_taken => self.wait.check(taken, scope).map_err(refuse),
            _ if !self.read.waits_for_own_tables => Ok(()),
            _ => during(self.relay, self.read, self.wait.until_fresh(scope)).await,
        }
    }

    async fn wait_for_snapshot(&mut self) -> Result<(), Stop> {
        if self.read.waits_for_snapshot && self.snapshot.is_none() {
            self.snapshot = Some(during(self.relay, self.read, self.wait.until_snapshot()).await?);
        }
        Ok(())
    }

    async fn ask_path(&mut self) -> Result<(), Stop> {
        self.relay.session.ask_search_path();
        let answer = self.relay.until(Session::take_search_path).await;
        // The question's failure has aborted the transaction, so no statement of the message runs.
        let path = answer.map_err(Stop::Ended)?.map_err(|e| Stop::Refused(0, Box::new(e)))?;
        self.path = path.map(|path| if self.read.is_prepared { path.for_prepared() } else { path });
        Ok(())
    }

    async fn resolve(&mut self) -> Result<Resolution, Stop> {
        let (catalog, path, read) = (&*self.relay.proxy.catalog, self.path.as_ref(), self.read);
        if let Some(reason) = read.opaque {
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
        during(self.relay, read, looking_up).await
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

/// Runs a step of `read`, unless it is cancelled or the connection ends.
async fn during<T>(
    relay: &mut Relay<'_>,
    read: &Read,
    step: impl Future<Output = Result<T, Diagnostic>>,
) -> Result<T, Stop> {
    let result = relay.during(step).await.map_err(Stop::Ended)?;
    let result = result.unwrap_or_else(|| Err(session::cancelled()));
    result.map_err(|error| Stop::Refused(read.index, Box::new(error)))
}

fn snapshot_too_early() -> Diagnostic {
    Diagnostic::new(
        SqlState::ACTIVE_SQL_TRANSACTION,
        "the snapshot was taken before WAITFORDATA was set",
    )
    .with_detail("This read would use that snapshot, which no wait can make fresher.")
    .with_hint("Set the register before the transaction's first query.")
}
