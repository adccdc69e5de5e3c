//! Which functions are known to read no table, and which are judged by their bodies.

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

/// PostGIS's functions that look at a table which their caller names, and whose bodies do not show
/// it. Its other functions in C read none but `spatial_ref_sys`.
#[rustfmt::skip]
const POSTGIS_TAKING_TABLES: [&str; 7] = [
    "st_estimatedextent", "find_srid", "checkauthtrigger", "_postgis_index_extent", "_postgis_stats",
    "_postgis_selectivity", "_postgis_join_selectivity",
];

/// What a function reads, besides what its parts do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Harmless,
    ByBody,
    /// Any table.
    Opaque,
}

pub fn of(function: &Function) -> Trust {
    let name = function.name.name.as_str();
    match function.extension.as_deref() {
        _ if function.is_immutable => Trust::Harmless,
        _ if function.oid < FIRST_USER_OID => {
            let runs_sql = RUNNING_SQL.iter().any(|start| name.starts_with(start));
            if runs_sql { Trust::Opaque } else { Trust::Harmless }
        }
        Some(extension) if HARMLESS_EXTENSIONS.contains(&extension) => Trust::Harmless,
        Some("postgis") if POSTGIS_TAKING_TABLES.contains(&name) => Trust::Opaque,
        Some("postgis") if function.is_compiled => Trust::Harmless,
        _ if function.is_compiled => Trust::Opaque,
        _ => Trust::ByBody,
    }
}

pub fn is_of_known_extension(function: &Function) -> bool {
    let is_known = |name: &str| name == "postgis" || HARMLESS_EXTENSIONS.contains(&name);
    function.extension.as_deref().is_some_and(is_known)
}

/// Whether the operator vouches for `function`, parts and all.
pub fn is_listed(function: &Function, listed: &[TablePattern]) -> bool {
    listed.iter().any(|pattern| pattern.matches(&function.name))
}
