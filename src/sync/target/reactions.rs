//! Keeps the target's triggers, rules and foreign keys from reacting to applied changes. As under
//! native replication, the source has done that work.
//!
//! `session_replication_role` silences them. A role that may not set it writes only tables that have
//! none. That is checked after the writing: its locks keep any from being added until the COMMIT.

use tokio_postgres::error::SqlState;

use crate::pg::{Diagnostic, Session, quote_ident};
use crate::sync::model::{Definition, Failure, Result, SyncError, Table};

/// The first reaction of the tables `$1`, or of their history tables `$2`: the table's place from 1,
/// and what it is. The trigger of a deferrable key only checks what the source has checked, our guard
/// lets us pass, and Citus has an internal one for TRUNCATE.
const FIRST_REACTION: &str = "
    SELECT place, reaction FROM unnest($1::oid[], $2::text[]) WITH ORDINALITY t (mirror, history, place)
    JOIN pg_class c ON c.oid = ANY (ARRAY[mirror, to_regclass(history)::oid]) AND relkind = 'r',
    LATERAL (
        SELECT coalesce(
            (SELECT format('the foreign key %I', conname) FROM pg_constraint WHERE oid = tgconstraint AND contype = 'f'),
            format('the trigger %I', tgname))
        FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled IN ('O', 'R')
          AND tgfoid <> 'unique_key_recheck'::regproc AND NOT starts_with(tgname, 'freshgate_guard')
          AND (tgconstraint <> 0 OR NOT tgisinternal)
        UNION ALL SELECT format('the rule %I', rulename) FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled IN ('O', 'R')
    ) r (reaction)
    WHERE current_setting('session_replication_role') <> 'replica' LIMIT 1";

/// A deferrable key may be broken between two statements of ours, and DDL fails while its check is pending.
const SETTLE_KEYS: &str = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED";

/// Returns whether the session's role may. Managed services allow it in ways that no catalog shows.
pub async fn silence(session: &Session) -> Result<bool> {
    match session.batch_execute("SET session_replication_role = replica").await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

/// Lets [`forbid`] send all that it has to when it is first polled, as a pipeline needs.
pub async fn prepare(writer: &Session) -> Result<()> {
    Ok(writer.prepare_once(FIRST_REACTION).await.map(drop)?)
}

/// Fails if one of the tables would react to what `writer` writes. Its role is `role`.
pub async fn forbid(writer: &Session, role: &str, tables: &[Table]) -> Result<(), Failure> {
    let named = Vec::from_iter(tables.iter().map(|it| (it.target_oid, &*it.definition)));
    let settled = async { Ok(writer.batch_execute(SETTLE_KEYS).await?) };
    let ((), found) = tokio::try_join!(settled, first(writer, role, &named))?;
    let Some((at, why)) = found else { return Ok(()) };
    // A new session is silenced if the privilege has been granted since this one began.
    let may_silence = silence(writer).await.unwrap_or(false);
    let error = if may_silence { SyncError::later(why.message) } else { why.into() };
    Err(Failure { table: Some(tables[at].id), error })
}

/// The place of the first of these target tables that would react to `session`, and the refusal.
pub async fn first(
    session: &Session,
    role: &str,
    tables: &[(u32, &Definition)],
) -> Result<Option<(usize, Diagnostic)>> {
    let history = |it: &Definition| it.history.as_ref().map(|history| history.name.sql());
    let (mirrors, histories): (Vec<_>, Vec<_>) =
        tables.iter().map(|(oid, definition)| (*oid, history(definition))).unzip();
    let statement = session.prepare_once(FIRST_REACTION).await?;
    let found = session.query_opt(&statement, &[&mirrors, &histories]).await?;
    Ok(found.map(|row| {
        let message = format!(
            "it has {} on the target, where Freshgate's role may not set session_replication_role",
            row.get::<_, &str>(1)
        );
        let why = Diagnostic::new(SqlState::INSUFFICIENT_PRIVILEGE, message);
        (row.get::<_, i64>(0) as usize - 1, why.with_hint(format!("Drop that. {}", remedy(role))))
    }))
}

/// What an operator has to know of a role that cannot silence them.
pub fn warning(role: &str) -> Diagnostic {
    let message = "the target's role may not set session_replication_role, so a table that is given \
        a trigger, a rule or a foreign key on the target goes to Error";
    Diagnostic::unready(message, format!("Do without those. {}", remedy(role)))
}

fn remedy(role: &str) -> String {
    let role = quote_ident(role);
    format!("Or, on the target, run: GRANT SET ON PARAMETER session_replication_role TO {role}")
}
