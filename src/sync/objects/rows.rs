//! Gives a materialized view the rows of the source's last REFRESH.
//!
//! Running its query on the target would give the rows of another moment. So the target's view selects
//! from a table of ours, which gets a copy of the source's rows. A user's own REFRESH then changes nothing.

use std::pin::pin;

use futures_util::SinkExt;

use crate::control;
use crate::pg::{Session, TableName, quote_ident, quote_literal};
use crate::sync::model::{Result, SyncError};
use crate::sync::target::{Ddl, TYPE_MARK};

/// A view's stamp as `listing.sql` has it, whether it has rows, and its indexes.
const ON_SOURCE: &str = "SELECT CASE WHEN relispopulated THEN concat(c.oid, '/', c.xmin) ELSE '' END
        || (SELECT concat(' ', sum(indexrelid::int8)) FROM pg_index WHERE indrelid = c.oid),
    relispopulated, ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid AND indisvalid)
    FROM pg_class c WHERE oid = $1::text::regclass";

/// The table of a view's rows, and the view's owner.
const ON_TARGET: &str = "SELECT r.oid::regclass::text, pg_get_userbyid(c.relowner)::text
    FROM pg_class c JOIN pg_rewrite rule ON ev_class = c.oid
    JOIN pg_depend ON (classid, objid) = (rule.tableoid, rule.oid) JOIN pg_class r ON (r.tableoid, r.oid) = (refclassid, refobjid)
    WHERE c.oid = $1::text::regclass AND r.relnamespace = 'freshgate'::regnamespace LIMIT 1";

/// A view's indexes, and whether each is ours.
const INDEXES: &str = "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid),
        obj_description(indexrelid, 'pg_class') IS NOT DISTINCT FROM $2
    FROM pg_index WHERE indrelid = $1::text::regclass";

const COLUMNS: &str = "SELECT concat(string_agg(concat(attname, format_type(atttypid, atttypmod)), ' ' ORDER BY attnum))
    FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0";

/// Both sessions are idle, and are of no more use after a failure. `judged` gives the stamp of the rows
/// that may be copied: a later refresh may have read a new partition that is left out.
pub async fn fill(
    source: &Session,
    ddl: Ddl<'_>,
    view: &TableName,
    judged: impl Fn() -> Option<String>,
) -> Result<()> {
    let (target, view) = (ddl.session, view.sql());
    // The target first, so that no wait for it keeps a lock on the source.
    target.batch_execute("BEGIN").await?;
    control::mark(target).await?;
    let found = target.query_one(ON_TARGET, &[&view]).await?;
    let (rows, owner): (&str, &str) = (found.get(0), found.get(1));
    ddl.run(&format!("TRUNCATE {rows}; GRANT SELECT ON {rows} TO {}", quote_ident(owner))).await?;

    // Planning takes the view's lock, which LOCK TABLE refuses to. The rows are then no older than the stamp.
    source
        .batch_execute(&format!(
            "BEGIN READ ONLY; PREPARE locked AS TABLE {view}; DEALLOCATE locked"
        ))
        .await?;
    let found = source.query_one(ON_SOURCE, &[&view]).await?;
    let (contents, is_populated, indexes): (&str, bool, Vec<String>) =
        (found.get(0), found.get(1), found.get(2));
    let columns = async |session: &Session| {
        Ok::<String, SyncError>(session.query_one(COLUMNS, &[&view]).await?.get(0))
    };
    if judged().as_deref() != Some(contents) || columns(source).await? != columns(target).await? {
        return Err(SyncError::later("it has changed again"));
    }
    if is_populated {
        let mut from = pin!(source.copy_out(&format!("COPY (TABLE {view}) TO STDOUT")).await?);
        let mut to = pin!(target.copy_in(&format!("COPY {rows} FROM STDIN")).await?);
        to.send_all(&mut from).await?;
        to.finish().await?;
    }
    source.batch_execute("COMMIT").await?;

    let present = target.query(INDEXES, &[&view, &TYPE_MARK]).await?;
    let obsolete = present.iter().filter(|it| it.get(2) && !indexes.contains(&it.get(1)));
    let mut statements =
        Vec::from_iter(obsolete.map(|it| format!("DROP INDEX {}", it.get::<_, &str>(0))));
    let data = if is_populated { "DATA" } else { "NO DATA" };
    statements.push(format!("REFRESH MATERIALIZED VIEW {view} WITH {data}"));
    statements.push(format!("COMMENT ON TABLE {rows} IS {}", quote_literal(contents)));
    ddl.run_all(&statements).await?;
    for index in
        indexes.iter().filter(|index| !present.iter().any(|it| it.get::<_, &str>(1) == *index))
    {
        build(ddl, &view, index).await?;
    }
    if is_populated {
        ddl.run(&format!("ANALYZE {view}")).await?;
    }
    Ok(target.batch_execute("COMMIT").await?)
}

/// An index only makes reads faster, so one that cannot be built is left off.
async fn build(ddl: Ddl<'_>, view: &str, index: &str) -> Result<()> {
    let target = ddl.session;
    let before = Vec::from_iter(
        target.query(INDEXES, &[&view, &TYPE_MARK]).await?.iter().map(|it| it.get::<_, String>(0)),
    );
    target.batch_execute("SAVEPOINT index").await?;
    match ddl.run(index).await.map_err(SyncError::from) {
        Err(error) if error.is_lasting() => {
            tracing::warn!(?view, cause = ?error.to_string(), "left an index off the target");
            return Ok(target.batch_execute("ROLLBACK TO index").await?);
        }
        outcome => outcome?,
    }
    for row in target
        .query(INDEXES, &[&view, &TYPE_MARK])
        .await?
        .iter()
        .filter(|it| !before.contains(&it.get(0)))
    {
        ddl.run(&format!(
            "COMMENT ON INDEX {} IS {}",
            row.get::<_, &str>(0),
            quote_literal(TYPE_MARK)
        ))
        .await?;
    }
    Ok(())
}
