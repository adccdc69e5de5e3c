//! Triggers that warn of users' writes to synchronized tables, or refuse them.
//!
//! They are on the target, so they also see direct connections and functions. Which of the two they
//! do is written in their function, so a changed setting touches no table.

use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use super::Ddl;
use crate::pg::{Session, quote_literal};
use crate::sync::model::{Definition, STAMP, Table, Writes, before};

/// Lets a session of our role pass.
pub const PASS: &str = "SET freshgate.guard = off";

/// The trigger for statements, and the one for rows. Others' SQL knows them by the common prefix.
const TRIGGERS: [&str; 2] = ["freshgate_guard", "freshgate_guard_rows"];

/// Any role can make the setting, so it counts only for those that could drop the function.
const IS_USER: &str = "current_setting('freshgate.guard', true) IS DISTINCT FROM 'off'
    OR NOT has_schema_privilege('freshgate', 'CREATE')";

/// The events of a trigger, with their bits in `tgtype`.
const EVENTS: [(&str, i16); 3] = [("UPDATE", 16), ("DELETE", 8), ("INSERT", 4)];

/// The table `$1` and the history table `$2`. For each that has a guard: its arguments, and the events
/// at which it sees each row.
const RELATIONS: &str = "
    SELECT c.oid::regclass::text AS name, relkind = 'r' AS has_rows, (c.oid = to_regclass($2)) IS TRUE AS is_history, tgargs,
        (SELECT tgtype FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'freshgate_guard_rows') AS row_events
    FROM pg_class c LEFT JOIN pg_trigger ON tgrelid = c.oid AND tgname = 'freshgate_guard' AND tgenabled <> 'D'
    WHERE c.oid = ANY (ARRAY[$1::oid, to_regclass($2)::oid]) AND has_table_privilege(c.oid, 'TRIGGER')";

/// For the tables `$1` and their history tables `$2`: the places, from 1, of those that lack a guard,
/// and the other relations that have one.
const SURVEY: &str = "
    WITH wanted AS (
        SELECT oid, place FROM unnest($1::oid[], $2::text[]) WITH ORDINALITY t (mirror, history, place),
            LATERAL (VALUES (mirror), (to_regclass(history))) r (oid) WHERE oid IS NOT NULL
    ), present AS (SELECT tgrelid AS oid, tgenabled <> 'D' AS is_on FROM pg_trigger WHERE tgname = 'freshgate_guard')
    SELECT coalesce(array_agg(DISTINCT place) FILTER (WHERE CASE WHEN place IS NOT NULL THEN has_table_privilege(oid, 'TRIGGER') END), '{}'),
        coalesce(array_agg(oid::regclass::text) FILTER (WHERE place IS NULL), '{}')
    FROM wanted FULL JOIN present USING (oid) WHERE place IS NULL OR is_on IS NOT TRUE";

/// How the guards differ from those that are wanted.
pub struct Survey<'a> {
    pub unguarded: Vec<&'a Table>,
    /// The names, as SQL, of relations that should have none.
    pub strays: Vec<String>,
}

pub async fn provide_function(session: &Session, writes: Writes) -> Result<(), Error> {
    let (level, code, message, detail) = match writes {
        Writes::Allow => (
            "WARNING",
            "01000",
            "% on the synchronized table % does not reach the source",
            "Reads will differ from the source, and a later change of the same rows can put the table in Error.",
        ),
        Writes::Refuse => (
            "EXCEPTION",
            "25006",
            "cannot execute % on the synchronized table %",
            "Freshgate keeps it in step with the source, and runs with --writes refuse.",
        ),
    };
    let holes =
        [("{level}", level), ("{code}", code), ("{message}", message), ("{detail}", detail)];
    let fill = |sql: String, (hole, text): (&str, &str)| sql.replace(hole, text);
    session.batch_execute(&holes.into_iter().fold(include_str!("guard.sql").into(), fill)).await
}

/// Guards the table `oid` and its history table. Readers are not locked out.
pub async fn install(ddl: Ddl<'_>, oid: u32, definition: &Definition) -> Result<(), Error> {
    provide(ddl, oid, definition, true).await
}

/// Tells their guards, if they have any, of the columns that they have now.
pub async fn refresh(ddl: Ddl<'_>, oid: u32, definition: &Definition) -> Result<(), Error> {
    provide(ddl, oid, definition, false).await
}

async fn provide(ddl: Ddl<'_>, oid: u32, definition: &Definition, adds: bool) -> Result<(), Error> {
    // Planned each time: a plan from when there were few triggers would read them all.
    let tables = [(&oid as _, Type::OID), (&history_of(definition) as _, Type::TEXT)];
    for relation in ddl.session.query_typed(RELATIONS, &tables).await? {
        let columns = our_columns(definition, relation.get("is_history"));
        let stored = Vec::from_iter(columns.iter().flat_map(|name| name.bytes().chain([0])));
        let events = match relation.get("has_rows") {
            false => &[],
            // Citus fires no statement's trigger but that for TRUNCATE.
            true if definition.distribution.is_some() && !relation.get::<_, bool>("is_history") => {
                &EVENTS[..]
            }
            // An UPDATE that moves a row out of a partition fires its trigger for DELETE.
            true if !definition.shape.parents.is_empty() => &EVENTS[..2],
            true => &EVENTS[..1],
        };
        let seen = relation.get::<_, Option<i16>>("row_events").unwrap_or_default();
        let is_outdated =
            |arguments: &[u8]| arguments != stored || events.iter().any(|(_, bit)| seen & bit == 0);
        if relation.get::<_, Option<&[u8]>>("tgargs").map_or(adds, is_outdated) {
            ddl.run_all(&creation(&relation, &columns, events)).await?;
        }
    }
    Ok(())
}

fn creation(relation: &Row, columns: &[String], row_events: &[(&str, i16)]) -> Vec<String> {
    let (table, [statements, rows]): (&str, _) = (relation.get("name"), TRIGGERS);
    let arguments = Vec::from_iter(columns.iter().map(|name| quote_literal(name))).join(", ");
    let call = format!("EXECUTE FUNCTION freshgate.sync_guard({arguments})");
    let mut triggers = vec![format!(
        "CREATE OR REPLACE TRIGGER {statements} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table}
        FOR EACH STATEMENT WHEN ({IS_USER}) {call}"
    )];
    if !row_events.is_empty() {
        let events = Vec::from_iter(row_events.iter().map(|(event, _)| *event)).join(" OR ");
        triggers.push(format!(
            "CREATE OR REPLACE TRIGGER {rows} AFTER {events} ON {table}
            FOR EACH ROW WHEN ({IS_USER}) {call}"
        ));
    }
    triggers
}

fn our_columns(definition: &Definition, is_history: bool) -> Vec<String> {
    let columns = definition.target_shape().columns;
    let mut names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    if is_history {
        names.extend(columns.iter().map(|column| before(&column.name)));
        names.extend(STAMP.map(|(name, _)| name.to_owned()));
    }
    names
}

fn history_of(definition: &Definition) -> Option<String> {
    definition.history.as_ref().map(|history| history.name.sql())
}

/// `wanted` is all the tables that should have guards.
pub async fn survey<'a>(session: &Session, wanted: &'a [Table]) -> Result<Survey<'a>, Error> {
    let (mirrors, histories): (Vec<_>, Vec<_>) =
        wanted.iter().map(|it| (it.target_oid, history_of(&it.definition))).unzip();
    let row = session.query_one(SURVEY, &[&mirrors, &histories]).await?;
    let unguarded = row.get::<_, Vec<i64>>(0).into_iter().map(|place| &wanted[place as usize - 1]);
    Ok(Survey { unguarded: unguarded.collect(), strays: row.get(1) })
}

/// The statement that lets users' writes to a stray pass. It neither waits for readers nor delays them.
pub fn disabling(table: &str) -> String {
    format!("ALTER TABLE ONLY {table} DISABLE TRIGGER {}", TRIGGERS[0])
}

/// The statements that drop its guard. They need the table to themselves.
pub fn removal(table: &str) -> [String; 2] {
    TRIGGERS.map(|trigger| format!("DROP TRIGGER IF EXISTS {trigger} ON {table}"))
}
