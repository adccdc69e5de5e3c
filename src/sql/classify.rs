//! Tells a statement's kind from its first words, and from a few that the splitter saw pass.

use super::cursor::Cursor;
use super::lexer::{Token, TokenKind};
use super::register;
use super::wrapper::{self, Core};
use super::{
    Kind, OwnSetting, Registers, Statement, Syntax, Traits, Transaction, setting, transaction,
};

/// The statements for which PostgreSQL's `PlannedStmtRequiresSnapshot` is false, besides
/// transaction control, SET and SHOW.
const WITHOUT_SNAPSHOT: [&str; 7] =
    ["fetch", "move", "lock", "listen", "unlisten", "notify", "checkpoint"];
/// The utility statements that leave every name meaning what it did.
const KEEPING_NAMES: [&str; 9] =
    ["close", "truncate", "vacuum", "analyze", "analyse", "cluster", "reindex", "comment", "load"];

/// What the splitter notes from the whole length of a statement.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    /// Whether the statement proper, after any WITH list, changes rows.
    modifies: Option<bool>,
    returning: bool,
    selects_into: bool,
    from_stdin: bool,
    sets_config: bool,
    with_no_ends_at: usize,
    with_no_data_ends_at: usize,
}

impl Survey {
    pub fn starting_with(first: &Token) -> Self {
        Self { modifies: modifies(first), ..Self::default() }
    }

    #[inline]
    pub fn note(&mut self, previous: &Token, word: &Token, depth: usize) {
        let is_keyword = || !previous.is_mark(b'.') && !previous.is("as");
        if self.modifies.is_none() && depth == 0 && previous.is_mark(b')') {
            self.modifies = modifies(word);
        }
        match word.text.len() {
            4 if word.is("into") => {
                self.selects_into |= is_keyword() && !previous.is_any(&["insert", "merge"]);
            }
            2 if word.is("no") && previous.is("with") => self.with_no_ends_at = word.end(),
            4 if word.is("data") && previous.end() == self.with_no_ends_at => {
                self.with_no_data_ends_at = word.end();
            }
            // After FROM, PostgreSQL takes either word to mean the client.
            5 | 6 if depth == 0 && word.is_any(&["stdin", "stdout"]) => {
                self.from_stdin |= previous.is("from");
            }
            9 if depth == 0 && word.is("returning") => self.returning |= is_keyword(),
            10 | 12 => self.sets_config |= word.is("set_config") || word.text == b"\"set_config\"",
            11 if word.is("pg_settings") => self.sets_config |= self.modifies != Some(false),
            _ => {}
        }
    }
}

fn modifies(word: &Token) -> Option<bool> {
    if word.is_any(&["select", "values", "table"]) {
        Some(false)
    } else {
        word.is_any(&["insert", "update", "delete", "merge"]).then_some(true)
    }
}

/// Classifies the statement that `text` ends with. Its comments begin at `start`, its code at `code`.
pub fn classify(
    text: &[u8],
    start: usize,
    code: usize,
    survey: Survey,
    syntax: Syntax,
) -> Statement {
    let mut cursor = Cursor::new(text, code, syntax);
    let mut traits = Traits::default();
    let none = Ok(Registers::default());
    let mut hints =
        if start < code { register::hints(text, start..code, syntax) } else { none.clone() };
    let first = cursor.peek().expect("a statement has a token");

    let session_kind = if first.is("select") { None } else { session(&mut cursor, &mut traits) };
    let kind = match session_kind {
        Some(Kind::Prepare { name, body }) => {
            // It may take the snapshot that its query will read, so it shares that one's period.
            hints = hints.and_then(|outer| {
                let inner = register::hints(text, body.start..text.len(), syntax)?.waitfordata;
                let waitfordata = outer.waitfordata.or(inner.filter(|it| !it.is_zero()));
                Ok(Registers { waitfordata, ..outer })
            });
            if survey.sets_config {
                hints = register::refuse_set_config(cursor).map_or(hints, Err);
            }
            Kind::Prepare { name, body: body.start..text.len() }
        }
        Some(kind) => kind,
        None => {
            let mut cursor = Cursor::new(text, code, syntax);
            let core = wrapper::unwrap(&mut cursor, survey.with_no_data_ends_at == text.len());
            if first.is("declare") && hints == none {
                // Drivers that fetch through a cursor put its declaration before the user's text.
                hints = register::hints(text, cursor.offset()..text.len(), syntax);
            }
            if survey.sets_config && core != Core::Nothing {
                hints = register::refuse_set_config(cursor.clone()).map_or(hints, Err);
            }
            traits = traits_of(&first, core, survey);
            traits.is_health_check = first.is_any(&["select", "declare"]) && is_select_one(&cursor);
            match core {
                Core::Nothing => Kind::Utility,
                Core::Execute { .. } => Kind::Execute { name: cursor.name() },
                _ => Kind::Data,
            }
        }
    };
    Statement { range: start..text.len(), kind, hints, traits }
}

/// The statements that act on the session rather than on data or the catalog.
fn session(cursor: &mut Cursor, traits: &mut Traits) -> Option<Kind> {
    let first = cursor.next()?;
    let mut buffer = [0; 10];
    let word = buffer.get_mut(..first.text.len()).filter(|_| first.kind == TokenKind::Word)?;
    word.copy_from_slice(first.text);
    word.make_ascii_lowercase();
    let control = |found: Option<Transaction>| found.map_or(Kind::Utility, Kind::Transaction);
    let kind = match &*word {
        b"set" => return Some(setting::set(cursor, traits)),
        b"reset" => return Some(setting::reset(cursor, traits)),
        b"show" => return Some(setting::show(cursor, traits)),
        b"values" => {
            traits.returns_rows = true;
            return register_in(cursor).map(Kind::ValuesRegister);
        }
        b"begin" | b"start" => return Some(control(transaction::begin(cursor))),
        b"commit" | b"end" => {
            // The transaction that COMMIT PREPARED ends may have run DDL.
            traits.changes_catalog = cursor.clone().eat("prepared");
            return Some(control(transaction::commit(cursor)));
        }
        b"rollback" | b"abort" => return Some(control(transaction::rollback(cursor))),
        b"savepoint" => return Some(control(cursor.name().map(Transaction::Savepoint))),
        b"release" => return Some(control(transaction::release(cursor))),
        b"prepare" if transaction::prepares(cursor.clone()) => {
            return Some(Kind::Transaction(Transaction::Prepare));
        }
        b"prepare" => prepare(cursor).unwrap_or(Kind::Utility),
        b"deallocate" => deallocate(cursor).unwrap_or(Kind::Utility),
        b"discard" if cursor.eat("all") && cursor.at_end() => {
            (traits.changes_search_path, traits.changes_syntax) = (true, true);
            Kind::DiscardAll
        }
        b"discard" => {
            traits.changes_search_path = true;
            Kind::Utility
        }
        _ => return None,
    };
    traits.takes_snapshot = true;
    Some(kind)
}

fn register_in(cursor: &mut Cursor) -> Option<OwnSetting> {
    let parenthesized = cursor.eat_mark(b'(');
    register::eat_name(cursor)
        .filter(|_| (!parenthesized || cursor.eat_mark(b')')) && cursor.at_end())
}

fn prepare(cursor: &mut Cursor) -> Option<Kind> {
    let name = cursor.name()?;
    cursor.skip_group();
    cursor.eat("as").then(|| Kind::Prepare { name, body: cursor.offset()..cursor.offset() })
}

fn deallocate(cursor: &mut Cursor) -> Option<Kind> {
    if cursor.clone().nth(1).is_some() {
        cursor.eat("prepare");
    }
    let name = if cursor.eat("all") { None } else { Some(cursor.name()?) };
    cursor.at_end().then_some(Kind::Deallocate { name })
}

fn traits_of(first: &Token, core: Core, survey: Survey) -> Traits {
    let mut traits = Traits { takes_snapshot: true, ..Traits::default() };
    match core {
        Core::Query { stored: false } if !survey.selects_into => {
            let gives_rows = survey.modifies != Some(true) || survey.returning;
            traits.returns_rows = gives_rows && !first.is("declare");
            traits.changes_rows = survey.modifies == Some(true);
            traits.is_query = !traits.changes_rows && !first.is_any(&["declare", "explain"]);
        }
        Core::Query { .. } | Core::Execute { stored: true } => traits.may_change_catalog(),
        Core::Copy => traits.copies_in = survey.from_stdin,
        Core::Code => {
            traits.may_change_catalog();
            traits.may_change_any_setting();
        }
        Core::Nothing if first.is_any(&WITHOUT_SNAPSHOT) => traits.takes_snapshot = false,
        Core::Nothing if first.is_any(&KEEPING_NAMES) || first.is_any(&["explain", "refresh"]) => {}
        Core::Nothing => traits.may_change_catalog(),
        Core::Execute { .. } | Core::Refresh | Core::Unknown => {}
    }
    traits.returns_rows |= first.is_any(&["explain", "fetch"]);
    if survey.sets_config {
        traits.may_change_any_setting();
    }
    traits
}

fn is_select_one(cursor: &Cursor) -> bool {
    let mut cursor = cursor.clone();
    cursor.eat("select") && cursor.next().is_some_and(|token| token.text == b"1") && cursor.at_end()
}
