//! Holding the client's next message while its waits run.
//!
//! The invariant: an [`Outcome`] belongs to the message that was held, which takes it when it is
//! looked at again. A wait counts for a later message only if that is of the same statement and had
//! arrived when the wait began: the wait's fence is then later than both.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::named::Name;
use super::plan::Read;
use super::state::FirstSnapshot;
use super::statement::Statement;
use crate::catalog::SearchPath;
use crate::freshness::Snapshot;
use crate::pg::Diagnostic;
use crate::sql::Isolation;

/// How a message's waits ended. The numbers are places of statements in the message.
#[derive(Debug, Default)]
pub struct Outcome {
    pub snapshots: Vec<(usize, Arc<Snapshot>)>,
    pub refusal: Option<(usize, Box<Diagnostic>)>,
    pub waited: Duration,
}

impl Outcome {
    pub fn refusing(error: Diagnostic) -> Self {
        Self { refusal: Some((0, Box::new(error))), ..Self::default() }
    }

    /// Whether no statement of the message runs.
    pub fn refuses_all(&self) -> bool {
        matches!(self.refusal, Some((0, _)))
    }

    pub(super) fn take_refusal(&mut self, index: usize) -> Option<Box<Diagnostic>> {
        self.refusal.take_if(|(refused, _)| *refused == index).map(|(_, error)| error)
    }

    /// For a statement that takes a snapshot. A refused one takes none, unless our own question
    /// about the search path has.
    pub(super) fn first_snapshot(&self, index: usize, is_certain: bool) -> Option<FirstSnapshot> {
        let snapshot = self.snapshots.iter().find(|(waiter, _)| *waiter == index);
        let is_refused = self.refusal.as_ref().is_some_and(|(refused, _)| *refused == index);
        let waited_for = snapshot.map(|(_, snapshot)| Arc::clone(snapshot));
        (!is_refused || waited_for.is_some()).then_some(FirstSnapshot { waited_for, is_certain })
    }
}

#[derive(Default)]
pub struct Hold {
    phase: Phase,
    is_cancelled: bool,
    /// How much of the client's stream had arrived when the waits began.
    arrived: u64,
    last_wait: Option<LastWait>,
    /// The backend's answer, which is true for this message only.
    pub(super) isolation: Option<Isolation>,
    /// The backend's search path, or the error that asking for it raised.
    pub search_path: Option<Result<Option<SearchPath>, Diagnostic>>,
    /// That it has taken in changes to the catalog, or the error.
    pub catalog: Option<Result<(), Diagnostic>>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Free,
    /// With its reads, until they are handed out.
    Held(Vec<Read>),
    Released(Outcome),
}

/// That of the last statement let through by the extended protocol.
struct LastWait {
    statement: Arc<Statement>,
    /// Its messages that begin at these positions need no wait of their own.
    covers: Range<u64>,
    /// Whether the wait was for running it, rather than for preparing or describing it only.
    has_run: bool,
    /// The part of its period that went on preparing it.
    spent: Duration,
}

impl Hold {
    pub fn is_holding(&self) -> bool {
        matches!(self.phase, Phase::Held(_))
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    /// The waits of the message that is held. Answer with [`Self::release`].
    pub fn take_reads(&mut self) -> Option<Vec<Read>> {
        let Phase::Held(reads) = &mut self.phase else { return None };
        Some(std::mem::take(reads)).filter(|reads| !reads.is_empty())
    }

    pub fn release(&mut self, outcome: Outcome) {
        self.phase = Phase::Released(outcome);
    }

    /// Holds the message for no wait of its own, until [`Self::free`].
    pub(super) fn detain(&mut self) {
        self.phase = Phase::Held(Vec::new());
    }

    /// True if it has been cancelled meanwhile.
    pub(super) fn free(&mut self) -> bool {
        self.phase = Phase::Free;
        self.take_cancel()
    }

    pub fn take_cancel(&mut self) -> bool {
        std::mem::take(&mut self.is_cancelled)
    }

    pub(super) fn is_released(&self) -> bool {
        matches!(self.phase, Phase::Released(_)) || self.is_cancelled
    }

    /// Whether the message has been released, and some of it is to run.
    pub(super) fn lets_run(&self) -> bool {
        matches!(&self.phase, Phase::Released(outcome) if !outcome.refuses_all())
            && !self.is_cancelled
    }

    /// A message is as good as held while the backend answers a question about it.
    pub(super) fn cancel(&mut self, is_asked_about: bool) {
        self.is_cancelled = is_asked_about || self.is_holding();
    }

    /// With no `reads`, the message is released at once.
    pub(super) fn begin(&mut self, mut reads: Vec<Read>, arrived: u64) {
        if let [read] = &mut reads[..] {
            read.period = read.period.saturating_sub(self.spent_on(&read.statement));
        }
        self.arrived = arrived;
        self.phase =
            if reads.is_empty() { Phase::Released(Outcome::default()) } else { Phase::Held(reads) };
    }

    pub(super) fn take_outcome(&mut self) -> Option<Outcome> {
        self.is_released().then_some(())?;
        let mut outcome = match std::mem::take(&mut self.phase) {
            Phase::Released(outcome) => outcome,
            _ => Outcome::default(),
        };
        if std::mem::take(&mut self.is_cancelled) {
            outcome.refusal.get_or_insert_with(|| (0, Box::new(cancelled())));
        }
        self.isolation = None;
        Some(outcome)
    }

    /// Whether a message of `statement` that begins at `position` shares the last wait.
    pub(super) fn covers(&self, statement: &Arc<Statement>, position: u64, to_run: bool) -> bool {
        let last = self.last_wait_of(statement);
        last.is_some_and(|last| last.covers.contains(&position) && (last.has_run || !to_run))
    }

    /// Whether the last wait was for running `statement`, and no other statement has come since.
    pub(super) fn was_last_for(&self, statement: &Arc<Statement>) -> bool {
        self.last_wait_of(statement).is_some_and(|last| last.has_run)
    }

    /// The message of `statement` at `position` has `waited`.
    pub(super) fn share_wait(
        &mut self,
        (statement, position): (Arc<Statement>, u64),
        runs: bool,
        waited: Duration,
    ) {
        let spent = if runs { Duration::ZERO } else { waited + self.spent_on(&statement) };
        let covers = position..self.arrived;
        self.last_wait = Some(LastWait { statement, covers, has_run: runs, spent });
    }

    /// No later message shares the last wait. What it has taken of the period still counts.
    pub(super) fn stop_sharing(&mut self) {
        self.last_wait.iter_mut().for_each(|last| last.covers = 0..0);
    }

    /// Forgets the last wait, unless it was that of `except`.
    pub(super) fn forget_wait(&mut self, except: Option<&Arc<Statement>>) {
        self.last_wait.take_if(|last| except.is_none_or(|it| !Arc::ptr_eq(&last.statement, it)));
    }

    /// Forgets the last wait, if it was that of an EXECUTE of `name`.
    pub(super) fn forget_execute_of(&mut self, name: &Name) {
        self.last_wait.take_if(|last| last.statement.command.executes() == Some(*name));
    }

    fn spent_on(&self, statement: &Arc<Statement>) -> Duration {
        self.last_wait_of(statement).map_or(Duration::ZERO, |last| last.spent)
    }

    fn last_wait_of(&self, statement: &Arc<Statement>) -> Option<&LastWait> {
        self.last_wait.as_ref().filter(|last| Arc::ptr_eq(&last.statement, statement))
    }
}

/// The error of a statement that was cancelled while it was held.
pub fn cancelled() -> Diagnostic {
    Diagnostic::new(SqlState::QUERY_CANCELED, "canceling statement due to user request")
}
