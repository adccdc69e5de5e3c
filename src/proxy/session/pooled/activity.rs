//! What a client has run since its connection was last known to be clean.

use std::sync::Arc;

use crate::proxy::session::stand_in;
use crate::proxy::session::statement::{Command, Reads, Statement};
use crate::sql::{Cursor, Doubt, Effects, Kind, Syntax, Transaction};

/// Past either limit, further statements are not looked into, and count as doing anything.
const MAX_STATEMENTS: usize = 256;
const MAX_STATEMENT_BYTES: usize = 1 << 20;
const MAX_PROLOGUE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Activity {
    /// As far as they are known yet.
    pub effects: Effects,
    /// Those whose functions the catalog has yet to be asked about.
    pub statements: Vec<Arc<Statement>>,
    statement_bytes: usize,
    /// Whether a Close may have ended a WITH HOLD cursor.
    pub closes_portal: bool,
    pub prologue: Prologue,
}

impl Activity {
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty() && self.effects == Effects::default() && !self.closes_portal
    }

    pub fn add(&mut self, statement: &Arc<Statement>) {
        if statement.command.redefines {
            self.effects.suspect(Doubt::Lasting);
        }
        let is_known = |other: &Arc<Statement>| match (&statement.reads, &other.reads) {
            _ if Arc::ptr_eq(statement, other) => true,
            (Reads::Shape(one), Reads::Shape(other)) => statement.code.is_none() && one == other,
            _ => false,
        };
        if matches!(statement.reads, Reads::Nothing) || self.statements.iter().any(is_known) {
            return;
        }
        if self.statements.len() == MAX_STATEMENTS || self.statement_bytes > MAX_STATEMENT_BYTES {
            return self.effects.suspect(Doubt::UnseenProgram);
        }
        self.statement_bytes += statement.bytes();
        self.statements.push(Arc::clone(statement));
    }

    pub fn take_in(&mut self, later: &mut Self) {
        self.effects.merge(&later.effects);
        if self.statements.is_empty() {
            std::mem::swap(&mut self.statements, &mut later.statements);
            self.statement_bytes = later.statement_bytes;
        } else {
            later.statements.iter().for_each(|statement| self.add(statement));
        }
        self.prologue.append(&later.prologue);
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.statement_bytes + self.effects.size() + self.prologue.text.capacity()
    }
}

/// The start of a transaction that has neither read nor written, and so can be begun again elsewhere.
#[derive(Default)]
pub struct Prologue {
    text: Vec<u8>,
    begins: bool,
    is_over: bool,
}

impl Prologue {
    pub fn add(&mut self, Command { kind, traits, .. }: &Command, text: &[u8], syntax: Syntax) {
        use Transaction::{Begin, Release, Savepoint, SetIsolation};
        let first_is = |word| Cursor::new(text, 0, syntax).eat(word);
        let is_repeatable = match kind {
            Kind::SetRegister { .. } | Kind::ShowRegister(_) | Kind::ValuesRegister(_) => return,
            Kind::Deallocate { .. } => return,
            Kind::Utility if traits.is_show => return,
            Kind::Transaction(Begin { .. } | Savepoint(_) | Release(_) | SetIsolation(_)) => true,
            Kind::Utility => first_is("set") && !traits.changes_syntax,
            _ => false,
        };
        if !is_repeatable || traits.takes_snapshot || text.len() > MAX_PROLOGUE_BYTES {
            return self.end();
        }
        let begins = matches!(kind, Kind::Transaction(Begin { .. }));
        // The text may end in a comment.
        self.append(&Self { text: [text, b"\n;"].concat(), begins, is_over: false });
    }

    pub fn end(&mut self) {
        *self = Self { is_over: true, ..Self::default() };
    }

    /// The SQL that begins the transaction again, and aborts it if it `has_failed`.
    pub fn sql(&self, has_failed: bool) -> Option<Vec<u8>> {
        let ending = if has_failed { stand_in::REFUSAL } else { "" };
        self.is_repeatable().then(|| [&self.text, ending.as_bytes()].concat())
    }

    pub fn is_repeatable(&self) -> bool {
        self.begins && !self.is_over
    }

    fn append(&mut self, later: &Self) {
        if self.is_over || later.is_over || self.text.len() + later.text.len() > MAX_PROLOGUE_BYTES
        {
            return self.end();
        }
        self.begins |= self.text.is_empty() && later.begins;
        self.text.extend_from_slice(&later.text);
    }
}
