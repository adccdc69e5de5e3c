//! Finds the objects in a stored expression or query, from the text of its `pg_node_tree`.
//!
//! The tree is what PostgreSQL itself will run, with every name resolved and every implicit cast
//! spelled out. `pg_depend` would leave out built-in functions, and `pg_get_viewdef` takes locks.

use super::facts::{FIRST_USER_OID, Object};

/// Names in the tree have their spaces escaped, so they cannot hide a field.
pub fn objects(tree: &str) -> impl Iterator<Item = Object> {
    let words = tree.split(' ');
    words.clone().zip(words.skip(1)).filter_map(|(field, value)| {
        let oid = || value.trim_end_matches(['}', ')']).parse().ok().filter(|&oid| oid != 0);
        match field {
            ":relid" => oid().map(Object::Relation),
            ":funcid" | ":opfuncid" | ":aggfnoid" | ":winfnoid" | ":tsmhandler" => {
                oid().map(Object::Function)
            }
            ":resulttype" | ":funcresulttype" => {
                oid().filter(|&oid| oid >= FIRST_USER_OID).map(Object::Type)
            }
            _ => None,
        }
    })
}

/// Whether the tree has a query that is not a SELECT.
pub fn writes(tree: &str) -> bool {
    tree.split(" :commandType ").skip(1).any(|rest| !rest.starts_with("1 "))
}
