//! Which rows of a listing a request wants, so that a page need not fetch 10,000 tables.

use tokio_postgres::error::SqlState;

use super::options::Options;
use super::report::{Column, Value};
use crate::pg::Diagnostic;

/// The columns that a request can ask to have a value, where the listing has them.
const FILTERS: [&str; 4] = ["state", "set", "schema", "kind"];

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Selection {
    /// In lower case, to be found in the first column.
    search: Option<String>,
    /// Each column's place, and its value.
    equal: Vec<(usize, String)>,
    offset: usize,
    limit: usize,
}

impl Selection {
    pub const ALL: Self = Self { search: None, equal: Vec::new(), offset: 0, limit: usize::MAX };

    /// The first rows.
    pub fn first(limit: usize) -> Self {
        Self { limit, ..Self::ALL }
    }

    pub fn take_from(given: &mut Options, columns: &[Column]) -> Result<Self, Diagnostic> {
        let mut equal = Vec::new();
        for (place, (name, _)) in columns.iter().enumerate() {
            if FILTERS.contains(name) {
                equal.extend(given.text(name)?.map(|value| (place, value)));
            }
        }
        Ok(Self {
            search: given.text("search")?.map(|text| text.to_lowercase()),
            equal,
            offset: count(given, "offset")?.unwrap_or(Self::ALL.offset),
            limit: count(given, "limit")?.unwrap_or(Self::ALL.limit),
        })
    }

    /// The page, and how many rows match in all. `value` is asked only for the columns that decide.
    pub fn apply<T>(
        &self,
        mut rows: Vec<T>,
        value: impl Fn(&T, usize) -> Value,
    ) -> (Vec<T>, usize) {
        rows.retain(|row| self.matches(|place| value(row, place)));
        let total = rows.len();
        (rows.into_iter().skip(self.offset).take(self.limit).collect(), total)
    }

    fn matches(&self, value: impl Fn(usize) -> Value) -> bool {
        let text = |place| if let Value::Text(text) = value(place) { text } else { String::new() };
        self.search.as_ref().is_none_or(|search| text(0).to_lowercase().contains(search))
            && self.equal.iter().all(|(place, value)| text(*place) == *value)
    }
}

pub fn count(given: &mut Options, name: &'static str) -> Result<Option<usize>, Diagnostic> {
    let parse = |text: String| {
        text.parse().map_err(|_| {
            let message = format!("invalid value for option \"{name}\": \"{text}\"");
            Diagnostic::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_hint("Give a whole number, 0 or more.")
        })
    };
    given.text(name)?.map(parse).transpose()
}
