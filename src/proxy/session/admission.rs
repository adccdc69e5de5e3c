//! Taking a message through its waits: drain, plan, hold, release.

use std::sync::Arc;
use std::time::Duration;

use super::plan::{AskIsolation, Read, Setting, plan};
use super::question::Topic;
use super::state::Claim;
use super::statement::{Assignment, Statement};
use super::{Session, cancelled};
use crate::freshness::Snapshot;
use crate::pg::Diagnostic;
use crate::sql::{Isolation, RegisterValue};

/// How a message's waits ended. The numbers are places of statements in the message.
#[derive(Debug, Default)]
pub struct Outcome {
    pub snapshots: Vec<(usize, Arc<Snapshot>)>,
    pub refusal: Option<(usize, Box<Diagnostic>)>,
    pub waited: Duration,
}

impl Outcome {
    pub fn refusing(index: usize, error: Diagnostic) -> Self {
        Self { refusal: Some((index, Box::new(error))), ..Self::default() }
    }

    pub(super) fn take_refusal(&mut self, index: usize) -> Option<Box<Diagnostic>> {
        self.refusal.take_if(|(refused, _)| *refused == index).map(|(_, error)| error)
    }

    /// The claim of a statement that takes a snapshot. A refused one takes none, unless our own
    /// question about the search path has.
    pub(super) fn claim(&self, index: usize, is_certain: bool) -> Option<Claim> {
        let snapshot = self.snapshots.iter().find(|(waiter, _)| *waiter == index);
        let is_refused = self.refusal.as_ref().is_some_and(|(refused, _)| *refused == index);
        let snapshot = snapshot.map(|(_, snapshot)| Arc::clone(snapshot));
        (!is_refused || snapshot.is_some()).then_some(Claim { snapshot, is_certain })
    }
}

/// The progress of the message that is next.
#[derive(Default)]
pub struct Admission {
    /// The backend's answer, which holds for this message only.
    pub isolation: Option<Isolation>,
    pub is_holding: bool,
    pub is_cancelled: bool,
    reads: Vec<Read>,
    pub outcome: Option<Outcome>,
    /// How much of the client's stream had arrived when the waits began.
    pub arrived: u64,
    /// The last statement let through by the extended protocol.
    pub passed: Option<Passed>,
}

pub struct Passed {
    pub statement: Arc<Statement>,
    /// Its further messages that begin before this position need no wait of their own.
    pub covers: u64,
    /// Whether the wait was for running it, rather than for preparing or describing it only.
    pub has_run: bool,
    /// The part of its period that went on preparing it.
    pub spent: Duration,
}

/// A message that may have to wait.
pub struct Candidate<'a> {
    pub statements: &'a [Arc<Statement>],
    pub leading_set: Option<Assignment>,
    /// Whether it runs now, rather than being prepared or described only.
    pub runs: bool,
    /// See [`Setting::is_last`].
    pub is_last: bool,
    /// It is the first Execute of a portal whose snapshot was taken with the register at 0.
    pub is_bound_unchecked: bool,
}

impl Session {
    /// The waits of the message that is held. Answer with [`Self::release`].
    pub fn take_reads(&mut self) -> Option<Vec<Read>> {
        (!self.admission.reads.is_empty()).then(|| std::mem::take(&mut self.admission.reads))
    }

    /// Whether a cancel request has come for the message that is held.
    pub fn is_cancelled(&self) -> bool {
        self.admission.is_cancelled
    }

    pub fn release(&mut self, outcome: Outcome) {
        (self.admission.is_holding, self.admission.outcome) = (false, Some(outcome));
    }

    /// Gives `None` as long as replies are owed.
    pub(super) fn drain(&mut self) -> Option<()> {
        self.is_draining = !self.owed.is_empty();
        if self.is_draining && self.batch.is_open {
            self.flush_backend();
        }
        (!self.is_draining).then_some(())
    }

    /// Whether the register may be above 0 for the next statement; `None` until that is known.
    pub(super) fn may_wait(&mut self) -> Option<bool> {
        if self.owed.has_decisive() {
            self.drain()?;
        }
        let is_released = self.admission.outcome.is_some() || self.admission.is_cancelled;
        Some(is_released || self.state.register.may_be_on())
    }

    /// Gives `None` until the candidate's waits are over.
    pub(super) fn admit(&mut self, candidate: &Candidate) -> Option<Outcome> {
        if let Some(outcome) = self.take_outcome() {
            return Some(outcome);
        }
        self.drain()?;
        let transaction = &self.state.transaction;
        if self.batch.is_open && !transaction.has_bound && !transaction.in_block {
            // Ending it loses nothing, and frees its locks and its snapshot. A question inside it
            // would count as a first statement, after which VACUUM or a COMMIT in a CALL fails.
            self.ask(Topic::Nothing);
            return None;
        }
        self.admission.arrived = self.up.position() + self.up.undecided().len() as u64;
        match self.plan(candidate) {
            Ok(reads) if reads.is_empty() => {
                self.admission.isolation = None;
                return Some(Outcome::default());
            }
            // A statement of ours that completes stops the timer.
            Ok(_) if self.batch.is_timed => self.ask(Topic::Isolation),
            Ok(reads) => (self.admission.reads, self.admission.is_holding) = (reads, true),
            Err(AskIsolation) => self.ask(Topic::Isolation),
        }
        None
    }

    fn take_outcome(&mut self) -> Option<Outcome> {
        let is_cancelled = std::mem::take(&mut self.admission.is_cancelled);
        let mut outcome = self.admission.outcome.take().or(is_cancelled.then(Outcome::default))?;
        if is_cancelled {
            outcome.refusal.get_or_insert_with(|| (0, Box::new(cancelled())));
        }
        self.admission.isolation = None;
        Some(outcome)
    }

    fn plan(&self, candidate: &Candidate) -> Result<Vec<Read>, AskIsolation> {
        let mut state = self.state.clone();
        candidate.leading_set.into_iter().for_each(|set| state.assign(set));
        let transaction = &mut state.transaction;
        let presumed = transaction.default_isolation.filter(|_| transaction.failed);
        transaction.isolation = transaction.isolation.or(self.admission.isolation).or(presumed);
        if candidate.is_bound_unchecked {
            transaction.isolation = Some(Isolation::PerTransaction);
            transaction.claim = Some(Claim { snapshot: None, is_certain: true });
        }
        let setting = Setting {
            is_outside: !self.is_in_transaction(),
            is_last: candidate.is_last,
            is_prepared: !matches!(self.up.undecided().first(), Some(b'Q' | b'P')),
            may_sleep: candidate.runs && self.tableless_delay,
        };
        let mut reads = plan(state, &self.prepared, candidate.statements, setting)?;
        if candidate.leading_set.is_some_and(|set| matches!(set.value, RegisterValue::Parameter(_)))
        {
            // Its period comes with the Bind, and its wait with that. Only a snapshot cannot be put off.
            reads.retain(|read| read.waits_for_snapshot);
            reads.iter_mut().for_each(|read| read.waits_for_own_tables = false);
        }
        if let (Some(passed), [read]) = (&self.admission.passed, &mut reads[..])
            && Arc::ptr_eq(&passed.statement, &read.statement)
        {
            read.period = read.period.saturating_sub(passed.spent);
        }
        Ok(reads)
    }
}
