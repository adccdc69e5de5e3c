//! Reads the first words of a statement, for the grammars that are too small to need a parser.

use super::Syntax;
use super::lexer::{Lexer, Token, TokenKind};
use crate::pg::MAX_NAME_BYTES;

/// The tokens of one statement, without comments, with one token of look-ahead.
#[derive(Clone)]
pub struct Cursor<'a> {
    lexer: Lexer<'a>,
    syntax: Syntax,
    ahead: Option<Token<'a>>,
    /// Where the last token taken ends.
    position: usize,
}

impl<'a> Iterator for Cursor<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let token = self.ahead?;
        self.ahead = self.lexer.find(|token| token.kind != TokenKind::Comment);
        self.position = token.end();
        Some(token)
    }
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8], start: usize, syntax: Syntax) -> Self {
        let mut lexer = Lexer::starting_at(text, start, syntax);
        let ahead = lexer.find(|token| token.kind != TokenKind::Comment);
        Self { lexer, syntax, ahead, position: start }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.ahead
    }

    pub fn offset(&self) -> usize {
        self.position
    }

    pub fn at_end(&self) -> bool {
        self.ahead.is_none()
    }

    pub fn take_if(&mut self, wanted: impl FnOnce(&Token<'a>) -> bool) -> Option<Token<'a>> {
        self.ahead.filter(wanted).and_then(|_| self.next())
    }

    pub fn eat(&mut self, word: &str) -> bool {
        self.take_if(|token| token.is(word)).is_some()
    }

    pub fn eat_any(&mut self, words: &[&str]) -> bool {
        self.take_if(|token| token.is_any(words)).is_some()
    }

    pub fn eat_mark(&mut self, mark: u8) -> bool {
        self.take_if(|token| token.is_mark(mark)).is_some()
    }

    /// Takes all of `words` in a row, or nothing.
    pub fn eat_all(&mut self, words: &[&str]) -> bool {
        let mut trial = self.clone();
        let found = words.iter().all(|word| trial.eat(word));
        if found {
            *self = trial;
        }
        found
    }

    /// Takes everything up to and including `word` outside parentheses.
    pub fn skip_past(&mut self, word: &str) -> bool {
        loop {
            while self.skip_group() {}
            match self.next() {
                Some(token) if token.is(word) => return true,
                // After a dot, even a reserved word is a name.
                Some(token) if token.is_mark(b'.') => _ = self.next(),
                Some(_) => {}
                None => return false,
            }
        }
    }

    /// Takes a group in parentheses, if one comes next.
    pub fn skip_group(&mut self) -> bool {
        let found = self.eat_mark(b'(');
        let mut depth = usize::from(found);
        while depth > 0 {
            match self.next().map(|token| token.kind) {
                Some(TokenKind::Mark(b'(')) => depth += 1,
                Some(TokenKind::Mark(b')')) => depth -= 1,
                Some(_) => {}
                None => break,
            }
        }
        found
    }

    /// Takes a name, and spells it as the server would, but in the client's encoding.
    pub fn name(&mut self) -> Option<Vec<u8>> {
        let mut name = spelling(&self.ahead?, self.syntax)?;
        self.next();
        name.truncate(MAX_NAME_BYTES);
        Some(name)
    }
}

/// The name that `token` stands for, before it is cut to length. Only ASCII letters are folded.
/// Unicode escapes are not decoded: a name that has one has no spelling.
pub fn spelling(token: &Token, syntax: Syntax) -> Option<Vec<u8>> {
    match token.kind {
        TokenKind::Word => {
            let (mut name, mut at) = (token.text.to_vec(), 0);
            while let Some(byte) = name.get_mut(at) {
                byte.make_ascii_lowercase();
                at += syntax.encoding.step(*byte);
            }
            Some(name)
        }
        TokenKind::QuotedName => Some(unquote(token.text)),
        TokenKind::UnicodeName if !token.text.contains(&b'\\') => Some(unquote(&token.text[2..])),
        _ => None,
    }
}

fn unquote(quoted: &[u8]) -> Vec<u8> {
    let mut bytes = quoted[1..quoted.len() - 1].iter();
    let mut name = Vec::with_capacity(quoted.len());
    while let Some(&byte) = bytes.next() {
        name.push(byte);
        if byte == b'"' {
            bytes.next();
        }
    }
    name
}

/// What a value says, for settings: a word or number as it is, else the text between the quotes.
/// Escapes are left as they are.
pub fn plain_value<'a>(token: &Token<'a>) -> Option<&'a [u8]> {
    let text = token.text;
    match token.kind {
        TokenKind::Word | TokenKind::Number => Some(text),
        TokenKind::String if text[0] == b'$' => {
            let tag = text[1..].iter().position(|&byte| byte == b'$')? + 2;
            text.get(tag..text.len() - tag)
        }
        TokenKind::String | TokenKind::QuotedName => {
            let quote = text.iter().position(|byte| matches!(byte, b'\'' | b'"'))?;
            text.get(quote + 1..text.len() - 1)
        }
        _ => None,
    }
}
