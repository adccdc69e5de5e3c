//! What operators ask of the engine. Each command returns once its effect is in force for reads.

mod add;
mod events;
mod sequences;
mod set_options;
mod sets;
mod tables;

pub use add::{add_configured, add_tables};
pub use events::post_event;
pub use sequences::sync_sequences;
pub use set_options::{SetOptions, TimingKind};
pub use sets::{alter_set, create_set, drop_set, set_started, widen_identities};
pub use tables::{delete, disable, enable, forget_dropped, reload, remove, select};
