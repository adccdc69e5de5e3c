//! Finds the objects in a stored expression or query, from the text of its `pg_node_tree`.
//!
//! The tree is what PostgreSQL itself will run, with every name resolved and every implicit cast
//! spelled out. `pg_depend` would leave out built-in functions, and `pg_get_viewdef` takes locks.

use super::facts::{FIRST_USER_OID, Object, Oid};
use crate::sql::Quirks;

/// Its two forms.
pub const CURRENT_SETTING: [Oid; 2] = [2077, 3294];
/// `xid`, `aclitem`, and the `reg…` types other than those of text search, with their arrays.
#[rustfmt::skip]
pub const SERVER_BOUND_TYPES: [Oid; 20] = [
    28, 1033, 24, 2202, 2203, 2204, 2205, 2206, 4089, 4096, 4191,
    1008, 2207, 2208, 2209, 2210, 2211, 4090, 4097, 4192,
];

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

pub fn quirks(tree: &str) -> Quirks {
    let (mut quirks, mut words) = (Quirks::default(), tree.split(' '));
    while let Some(field) = words.next() {
        let value = || words.clone().next()?.trim_end_matches(['}', ')']).parse::<i64>().ok();
        let is_among = |oids: &[Oid]| oids.iter().any(|oid| Some(i64::from(*oid)) == value());
        match field.trim_start_matches('(') {
            "{ROWMARKCLAUSE" => quirks.locks_rows = true,
            ":varattno" => quirks.is_server_bound |= value() < Some(0),
            ":consttype" | ":resulttype" | ":funcresulttype" => {
                quirks.is_server_bound |= is_among(&SERVER_BOUND_TYPES);
            }
            // In the order of `SQLValueFunctionOp`: the clock, the user, the database and the schema.
            "{SQLVALUEFUNCTION" => match words.nth(1).and_then(|op| op.parse().ok()) {
                Some(0..=8) => quirks.uses_clock = true,
                Some(9..=12) => quirks.uses_user = true,
                _ => quirks.is_server_bound = true,
            },
            ":opfuncid" if is_among(&CURRENT_SETTING) => quirks.read_setting(None),
            ":funcid" if is_among(&CURRENT_SETTING) => {
                quirks.read_setting(text_argument(words.clone()).as_deref());
            }
            _ => {}
        }
    }
    quirks
}

/// The first argument of the call that `words` are in, if it is a constant.
fn text_argument<'a>(words: impl Iterator<Item = &'a str>) -> Option<Vec<u8>> {
    let mut words = words.skip_while(|word| *word != ":args").skip(1);
    (words.next()? == "({CONST").then_some(())?;
    // After its size and a bracket come the four bytes of its header.
    let bytes =
        words.take_while(|word| !word.contains('}')).skip_while(|word| *word != "[").skip(5);
    bytes.map(|byte| byte.parse().ok()).collect()
}

/// Whether the tree has a query that is not a SELECT.
pub fn writes(tree: &str) -> bool {
    tree.split(" :commandType ").skip(1).any(|rest| !rest.starts_with("1 "))
}
