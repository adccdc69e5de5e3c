//! The tasks of one run of the engine, and what has to be done before they start. Each runs until
//! something calls for a restart.

pub mod apply;
pub mod attach;
pub mod capture;
pub mod comparison;
pub mod cycles;
pub mod discovery;
pub mod fills;
pub mod gaps;
pub mod late_indexes;
pub mod load;
pub mod objects;
pub mod pruning;
mod readers;
pub mod recheck;
pub mod release;
pub mod retention;
pub mod takeover;
pub mod two_way;
pub mod upkeep;
pub mod watchdog;
