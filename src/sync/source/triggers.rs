//! The event triggers that tell us of schema changes, and keep us out of the application's way.
//! [`script`] puts their SQL together.

use ring::digest::{SHA256, digest};
use tokio_postgres::error::SqlState;

use super::identity;
use crate::pg::{Session, describe_error};
use crate::sync::model::Result;
use crate::sync::shapes::SHAPES;

/// Marks the script's schema. Change it with the notices' format: older triggers then count as none.
const VERSION: &str = "Freshgate event triggers, format 2";

/// What an operator has to know while the triggers are not in place.
pub const WEAKER: &str = "our event triggers are not installed and enabled on the source, so its catalog is compared \
    instead. No waiting read misses DDL, but each takes longer the more tables the source has, every schema change \
    but an index or a new nullable column without a default reloads its table, and after a key is dropped the source \
    refuses UPDATEs of that table for about a second, or for as long as Freshgate is stopped";
/// What an operator has to know while those of an earlier release are.
pub const OUTDATED: &str = "our event triggers on the source are those of an earlier release. They work, but with this \
    release's, roles that are no superusers can dump and restore the source, SET UNLOGGED is not refused, and a replica \
    identity that we have set gives way at once to others' publications. Replacing them reloads no table";
pub const REMEDY: &str =
    "Pipe the output of `freshgate triggers` into psql, as a superuser of the source.";

const HIDE: &str = include_str!("triggers/hide.sql");

/// The statements that install the triggers, or bring those that work up to date. They have to be
/// a transaction of their own.
pub fn script(name: &str) -> String {
    let script = unmarked_script(name);
    script.replace("{revision}", &revision(&script))
}

fn unmarked_script(name: &str) -> String {
    let parts = [
        include_str!("triggers/begin.sql"),
        include_str!("triggers/give_way.sql"),
        include_str!("triggers/dumps.sql"),
        include_str!("triggers.sql"),
        include_str!("triggers/end.sql"),
    ];
    let fragments: [(&str, &str); 10] = [
        ("{shapes}", SHAPES),
        ("{publishers}", identity::PUBLISHERS),
        ("{records}", &identity::records_query(name)),
        ("{remember}", identity::REMEMBER),
        ("{hide}", HIDE),
        ("{working}", &working_query(name)),
        ("{removal}", &removal(name)),
        ("{notices}", &notices(name)),
        ("{version}", VERSION),
        ("{name}", name),
    ];
    let fill = |script: String, (hole, sql): (&str, &str)| script.replace(hole, sql.trim_end());
    fragments.into_iter().fold(parts.join("\n"), fill)
}

/// Tells one release's script from another's.
fn revision(script: &str) -> String {
    let hash = digest(&SHA256, script.as_bytes());
    let hex: String = hash.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    format!("Freshgate event triggers, revision {hex}")
}

/// Drops the triggers with their schema. Unlike [`drop_schema`] alone, this works if they are disabled.
pub fn removal(name: &str) -> String {
    let reveal = HIDE.replace("{name}", name);
    format!(
        "DO $reveal$ DECLARE hidden boolean := false; BEGIN\n{reveal}; END $reveal$; {}",
        drop_schema(name)
    )
}

pub fn drop_schema(name: &str) -> String {
    format!("DROP SCHEMA IF EXISTS {name} CASCADE")
}

/// A SQL expression whose value changes when the triggers are installed, removed or switched, even
/// if they are switched back. No trigger fires for that, so every fence checks it.
pub fn stamp(name: &str) -> String {
    format!(
        "concat((SELECT string_agg(concat(oid, '/', xmin), ' ' ORDER BY oid) FROM pg_event_trigger
            WHERE evtname IN ({triggers})), ' ',
        (SELECT min(oid) FROM pg_publication_rel WHERE prrelid = {}))",
        notices(name),
        triggers = trigger_names(name)
    )
}

/// A SQL expression whose value changes with each ALTER PUBLICATION of our publications' names,
/// owners or options, or else is empty. REASSIGN OWNED fires no trigger, and leaves it as it is.
pub fn witness(name: &str) -> String {
    format!(
        "concat((SELECT concat(oid, '/', xmin) FROM pg_event_trigger
            WHERE evtname = '{name}_before' AND EXISTS ({})))",
        working_query(name)
    )
}

#[derive(Clone, Copy, PartialEq)]
pub enum Triggers {
    Missing,
    /// They work, but are those of an earlier release.
    Outdated,
    Current,
}

/// The OID of the table of notices, if the triggers are all in place.
pub async fn working(session: &Session, name: &str) -> Result<Option<u32>> {
    Ok(session.query_opt(&working_query(name), &[]).await?.map(|row| row.get(0)))
}

fn working_query(name: &str) -> String {
    format!(
        "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
        WHERE pubname = '{name}_notices' AND prrelid = {} AND prqual IS NULL AND prattrs IS NULL
          AND obj_description(to_regnamespace('{name}'), 'pg_namespace') = '{VERSION}'
          AND 4 = (SELECT count(*) FROM pg_event_trigger
            WHERE evtname IN ({triggers}) AND evtenabled = 'A')",
        notices(name),
        triggers = trigger_names(name)
    )
}

/// Whether the triggers work, but are not this release's.
pub async fn are_outdated(session: &Session, name: &str) -> Result<bool> {
    let sql = format!(
        "SELECT EXISTS ({}) AND NOT EXISTS (SELECT FROM pg_event_trigger
            WHERE evtname = '{name}_before' AND evtenabled = 'A' AND obj_description(oid, 'pg_event_trigger') = $1)",
        working_query(name)
    );
    Ok(session.query_one(&sql, &[&revision(&unmarked_script(name))]).await?.get(0))
}

/// Why we do not try to install the triggers, if there is a reason.
async fn objection(session: &Session) -> Result<Option<String>> {
    let why = "a publication FOR ALL TABLES would send their table of notices to subscribers that lack it";
    let found = session.query("SELECT FROM pg_publication WHERE puballtables", &[]).await?;
    Ok((!found.is_empty()).then(|| why.to_owned()))
}

/// Why we would not install the triggers by ourselves, if there is a reason. Changes nothing.
///
/// Managed services allow event triggers to roles that are no superusers, so only trying tells. The
/// trial's function is unfit for a trigger, which the server notices after the role's privileges.
pub async fn obstacle(session: &Session) -> Result<Option<String>> {
    let trial = "CREATE EVENT TRIGGER freshgate_trial ON sql_drop EXECUTE FUNCTION version()";
    match session.batch_execute(trial).await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(Some(
            "the source refuses them to its role: only a superuser can install them, or the \
             administrator of a managed service"
                .into(),
        )),
        _ => objection(session).await,
    }
}

/// Installs the triggers if they are missing and we may. Doing without them is no error.
pub async fn offer(session: &Session, name: &str) -> Result<()> {
    if working(session, name).await?.is_some() {
        return Ok(());
    }
    let cause = match objection(session).await? {
        Some(objection) => objection,
        None => match install(session, name).await {
            Ok(()) => return Ok(()),
            Err(error) => describe_error(&error),
        },
    };
    tracing::warn!(
        ?cause,
        "our event triggers were not installed on the source; see SHOW PROBLEMS"
    );
    Ok(())
}

/// Replaces the triggers of an earlier release, if we may. If not, they go on working.
pub async fn update(session: &Session, name: &str) -> Result<()> {
    if are_outdated(session, name).await? {
        match install(session, name).await {
            Ok(()) => tracing::info!("our event triggers on the source were brought up to date"),
            Err(error) => tracing::warn!(
                cause = ?describe_error(&error),
                "the source keeps the event triggers of an earlier release; see SHOW PROBLEMS"
            ),
        }
    }
    Ok(())
}

async fn install(session: &Session, name: &str) -> Result<(), tokio_postgres::Error> {
    session.batch_execute(&format!("SET LOCAL lock_timeout = '5s'; {}", script(name))).await
}

/// The table of notices, in either of its places. By the catalog, since looking a name up would need
/// a privilege on its schema.
fn notices(name: &str) -> String {
    format!(
        "coalesce({}, {})",
        table_oid("information_schema", &format!("{name}_notices")),
        table_oid(name, "notices")
    )
}

fn table_oid(schema: &str, table: &str) -> String {
    format!(
        "(SELECT oid FROM pg_class WHERE relname = '{table}'
            AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = '{schema}'))"
    )
}

/// Those on which the notices depend.
fn trigger_names(name: &str) -> String {
    ["start", "end", "drop", "rewrite"].map(|event| format!("'{name}_{event}'")).join(", ")
}
