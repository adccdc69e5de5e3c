//! What operators ask for. Each command returns once its effect is in force for reads.

pub mod add;
pub mod blockers;
pub mod check;
pub mod configured;
pub mod events;
pub mod gauges;
pub mod objects;
pub(super) mod problems;
pub mod sequences;
pub mod sets;
pub mod source_tables;
pub mod status;
pub mod tables;
pub mod uninstall;
pub mod verify;
