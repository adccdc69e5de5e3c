//! Cuts SQL text into tokens where PostgreSQL's `scan.l` would.
//!
//! What matters is that both agree on what is code and what is a literal or a comment, for every
//! text that PostgreSQL accepts. A text that it rejects runs no statement at all, so there any
//! answer will do. The lexer takes any bytes, allocates nothing, and runs in linear time.

use memchr::{memchr, memchr2, memmem};

use super::Syntax;

/// For each byte, whether it is an ASCII letter, a digit or an underscore.
const IN_WORDS: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0_u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_';
        byte += 1;
    }
    table
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or an unquoted name.
    Word,
    /// `"name"`
    QuotedName,
    /// `U&"name"`
    UnicodeName,
    /// A string in any of its spellings.
    String,
    Number,
    /// `$1`
    Parameter,
    /// A run of operator characters, which may contain several operators.
    Operators,
    /// `::`
    Cast,
    /// `:=`
    Assign,
    /// `..`, between the bounds of a loop in PL/pgSQL.
    Range,
    /// Any other single byte, such as a parenthesis or a semicolon.
    Mark(u8),
    Comment,
    /// A quotation or comment that the text ends in.
    Unterminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub start: usize,
    pub text: &'a [u8],
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether this is the unquoted `word`, in any letter case.
    #[inline]
    pub fn is(&self, word: &str) -> bool {
        self.kind == TokenKind::Word && self.text.eq_ignore_ascii_case(word.as_bytes())
    }

    #[inline]
    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn is_mark(&self, mark: u8) -> bool {
        self.kind == TokenKind::Mark(mark)
    }
}

/// The tokens of a text, comments included.
#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
    syntax: Syntax,
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        let start = self.run_end(self.at, is_space);
        let first = *self.text.get(start)?;
        let is_word = first.is_ascii_alphabetic() && IN_WORDS[usize::from(self.byte(start + 1))];
        let (kind, end) = match is_word {
            true => (TokenKind::Word, Some(self.word_end(start + 2, true))),
            false => self.token_at(start, first),
        };
        let (kind, end) = end.map_or((TokenKind::Unterminated, self.text.len()), |end| (kind, end));
        self.at = end;
        Some(Token { kind, start, text: &self.text[start..end] })
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8], syntax: Syntax) -> Self {
        Self::starting_at(text, 0, syntax)
    }

    pub fn starting_at(text: &'a [u8], at: usize, syntax: Syntax) -> Self {
        Self { text, at, syntax }
    }

    /// The kind and the end of the token at `at`. It has no end if it is unterminated.
    #[inline(never)]
    fn token_at(&self, at: usize, first: u8) -> (TokenKind, Option<usize>) {
        use TokenKind::*;
        match (first, self.byte(at + 1)) {
            (b'e' | b'E', b'\'') => (String, self.string_end(at + 2, true)),
            (b'b' | b'B' | b'x' | b'X', b'\'') => (String, self.bits_end(at + 2)),
            (b'n' | b'N', b'\'') => {
                (String, self.string_end(at + 2, !self.syntax.standard_strings))
            }
            (b'u' | b'U', b'&') if self.byte(at + 2) == b'\'' => {
                (String, self.string_end(at + 3, false))
            }
            (b'u' | b'U', b'&') if self.byte(at + 2) == b'"' => {
                (UnicodeName, self.quoted_name_end(at + 3))
            }
            _ if starts_word(first) => (Word, Some(self.word_end(at, true))),
            (b'\'', _) => (String, self.string_end(at + 1, !self.syntax.standard_strings)),
            (b'"', _) => (QuotedName, self.quoted_name_end(at + 1)),
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => (Number, Some(self.number_end(at))),
            (b'$', b'0'..=b'9') => (Parameter, Some(self.run_end(at + 1, |b| b.is_ascii_digit()))),
            (b'$', _) => self.dollar_token(at),
            (b'-', b'-') => (Comment, Some(self.line_end(at))),
            (b'/', b'*') => (Comment, self.comment_end(at + 2)),
            (b':', b':') => (Cast, Some(at + 2)),
            (b':', b'=') => (Assign, Some(at + 2)),
            (b'.', b'.') => (Range, Some(at + 2)),
            _ if is_operator(first) => (Operators, Some(self.operators_end(at + 1))),
            _ => (Mark(first), Some(at + 1)),
        }
    }

    /// The byte at `at`, or past the end a zero, which belongs to no token.
    #[inline]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline]
    fn run_end(&self, mut at: usize, over: impl Fn(u8) -> bool) -> usize {
        while over(self.byte(at)) {
            at += 1;
        }
        at
    }

    #[inline]
    fn word_end(&self, mut at: usize, with_dollars: bool) -> usize {
        loop {
            at = self.run_end(at, |byte| IN_WORDS[usize::from(byte)]);
            match self.byte(at) {
                b'$' if with_dollars => at += 1,
                byte @ 0x80.. => at += self.syntax.encoding.step(byte),
                _ => return at.min(self.text.len()),
            }
        }
    }

    /// Letters directly after a number are part of it (`0x1F`, `1e5`) or else a syntax error.
    fn number_end(&self, start: usize) -> usize {
        let digit = |byte: u8| byte.is_ascii_digit() || byte == b'_';
        let mut at = self.run_end(start, digit);
        if self.byte(at) == b'.' && self.byte(at + 1) != b'.' {
            at = self.run_end(at + 1, digit);
        }
        if let (b'e' | b'E', b'+' | b'-', b'0'..=b'9') =
            (self.byte(at), self.byte(at + 1), self.byte(at + 2))
        {
            at += 2;
        }
        self.run_end(at, |byte| digit(byte) || byte.is_ascii_alphabetic())
    }

    fn operators_end(&self, mut at: usize) -> usize {
        loop {
            match (self.byte(at), self.byte(at + 1)) {
                (b'-', b'-') | (b'/', b'*') => return at,
                (byte, _) if is_operator(byte) => at += 1,
                _ => return at,
            }
        }
    }

    fn line_end(&self, at: usize) -> usize {
        memchr2(b'\n', b'\r', &self.text[at..]).map_or(self.text.len(), |found| at + found)
    }

    fn comment_end(&self, mut at: usize) -> Option<usize> {
        let mut depth = 1_usize;
        while depth > 0 {
            at += memchr2(b'*', b'/', self.text.get(at..)?)?;
            match (self.byte(at), self.byte(at + 1)) {
                (b'/', b'*') => (depth, at) = (depth + 1, at + 2),
                (b'*', b'/') => (depth, at) = (depth - 1, at + 2),
                _ => at += 1,
            }
        }
        Some(at)
    }

    /// No encoding has a quote as a later byte of a character, so a byte search finds the real one.
    fn after(&self, quote: u8, at: usize) -> Option<usize> {
        Some(at + memchr(quote, self.text.get(at..)?)? + 1)
    }

    fn quoted_name_end(&self, mut at: usize) -> Option<usize> {
        loop {
            at = self.after(b'"', at)?;
            if self.byte(at) != b'"' {
                return Some(at);
            }
            at += 1;
        }
    }

    fn bits_end(&self, mut at: usize) -> Option<usize> {
        loop {
            at = self.after(b'\'', at)?;
            let Some(resumed) = self.continuation(at) else { return Some(at) };
            at = resumed;
        }
    }

    fn string_end(&self, mut at: usize, escapes: bool) -> Option<usize> {
        loop {
            at = if escapes { self.after_unescaped_quote(at)? } else { self.after(b'\'', at)? };
            if self.byte(at) == b'\'' {
                at += 1;
            } else if let Some(resumed) = self.continuation(at) {
                at = resumed;
            } else {
                return Some(at);
            }
        }
    }

    fn after_unescaped_quote(&self, mut at: usize) -> Option<usize> {
        loop {
            match *self.text.get(at)? {
                b'\'' => return Some(at + 1),
                b'\\' => at += 1 + self.syntax.encoding.step(self.byte(at + 1)),
                0x80.. if self.syntax.encoding.is_wide_backslash(&self.text[at..]) => {
                    at += 2 + self.syntax.encoding.step(self.byte(at + 2));
                }
                byte => at += self.syntax.encoding.step(byte),
            }
        }
    }

    /// A string goes on, under its own escape rules, if a line break and a quote come next.
    fn continuation(&self, mut at: usize) -> Option<usize> {
        let mut line_break = false;
        loop {
            match (self.byte(at), self.byte(at + 1)) {
                (b'\n' | b'\r', _) => (line_break, at) = (true, at + 1),
                (b'-', b'-') => at = self.line_end(at),
                (byte, _) if is_space(byte) => at += 1,
                (byte, _) => return (line_break && byte == b'\'').then_some(at + 1),
            }
        }
    }

    fn dollar_token(&self, at: usize) -> (TokenKind, Option<usize>) {
        let tag_end = self.word_end(at + 1, false);
        if self.byte(tag_end) != b'$' {
            return (TokenKind::Mark(b'$'), Some(at + 1));
        }
        let (tag, body) = (&self.text[at..=tag_end], tag_end + 1);
        let end = memmem::find(&self.text[body..], tag).map(|found| body + found + tag.len());
        (TokenKind::String, end)
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | 0x0B | 0x0C)
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn is_operator(byte: u8) -> bool {
    matches!(byte, b'!' | b'#' | b'%' | b'&' | b'*' | b'+' | b'-' | b'/' | b'<'..=b'@')
        || matches!(byte, b'^' | b'`' | b'|' | b'~')
}
