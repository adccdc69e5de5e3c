//! Reads what `--schema full` follows from the catalog of either server. It takes no locks.

mod catalog;
mod lister;
mod object;
pub mod versions;

pub use catalog::Catalog;
pub use lister::Lister;
pub use object::{Address, Code, Facts, Grant, Object, PUBLIC, Power, Rights};
