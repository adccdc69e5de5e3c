//! What a session remembers of statements.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_postgres::error::SqlState;

use super::definition::{Definition, Origin};
use super::named::{Name, Named};
use super::stand_in;
use crate::catalog::TraceStart;
use crate::pg::Diagnostic;
use crate::sql::{
    self, Code, Effects, Kind, RegisterValue, Registers, Shape, Staleness, Syntax, Traits,
    Transaction,
};

/// The protocol's Parse and SQL's PREPARE share one set of names.
pub type Prepared = Named<Arc<Statement>>;

/// What running a statement does to the session.
#[derive(Clone, Debug)]
pub struct Command {
    pub kind: Kind,
    pub traits: Traits,
    /// The statement that a PREPARE defines.
    pub body: Option<Arc<Statement>>,
    /// It is a DO block that may give a prepared statement's name to another query.
    pub redefines: bool,
}

impl Command {
    pub fn of(found: &sql::Statement, sql: SqlText) -> Self {
        let body = match &found.kind {
            Kind::Prepare { body, .. } => {
                let whole = &sql.text[found.range.clone()];
                let origin = Origin::Prepare(body.start - found.range.start);
                let sql = SqlText { text: &sql.text[body.clone()], ..sql };
                // Only a query is valid here, which also keeps PREPAREs from nesting.
                let query = sql.statements().next().filter(|found| found.kind == Kind::Data);
                let body = query.map_or_else(Statement::unknown, |q| Statement::of(&q, sql));
                let definition = sql.define(sql.statements(), whole, || origin);
                Some(Arc::new(Statement { definition, ..body }))
            }
            _ => None,
        };
        let (traits, text) = (found.traits, &sql.text[found.range.clone()]);
        let is_code = traits.changes_catalog && traits.changes_any_setting;
        let redefines = is_code && sql::mentions(text, b"deallocate");
        Self { kind: found.kind.clone(), traits, body, redefines }
    }

    pub fn plain(kind: Kind, takes_snapshot: bool) -> Self {
        let traits = Traits { takes_snapshot, ..Traits::default() };
        Self { kind, traits, body: None, redefines: false }
    }

    /// Whether later decisions must wait for its outcome even while the register is 0.
    pub fn decides_waits(&self) -> bool {
        matches!(
            self.kind,
            Kind::SetRegister { .. } | Kind::ResetAll | Kind::DiscardAll | Kind::Prepare { .. }
        ) || self.redefines
            || self.shows_route()
    }

    pub fn shows_route(&self) -> bool {
        matches!(self.kind, Kind::ShowRegister(setting) if !setting.is_register())
    }

    /// The memory of the statement that running it leaves prepared, if it does.
    pub fn prepared_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, |body| body.bytes())
    }

    pub fn calls_set_config(&self) -> bool {
        self.kind == Kind::Data && self.traits.changes_any_setting && !self.traits.changes_catalog
    }

    /// The prepared statement that it runs, if it is an EXECUTE.
    pub fn executes(&self) -> Option<Name> {
        let Kind::Execute { name } = &self.kind else { return None };
        name.as_deref().map(Name::new)
    }

    /// Whether it may change what the name of a prepared statement stands for, if EXECUTE runs it.
    /// Only a Parse can prepare such a statement.
    pub fn may_rename(&self) -> bool {
        use Kind::{Deallocate, DiscardAll, Execute, Prepare};
        matches!(self.kind, Prepare { .. } | Deallocate { .. } | DiscardAll | Execute { .. })
            || self.redefines
    }

    pub fn ends_transaction(&self) -> bool {
        use Transaction::{Commit, Prepare, Rollback};
        matches!(self.kind, Kind::Transaction(Commit { .. } | Rollback { .. } | Prepare))
    }
}

/// A statement, as far as a wait for it is concerned.
#[derive(Debug)]
pub struct Statement {
    pub command: Command,
    pub reads: Reads,
    /// Its text, if `reads` leaves out some of the names in it.
    pub code: Option<Code>,
    pub hints: Registers,
    /// A SET of the register that came before it in the same Parse.
    pub leading_set: Option<Assignment>,
    /// The parameters' types, if the register is involved.
    pub parameter_types: Vec<u32>,
    /// If it is prepared, and the session keeps definitions.
    pub definition: Option<Arc<Definition>>,
}

/// A statement that has been bound.
pub struct Portal {
    pub statement: Arc<Statement>,
    /// The value bound for a statement that sets the register.
    pub assignment: Option<Assignment>,
    pub binary: bool,
    /// The position of its Bind, if the register was 0 then.
    pub unchecked_at: Option<u64>,
    /// Whether an Execute of it has succeeded. Later ones only fetch rows.
    pub has_run: AtomicBool,
}

/// How to learn which tables a statement reads.
#[derive(Debug)]
pub enum Reads {
    Nothing,
    Shape(Shape),
    /// A FunctionCall, by OID.
    Function(u32),
    /// The text may have been read under the wrong syntax.
    Doubtful,
    /// We never saw it prepared.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    pub local: bool,
    pub value: RegisterValue,
}

impl Assignment {
    pub fn of(kind: &Kind) -> Option<Self> {
        match *kind {
            Kind::SetRegister { local, value: Ok(value) } => Some(Self { local, value }),
            _ => None,
        }
    }

    pub fn is_of_period(self) -> bool {
        !matches!(self.value, RegisterValue::MaxStaleness(_) | RegisterValue::Acceleration(_))
    }
}

impl Statement {
    pub fn of(found: &sql::Statement, sql: SqlText) -> Self {
        let text = &sql.text[found.range.clone()];
        let reads = match found.kind {
            Kind::Data | Kind::Execute { .. } if sql.is_doubtful => Reads::Doubtful,
            Kind::Data | Kind::Execute { .. } => Reads::Shape(Shape::of(text, sql.syntax)),
            _ => Reads::Nothing,
        };
        let code = match &reads {
            Reads::Shape(shape) if shape.hides_names() => Code::keep(text, sql.syntax.encoding),
            Reads::Doubtful if text.is_ascii() => Code::keep(text, sql.syntax.encoding),
            _ => None,
        };
        let hints = found.hints.as_ref().copied().unwrap_or_default();
        Self { code, hints, ..Self::new(Command::of(found, sql), reads) }
    }

    pub fn new(command: Command, reads: Reads) -> Self {
        Self {
            command,
            reads,
            code: None,
            hints: Registers::default(),
            leading_set: None,
            parameter_types: Vec::new(),
            definition: None,
        }
    }

    pub fn unknown() -> Self {
        Self::new(Command::plain(Kind::Data, true), Reads::Unknown)
    }

    /// What stands for it once its name may have been given to any query: it then waits for all
    /// tables, and may still do what it did. `None` if [`Self::unknown`] says all of that.
    pub fn in_doubt(self: &Arc<Self>) -> Option<Arc<Self>> {
        let Command { kind, traits, body, .. } = &self.command;
        // A ROLLBACK, or a reset of the register, has to work while a table lags.
        if matches!(kind, Kind::Transaction(_)) || is_about_register(kind) {
            return Some(Arc::clone(self));
        }
        let hints = Registers {
            waitfordata: self.hints.waitfordata.filter(|it| !it.is_zero()),
            // Its own may have been stricter than the register's.
            max_staleness: self.hints.max_staleness.map(|_| Staleness::default()),
            acceleration: None,
        };
        let leading_set = self.leading_set;
        let is_plain = *kind == Kind::Data
            && !(traits.changes_catalog || traits.changes_any_setting || traits.copies_in);
        if is_plain && hints == Registers::default() && leading_set.is_none() {
            return None;
        }
        let traits = Traits {
            takes_snapshot: true,
            returns_rows: false,
            is_query: false,
            is_show: false,
            is_health_check: false,
            ..*traits
        };
        let body = body.as_ref().map(|_| Arc::new(Self::unknown()));
        let unknown = Self::new(Command { traits, body, ..self.command.clone() }, Reads::Unknown);
        let parameter_types = self.parameter_types.clone();
        Some(Arc::new(Self { hints, leading_set, parameter_types, ..unknown }))
    }

    /// Its comments' values. An EXECUTE adds those of the `body` that it runs.
    pub fn hints_with(&self, body: Option<&Arc<Self>>) -> Registers {
        body.map_or(self.hints, |body| self.hints.or(body.hints))
    }

    /// The error of an EXECUTE of it, if the backend has something else under its name.
    pub fn refusal_of_execute(&self) -> Option<Diagnostic> {
        (is_about_register(&self.command.kind) || self.leading_set.is_some()).then(|| {
            let message = "EXECUTE cannot run a statement that sets, resets or shows a register";
            Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .with_hint("Send its text, or run it through the driver that prepared it.")
        })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let shape = self.shape().map_or(0, Shape::capacity);
        let code = self.code.as_ref().map_or(0, |code| code.text.len());
        let types = size_of_val(&*self.parameter_types);
        let definition = self.definition.as_ref().map_or(0, |it| it.bytes());
        size_of::<Self>() + shape + code + types + definition + self.command.prepared_bytes()
    }

    /// About the most that one takes whose text has `length` bytes. A shape spaces its tokens out.
    pub fn bytes_for(length: usize) -> usize {
        size_of::<Self>() + (3 * length).min(2 * Shape::MAX_BYTES + Code::MAX_BYTES)
    }

    /// Where to look for what it may reach. `None` if its text is not at hand.
    pub fn trace_start(&self) -> Option<TraceStart<'_>> {
        match (&self.code, &self.reads) {
            (Some(code), _) => Some(TraceStart::Code(code)),
            (None, Reads::Shape(shape)) if !shape.hides_names() => Some(TraceStart::Shape(shape)),
            (None, Reads::Function(oid)) => Some(TraceStart::Function(*oid)),
            _ => None,
        }
    }

    pub fn shape(&self) -> Option<&Shape> {
        if let Reads::Shape(shape) = &self.reads { Some(shape) } else { None }
    }

    pub fn has_stand_in(&self) -> bool {
        stand_in::of(&self.command.kind).is_some()
    }

    /// Whether running it is sure to take the snapshot. One in doubt may still be the SET that it was.
    pub fn surely_takes_snapshot(&self) -> bool {
        self.command.kind == Kind::Data || !matches!(self.reads, Reads::Unknown)
    }

    /// Whether Parse, Describe or Bind is sure to take the snapshot, rather than Execute.
    pub fn takes_snapshot_early(&self) -> bool {
        self.command.kind == Kind::Data && self.command.traits.returns_rows
    }
}

/// Whether it sets, resets or shows one. A reset may bring back an initial value above 0.
pub fn is_about_register(kind: &Kind) -> bool {
    stand_in::of(kind).is_some() || matches!(kind, Kind::ResetAll | Kind::DiscardAll)
}

/// The text of a Query or a Parse, and how to read it.
#[derive(Clone, Copy)]
pub struct SqlText<'a> {
    pub text: &'a [u8],
    pub syntax: Syntax,
    pub is_doubtful: bool,
    /// Whether a statement may have to be prepared again, on another connection.
    pub keeps_definitions: bool,
}

impl SqlText<'_> {
    pub fn statements(&self) -> impl Iterator<Item = sql::Statement> {
        sql::statements(self.text, self.syntax)
    }

    /// The definition of this text, which has the statements `found` and which the backend gets as `sent`.
    pub fn define(
        &self,
        found: impl IntoIterator<Item = impl Borrow<sql::Statement>>,
        sent: &[u8],
        origin: impl FnOnce() -> Origin,
    ) -> Option<Arc<Definition>> {
        self.keeps_definitions.then(|| {
            let mut effects = Effects::default();
            for found in found.into_iter().take(2) {
                effects.merge(&Effects::of(found.borrow(), self.text, self.syntax));
            }
            Arc::new(Definition::new(sent, origin(), self.syntax, effects))
        })
    }

    /// The text with some ranges replaced. Padding keeps errors' positions true.
    pub fn rewrite<'r>(&self, edits: impl IntoIterator<Item = (Range<usize>, &'r str)>) -> Vec<u8> {
        let (mut out, mut copied) = (Vec::with_capacity(self.text.len()), 0);
        for (range, replacement) in edits {
            out.extend_from_slice(&self.text[copied..range.start]);
            out.extend_from_slice(replacement.as_bytes());
            out.resize(out.len() + range.len().saturating_sub(replacement.len()), b' ');
            copied = range.end;
        }
        out.extend_from_slice(&self.text[copied..]);
        out
    }
}
