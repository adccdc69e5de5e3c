//! What a command answers, in a form that any front can show.

use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::json;
use tokio_postgres::error::SqlState;

use crate::pg::Diagnostic;
use crate::sync::Done;

#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Reply {
    /// What was passed over, and why.
    pub warnings: Vec<Diagnostic>,
    /// Laid out as [`super::Command::columns`] says for the API.
    pub rows: Vec<Vec<Value>>,
    /// What the API answers beside the rows.
    pub facts: Facts,
}

pub type Facts = serde_json::Map<String, serde_json::Value>;

impl From<Facts> for Reply {
    fn from(facts: Facts) -> Self {
        Self { facts, ..Self::default() }
    }
}

impl From<Done> for Reply {
    fn from(Done { count, warnings }: Done) -> Self {
        Self::from(Facts::from_iter([("changed".into(), count.into())])).with_warnings(warnings)
    }
}

impl Reply {
    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        let warning = |text| Diagnostic::new(SqlState::WARNING, text);
        Self { warnings: warnings.into_iter().map(warning).collect(), ..self }
    }

    /// The memory that its rows take.
    pub fn bytes(&self) -> usize {
        let text = |value: &Value| if let Value::Text(text) = value { text.len() } else { 0 };
        self.rows.iter().flatten().map(|value| size_of::<Value>() + text(value)).sum()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Text,
    Integer,
    Float,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Value {
    Null,
    Text(String),
    Integer(i64),
    Float(f64),
}

/// A column's name and kind.
pub type Column = (&'static str, Kind);

/// An object whose keys are in the order of the console's columns.
pub struct Row<'a>(pub &'a [Column], pub Vec<Value>);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let plain = |value: &Value| match value {
            Value::Null => json!(null),
            Value::Text(text) => json!(text),
            Value::Integer(number) => json!(number),
            Value::Float(number) => json!(number),
        };
        serializer.collect_map(self.0.iter().map(|(name, _)| name).zip(self.1.iter().map(plain)))
    }
}

/// How to get one column's value from a `T`.
pub enum Cell<T> {
    Text(fn(&T) -> String),
    MaybeText(fn(&T) -> Option<String>),
    Count(fn(&T) -> Option<u64>),
    Seconds(fn(&T) -> Option<Duration>),
}

/// A listing of `T`s. Drivers ask for the columns before they ask for the rows, so both come from
/// this one description.
pub struct Layout<T: 'static> {
    columns: Cells<T>,
    /// After those, and only in the API, where a further key disturbs no script.
    extras: Cells<T>,
}

type Cells<T> = &'static [(&'static str, Cell<T>)];

#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    Console,
    Api,
}

impl<T> Layout<T> {
    pub const fn new(columns: Cells<T>) -> Self {
        Self { columns, extras: &[] }
    }

    pub const fn with_extras(columns: Cells<T>, extras: Cells<T>) -> Self {
        Self { columns, extras }
    }

    fn cells(&self, front: Front) -> impl Iterator<Item = &(&'static str, Cell<T>)> {
        self.columns.iter().chain(self.extras.iter().filter(move |_| front == Front::Api))
    }

    pub fn columns(&self, front: Front) -> Vec<Column> {
        let kind = |cell: &Cell<T>| match cell {
            Cell::Text(_) | Cell::MaybeText(_) => Kind::Text,
            Cell::Count(_) => Kind::Integer,
            Cell::Seconds(_) => Kind::Float,
        };
        self.cells(front).map(|(name, cell)| (*name, kind(cell))).collect()
    }

    /// Of the column at `place`.
    pub fn value(&self, item: &T, place: usize) -> Value {
        self.cells(Front::Api).nth(place).map_or(Value::Null, |(_, cell)| cell.of(item))
    }

    pub fn reply(&self, items: impl IntoIterator<Item = T>) -> Reply {
        let row = |item: T| self.cells(Front::Api).map(|(_, cell)| cell.of(&item)).collect();
        Reply { rows: items.into_iter().map(row).collect(), ..Reply::default() }
    }
}

impl<T> Cell<T> {
    fn of(&self, item: &T) -> Value {
        let value = match self {
            Self::Text(get) => Some(Value::Text(get(item))),
            Self::MaybeText(get) => get(item).map(Value::Text),
            Self::Count(get) => get(item).map(|n| Value::Integer(n.try_into().unwrap_or(i64::MAX))),
            Self::Seconds(get) => get(item).map(|d| Value::Float(d.as_millis() as f64 / 1000.0)),
        };
        value.unwrap_or(Value::Null)
    }
}
