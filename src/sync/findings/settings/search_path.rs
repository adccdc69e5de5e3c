//! Whether two values of `search_path` can resolve a name differently.

use std::collections::BTreeSet;

use crate::pg::quote_literal;
use crate::sync::findings::server::Server;
use crate::sync::model::Result;

pub const NAME: &str = "search_path";

const USER: &str = "$user";

/// Those of `$1` that are schemas. `$user` is one if any role has a schema of its name.
const SCHEMAS: &str = "
    SELECT nspname::text FROM pg_namespace WHERE nspname = ANY ($1)
    UNION SELECT '$user' FROM pg_namespace JOIN pg_roles ON rolname = nspname WHERE nspname <> 'freshgate'";

/// A schema that neither server has makes no difference. One that only the source has may yet come.
pub async fn differs(
    role: Option<&str>,
    (source, wanted): (&Server, &str),
    (target, actual): (&Server, &str),
) -> Result<bool> {
    let paths = [wanted, actual].map(|path| {
        let resolve = |name: String| role.filter(|_| name == USER).map_or(name, str::to_owned);
        Vec::from_iter(parse(path).into_iter().map(resolve))
    });
    let mut schemas = BTreeSet::new();
    for server in [source, target] {
        let rows = server.session.query(SCHEMAS, &[&paths.concat()]).await?;
        schemas.extend(rows.iter().map(|row| row.get::<_, String>(0)));
    }
    let [wanted, actual] = paths.map(|path| searched(path, &schemas));
    Ok(wanted != actual)
}

/// As SET takes it.
pub fn as_sql(path: &str) -> String {
    let names = Vec::from_iter(parse(path).iter().map(|name| quote_literal(name)));
    if names.is_empty() { "''".into() } else { names.join(", ") }
}

/// The schemas that are searched, in order.
fn searched(mut path: Vec<String>, schemas: &BTreeSet<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    path.retain(|name| schemas.contains(name) && seen.insert(name.clone()));
    path
}

fn parse(path: &str) -> Vec<String> {
    let (mut names, mut name, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = path.chars().peekable();
    while let Some(c) = characters.next() {
        match c {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => name.push('"'),
            '"' => is_quoted = !is_quoted,
            c if is_quoted => name.push(c),
            ',' => names.push(std::mem::take(&mut name)),
            c if c.is_ascii_whitespace() => {}
            c => name.push(c.to_ascii_lowercase()),
        }
    }
    names.push(name);
    names.retain(|name| !name.is_empty());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_and_written_as_postgresql_does() {
        assert_eq!(parse(r#""$user",Public , "A, ""b""""#), ["$user", "public", r#"A, "b""#]);
        assert_eq!(as_sql(r#""$user", "it's""#), "'$user', 'it''s'");
        assert_eq!(as_sql(r#""""#), "''");
    }

    #[test]
    fn only_the_order_of_existing_schemas_counts() {
        let schemas = BTreeSet::from(["a", "b", "pg_catalog"].map(String::from));
        let searched = |path| searched(parse(path), &schemas);
        assert_eq!(searched("gone, a, b, a"), ["a", "b"]);
        assert_eq!(searched("b, pg_catalog, a"), ["b", "pg_catalog", "a"]);
    }
}
