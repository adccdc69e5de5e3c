//! What a function's body names. Unlike the guess in [`super::code`], this misses nothing.
//!
//! A body is read only if all its SQL is queries and changes of rows. Nothing else in it can then
//! bring in a table, or change what a name means halfway through.

use super::{Call, Notation, Reads, plpgsql, tree};
use crate::sql::cursor::Cursor;
use crate::sql::lexer::TokenKind;
use crate::sql::wrapper::QUERY_WORDS;
use crate::sql::{Shape, Syntax, Unreadable, statements};

/// A longer body is not read.
const MAX_BODY_BYTES: usize = 256 * 1024;

/// The languages whose bodies can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Sql,
    PlPgSql,
}

impl Reads {
    /// All that the body `text` names. It is [`Unreadable::Code`] if it runs anything but queries,
    /// changes of rows and PL/pgSQL's own statements: dynamic SQL, DDL, SET, `set_config`, CALL, or
    /// a FETCH from a cursor that it has not opened.
    pub fn of_body(text: &str, language: Language) -> Result<Self, Unreadable> {
        if text.len() > MAX_BODY_BYTES {
            return Err(Unreadable::TooComplex);
        } else if depends_on_syntax(text.as_bytes()) {
            return Err(Unreadable::Encoding);
        }
        // Arguments, variables and results are converted to their declared types.
        let mut reads = Self { casts: true, has_other_purpose: true, ..Self::default() };
        match language {
            Language::PlPgSql => {
                let program = plpgsql::read(text)?;
                program.statements.iter().try_for_each(|sql| reads.add_statements(sql))?;
                reads.words.extend(program.declared);
                reads.opens_cursor = program.opens_cursor;
            }
            Language::Sql => {
                reads.add_statements(text)?;
                reads.calls = reads.calls.into_iter().map(on_any_value).collect();
            }
        }
        reads.within_limit()
    }

    fn add_statements(&mut self, sql: &str) -> Result<(), Unreadable> {
        let syntax = Syntax::default();
        for statement in statements(sql.as_bytes(), syntax) {
            let shape = Shape::of(&sql.as_bytes()[statement.range], syntax);
            let tokens = Cursor::new(shape.text()?, 0, syntax);
            let is_query = tokens.peek().is_some_and(|t| t.is_any(&QUERY_WORDS) || t.is_mark(b'('));
            if !is_query || statement.traits.changes_search_path {
                return Err(Unreadable::Code);
            }
            self.add_query(&tree::build(tokens)?)?;
        }
        Ok(())
    }
}

/// In an SQL function, `a.f` can mean `f(a)` for an argument of any type.
fn on_any_value(call: Call) -> Call {
    match call.notation {
        Notation::Column => Call { notation: Notation::Field, ..call },
        _ => call,
    }
}

/// A body is lexed under its caller's `standard_conforming_strings`. Without that setting, this one
/// has other tokens, and they do not end in a syntax error for certain.
fn depends_on_syntax(text: &[u8]) -> bool {
    let tokens =
        |standard_strings| Cursor::new(text, 0, Syntax { standard_strings, ..Syntax::default() });
    text.contains(&b'\\')
        && tokens(true).ne(tokens(false))
        && tokens(false).all(|token| token.kind != TokenKind::Unterminated)
}
