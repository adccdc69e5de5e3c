//! SQL text in, facts out. Nothing here does I/O.
//!
//! [`statements`] splits and classifies the text of every Query and Parse. A statement that may
//! read data is reduced to its [`Shape`], from which the catalog finds the tables.

mod acceleration;
mod classify;
mod cursor;
mod effects;
mod lexer;
mod period;
mod quirks;
mod reads;
mod register;
mod setting;
mod shape;
mod split;
mod statement;
mod syntax;
#[cfg(test)]
mod tests;
mod transaction;
mod wrapper;

pub use acceleration::Acceleration;
pub use cursor::Cursor;
pub use effects::{Doubt, Effects, MAX_CUSTOM_SETTINGS, is_plain_name, mentions};
pub use lexer::{Token, TokenKind};
pub use period::{Period, Staleness};
pub use quirks::{Quirks, names_a_moment};
pub use reads::{Access, Call, Code, Language, Name, Notation, Reads};
pub use register::{Checked, OwnSetting, RegisterValue, Registers, set_config_refusal};
pub use shape::{Shape, Unreadable};
pub use split::statements;
pub use statement::{Isolation, Kind, Statement, Traits, Transaction};
pub use syntax::{Encoding, Syntax};
