//! Finds the part of a statement that touches data, under EXPLAIN, DECLARE, COPY or CREATE … AS.

use super::cursor::{Cursor, plain_value};
use super::lexer::TokenKind;

/// The first words of every statement that never reads a table's rows for the client.
#[rustfmt::skip]
const UTILITY_WORDS: [&str; 37] = [
    "abort", "alter", "analyse", "analyze", "begin", "checkpoint", "close", "cluster", "comment",
    "commit", "deallocate", "discard", "drop", "end", "fetch", "grant", "import", "listen", "load",
    "lock", "move", "notify", "prepare", "reassign", "reindex", "release", "reset", "revoke",
    "rollback", "savepoint", "security", "set", "show", "start", "truncate", "unlisten", "vacuum",
];

/// The first words of a query or of a statement that changes rows.
pub const QUERY_WORDS: [&str; 8] =
    ["select", "with", "values", "table", "insert", "update", "delete", "merge"];

/// What a statement runs. Each leaves the cursor at the place named. `stored` says that the rows go
/// to a new relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    /// At its first token.
    Query {
        stored: bool,
    },
    /// At the prepared statement's name.
    Execute {
        stored: bool,
    },
    /// After COPY.
    Copy,
    /// At the materialized view's name.
    Refresh,
    /// DO or CALL.
    Code,
    Nothing,
    /// No statement that we know.
    Unknown,
}

/// Steps over a statement's wrappers. `with_no_data` says that it ends in those words.
pub fn unwrap(cursor: &mut Cursor, with_no_data: bool) -> Core {
    if cursor.eat("explain") && !explain_runs_it(cursor) {
        // Even a plain EXPLAIN EXECUTE evaluates the arguments, but it shows no data.
        return Core::Nothing;
    }
    if cursor.eat("declare") {
        cursor.next();
        return if cursor.skip_past("for") { query(cursor, false) } else { Core::Unknown };
    }
    if cursor.eat("create") {
        while cursor.eat_any(&["global", "local", "temp", "temporary", "unlogged"]) {}
        let fills = cursor.eat_any(&["table", "materialized"]) && !with_no_data;
        return if fills && cursor.skip_past("as") { query(cursor, true) } else { Core::Nothing };
    }
    if cursor.eat("refresh") && cursor.eat_all(&["materialized", "view"]) {
        cursor.eat("concurrently");
        return if with_no_data { Core::Nothing } else { Core::Refresh };
    }
    match query(cursor, false) {
        Core::Unknown if cursor.eat("copy") => Core::Copy,
        Core::Unknown if cursor.eat_any(&["do", "call"]) => Core::Code,
        Core::Unknown if cursor.eat_any(&UTILITY_WORDS) => Core::Nothing,
        core => core,
    }
}

fn query(cursor: &mut Cursor, stored: bool) -> Core {
    if cursor.peek().is_some_and(|token| token.is_any(&QUERY_WORDS) || token.is_mark(b'(')) {
        Core::Query { stored }
    } else if cursor.eat("execute") {
        Core::Execute { stored }
    } else {
        Core::Unknown
    }
}

/// Takes the options of EXPLAIN, and says whether they include ANALYZE.
fn explain_runs_it(cursor: &mut Cursor) -> bool {
    let mut options = cursor.clone();
    let listed = options.eat_mark(b'(')
        && options.peek().is_some_and(|token| !token.is_any(&QUERY_WORDS) && !token.is_mark(b'('));
    if !listed {
        let analyze = cursor.eat_any(&["analyze", "analyse"]);
        cursor.eat("verbose");
        return analyze;
    }
    cursor.skip_group();
    let mut analyze = false;
    while let Some(option) = options.take_if(|token| !token.is_mark(b')')) {
        let names_it = option.is_any(&["analyze", "analyse"])
            || option.text == b"\"analyze\""
            || option.kind == TokenKind::UnicodeName;
        if names_it {
            let value = options.peek().as_ref().and_then(plain_value).unwrap_or_default();
            analyze |= ![&b"false"[..], b"off"].iter().any(|no| value.eq_ignore_ascii_case(no));
        }
    }
    analyze
}
