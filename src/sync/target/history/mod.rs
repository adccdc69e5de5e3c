//! History tables, apart from the changes that a lane writes to them.

pub mod rows;
pub mod table;
