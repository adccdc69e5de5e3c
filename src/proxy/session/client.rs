//! What belongs to a client, whichever server connection runs its statements: its register, its
//! transaction, its settings and the statements that it has prepared.

use std::sync::Arc;

use super::named::Name;
use super::owed::{Owed, Reply};
use super::state::{FirstSnapshot, Register, State};
use super::statement::{Assignment, Command, Prepared, Statement};
use crate::proxy::RegisterSettings;
use crate::sql::{Isolation, Kind, Syntax};

pub struct Client {
    state: State,
    syntax: Syntax,
    prepared: Prepared,
    /// Whether the unnamed one among them is still there. Any Query ends it.
    has_unnamed: bool,
    tableless_delay: bool,
}

impl Client {
    pub fn new(register: RegisterSettings) -> Self {
        Self {
            state: State {
                register: Register::new(register.waitfordata),
                max_staleness: Register::new(register.max_staleness),
                acceleration: Register::new(register.acceleration),
                ..State::default()
            },
            has_unnamed: false,
            syntax: Syntax::default(),
            prepared: Prepared::default(),
            tableless_delay: register.tableless_delay,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn syntax(&self) -> Syntax {
        self.syntax
    }

    pub fn tableless_delay(&self) -> bool {
        self.tableless_delay
    }

    pub fn prepared(&self, name: &Name) -> Option<&Arc<Statement>> {
        self.prepared.get(name).filter(|_| self.has_unnamed || !name.is_empty())
    }

    /// What `command` runs, if it is an EXECUTE.
    pub fn executed_by(&self, command: &Command) -> Option<&Arc<Statement>> {
        self.prepared.get(&command.executes()?)
    }

    pub fn forget_unnamed(&mut self) {
        self.has_unnamed = false;
    }

    pub fn prepared_names(&self) -> impl Iterator<Item = &Name> {
        self.prepared.names()
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.prepared.bytes()
    }

    pub fn take_catalog_change(&mut self) -> bool {
        std::mem::take(&mut self.state.catalog_changed)
    }

    /// Takes note of a ParameterStatus.
    pub fn set_parameter(&mut self, name: &[u8], value: &[u8]) {
        self.syntax.observe(name, value);
    }

    /// Takes note of the level that the backend has shown. Outside a transaction, that is the default.
    pub fn learn_isolation(&mut self, level: Isolation, in_transaction: bool) {
        match in_transaction {
            true => self.state.transaction.isolation = Some(level),
            false => self.state.transaction.default_isolation = Some(level),
        }
    }

    pub fn assign(&mut self, set: Option<Assignment>) {
        set.into_iter().for_each(|set| self.state.assign(set));
    }

    pub fn ready(&mut self, status: u8) {
        self.state.ready(status);
    }

    /// The backend has completed a statement that we did not find in the text.
    pub fn complete_unseen(&mut self) {
        self.state.take_snapshot(Some(FirstSnapshot::UNCHECKED.uncertain()));
        self.state.doubt();
    }

    pub fn succeed(&mut self, Owed { reply, first_snapshot, set, .. }: Owed) {
        self.state.take_snapshot(first_snapshot);
        self.assign(set);
        match reply {
            Reply::Parse(name, statement) => self.prepare(name, statement),
            Reply::Bind(..) => self.state.transaction.has_bound = true,
            Reply::CloseStatement(name) => self.prepared.remove(&name),
            Reply::Execute { command, .. } => {
                if self.state.may_have_committed(&command) {
                    self.state.doubt();
                }
                self.complete(command);
            }
            Reply::Statement { command, .. } => self.complete(command),
            _ => {}
        }
    }

    /// Takes note of an error in place of `owed`, if anything was owed.
    pub fn fail(&mut self, owed: Option<&Owed>) {
        self.state.just_set = false;
        let Some(owed) = owed else { return };
        self.has_unnamed &= !matches!(owed.reply, Reply::Parse(name, _) if name.is_empty());
        if let Some(command) = owed.command().filter(|_| owed.refusal.is_none()) {
            self.doubt_redefined(command);
        }
        if !self.state.transaction.failed {
            self.state.take_snapshot(owed.first_snapshot.clone().map(FirstSnapshot::uncertain));
            // A procedure may have committed DDL before it failed.
            let is_ddl = owed.command().is_some_and(|command| command.traits.changes_catalog);
            self.state.transaction.changed_catalog |= is_ddl;
        }
    }

    fn complete(&mut self, command: Command) {
        self.state.complete(&command);
        // EXECUTE can also run a COMMIT or DDL, if a Parse has prepared that.
        let counts = |it: &Command| it.ends_transaction() || it.traits.changes_catalog;
        if let Some(body) = self.executed_by(&command).filter(|it| counts(&it.command)).cloned() {
            self.state.complete(&body.command);
        }
        self.doubt_redefined(&command);
        match (command.kind, command.body) {
            (Kind::Prepare { name, .. }, Some(body)) => self.prepare(Name::new(&name), body),
            (Kind::Deallocate { name: Some(name) }, _) => {
                self.prepared.remove(&Name::new(&name));
            }
            (Kind::Deallocate { name: None } | Kind::DiscardAll, _) => {
                self.prepared.retain(|name, _| name.is_empty());
            }
            _ => {}
        }
    }

    fn prepare(&mut self, name: Name, statement: Arc<Statement>) {
        let bytes = statement.bytes();
        self.has_unnamed |= name.is_empty();
        self.prepared.insert(name, statement, bytes);
    }

    /// After code that may have given any name to another query.
    fn doubt_redefined(&mut self, command: &Command) {
        if !command.redefines
            && !self.executed_by(command).is_some_and(|it| it.command.may_rename())
        {
            return;
        }
        for name in Vec::from_iter(self.prepared.names().filter(|it| !it.is_empty()).copied()) {
            match self.prepared.get(&name).and_then(Statement::in_doubt) {
                Some(doubted) => self.prepare(name, doubted),
                None => self.prepared.remove(&name),
            }
        }
    }
}
