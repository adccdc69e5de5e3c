//! Deals with the tables that the stream cannot continue: all of them, or those that have got commits
//! which a failover has lost.

use std::collections::BTreeSet;

use super::discovery;
use crate::pg::{Lsn, Session};
use crate::sync::lifecycle::recovery;
use crate::sync::model::{Registry, Result, Table, TableEpoch};
use crate::sync::shared::Shared;
use crate::sync::source::continuity::ANOTHER_SOURCE;
use crate::sync::source::inspection;

const LOST: &str = "the source has failed over, and has lost commits that this table has";

/// `cause` says why changes may have been missed.
pub async fn in_all(shared: &Shared, cause: &str) -> Result<()> {
    let tables: Vec<_> = shared.tables.select(|table| table.is_loaded().then(|| table.epoch()));
    let missed = format!("changes may have been missed: {cause}");
    // That is more likely a mistake in --source, which must not empty the target.
    if cause == ANOTHER_SOURCE {
        return shared.tables.fail(&tables, &missed).await;
    }
    recovery::mend_gap(shared, &tables, &missed).await
}

/// The source's WAL from `fork` on is not the one that we have read.
pub async fn after_fork(shared: &Shared, source: &Session, fork: Lsn) -> Result<()> {
    let dropped = shared.tables.select(|it| it.is_dropped().then_some(it.shape().oid));
    let undropped = inspection::looks(source, dropped).await?;
    let tables = shared.tables.registry(|registry| {
        let mut tables = with_lost_commits(registry, fork);
        let is_back = |it: &&Table| it.is_dropped() && undropped.contains_key(&it.shape().oid);
        tables.extend(registry.all().filter(is_back).map(Table::epoch));
        tables
    });
    tracing::info!(%fork, tables_with_lost_commits = tables.len(), "the source has failed over");
    recovery::mend_gap(shared, &tables, LOST).await?;
    // A table that a lost commit has dropped may be gone from the target.
    discovery::look(shared, source, false).await.map(drop)
}

fn with_lost_commits(registry: &Registry, fork: Lsn) -> Vec<TableEpoch> {
    let respelled = registry.all().filter(|it| it.definition.respelled_at > fork);
    let types = BTreeSet::from_iter(respelled.flat_map(|it| &it.shape().types).map(|it| it.oid));
    let has_lost_commits = |table @ Table { definition, cursor, .. }: &&Table| {
        let is_gone = |child: u32| {
            registry.by_source(child).is_none() && !definition.skipped_children.contains(&child)
        };
        cursor.position > fork
            || definition.loaded.as_ref().is_some_and(|loaded| loaded.until > fork)
            // Another table's lane has altered the type, or dropped the partition.
            || table.shape().types.iter().any(|used| types.contains(&used.oid))
            || table.shape().children.iter().any(|child| is_gone(child.oid))
    };
    registry.all().filter(|it| it.is_loaded()).filter(has_lost_commits).map(Table::epoch).collect()
}
