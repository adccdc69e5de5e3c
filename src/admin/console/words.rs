//! The pieces that console commands are made of: keywords, names, table patterns and values.

use tokio_postgres::error::SqlState;

use crate::pg::{Diagnostic, TablePattern};
use crate::sql::{Cursor, Syntax, Token, TokenKind};

/// An error quotes at most this many characters of the input.
const MAX_QUOTED_CHARS: usize = 60;

pub struct Words<'a> {
    text: &'a str,
    pub cursor: Cursor<'a>,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str) -> Self {
        // psql passes on a script's byte order mark unless its own encoding is UTF-8.
        let text = text.trim_start_matches('\u{FEFF}').trim_end_matches('\u{1A}');
        Self { text, cursor: Cursor::new(text.as_bytes(), 0, Syntax::default()) }
    }

    /// Takes the keywords of `phrase` if all of them come next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        self.cursor.eat_all(&phrase.split(' ').collect::<Vec<_>>())
    }

    pub fn expect(&mut self, phrase: &str) -> Result<(), Diagnostic> {
        phrase.split(' ').try_for_each(|word| self.require(word, |words| words.eat(word)))
    }

    pub fn expect_mark(&mut self, mark: u8) -> Result<(), Diagnostic> {
        self.require(&format!("\"{}\"", char::from(mark)), |words| words.cursor.eat_mark(mark))
    }

    fn require(&mut self, what: &str, eat: impl Fn(&mut Self) -> bool) -> Result<(), Diagnostic> {
        if eat(self) { Ok(()) } else { Err(self.unexpected(what)) }
    }

    pub fn at_end_of_statement(&self) -> bool {
        self.cursor.peek().is_none_or(|token| token.is_mark(b';'))
    }

    /// An identifier. `what` says what it names, should it be missing.
    pub fn name(&mut self, what: &str) -> Result<String, Diagnostic> {
        let missing = self.unexpected(what);
        let name = self.cursor.name().filter(|name| !name.is_empty()).ok_or(missing)?;
        // Cutting a long name may have split its last character.
        let whole = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        decoded(whole).map(str::to_owned)
    }

    /// Tokens that touch each other, such as `"Sales".order_*`.
    pub fn pattern(&mut self) -> Result<TablePattern, Diagnostic> {
        let is_part = |token: &Token| {
            use TokenKind::{Mark, Number, Operators, QuotedName, Word};
            matches!(token.kind, Word | QuotedName | Number | Operators | Mark(b'.'))
        };
        let Some(first) = self.cursor.take_if(is_part) else {
            return Err(self.unexpected("a table name like public.orders or sales.*"));
        };
        let mut last = first;
        while let Some(next) = self.cursor.take_if(|next| {
            is_part(next) && (next.start == last.end() || next.is_mark(b'.') || last.is_mark(b'.'))
        }) {
            last = next;
        }
        decoded(&self.text[first.start..last.end()])?.parse()
    }

    /// A string in single quotes.
    pub fn string(&mut self) -> Result<String, Diagnostic> {
        match self.cursor.take_if(|token| token.kind == TokenKind::String && token.text[0] == b'\'')
        {
            Some(token) => {
                Ok(decoded(&self.text[token.start + 1..token.end() - 1])?.replace("''", "'"))
            }
            None => Err(self.unexpected("text in single quotes")),
        }
    }

    /// A string, or a bare word or number.
    pub fn value(&mut self) -> Result<String, Diagnostic> {
        let is_bare = |token: &Token| {
            matches!(token.kind, TokenKind::Word | TokenKind::Number) && token.text.is_ascii()
        };
        match self.cursor.take_if(is_bare) {
            Some(token) => Ok(self.text[token.start..token.end()].to_owned()),
            None => self.string(),
        }
    }

    /// The error for finding the next token where `expected` should be.
    pub fn unexpected(&self, expected: &str) -> Diagnostic {
        let found = self.cursor.peek().map(|token| String::from_utf8_lossy(token.text));
        let place = match &found {
            Some(found) => {
                format!(
                    "at or near \"{}\"",
                    found.chars().take(MAX_QUOTED_CHARS).collect::<String>()
                )
            }
            None => "at end of input".into(),
        };
        let hint = match found.unwrap_or_default() {
            text if text.contains(['‘', '’', '“', '”', '\u{A0}']) => {
                "Replace typographic quotes and no-break spaces with plain ones."
            }
            text if text.contains(char::REPLACEMENT_CHARACTER) => "Save the script as UTF-8.",
            _ => "SHOW HELP lists the console's commands.",
        };
        Diagnostic::new(SqlState::SYNTAX_ERROR, format!("syntax error {place}"))
            .with_detail(format!("Expected {expected}."))
            .with_hint(hint)
    }
}

/// Refuses text in which pgwire has replaced bytes that were not UTF-8. In comments they may stay.
fn decoded(text: &str) -> Result<&str, Diagnostic> {
    if !text.contains(char::REPLACEMENT_CHARACTER) {
        return Ok(text);
    }
    let message = format!("invalid byte sequence for encoding \"UTF8\" in {text}");
    Err(Diagnostic::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message)
        .with_hint("The console reads UTF-8 only. Save the script as UTF-8."))
}
