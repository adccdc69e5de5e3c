//! Takes the SQL out of a PL/pgSQL body.
//!
//! PL/pgSQL does not parse SQL either. Its `pl_gram.y` reads up to a token that ends the expression
//! or the statement, such as THEN or a semicolon, and hands that text to the server. This cuts at the
//! same tokens. An expression is a SELECT without its first word, and may even have a FROM list.
//!
//! Any statement may run, so how the blocks nest does not matter, and nothing here recurses.

use std::collections::BTreeSet;

use super::tree::{is_name, name};
use crate::sql::cursor::Cursor;
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::{Syntax, Unreadable};

const DIRECTIONS: [&str; 9] =
    ["next", "prior", "first", "last", "absolute", "relative", "all", "forward", "backward"];

type Tokens<'a> = &'a [Token<'a>];

/// What a body hands to the server.
#[derive(Default)]
pub struct Program {
    pub statements: Vec<String>,
    /// The names in its declarations, among which are those of the variables' types.
    pub declared: BTreeSet<String>,
    pub opens_cursor: bool,
}

pub fn read(text: &str) -> Result<Program, Unreadable> {
    let tokens = Vec::from_iter(Cursor::new(text.as_bytes(), 0, Syntax::default()));
    let mut reader =
        Reader { text, rest: &tokens, program: Program::default(), cursors: BTreeSet::new() };
    while !reader.rest.is_empty() {
        reader.statement()?;
    }
    Ok(reader.program)
}

struct Reader<'a> {
    text: &'a str,
    rest: Tokens<'a>,
    program: Program,
    /// The cursors whose queries have been seen.
    cursors: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    /// Takes a statement, or the part of a compound one that comes before the next statement.
    fn statement(&mut self) -> Result<(), Unreadable> {
        // Most keywords can also name a variable.
        if is_assignment(self.rest) {
            let assignment = self.until(is_semicolon)?;
            self.assignment(assignment);
            return Ok(());
        }
        let whole = self.rest;
        self.rest = &whole[1..];
        match whole[0].text.to_ascii_lowercase().as_slice() {
            b"begin" | b"loop" | b"else" | b"exception" => {}
            // A label, or an option such as `#variable_conflict use_column`.
            b"<<" | b"#" => self.rest = self.rest.get(2..).ok_or(Unreadable::Unparsed)?,
            b"end" | b"null" | b"get" | b"close" => self.rest = split(self.rest, is_semicolon).1,
            b"declare" => self.declarations()?,
            b"if" | b"elsif" | b"elseif" | b"when" => self.expression_until(|t| t.is("then"))?,
            b"case" => {
                // With a value after CASE, each WHEN is an IN list.
                self.program.statements.push("SELECT 0 IN (0)".into());
                self.expression_until(|token| token.is("when"))?;
                self.expression_until(|token| token.is("then"))?;
            }
            b"while" => self.expression_until(|token| token.is("loop"))?,
            b"foreach" => {
                self.until(|token| token.is("in"))?;
                self.eat("array");
                self.expression_until(|token| token.is("loop"))?;
            }
            b"for" => self.for_loop()?,
            b"exit" | b"continue" => {
                let (_label, condition) = split(self.until(is_semicolon)?, |t| t.is("when"));
                self.expression(condition);
            }
            b"return" if self.eat("query") => {
                let query = self.until(is_semicolon)?;
                self.sql(query);
            }
            b"return" => {
                self.eat("next");
                self.expression_until(is_semicolon)?;
            }
            b"perform" => self.expression_until(is_semicolon)?,
            b"assert" => {
                let (condition, message) = split(self.until(is_semicolon)?, is_comma);
                self.expression(condition);
                self.expression(message);
            }
            b"raise" => {
                let (message, options) = split(self.until(is_semicolon)?, |t| t.is("using"));
                items(message).skip(1).for_each(|value| self.expression(value));
                items(options).for_each(|option| self.assignment(option));
            }
            b"open" => self.open()?,
            b"fetch" | b"move" => self.fetch()?,
            _ => {
                self.rest = whole;
                let (before, after) = around_into(self.until(is_semicolon)?)?;
                self.program.statements.push([self.source(before), self.source(after)].join(" "));
            }
        }
        Ok(())
    }

    fn declarations(&mut self) -> Result<(), Unreadable> {
        while !self.eat("begin") {
            if self.eat("declare") {
                continue;
            }
            let (variable, rest) =
                self.until(is_semicolon)?.split_first().ok_or(Unreadable::Unparsed)?;
            let (head, tail) = rest.split_at(position(rest, |token| {
                token.is_any(&["default", "for", "is"]) || is_assign(token)
            }));
            for word in head.iter().filter(|token| is_name(token)) {
                self.program.declared.insert(name(word)?);
            }
            match tail {
                [word, value @ ..] if word.is("default") => self.expression(value),
                [sign, ..] if is_assign(sign) => self.assignment(tail),
                [_, query @ ..] if !matches!(head, [alias] if alias.is("alias")) => {
                    self.cursors.insert(name(variable)?);
                    self.sql(query);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn for_loop(&mut self) -> Result<(), Unreadable> {
        self.until(|token| token.is("in"))?;
        self.eat("reverse");
        let control = self.until(|token| token.is("loop"))?;
        match split(control, |token| token.kind == TokenKind::Range) {
            (lower, rest @ [_, ..]) => {
                let (upper, step) = split(rest, |token| token.is("by"));
                [lower, upper, step].into_iter().for_each(|value| self.expression(value));
            }
            _ if self.cursor_call(control) => {}
            _ => self.sql(control),
        }
        Ok(())
    }

    fn open(&mut self) -> Result<(), Unreadable> {
        self.program.opens_cursor = true;
        match split(self.until(is_semicolon)?, |token| token.is("for")) {
            ([cursor, ..], query @ [_, ..]) => {
                self.cursors.insert(name(cursor)?);
                self.sql(query);
            }
            (call, _) if self.cursor_call(call) => {}
            _ => return Err(Unreadable::Unparsed),
        }
        Ok(())
    }

    /// Takes `cursor [(arguments)]`, if `tokens` are that.
    fn cursor_call(&mut self, tokens: Tokens<'a>) -> bool {
        let arguments = match tokens {
            [cursor, ..] if !self.is_cursor(cursor) => return false,
            [_] => &[],
            [_, open, inside @ .., close] if open.is_mark(b'(') && close.is_mark(b')') => inside,
            _ => return false,
        };
        // The arguments become one SELECT, in which a FROM list would go on into the next of them.
        if position(arguments, |token| token.is("from")) < arguments.len() {
            return false;
        }
        for argument in items(arguments) {
            let is_named = argument.get(1).is_some_and(|t| t.text == b":=" || t.text == b"=>");
            self.expression(if is_named { &argument[2..] } else { argument });
        }
        true
    }

    /// `[direction [count] FROM] cursor [INTO …]`
    fn fetch(&mut self) -> Result<(), Unreadable> {
        match split(self.until(is_semicolon)?, |token| token.is("into")).0 {
            [.., cursor] if !self.is_cursor(cursor) => return Err(Unreadable::Code),
            [word, count @ .., _, _] if word.is_any(&DIRECTIONS) => self.expression(count),
            [count @ .., _, _] => self.expression(count),
            _ => {}
        }
        Ok(())
    }

    fn is_cursor(&self, token: &Token) -> bool {
        name(token).is_ok_and(|name| self.cursors.contains(&name))
    }

    /// `[target] := value`, where the target may have subscripts.
    fn assignment(&mut self, tokens: Tokens<'a>) {
        let (target, value) = tokens.split_at(position(tokens, is_assign));
        if let Some(subscripts) = target.iter().position(|token| token.is_mark(b'[')) {
            self.program.statements.push(format!("SELECT a{}", self.source(&target[subscripts..])));
        }
        // The lexer leaves `=-` in one piece.
        let value = self.source(value).trim_start_matches(':').trim_start_matches('=');
        self.program.statements.push(format!("SELECT {value}"));
    }

    fn expression_until(&mut self, is_end: impl Fn(&Token) -> bool) -> Result<(), Unreadable> {
        self.until(is_end).map(|tokens| self.expression(tokens))
    }

    fn expression(&mut self, tokens: Tokens<'a>) {
        if !tokens.is_empty() {
            self.program.statements.push(format!("SELECT {}", self.source(tokens)));
        }
    }

    fn sql(&mut self, tokens: Tokens<'a>) {
        self.program.statements.push(self.source(tokens).into());
    }

    fn source(&self, tokens: Tokens) -> &'a str {
        let ends = tokens.first().zip(tokens.last());
        ends.map_or("", |(first, last)| &self.text[first.start..last.end()])
    }

    fn eat(&mut self, word: &str) -> bool {
        let is_next = self.rest.first().is_some_and(|token| token.is(word));
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    /// Takes the tokens up to one that `is_end`, and that one too. It must be in this statement.
    fn until(&mut self, is_end: impl Fn(&Token) -> bool) -> Result<Tokens<'a>, Unreadable> {
        let at = position(self.rest, |token| is_end(token) || is_semicolon(token));
        self.rest.get(at).filter(|token| is_end(token)).ok_or(Unreadable::Unparsed)?;
        let taken = &self.rest[..at];
        self.rest = &self.rest[at + 1..];
        Ok(taken)
    }
}

/// The parts of an SQL statement before and after its `INTO [STRICT] variables`.
fn around_into(tokens: Tokens<'_>) -> Result<(Tokens<'_>, Tokens<'_>), Unreadable> {
    let is_clause = |pair: &[Token]| pair[1].is("into") && !pair[0].is_any(&["insert", "merge"]);
    let Some(at) = tokens.windows(2).position(is_clause) else { return Ok((tokens, &[])) };
    let mut rest = match &tokens[at + 2..] {
        // Since PostgreSQL 18, a variable can be named `strict`.
        [strict, next, ..] if strict.is("strict") && !next.is_any(&["from", "join"]) => {
            &tokens[at + 3..]
        }
        rest => rest,
    };
    loop {
        match after_variable(rest).ok_or(Unreadable::Unparsed)? {
            [comma, more @ ..] if is_comma(comma) => rest = more,
            after => return Ok((&tokens[..=at], after)),
        }
    }
}

/// What comes after the variable that `tokens` begin with: `v`, `$1` or `record.field`.
fn after_variable(mut tokens: Tokens<'_>) -> Option<Tokens<'_>> {
    loop {
        let (part, rest) = tokens.split_first()?;
        match rest {
            _ if !is_name(part) && part.kind != TokenKind::Parameter => return None,
            [dot, more @ ..] if dot.is_mark(b'.') => tokens = more,
            _ => return Some(rest),
        }
    }
}

fn is_assignment(tokens: Tokens) -> bool {
    let next = after_variable(tokens).and_then(<[Token]>::first);
    next.is_some_and(|next| is_assign(next) || next.is_mark(b'['))
}

fn is_assign(token: &Token) -> bool {
    let signs = token.text.strip_prefix(b"=");
    token.kind == TokenKind::Assign || signs.is_some_and(|s| s.iter().all(|b| b"+-".contains(b)))
}

fn is_semicolon(token: &Token) -> bool {
    token.is_mark(b';')
}

fn is_comma(token: &Token) -> bool {
    token.is_mark(b',')
}

/// The place of the first token outside brackets that is `wanted`, or else the end.
fn position(tokens: Tokens, wanted: impl Fn(&Token) -> bool) -> usize {
    let mut depth = 0_usize;
    let found = tokens.iter().position(|token| {
        match token.kind {
            TokenKind::Mark(b'(' | b'[') => depth += 1,
            TokenKind::Mark(b')' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && wanted(token)
    });
    found.unwrap_or(tokens.len())
}

/// The tokens before and after the one at [`position`].
fn split(tokens: Tokens<'_>, wanted: impl Fn(&Token) -> bool) -> (Tokens<'_>, Tokens<'_>) {
    let (before, rest) = tokens.split_at(position(tokens, wanted));
    (before, rest.get(1..).unwrap_or_default())
}

/// The items of a list with commas.
fn items(mut rest: Tokens<'_>) -> impl Iterator<Item = Tokens<'_>> {
    std::iter::from_fn(move || {
        let (item, after) = (!rest.is_empty()).then(|| split(rest, is_comma))?;
        rest = after;
        Some(item)
    })
}
