//! Which statements of a message wait, and for what.
//!
//! All of a message's waits come before any of it is sent. Its statements reached the proxy
//! together, so that keeps the guarantee; the implicit transaction stays one; and no lock that an
//! earlier statement takes can block what a later one waits for.
//!
//! It also means that the isolation level matters only for a snapshot that is older than the
//! message, or that outlives it.

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::named::Name;
use super::state::{FirstSnapshot, State};
use super::statement::{Assignment, Command, Prepared, Reads, Statement};
use crate::catalog::Reason;
use crate::sql::{Isolation, Kind, RegisterValue, Registers, Transaction as Control};

/// A message that may have to wait.
#[derive(Default)]
pub struct Candidate<'a> {
    pub statements: &'a [Arc<Statement>],
    pub leading_set: Option<Assignment>,
    /// Whether it runs now, rather than being prepared or described only. If not, it does not sleep.
    pub runs: bool,
    /// Whether an implicit transaction ends before any other message's statement.
    pub is_last: bool,
    /// Whether other statements may run before its portal has given all its rows.
    pub may_pause: bool,
    /// It is the first Execute of a portal whose snapshot was taken with the register at 0.
    pub is_bound_unchecked: bool,
}

#[derive(Clone, Copy)]
pub struct Circumstances {
    /// Whether the backend is outside any transaction, even an implicit one.
    pub is_outside: bool,
    /// Whether the statement was prepared by an earlier message.
    pub is_prepared: bool,
    /// The level that the backend has shown, if it was asked for this message.
    pub isolation: Option<Isolation>,
}

/// One statement's wait.
#[derive(Debug)]
pub struct Read {
    /// Its place in the message.
    pub index: usize,
    pub period: Duration,
    pub staleness: Duration,
    pub statement: Arc<Statement>,
    /// The prepared statement that an EXECUTE runs.
    pub body: Option<Arc<Statement>>,
    /// Its names were looked up earlier, and may still mean tables that others now hide.
    pub is_prepared: bool,
    /// The search path may change before its functions run.
    pub may_pause: bool,
    /// Why the catalog cannot tell what it reads.
    pub opaque: Option<Reason>,
    pub may_sleep: bool,
    pub waits_for_own_tables: bool,
    /// It fixes the snapshot of later statements, and so waits for every table that can advance.
    pub waits_for_snapshot: bool,
    /// The older snapshot that it may read from.
    pub within: Option<FirstSnapshot>,
    pub path: PathAccess,
}

/// When the backend may be asked for its search path, which takes a snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathAccess {
    Never,
    AnyTime,
    AfterSnapshotWait,
}

/// The plan depends on the isolation level, which the backend can tell.
pub struct AskIsolation;

/// Walks through the statements as if each succeeded.
pub fn plan(
    client: &Client,
    candidate: &Candidate,
    circumstances: Circumstances,
) -> Result<Vec<Read>, AskIsolation> {
    let Candidate { statements, leading_set, .. } = *candidate;
    let mut state = client.state().clone();
    leading_set.into_iter().for_each(|set| state.assign(set));
    let transaction = &mut state.transaction;
    let presumed = transaction.default_isolation.filter(|_| transaction.failed);
    transaction.isolation = transaction.isolation.or(circumstances.isolation).or(presumed);
    if candidate.is_bound_unchecked {
        transaction.isolation = Some(Isolation::PerTransaction);
        transaction.first_snapshot = Some(FirstSnapshot::UNCHECKED);
    }
    let mut walk = Walk {
        takes_snapshot: transaction.first_snapshot.as_ref().is_none_or(|first| !first.is_certain),
        older: transaction.first_snapshot.clone(),
        can_ask: !transaction.failed,
        after_ddl: transaction.changed_catalog,
        path_is_steady: true,
        may_sleep: candidate.runs && client.tableless_delay(),
        may_pause: candidate.may_pause,
        prepared_here: Prepared::default(),
        state,
        client,
        circumstances,
    };
    let last_where = |test: fn(&Command) -> bool| statements.iter().rposition(|s| test(&s.command));
    let last_end = last_where(Command::ends_transaction);
    let last_begin = last_where(|c| matches!(c.kind, Kind::Transaction(Control::Begin { .. })));

    let mut reads = Vec::new();
    for (index, statement) in statements.iter().enumerate() {
        let command = &statement.command;
        let recovers = matches!(command.kind, Kind::Transaction(Control::RollbackTo(_)));
        if walk.state.transaction.failed && !recovers && !command.ends_transaction() {
            break;
        }
        let stays_open = walk.state.transaction.in_block || last_begin > Some(index);
        let outlives = last_end < Some(index) && (stays_open || !candidate.is_last);
        let read = walk.read(index, statement, outlives, index + 1 == statements.len())?;
        walk.step(command, read.is_some());
        reads.extend(read);
    }
    if leading_set.is_some_and(|set| matches!(set.value, RegisterValue::Parameter(_))) {
        // Its period comes with the Bind, and its wait with that. Only a snapshot cannot be put off.
        reads.retain(|read| read.waits_for_snapshot);
        reads.iter_mut().for_each(|read| read.waits_for_own_tables = false);
    }
    Ok(reads)
}

struct Walk<'a> {
    state: State,
    client: &'a Client,
    prepared_here: Prepared,
    circumstances: Circumstances,
    may_sleep: bool,
    may_pause: bool,
    /// The current transaction's snapshot, if it is older than the message.
    older: Option<FirstSnapshot>,
    /// Whether this message may take the current transaction's snapshot.
    takes_snapshot: bool,
    /// Whether the level that the backend would report now is the current transaction's.
    can_ask: bool,
    after_ddl: bool,
    /// Whether the search path is still what the backend would report now.
    path_is_steady: bool,
}

impl Walk<'_> {
    fn read(
        &self,
        index: usize,
        statement: &Arc<Statement>,
        outlives: bool,
        is_final: bool,
    ) -> Result<Option<Read>, AskIsolation> {
        let State { register, max_staleness, transaction, just_set, .. } = &self.state;
        let traits = statement.command.traits;
        let executed = self.executed_by(statement);
        let Registers { waitfordata: hint, max_staleness: bound, .. } =
            statement.hints_with(executed);
        let period = hint.unwrap_or(register.value());
        if period.is_zero() || !traits.takes_snapshot {
            return Ok(None);
        }
        let is_ping = traits.is_health_check && !just_set && hint.is_none();
        let reads = !is_ping && !matches!(statement.reads, Reads::Nothing);
        let is_first = transaction.first_snapshot.as_ref().is_none_or(|first| !first.is_certain);
        let level = transaction.isolation;
        let level_matters = (is_first && outlives) || (reads && !self.circumstances.is_outside);
        if level_matters && level.is_none() && self.can_ask {
            return Err(AskIsolation);
        }

        // With the level unknown, do what is safe under both.
        let may_repeat = level != Some(Isolation::PerStatement);
        let repeats = level == Some(Isolation::PerTransaction);
        let waits_for_snapshot = is_first && outlives && may_repeat;
        if !reads && !waits_for_snapshot {
            return Ok(None);
        }
        let path = match self.path_is_steady {
            true if self.circumstances.is_outside || !may_repeat || !self.takes_snapshot => {
                PathAccess::AnyTime
            }
            true if waits_for_snapshot && is_final => PathAccess::AfterSnapshotWait,
            _ => PathAccess::Never,
        };
        let was_asked_for = hint.or(register.explicit()).is_some();
        let body = executed.filter(|body| body.command.kind == Kind::Data).cloned();
        let is_unknown = body.is_none() && matches!(statement.command.kind, Kind::Execute { .. });
        let opaque = is_unknown.then_some(Reason::UnknownStatement);
        Ok(Some(Read {
            index,
            period: period.duration(),
            staleness: bound.unwrap_or(max_staleness.value()).duration(),
            statement: Arc::clone(statement),
            is_prepared: self.circumstances.is_prepared || body.is_some(),
            may_pause: self.may_pause,
            body,
            opaque: opaque.or(self.after_ddl.then_some(Reason::UncommittedDdl)).filter(|_| reads),
            may_sleep: self.may_sleep && was_asked_for && reads && !(is_first && repeats),
            waits_for_own_tables: self.takes_snapshot || !repeats,
            waits_for_snapshot,
            within: self.older.clone().filter(|_| may_repeat),
            path,
        }))
    }

    fn executed_by(&self, statement: &Statement) -> Option<&Arc<Statement>> {
        let name = statement.command.executes()?;
        self.prepared_here.get(&name).or_else(|| self.client.prepared(&name))
    }

    fn step(&mut self, command: &Command, is_analysed: bool) {
        self.state.take_snapshot(command.traits.takes_snapshot.then_some(FirstSnapshot::UNCHECKED));
        self.state.complete(command);
        self.after_ddl |= command.traits.changes_catalog;
        self.path_is_steady &= !command.traits.changes_search_path
            && match &command.kind {
                Kind::Transaction(Control::Savepoint(_) | Control::Release(_)) => true,
                Kind::Transaction(Control::Begin { .. }) => self.circumstances.is_outside,
                Kind::Transaction(_) | Kind::Execute { .. } => false,
                Kind::Data => is_analysed,
                _ => true,
            };
        if self.state.transaction.first_snapshot.is_none() {
            (self.older, self.takes_snapshot) = (None, true);
        }
        match (&command.kind, &command.body) {
            _ if command.ends_transaction() => self.can_ask = false,
            (Kind::Transaction(Control::SetIsolation(None)), _) => self.can_ask = false,
            (Kind::Transaction(Control::ImportSnapshot), _) => {
                self.older = self.state.transaction.first_snapshot.clone();
            }
            (Kind::Prepare { name, .. }, Some(body)) => {
                self.prepared_here.insert(Name::new(name), Arc::clone(body), 0);
            }
            _ => {}
        }
    }
}
