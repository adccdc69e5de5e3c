//! The replies that the backend still owes, oldest first.

use std::collections::VecDeque;
use std::sync::Arc;

use super::definition;
use super::named::Name;
use super::state::FirstSnapshot;
use super::statement::{Assignment, Command, Portal, Statement};
use crate::pg::Diagnostic;
use crate::proxy::prefetch::prefetch;
use crate::proxy::spares::Spares;
use crate::sql::{Kind, Transaction};

/// A client that is this many replies ahead of the backend is not read from.
const MAX_REPLIES: usize = 4096;
/// The queue's usual size.
const FEW_REPLIES: usize = 8;

thread_local! {
    static SPARES: Spares<VecDeque<Owed>> = const { Spares::new() };
}

/// One reply, and what becomes true with it.
pub struct Owed {
    pub reply: Reply,
    pub first_snapshot: Option<FirstSnapshot>,
    /// A SET that came in one Parse with the statement. It counts even if we refuse that.
    pub set: Option<Assignment>,
    /// Our error, to take the place of the stand-in's.
    pub refusal: Option<Box<Diagnostic>>,
}

pub enum Reply {
    Parse(Name, Arc<Statement>),
    Bind(Name, Arc<Portal>),
    /// The error of the stand-in for a message that we refuse.
    Refusal,
    /// With the statement, if the backend describes a stand-in for it.
    Describe(Option<Arc<Statement>>),
    /// To our own Describe after a Parse, if the session keeps definitions.
    Signature(Arc<definition::Definition>),
    /// To our own Parse or Close, which makes the unnamed statement what a read has left it elsewhere.
    Unnamed,
    /// To our own Close of the unnamed portal, for the same reason.
    Portal,
    /// The error that aborts the transaction here, after a read of it has failed elsewhere.
    Abort,
    CloseStatement(Name),
    ClosePortal(Name),
    /// Without a portal, it is of a cursor.
    Execute {
        command: Command,
        portal: Option<Arc<Portal>>,
    },
    /// One statement of a Query. A quiet one's CommandComplete is not passed on.
    Statement {
        command: Command,
        quiet: bool,
    },
    /// The ReadyForQuery that ends a Query or a FunctionCall.
    End {
        is_query: bool,
    },
    /// The ReadyForQuery that answers a Sync.
    Sync,
}

impl From<Reply> for Owed {
    fn from(reply: Reply) -> Self {
        Self { reply, first_snapshot: None, set: None, refusal: None }
    }
}

impl Owed {
    pub fn command(&self) -> Option<&Command> {
        match &self.reply {
            Reply::Execute { command, .. } | Reply::Statement { command, .. } => Some(command),
            _ => None,
        }
    }

    fn decides_waits(&self) -> bool {
        self.set.is_some() || self.command().is_some_and(Command::decides_waits)
    }

    /// The memory of the statement that it defines, or keeps in a portal.
    fn defined_bytes(&self) -> usize {
        match &self.reply {
            Reply::Parse(_, statement) => statement.bytes(),
            Reply::Bind(name, portal) if !name.is_empty() => portal.statement.bytes(),
            _ => self.command().map_or(0, Command::prepared_bytes),
        }
    }

    pub fn is_completed_by(&self, tag: u8) -> bool {
        match self.reply {
            Reply::Parse(..) => tag == b'1',
            Reply::Bind(..) => tag == b'2',
            Reply::CloseStatement(_) | Reply::ClosePortal(_) | Reply::Portal => tag == b'3',
            Reply::Describe(_) | Reply::Signature(_) => matches!(tag, b'T' | b'n'),
            Reply::Execute { .. } => matches!(tag, b'C' | b'I' | b's'),
            Reply::Statement { .. } => matches!(tag, b'C' | b'V'),
            Reply::Unnamed => matches!(tag, b'1' | b'3'),
            Reply::End { .. } | Reply::Sync | Reply::Abort | Reply::Refusal => false,
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.reply, Reply::End { .. } | Reply::Sync)
    }
}

#[derive(Default)]
pub struct Queue {
    replies: VecDeque<Owed>,
    deciding: usize,
    parses: usize,
    defined_bytes: usize,
}

/// What a name will stand for when the next message reaches the backend.
pub enum Definition<'a, T> {
    /// What it stands for now.
    Unchanged,
    /// This, or else that message is skipped.
    Pending(&'a Arc<T>),
    /// That depends on replies that have yet to come.
    Undecided,
}

impl Queue {
    pub fn push(&mut self, owed: Owed) {
        self.deciding += usize::from(owed.decides_waits());
        self.parses += usize::from(matches!(owed.reply, Reply::Parse(..)));
        self.defined_bytes += owed.defined_bytes();
        if self.replies.capacity() == 0 {
            let spare = SPARES.with(Spares::take);
            self.replies = spare.unwrap_or_else(|| VecDeque::with_capacity(FEW_REPLIES));
        }
        self.replies.push_back(owed);
    }

    pub fn pop_if(&mut self, test: impl FnOnce(&Owed) -> bool) -> Option<Owed> {
        self.replies.front().filter(|owed| test(owed))?;
        let owed = self.replies.pop_front()?;
        self.deciding -= usize::from(owed.decides_waits());
        self.parses -= usize::from(matches!(owed.reply, Reply::Parse(..)));
        self.defined_bytes -= owed.defined_bytes();
        if self.replies.is_empty() {
            self.release();
        }
        Some(owed)
    }

    fn release(&mut self) {
        let mut replies = std::mem::take(&mut self.replies);
        if replies.capacity() == FEW_REPLIES {
            // It then fills from its first place again.
            replies.clear();
            SPARES.with(|spares| spares.give_back(replies));
        }
    }

    pub fn prefetch(&self) {
        prefetch(self.replies.as_slices().0);
    }

    pub fn front(&self) -> Option<&Owed> {
        self.replies.front()
    }

    pub fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.replies.len() >= MAX_REPLIES
    }

    /// Whether the register or a prepared statement's name depends on a reply.
    pub fn decides_waits(&self) -> bool {
        self.deciding > 0
    }

    pub fn commits(&self) -> bool {
        let is_commit =
            |it: &Command| matches!(it.kind, Kind::Transaction(Transaction::Commit { .. }));
        self.replies.iter().filter_map(Owed::command).any(is_commit)
    }

    pub fn copies_in(&self) -> usize {
        self.replies.iter().filter_map(Owed::command).filter(|c| c.traits.copies_in).count()
    }

    pub fn has_parses(&self) -> bool {
        self.parses > 0
    }

    pub fn definition(&self, name: &Name) -> Definition<'_, Statement> {
        if !self.has_parses() {
            return Definition::Unchanged;
        }
        let may_rename =
            |owed: &Owed| !name.is_empty() && owed.command().is_some_and(Command::may_rename);
        self.latest(may_rename, |reply| match reply {
            Reply::Parse(parsed, statement) if parsed == name => Some(statement),
            _ => None,
        })
    }

    pub fn portal(&self, name: &Name) -> Definition<'_, Portal> {
        self.latest(
            |_| false,
            |reply| match reply {
                Reply::Bind(bound, portal) if bound == name => Some(portal),
                _ => None,
            },
        )
    }

    /// What the latest reply `defines`. That is undecided if one after it ends the pipeline or `may_undo` it.
    fn latest<T>(
        &self,
        may_undo: impl Fn(&Owed) -> bool,
        defines: impl Fn(&Reply) -> Option<&Arc<T>>,
    ) -> Definition<'_, T> {
        let mut is_undecided = false;
        for owed in self.replies.iter().rev() {
            match defines(&owed.reply) {
                Some(_) if is_undecided => return Definition::Undecided,
                Some(defined) => return Definition::Pending(defined),
                None => is_undecided |= owed.is_ready() || may_undo(owed),
            }
        }
        Definition::Unchanged
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.replies.capacity() * size_of::<Owed>() + self.defined_bytes
    }
}
