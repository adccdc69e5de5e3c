//! Which functions are known to read no table.

use super::facts::{FIRST_USER_OID, Function};
use crate::pg::TablePattern;

/// The built-in functions that run SQL of their own, by the start of their names.
#[rustfmt::skip]
const RUNNING_SQL: [&str; 8] = [
    "query_to_xml", "cursor_to_xml", "table_to_xml", "schema_to_xml", "database_to_xml",
    "ts_stat", "ts_rewrite", "currtid",
];

/// Extensions none of whose functions reads a user's table.
#[rustfmt::skip]
const HARMLESS_EXTENSIONS: [&str; 25] = [
    "btree_gin", "btree_gist", "citext", "cube", "earthdistance", "fuzzystrmatch", "hstore",
    "insert_username", "intagg", "intarray", "isn", "ltree", "moddatetime", "pg_buffercache",
    "pg_stat_statements", "pg_trgm", "pg_uuidv7", "pgcrypto", "seg", "sslinfo", "tsm_system_rows",
    "tsm_system_time", "unaccent", "uuid-ossp", "vector",
];

/// Whether `function` is taken to read no table, provided that its parts read none.
pub fn is_harmless(function: &Function) -> bool {
    if function.oid < FIRST_USER_OID {
        let runs_sql = RUNNING_SQL.iter().any(|start| function.name.name.starts_with(start));
        return function.is_immutable || !runs_sql;
    }
    let extension = function.extension.as_deref();
    function.is_immutable || extension.is_some_and(|name| HARMLESS_EXTENSIONS.contains(&name))
}

/// Whether the operator vouches for `function`, parts and all.
pub fn is_listed(function: &Function, listed: &[TablePattern]) -> bool {
    listed.iter().any(|pattern| pattern.matches(&function.name))
}
