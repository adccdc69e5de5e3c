//! The registers and the transaction, as the backend's replies have confirmed them.

use std::sync::Arc;

use super::statement::{Assignment, Command};
use crate::freshness::Snapshot;
use crate::sql::{
    Acceleration, Isolation, Kind, Period, RegisterValue, Staleness, Transaction as Control,
};

#[derive(Clone, Default)]
pub struct State {
    /// WAITFORDATA.
    pub register: Register<Period>,
    pub max_staleness: Register<Staleness>,
    pub acceleration: Register<Acceleration>,
    pub transaction: Transaction,
    /// Whether the user's last statement set the register.
    pub just_set: bool,
    /// Whether a transaction that may have changed the catalog has ended since this was cleared.
    pub catalog_changed: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Register<T> {
    initial: T,
    /// `None` is the initial value, in both.
    session: Option<T>,
    local: Option<Option<T>>,
}

/// The open transaction, be it a block or an implicit one.
#[derive(Clone, Default)]
pub struct Transaction {
    pub in_block: bool,
    pub failed: bool,
    /// `None` until a statement has named it or we have asked.
    pub isolation: Option<Isolation>,
    /// The default level just before it began. An aborted transaction can tell us no better.
    pub default_isolation: Option<Isolation>,
    pub first_snapshot: Option<FirstSnapshot>,
    pub changed_catalog: bool,
    /// Whether it has made a portal. Until then, an implicit one has only parsed.
    pub has_bound: bool,
}

/// That the transaction's first snapshot has been taken, or may have been.
#[derive(Clone, Debug)]
pub struct FirstSnapshot {
    /// What was current then. `None` if nothing was waited for.
    pub waited_for: Option<Arc<Snapshot>>,
    /// A statement that failed, or was only parsed, may have left the snapshot to a later one.
    pub is_certain: bool,
}

impl FirstSnapshot {
    /// That of a statement which has not waited.
    pub const UNCHECKED: Self = Self { waited_for: None, is_certain: true };

    pub fn uncertain(self) -> Self {
        Self { is_certain: false, ..self }
    }
}

impl<T: Copy> Register<T> {
    pub fn new(initial: T) -> Self {
        Self { initial, session: None, local: None }
    }

    /// The value that a statement has set, if it is in force.
    pub fn explicit(&self) -> Option<T> {
        self.local.unwrap_or(self.session)
    }

    pub fn value(&self) -> T {
        self.explicit().unwrap_or(self.initial)
    }

    fn set(&mut self, value: Option<T>, local: bool) {
        if local {
            self.local = Some(value);
        } else {
            (self.session, self.local) = (value, None);
        }
    }
}

impl Register<Period> {
    /// Whether it is above 0 now, or will be when the transaction ends.
    pub fn may_be_on(&self) -> bool {
        !self.value().is_zero() || !self.session.unwrap_or(self.initial).is_zero()
    }
}

impl Transaction {
    fn set_isolation(&mut self, level: Option<Isolation>) {
        // The backend allows a change only before the first snapshot.
        if self.isolation.or(self.default_isolation).zip(level).is_some_and(|(old, new)| old != new)
        {
            self.first_snapshot.take_if(|first| !first.is_certain);
        }
        (self.isolation, self.default_isolation) = (level, None);
    }
}

impl State {
    pub fn assign(&mut self, Assignment { local, value }: Assignment) {
        let value = match value {
            RegisterValue::Period(period) => Some(period),
            RegisterValue::Default => None,
            RegisterValue::Parameter(_) => return,
            RegisterValue::MaxStaleness(value) => return self.max_staleness.set(value, local),
            RegisterValue::Acceleration(value) => return self.acceleration.set(value, local),
        };
        self.register.set(value, local);
        self.just_set = true;
    }

    /// Only the transaction's first says what was waited for.
    pub fn take_snapshot(&mut self, snapshot: Option<FirstSnapshot>) {
        let Some(snapshot @ FirstSnapshot { is_certain, .. }) = snapshot else { return };
        self.transaction.first_snapshot.get_or_insert(snapshot).is_certain |= is_certain;
    }

    /// Takes note of a statement that has succeeded.
    pub fn complete(&mut self, command: &Command) {
        self.transaction.changed_catalog |= command.traits.changes_catalog;
        // Drivers put savepoints and deallocations between the user's statements.
        self.just_set &= matches!(
            command.kind,
            Kind::Transaction(Control::Savepoint(_) | Control::Release(_))
                | Kind::Deallocate { .. }
        );
        match &command.kind {
            Kind::Transaction(control) => self.control(control),
            Kind::ResetAll | Kind::DiscardAll => {
                self.register.set(None, false);
                self.max_staleness.set(None, false);
                self.acceleration.set(None, false);
            }
            kind => Assignment::of(kind).into_iter().for_each(|set| self.assign(set)),
        }
    }

    /// Outside a block, VACUUM, CALL and their like may commit and begin anew, if sent on their own.
    pub fn may_have_committed(&self, command: &Command) -> bool {
        let is_query = command.kind == Kind::Data && !command.traits.changes_catalog;
        command.traits.takes_snapshot && !is_query && !self.transaction.in_block
    }

    /// Forgets what is true only if the transaction is still the same.
    pub fn doubt(&mut self) {
        self.transaction.isolation = None;
        self.transaction.first_snapshot.iter_mut().for_each(|first| first.is_certain = false);
    }

    fn control(&mut self, control: &Control) {
        let transaction = &mut self.transaction;
        match *control {
            Control::Begin { isolation } => {
                transaction.in_block = true;
                if isolation.is_some() {
                    transaction.set_isolation(isolation);
                }
            }
            Control::Commit { chain } | Control::Rollback { chain } => {
                self.end_transaction();
                self.transaction.in_block = chain;
            }
            Control::Prepare => self.end_transaction(),
            Control::RollbackTo(_) => transaction.failed = false,
            Control::SetIsolation(isolation) => transaction.set_isolation(isolation),
            Control::ImportSnapshot => {
                transaction.first_snapshot = Some(FirstSnapshot::UNCHECKED);
            }
            Control::Savepoint(_) | Control::Release(_) | Control::SetDefaultIsolation { .. } => {}
        }
    }

    /// Takes note of ReadyForQuery.
    pub fn ready(&mut self, status: u8) {
        if status == b'I' {
            self.end_transaction();
        } else {
            (self.transaction.in_block, self.transaction.failed) = (true, status == b'E');
        }
    }

    fn end_transaction(&mut self) {
        self.catalog_changed |= std::mem::take(&mut self.transaction).changed_catalog;
        (self.register.local, self.max_staleness.local, self.acceleration.local) =
            (None, None, None);
    }
}
