//! What SQL may leave behind in its session, as far as its text shows. Only a pool asks.
//!
//! Most of it can be looked up on the server afterwards, so the text need only say when to look. The
//! exception is custom settings, which no catalog lists: their names have to be found here.

use std::collections::BTreeSet;

use super::cursor::{Cursor, plain_value, spelling};
use super::lexer::{Token, TokenKind};
use super::{Kind, Statement, Syntax};

/// How many strings, one inside the other, are read as code.
const MAX_QUOTING: usize = 4;
/// How many names of custom settings are kept.
pub const MAX_CUSTOM_SETTINGS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// It may change a setting, beyond its transaction.
    pub sets: bool,
    pub sets_locally: bool,
    /// The custom settings that it may define. Even a SET LOCAL that is rolled back does that for good.
    pub names: BTreeSet<String>,
    /// The parameters whose values are such names, each with whether it is set locally.
    pub named_by: Vec<(u16, bool)>,
    /// It sets something locally under a name that is computed.
    pub hides_names: bool,
    /// It may make or end a temporary object, an advisory lock, a LISTEN or a WITH HOLD cursor.
    pub holds: bool,
    /// It may change what `currval` and `lastval` return.
    pub draws: bool,
    /// It may call one of those two.
    pub recalls: bool,
    /// It may list or use any of the session's prepared statements.
    pub uses_prepared: bool,
    pub doubt: Doubt,
}

/// How far the other facts can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    #[default]
    None,
    /// It calls a function that was seen to leave nothing, but that may have been replaced since.
    Outdated,
    /// It may run SQL that we have not seen. A reset undoes what that can do.
    UnseenSql,
    /// It may run a program in another language, whose state only ends with the connection.
    UnseenProgram,
    /// It is seen to leave something that can neither be listed nor copied.
    Lasting,
}

impl Effects {
    /// Those of a statement in `text`, without those of the functions that it calls.
    pub fn of(statement: &Statement, text: &[u8], syntax: Syntax) -> Self {
        let (text, traits) = (&text[statement.range.clone()], statement.traits);
        let (mut effects, mut tokens) = (Self::default(), Cursor::new(text, 0, syntax));
        let mut scan = Scan { effects: &mut effects, syntax };
        match statement.kind {
            Kind::SetRegister { .. } | Kind::ShowRegister(_) | Kind::ValuesRegister(_) => {}
            Kind::Prepare { .. } | Kind::Deallocate { .. } => {}
            Kind::DiscardAll => (effects.sets, effects.holds) = (true, true),
            _ if tokens.clone().eat_any(&["set", "reset"]) => scan.code(text, Level::RUN),
            Kind::ResetAll | Kind::Transaction(_) => {}
            _ if tokens.eat("do") => {
                tokens
                    .filter_map(|token| string(&token))
                    .for_each(|body| scan.code(&body, Level::RUN));
                effects.uses_prepared = mentions(text, b"execute") || mentions(text, b"deallocate");
            }
            Kind::Data if tokens.clone().eat("select") && !Self::may_be_in_select(text) => {}
            Kind::Data | Kind::Execute { .. } => {
                // Only a function can run the strings of a query, and the catalog knows if one does.
                if traits.changes_any_setting || mentions(text, b"set") {
                    scan.code(text, Level::RUN);
                }
                effects.sets |= traits.changes_any_setting && mentions(text, b"pg_settings");
                effects.holds = tokens.eat("declare") && mentions(text, b"hold");
                effects.uses_prepared = mentions(text, b"pg_prepared_statement");
            }
            _ if tokens.eat_any(&["show", "fetch", "move", "lock", "notify", "commit"]) => {}
            _ if tokens.eat_any(&["listen", "unlisten", "close"]) => effects.holds = true,
            _ if tokens.eat("load") => effects.doubt = Doubt::Lasting,
            Kind::Utility => {
                // A function that it defines may be called and gone before the catalog is asked.
                scan.code(text, Level { quoting: 0, is_run: false });
                effects.uses_prepared = tokens.eat("explain") && mentions(text, b"execute");
                effects.suspect(Doubt::UnseenSql);
            }
        }
        if traits.changes_catalog {
            effects.suspect(Doubt::UnseenSql);
        }
        effects
    }

    /// Whether a SELECT has a word that can give it any. [`Self::of`] reads no other.
    pub(super) fn may_be_in_select(text: &[u8]) -> bool {
        mentions(text, b"set") || mentions(text, b"pg_prepared_statement")
    }

    /// Those of a function's body, in any language.
    pub fn of_body(text: &[u8]) -> Self {
        let mut effects = Self::default();
        Scan { effects: &mut effects, syntax: Syntax::default() }.code(text, Level::RUN);
        effects.name_parameters(|_| None);
        effects
    }

    pub fn suspect(&mut self, doubt: Doubt) {
        self.doubt = self.doubt.max(doubt);
    }

    /// Takes note that `name` is set. `None` is a name that is computed.
    pub fn set(&mut self, name: Option<&[u8]>, is_local: bool) {
        *(if is_local { &mut self.sets_locally } else { &mut self.sets }) = true;
        match name.filter(|name| is_plain_name(name)).map(<[u8]>::to_ascii_lowercase) {
            Some(name) if name == b"seed" => self.suspect(Doubt::Lasting),
            Some(name) if name.contains(&b'.') => {
                self.add_name(String::from_utf8_lossy(&name).into())
            }
            Some(_) => {}
            None if is_local => self.hides_names = true,
            None => self.suspect(Doubt::Lasting),
        }
    }

    /// Replaces [`Self::named_by`] with what `value` gives for each parameter's number.
    pub fn name_parameters<'a>(&mut self, value: impl Fn(u16) -> Option<&'a [u8]>) {
        for (number, is_local) in std::mem::take(&mut self.named_by) {
            self.set(value(number), is_local);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.sets |= other.sets;
        self.sets_locally |= other.sets_locally;
        if other.has_names() {
            other.names.iter().for_each(|name| self.add_name(name.clone()));
            self.named_by.extend(&other.named_by);
        }
        self.hides_names |= other.hides_names;
        self.holds |= other.holds;
        self.draws |= other.draws;
        self.recalls |= other.recalls;
        self.uses_prepared |= other.uses_prepared;
        self.suspect(other.doubt);
    }

    /// Roughly the bytes that it takes on the heap.
    #[inline]
    pub fn size(&self) -> usize {
        if !self.has_names() {
            return 0;
        }
        self.names.iter().map(|name| 64 + name.len()).sum::<usize>() + size_of_val(&*self.named_by)
    }

    /// Nearly none have.
    fn has_names(&self) -> bool {
        !self.names.is_empty() || !self.named_by.is_empty()
    }

    fn add_name(&mut self, name: String) {
        if name.len() > 256
            || self.names.len() == MAX_CUSTOM_SETTINGS && !self.names.contains(&name)
        {
            self.suspect(Doubt::Lasting);
        } else {
            self.names.insert(name);
        }
    }
}

/// Looks for SET, RESET and `set_config`.
struct Scan<'a> {
    effects: &'a mut Effects,
    syntax: Syntax,
}

/// How a piece of code is reached.
#[derive(Clone, Copy)]
struct Level {
    /// How many strings are around it.
    quoting: usize,
    /// If not, it only suggests names.
    is_run: bool,
}

impl Level {
    const RUN: Self = Self { quoting: 0, is_run: true };
}

impl Scan<'_> {
    fn code(&mut self, text: &[u8], level: Level) {
        let (mut tokens, mut previous) = (Cursor::new(text, 0, self.syntax), None::<Token>);
        let executes = level.is_run && tokens.clone().any(|token| token.is("execute"));
        while let Some(token) = tokens.next() {
            let begins = previous
                .is_none_or(|it| it.is_mark(b';') || it.is_any(&["begin", "then", "else", "loop"]));
            let spells = |word: &[u8]| spelling(&token, self.syntax).is_some_and(|it| it == word);
            // A word that is all there is to a string is no statement.
            let is_bare = token.end() == text.len();
            if begins && token.is_any(&["set", "reset"]) && !is_bare {
                self.set_statement(tokens.clone(), level);
            } else if begins
                && token.is("load")
                && tokens.peek().is_some_and(|it| it.kind == TokenKind::String)
            {
                self.note(None, false, level);
            } else if token.text.len() <= 12 && spells(b"set_config") {
                self.set_config(tokens.clone(), level);
            } else if let Some(inner) = string(&token).filter(|_| level.quoting < MAX_QUOTING) {
                // Elsewhere, as after `||`, it is a message, or goes on like the SET of an UPDATE.
                let starts_sql = previous.is_some_and(|it| {
                    it.is("execute") || it.is_mark(b'(') || it.kind == TokenKind::Assign
                });
                self.code(
                    &inner,
                    Level { quoting: level.quoting + 1, is_run: executes && starts_sql },
                );
            }
            previous = Some(token);
        }
    }

    fn set_statement(&mut self, mut tokens: Cursor, level: Level) {
        let mut scope = |word| {
            let is_scope = tokens.clone().nth(1).is_none_or(|next| !next.is_mark(b'.'));
            is_scope && tokens.eat(word)
        };
        let (is_local, _) = (scope("local"), scope("session"));
        if tokens.clone().eat_any(&["transaction", "constraints"])
            && tokens.clone().nth(1).is_none_or(|next| !next.is_mark(b'.'))
        {
            return;
        }
        let mut part = || {
            let part = spelling(&tokens.next()?, self.syntax)?;
            // In a string, the rest of the name may be put in by `format` or by `||`.
            let is_cut = tokens.peek().is_none_or(|next| next.text.starts_with(b"%"));
            Some((part, is_cut, tokens.eat_mark(b'.')))
        };
        let mut name = Vec::new();
        let is_whole = loop {
            let Some((part, is_cut, has_more)) = part() else { break false };
            name.extend(part);
            if !has_more {
                // `RESET a.b` ends there too, and its name is worth a look either way.
                self.note(Some(&name), is_local, level);
                break !is_cut || !name.contains(&b'.');
            }
            name.push(b'.');
        };
        // Outside a string, what is no name belongs to a column or a variable that is called `set`.
        if !is_whole && (level.quoting > 0 || name.ends_with(b".")) {
            self.note(None, is_local, level);
        }
    }

    fn set_config(&mut self, mut tokens: Cursor, level: Level) {
        if !tokens.eat_mark(b'(') {
            return;
        }
        let is_cast = tokens.eat("cast") && tokens.eat_mark(b'(');
        let first = tokens.next();
        if tokens.take_if(|token| token.kind == TokenKind::Cast || token.is("as")).is_some() {
            while tokens.take_if(|it| it.kind == TokenKind::Word || it.is_mark(b'.')).is_some() {}
        }
        let is_closed = !is_cast || tokens.eat_mark(b')');
        let first = first.filter(|_| is_closed && tokens.peek().is_some_and(|it| it.is_mark(b',')));
        let (mut is_local, mut after_comma) = (false, false);
        loop {
            while tokens.skip_group() {
                (is_local, after_comma) = (false, false);
            }
            let Some(token) = tokens.next().filter(|token| !token.is_mark(b')')) else { break };
            is_local = is_closed && after_comma && token.is("true");
            after_comma = token.is_mark(b',');
        }
        let number = |token: Token| str::from_utf8(&token.text[1..]).ok()?.parse().ok();
        let parameter = first.filter(|it| it.kind == TokenKind::Parameter && level.quoting == 0);
        match parameter.and_then(number) {
            Some(number) if level.is_run => self.effects.named_by.push((number, is_local)),
            _ => {
                let literal = first.filter(|token| token.kind == TokenKind::String);
                self.note(literal.as_ref().and_then(plain_value), is_local, level);
            }
        }
    }

    fn note(&mut self, name: Option<&[u8]>, is_local: bool, level: Level) {
        if level.is_run {
            return self.effects.set(name, is_local);
        }
        let mut suggested = Effects::default();
        suggested.set(name, is_local);
        let room = MAX_CUSTOM_SETTINGS - self.effects.names.len();
        self.effects.names.extend(suggested.names.into_iter().take(room));
    }
}

/// The contents of a string. In other languages, strings also have double quotes.
fn string(token: &Token) -> Option<Vec<u8>> {
    let text = match token.kind {
        TokenKind::String | TokenKind::QuotedName => plain_value(token)?,
        TokenKind::Unterminated => token.text.get(1..)?,
        _ => return None,
    };
    let mut inner = text.to_vec();
    if !token.text.starts_with(b"$") {
        let mut is_second = false;
        inner.retain(|byte| {
            is_second = *byte == b'\'' && !is_second;
            is_second || *byte != b'\''
        });
    }
    Some(inner)
}

/// Whether a setting's name can stand in SQL as it is, in any encoding.
pub fn is_plain_name(name: &[u8]) -> bool {
    name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(byte))
}

/// Whether `text` has the lower-case `word` in any case, even inside another word.
pub fn mentions(text: &[u8], word: &[u8]) -> bool {
    memchr::memchr2_iter(word[0], word[0].to_ascii_uppercase(), text)
        .any(|at| text.get(at..at + word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word)))
}
