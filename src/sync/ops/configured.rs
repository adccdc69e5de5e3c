//! Adds the tables that `--tables` matches, at a start and when the list changes.

use std::sync::Arc;

use super::add::{Known, matching};
use crate::control::DEFAULT_SET;
use crate::pg::{Lsn, TablePattern};
use crate::sync::lifecycle::{Admission, Occasion, Request};
use crate::sync::model::{Result, SyncError, TableOptions};
use crate::sync::objects;
use crate::sync::shared::Shared;
use crate::sync::source::{exclusion, requirements};
use crate::sync::tables::Arrivals;
use crate::sync::workers::discovery;

/// Adds what `--tables` lists and no set has.
pub async fn add(shared: &Shared) -> Result<()> {
    let _one_at_a_time = shared.commands.lock().await;
    listed(shared).await
}

/// Does the same for a new list. If that is refused, the old one stays. After any other failure,
/// discovery adds the tables when it can.
pub async fn replace(shared: &Shared, list: Arc<Vec<TablePattern>>) -> Result<()> {
    let _one_at_a_time = shared.commands.lock().await;
    let earlier = shared.pair.tables.replace(list);
    let removed = shared.tables.arrivals(|it| std::mem::take(&mut it.removed));
    match listed(shared).await {
        Err(refusal @ SyncError::Refused(_)) => {
            shared.pair.tables.replace(earlier);
            shared.tables.arrivals(|it| it.removed.extend(removed));
            // The old list's new tables have gone unnoticed meanwhile. They are looked for now, while
            // the passwords that came with the list are still in force, and else by discovery.
            shared.tables.arrivals(Arrivals::doubt_list);
            discovery::announce_new_list(shared).await.ok();
            return Err(refusal);
        }
        Err(error) => {
            shared.tables.arrivals(Arrivals::doubt_list);
            tracing::warn!(cause = ?error.to_string(), "the new tables are not added yet")
        }
        Ok(()) => {}
    }
    Ok(())
}

async fn listed(shared: &Shared) -> Result<()> {
    let list = shared.pair.tables.get();
    let source = &shared.connect_source("command").await?;
    requirements::require(source, &shared.source_name()).await?;
    // Generated columns and indexes may call the source's functions.
    objects::catch_up(shared).await?;
    discovery::look(shared, source, true).await?;
    let (set, options) = (DEFAULT_SET, &TableOptions::default());
    let mut admission = Admission::new(Request::new(shared, source, set, options, Occasion::Start));
    let patterns = shared.pair.patterns();
    let mut roots =
        matching(shared, source, &patterns, Known::Skip, &mut admission.warnings).await?;
    let excluded = exclusion::among(source, &shared.pair, roots.keys().copied().collect()).await?;
    roots.retain(|oid, _| !excluded.contains(oid));
    admission.warnings.iter().for_each(|warning| tracing::warn!(?warning, "skipped"));
    admission.add(roots).await?;
    let postponed = admission.list_skipped().into_iter();
    let postponed = postponed.map(|(oid, why)| (oid, Vec::from_iter(why.map(|(name, _)| name))));
    shared.tables.arrivals(|it| {
        it.announce(postponed.collect(), Lsn::ZERO);
        it.settle_list(list);
    });
    Ok(())
}
