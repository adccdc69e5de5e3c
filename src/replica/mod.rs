//! WAITFORDATA over a replica that PostgreSQL itself keeps: a native subscription, or a physical
//! standby. Nothing is installed on either server.

mod standby;
mod subscription;
mod watch;

pub use watch::{Kind, Watch};
