//! The names in a `DO` block, a function's body, or a statement that cannot be analysed.
//!
//! This is a guess, in any language, and never shortens a wait. It takes a name for a table where
//! SQL would, and reads strings as more code, since they may be executed.

use super::{Access, Call, Name, Notation, Reads};
use crate::pg::MAX_NAME_BYTES;
use crate::sql::cursor::{Cursor, plain_value, spelling};
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::{Encoding, Syntax, Unreadable};

/// How many strings, one inside the other, are read as code.
const MAX_QUOTING: usize = 4;

/// The functions that have FROM among their arguments.
const TAKING_FROM: [&str; 4] = ["extract", "overlay", "substring", "trim"];
/// The functions whose result is made of their arguments alone.
const BUILDING_SQL: [&str; 4] = ["format", "concat", "quote_ident", "quote_literal"];
/// The words that end a FROM list and may have commas of their own after them.
#[rustfmt::skip]
const AFTER_FROM_LIST: [&str; 10] = [
    "where", "group", "having", "window", "order", "select", "returning", "set", "into", "loop",
];

/// A statement's text, as its client sent it.
#[derive(Debug)]
pub struct Code {
    pub text: Box<[u8]>,
    pub encoding: Encoding,
}

impl Code {
    /// Longer code is neither kept nor read.
    pub const MAX_BYTES: usize = 1 << 20;

    /// `None` if it is too long.
    pub fn keep(text: &[u8], encoding: Encoding) -> Option<Self> {
        (text.len() <= Self::MAX_BYTES).then(|| Self { text: text.into(), encoding })
    }
}

impl Reads {
    /// What `code` appears to name.
    pub fn of_code(code: &str) -> Result<Self, Unreadable> {
        if code.len() > Code::MAX_BYTES {
            return Err(Unreadable::TooComplex);
        }
        let mut reads = Self { casts: true, has_other_purpose: true, ..Self::default() };
        Guess::read(code.as_bytes(), &mut reads, 0, false);
        reads.within_limit()
    }

    /// Whether the code that this came from may change the search path.
    pub fn may_set_path(&self) -> bool {
        self.words.contains("search_path")
    }
}

/// What the words so far have made of a pair of parentheses, or of the statement.
#[derive(Clone, Copy, PartialEq)]
enum Clause {
    FromList,
    /// The arguments of one of [`TAKING_FROM`].
    Arguments,
    Other,
}

/// The state of reading one statement of the code.
struct Guess<'a> {
    reads: &'a mut Reads,
    quoting: usize,
    clause: Clause,
    outer: Vec<Clause>,
    /// How a table that came next would be used.
    expected: Option<Access>,
    /// The last token, if it was one unquoted word.
    previous: String,
    /// The strings of a RAISE are prose.
    is_raising: bool,
    /// The strings of an EXECUTE can be names, as in `format('TABLE %I', 't')`.
    is_executing: bool,
    /// While the tokens make up the SQL to be executed: how many parentheses are around that.
    command: Option<usize>,
}

impl<'a> Guess<'a> {
    fn read(code: &[u8], reads: &'a mut Reads, quoting: usize, begins_with_table: bool) {
        let mut tokens = Cursor::new(code, 0, Syntax::default());
        let mut expected = begins_with_table.then_some(Access::READ);
        while !tokens.at_end() {
            let mut guess = Guess {
                reads,
                quoting,
                clause: Clause::Other,
                outer: Vec::new(),
                expected: expected.take(),
                previous: String::new(),
                is_raising: false,
                is_executing: false,
                command: None,
            };
            while let Some(token) = tokens.next().filter(|token| !token.is_mark(b';')) {
                guess.take(&token, &mut tokens);
            }
        }
    }

    fn take(&mut self, token: &Token, rest: &mut Cursor) {
        let (expected, previous) = (self.expected.take(), std::mem::take(&mut self.previous));
        self.watch_command(token, rest);
        match token.kind {
            TokenKind::Mark(b'(') => {
                self.outer.push(self.clause);
                let takes_from = TAKING_FROM.contains(&previous.as_str());
                self.clause = if takes_from { Clause::Arguments } else { Clause::Other };
                self.expected = expected.filter(|_| previous != "using");
            }
            TokenKind::Mark(b')') => self.clause = self.outer.pop().unwrap_or(Clause::Other),
            TokenKind::Mark(b',') if self.clause == Clause::FromList => {
                self.expected = Some(Access::READ);
            }
            TokenKind::Operators => {
                self.reads.operators.insert(String::from_utf8_lossy(token.text).into());
            }
            TokenKind::String if !self.is_raising => {
                let text = String::from_utf8_lossy(plain_value(token).unwrap_or_default());
                let is_dollar_quoted = token.text.starts_with(b"$");
                let text = if is_dollar_quoted { text } else { text.replace("''", "'").into() };
                self.quoted(text.as_bytes());
            }
            // In another language, the quote may have been part of a comment.
            TokenKind::Unterminated => self.quoted(&token.text[1..]),
            _ => {
                if let Some(name) = dotted_name(token, rest) {
                    let is_word = token.kind == TokenKind::Word && name.schema.is_none();
                    let has_list = rest.peek().is_some_and(|next| next.is_mark(b'('));
                    if !(is_word && self.keyword(&name.name, &previous, expected)) {
                        self.name(&name, expected, has_list, &previous);
                    }
                    self.previous = if is_word { name.name } else { String::new() };
                }
            }
        }
    }

    /// Notes whether the SQL for an EXECUTE, or for `query_to_xml` and the like, is more than constants.
    fn watch_command(&mut self, token: &Token, rest: &mut Cursor) {
        let word = part(token).unwrap_or_default();
        let is_call = rest.peek().is_some_and(|next| next.is_mark(b'('));
        let Some(depth) = self.command else {
            if is_call && word.contains("_to_xml") {
                (self.is_executing, self.command) = (true, Some(self.outer.len() + 1));
                self.reads.computes_sql |=
                    word.starts_with("schema") || word.starts_with("database");
            } else if word == "execute" {
                self.command = Some(self.outer.len());
            }
            return;
        };
        match token.kind {
            TokenKind::Mark(b',' | b')') if self.outer.len() == depth => self.command = None,
            _ if ["into", "using", "loop"].contains(&word.as_str()) => self.command = None,
            _ if is_call && BUILDING_SQL.contains(&word.as_str()) => {}
            kind => self.reads.computes_sql |= kind == TokenKind::Parameter || !word.is_empty(),
        }
    }

    fn quoted(&mut self, code: &[u8]) {
        if self.quoting < MAX_QUOTING {
            Guess::read(code, self.reads, self.quoting + 1, self.is_executing);
        }
    }

    /// False if `word` is none of the keywords that tell where tables stand.
    fn keyword(&mut self, word: &str, previous: &str, expected: Option<Access>) -> bool {
        let read = Access::READ;
        self.is_raising |= word == "raise";
        self.is_executing |= word == "execute";
        let ends_list = AFTER_FROM_LIST.contains(&word);
        if ends_list && self.clause == Clause::FromList {
            self.clause = Clause::Other;
        }
        self.expected = match (word, previous) {
            ("from", "distinct") => None,
            ("from", _) if self.clause == Clause::Arguments => None,
            ("from", _) => {
                self.clause = Clause::FromList;
                Some(if previous == "delete" { read.and(Access::DELETE) } else { read })
            }
            ("join" | "table" | "using" | "copy", _) => Some(read),
            ("update", _) => Some(read.and(Access::UPDATE)),
            ("into", "insert") => Some(Access::INSERT),
            ("into", "merge") => Some(read.and(Access::WRITE)),
            ("only" | "lateral", _) => expected,
            _ => return ends_list,
        };
        true
    }

    fn name(&mut self, name: &Name, expected: Option<Access>, has_list: bool, previous: &str) {
        self.reads.words.insert(name.name.clone());
        match expected {
            Some(access) if !has_list || access == Access::INSERT || previous == "copy" => {
                self.reads.add(name.clone(), access);
            }
            _ if has_list => {
                let is_procedure = previous == "call";
                let notation = if is_procedure { Notation::Procedure } else { Notation::Function };
                self.reads.calls.insert(Call { name: name.clone(), notation });
            }
            _ => {}
        }
    }
}

/// Takes the rest of the name that begins with `first`, if that is a name.
fn dotted_name(first: &Token, rest: &mut Cursor) -> Option<Name> {
    let mut name = Name { schema: None, name: part(first)? };
    while rest.eat_mark(b'.') {
        let Some(next) = rest.peek().as_ref().and_then(part) else { break };
        rest.next();
        name = Name { schema: Some(name.name), name: next };
    }
    Some(name)
}

fn part(token: &Token) -> Option<String> {
    let name = String::from_utf8(spelling(token, Syntax::default())?).ok();
    // The server refuses a zero byte, also in our look-up of the name.
    let mut name = name.filter(|name| !name.contains('\0'))?;
    while name.len() > MAX_NAME_BYTES {
        name.pop();
    }
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_count_as_tables_only_where_one_can_stand() {
        let cases = [
            (
                "BEGIN PERFORM 1 FROM a x, ONLY s.\"B\" JOIN (c JOIN d USING (e)) ON f; END",
                "B a c d",
            ),
            ("FOR r IN SELECT x, y INTO v FROM (SELECT p, q FROM a) s, b ORDER BY m, n", "a b"),
            ("UPDATE a SET x = 1, y = 2; INSERT INTO b (x) TABLE c; DELETE FROM d", "a b c d"),
            ("IF new IS DISTINCT FROM old THEN x := extract(day FROM at); END IF -- FROM a", ""),
            ("RAISE 'cannot read from a'; x := 'b'", ""),
            ("DO 'BEGIN EXECUTE ''SELECT '' || x || '' FROM a''; END'", "a"),
            ("DO $$ BEGIN EXECUTE format($q$TABLE %I$q$, 'a'); END $$", "a"),
            ("# it's Python\nplpy.run(SELECT * FROM a)", "a"),
        ];
        for (code, expected) in cases {
            let reads = Reads::of_code(code).unwrap();
            let mut names = Vec::from_iter(reads.relations.keys().map(|name| name.name.as_str()));
            names.sort_unstable();
            assert_eq!(names.join(" "), expected, "{code}");
        }
    }

    #[test]
    fn sql_is_computed_if_more_than_constants_go_into_it() {
        for (code, expected) in [
            ("EXECUTE format('TABLE %I', 'a') || ' LIMIT $1' INTO x USING y", false),
            ("FOR r IN EXECUTE 'TABLE a' LOOP x := r; END LOOP", false),
            ("SELECT query_to_xml('TABLE a', true, b, ''), c", false),
            ("EXECUTE format('TABLE %I', $1)", true),
            ("RETURN QUERY EXECUTE 'TABLE ' || name", true),
            ("SELECT table_to_xml(c.oid, true, true, '')", true),
            ("SELECT schema_to_xml('public', true, true, '')", true),
        ] {
            assert_eq!(Reads::of_code(code).unwrap().computes_sql, expected, "{code}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_read(code in "(from|execute|[a'\"$().,; é]|U&|/\\*|\\\\){0,40}") {
            Reads::of_code(&code).unwrap();
        }
    }
}
