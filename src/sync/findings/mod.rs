//! What the target lacks, or does differently, while every row is in step.
//!
//! Nothing here is stored. It is all read from the two catalogs, so it is the same after a restart,
//! and a finding goes once its remedy has been applied. `freshgate check` looks once, and the
//! [`Watcher`] keeps looking.

mod failover;
mod left_off;
mod locale;
mod row_security;
mod server;
mod settings;
mod watcher;

use super::model::{Pair, Problem, Result};
use server::Server;

pub use self::failover::{Failover, Survival};
pub use self::left_off::{LeftOff, Omissions};
pub use self::row_security::Replicated;
pub use self::watcher::Watcher;

/// The differences between the servers that change answers.
pub async fn differences(pair: &Pair, tables: Vec<Replicated>) -> Result<Vec<Problem>> {
    let mut source = Server::connect("source", &pair.source).await?;
    let mut target = Server::connect("target", &pair.target).await?;
    let mut found = Vec::from_iter(locale::compare(&source, &target).await?);
    found.extend(settings::compare(&mut source, &mut target, pair).await?);
    if !pair.follows_objects() {
        found.extend(row_security::compare(&source, &target, || tables).await?);
    }
    Ok(found)
}
