//! Whether two values of `search_path` can resolve a name differently.

use std::collections::BTreeSet;

use crate::sync::findings::server::Server;
use crate::sync::model::Result;
use crate::sync::model::search_path::parse;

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

/// The schemas that are searched, in order.
fn searched(mut path: Vec<String>, schemas: &BTreeSet<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    path.retain(|name| schemas.contains(name) && seen.insert(name.clone()));
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_order_of_existing_schemas_counts() {
        let schemas = BTreeSet::from(["a", "b", "pg_catalog"].map(String::from));
        let searched = |path| searched(parse(path), &schemas);
        assert_eq!(searched("gone, a, b, a"), ["a", "b"]);
        assert_eq!(searched("b, pg_catalog, a"), ["b", "pg_catalog", "a"]);
    }
}
