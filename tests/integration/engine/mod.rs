//! The sync engine and the fence.

mod bulk;
mod comparison;
mod dropped_reads;
mod drops;
mod encodings;
mod fence;
mod filters;
mod history;
mod lanes;
mod loads;
mod locales;
mod merging;
mod observed;
mod overlaps;
mod partitions;
mod random_ddl;
mod reverse;
pub mod rig;
mod schema_changes;
mod shared_types;
mod staleness;
mod streaming;
mod timing;
mod triggers;
mod unusual_ddl;
mod values;
mod writes;
