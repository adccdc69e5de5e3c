//! Marks every name that stands where PostgreSQL's grammar admits a table.
//!
//! In `gram.y`, a query or a change of rows names a table only after FROM, JOIN, TABLE, UPDATE,
//! INTO or USING, or after a comma of a FROM list; with at most ONLY and opening parentheses in
//! between. Each exception below rests on a reserved word, which no name can be mistaken for.

use std::collections::BTreeSet;

use super::Access;
use super::tree::{Node, Path, is_comparison};

const READ: Access = Access::READ;

/// The reserved words that end a FROM list and may have commas of their own after them.
const AFTER_FROM_LIST: [&str; 8] =
    ["where", "group", "having", "window", "order", "select", "returning", "do"];

/// The functions that are called without parentheses, in FROM as anywhere.
#[rustfmt::skip]
pub const BARE_FUNCTIONS: [&str; 12] = [
    "current_catalog", "current_date", "current_role", "current_schema", "current_time",
    "current_timestamp", "current_user", "localtime", "localtimestamp", "session_user",
    "system_user", "user",
];

/// The reserved words that can come after a parenthesis, or a column's label that looks like a keyword.
#[rustfmt::skip]
const NEVER_TABLES: [&str; 14] = [
    "select", "with", "table", "from", "where", "into", "as", "union", "intersect", "except",
    "order", "group", "limit", "returning",
];

pub struct Table<'a> {
    pub path: &'a Path,
    pub access: Access,
}

#[derive(Default)]
pub struct Found<'a> {
    pub tables: Vec<Table<'a>>,
    /// The statement is a `SELECT INTO`.
    pub stores_rows: bool,
    pub has_from_list: bool,
}

pub fn tables(query: &[Node]) -> Found<'_> {
    let mut found = Found::default();
    found.level(query, None);
    found
}

pub fn ids(tables: &[Table]) -> BTreeSet<usize> {
    tables.iter().map(|table| table.path.id).collect()
}

/// What has been seen so far between one pair of brackets.
#[derive(Default)]
struct Level {
    /// The latest verb. A SELECT can come after an INSERT, but no other verb after any.
    verb: Option<Verb>,
    in_from_list: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Select,
    Insert,
    Update,
    Delete,
    Merge,
}

impl<'a> Found<'a> {
    /// `expected` says that a table may come first, and how it would be used.
    fn level(&mut self, nodes: &'a [Node], mut expected: Option<Access>) {
        let mut level = Level::default();
        for (at, node) in nodes.iter().enumerate() {
            match (node, expected.take()) {
                (_, Some(access)) if node.is("only") => {
                    expected = Some(access.without(Access::DESCEND));
                }
                (_, Some(access)) if node.is("lateral") => expected = Some(access),
                (Node::Path(path), Some(access)) if is_table(node, nodes.get(at + 1), access) => {
                    self.tables.push(Table { path, access });
                }
                (Node::Parentheses(inside), Some(access)) => {
                    // After ONLY, a lone name is a table. After USING, names are columns.
                    let is_list = inside.get(1).is_none_or(Node::is_comma);
                    let is_columns = is_list && nodes[..at].last().is_some_and(|n| n.is("using"));
                    self.level(inside, (!is_columns).then_some(access));
                }
                (Node::Parentheses(inside) | Node::Brackets(inside), _) => self.level(inside, None),
                (Node::Mark(b','), _) if level.in_from_list => expected = Some(READ),
                _ => expected = self.after_keyword(nodes, at, &mut level),
            }
        }
    }

    /// Takes note of the keyword at `nodes[at]`, and says whether a table may come next.
    fn after_keyword(&mut self, nodes: &[Node], at: usize, level: &mut Level) -> Option<Access> {
        let (keyword, previous) = (nodes[at].keyword()?, nodes[..at].last());
        let is_after = |words: &[&str]| previous.is_some_and(|node| node.is_any(words));
        let is_locking = keyword == "for" && !is_after(&["collation"]);
        if is_locking || (AFTER_FROM_LIST.contains(&keyword) && !is_after(&["within"])) {
            level.in_from_list = false;
        }
        // UPDATE is not reserved: it can be the name of a WITH query, a column or a row lock.
        let begins_statement = previous.is_none_or(|previous| {
            nodes[0].is("with") && !previous.is_comma() && !is_after(&["with", "recursive", "for"])
        });
        let (verb, access) = match (keyword, level.verb) {
            ("select", _) => (Verb::Select, None),
            ("update", None) if begins_statement => (Verb::Update, Some(Access::UPDATE.and(READ))),
            ("from", None) if is_after(&["delete"]) => {
                (Verb::Delete, Some(Access::DELETE.and(READ)))
            }
            ("into", None) if is_after(&["merge"]) => (Verb::Merge, Some(Access::WRITE.and(READ))),
            ("into", None) => (Verb::Insert, Some(insertion(nodes))),
            ("into", Some(verb)) => {
                self.stores_rows = true;
                (verb, None)
            }
            ("from", _) if is_comparison(nodes, at) => return None,
            // Without a verb before it, FROM belongs to a function such as `extract`.
            ("from", Some(verb)) | ("using", Some(verb @ Verb::Delete)) => {
                (level.in_from_list, self.has_from_list) = (true, true);
                (verb, Some(READ))
            }
            ("table", Some(Verb::Select))
                if is_after(&["into", "temp", "temporary", "unlogged"]) =>
            {
                return None;
            }
            ("join" | "table", _) | ("using", Some(Verb::Merge)) => return Some(READ),
            _ => return None,
        };
        level.verb = Some(verb);
        access
    }
}

/// An INSERT reads its own table only to look for conflicts.
fn insertion(nodes: &[Node]) -> Access {
    let has_pair = |a, b| nodes.windows(2).any(|pair| pair[0].is(a) && pair[1].is(b));
    match (has_pair("on", "conflict"), has_pair("do", "update")) {
        (true, true) => Access::INSERT.and(READ).and(Access::UPDATE),
        (true, false) => Access::INSERT.and(READ),
        (false, _) => Access::INSERT,
    }
}

fn is_table(name: &Node, next: Option<&Node>, access: Access) -> bool {
    let has_columns = access.has_any(Access::INSERT);
    let is_call = matches!(next, Some(Node::Parentheses(_))) && !has_columns;
    let is_rows_from = name.is("rows") && next.is_some_and(|next| next.is("from"));
    // Reserved only since PostgreSQL 16.
    let is_bare_call = name.is_any(&BARE_FUNCTIONS) && !name.is("system_user");
    !(is_call || is_rows_from || is_bare_call || name.is_any(&NEVER_TABLES))
}
