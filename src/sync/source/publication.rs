//! Our publication. It lists exactly the enabled tables that have rows, each by itself: through a
//! parent, a truncated partition would send nothing, and a new one be published without a key.

use foldhash::HashMap;

use super::identity;
use super::statements::{self, SourceStatement};
use crate::pg::{Session, quote_literal};
use crate::sync::model::{Identity, Result, Shape, SyncError};

/// A table's entry in the publication.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub oid: u32,
    /// Whether someone has given it a row filter or a column list.
    pub is_filtered: bool,
}

/// Creates the two publications, anew if they were altered. The second is for the notices of
/// our event triggers. It has to be older than the slot, also if the triggers come later.
/// True if that one is new.
pub async fn provide(session: &Session, name: &str) -> Result<bool> {
    provide_one(session, name, "insert, update, delete, truncate").await?;
    provide_one(session, &format!("{name}_notices"), "insert").await
}

/// True if it is new.
async fn provide_one(session: &Session, name: &str, changes: &str) -> Result<bool> {
    let is_18: bool = session
        .query_one("SELECT current_setting('server_version_num')::int >= 180000", &[])
        .await?
        .get(0);
    // From 18 on, REPLICA IDENTITY FULL makes UPDATEs fail unless generated columns are published.
    let generated = if is_18 { ", publish_generated_columns = stored" } else { "" };
    let fits = "SELECT pubinsert AND (pubupdate, pubdelete, pubtruncate) = ($2, $2, $2) AND NOT pubviaroot
            AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'
            AND NOT puballtables AND NOT EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid),
            obj_description(oid, 'pg_publication')
        FROM pg_publication p WHERE pubname = $1::text";
    let found = session.query_opt(fits, &[&name, &(changes != "insert")]).await?;
    if found.as_ref().is_some_and(|row| row.get(0)) {
        return Ok(false);
    }
    // The comment has our records of replica identities.
    let comment = quote_literal(found.as_ref().and_then(|row| row.get(1)).unwrap_or_default());
    let create = format!(
        "DROP PUBLICATION IF EXISTS {name}; CREATE PUBLICATION {name} WITH (publish = '{changes}'{generated});
        COMMENT ON PUBLICATION {name} IS {comment}"
    );
    session.batch_execute(&create).await?;
    Ok(true)
}

/// A SQL expression whose value changes when a publication is altered, dropped or made anew.
pub fn stamp(name: &str) -> String {
    format!(
        "(SELECT string_agg(concat(oid, '/', xmin), ' ' ORDER BY oid) FROM pg_publication
            WHERE pubname IN ('{name}', '{name}_notices'))"
    )
}

/// The OIDs of the publications in a [`stamp`].
pub fn oids_in(stamp: &str) -> impl Iterator<Item = &str> {
    stamp.split(' ').filter_map(|version| version.split('/').next())
}

/// The published tables, by their OIDs: all of them, or those in `only`.
pub async fn members(
    session: &Session,
    name: &str,
    only: Option<&[u32]>,
) -> Result<HashMap<u32, Membership>> {
    let sql = "SELECT prrelid, m.oid, prqual IS NOT NULL OR prattrs IS NOT NULL
        FROM pg_publication p JOIN pg_publication_rel m ON prpubid = p.oid
        WHERE pubname = $1::text AND ($2::oid[] IS NULL OR prrelid = ANY ($2))";
    let member =
        |row: &tokio_postgres::Row| Membership { oid: row.get(1), is_filtered: row.get(2) };
    let rows = session.query_often(sql, &[&name, &only]).await?;
    Ok(rows.iter().map(|row| (row.get(0), member(row))).collect())
}

/// The statements that publish a table, with its identity first.
pub fn statements(
    name: &str,
    shape: &Shape,
    identity: Option<&Identity>,
    member: Option<Membership>,
) -> Vec<SourceStatement> {
    let table = shape.name.sql();
    let change = |verb| {
        SourceStatement::Publishing(format!("ALTER PUBLICATION {name} {verb} TABLE ONLY {table}"))
    };
    let mut statements: Vec<_> =
        identity.iter().flat_map(|identity| identity::statements(name, shape, identity)).collect();
    match member {
        Some(member) if member.is_filtered => statements.extend([change("DROP"), change("ADD")]),
        Some(_) => {}
        None => statements.push(change("ADD")),
    }
    if !statements.is_empty() {
        statements.push(identity::confirm(name, shape.oid, identity.is_some()));
    }
    statements
}

/// Takes out the tables that are not `wanted`. One that is locked stays until the next time.
pub async fn prune(session: &Session, name: &str, wanted: impl Fn(u32) -> bool) -> Result<()> {
    let listed = "SELECT prrelid, prrelid::regclass::text FROM pg_publication p
        JOIN pg_publication_rel ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid
        WHERE pubname = $1::text AND pg_has_role(relowner, 'USAGE')";
    for row in session.query(listed, &[&name]).await? {
        if wanted(row.get(0)) {
            continue;
        }
        let table: &str = row.get(1);
        let drop = format!("ALTER PUBLICATION {name} DROP TABLE ONLY {table}");
        let dropped = statements::run(session, &[SourceStatement::Publishing(drop)], 0).await;
        match dropped.map_err(SyncError::from) {
            Err(error) if error.needs_restart() => return Err(error),
            Err(error) => tracing::debug!(?table, cause = ?error.to_string(), "still published"),
            Ok(()) => {}
        }
    }
    Ok(())
}
