//! Settings that change answers, as an application's session gets them on each server.

mod defaults;
mod meaning;
mod search_path;

use std::collections::BTreeSet;

use self::defaults::Defaults;
pub use self::meaning::Meanings;
use super::Server;
use crate::pg::{as_typed, quote_ident, quote_literal};
use crate::sync::error::SyncError;
use crate::sync::report::{Problem, ProblemKind};

struct Setting {
    name: &'static str,
    /// Completes "which changes …".
    changes: &'static str,
    /// SQL that gives the same text under two values if queries cannot tell them apart.
    /// `value` is the server's own spelling.
    effect: &'static str,
}

const SETTINGS: &[Setting] = &[
    Setting {
        name: "TimeZone",
        changes: "how a timestamptz is shown, cast and truncated",
        effect: "(SELECT md5(string_agg(extract(timezone FROM moment)::text, ' '))
            FROM generate_series(timestamptz '1900-01-01Z', '2050-01-01Z', '167 hours') moment
            WHERE value IS NOT NULL)",
    },
    Setting {
        name: "lc_monetary",
        changes: "the value and the look of money",
        effect: "concat(1234567.891::money, (-1)::money, to_char(1, 'L9'))",
    },
    Setting {
        name: "lc_numeric",
        changes: "how to_char writes numbers",
        effect: "to_char(-1234567.89, 'S9G999G999D99')",
    },
    Setting {
        name: "lc_time",
        changes: "how to_char names days and months",
        effect: "(SELECT string_agg(to_char(day, 'TMMonth TMMon TMDay TMDy'), ' ')
            FROM generate_series(timestamp '2000-01-01', '2000-12-31', '15 days') day
            WHERE value IS NOT NULL)",
    },
    Setting {
        name: "extra_float_digits",
        changes: "how floats are rounded",
        effect: "least(value::int, 1)::text",
    },
    plain(search_path::NAME, "what a name without a schema means"),
    plain("DateStyle", "how dates are read and shown"),
    plain("IntervalStyle", "how intervals are read and shown"),
    plain("timezone_abbreviations", "how times with a zone's abbreviation are read"),
    plain("default_text_search_config", "what a text search finds"),
    plain("gin_fuzzy_search_limit", "how many rows a GIN index returns"),
    plain("bytea_output", "how a bytea is shown"),
    plain("xmlbinary", "how a bytea is written in XML"),
    plain("xmloption", "which text is valid XML"),
    plain("standard_conforming_strings", "what a backslash in a string means"),
    plain("array_nulls", "what NULL in an array's text means"),
    plain("transform_null_equals", "what = NULL finds"),
    plain("quote_all_identifiers", "what quote_ident and format return"),
];

const fn plain(name: &'static str, changes: &'static str) -> Setting {
    Setting { name, changes, effect: "value" }
}

/// Compares what roles without settings of their own get, and then what each of the others does.
pub async fn compare(source: &mut Server, target: &mut Server) -> Result<Vec<Problem>, SyncError> {
    let (on_source, on_target) = (Defaults::read(source).await?, Defaults::read(target).await?);
    let mut found = Vec::new();
    for setting @ Setting { name, .. } in SETTINGS {
        found.extend(on_source.hidden(source, name));
        found.extend(on_target.hidden(target, name));
        let own: BTreeSet<&str> =
            on_source.roles_with(name).chain(on_target.roles_with(name)).collect();
        let roles = may_log_in(target, may_log_in(source, own).await?).await?;
        for role in [None].into_iter().chain(roles.into_iter().map(Some)) {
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
) -> Result<Option<String>, SyncError> {
    if setting.name == search_path::NAME {
        let differs = search_path::differs(role, (source, wanted), (target, actual)).await?;
        return Ok(differs.then(|| search_path::as_sql(wanted)));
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
) -> Result<BTreeSet<&'a str>, SyncError> {
    if !roles.is_empty() {
        let sql = "SELECT rolname FROM pg_roles WHERE rolcanlogin AND rolname = ANY ($1)";
        let rows = server.session.query(sql, &[&Vec::from_iter(&roles)]).await?;
        let present: BTreeSet<&str> = rows.iter().map(|row| row.get(0)).collect();
        roles.retain(|role| present.contains(role));
    }
    Ok(roles)
}
