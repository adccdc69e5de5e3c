//! Settings that change answers, as an application's session gets them on each server.

mod defaults;
mod list;
mod meaning;
mod search_path;

use std::collections::BTreeSet;

use super::server::Server;
use crate::pg::{as_typed, quote_ident, quote_literal};
use crate::sync::model::search_path::as_sql;
use crate::sync::model::{Pair, Problem, ProblemKind, Result};
use defaults::Defaults;
use list::{SETTINGS, Setting};

/// Compares what roles without settings of their own get, and then what each of the others does. With
/// `--schema full`, what ALTER DATABASE and ALTER ROLE have set on the source is copied, and left out here.
pub async fn compare(
    source: &mut Server,
    target: &mut Server,
    pair: &Pair,
) -> Result<Vec<Problem>> {
    let (on_source, on_target) = (Defaults::read(source).await?, Defaults::read(target).await?);
    let mut found = Vec::new();
    for setting @ Setting { name, .. } in SETTINGS {
        found.extend(on_source.hidden(source, name));
        found.extend(on_target.hidden(target, name));
        let own: BTreeSet<&str> =
            on_source.roles_with(name).chain(on_target.roles_with(name)).collect();
        let roles = may_log_in(target, may_log_in(source, own).await?).await?;
        for role in [None].into_iter().chain(roles.into_iter().map(Some)) {
            if pair.follows_objects() && on_source.is_altered(name, role) {
                continue;
            }
            let values = on_source.value(name, role).zip(on_target.value(name, role));
            let Some((wanted, actual)) = values.filter(|(a, b)| a != b) else { continue };
            let Some(value) = correction(setting, role, (source, wanted), (target, actual)).await?
            else {
                continue;
            };
            // A standby takes no ALTER, and gets the source's.
            let server = if on_target.is_standby { &*source } else { &*target };
            found.push(difference(setting, role, (wanted, actual), server, &value));
        }
    }
    Ok(found)
}

/// The source's value as SQL, unless the target's has the same effect.
async fn correction(
    setting: &Setting,
    role: Option<&str>,
    (source, wanted): (&mut Server, &str),
    (target, actual): (&mut Server, &str),
) -> Result<Option<String>> {
    if setting.name == search_path::NAME {
        let differs = search_path::differs(role, (source, wanted), (target, actual)).await?;
        return Ok(differs.then(|| as_sql(wanted)));
    }
    let wanted = meaning::of(source, setting, wanted).await?;
    let actual = meaning::of(target, setting, actual).await?;
    Ok((wanted.effect != actual.effect).then(|| quote_literal(&wanted.spelling)))
}

fn difference(
    Setting { name, changes, .. }: &Setting,
    role: Option<&str>,
    (wanted, actual): (&str, &str),
    server: &Server,
    value: &str,
) -> Problem {
    let database = format!("DATABASE {}", quote_ident(&server.database));
    let (whose, scope) = match role {
        Some(role) => (
            format!("for the role {}, ", as_typed(role)),
            format!("ROLE {} IN {database}", quote_ident(role)),
        ),
        None => (String::new(), database),
    };
    Problem {
        fix: None,
        kind: ProblemKind::Setting,
        table: None,
        cause: format!(
            "{whose}{name} is '{wanted}' on the source and '{actual}' on the target, which changes {changes}"
        ),
        remedy: format!(
            "On the {}, for sessions that begin afterwards, run: ALTER {scope} SET {name} = {value}",
            server.side
        ),
    }
}

async fn may_log_in<'a>(
    server: &Server,
    mut roles: BTreeSet<&'a str>,
) -> Result<BTreeSet<&'a str>> {
    if !roles.is_empty() {
        let sql = "SELECT rolname FROM pg_roles WHERE rolcanlogin AND rolname = ANY ($1)";
        let rows = server.session.query(sql, &[&Vec::from_iter(&roles)]).await?;
        let present: BTreeSet<&str> = rows.iter().map(|row| row.get(0)).collect();
        roles.retain(|role| present.contains(role));
    }
    Ok(roles)
}
