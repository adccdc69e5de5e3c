//! Tests of the module through its entry points. What a statement reads is checked against a real
//! server, in tests/integration/analysis.

mod bodies;
mod classification;
mod effects;
mod properties;
mod register;
mod stress;

use super::{Statement, Syntax, statements};

#[track_caller]
fn only(text: &str) -> Statement {
    let found: Vec<_> = statements(text.as_bytes(), Syntax::default()).collect();
    let [statement] = found.try_into().unwrap_or_else(|found| panic!("{text}: {found:?}"));
    statement
}
