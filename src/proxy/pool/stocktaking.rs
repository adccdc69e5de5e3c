//! After a transaction: finding out what the client has left on its connection.
//!
//! The text of its statements and the catalog say what may have happened. For nearly all, that is
//! nothing, and no query is needed. Otherwise the backend is asked.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::imprint::Imprint;
use super::inventory::{Findings, Search};
use super::member::{APPLICATION_NAME, Member};
use crate::catalog::{Catalog, TraceStart};
use crate::pg::Diagnostic;
use crate::proxy::session::{Activity, Reads};
use crate::sql::{Doubt, Effects};

/// How long the names that the database's functions set are remembered.
const NAMES_AGE: Duration = Duration::from_secs(1);

/// Adds what the catalog knows without a lookup. True if that leaves no statement to ask about.
pub fn recall(catalog: &Catalog, activity: &mut Activity) -> bool {
    let Activity { statements, effects, .. } = activity;
    statements.retain(|statement| match statement.trace_start() {
        Some(TraceStart::Shape(shape)) => !catalog.add_cached_effects(shape, effects),
        _ => true,
    });
    statements.is_empty()
}

/// What to ask the backend, if anything.
pub fn search(activity: &Activity, client: &Imprint, is_pinned: bool) -> Option<Search> {
    let Effects { sets, names, holds, doubt, .. } = &activity.effects;
    let is_doubtful = *doubt >= Doubt::UnseenSql;
    let settings = *sets || is_doubtful || names.iter().any(|it| !client.values().contains_key(it));
    let objects = *holds || is_doubtful || is_pinned && activity.closes_portal;
    if !settings && !objects || *doubt == Doubt::Lasting {
        return None;
    }
    let known = client.marks().iter().filter(|mark| mark.contains('.'));
    let settings = (settings || is_pinned).then(|| known.chain(names).cloned().collect());
    Some(Search { settings, objects: objects || is_pinned })
}

/// `None` if that cannot be found out just now, and `Err` if the connection is lost.
pub async fn take_stock(
    (member, catalog): (&Member<'_>, &Catalog),
    connection: &mut Connection,
    activity: &mut Activity,
    (client, is_pinned): (&Imprint, bool),
) -> Result<Option<Findings>, Diagnostic> {
    while let Some(statement) = activity.statements.last() {
        let effects = match (statement.trace_start(), &statement.reads) {
            (Some(start), _) => catalog.effects(start).await,
            // It was prepared unseen, if at all, and that has pinned the connection.
            (None, Reads::Unknown) => {
                Some(Effects { doubt: Doubt::UnseenSql, ..Effects::default() })
            }
            (None, _) => Some(Effects { doubt: Doubt::UnseenProgram, ..Effects::default() }),
        };
        let Some(effects) = effects else { return Ok(None) };
        activity.effects.merge(&effects);
        activity.statements.pop();
    }
    let Some(mut search) = search(activity, client, is_pinned) else {
        return Ok(Some(Findings::unchanged(is_pinned)));
    };
    if let Some(names) =
        search.settings.as_mut().filter(|_| activity.effects.doubt >= Doubt::UnseenSql)
    {
        // SQL that we have not seen may have called any function.
        names.extend(names_in_functions(member, connection).await?);
    }
    let mut findings = match connection.inspect(&search).await? {
        Ok(findings) => findings,
        Err(error) if error.code.code().starts_with("5") => return Ok(None),
        _ => {
            activity.effects.suspect(Doubt::Lasting);
            Findings::default()
        }
    };
    // A RESET has gone back to the connection's name, and not to the client's.
    if let (Some(values), Some(name)) = (&mut findings.values, &member.name)
        && !values.contains_key(APPLICATION_NAME)
    {
        connection.assign(APPLICATION_NAME, name).await?;
        values.insert(APPLICATION_NAME.into(), name.clone());
    }
    Ok(Some(findings))
}

async fn names_in_functions(
    member: &Member<'_>,
    connection: &mut Connection,
) -> Result<BTreeSet<String>, Diagnostic> {
    let known = member.pool.books().known_names.clone();
    if let Some((names, _)) = known.filter(|(_, since)| since.elapsed() < NAMES_AGE) {
        return Ok(names);
    }
    let names = connection.names_in_functions().await?;
    member.pool.books().known_names = Some((names.clone(), Instant::now()));
    Ok(names)
}
