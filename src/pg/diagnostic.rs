//! The one shape of every error that a user reads.

use std::fmt;

use tokio_postgres::error::SqlState;

/// An error in PostgreSQL's style: a code, a short fact, the circumstances and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Diagnostic {
    #[serde(with = "code")]
    pub code: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

impl Diagnostic {
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, hint: None }
    }

    /// Something has to be done first, which the hint names.
    pub fn unready(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint)
    }

    #[must_use]
    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// Adds a sentence after the detail that it has, if any.
    #[must_use]
    pub fn with_more_detail(self, more: String) -> Self {
        let detail = match &self.detail {
            Some(detail) => format!("{detail} {more}"),
            None => more,
        };
        self.with_detail(detail)
    }

    #[must_use]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(detail) = &self.detail {
            write!(f, "\nDETAIL: {detail}")?;
        }
        if let Some(hint) = &self.hint {
            write!(f, "\nHINT: {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostic {}

/// A SQLSTATE as its five characters.
mod code {
    use serde::{Deserialize, Deserializer, Serializer};
    use tokio_postgres::error::SqlState;

    pub fn serialize<S: Serializer>(code: &SqlState, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(code.code())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SqlState, D::Error> {
        String::deserialize(deserializer).map(|code| SqlState::from_code(&code))
    }
}
