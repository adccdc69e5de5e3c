//! The grammar of SET, RESET and SHOW. Each function starts after the statement's first word.

use super::cursor::{Cursor, plain_value};
use super::register;
use super::transaction::isolation_among_modes;
use super::{Isolation, Kind, OwnSetting, Traits, Transaction};
use crate::pg::Diagnostic;

/// The settings that the proxy tracks.
enum Setting {
    Own(OwnSetting),
    Misspelled(Box<Diagnostic>),
    Isolation,
    DefaultIsolation,
    SearchPath,
    Syntax,
    /// A name that we cannot spell.
    Unknown,
    Other,
}

pub fn set(cursor: &mut Cursor, traits: &mut Traits) -> Kind {
    let local = cursor.eat("local");
    let mut scoped = cursor.clone();
    if scoped.eat("session") && !scoped.clone().eat_any(&["characteristics", "authorization"]) {
        *cursor = scoped;
    }
    let from_modes = |found: Option<Transaction>| found.map_or(Kind::Utility, Kind::Transaction);
    let default = |isolation| Transaction::SetDefaultIsolation { local, isolation };
    if cursor.eat_all(&["transaction", "snapshot"]) {
        return Kind::Transaction(Transaction::ImportSnapshot);
    } else if cursor.eat("transaction") {
        let isolation = isolation_among_modes(cursor);
        return from_modes(isolation.map(|level| Transaction::SetIsolation(Some(level))));
    } else if cursor.eat_all(&["session", "characteristics"]) {
        return from_modes(isolation_among_modes(cursor).map(|level| default(Some(level))));
    }
    match setting(cursor) {
        Setting::Own(own) => Kind::SetRegister { local, value: register::assignment(own, cursor) },
        Setting::Misspelled(error) => Kind::SetRegister { local, value: Err(error) },
        Setting::Isolation => Kind::Transaction(Transaction::SetIsolation(isolation(cursor))),
        Setting::DefaultIsolation => Kind::Transaction(default(isolation(cursor))),
        other => changed(&other, traits),
    }
}

pub fn reset(cursor: &mut Cursor, traits: &mut Traits) -> Kind {
    traits.is_reset = true;
    if cursor.eat("all") && cursor.at_end() {
        (traits.changes_search_path, traits.changes_syntax) = (true, true);
        return Kind::ResetAll;
    }
    match setting(cursor) {
        Setting::Own(own) if cursor.at_end() => {
            Kind::SetRegister { local: false, value: own.reset() }
        }
        Setting::Isolation => Kind::Transaction(Transaction::SetIsolation(None)),
        Setting::DefaultIsolation => {
            Kind::Transaction(Transaction::SetDefaultIsolation { local: false, isolation: None })
        }
        other => changed(&other, traits),
    }
}

pub fn show(cursor: &mut Cursor, traits: &mut Traits) -> Kind {
    traits.returns_rows = true;
    match setting(cursor) {
        Setting::Own(own) if cursor.at_end() => Kind::ShowRegister(own),
        _ => {
            traits.is_show = true;
            Kind::Utility
        }
    }
}

fn changed(setting: &Setting, traits: &mut Traits) -> Kind {
    match setting {
        Setting::SearchPath => traits.changes_search_path = true,
        Setting::Syntax => traits.changes_syntax = true,
        Setting::Unknown => traits.may_change_any_setting(),
        _ => {}
    }
    Kind::Utility
}

fn setting(cursor: &mut Cursor) -> Setting {
    if let Some(own) = register::eat_name(cursor) {
        return Setting::Own(own);
    } else if cursor.eat_all(&["transaction", "isolation", "level"]) {
        return Setting::Isolation;
    } else if cursor.eat_all(&["session", "authorization"]) {
        return Setting::SearchPath;
    }
    let Some(mut name) = cursor.name() else { return Setting::Unknown };
    while cursor.eat_mark(b'.') {
        name.push(b'.');
        name.extend(cursor.name().unwrap_or_default());
    }
    // Even quoted, the name of a setting is not case-sensitive.
    name.make_ascii_lowercase();
    match name.as_slice() {
        b"transaction_isolation" => Setting::Isolation,
        b"default_transaction_isolation" => Setting::DefaultIsolation,
        b"search_path" | b"schema" | b"role" | b"session_authorization" => Setting::SearchPath,
        b"client_encoding" | b"names" | b"standard_conforming_strings" => Setting::Syntax,
        name => OwnSetting::spelled(name)
            .map_or_else(Setting::Misspelled, |own| own.map_or(Setting::Other, Setting::Own)),
    }
}

/// Reads `= value` or `TO value`.
fn isolation(cursor: &mut Cursor) -> Option<Isolation> {
    Isolation::named(plain_value(&cursor.nth(1)?)?)
}
