//! What a command answers, in a form that any front can show.

use std::time::Duration;

use crate::pg::Diagnostic;

#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Reply {
    /// What was passed over, and why.
    pub warnings: Vec<Diagnostic>,
    /// Laid out as [`super::Command::columns`] says.
    pub rows: Vec<Vec<Value>>,
}

impl Reply {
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

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Value {
    Null,
    Text(String),
    Integer(i64),
    Float(f64),
}

/// A column's name and kind.
pub type Column = (&'static str, Kind);

/// How to get one column's value from a `T`.
pub enum Cell<T> {
    Text(fn(&T) -> String),
    MaybeText(fn(&T) -> Option<String>),
    Count(fn(&T) -> Option<u64>),
    Seconds(fn(&T) -> Option<Duration>),
}

/// A listing of `T`s. Drivers ask for the columns before they ask for the rows, so both come from
/// this one description.
pub struct Layout<T: 'static>(pub &'static [(&'static str, Cell<T>)]);

impl<T> Layout<T> {
    pub fn columns(&self) -> Vec<Column> {
        let kind = |cell: &Cell<T>| match cell {
            Cell::Text(_) | Cell::MaybeText(_) => Kind::Text,
            Cell::Count(_) => Kind::Integer,
            Cell::Seconds(_) => Kind::Float,
        };
        self.0.iter().map(|(name, cell)| (*name, kind(cell))).collect()
    }

    pub fn reply(&self, items: impl IntoIterator<Item = T>) -> Reply {
        let row = |item: T| self.0.iter().map(|(_, cell)| cell.of(&item)).collect();
        Reply { warnings: Vec::new(), rows: items.into_iter().map(row).collect() }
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
