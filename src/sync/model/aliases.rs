//! The OID alias types, such as `regclass`, whose values travel as names.

use super::{Column, Shape};

/// The alias types that have a `to_reg…` function, which the two of text search lack.
const ALIASES: [&str; 9] = [
    "regclass",
    "regcollation",
    "regnamespace",
    "regoper",
    "regoperator",
    "regproc",
    "regprocedure",
    "regrole",
    "regtype",
];

/// The column's alias type, through any domains, and whether it is an array of that.
pub fn alias_of(shape: &Shape, column: &Column) -> Option<(&'static str, bool)> {
    let (mut name, mut is_array) = (column.type_name.as_str(), false);
    // A domain comes after the types that it is built from.
    for domain in shape.types.iter().rev().map(Some).chain([None]) {
        if let Some(element) = name.strip_suffix("[]") {
            (name, is_array) = (element, true);
        }
        if let Some(domain) = domain.filter(|d| d.kind == 'd' && d.name.to_string() == name) {
            name = domain.body.trim_end_matches(" NOT NULL");
        }
    }
    ALIASES.into_iter().find(|alias| *alias == name).map(|alias| (alias, is_array))
}
