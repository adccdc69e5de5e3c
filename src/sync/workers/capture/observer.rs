//! Without event triggers, puts notices in the transactions whose rows need them.
//!
//! Rows can follow DDL sooner than a comparison does. But the source describes a table again before
//! its first row after any DDL. The table is then looked up, and gets the columns that those rows
//! have, and loses the indexes that might refuse them, in the same transaction as the rows.

use std::collections::BTreeSet;

use crate::pg::Session;
use crate::sync::model::{Notice, Observation, Result, Table};
use crate::sync::pgoutput::relation_columns;
use crate::sync::schedule::{Assembler, Transaction};
use crate::sync::shared::Shared;
use crate::sync::source::observation;

pub async fn add_notices(
    shared: &Shared,
    source: &Session,
    assembler: &mut Assembler,
    transactions: &mut [Transaction],
) -> Result<()> {
    let describing = transactions.iter().filter(|it| !it.described.is_empty());
    let xids = Vec::from_iter(describing.clone().map(|it| it.xid));
    let oids = BTreeSet::from_iter(describing.flat_map(|it| it.described.iter().map(|it| it.0)));
    observation::until_visible(source, &xids).await?;
    let observed = observation::read(source, &Vec::from_iter(oids)).await?;
    for transaction in transactions {
        let mut notices = transaction.cue.map(|cue| shared.cues.take(cue)).unwrap_or_default();
        for (oid, relation) in std::mem::take(&mut transaction.described) {
            let Some((table, now)) = followed(shared, oid).zip(observed.get(&oid)) else {
                continue;
            };
            if notices.iter().any(|it| it.shape.oid == oid) {
                continue;
            }
            let (_, streamed) = relation_columns(&relation)?;
            let names = Vec::from_iter(streamed.iter().map(|column| column.name));
            let now = as_streamed(now.clone(), &table, &names);
            let old = table.shape();
            let is_news = now.applied_to(&table.definition).is_none_or(|new| {
                (new.columns.len(), new.indexes.len()) != (old.columns.len(), old.indexes.len())
            });
            if is_news && !old.stands_alone() {
                notices.extend(relatives(shared, source, &table, &names).await?);
            }
            // In those cases, the table will have another definition when the notice is applied.
            if is_news
                || table.is_loading()
                || shared.tables.read(|it| it.backlog.has_ddl(table.id))
            {
                notices.push(now);
            }
        }
        // Parents first: their DDL reaches their children.
        shared.tables.registry(|registry| {
            let depth =
                |oid| registry.with_ancestors(registry.by_source(oid).map(|it| it.id)).len();
            notices.sort_by_cached_key(|it| (depth(it.shape.oid), it.shape.oid));
        });
        notices.dedup_by_key(|it| it.shape.oid);
        for notice in notices {
            assembler.prepend_notice(transaction, notice.shape.oid, &Notice::observed(&notice));
        }
    }
    Ok(())
}

fn followed(shared: &Shared, oid: u32) -> Option<Table> {
    shared.tables.by_source(oid).filter(|it| it.is_streamed() && !shared.goes_both_ways(it))
}

/// The rest of a table's family, whose columns change with its own.
async fn relatives(
    shared: &Shared,
    source: &Session,
    table: &Table,
    streamed: &[&[u8]],
) -> Result<Vec<Observation>> {
    let oids: Vec<u32> = shared.tables.registry(|registry| {
        let family = registry.each(registry.family(table.id));
        family.filter(|it| it.id != table.id).map(|it| it.source_oid).collect()
    });
    let observed = observation::read(source, &oids).await?.into_iter();
    let trim = |(oid, now)| Some(as_streamed(now, &followed(shared, oid)?, streamed));
    Ok(observed.filter_map(trim).collect())
}

/// Leaves out the columns that were added later than the rows were written. A reader would see them
/// before the values that their transaction gave them.
fn as_streamed(mut now: Observation, table: &Table, streamed: &[&[u8]]) -> Observation {
    // Names arrive in the source's encoding.
    let is_streamed = |name: &str| {
        streamed.iter().any(|sent| *sent == name.as_bytes() || !sent.is_ascii() && !name.is_ascii())
    };
    let known = table.shape().columns.len();
    let added = now.shape.columns.iter().skip(known).take_while(|it| is_streamed(&it.name)).count();
    now.has_later_columns = now.shape.columns.len() > known + added;
    now.shape.columns.truncate(known + added);
    now
}
