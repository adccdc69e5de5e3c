//! Finds the statements of a text. This runs on every Query and Parse, in one pass and without
//! allocating.

use super::classify::{Survey, classify};
use super::cursor::Cursor;
use super::lexer::{Lexer, Token, TokenKind};
use super::{Statement, Syntax};

/// The statements of `text`, in order. Empty ones are left out.
pub fn statements(text: &[u8], syntax: Syntax) -> Statements<'_> {
    Statements { text, syntax, tokens: Lexer::new(text, syntax) }
}

#[derive(Clone)]
pub struct Statements<'a> {
    text: &'a [u8],
    syntax: Syntax,
    tokens: Lexer<'a>,
}

impl Iterator for Statements<'_> {
    type Item = Statement;

    fn next(&mut self) -> Option<Statement> {
        let (start, mut previous) = self.first_token()?;
        let first = previous;
        let mut survey = Survey::starting_with(&first);
        let mut depth = usize::from(first.is_mark(b'('));
        let mut body = RoutineBody::Outside;
        let head = || Cursor::new(self.text, first.start, self.syntax);
        let has_body = first.is("create") && defines_routine(head());
        for token in &mut self.tokens {
            match token.kind {
                TokenKind::Comment => continue,
                // The actions of a rule are in parentheses.
                TokenKind::Mark(b';') if depth == 0 && body == RoutineBody::Outside => break,
                TokenKind::Mark(b'(') => depth += 1,
                TokenKind::Mark(b')') => depth = depth.saturating_sub(1),
                TokenKind::Word | TokenKind::QuotedName => survey.note(&previous, &token, depth),
                _ => {}
            }
            body = match body {
                RoutineBody::Outside
                    if has_body && depth == 0 && token.is("atomic") && previous.is("begin") =>
                {
                    RoutineBody::BetweenStatements
                }
                RoutineBody::Outside => RoutineBody::Outside,
                // Anywhere else, END closes a CASE or is a column's name.
                RoutineBody::BetweenStatements if token.is("end") => RoutineBody::Outside,
                _ if token.is_mark(b';') => RoutineBody::BetweenStatements,
                _ => RoutineBody::InStatement,
            };
            previous = token;
        }
        Some(classify(&self.text[..previous.end()], start, first.start, survey, self.syntax))
    }
}

impl<'a> Statements<'a> {
    /// The next statement's first token, and where the comments before it start.
    fn first_token(&mut self) -> Option<(usize, Token<'a>)> {
        let mut start = None;
        loop {
            let token = self.tokens.next()?;
            match token.kind {
                TokenKind::Mark(b';') => start = None,
                TokenKind::Comment => start = start.or(Some(token.start)),
                _ => return Some((start.unwrap_or(token.start), token)),
            }
        }
    }
}

/// Where we are with respect to `BEGIN ATOMIC … END`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RoutineBody {
    Outside,
    BetweenStatements,
    InStatement,
}

fn defines_routine(mut head: Cursor) -> bool {
    head.eat("create");
    head.eat_all(&["or", "replace"]);
    head.eat_any(&["function", "procedure"])
}
