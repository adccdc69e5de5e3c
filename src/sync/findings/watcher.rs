//! Keeps the findings current, in a task and on connections of its own.
//!
//! Nothing waits for this task, and no failure of it reaches the engine. While a look fails, what
//! the last one found stands.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::failover::{Outlook, Survival};
use super::server::Server;
use super::{Failover, LeftOff, Replicated, locale, row_security, settings};
use crate::freshness::{Gate, ObjectClass};
use crate::pg::Endpoint;
use crate::sync::model::{Definition, Pair, Problem, Result};
use crate::sync::shared::Shared;

const MIN_REST: Duration = Duration::from_secs(2);
const MAX_REST: Duration = Duration::from_secs(30);
/// After a look, the next waits this many times as long as it took, which bounds the cost.
const REST_FACTOR: u32 = 20;
/// One look examines tables' indexes for about this long, and leaves the rest to the next.
const INDEX_BUDGET: Duration = Duration::from_millis(500);
/// A look that takes longer has its connections replaced.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    failover: Survival,
}

/// The task ends when the last clone is dropped.
#[derive(Clone)]
pub struct Watcher {
    found: watch::Receiver<Findings>,
    _task: Arc<AbortOnDropHandle<Infallible>>,
}

impl Watcher {
    /// For a replica that PostgreSQL keeps, whose indexes are its owner's affair.
    pub fn of_replica(pair: Pair, gate: Arc<Gate>) -> Self {
        Self::start(pair, gate, None)
    }

    pub(in crate::sync) fn of_engine(shared: &Arc<Shared>) -> Self {
        Self::start(shared.pair.clone(), Arc::clone(shared.feed.gate()), Some(Arc::clone(shared)))
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.found.borrow().problems.clone()
    }

    pub fn failover(&self) -> Survival {
        self.found.borrow().failover
    }

    fn start(pair: Pair, gate: Arc<Gate>, engine: Option<Arc<Shared>>) -> Self {
        let (report, found) = watch::channel(Findings::default());
        let task = Task { pair, gate, engine, source: None, target: None, found: Found::default() };
        Self { found, _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(task.run(report)))) }
    }
}

struct Task {
    pair: Pair,
    gate: Arc<Gate>,
    engine: Option<Arc<Shared>>,
    source: Option<Server>,
    target: Option<Server>,
    found: Found,
}

#[derive(Default)]
struct Found {
    locale: Option<Problem>,
    settings: Vec<Problem>,
    row_security: Vec<Problem>,
    left_off: LeftOff,
    failover: (Failover, Option<Outlook>),
    /// What the last look spent on indexes, if it left some for the next. That work ends, so it
    /// does not lengthen the rest.
    time_on_backlog: Duration,
}

impl Task {
    async fn run(mut self, report: watch::Sender<Findings>) -> Infallible {
        let (mut last_cause, mut last_cost, mut differences) = (String::new(), Duration::ZERO, 0);
        loop {
            let began = Instant::now();
            match tokio::time::timeout(PATIENCE, self.look()).await {
                Ok(Ok(())) => last_cause.clear(),
                Ok(Err(error)) if error.is_rejection() && error.to_string() != last_cause => {
                    last_cause = error.to_string();
                    tracing::warn!(cause = ?last_cause, "the servers could not be compared");
                }
                Ok(Err(error)) => {
                    tracing::debug!(cause = ?error.to_string(), "the servers could not be compared")
                }
                Err(_) => (self.source, self.target) = (None, None),
            }
            let Found { locale, settings, row_security, left_off, failover, .. } = &self.found;
            let mut all =
                Vec::from_iter(locale.iter().chain(settings).chain(row_security).cloned());
            if all.len() > std::mem::replace(&mut differences, all.len()) {
                tracing::warn!(
                    differences,
                    "answers can differ from the source's; see SHOW PROBLEMS"
                );
            }
            all.extend(left_off.omissions().problems());
            all.extend(failover.1.iter().flat_map(|outlook| outlook.problems.clone()));
            let failover = failover.1.as_ref().map(Outlook::survival).unwrap_or_default();
            report.send_replace(Findings { problems: all, failover });
            let cost = began.elapsed().saturating_sub(self.found.time_on_backlog);
            // A single slow look, which had to connect or met a lock, does not delay the next.
            let usual = cost.min(std::mem::replace(&mut last_cost, cost));
            tokio::time::sleep((usual * REST_FACTOR).clamp(MIN_REST, MAX_REST)).await;
        }
    }

    /// One part's failure does not keep the others from being looked at.
    async fn look(&mut self) -> Result<()> {
        let (found, mut outcome) = (&mut self.found, Ok(()));
        let target = connected(&mut self.target, "target", &self.pair.target).await?;
        if let Some(engine) = &self.engine {
            let (tables, busy) = active_tables(engine);
            let began = Instant::now();
            let deadline = Some(began + INDEX_BUDGET);
            let is_done = found.left_off.look(&target.session, &tables, &busy, deadline).await;
            let has_backlog = matches!(is_done, Ok(false));
            found.time_on_backlog = if has_backlog { began.elapsed() } else { Duration::ZERO };
            outcome = is_done.map(drop);
        }
        let source = connected(&mut self.source, "source", &self.pair.source).await?;
        if let Some(engine) = &self.engine {
            let ((failover, last), slot) = (&mut found.failover, engine.source_name());
            let source = (&source.session, &self.pair.source);
            let is_streaming = engine.interruption().is_none();
            let outlook = failover.look(source, Some(&slot), &engine.settings, is_streaming).await;
            outcome = outcome.and(outlook.map(|outlook| *last = Some(outlook)));
        }
        let locale = locale::compare(source, target).await.map(|now| found.locale = now);
        let settings =
            settings::compare(source, target, &self.pair).await.map(|now| found.settings = now);
        // `--schema full` has its own word on the tables whose rules it has yet to copy.
        let is_settled = |Replicated { target, .. }: &Replicated| {
            self.gate
                .names
                .objects_named(ObjectClass::Relation, Some(&target.schema), &target.name)
                .is_empty()
        };
        let tables = || Replicated::all_in(&self.gate).into_iter().filter(is_settled).collect();
        let security = row_security::compare(source, target, tables);
        let security = security.await.map(|now| found.row_security = now);
        outcome.and(locale).and(settings).and(security)
    }
}

async fn connected<'a>(
    slot: &'a mut Option<Server>,
    side: &'static str,
    endpoint: &Endpoint,
) -> Result<&'a mut Server> {
    let server = match slot.take().filter(|server| !server.session.is_closed()) {
        Some(server) => server,
        None => Server::connect(side, endpoint).await?,
    };
    Ok(slot.insert(server))
}

/// By their OIDs on the target, and those among them that a load may still be giving indexes.
fn active_tables(engine: &Shared) -> (HashMap<u32, Arc<Definition>>, BTreeSet<u32>) {
    engine.tables.registry(|registry| {
        let active = || registry.all().filter(|table| table.is_loaded());
        let busy = active().filter(|table| table.load.claim.is_some());
        (
            active().map(|table| (table.target_oid, Arc::clone(&table.definition))).collect(),
            busy.map(|table| table.target_oid).collect(),
        )
    })
}
