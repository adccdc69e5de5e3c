//! Statements that this thread has read before, for any client.
//!
//! Applications send the same few again and again. Finding one here costs a fraction of reading it,
//! and leaves the client nothing of its own to allocate and free.
//!
//! Messages share a wait if their statements have one address. So nothing is looked for here while the
//! register is above 0. A statement from here that waits later is like a named one that is bound again.

use std::cell::RefCell;
use std::sync::Arc;

use quick_cache::unsync::Cache;

use super::prepare::{Outgoing, prepare};
use super::statement::{SqlText, Statement};
use crate::pg::Diagnostic;
use crate::proxy::wire::Parse;
use crate::sql::{Effects, Shape, Syntax};

/// A thread remembers this many of each kind, and none with a longer text.
const MAX_STATEMENTS: usize = 128;
const MAX_TEXT_BYTES: usize = 4096;

/// How a text was read: its syntax, and whether its definition was kept.
type Reading = (Syntax, bool);

/// By the body of the message.
type Parsed = Cache<Box<[u8]>, (Reading, Arc<Statement>)>;

thread_local! {
    static SELECTS: RefCell<Cache<Shape, Arc<Statement>>> = Cache::new(MAX_STATEMENTS).into();
    static PARSED: RefCell<Parsed> = Cache::new(MAX_STATEMENTS).into();
}

/// The statement of a Query that is one SELECT, and whose text shows no effects. It stands for all
/// that differ from it in their literals.
pub fn select(sql: SqlText) -> Option<Arc<Statement>> {
    if sql.is_doubtful || sql.text.len() > MAX_TEXT_BYTES {
        return None;
    }
    let shape = Shape::of_plain_select(sql.text, sql.syntax)?;
    SELECTS.with_borrow_mut(|selects| {
        if let Some(statement) = selects.get(&shape) {
            return Some(Arc::clone(statement));
        }
        let mut statements = sql.statements();
        let only = statements.next().filter(|_| statements.next().is_none())?;
        (Effects::of(&only, sql.text, sql.syntax) == Effects::default()).then_some(())?;
        let statement = Arc::new(Statement::of(&only, sql));
        selects.insert(shape, Arc::clone(&statement));
        Some(statement)
    })
}

/// The statement of a Parse with this `body`. That of a PREPARE is not shared, since its
/// body outlasts the message.
pub fn parsed(body: &[u8], parse: Parse, sql: SqlText) -> Result<Outgoing, Diagnostic> {
    let reading = (sql.syntax, sql.keeps_definitions);
    if sql.is_doubtful || body.len() > MAX_TEXT_BYTES {
        return prepare(parse, sql);
    }
    PARSED.with_borrow_mut(|parsed| {
        if let Some((_, statement)) = parsed.get(body).filter(|(it, _)| *it == reading) {
            return Ok((Arc::clone(statement), None));
        }
        let (statement, rewritten) = prepare(parse, sql)?;
        if rewritten.is_none()
            && statement.hints.waitfordata.is_none()
            && statement.command.body.is_none()
        {
            parsed.insert(body.into(), (reading, Arc::clone(&statement)));
        }
        Ok((statement, rewritten))
    })
}
