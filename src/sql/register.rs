//! The grammar of the register's value, in a SET statement and in a comment.

use std::ops::Range;

use tokio_postgres::error::SqlState;

use super::cursor::{Cursor, plain_value};
use super::lexer::{Lexer, Token, TokenKind};
use super::period::{COMMA_HINT, EXAMPLE_HINT, echo};
use super::{Period, Syntax};
use crate::pg::Diagnostic;

/// The register's name as a setting, in SET, SHOW and the start-up packet.
pub const REGISTER_SETTING: &str = "freshgate.waitfordata";

const INTEGER_TYPES: [&str; 7] = ["smallint", "int", "integer", "bigint", "int2", "int4", "int8"];
const OTHER_TYPES: [&str; 10] = [
    "numeric", "decimal", "dec", "real", "float", "float4", "float8", "text", "varchar", "unknown",
];
/// Drivers wrap a value in a pair or two of parentheses.
const MAX_NESTING: usize = 16;

/// The outcome of reading a value. The error is boxed to keep every statement small.
pub type Checked<T> = Result<T, Box<Diagnostic>>;

/// What a SET assigns to the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterValue {
    Period(Period),
    /// `DEFAULT`, or a RESET.
    Default,
    /// `$n`, counted from 1.
    Parameter(u16),
}

/// Takes the register's name as in Db2, if that comes next. Db2 for z/OS has the longer spelling.
pub(super) fn eat_name(cursor: &mut Cursor) -> bool {
    cursor.eat_all(&["current", "query", "waitfordata"])
        || cursor.eat_all(&["current", "query", "acceleration", "waitfordata"])
}

/// Reads what comes after the register's name in a SET.
pub(super) fn assignment(cursor: &mut Cursor) -> Checked<RegisterValue> {
    // The lexer leaves `=-` in one piece.
    let sign = match cursor.take_if(|token| matches!(token.text, b"=" | b"=-" | b"=+")) {
        Some(equals) => &equals.text[1..],
        None if cursor.eat("to") => b"",
        None => b"",
    };
    let value = match cursor.eat("default") {
        true => RegisterValue::Default,
        false => value(cursor, sign, 0)?,
    };
    if cursor.at_end() { Ok(value) } else { Err(syntax_error(cursor.peek())) }
}

fn value(cursor: &mut Cursor, sign: &[u8], depth: usize) -> Checked<RegisterValue> {
    let token = cursor.next().ok_or_else(|| syntax_error(None))?;
    let mut found = match token.kind {
        _ if depth > MAX_NESTING => return Err(syntax_error(Some(token))),
        TokenKind::Operators if sign.is_empty() && matches!(token.text, b"-" | b"+") => {
            value(cursor, token.text, depth + 1)?
        }
        TokenKind::Mark(b'(') => {
            let inner = value(cursor, sign, depth + 1)?;
            expect(cursor, |token| token.is_mark(b')'))?;
            inner
        }
        TokenKind::Word if token.is("cast") => {
            expect(cursor, |token| token.is_mark(b'('))?;
            let inner = value(cursor, sign, depth + 1)?;
            expect(cursor, |token| token.is("as"))?;
            let inner = cast(cursor, inner)?;
            expect(cursor, |token| token.is_mark(b')'))?;
            inner
        }
        TokenKind::Parameter if sign.is_empty() => {
            let number = str::from_utf8(&token.text[1..]).ok().and_then(|n| n.parse().ok());
            let number = number.filter(|&number| number > 0);
            RegisterValue::Parameter(number.ok_or_else(|| syntax_error(Some(token)))?)
        }
        _ => {
            let text = plain_value(&token).ok_or_else(|| syntax_error(Some(token)))?;
            RegisterValue::Period(String::from_utf8_lossy(&[sign, text].concat()).parse()?)
        }
    };
    while cursor.take_if(|token| token.kind == TokenKind::Cast).is_some() {
        found = cast(cursor, found)?;
    }
    Ok(found)
}

/// Reads the name of a type, and applies it to `value`.
fn cast(cursor: &mut Cursor, value: RegisterValue) -> Checked<RegisterValue> {
    if cursor.eat("pg_catalog") {
        expect(cursor, |token| token.is_mark(b'.'))?;
    }
    let whole = cursor.eat_any(&INTEGER_TYPES);
    if !(whole || cursor.eat_any(&OTHER_TYPES) || cursor.eat_all(&["double", "precision"])) {
        return Err(syntax_error(cursor.peek()));
    }
    cursor.skip_group();
    Ok(match value {
        RegisterValue::Period(period) if whole => RegisterValue::Period(period.rounded()),
        other => other,
    })
}

fn expect(cursor: &mut Cursor, wanted: impl FnOnce(&Token) -> bool) -> Checked<()> {
    cursor.take_if(wanted).map(drop).ok_or_else(|| syntax_error(cursor.peek()))
}

fn syntax_error(at: Option<Token>) -> Box<Diagnostic> {
    let message = match at {
        Some(token) => {
            format!("syntax error at or near \"{}\"", echo(&String::from_utf8_lossy(token.text)))
        }
        None => "syntax error at end of input".into(),
    };
    let hint = match at {
        Some(token) if token.is_mark(b',') => COMMA_HINT,
        Some(token) if token.is_any(&["select", "with"]) => "End the SET with a semicolon.",
        _ => EXAMPLE_HINT,
    };
    Box::new(Diagnostic::new(SqlState::SYNTAX_ERROR, message).with_hint(hint))
}

/// The server would accept `set_config('freshgate.waitfordata', …)` as a setting of its own, and the
/// client would go on reading without a wait. Where the name is computed, any literal may supply it.
pub(super) fn refuse_set_config(mut cursor: Cursor) -> Option<Box<Diagnostic>> {
    let (mut may_set_it, mut is_named) = (false, false);
    while let Some(token) = cursor.next() {
        let value = plain_value(&token).unwrap_or_default();
        is_named |= is_register_setting(value);
        if value.eq_ignore_ascii_case(b"set_config") && cursor.eat_mark(b'(') {
            let literal = cursor.peek().filter(|name| name.kind == TokenKind::String);
            may_set_it |= literal.as_ref().and_then(plain_value).is_none_or(is_register_setting);
        }
    }
    (may_set_it && is_named).then(|| set_config_refusal().into())
}

pub fn is_register_setting(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(REGISTER_SETTING.as_bytes())
}

/// The error for any other setting under our prefix. The server takes every dotted name for a custom
/// setting, so a slip of the pen would leave the register at 0 without a word.
pub fn misspelled_setting(name: &[u8]) -> Option<Diagnostic> {
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    (name.starts_with("freshgate.") && name != REGISTER_SETTING).then(|| {
        let message = format!("unrecognized configuration parameter \"{}\"", echo(&name));
        let hint = format!("Freshgate's only parameter is {REGISTER_SETTING}.");
        Diagnostic::new(SqlState::UNDEFINED_OBJECT, message).with_hint(hint)
    })
}

/// The error of a statement that would set the register through `set_config`.
pub fn set_config_refusal() -> Diagnostic {
    let message = format!("set_config() cannot set {REGISTER_SETTING}");
    let hint = format!("Use SET {REGISTER_SETTING} = 5, or SET LOCAL for one transaction.");
    Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(hint)
}

/// The last `/* waitfordata=5 */` among the comments that `text[range]` begins with.
pub(super) fn hint(text: &[u8], range: Range<usize>, syntax: Syntax) -> Option<Checked<Period>> {
    let tokens = Lexer::starting_at(&text[..range.end], range.start, syntax);
    let comments = tokens.take_while(|token| token.kind == TokenKind::Comment);
    comments.filter_map(|comment| hint_in(comment.text)).last()
}

fn hint_in(comment: &[u8]) -> Option<Checked<Period>> {
    let body = comment.strip_prefix(b"/*")?.strip_suffix(b"*/")?;
    let (name, value) = body.split_at(body.iter().position(|&byte| byte == b'=')?);
    if !name.trim_ascii().eq_ignore_ascii_case(b"waitfordata") {
        return None;
    }
    let value = String::from_utf8_lossy(&value[1..]);
    Some(value.trim().trim_matches('\'').parse().map_err(Box::new))
}
