//! The source's tables, synchronized or not.

use std::collections::BTreeMap;

use crate::pg::TableName;
use crate::sync::model::{Result, SourceTable, SyncError};
use crate::sync::shared::Shared;
use crate::sync::source::candidates::{self, Candidate, Needs};

/// Each partition or inheritance child among the source's tables, with its parent.
pub async fn parts(shared: &Shared) -> Result<Vec<(TableName, TableName)>> {
    let session = shared.connect_source("command").await?;
    let names = candidates::list(&session).await?;
    let names = BTreeMap::from_iter(names);
    let ties =
        "SELECT inhrelid, inhparent FROM pg_inherits WHERE NOT inhdetachpending ORDER BY 1, 2";
    let ties = session.query(ties, &[]).await?;
    let name = |oid: u32| names.get(&oid).cloned();
    Ok(ties.iter().filter_map(|tie| name(tie.get(0)).zip(name(tie.get(1)))).collect())
}

/// `like` is looked for in `schema.table`, in any case. `%` and `_` are as in SQL.
pub async fn search(shared: &Shared, like: Option<&str>) -> Result<Vec<SourceTable>> {
    let (session, publication) = (shared.connect_source("command").await?, shared.source_name());
    let (mut oids, names): (Vec<u32>, Vec<TableName>) =
        candidates::list(&session).await?.into_iter().unzip();
    if let Some(like) = like {
        let names: Vec<String> =
            names.iter().map(|name| format!("{}.{}", name.schema, name.name)).collect();
        let search = "SELECT ARRAY(SELECT oid FROM unnest($1::oid[], $2::text[]) WITH ORDINALITY t (oid, name, place)
                WHERE name ILIKE '%' || $3 || '%' ORDER BY place)";
        oids = session.query_one(search, &[&oids, &names, &like]).await?.get(0);
    }
    let found =
        candidates::read_with_descendants(&session, &publication, oids.clone(), false).await?;
    let describe = |candidate: &Candidate| {
        let set = shared.tables.by_source(candidate.shape.oid).map(|table| table.set.to_string());
        let tree = candidates::tree_of(candidate.shape.oid, &found);
        let unfit = tree
            .iter()
            .filter(|_| set.is_none())
            .find_map(|part| part.plan(&publication, Needs::default()).err());
        let estimates = || tree.iter().filter_map(|part| part.own_estimate());
        SourceTable {
            name: candidate.shape.name.clone(),
            estimated_rows: estimates().map(|(rows, _)| rows).reduce(u64::saturating_add),
            estimated_bytes: estimates().map(|(_, bytes)| bytes).reduce(u64::saturating_add),
            set,
            unfit: unfit.map(|why| SyncError::from(why).to_string()),
        }
    };
    Ok(oids.iter().filter_map(|oid| found.get(oid)).map(describe).collect())
}
