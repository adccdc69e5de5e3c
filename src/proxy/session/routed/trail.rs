//! What has run on a session's own backend since that was last asked about its environment.
//!
//! It is noted when a statement is sent, whatever becomes of that. So it can only err by having the
//! backend asked once too often, or by keeping a read at home.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::proxy::session::statement::Statement;
use crate::sql::{Kind, Transaction};

/// Past either limit, the backend is asked. The catalog may have changed since an older statement ran.
const MAX_BYTES: usize = 8 * 1024;
const MAX_AGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Trail {
    is_outdated: bool,
    /// Those whose functions may have changed a setting, and when the first was sent.
    suspects: Vec<Arc<Statement>>,
    since: Option<Instant>,
    /// The rest is about the open transaction.
    pub transaction: InTransaction,
}

#[derive(Default)]
pub struct InTransaction {
    pub has_written: bool,
    /// Whether it has run something that may have written, since the backend was asked.
    may_have_written: bool,
    /// Whether it has run anything here that may hold a lock.
    pub has_read_here: bool,
    /// Whether its first snapshot has been taken only on a replica.
    pub has_read_elsewhere: bool,
    /// Whether it may have made a setting that its end takes back, and whether that has been asked for.
    may_have_set: bool,
    was_asked: bool,
}

impl Trail {
    /// Takes note of a statement that runs here. It `is_harmless` if it is proven to be a pure read.
    pub(super) fn add(&mut self, statement: &Arc<Statement>, is_harmless: bool) {
        use Transaction::{Begin, Commit, Prepare, Release, Rollback, RollbackTo, Savepoint};
        let (traits, transaction) = (statement.command.traits, &mut self.transaction);
        transaction.has_read_here |= traits.takes_snapshot;
        transaction.has_written |= traits.changes_rows || traits.copies_in;
        match statement.command.kind {
            _ if is_harmless || traits.is_show || statement.has_stand_in() => {}
            Kind::Prepare { .. } | Kind::Deallocate { .. } => {}
            Kind::Transaction(Begin { .. } | Savepoint(_) | Release(_)) => {}
            Kind::Transaction(
                Commit { chain: false } | Rollback { chain: false } | Prepare | RollbackTo(_),
            ) => {
                self.is_outdated |= transaction.was_asked;
            }
            Kind::Data if !traits.changes_any_setting && !traits.changes_catalog => {
                (transaction.may_have_written, transaction.may_have_set) = (true, true);
                self.suspect(statement);
            }
            _ => self.lose(),
        }
    }

    /// Takes note that a setting has changed.
    pub(super) fn outdate(&mut self) {
        self.is_outdated = true;
    }

    /// Takes note that anything may have run.
    pub(super) fn lose(&mut self) {
        (self.is_outdated, self.transaction.may_have_set) = (true, true);
        self.transaction.has_read_here = true;
    }

    /// The statements to look into, or `None` if the backend has to be asked anyway.
    pub fn suspects(&self) -> Option<&[Arc<Statement>]> {
        let is_old = self.since.is_some_and(|since| since.elapsed() > MAX_AGE);
        (!self.is_outdated && !is_old && !self.transaction.may_have_written)
            .then_some(&self.suspects)
    }

    /// None of the suspects has changed anything.
    pub fn clear_suspects(&mut self) {
        self.suspects.clear();
        self.since = None;
    }

    /// The backend has been asked.
    pub fn restart(&mut self, has_written: bool) {
        self.clear_suspects();
        let transaction = &mut self.transaction;
        (self.is_outdated, transaction.may_have_written) = (false, false);
        (transaction.has_written, transaction.was_asked) = (has_written, transaction.may_have_set);
    }

    pub(super) fn end_transaction(&mut self) {
        self.is_outdated |= std::mem::take(&mut self.transaction).was_asked;
    }

    fn suspect(&mut self, statement: &Arc<Statement>) {
        let is_known =
            |it: &Arc<Statement>| it.shape().is_some() && it.shape() == statement.shape();
        if self.is_outdated || statement.code.is_none() && self.suspects.iter().any(is_known) {
            return;
        }
        self.since.get_or_insert_with(Instant::now);
        self.suspects.push(Arc::clone(statement));
        if self.suspects.iter().map(|it| it.bytes()).sum::<usize>() > MAX_BYTES {
            self.clear_suspects();
            self.is_outdated = true;
        }
    }
}
