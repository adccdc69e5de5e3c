//! A statement without its literals and comments: all that decides what it reads.

use std::ops::Range;

use super::cursor::{Cursor, spelling};
use super::lexer::{Lexer, Token, TokenKind};
use super::{Effects, Encoding, Syntax};

/// How many different rows of one VALUES list are remembered, to drop their repetitions.
const MAX_DISTINCT_ROWS: usize = 64;

/// Why a statement's text does not tell what it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unreadable {
    /// It is too long or too deeply nested.
    TooComplex,
    Unparsed,
    /// It is a DO or a CALL, or a body that runs more than queries and changes of rows.
    Code,
    /// We cannot be sure what its characters become on the server.
    Encoding,
}

/// The key under which a statement's analysis is cached, and the input to that analysis.
///
/// It is itself SQL: the statement's tokens, each with a space after it, with `0` or `''` for every
/// literal and parameter. A list of like literals shrinks to one, and so do like rows after VALUES.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    text: Result<Vec<u8>, Unreadable>,
    encoding: Encoding,
    hides_names: bool,
}

impl Shape {
    /// A longer shape is not analysed. Literals do not count, however long or many.
    pub const MAX_BYTES: usize = 64 * 1024;

    /// The shape of one statement.
    pub fn of(statement: &[u8], syntax: Syntax) -> Self {
        let text = if syntax.encoding.is_ambiguous(statement) {
            Err(Unreadable::Encoding)
        } else {
            Writer::with_room_for(statement).write(Cursor::new(statement, 0, syntax), syntax)
        };
        let is_ascii = text.as_ref().map_or(true, |text| text.is_ascii());
        let encoding = if is_ascii { Encoding::default() } else { syntax.encoding };
        Self { hides_names: text.as_deref().map_or(true, runs_literals), text, encoding }
    }

    /// The shape of a whole `text` that begins with SELECT, unless its literals or comments may have a
    /// say in what it is or does. Texts with one such shape are then alike in all but being a health check.
    pub fn of_plain_select(text: &[u8], syntax: Syntax) -> Option<Self> {
        let is_select = Lexer::new(text, syntax).next().is_some_and(|first| first.is("select"));
        let shape = (is_select && !Effects::may_be_in_select(text)).then(|| Self::of(text, syntax));
        shape.filter(|shape| !shape.hides_names())
    }

    pub fn text(&self) -> Result<&[u8], Unreadable> {
        self.text.as_deref().map_err(|why| *why)
    }

    /// Whether the statement may have names that its shape lacks. The body of a DO is a literal,
    /// and so is what `query_to_xml` and the like read.
    pub fn hides_names(&self) -> bool {
        self.hides_names
    }

    /// The bytes that a copy takes on the heap.
    pub fn size(&self) -> usize {
        self.text().map_or(0, <[u8]>::len)
    }

    /// The bytes that this one takes there.
    pub fn capacity(&self) -> usize {
        self.text.as_ref().map_or(0, Vec::capacity)
    }

    /// The encoding of [`Self::text`].
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }
}

fn runs_literals(shape: &[u8]) -> bool {
    let has_at = |at: usize, part: &[u8]| {
        shape.get(at..at + part.len()).is_some_and(|found| found.eq_ignore_ascii_case(part))
    };
    has_at(0, b"do ") || memchr::memchr_iter(b'_', shape).any(|at| has_at(at, b"_to_xml"))
}

struct Writer {
    out: Vec<u8>,
    depth: usize,
    /// Where the current item of a list starts in the output, if it has no brackets so far.
    item: Option<usize>,
    previous_item: Option<Range<usize>>,
    rows: Option<Rows>,
}

/// The list after the latest VALUES.
struct Rows {
    depth: usize,
    distinct: Vec<Range<usize>>,
    /// Where the current row starts in the output.
    current: usize,
}

impl Writer {
    fn with_room_for(statement: &[u8]) -> Self {
        let out = Vec::with_capacity(statement.len().min(1024) * 3 / 2 + 8);
        Self { out, depth: 0, item: None, previous_item: None, rows: None }
    }

    fn write(mut self, mut tokens: Cursor, syntax: Syntax) -> Result<Vec<u8>, Unreadable> {
        while let Some(token) = tokens.next() {
            match token.kind {
                _ if self.item == Some(self.out.len()) && take_constant(&token, &mut tokens) => {
                    self.push(b"0");
                }
                TokenKind::String => self.push(b"''"),
                TokenKind::Number | TokenKind::Parameter => self.push(b"0"),
                TokenKind::Mark(b',') => self.comma(),
                TokenKind::Mark(b'(' | b'[') => self.open(token.text),
                TokenKind::Mark(b')' | b']') => self.close(token.text),
                TokenKind::Unterminated => return Err(Unreadable::Unparsed),
                _ if token.text.len() > Shape::MAX_BYTES => return Err(Unreadable::TooComplex),
                TokenKind::UnicodeName => {
                    let own_escape = tokens.peek().is_some_and(|next| next.is("uescape"));
                    if own_escape || spelling(&token, syntax).is_none() {
                        return Err(Unreadable::Unparsed);
                    }
                    self.push(&token.text[2..]);
                }
                _ => self.other(&token),
            }
            if self.out.len() > Shape::MAX_BYTES {
                return Err(Unreadable::TooComplex);
            }
        }
        Ok(self.out)
    }

    fn push(&mut self, token: &[u8]) {
        self.out.extend_from_slice(token);
        self.out.push(b' ');
    }

    fn other(&mut self, token: &Token) {
        if token.is("values") {
            self.rows = Some(Rows { depth: self.depth, distinct: Vec::new(), current: 0 });
        } else {
            self.rows.take_if(|rows| rows.depth == self.depth);
        }
        self.push(token.text);
    }

    fn comma(&mut self) {
        self.end_item();
        self.push(b",");
        self.item = Some(self.out.len());
    }

    fn open(&mut self, bracket: &[u8]) {
        if let Some(rows) = self.rows.as_mut().filter(|rows| rows.depth == self.depth) {
            rows.current = self.out.len();
        }
        self.depth += 1;
        self.push(bracket);
        (self.item, self.previous_item) = (Some(self.out.len()), None);
    }

    fn close(&mut self, bracket: &[u8]) {
        self.end_item();
        self.previous_item = None;
        self.rows.take_if(|rows| rows.depth == self.depth);
        self.depth = self.depth.saturating_sub(1);
        self.push(bracket);
        self.end_row();
    }

    /// Drops an item such as `0 :: uuid` that begins with a literal and repeats the one before it.
    fn end_item(&mut self) {
        let item = self.item.take().map(|start| start..self.out.len());
        let item = item.filter(|item| matches!(self.out.get(item.start), Some(b'0' | b'\'')));
        match (item, self.previous_item.clone()) {
            (Some(item), Some(previous))
                if self.out[item.clone()] == self.out[previous.clone()] =>
            {
                self.out.truncate(previous.end);
            }
            (item, _) => self.previous_item = item,
        }
    }

    /// Drops a row that is like an earlier one.
    fn end_row(&mut self) {
        let Some(rows) = self.rows.as_mut().filter(|rows| rows.depth == self.depth) else { return };
        let (before, row) = self.out.split_at(rows.current);
        let is_known = rows.distinct.iter().any(|known| before[known.clone()] == *row);
        if let Some(kept) = before.strip_suffix(b", ").filter(|_| is_known) {
            self.out.truncate(kept.len());
        } else if rows.distinct.len() < MAX_DISTINCT_ROWS {
            rows.distinct.push(rows.current..self.out.len());
        }
    }
}

/// Takes the rest of a list's item that starts with `first`, if the whole item is a constant.
fn take_constant(first: &Token, rest: &mut Cursor) -> bool {
    let ends_item = |rest: &Cursor| {
        rest.peek().is_some_and(|next| matches!(next.kind, TokenKind::Mark(b',' | b')' | b']')))
    };
    match first.kind {
        TokenKind::String => ends_item(rest),
        TokenKind::Word => first.is_any(&["null", "true", "false", "default"]) && ends_item(rest),
        TokenKind::Operators if first.text == b"-" => {
            let mut after = rest.clone();
            let is_number = after.next().is_some_and(|next| next.kind == TokenKind::Number);
            is_number && ends_item(&after) && rest.next().is_some()
        }
        _ => false,
    }
}
