//! A statement without its literals and comments: all that decides what it reads.

use super::cursor::{Cursor, spelling};
use super::lexer::{Token, TokenKind};
use super::{Encoding, Syntax};

/// A longer shape is not analysed. Literals do not count, however long or many.
pub const MAX_SHAPE_BYTES: usize = 64 * 1024;

/// Why a statement's text does not tell what it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unreadable {
    /// It is too long or too deeply nested.
    TooComplex,
    Unparsed,
    /// It is a DO or a CALL.
    Code,
}

/// The key under which a statement's analysis is cached, and the input to that analysis.
///
/// It is itself SQL: the statement's tokens, each followed by a space, with `0` or `''` for every
/// literal and parameter. A list of literals, or of like rows after VALUES, shrinks to one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    text: Result<Vec<u8>, Unreadable>,
    encoding: Encoding,
}

impl Shape {
    /// The shape of one statement.
    pub fn of(statement: &[u8], syntax: Syntax) -> Self {
        let text =
            Writer::with_room_for(statement).write(Cursor::new(statement, 0, syntax), syntax);
        let is_ascii = text.as_ref().map_or(true, |text| text.is_ascii());
        Self { text, encoding: if is_ascii { Encoding::default() } else { syntax.encoding } }
    }

    pub fn text(&self) -> Result<&[u8], Unreadable> {
        self.text.as_deref().map_err(|why| *why)
    }

    /// The bytes that a copy holds on the heap.
    pub fn size(&self) -> usize {
        self.text().map_or(0, <[u8]>::len)
    }

    /// The encoding of [`Self::text`].
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }
}

struct Writer {
    out: Vec<u8>,
    depth: usize,
    rows: Option<Rows>,
}

/// The list that follows the latest VALUES.
struct Rows {
    depth: usize,
    /// Where the row before the current one starts in the output.
    previous: Option<usize>,
    current: usize,
}

impl Writer {
    fn with_room_for(statement: &[u8]) -> Self {
        let room = statement.len().min(1024) * 3 / 2 + 8;
        Self { out: Vec::with_capacity(room), depth: 0, rows: None }
    }

    fn write(mut self, mut tokens: Cursor, syntax: Syntax) -> Result<Vec<u8>, Unreadable> {
        while let Some(token) = tokens.next() {
            match token.kind {
                TokenKind::String => self.literal(b"''", &tokens),
                TokenKind::Number | TokenKind::Parameter => self.literal(b"0", &tokens),
                TokenKind::Word if self.is_listed_constant(&token, &tokens) => {
                    self.literal(b"0", &tokens);
                }
                TokenKind::Unterminated => return Err(Unreadable::Unparsed),
                TokenKind::UnicodeName => {
                    let own_escape = tokens.peek().is_some_and(|next| next.is("uescape"));
                    if own_escape || spelling(&token, syntax).is_none() {
                        return Err(Unreadable::Unparsed);
                    }
                    self.push(&token.text[2..]);
                }
                TokenKind::Mark(b'(') => self.open(),
                TokenKind::Mark(b')') => self.close(),
                _ if token.text.len() > MAX_SHAPE_BYTES => return Err(Unreadable::TooComplex),
                _ => self.other(&token),
            }
            if self.out.len() > MAX_SHAPE_BYTES {
                return Err(Unreadable::TooComplex);
            }
        }
        Ok(self.out)
    }

    fn push(&mut self, token: &[u8]) {
        self.out.extend_from_slice(token);
        self.out.push(b' ');
    }

    fn begins_item(&self) -> bool {
        matches!(self.out.as_slice(), [.., b' ', b'(' | b',' | b'[', b' '])
    }

    fn is_listed_constant(&self, word: &Token, rest: &Cursor) -> bool {
        word.is_any(&["null", "true", "false", "default"]) && self.begins_item() && ends_item(rest)
    }

    fn literal(&mut self, placeholder: &[u8], rest: &Cursor) {
        let follows_literal = self.out.ends_with(b" 0 , ") || self.out.ends_with(b" '' , ");
        if follows_literal && ends_item(rest) {
            self.out.truncate(self.out.len() - b", ".len());
        } else if self.begins_item() && ends_item(rest) {
            self.push(b"0");
        } else {
            self.push(placeholder);
        }
    }

    fn other(&mut self, token: &Token) {
        if token.is("values") {
            self.rows = Some(Rows { depth: self.depth, previous: None, current: 0 });
        } else if !token.is_mark(b',') {
            self.rows.take_if(|rows| rows.depth == self.depth);
        }
        self.push(token.text);
    }

    fn open(&mut self) {
        if let Some(rows) = self.rows.as_mut().filter(|rows| rows.depth == self.depth) {
            rows.current = self.out.len();
        }
        self.depth += 1;
        self.push(b"(");
    }

    fn close(&mut self) {
        self.rows.take_if(|rows| rows.depth == self.depth);
        self.depth = self.depth.saturating_sub(1);
        self.push(b")");
        let Some(rows) = self.rows.as_mut().filter(|rows| rows.depth == self.depth) else { return };
        let before = rows.previous.and_then(|start| self.out.get(start..rows.current));
        if before.and_then(|before| before.strip_suffix(b", ")) == Some(&self.out[rows.current..]) {
            self.out.truncate(rows.current - b", ".len());
        } else {
            rows.previous = Some(rows.current);
        }
    }
}

fn ends_item(rest: &Cursor) -> bool {
    rest.peek().is_some_and(|next| matches!(next.kind, TokenKind::Mark(b',' | b')' | b']')))
}
