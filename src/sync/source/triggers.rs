//! The event triggers that tell us of schema changes. `triggers.sql` is their script.

use tokio_postgres::Error;

use crate::pg::{Session, describe_error};
use crate::sync::schema::SHAPES;

/// Marks the script's schema. Change it with the notices' format: older triggers then count as none.
const VERSION: &str = "Freshgate event triggers, format 2";

/// What an operator has to know while the triggers are not in place.
pub const WEAKER: &str = "our event triggers are not installed and enabled on the source, so its schema and our \
    publication are only compared about once a second: until then a waiting read can miss a change to either, every \
    schema change reloads its table, and after a key is dropped the source refuses UPDATEs of that table until then";
pub const REMEDY: &str =
    "Pipe the output of `freshgate triggers` into psql, as a superuser of the source.";

/// The statements that install the triggers afresh. Run them in one transaction.
pub fn script(name: &str) -> String {
    let script = include_str!("triggers.sql").replace("{shapes}", SHAPES.trim_end());
    script.replace("{version}", VERSION).replace("{name}", name)
}

/// Drops the triggers with their schema.
pub fn removal(name: &str) -> String {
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

/// The OID of the table of notices, if the triggers are all in place.
pub async fn working(session: &Session, name: &str) -> Result<Option<u32>, Error> {
    let sql = format!(
        "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
        WHERE pubname = '{name}_notices' AND prrelid = {} AND prqual IS NULL AND prattrs IS NULL
          AND obj_description(to_regnamespace('{name}'), 'pg_namespace') = '{VERSION}'
          AND 4 = (SELECT count(*) FROM pg_event_trigger
            WHERE evtname IN ({triggers}) AND evtenabled = 'A')",
        notices(name),
        triggers = trigger_names(name)
    );
    Ok(session.query_opt(&sql, &[]).await?.map(|row| row.get(0)))
}

/// Why we would not install the triggers by ourselves, if there is a reason.
pub async fn obstacle(session: &Session) -> Result<Option<&'static str>, Error> {
    let facts = "SELECT current_setting('is_superuser')::bool, EXISTS (SELECT FROM pg_publication WHERE puballtables)";
    let facts = session.query_one(facts, &[]).await?;
    Ok(match (facts.get(0), facts.get(1)) {
        (_, true) => Some(
            "a publication FOR ALL TABLES would send their table of notices to subscribers that lack it",
        ),
        (false, _) => Some("only a superuser can install them"),
        (true, false) => None,
    })
}

/// Installs the triggers if they are missing and we may. Doing without them is no error.
pub async fn offer(session: &Session, name: &str) -> Result<(), Error> {
    if working(session, name).await?.is_some() {
        return Ok(());
    }
    let cause = match obstacle(session).await? {
        Some(obstacle) => obstacle.to_owned(),
        None => match session
            .batch_execute(&format!("SET LOCAL lock_timeout = '5s'; {}", script(name)))
            .await
        {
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

/// By the catalog, since looking a name up would need a privilege on its schema.
fn notices(name: &str) -> String {
    format!(
        "(SELECT oid FROM pg_class WHERE relname = 'notices'
            AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = '{name}'))"
    )
}

fn trigger_names(name: &str) -> String {
    ["start", "end", "drop", "rewrite"].map(|event| format!("'{name}_{event}'")).join(", ")
}
