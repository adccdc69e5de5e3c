//! Forgets tables, and drops their target tables if that is asked for.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{guards, publishing};
use crate::control::Store;
use crate::freshness::TableId;
use crate::pg::Diagnostic;
use crate::sync::model::Result;
use crate::sync::shared::Shared;
use crate::sync::target::{self, COMMAND_ATTEMPTS, dropping};

/// Thousands of drops in one transaction would fill the target's lock table.
const MAX_DROPS_AT_ONCE: usize = 100;

/// For an operator: the tables stay out until the next start. The caller has the lock on commands.
pub async fn remove(shared: &Shared, ids: &[TableId], drop_target: bool) -> Result<()> {
    let is_too_many = drop_target && ids.len() > MAX_DROPS_AT_ONCE;
    let lots = if is_too_many { lots(shared, ids).await? } else { vec![ids.to_vec()] };
    let mut removed = 0;
    for lot in lots {
        let oids =
            Vec::from_iter(lot.iter().filter_map(|id| Some(shared.tables.get(*id)?.shape().oid)));
        if let Err(refusal) = delete(shared, &lot, drop_target).await {
            let (why, done) = (
                Diagnostic::from(refusal),
                format!("{removed} tables were removed and dropped before it."),
            );
            return Err(if removed == 0 { why } else { why.with_more_detail(done) }.into());
        }
        shared.tables.arrivals(|arrivals| arrivals.removed.extend(oids));
        removed += lot.len();
    }
    guards::release(shared).await;
    publishing::prune_if_connected(shared).await;
    Ok(())
}

/// In one transaction. After an error that needs no restart, nothing has changed.
pub async fn delete(shared: &Shared, ids: &[TableId], drop_target: bool) -> Result<()> {
    let drop = async |store: &Store| {
        if !drop_target {
            return Ok(());
        }
        // A load has a lock on its table for as long as it runs.
        shared.tables.loads().stop(ids);
        let tables = Vec::from_iter(ids.iter().filter_map(|id| shared.tables.get(*id)));
        dropping::drop_tables(shared.ddl(store.session(), COMMAND_ATTEMPTS), &tables).await
    };
    shared.tables.remove(ids, drop).await
}

/// Divides tables among transactions. Those that inheritance or a foreign key ties stay together.
async fn lots(shared: &Shared, ids: &[TableId]) -> Result<Vec<Vec<TableId>>> {
    let on_target = target::inspection::ties(&shared.connect_target("command").await?).await?;
    let tables = Vec::from_iter(ids.iter().filter_map(|id| shared.tables.get(*id)));
    let by_oid = HashMap::from_iter(tables.iter().map(|table| (table.target_oid, table.id)));
    let mut ties = HashMap::<TableId, Vec<TableId>>::default();
    for (a, b) in on_target.iter().filter_map(|(a, b)| by_oid.get(a).zip(by_oid.get(b))) {
        ties.entry(*a).or_default().push(*b);
    }
    // A partition is attached on the target only once it has been loaded.
    for table in &tables {
        for parent in table.shape().parents.iter().filter_map(|oid| shared.tables.by_source(*oid)) {
            ties.entry(table.id).or_default().push(parent.id);
            ties.entry(parent.id).or_default().push(table.id);
        }
    }
    let (mut left, mut lots) = (BTreeSet::from_iter(ids.iter().copied()), Vec::new());
    while !left.is_empty() {
        let (mut lot, mut tied) = (Vec::new(), Vec::new());
        while let Some(id) =
            tied.pop().or_else(|| left.first().copied().filter(|_| lot.len() < MAX_DROPS_AT_ONCE))
        {
            lot.extend(left.take(&id));
            tied.extend(ties.remove(&id).unwrap_or_default());
        }
        lots.push(lot);
    }
    Ok(lots)
}
