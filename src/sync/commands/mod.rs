//! What operators ask of the engine. Each command returns once its effect is in force for reads.

mod add;
mod sets;
mod tables;

pub use add::{TableOptions, add_configured, add_tables, adopt_children};
pub use sets::{SetOptions, alter_set, create_set, drop_set, set_started};
pub use tables::{disable, enable, reload, remove, select};
