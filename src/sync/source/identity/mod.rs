//! The replica identities that we set on the source: remembering what a table had, and putting it back.
//!
//! The records are kept in the comment of our publication. There they change in the same transaction
//! as the identity, outlast a table's entry on the target, and can be written by our event triggers
//! as well as by a role that is no superuser.

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::statements::{self, SourceStatement};
use crate::pg::{Diagnostic, Session};
use crate::sync::model::{Identity, Result, Shape, SyncError};

pub const PUBLISHERS: &str = include_str!("publishers.sql");
/// A block of PL/pgSQL.
pub const REMEMBER: &str = include_str!("remember.sql");

/// Those of the tables `$1` that are locked, each with the transactions that hold it.
const LOCK_HOLDERS: &str = "SELECT relation, virtualtransaction FROM pg_locks
    WHERE relation = ANY ($1) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND mode <> 'SIReadLock'";

/// An identity that we have set. `records.sql` describes the fields.
struct Record {
    relation: u32,
    table_name: String,
    given: String,
    is_unsure: bool,
    stands: bool,
    is_owned: bool,
    former: String,
    is_published: bool,
    against_full: Option<String>,
    is_needed: bool,
}

/// What the engine does with a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Streamed,
    /// Disabled, or in Error.
    Paused,
    Removed,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Forget,
    Restore,
    /// From an index to FULL.
    Widen,
}

impl Record {
    async fn read_all(session: &Session, name: &str) -> Result<Vec<Self>> {
        let record = |row: &Row| Self {
            relation: row.get("relation"),
            table_name: row.get::<_, Option<_>>("table_name").unwrap_or_default(),
            given: row.get("given"),
            is_unsure: row.get::<_, &str>("note") == "unsure",
            stands: row.get("stands"),
            is_owned: row.get("is_owned"),
            former: row.get("former"),
            is_published: row.get("is_published"),
            against_full: row.get("against_full"),
            is_needed: row.get("is_needed"),
        };
        // This runs every second, and most sources have no record to plan the query for.
        let any = r"SELECT FROM pg_publication WHERE pubname = $1::text
            AND obj_description(oid, 'pg_publication') ~ '\n'";
        if session.query_opt(&session.prepare_once(any).await?, &[&name]).await?.is_none() {
            return Ok(Vec::new());
        }
        let sql = records_query(name).replace("$1", "NULL::oid");
        Ok(session.query(&sql, &[]).await?.iter().map(record).collect())
    }

    /// Why the identity makes the application's UPDATEs fail, if it does.
    fn objection(&self) -> Option<&str> {
        self.against_full.as_deref().filter(|_| self.stands && self.given == "f")
    }

    fn next_step(&self, usage: Use) -> Option<Step> {
        let is_index = self.given == "i";
        match usage {
            _ if !self.stands => Some(Step::Forget),
            _ if !self.is_owned => None,
            _ if self.objection().is_some() => Some(Step::Restore),
            // An index as the identity keeps its columns from losing NOT NULL.
            Use::Streamed if is_index && self.against_full.is_none() => Some(Step::Widen),
            Use::Removed if self.is_unsure => Some(Step::Forget),
            Use::Removed if !self.is_needed => Some(Step::Restore),
            Use::Paused if is_index && !self.is_needed => Some(Step::Restore),
            _ => None,
        }
    }

    fn statements(&self, name: &str, step: Step) -> Vec<SourceStatement> {
        let Self { relation, table_name, former, .. } = self;
        let set = |to: &str| {
            SourceStatement::Blocking(format!("ALTER TABLE {table_name} REPLICA IDENTITY {to}"))
        };
        match step {
            Step::Forget => vec![remember(name, *relation, None)],
            Step::Widen => vec![
                remember(name, *relation, Some('f')),
                set("FULL"),
                confirm(name, *relation, true),
            ],
            Step::Restore => {
                let unpublish = format!("ALTER PUBLICATION {name} DROP TABLE ONLY {table_name}");
                let mut statements = vec![remember(name, *relation, None)];
                statements
                    .extend(self.is_published.then_some(SourceStatement::Publishing(unpublish)));
                statements.push(set(former));
                statements
            }
        }
    }
}

/// `records.sql`, whose `$1` is a table or NULL.
pub fn records_query(name: &str) -> String {
    let publishers = PUBLISHERS.replace("$1", "c.oid");
    include_str!("records.sql").replace("{publishers}", &publishers).replace("{name}", name)
}

/// The statements that give a table an identity, and record the one that it had.
pub fn statements(name: &str, shape: &Shape, identity: &Identity) -> [SourceStatement; 2] {
    [
        remember(name, shape.oid, Some(identity.letter())),
        SourceStatement::Blocking(identity.statement(shape)),
    ]
}

/// The last statement of a transaction that publishes a table or sets its identity.
pub fn confirm(name: &str, table: u32, sets_identity: bool) -> SourceStatement {
    let sql =
        include_str!("confirm.sql").replace("{publishers}", &PUBLISHERS.replace("$1", "c.oid"));
    let sql = sql.replace("{sets_identity}", &sets_identity.to_string());
    SourceStatement::Bookkeeping(sql.replace("{table}", &table.to_string()).replace("{name}", name))
}

fn remember(name: &str, table: u32, given: Option<char>) -> SourceStatement {
    let given = given.map_or("NULL".to_owned(), |letter| format!("'{letter}'"));
    SourceStatement::Bookkeeping(format!(
        "DO $$ DECLARE target oid := {table}; given text := {given}; note text; BEGIN\n{}; END $$",
        REMEMBER.replace("{name}", name)
    ))
}

/// Begins the records, with what the first release did to the `known` tables.
pub async fn adopt(session: &Session, name: &str, known: &[u32]) -> Result<()> {
    let known = known.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let sql = include_str!("adopt.sql").replace("{known}", &known).replace("{name}", name);
    Ok(session.batch_execute(&sql).await?)
}

/// For each of the tables whose UPDATEs would fail under REPLICA IDENTITY FULL, the reason.
pub async fn objections(session: &Session, tables: &[u32]) -> Result<HashMap<u32, String>> {
    static QUERY: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT asked, min(format('the publication %I %s', publication, against_full))
            FROM unnest((SELECT $1::oid[])) asked, LATERAL ({}) publishers
            WHERE against_full IS NOT NULL GROUP BY asked",
            PUBLISHERS.replace("$1", "asked")
        )
    });
    let rows = session.query_often(&QUERY, &[&tables]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// The refusal for a table that needs FULL in spite of one of the [`objections`].
pub fn refusal(objection: &str) -> Diagnostic {
    let why = format!(
        "it needs REPLICA IDENTITY FULL, under which the source would refuse its UPDATEs and DELETEs, since {objection}"
    );
    Diagnostic::unready(
        why,
        "Have that publication send whole rows: without a column list, and from PostgreSQL 18 on with \
         publish_generated_columns = stored. Or use an immediate key as the table's replica identity, \
         no history of both images, no where, and origin = 'any'.",
    )
}

/// A change that one of our identities is due for.
pub struct Correction {
    pub table: u32,
    /// Why the table can no longer have the FULL that we gave it, if that is the reason.
    pub refusal: Option<Diagnostic>,
    table_name: String,
    statements: Vec<SourceStatement>,
}

/// For tables that were removed, and identities that make UPDATEs fail. What is locked for longer
/// than `timeout` milliseconds is left for the next call.
pub async fn corrections(
    session: &Session,
    name: &str,
    timeout: u32,
    usage: impl Fn(u32) -> Use,
) -> Result<Vec<Correction>> {
    let due = |record: Record| record.next_step(usage(record.relation)).map(|step| (record, step));
    let mut steps =
        Vec::from_iter(Record::read_all(session, name).await?.into_iter().filter_map(due));
    if !steps.is_empty() {
        let tables = Vec::from_iter(steps.iter().map(|(record, _)| record.relation));
        let locked = long_locked(session, &tables, timeout).await?;
        steps.retain(|(it, step)| {
            it.objection().is_some() || *step == Step::Forget || !locked.contains(&it.relation)
        });
    }
    let correction = |(record, step): (Record, Step)| Correction {
        table: record.relation,
        refusal: record.objection().map(refusal),
        statements: record.statements(name, step),
        table_name: record.table_name,
    };
    Ok(steps.into_iter().map(correction).collect())
}

impl Correction {
    /// One that the source refuses is found again by the next call of [`corrections`].
    pub async fn make(&self, session: &Session, timeout: u32) -> Result<()> {
        match statements::run(session, &self.statements, timeout).await.map_err(SyncError::from) {
            Err(error) if !error.needs_restart() => {
                tracing::debug!(table = ?self.table_name, cause = ?error.to_string(), "its replica identity stays for now");
                Ok(())
            }
            outcome => outcome,
        }
    }
}

/// Puts back every identity that no other publication needs.
pub async fn restore_all(session: &Session, name: &str, timeout: u32) -> Result<()> {
    for record in Record::read_all(session, name).await? {
        if record.next_step(Use::Removed) == Some(Step::Restore) {
            statements::run(session, &record.statements(name, Step::Restore), timeout)
                .await
                .map_err(|error| match error.code() {
                Some(&SqlState::LOCK_NOT_AVAILABLE) => SyncError::Later(format!(
                    "{} is in use on the source, so its replica identity cannot be put back yet",
                    record.table_name
                )),
                _ => error.into(),
            })?;
        }
    }
    Ok(())
}

/// The tables on which a transaction keeps its lock for longer than we would wait. To queue behind
/// that one every second would delay the application each time, and gain nothing.
async fn long_locked(session: &Session, tables: &[u32], milliseconds: u32) -> Result<HashSet<u32>> {
    let holders = async || -> Result<HashSet<(u32, String)>> {
        let rows = session.query(LOCK_HOLDERS, &[&tables]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    };
    let first = holders().await?;
    if first.is_empty() {
        return Ok(HashSet::default());
    }
    tokio::time::sleep(Duration::from_millis(milliseconds.into())).await;
    Ok(holders().await?.intersection(&first).map(|(table, _)| *table).collect())
}
