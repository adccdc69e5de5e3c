//! What one message needs of a pooled connection, and what it may leave there.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::activity::Activity;
use crate::proxy::session::client::Client;
use crate::proxy::session::named::Name;
use crate::proxy::session::statement::{SqlText, Statement};
use crate::sql::{self, Doubt, Effects, Kind};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A Bind or a Describe names it.
    Statement,
    /// SQL may run it.
    Execution,
    /// Only that its name is taken matters.
    Name,
}

#[derive(Default)]
pub struct Demand {
    /// The prepared statement that the message is about.
    subject: Option<(Name, Need)>,
    /// Those that its SQL refers to.
    named: BTreeSet<(Name, Need)>,
    activity: Activity,
}

impl Demand {
    pub fn of_query(sql: SqlText, statements: &[sql::Statement], client: &Client) -> Self {
        let mut demand = Self::default();
        let executes = statements.iter().any(|it| matches!(it.kind, Kind::Execute { .. }));
        for found in statements {
            let (statement, text) = (Statement::of(found, sql), &sql.text[found.range.clone()]);
            let effects = Effects::of(found, sql.text, sql.syntax);
            demand.activity.prologue.add(&statement.command, text, sql.syntax);
            demand.name(&statement, &effects, text, client);
            if executes && let Some(body) = &statement.command.body {
                demand.bind(body, |_| None);
            }
            demand.run(&Arc::new(statement), &effects, |_| None);
        }
        demand
    }

    /// For a Query that is one SELECT, and whose text shows no effects.
    pub fn of_select(statement: &Arc<Statement>) -> Self {
        let mut demand = Self::default();
        demand.activity.add(statement);
        demand.end_prologue();
        demand
    }

    /// For a Parse, a Describe or a Bind of the statement called `name`.
    pub fn of_statement(name: Name, need: Need, statement: &Statement, client: &Client) -> Self {
        let subject = (need == Need::Statement || !name.is_empty()).then_some((name, need));
        let mut demand = Self { subject, ..Self::default() };
        if statement.command.traits.takes_snapshot {
            demand.activity.prologue.end();
        }
        if let Some(definition) = &statement.definition {
            demand.name(statement, &definition.effects, &definition.text, client);
        }
        demand
    }

    /// For an Execute. What the statement does was noted at its Bind, but an EXECUTE looks up its name
    /// when it first runs.
    pub fn of_execution(statement: Option<&Statement>, is_first: bool, client: &Client) -> Self {
        let mut demand = Self::default();
        let prologue = &mut demand.activity.prologue;
        match statement.and_then(|it| Some((&it.command, it.definition.as_ref()?))) {
            Some((command, definition)) => prologue.add(command, &definition.text, client.syntax()),
            None => prologue.end(),
        }
        if let Some(name) = statement.filter(|_| is_first).and_then(|it| it.command.executes()) {
            demand.named.insert((name, Need::Execution));
        }
        demand
    }

    /// Takes note that a prepared statement runs, with the parameters that `value` gives by number.
    pub fn bind<'a>(
        &mut self,
        statement: &Arc<Statement>,
        value: impl Fn(u16) -> Option<&'a [u8]>,
    ) {
        match &statement.definition {
            Some(definition) => self.run(statement, &definition.effects, value),
            None => self.run(statement, &Effects::default(), value),
        }
    }

    /// The client's prepared statements that the connection must have. A subject's come before it.
    pub fn needs(&self) -> impl Iterator<Item = &(Name, Need)> {
        self.named.iter().chain(&self.subject)
    }

    /// Whether its SQL may run a prepared statement.
    pub fn executes(&self) -> bool {
        self.named.iter().any(|(_, need)| *need == Need::Execution)
    }

    /// Adds what those statements need in turn.
    pub fn follow_executions(&mut self, client: &Client) {
        let may_rename = |(name, need): &(Name, Need)| {
            *need == Need::Execution
                && client.prepared(name).is_some_and(|it| it.command.may_rename())
        };
        if self.named.iter().any(may_rename) {
            self.need_all(client);
            self.activity.effects.suspect(Doubt::Lasting);
        }
    }

    /// It makes something that would not outlast a rollback.
    pub fn end_prologue(&mut self) {
        self.activity.prologue.end();
    }

    /// Adds what it may leave to `activity`, with the prepared statements that its SQL runs.
    pub fn hand_in(&mut self, activity: &mut Activity, client: &Client) {
        while let Some((name, need)) = self.named.pop_first() {
            if let Some(body) = client.prepared(&name).filter(|_| need == Need::Execution) {
                self.bind(body, |_| None);
            }
        }
        activity.take_in(&mut self.activity);
    }

    fn run<'a>(
        &mut self,
        statement: &Arc<Statement>,
        effects: &Effects,
        value: impl Fn(u16) -> Option<&'a [u8]>,
    ) {
        self.activity.add(statement);
        self.activity.effects.merge(effects);
        self.activity.effects.name_parameters(value);
    }

    /// Adds the prepared statements that `statement` refers to.
    fn name(&mut self, statement: &Statement, effects: &Effects, text: &[u8], client: &Client) {
        let mut need = |name: Name, need| _ = self.named.insert((name, need));
        match &statement.command.kind {
            Kind::Execute { name: Some(name) } => need(Name::new(name), Need::Execution),
            Kind::Prepare { name, .. } | Kind::Deallocate { name: Some(name) } => {
                need(Name::new(name), Need::Name);
            }
            Kind::Execute { name: None } => self.activity.effects.suspect(Doubt::UnseenProgram),
            _ if effects.uses_prepared => {
                let is_named =
                    |name: &&Name| sql::mentions(text, &name.as_bytes().to_ascii_lowercase());
                names_of(client).filter(is_named).for_each(|name| need(*name, Need::Execution));
            }
            _ => {}
        }
        let lists = effects.uses_prepared && sql::mentions(text, b"pg_prepared_statement");
        if lists || statement.command.redefines {
            self.need_all(client);
        }
    }

    /// For SQL that may list any of them, or after which only the backend knows what their names mean.
    fn need_all(&mut self, client: &Client) {
        self.named.extend(names_of(client).map(|name| (*name, Need::Statement)));
    }
}

fn names_of(client: &Client) -> impl Iterator<Item = &Name> {
    client.prepared_names().filter(|name| !name.is_empty())
}
