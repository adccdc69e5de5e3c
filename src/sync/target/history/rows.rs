//! What a load adds to a history table, and pruning it.

use std::pin::pin;

use futures_util::SinkExt;

use crate::pg::{Diagnostic, Lsn, Session, quote_list};
use crate::sync::model::{Definition, History, Result, STAMP};

/// One transaction deletes at most this many rows.
const BATCH_ROWS: u64 = 50_000;

/// Why a load at `position` cannot be recorded yet, if it cannot.
pub async fn obstacle(
    target: &Session,
    history: &History,
    position: Lsn,
) -> Result<Option<Diagnostic>> {
    let latest = latest(target, history).await?.filter(|latest| *latest >= stamp_of(position));
    Ok(latest.map(|latest| {
        let message = format!(
            "the history table {} reaches {latest}, which this source has not, so its readers would miss new rows",
            history.name
        );
        let hint = "Rename or empty it, have its readers start from 0/0, and RELOAD TABLE.";
        Diagnostic::unready(message, hint)
    }))
}

/// Adds the snapshot's rows as inserts. After a gap, a truncate with `_seq` 0 goes before them, so
/// that replaying the history still gives the table, and the gap shows. Ask for an [`obstacle`] first.
pub async fn record_load(
    source: &Session,
    target: &Session,
    definition: &Definition,
    history: &History,
    position: Lsn,
) -> Result<()> {
    let (table, position) = (history.name.sql(), stamp_of(position));
    let follows_gap = history.is_begun || latest(target, history).await?.is_some();
    let now: String = source.query_one("SELECT now()::text", &[]).await?.get(0);
    let stamp = STAMP.map(|(name, _)| name).join(", ");
    if follows_gap {
        let forget =
            if history.condensed { format!("DELETE FROM {table};") } else { String::new() };
        let truncate =
            format!("INSERT INTO {table} ({stamp}) VALUES ('T', '{position}', 0, '{now}')");
        target.batch_execute(&format!("{forget} {truncate}")).await?;
    }
    if follows_gap || history.complete {
        let columns = quote_list(definition.columns().map(|column| &column.name));
        let rows = format!(
            "COPY (SELECT 'I', '{position}', row_number() OVER (), '{now}', {columns} FROM ONLY {} WHERE {}) TO STDOUT",
            definition.shape.name.sql(),
            definition.filter.predicate(),
        );
        let mut sink =
            pin!(target.copy_in(&format!("COPY {table} ({stamp}, {columns}) FROM STDIN")).await?);
        sink.send_all(&mut pin!(source.copy_out(&rows).await?)).await?;
        sink.finish().await?;
    }
    Ok(())
}

/// Below the first commit that a snapshot at `position` lacks, and above all that it has.
fn stamp_of(position: Lsn) -> Lsn {
    Lsn(position.0 - 1)
}

async fn latest(target: &Session, history: &History) -> Result<Option<Lsn>> {
    let latest = format!("SELECT _commit_lsn FROM {} ORDER BY 1 DESC LIMIT 1", history.name.sql());
    Ok(target.query_opt(&latest, &[]).await?.map(|row| row.get(0)))
}

/// Deletes the rows that are older than `seconds`.
pub async fn prune(session: &Session, history: &History, seconds: u32) -> Result<()> {
    // However old, the latest row of a key that exists is what makes such a table complete.
    let only = if history.condensed && history.complete { "AND _op IN ('D', 'T')" } else { "" };
    let delete = format!(
        "DELETE FROM {table} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table} WHERE _committed_at < now() - interval '{seconds} s' {only}
            LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED))",
        table = history.name.sql(),
    );
    session.batch_execute("SET lock_timeout = '1s'").await?;
    while session.execute(&delete, &[]).await? == BATCH_ROWS {}
    Ok(())
}
