//! Which functions are known to read no table or to answer alike on a replica, and which are judged by
//! their bodies.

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

/// The STABLE built-in functions that depend only on their arguments, on settings, and on types and text
/// search configurations: by the start of their names, and then by whole names.
#[rustfmt::skip]
const PORTABLE_FAMILIES: [&str; 14] = [
    "array_", "concat", "convert", "date", "enum_", "interval_", "json", "quote_", "time", "to_json",
    "to_ts", "ts_headline", "ts_match", "xml",
];
#[rustfmt::skip]
const PORTABLE: [&str; 22] = [
    "anytextcat", "current_user", "extract", "format", "generate_series", "get_current_ts_config",
    "in_range", "length", "make_timestamptz", "money", "numeric", "overlaps", "phraseto_tsquery",
    "plainto_tsquery", "row_to_json", "session_user", "textanycat", "to_char", "to_date", "to_number",
    "to_timestamp", "websearch_to_tsquery",
];
/// Those that depend on when the transaction began, too.
const CLOCK: [&str; 4] = ["now", "transaction_timestamp", "statement_timestamp", "age"];
/// The built-in functions whose results rest on OIDs, by the start of their names.
#[rustfmt::skip]
const USING_OIDS: [&str; 6] = [
    "pg_partition_root", "satisfies_hash_partition", "hashenum", "hash_array", "hash_record", "array_send",
];
/// The harmless extensions that tell of the server, or that keep state of their own.
const SERVER_BOUND_EXTENSIONS: [&str; 4] =
    ["isn", "pg_buffercache", "pg_stat_statements", "sslinfo"];

/// Whether a function gives the same answer on a replica.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Portability {
    Portable,
    /// Outside a transaction block.
    Clock,
    /// Even if it is VOLATILE, as any function is unless it says otherwise.
    ByBody,
    Unproven,
}

/// Whether it may be called for a value that the planner keeps, and gives to other sessions' statements.
pub fn can_be_folded(function: &Function) -> bool {
    match portability(function) {
        Portability::Portable => !function.name.name.ends_with("_user"),
        Portability::ByBody => function.is_immutable,
        Portability::Clock | Portability::Unproven => false,
    }
}

pub fn portability(function: &Function) -> Portability {
    let name = function.name.name.as_str();
    let is_portable = match function.extension.as_deref() {
        _ if function.oid >= FIRST_USER_OID && !function.is_compiled => return Portability::ByBody,
        _ if function.is_volatile => false,
        _ if USING_OIDS.iter().any(|start| name.starts_with(start)) => false,
        _ if function.is_immutable => true,
        _ if function.oid < FIRST_USER_OID && CLOCK.contains(&name) => return Portability::Clock,
        _ if function.oid < FIRST_USER_OID => {
            PORTABLE.contains(&name)
                || PORTABLE_FAMILIES.iter().any(|start| name.starts_with(start))
        }
        Some(extension) => {
            HARMLESS_EXTENSIONS.contains(&extension)
                && !SERVER_BOUND_EXTENSIONS.contains(&extension)
        }
        None => false,
    };
    if is_portable { Portability::Portable } else { Portability::Unproven }
}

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
