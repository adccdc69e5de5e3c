//! The source's tables, synchronized or not.

use std::collections::BTreeMap;

use tokio_postgres::error::SqlState;

use crate::pg::TableName;
use crate::sync::model::{Column, Key, Result, SourceTable, SyncError};
use crate::sync::shared::Shared;
use crate::sync::source::candidates::{self, Candidate, Needs};
use crate::sync::source::sizes::{self, Size};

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
    let sizes = sizes::read(&session, &Vec::from_iter(found.keys().copied())).await?;
    let describe = |candidate: &Candidate| {
        let set = shared.tables.by_source(candidate.shape.oid).map(|table| table.set.to_string());
        let tree = candidates::tree_of(candidate.shape.oid, &found);
        let unfit = tree
            .iter()
            .filter(|_| set.is_none())
            .find_map(|part| part.plan(&publication, Needs::default()).err());
        let sizes = || tree.iter().filter_map(|part| sizes.get(&part.shape.oid));
        let total = |of: fn(&Size) -> u64| {
            sizes().any(|it| it.is_analyzed).then(|| sizes().map(of).fold(0, u64::saturating_add))
        };
        SourceTable {
            name: candidate.shape.name.clone(),
            estimated_rows: total(|size| size.rows),
            estimated_bytes: total(|size| size.bytes),
            unanalyzed: sizes().filter(|it| !it.is_analyzed && it.bytes > 0).count() as u64,
            set,
            fit_with: if unfit.is_some() { fit_with(&tree, &publication) } else { Vec::new() },
            unfit: unfit.map(|why| SyncError::from(why).to_string()),
        }
    };
    Ok(oids.iter().filter_map(|oid| found.get(oid)).map(describe).collect())
}

/// Whether some columns would do as a key is known only once they are named.
fn fit_with(tree: &[&Candidate], publication: &str) -> Vec<&'static str> {
    let whole = Needs { full_refresh: true, ..Needs::default() };
    let can_be_read = tree.iter().all(|part| part.plan(publication, whole).is_ok());
    let lacks_key = tree.iter().any(|part| Key::choose(&part.shape, None).is_err());
    let is_logged = tree.iter().all(|part| part.shape.logged);
    let options = [("key", can_be_read && lacks_key && is_logged), ("refresh", can_be_read)];
    options.into_iter().filter_map(|(option, helps)| helps.then_some(option)).collect()
}

/// The columns of one table, in their order.
pub async fn columns(shared: &Shared, table: &TableName) -> Result<Vec<Column>> {
    let (session, publication) = (shared.connect_source("command").await?, shared.source_name());
    let listed = candidates::list(&session).await?.into_iter();
    let oids = Vec::from_iter(listed.filter_map(|(oid, name)| (name == *table).then_some(oid)));
    let found = candidates::read(&session, &publication, &oids, false).await?.into_values().next();
    found.map(|it| it.shape.columns).ok_or_else(|| {
        let message = format!("the source has no table {table}");
        SyncError::refused(
            SqlState::UNDEFINED_TABLE,
            message,
            "SHOW SOURCE TABLES lists what there is.",
        )
    })
}
