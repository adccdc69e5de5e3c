//! Collects whatever might be a function, an operator or a type. The catalog weeds out the rest.

use std::collections::BTreeSet;

use super::tree::{Node, Path};
use super::{Name, Reads};

/// Keywords that often come before a parenthesis, and that PostgreSQL allows no function to be named.
#[rustfmt::skip]
const NEVER_FUNCTIONS: [&str; 20] = [
    "all", "and", "any", "array", "as", "cast", "coalesce", "else", "exists", "from", "in", "not",
    "on", "or", "select", "then", "using", "values", "when", "where",
];

/// What drivers, pools and tools ask of a session, besides the functions with these prefixes.
#[rustfmt::skip]
const HOUSEKEEPING_PREFIXES: [&str; 7] = ["pg_", "txid_", "inet_", "has_", "lo_", "to_reg", "postgis_"];
#[rustfmt::skip]
const HOUSEKEEPING: [&str; 21] = [
    "col_description", "current_database", "current_query", "current_schemas", "current_setting",
    "currval", "format_type", "get_current_ts_config", "getdatabaseencoding", "lastval", "loread",
    "lowrite", "nextval", "obj_description", "oidvectortypes", "row_security_active", "set_config",
    "setval", "shobj_description", "ts_token_type", "version",
];
/// The session's own names, and the types that look a name up in the catalog.
#[rustfmt::skip]
const HOUSEKEEPING_WORDS: [&str; 18] = [
    "current_catalog", "current_role", "current_schema", "current_user", "session_user",
    "system_user", "user", "regclass", "regcollation", "regconfig", "regdictionary", "regnamespace",
    "regoper", "regoperator", "regproc", "regprocedure", "regrole", "regtype",
];

/// A name that is a call if the catalog has a function to match.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub name: Name,
    pub notation: Notation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Notation {
    /// `f(…)`
    Function,
    /// `t.f`, which means `f(t)` if `t` has no such column.
    Column,
    /// `(x).f`, which means `f(x)` for a value of any type.
    Field,
    /// `CALL p(…)`
    Procedure,
}

/// Adds to `reads` what `nodes` mention, apart from the paths whose ids are in `tables`.
pub fn collect(nodes: &[Node], tables: &BTreeSet<usize>, reads: &mut Reads) {
    let mut collector =
        Collector { tables, reads, columns: Vec::new(), function_aliases: BTreeSet::new() };
    collector.level(nodes, false);
    for (qualifier, column) in std::mem::take(&mut collector.columns) {
        // The alias of a function in FROM can stand for a plain value, not only for a row.
        let of_value = collector.function_aliases.contains(qualifier);
        collector.call(None, column, if of_value { Notation::Field } else { Notation::Column });
    }
}

struct Collector<'a> {
    tables: &'a BTreeSet<usize>,
    reads: &'a mut Reads,
    /// The two parts of each `t.c`.
    columns: Vec<(&'a str, &'a str)>,
    function_aliases: BTreeSet<&'a str>,
}

impl<'a> Collector<'a> {
    fn level(&mut self, nodes: &'a [Node], mut at_from_item: bool) {
        let mut after_from = false;
        for (at, node) in nodes.iter().enumerate() {
            let next = nodes.get(at + 1);
            match node {
                Node::Path(path) if self.tables.contains(&path.id) => {}
                Node::Path(path) => {
                    if at_from_item && !node.is_any(&["select", "with", "lateral", "only"]) {
                        self.function_in_from(&nodes[at..]);
                    }
                    let has_list = matches!(next, Some(Node::Parentheses(_)));
                    self.path(node, path, has_list && !self.is_alias(&nodes[..at]));
                }
                Node::Field(name) => self.call(None, name, Notation::Field),
                Node::Parentheses(inside) => self.level(inside, at_from_item),
                Node::Brackets(inside) => self.level(inside, false),
                // A star with nothing to its right stands for columns.
                Node::Operators(run) if run == "*" && next.is_none_or(ends_select_item) => {}
                Node::Operators(run) => self.operators(run),
                Node::Cast => self.reads.casts = true,
                Node::String | Node::Number | Node::Mark(_) => {}
            }
            after_from |= node.is_any(&["from", "using"]);
            after_from &= !node.is_any(&["where", "select", "having"]);
            at_from_item = node.is_any(&["from", "join", "lateral", "using"])
                || (after_from && node.is_comma());
        }
    }

    /// Notes every name by which the item can go. Its longest form is
    /// `ROWS FROM (…) WITH ORDINALITY AS alias`.
    fn function_in_from(&mut self, item: &'a [Node]) {
        let item = item.iter().take(7).take_while(|node| !node.is_comma() && !node.is("join"));
        self.function_aliases.extend(item.filter_map(|node| match node {
            Node::Path(path) => path.parts.last().map(String::as_str),
            _ => None,
        }));
    }

    /// Whether a name that comes after `before` stands where no expression can begin.
    fn is_alias(&self, before: &[Node]) -> bool {
        match before {
            [.., word, Node::Parentheses(_)] => !word.is_any(&["on", "operator"]),
            [.., last @ Node::Path(path)] => last.is("as") || self.tables.contains(&path.id),
            _ => false,
        }
    }

    fn path(&mut self, node: &Node, path: &'a Path, is_called: bool) {
        let Name { schema, name } = path.name();
        let keyword = node.keyword().unwrap_or_default();
        if is_called && !NEVER_FUNCTIONS.contains(&keyword) {
            self.reads.has_other_purpose |= is_housekeeping(&name);
            self.reads.casts |= name.contains("populate_record");
            self.call(schema, &name, Notation::Function);
        } else if let [.., qualifier, column] = path.parts.as_slice() {
            self.columns.push((qualifier, column));
        }
        self.reads.casts |= keyword == "cast";
        self.reads.has_other_purpose |= HOUSEKEEPING_WORDS.contains(&name.as_str());
        self.reads.operators.extend(implied_operators(keyword).iter().map(|&name| name.to_owned()));
        self.reads.words.insert(name);
    }

    fn call(&mut self, schema: Option<String>, name: &str, notation: Notation) {
        self.reads.calls.insert(Call { name: Name { schema, name: name.to_owned() }, notation });
    }

    /// Signs at the end of a run are operators of their own, unless it has an unusual character.
    fn operators(&mut self, run: &str) {
        let is_unusual = run.contains(['~', '!', '@', '#', '^', '&', '|', '`', '?', '%']);
        let head = if is_unusual { run } else { run.trim_end_matches(['+', '-']) };
        let signs = run[head.len()..].chars().map(String::from);
        self.reads.operators.extend(signs);
        if !head.is_empty() {
            self.reads.operators.insert(if head == "!=" { "<>" } else { head }.to_owned());
        }
    }
}

fn ends_select_item(next: &Node) -> bool {
    next.is_comma() || next.is("from")
}

fn implied_operators(keyword: &str) -> &'static [&'static str] {
    match keyword {
        "like" => &["~~", "!~~"],
        "ilike" => &["~~*", "!~~*"],
        "similar" => &["~", "!~"],
        "between" => &["<", "<=", ">", ">="],
        "in" => &["=", "<>"],
        "case" | "nullif" | "distinct" | "using" | "natural" => &["="],
        _ => &[],
    }
}

fn is_housekeeping(function: &str) -> bool {
    let has_prefix = HOUSEKEEPING_PREFIXES.iter().any(|prefix| function.starts_with(prefix));
    HOUSEKEEPING.contains(&function) || (has_prefix && !function.starts_with("pg_sleep"))
}
