//! What in a text ties it to one server or one moment, besides the names that the catalog is asked
//! about. Only routing asks.

use std::collections::BTreeSet;

use super::Syntax;
use super::cursor::{Cursor, plain_value, spelling};
use super::effects::is_plain_name;
use super::lexer::TokenKind;

/// System columns, and the types and words whose values are the server's own.
#[rustfmt::skip]
const SERVER_BOUND: [&str; 20] = [
    "ctid", "xmin", "xmax", "cmin", "cmax", "tableoid", "xid", "aclitem", "current_catalog",
    "current_schema", "system_user", "regclass", "regcollation", "regnamespace", "regoper",
    "regoperator", "regproc", "regprocedure", "regrole", "regtype",
];
const USER: [&str; 4] = ["current_role", "current_user", "session_user", "user"];
const CLOCK: [&str; 5] =
    ["current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"];
/// What a date or a time can be read from, and then counts from the transaction's start.
const MOMENTS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    pub locks_rows: bool,
    pub is_server_bound: bool,
    pub uses_user: bool,
    /// It asks when its transaction began.
    pub uses_clock: bool,
    /// It has a literal such as `'today'`, which is read when it is prepared.
    pub names_a_moment: bool,
    /// The settings that it reads with `current_setting`, in lower case.
    pub settings: BTreeSet<String>,
    /// It reads one whose name is computed.
    pub hides_setting: bool,
}

impl Quirks {
    /// Those of a statement, or of a body in SQL or PL/pgSQL.
    pub fn of(text: &[u8], syntax: Syntax) -> Self {
        let (mut quirks, mut tokens) = (Self::default(), Cursor::new(text, 0, syntax));
        let (mut has_search_type, mut has_oid) = (false, false);
        while let Some(token) = tokens.next() {
            quirks.names_a_moment |= token.kind == TokenKind::String && names_a_moment(token.text);
            let Some(word) = spelling(&token, syntax) else { continue };
            // With an underscore, a type's name is that of its array.
            let bare = word.strip_prefix(b"_").unwrap_or(&word);
            let is_among = |words: &[&str]| words.iter().any(|it| it.as_bytes() == bare);
            // The names of text search configurations are alike everywhere, and their OIDs are not.
            has_search_type |= is_among(&["regconfig", "regdictionary"]);
            has_oid |= is_among(&["oid"]);
            quirks.is_server_bound |= is_among(&SERVER_BOUND) || has_search_type && has_oid;
            quirks.uses_user |= token.is_any(&USER);
            quirks.uses_clock |= is_among(&CLOCK);
            quirks.locks_rows |= token.is("for") && begins_row_lock(tokens.clone());
            if word == b"current_setting" {
                quirks.read_setting(literal_argument(tokens.clone()));
            }
        }
        quirks
    }

    /// `None` is a name that is computed.
    pub fn read_setting(&mut self, name: Option<&[u8]>) {
        match name.filter(|name| is_plain_name(name) && (1..=256).contains(&name.len())) {
            Some(name) => _ = self.settings.insert(String::from_utf8_lossy(name).to_lowercase()),
            None => self.hides_setting = true,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.locks_rows |= other.locks_rows;
        self.is_server_bound |= other.is_server_bound;
        self.uses_user |= other.uses_user;
        self.uses_clock |= other.uses_clock;
        self.names_a_moment |= other.names_a_moment;
        self.settings.extend(other.settings.iter().cloned());
        self.hides_setting |= other.hides_setting;
    }
}

/// Whether a literal, or any of a Bind's values, may be a time such as `today`.
pub fn names_a_moment(bytes: &[u8]) -> bool {
    bytes.split(|byte| b"'$\0".contains(byte)).any(|value| {
        let words = value.split(|byte| !byte.is_ascii_alphabetic());
        // An array or a range can have other times before it.
        let mut words =
            words.filter(|word| word.len() > 1 && !word.eq_ignore_ascii_case(b"infinity"));
        words
            .next()
            .is_some_and(|first| MOMENTS.iter().any(|moment| first.eq_ignore_ascii_case(moment)))
    })
}

fn begins_row_lock(mut rest: Cursor) -> bool {
    rest.eat_any(&["update", "share"])
        || rest.eat_all(&["no", "key"])
        || rest.eat_all(&["key", "share"])
}

/// The string that is all there is to a call's first argument.
fn literal_argument<'a>(mut rest: Cursor<'a>) -> Option<&'a [u8]> {
    rest.eat_mark(b'(').then_some(())?;
    let literal = rest.take_if(|token| token.kind == TokenKind::String)?;
    if rest.take_if(|token| token.kind == TokenKind::Cast).is_some() {
        rest.eat("text").then_some(())?;
    }
    (rest.eat_mark(b',') || rest.eat_mark(b')')).then(|| plain_value(&literal))?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Quirks {
        Quirks::of(text.as_bytes(), Syntax::default())
    }

    #[test]
    fn a_setting_is_known_only_by_a_lone_literal() {
        let found =
            of("SELECT current_setting('App.A'), pg_catalog.current_setting('b.c'::text, true)");
        assert_eq!(Vec::from_iter(&found.settings), ["app.a", "b.c"]);
        assert!(!found.hides_setting);
        for call in ["('a.' || x)", "($1)", r"(E'a\x2eb')", ""] {
            assert!(of(&format!("SELECT current_setting{call}")).hides_setting, "{call}");
        }
    }

    #[test]
    fn lookalikes_are_no_quirks() {
        let text =
            "SELECT substring(a FROM 1 FOR 2), 'known', 'buy now', today, 'for update' -- xmin";
        assert_eq!(of(text), Quirks::default());
        assert!(
            of("TABLE t FOR NO KEY UPDATE").locks_rows && of("SELECT ' Now'::date").names_a_moment
        );
    }
}
