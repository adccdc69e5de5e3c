//! A Citus cluster as the target. `make test-citus` runs these.

mod adding;
mod cluster;
mod faults;
mod lab;
mod objects;
#[path = "../integration/engine/rig.rs"]
#[allow(dead_code, reason = "the other tests use more of it")]
mod rig;
mod rows;
mod schema_changes;
mod setup;
#[path = "../integration/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the other tests use more of it")]
mod support;
mod tripwire;
