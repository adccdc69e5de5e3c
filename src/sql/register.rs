//! The grammar of the registers' values, in a SET statement and in a comment.

use std::ops::Range;

use tokio_postgres::error::SqlState;

use super::cursor::{Cursor, plain_value};
use super::lexer::{Lexer, Token, TokenKind};
use super::period::{COMMA_HINT, EXAMPLE_HINT, echo};
use super::{Acceleration, Period, Staleness, Syntax};
use crate::pg::Diagnostic;

const INTEGER_TYPES: [&str; 7] = ["smallint", "int", "integer", "bigint", "int2", "int4", "int8"];
const OTHER_TYPES: [&str; 10] = [
    "numeric", "decimal", "dec", "real", "float", "float4", "float8", "text", "varchar", "unknown",
];
/// Drivers wrap a value in a pair or two of parentheses.
const MAX_NESTING: usize = 16;

/// The outcome of reading a value. The error is boxed to keep every statement small.
pub type Checked<T> = Result<T, Box<Diagnostic>>;

/// Our settings, by their names in SET, SHOW and the start-up packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum OwnSetting {
    #[strum(serialize = "freshgate.waitfordata")]
    Waitfordata,
    #[strum(serialize = "freshgate.max_staleness")]
    MaxStaleness,
    #[strum(serialize = "freshgate.acceleration")]
    Acceleration,
    #[strum(serialize = "freshgate.last_route")]
    LastRoute,
    #[strum(serialize = "freshgate.last_route_reason")]
    LastRouteReason,
}

impl OwnSetting {
    /// Those that can be set.
    pub const REGISTERS: [Self; 3] = [Self::Waitfordata, Self::MaxStaleness, Self::Acceleration];

    pub fn named(name: &[u8]) -> Option<Self> {
        str::from_utf8(name).ok()?.parse().ok()
    }

    /// Like [`Self::named`], but any other name under our prefix is an error. The server takes every
    /// dotted name for a custom setting, so a slip of the pen would leave a register as it is, without a word.
    pub fn spelled(name: &[u8]) -> Checked<Option<Self>> {
        let (own, name) = (Self::named(name), String::from_utf8_lossy(name).to_ascii_lowercase());
        if own.is_some() || !name.starts_with("freshgate.") {
            return Ok(own);
        }
        let message = format!("unrecognized configuration parameter \"{}\"", echo(&name));
        let [first, second, third] = Self::REGISTERS;
        let hint = format!("Freshgate's parameters are {first}, {second} and {third}.");
        Err(Diagnostic::new(SqlState::UNDEFINED_OBJECT, message).with_hint(hint).into())
    }

    pub fn is_register(self) -> bool {
        Self::REGISTERS.contains(&self)
    }

    fn unchangeable(self) -> Box<Diagnostic> {
        let message = format!("parameter \"{self}\" cannot be changed");
        let hint = "To choose where reads run, use SET CURRENT QUERY ACCELERATION.";
        Diagnostic::new(SqlState::CANT_CHANGE_RUNTIME_PARAM, message).with_hint(hint).into()
    }

    /// What a RESET assigns.
    pub(super) fn reset(self) -> Checked<RegisterValue> {
        match self {
            Self::Waitfordata => Ok(RegisterValue::Default),
            Self::MaxStaleness => Ok(RegisterValue::MaxStaleness(None)),
            Self::Acceleration => Ok(RegisterValue::Acceleration(None)),
            _ => Err(self.unchangeable()),
        }
    }
}

/// The values that one source gives the registers: a comment, a login, a SET.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub waitfordata: Option<Period>,
    pub max_staleness: Option<Staleness>,
    pub acceleration: Option<Acceleration>,
}

impl Registers {
    pub fn set(&mut self, setting: OwnSetting, value: &str) -> Checked<()> {
        match setting {
            OwnSetting::Waitfordata => self.waitfordata = Some(value.parse()?),
            OwnSetting::MaxStaleness => self.max_staleness = Some(value.parse()?),
            OwnSetting::Acceleration => self.acceleration = Some(value.parse()?),
            _ => return Err(setting.unchangeable()),
        }
        Ok(())
    }

    /// These, and of `others` those that these leave out.
    pub fn or(self, others: Self) -> Self {
        Self {
            waitfordata: self.waitfordata.or(others.waitfordata),
            max_staleness: self.max_staleness.or(others.max_staleness),
            acceleration: self.acceleration.or(others.acceleration),
        }
    }

    pub fn has(self, setting: OwnSetting) -> bool {
        match setting {
            OwnSetting::Waitfordata => self.waitfordata.is_some(),
            OwnSetting::MaxStaleness => self.max_staleness.is_some(),
            OwnSetting::Acceleration => self.acceleration.is_some(),
            _ => false,
        }
    }
}

/// What a SET assigns. The first three are for WAITFORDATA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterValue {
    Period(Period),
    /// `DEFAULT`, or a RESET.
    Default,
    /// `$n`, counted from 1.
    Parameter(u16),
    /// `None` is `DEFAULT`, or a RESET, in both.
    MaxStaleness(Option<Staleness>),
    Acceleration(Option<Acceleration>),
}

/// Takes a register's name as in Db2, if that comes next. Db2 for z/OS has the longer spelling.
pub(super) fn eat_name(cursor: &mut Cursor) -> Option<OwnSetting> {
    if cursor.eat_all(&["current", "query", "acceleration"]) {
        let is_longer = cursor.eat("waitfordata");
        return Some(if is_longer { OwnSetting::Waitfordata } else { OwnSetting::Acceleration });
    }
    cursor.eat_all(&["current", "query", "waitfordata"]).then_some(OwnSetting::Waitfordata)
}

/// Reads what comes after the setting's name in a SET.
pub(super) fn assignment(setting: OwnSetting, cursor: &mut Cursor) -> Checked<RegisterValue> {
    // The lexer leaves `=-` in one piece.
    let sign = match cursor.take_if(|token| matches!(token.text, b"=" | b"=-" | b"=+")) {
        Some(equals) => &equals.text[1..],
        None if cursor.eat("to") => b"",
        None => b"",
    };
    let value = match setting {
        _ if cursor.eat("default") => setting.reset()?,
        OwnSetting::Waitfordata | OwnSetting::MaxStaleness => value(cursor, setting, sign, 0)?,
        OwnSetting::Acceleration => {
            let words = cursor.by_ref().take(4).map(|it| plain_value(&it).unwrap_or(it.text));
            let words = Vec::from_iter(words).join(&b' ');
            RegisterValue::Acceleration(Some(String::from_utf8_lossy(&words).parse()?))
        }
        _ => return Err(setting.unchangeable()),
    };
    if cursor.at_end() { Ok(value) } else { Err(syntax_error(cursor.peek())) }
}

/// Reads a number of seconds.
fn value(
    cursor: &mut Cursor,
    setting: OwnSetting,
    sign: &[u8],
    depth: usize,
) -> Checked<RegisterValue> {
    let is_period = setting == OwnSetting::Waitfordata;
    let token = cursor.next().ok_or_else(|| syntax_error(None))?;
    let mut found = match token.kind {
        _ if depth > MAX_NESTING => return Err(syntax_error(Some(token))),
        TokenKind::Operators if sign.is_empty() && matches!(token.text, b"-" | b"+") => {
            value(cursor, setting, token.text, depth + 1)?
        }
        TokenKind::Mark(b'(') => {
            let inner = value(cursor, setting, sign, depth + 1)?;
            expect(cursor, |token| token.is_mark(b')'))?;
            inner
        }
        TokenKind::Word if token.is("cast") => {
            expect(cursor, |token| token.is_mark(b'('))?;
            let inner = value(cursor, setting, sign, depth + 1)?;
            expect(cursor, |token| token.is("as"))?;
            let inner = cast(cursor, inner)?;
            expect(cursor, |token| token.is_mark(b')'))?;
            inner
        }
        TokenKind::Parameter if sign.is_empty() && is_period => {
            let number = str::from_utf8(&token.text[1..]).ok().and_then(|n| n.parse().ok());
            let number = number.filter(|&number| number > 0);
            RegisterValue::Parameter(number.ok_or_else(|| syntax_error(Some(token)))?)
        }
        _ => {
            let text = plain_value(&token).ok_or_else(|| syntax_error(Some(token)))?;
            let text = String::from_utf8_lossy(&[sign, text].concat()).into_owned();
            match is_period {
                true => RegisterValue::Period(text.parse()?),
                false => RegisterValue::MaxStaleness(Some(text.parse()?)),
            }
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
        RegisterValue::MaxStaleness(Some(Staleness(bound))) if whole => {
            RegisterValue::MaxStaleness(Some(Staleness(bound.rounded())))
        }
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
    let (mut may_set_it, mut named) = (false, None);
    while let Some(token) = cursor.next() {
        let value = plain_value(&token).unwrap_or_default();
        named = named.or(set_config_refusal(value));
        if value.eq_ignore_ascii_case(b"set_config") && cursor.eat_mark(b'(') {
            let literal = cursor.peek().filter(|name| name.kind == TokenKind::String);
            let name = literal.as_ref().and_then(plain_value);
            may_set_it |= name.is_none_or(|name| set_config_refusal(name).is_some());
        }
    }
    named.filter(|_| may_set_it).map(Box::new)
}

/// The error of a statement that would set `name` through `set_config`, if that is a register.
pub fn set_config_refusal(name: &[u8]) -> Option<Diagnostic> {
    let setting = OwnSetting::named(name).filter(|setting| setting.is_register())?;
    let example = if setting == OwnSetting::Acceleration { "NONE" } else { "5" };
    let message = format!("set_config() cannot set {setting}");
    let hint = format!("Use SET {setting} = {example}, or SET LOCAL for one transaction.");
    Some(Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(hint))
}

/// What the comments that `text[range]` begins with give, such as `/* waitfordata=5 */`. Of several for
/// one register, the last counts.
pub(super) fn hints(text: &[u8], range: Range<usize>, syntax: Syntax) -> Checked<Registers> {
    let tokens = Lexer::starting_at(&text[..range.end], range.start, syntax);
    let comments = tokens.take_while(|token| token.kind == TokenKind::Comment);
    let (found, mut hints) = (comments.filter_map(|it| hint_in(it.text)), Registers::default());
    for (setting, value) in Vec::from_iter(found).into_iter().rev() {
        if !hints.has(setting) {
            hints.set(setting, String::from_utf8_lossy(value).trim().trim_matches('\''))?;
        }
    }
    Ok(hints)
}

fn hint_in(comment: &[u8]) -> Option<(OwnSetting, &[u8])> {
    let body = comment.strip_prefix(b"/*")?.strip_suffix(b"*/")?;
    let (name, value) = body.split_at(body.iter().position(|&byte| byte == b'=')?);
    let setting = OwnSetting::named(&[b"freshgate.", name.trim_ascii()].concat())?;
    setting.is_register().then_some((setting, &value[1..]))
}
