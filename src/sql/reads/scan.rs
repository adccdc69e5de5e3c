//! Marks every name that stands where PostgreSQL's grammar admits a table.
//!
//! In `gram.y`, a query or a change of rows names a table only after FROM, JOIN, TABLE, UPDATE,
//! INTO or USING, or after a comma of a FROM list; with at most ONLY and opening parentheses in
//! between. Each exception below rests on a reserved word, which no name can be mistaken for.

use super::Access;
use super::tree::{Node, Path, is_comparison};

/// The reserved words that end a FROM list and may be followed by commas of their own.
const AFTER_FROM_LIST: [&str; 8] =
    ["where", "group", "having", "window", "order", "select", "returning", "do"];

/// The functions that are called without parentheses, in FROM as anywhere.
#[rustfmt::skip]
pub const BARE_FUNCTIONS: [&str; 12] = [
    "current_catalog", "current_date", "current_role", "current_schema", "current_time",
    "current_timestamp", "current_user", "localtime", "localtimestamp", "session_user",
    "system_user", "user",
];

/// The reserved words that can follow a keyword or a parenthesis that might have led to a table.
const NEVER_TABLES: [&str; 7] = ["select", "with", "table", "from", "where", "as", "returning"];

pub struct Table<'a> {
    pub path: &'a Path,
    pub access: Access,
}

#[derive(Default)]
pub struct Found<'a> {
    pub tables: Vec<Table<'a>>,
    /// The statement is a `SELECT INTO`.
    pub stores_rows: bool,
}

pub fn tables(query: &[Node]) -> Found<'_> {
    let mut found = Found::default();
    found.level(query, None);
    found
}

/// The words seen so far between one pair of brackets.
#[derive(Default)]
struct Level {
    select: bool,
    update: bool,
    delete: bool,
    merge: bool,
    in_from_list: bool,
}

impl<'a> Found<'a> {
    /// `expected` says that a table may come first, and how it would be used.
    fn level(&mut self, nodes: &'a [Node], mut expected: Option<Access>) {
        let mut level = Level::default();
        let has_pair = |a, b| nodes.windows(2).any(|pair| pair[0].is(a) && pair[1].is(b));
        let mut insert = Access::INSERT;
        if has_pair("on", "conflict") {
            insert = insert.and(Access::READ);
        }
        if has_pair("do", "update") {
            insert = insert.and(Access::UPDATE);
        }
        for (at, node) in nodes.iter().enumerate() {
            let here = expected.take();
            match (node, here) {
                (Node::Path(_), Some(access)) if node.is("only") => {
                    expected = Some(access.without(Access::DESCEND));
                }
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
                (Node::Path(_), Some(_)) if node.is("lateral") => expected = here,
                (Node::Mark(b','), _) if level.in_from_list => expected = Some(Access::READ),
                _ => {}
            }
            if let Some(keyword) = node.keyword() {
                expected = self.after(keyword, nodes, at, &mut level, insert).or(expected);
            }
        }
    }

    /// Takes note of the keyword at `nodes[at]`, and says whether a table may follow it.
    fn after(
        &mut self,
        keyword: &str,
        nodes: &[Node],
        at: usize,
        level: &mut Level,
        insert: Access,
    ) -> Option<Access> {
        let follows = |words: &[&str]| nodes[..at].last().is_some_and(|node| node.is_any(words));
        let is_locking = keyword == "for" && !follows(&["collation"]);
        if is_locking || (AFTER_FROM_LIST.contains(&keyword) && !follows(&["within"])) {
            level.in_from_list = false;
        }
        match keyword {
            "select" => level.select = true,
            "delete" => level.delete = true,
            "from" if is_comparison(nodes, at) => {}
            "from" if follows(&["delete"]) && !level.select => {
                level.in_from_list = level.update;
                return Some(Access::READ.and(Access::DELETE));
            }
            // Without a verb before it, FROM belongs to a function such as `extract`.
            "from" if level.select || level.update => {
                level.in_from_list = true;
                return Some(Access::READ);
            }
            "using" if level.delete || level.merge => {
                level.in_from_list |= !level.merge;
                return Some(Access::READ);
            }
            "join" => return Some(Access::READ),
            "update" if !level.select && !follows(&["for", "do", "then"]) => {
                level.update = true;
                return Some(Access::READ.and(Access::UPDATE));
            }
            "into" if level.select => self.stores_rows = true,
            "into" if follows(&["merge"]) => {
                level.merge = true;
                return Some(Access::READ.and(Access::WRITE));
            }
            "into" => return Some(insert),
            "table" if level.select && follows(&["into", "temp", "temporary", "unlogged"]) => {}
            "table" => return Some(Access::READ),
            _ => {}
        }
        None
    }
}

fn is_table(name: &Node, next: Option<&Node>, access: Access) -> bool {
    let has_columns = access.has_any(Access::INSERT);
    let is_call = matches!(next, Some(Node::Parentheses(_))) && !has_columns;
    let is_rows_from = name.is("rows") && next.is_some_and(|next| next.is("from"));
    // Reserved only since PostgreSQL 16.
    let is_bare_call = name.is_any(&BARE_FUNCTIONS) && !name.is("system_user");
    !(is_call || is_rows_from || is_bare_call || name.is_any(&NEVER_TABLES) || name.is("lateral"))
}
