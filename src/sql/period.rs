//! The registers' values that are seconds.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rust_decimal::prelude::ToPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, Type};

use crate::pg::Diagnostic;

const MAX_SECONDS: u32 = 3600;
/// How much of a refused value an error repeats.
const MAX_ECHO_CHARS: usize = 40;

pub(super) const EXAMPLE_HINT: &str =
    "Give the seconds to wait, from 0.0 to 3600.0, as in SET CURRENT QUERY WAITFORDATA = 2.5.";
pub(super) const COMMA_HINT: &str = "Use a decimal point, not a comma: 1.5 rather than 1,5.";

/// What errors call a register, and how they tell to set it.
struct Wording {
    name: &'static str,
    hint: &'static str,
}

const WAITFORDATA: Wording = Wording { name: "WAITFORDATA", hint: EXAMPLE_HINT };
const MAX_STALENESS: Wording = Wording {
    name: "freshgate.max_staleness",
    hint: "Give the seconds, from 0.0 to 3600.0, as in SET freshgate.max_staleness = 0.5.",
};

/// How long a read may wait: 0.0 to 3600.0 seconds, in whole milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(Decimal);

/// How young a commit may be for a waiting read to miss it, in the same range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Staleness(pub(super) Period);

impl Period {
    pub fn is_zero(self) -> bool {
        self.0.is_zero()
    }

    pub fn duration(self) -> Duration {
        let milliseconds = (self.0 * Decimal::ONE_THOUSAND).to_u64();
        Duration::from_millis(milliseconds.expect("a period is at most an hour"))
    }

    /// Decodes a parameter of a Bind message. `type_oid` is 0 if the client named no type, and
    /// then a binary value is taken as `numeric`.
    pub fn from_bound(
        value: Option<&[u8]>,
        type_oid: u32,
        binary: bool,
    ) -> Result<Self, Diagnostic> {
        let value = value.ok_or_else(|| WAITFORDATA.not_a_number("NULL"))?;
        if !binary {
            return String::from_utf8_lossy(value).parse();
        }
        let kind = if type_oid == 0 { Some(Type::NUMERIC) } else { Type::from_oid(type_oid) };
        let text = kind.and_then(|kind| binary_as_text(&kind, value)).ok_or_else(|| {
            let message = "the value bound for WAITFORDATA is not a number";
            Diagnostic::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
                .with_hint("Bind it as numeric, a float, an integer or text.")
        })?;
        text.parse()
    }

    /// The value as a `numeric` in the protocol's binary format.
    pub fn to_binary_numeric(self) -> Vec<u8> {
        let milliseconds = self.duration().as_millis();
        let digits = [(milliseconds / 1000) as u16, (milliseconds % 1000 * 10) as u16];
        let header = [2, 0, 0, self.shown().scale() as u16];
        header.iter().chain(&digits).flat_map(|field| field.to_be_bytes()).collect()
    }

    /// The value as a cast to an integer type would leave it.
    pub(super) fn rounded(self) -> Self {
        Self(self.0.round_dp_with_strategy(0, RoundingStrategy::MidpointAwayFromZero))
    }

    fn shown(self) -> Decimal {
        let mut shown = self.0.normalize();
        shown.rescale(shown.scale().max(1));
        shown
    }
}

impl FromStr for Period {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let seconds = WAITFORDATA.seconds(text)?;
        // Whoever asks for any wait at all must not be given none.
        let milliseconds = ((seconds * 1000.0).round() as i64).max(i64::from(seconds > 0.0));
        Ok(Self(Decimal::new(milliseconds, 3)))
    }
}

/// Shows at least one decimal: `0.0`, `120.0`, `0.25`.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown().fmt(f)
    }
}

impl Staleness {
    pub fn duration(self) -> Duration {
        self.0.duration()
    }
}

impl FromStr for Staleness {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        // A bound is rounded down. As a float, 0.57 is a little short of itself.
        let microseconds = (MAX_STALENESS.seconds(text)? * 1e6).round() as i64;
        Ok(Self(Period(Decimal::new(microseconds / 1000, 3))))
    }
}

impl fmt::Display for Staleness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_file(deserializer)
    }
}

impl<'de> Deserialize<'de> for Staleness {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_file(deserializer)
    }
}

fn from_file<'de, T: FromStr<Err = Diagnostic>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected seconds from 0.0 to 3600.0")]
    enum Written {
        Number(f64),
        Text(String),
    }
    let text = match Written::deserialize(deserializer)? {
        Written::Number(seconds) => seconds.to_string(),
        Written::Text(text) => text,
    };
    text.parse().map_err(|error: Diagnostic| {
        D::Error::custom(format!("{}; give seconds from 0.0 to 3600.0", error.message))
    })
}

impl Wording {
    fn seconds(&self, text: &str) -> Result<f64, Diagnostic> {
        let text = text.trim();
        // A float takes every spelling and size of a number; the decimal then has it exactly.
        let seconds = text.parse::<f64>().ok().filter(|seconds| !seconds.is_nan());
        let seconds = seconds.ok_or_else(|| self.not_a_number(text))?;
        if !(0.0..=f64::from(MAX_SECONDS)).contains(&seconds) {
            let message = format!("{} is out of range for {}", echo(text), self.name);
            return Err(
                Diagnostic::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(self.hint)
            );
        }
        Ok(seconds)
    }

    fn not_a_number(&self, text: &str) -> Diagnostic {
        let message = format!("invalid value for {}: \"{}\"", self.name, echo(text));
        let has_decimal_comma =
            text.replacen(',', ".", 1).parse::<f64>().is_ok() && text.contains(',');
        Diagnostic::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
            .with_hint(if has_decimal_comma { COMMA_HINT } else { self.hint })
    }
}

/// Repeats only ASCII, which reads the same in every client encoding.
pub(super) fn echo(text: &str) -> String {
    let shown = |c: char| if c.is_ascii_graphic() || c == ' ' { c } else { '?' };
    text.chars().take(MAX_ECHO_CHARS).map(shown).collect()
}

fn binary_as_text(kind: &Type, value: &[u8]) -> Option<String> {
    fn decode<'a, T: FromSql<'a> + ToString>(kind: &Type, value: &'a [u8]) -> Option<String> {
        T::from_sql(kind, value).ok().map(|value| value.to_string())
    }
    match *kind {
        Type::INT2 => decode::<i16>(kind, value),
        Type::INT4 => decode::<i32>(kind, value),
        Type::INT8 => decode::<i64>(kind, value),
        Type::FLOAT4 => decode::<f32>(kind, value),
        Type::FLOAT8 => decode::<f64>(kind, value),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::UNKNOWN => decode::<&str>(kind, value),
        Type::NUMERIC => numeric_as_text(value),
        _ => None,
    }
}

/// A binary `numeric` is a count, a weight, a sign, a scale, and then digits in base 10,000.
fn numeric_as_text(value: &[u8]) -> Option<String> {
    let (fields, []) = value.as_chunks::<2>() else { return None };
    let ([count, weight, sign, _scale], digits) = fields.split_first_chunk::<4>()?;
    let sign = match u16::from_be_bytes(*sign) {
        0x0000 => "",
        0x4000 => "-",
        0xC000 => return Some("NaN".into()),
        0xD000 => return Some("Infinity".into()),
        0xF000 => return Some("-Infinity".into()),
        _ => return None,
    };
    let digits: Vec<u16> = digits.iter().map(|digit| u16::from_be_bytes(*digit)).collect();
    if digits.len() != usize::from(u16::from_be_bytes(*count)) || digits.iter().any(|&d| d > 9999) {
        return None;
    }
    let digits: String = digits.iter().map(|digit| format!("{digit:04}")).collect();
    let exponent = 4 * (i32::from(i16::from_be_bytes(*weight)) + 1);
    Some(format!("{sign}0.{digits}0e{exponent}").parse::<f64>().ok()?.to_string())
}
