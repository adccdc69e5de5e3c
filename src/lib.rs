//! Freshgate is a PostgreSQL-wire proxy with a sync engine. A read that asks for it waits until
//! everything the source had committed is applied to the tables that it reads.
//!
//! The product is the `freshgate` program; [`run`] is its entry point and the whole public API.
//! `docs/architecture.md` is the map of the modules.

mod admin;
mod catalog;
mod cli;
mod config;
mod control;
mod freshness;
mod limits;
mod live;
mod nodes;
mod pg;
mod proxy;
mod replica;
mod sql;
mod sync;

pub use cli::run;

/// Internals that this crate's own tests use. Not part of the public API.
#[cfg(feature = "test-support")]
#[doc(hidden)]
pub mod testing {
    pub use crate::catalog::testing::*;
    pub use crate::cli::testing::*;
    pub use crate::freshness::testing::*;
}
