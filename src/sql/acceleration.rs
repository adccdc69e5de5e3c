//! The value of `CURRENT QUERY ACCELERATION`.

use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tokio_postgres::error::SqlState;

use super::period::echo;
use crate::pg::Diagnostic;

/// Where reads run, on the routed port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Acceleration {
    None,
    #[default]
    #[strum(serialize = "ENABLE WITH FAILBACK")]
    Failback,
    Eligible,
    Enable,
    All,
}

impl FromStr for Acceleration {
    type Err = Diagnostic;

    /// Underscores can stand for the spaces, which a connection option would have to escape.
    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let words =
            Vec::from_iter(text.split([' ', '_']).filter(|word| !word.is_empty())).join(" ");
        let mut all = <Self as strum::VariantArray>::VARIANTS.iter().copied();
        all.find(|value| value.to_string().eq_ignore_ascii_case(&words)).ok_or_else(|| {
            let message = format!("invalid value for ACCELERATION: \"{}\"", echo(text));
            Diagnostic::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_hint("Use NONE, ENABLE WITH FAILBACK, ELIGIBLE, ENABLE or ALL.")
        })
    }
}

impl<'de> Deserialize<'de> for Acceleration {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let expected = "expected one of none, enable with failback, eligible, enable and all";
        String::deserialize(from)?.parse().map_err(|_| D::Error::custom(expected))
    }
}
