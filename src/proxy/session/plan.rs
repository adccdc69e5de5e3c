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

use super::state::{Claim, State};
use super::statement::{Command, Name, Prepared, Reads, Statement};
use crate::catalog::Reason;
use crate::sql::{Isolation, Kind, Transaction as Control};

/// What there is to know about a message besides its statements.
#[derive(Clone, Copy)]
pub struct Setting {
    /// Whether the backend is outside any transaction, even an implicit one.
    pub is_outside: bool,
    /// Whether an implicit transaction ends before any other message's statement.
    pub is_last: bool,
    /// Whether a read of no table may sleep. It does not when it is only being prepared.
    pub may_sleep: bool,
    /// Whether its statement was prepared by an earlier message.
    pub is_prepared: bool,
}

/// One statement's wait.
#[derive(Debug)]
pub struct Read {
    /// Its place in the message.
    pub index: usize,
    pub period: Duration,
    pub statement: Arc<Statement>,
    /// The prepared statement that an EXECUTE runs.
    pub body: Option<Arc<Statement>>,
    /// Its names were looked up earlier, and may still mean tables that others now hide.
    pub is_prepared: bool,
    /// Why the catalog cannot tell what it reads.
    pub opaque: Option<Reason>,
    pub may_sleep: bool,
    pub waits_for_own_tables: bool,
    /// It fixes the snapshot of later statements, and so waits for every table that can advance.
    pub waits_for_snapshot: bool,
    /// The older snapshot that it may read from.
    pub within: Option<Claim>,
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
    state: State,
    prepared: &Prepared,
    statements: &[Arc<Statement>],
    setting: Setting,
) -> Result<Vec<Read>, AskIsolation> {
    let older = state.transaction.claim.clone();
    let mut walk = Walk {
        takes_snapshot: older.as_ref().is_none_or(|claim| !claim.is_certain),
        older,
        can_ask: !state.transaction.failed,
        after_ddl: state.transaction.changed_catalog,
        path_is_steady: true,
        prepared_here: Prepared::default(),
        state,
        prepared,
        setting,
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
        let outlives = last_end < Some(index) && (stays_open || !setting.is_last);
        let read = walk.read(index, statement, outlives, index + 1 == statements.len())?;
        walk.step(command, read.is_some());
        reads.extend(read);
    }
    Ok(reads)
}

struct Walk<'a> {
    state: State,
    prepared: &'a Prepared,
    prepared_here: Prepared,
    setting: Setting,
    /// The current transaction's snapshot, if it is older than the message.
    older: Option<Claim>,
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
        let State { register, transaction, just_set, .. } = &self.state;
        let traits = statement.command.traits;
        let period = statement.hint.unwrap_or(register.value());
        if period.is_zero() || !traits.takes_snapshot {
            return Ok(None);
        }
        let is_ping = traits.is_health_check && !just_set && statement.hint.is_none();
        let reads = !is_ping && !matches!(statement.reads, Reads::Nothing);
        let is_first = transaction.claim.as_ref().is_none_or(|claim| !claim.is_certain);
        let level = transaction.isolation;
        let level_matters = (is_first && outlives) || (reads && !self.setting.is_outside);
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
            true if self.setting.is_outside || !may_repeat || !self.takes_snapshot => {
                PathAccess::AnyTime
            }
            true if waits_for_snapshot && is_final => PathAccess::AfterSnapshotWait,
            _ => PathAccess::Never,
        };
        let was_asked_for = statement.hint.or(register.explicit()).is_some();
        let (body, opaque) = self.body_of(statement);
        Ok(Some(Read {
            index,
            period: period.duration(),
            statement: Arc::clone(statement),
            is_prepared: self.setting.is_prepared || body.is_some(),
            body,
            opaque: opaque.or(self.after_ddl.then_some(Reason::UncommittedDdl)).filter(|_| reads),
            may_sleep: self.setting.may_sleep && was_asked_for && reads && !(is_first && repeats),
            waits_for_own_tables: self.takes_snapshot || !repeats,
            waits_for_snapshot,
            within: self.older.clone().filter(|_| may_repeat),
            path,
        }))
    }

    fn body_of(&self, statement: &Statement) -> (Option<Arc<Statement>>, Option<Reason>) {
        let Kind::Execute { name } = &statement.command.kind else { return (None, None) };
        let body = name.as_deref().map(Name::new).and_then(|name| {
            let body = self.prepared_here.get(&name).or_else(|| self.prepared.get(&name));
            body.filter(|body| body.command.kind == Kind::Data)
        });
        (body.cloned(), body.is_none().then_some(Reason::UnknownStatement))
    }

    fn step(&mut self, command: &Command, is_analysed: bool) {
        if command.traits.takes_snapshot {
            self.state.claim(Claim { snapshot: None, is_certain: true });
        }
        self.state.complete(command);
        self.after_ddl |= command.traits.changes_catalog;
        self.path_is_steady &= !command.traits.changes_search_path
            && match &command.kind {
                Kind::Transaction(Control::Savepoint(_) | Control::Release(_)) => true,
                Kind::Transaction(Control::Begin { .. }) => self.setting.is_outside,
                Kind::Transaction(_) | Kind::Execute { .. } => false,
                Kind::Data => is_analysed,
                _ => true,
            };
        if self.state.transaction.claim.is_none() {
            (self.older, self.takes_snapshot) = (None, true);
        }
        match (&command.kind, &command.body) {
            _ if command.ends_transaction() => self.can_ask = false,
            (Kind::Transaction(Control::SetIsolation(None)), _) => self.can_ask = false,
            (Kind::Transaction(Control::ImportSnapshot), _) => {
                self.older = self.state.transaction.claim.clone();
            }
            (Kind::Prepare { name, .. }, Some(body)) => {
                self.prepared_here.insert(Name::new(name), Arc::clone(body));
            }
            _ => {}
        }
    }
}
